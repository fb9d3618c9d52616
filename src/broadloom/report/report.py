"""`Report`: plain values, of which text, JSON and HTML are views."""

import html
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from broadloom import formatting
from broadloom.explain.partial_dependence import Dependence
from broadloom.explain.structure import Structure
from broadloom.explain.weights import Weight
from broadloom.host.files import replacing
from broadloom.report.class_diagnostics import ClassDiagnostics
from broadloom.report.diagnostics import Diagnostics
from broadloom.report.distributions import Distribution
from broadloom.report.examples import Example
from broadloom.report.findings import Finding
from broadloom.report.residuals import ResidualDiagnostics
from broadloom.report.scores import MetricEstimate
from broadloom.report.slices import Slice
from broadloom.tasks.presentation import Presentation
from broadloom.training.info import TrainingInfo


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Whether to trust a model, and what drives it. `Model.report` makes one.

    It prints as its summary and its findings. A notebook shows the whole page, which `save` writes to a file, and
    `bl.plots` draws each figure alone. The parts that need labels are empty or None for rows without them.

    Attributes:
        target: The column that the model predicts.
        task: "regression", "binary" or "multiclass".
        classes: The target's classes, if it has any.
        threshold: For a binary target, the probability from which the positive class is predicted.
        loss: The name of the loss that the model was trained with.
        record: How the model was trained.
        data: Which rows the report is about.
        rows: How many of them it uses.
        total_rows: How many there are. More than `rows` if those are a sample.
        scored_rows: How many have a label and some weight.
        held_out: Whether the rows are a training run's validation rows.
        summary: The opening sentences.
        findings: Warnings, each with a `kind`, a `title`, a `message` and the `columns` that it is about.
        checked: The kinds of finding that could be looked for.
        columns: The distribution of the target and of each column that the model uses.
        left_out: The columns that the model does not use, each with the reason.
        structure: The model's layers and its number of parameters.
        overfitting: What the training history says about overfitting.
        scores: By metric: its `value`, the `low` and `high` ends of its 95% confidence interval, and the `baseline`.
        baseline_name: What the baseline predicts.
        diagnostics: The sections that depend on the task. See `classification` and `regression`.
        slices: The categories or ranges where the model does worst.
        importance: By column, the largest first: how far a prediction moves when it takes another row's value.
        dependence: Partial dependence on the most important columns.
        weights: The strongest weights of a wide part.
        examples: Explained predictions, under "new", "worst" and "random".
        new_rows: How many rows were given as `new`.
        presentation: The words and formats of the task, for the page and the figures.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 50 + np.arange(200.0)}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> error = report.scores["mae"]
        >>> error.low < error.value < error.high < error.baseline
        True
        >>> list(report.importance)
        ['x']
        >>> report.save("report.html")
    """

    target: str
    task: str
    classes: list[Any]
    threshold: float | None
    loss: str
    record: TrainingInfo
    data: str
    rows: int
    total_rows: int
    scored_rows: int
    held_out: bool
    summary: list[str]
    findings: list[Finding]
    checked: list[str]
    columns: list[Distribution]
    left_out: dict[str, str]
    structure: Structure
    overfitting: str
    scores: dict[str, MetricEstimate]
    baseline_name: str
    diagnostics: list[Diagnostics] = field(metadata={"json": None})
    slices: list[Slice]
    importance: dict[str, float]
    dependence: list[Dependence]
    weights: list[Weight]
    examples: dict[str, list[Example]]
    new_rows: int
    presentation: Presentation = field(metadata={"json": None})

    @property
    def classification(self) -> ClassDiagnostics | None:
        """A classifier's `confusion` matrix, `curves`, `calibration`, `thresholds` and `rare_class`; else None."""
        return next((each for each in self.diagnostics if isinstance(each, ClassDiagnostics)), None)

    @property
    def regression(self) -> ResidualDiagnostics | None:
        """A regression's `errors`, and the `coverage` and `width` of its prediction intervals; else None."""
        return next((each for each in self.diagnostics if isinstance(each, ResidualDiagnostics)), None)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The loss and the metrics of each epoch, as in `Model.history`."""
        return list(self.record.history)

    def to_dict(self) -> dict[str, Any]:
        """Return the report's values, ready for `json.dumps`.

        Returns:
            The attributes as dicts and lists, with None for NaN. In place of `diagnostics` it has the keys
            "classification" and "regression", and it lacks `presentation`.

        Example:
            >>> rows = {"x": np.arange(200.0), "y": np.arange(200.0) * 2.5}
            >>> values = bl.train(rows, "y", model="linear").report(rows).to_dict()
            >>> list(values["scores"]["rmse"]), values["classification"]
            (['value', 'low', 'high', 'baseline'], None)
        """
        sections: dict[str, Diagnostics | None] = {ClassDiagnostics.key: None, ResidualDiagnostics.key: None}
        sections |= {section.key: section for section in self.diagnostics}
        return _plain(self) | _plain(sections)

    def to_html(self) -> str:
        """Return the report as one page, which loads nothing and runs no script."""
        from broadloom.report.page import page

        return page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page of `to_html`.

        Args:
            path: The file. One that exists is replaced only once the new one is complete.
        """
        with replacing(path) as scratch:
            scratch.write_text(self.to_html(), "utf-8")

    def __repr__(self) -> str:
        return f"<Report on {self.target!r} with {formatting.count(len(self.findings), 'finding')}>"

    def __str__(self) -> str:
        findings = [f"{finding.title}: {finding.message}" for finding in self.findings]
        return formatting.printable("\n".join(self.summary + findings))

    def _repr_html_(self) -> str:
        """In a frame, so that its styles and the notebook's leave each other alone."""
        style = "width:100%;height:80vh;border:0"
        return f'<iframe sandbox title="Model report" style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'


def _plain(value: Any) -> Any:
    """For JSON. A field's metadata "json" gives it another key, which users' scripts rely on, or None to omit it."""
    if is_dataclass(value):
        keys = {each.name: each.metadata.get("json", each.name) for each in fields(value)}
        return {key: _plain(getattr(value, name)) for name, key in keys.items() if key is not None}
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
