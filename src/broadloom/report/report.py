"""A report's contents are plain values. Text, JSON and HTML are views of them."""

import html
import math
import os
from dataclasses import asdict, dataclass
from typing import Any

from broadloom import formatting
from broadloom.explain.partial_dependence import Dependence
from broadloom.explain.structure import Structure
from broadloom.explain.weights import Weight
from broadloom.host.files import replacing
from broadloom.report.curves import Classification, Regression
from broadloom.report.distributions import Distribution
from broadloom.report.examples import Example
from broadloom.report.findings import Finding
from broadloom.report.scores import Score, Slice
from broadloom.training.info import TrainingInfo


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The parts that need labels are empty or None for rows without them."""

    target: str
    task: str
    classes: list[Any]
    threshold: float | None
    loss: str
    record: TrainingInfo
    data: str
    rows: int
    total_rows: int
    """More than `rows` if those are a sample."""
    scored_rows: int
    held_out: bool
    """The rows are a training run's validation rows."""
    summary: list[str]
    findings: list[Finding]
    checked: list[str]
    """The kinds of finding that could be looked for."""
    columns: list[Distribution]
    left_out: dict[str, str]
    structure: Structure
    overfitting: str
    scores: dict[str, Score]
    baseline_name: str
    classification: Classification | None
    regression: Regression | None
    slices: list[Slice]
    importance: dict[str, float]
    dependence: list[Dependence]
    weights: list[Weight]
    examples: dict[str, list[Example]]
    new_rows: int

    @property
    def history(self) -> list[dict[str, Any]]:
        return list(self.record.history)

    def __repr__(self) -> str:
        return f"<Report on {self.target!r} with {formatting.count(len(self.findings), 'finding')}>"

    def __str__(self) -> str:
        return formatting.harmless("\n".join([*self.summary, *(f"{f.title}: {f.message}" for f in self.findings)]))

    def to_dict(self) -> dict[str, Any]:
        """For JSON, with null for NaN."""
        return _plain(asdict(self))

    def to_html(self) -> str:
        """One page that loads nothing and runs nothing."""
        from broadloom.report.page import page

        return page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, atomically."""
        with replacing(path) as scratch:
            scratch.write_text(self.to_html(), "utf-8")

    def _repr_html_(self) -> str:
        """In a frame, so that its styles and the notebook's leave each other alone."""
        style = "width:100%;height:80vh;border:0"
        return f'<iframe sandbox title="Model report" style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
