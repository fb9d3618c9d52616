"""A model's scores on labelled rows, beside those of a baseline."""

import html
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from broadloom.metrics import NAMED
from broadloom.tables import UNSEEN_CLASS, WEIGHT
from broadloom.tasks import Task

_USUAL_THRESHOLD = 0.5
"""It goes without saying."""


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Scores as plain values, from `Model.evaluate` or `Model.validation`. They display as a table.

    Attributes:
        metrics: The model's scores by name. One that is undefined on these rows, such as AUC with one class, is NaN.
        baseline: The same scores for the best constant prediction.
        baseline_name: What that prediction is.
        rows: How many rows were scored.
        data: Which rows those are.
        task: "regression", "binary" or "multiclass".
        target: The column that was predicted.
        weight: The column that weighted the rows, if any.
        positive_class: For a binary target, the class that `threshold` decides for.
        threshold: The probability from which that class was predicted.
        entity_column: For validation rows that come in entities, such as one patient's visits: the column that tells
            those apart.
        new_entities: The scores on entities that training has not met, where they are noticeably worse.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200.0) * 2.5}
        >>> scores = bl.train(rows, "y", model="linear").evaluate(rows)
        >>> scores.rows, scores.metrics["rmse"] < scores.baseline["rmse"]
        (200, True)
    """

    metrics: dict[str, float]
    baseline: dict[str, float]
    baseline_name: str
    rows: int
    data: str
    task: str
    target: str
    weight: str | None = None
    positive_class: Any = None
    threshold: float | None = None
    entity_column: str | None = None
    new_entities: "Evaluation | None" = None

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Evaluation":
        """The inverse of `dataclasses.asdict`."""
        on_new = fields.get("new_entities")
        return cls(**{**fields, "new_entities": cls.from_dict(on_new) if on_new else None})

    def to_dict(self) -> dict[str, Any]:
        """The attributes for JSON, with None for NaN."""
        found = asdict(self)
        for part in ("metrics", "baseline"):
            found[part] = {name: value if math.isfinite(value) else None for name, value in found[part].items()}
        if self.new_entities:
            return found | {"new_entities": self.new_entities.to_dict()}
        del found["entity_column"], found["new_entities"]
        return found

    def entity_advice(self, metric: str) -> str:
        """What `new_entities` means for the user, by one metric."""
        assert self.new_entities is not None
        known = _formatted(metric, self.metrics[metric])
        new = _formatted(metric, self.new_entities.metrics[metric])
        return (
            f"Rows with the same {self.entity_column!r} are related, and the model recognises them. Its "
            f"{NAMED[metric].title} is {known} for values that it knows, but about {new} for new ones. If it is to "
            f"predict for new ones, train with `group_column={self.entity_column!r}`."
        )

    def __repr__(self) -> str:
        lines = [self._title(), f"{'':14}{'model':>12}{'baseline':>12}  ({self.baseline_name})"]
        lines += [f"  {name:12}{own:>12}{baseline:>12}" for name, own, baseline in self._table()]
        if self.new_entities:
            lines.append(repr(self.new_entities))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        header = f"<tr><th></th><th>model</th><th>baseline ({html.escape(self.baseline_name)})</th></tr>"
        body = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{own}</td><td>{baseline}</td></tr>"
            for name, own, baseline in self._table()
        )
        caption = f"<caption>{html.escape(self._title())}</caption>"
        table = f"<table>{caption}<thead>{header}</thead><tbody>{body}</tbody></table>"
        return table + (self.new_entities._repr_html_() if self.new_entities else "")

    def _title(self) -> str:
        weighted = f", weighted by {self.weight}" if self.weight else ""
        title = f"{self.target} on {self.data} ({self.rows:,} rows{weighted})"
        if self.threshold is not None:
            title += f"; the positive class is {self.positive_class}"
        if self.threshold not in (None, _USUAL_THRESHOLD):
            title += f", from a probability of {self.threshold:g}"
        return title

    def _table(self) -> list[tuple[str, str, str]]:
        """Each metric's name, the model's score and the baseline's."""
        return [
            (name, _formatted(name, own), _formatted(name, self.baseline[name])) for name, own in self.metrics.items()
        ]


def _formatted(metric: str, value: float) -> str:
    """About five significant digits. A score whose best value is 1 always gets four decimals."""
    size = abs(value)
    is_at_most_one = metric in NAMED and NAMED[metric].higher_is_better
    if math.isnan(value):
        return "undefined"
    if size < 100 and (is_at_most_one or size >= 0.01):
        return f"{value:z.4f}"
    if 1e4 <= size < 1e9:
        return f"{value:,.0f}"
    return f"{value:.5g}"


class RunningEvaluation:
    """Adds up the metrics of a model's outputs and of the baseline, batch by batch."""

    def __init__(self, task: Task, threshold: float | None) -> None:
        self.rows = 0
        self._task = task
        self._threshold = threshold
        self._of_model = task.metrics()
        self._of_baseline = task.metrics()

    def update(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        task = self._task
        self.rows += len(labels)
        if weights is not None and not weights.all():  # an error that overflows would not vanish when multiplied by 0
            counts = weights > 0
            outputs, labels, weights = outputs[counts], labels[counts], weights[counts]
        task.update_metrics(self._of_model, outputs, labels, weights, self._threshold)
        task.update_metrics(self._of_baseline, task.baseline_outputs(len(labels)), labels, weights, self._threshold)

    def count_as_wrong(self, weights: np.ndarray) -> None:
        """Add rows with these weights whose class the model lacks."""
        if len(weights):
            self.rows += len(weights)
            self._task.count_as_wrong(self._of_model, weights)
            self._task.count_as_wrong(self._of_baseline, weights)

    def result(self, data: str, weight: str | None) -> Evaluation:
        """`data` says which rows were added, and `weight` names the column that weighted them."""
        task = self._task
        return Evaluation(
            metrics={name: metric.result() for name, metric in self._of_model.items()},
            baseline={name: metric.result() for name, metric in self._of_baseline.items()},
            baseline_name=task.baseline_name,
            rows=self.rows,
            data=data,
            task=task.name,
            target=task.target,
            weight=weight,
            positive_class=task.positive_class,
            threshold=task.threshold_in_use(self._threshold),
        )


def unseen_class_weights(frame: pl.DataFrame) -> np.ndarray:
    """The weights of the typed rows whose label is a class that the model lacks."""
    is_unseen = frame[UNSEEN_CLASS].to_numpy() if UNSEEN_CLASS in frame.columns else np.zeros(frame.height, bool)
    return frame[WEIGHT].to_numpy()[is_unseen] if WEIGHT in frame.columns else np.ones(np.count_nonzero(is_unseen))
