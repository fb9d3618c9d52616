"""Scores of a model on labelled rows, beside those of the best constant answer."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from broadloom.objective import Objective


@dataclass(frozen=True)
class Evaluation:
    """Plain values. A metric that is undefined on these rows, such as AUC with one class, is NaN."""

    metrics: dict[str, float]
    baseline: dict[str, float]
    baseline_name: str
    rows: int
    data: str
    """Which rows were scored."""
    task: str
    target: str
    weight: str | None = None
    """The column that weighted the rows."""
    positive_class: Any = None
    threshold: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """For JSON, with null for NaN."""
        found = asdict(self)
        for part in ("metrics", "baseline"):
            found[part] = {name: value if math.isfinite(value) else None for name, value in found[part].items()}
        return found

    def __str__(self) -> str:
        title = f"{self.target} on {self.data} ({self.rows:,} rows"
        title += f", weighted by {self.weight})" if self.weight else ")"
        if self.task == "binary":
            title += f"; the positive class is {self.positive_class}"
            title += f", from a probability of {self.threshold:g}" if self.threshold != 0.5 else ""
        lines = [title, f"{'':14}{'model':>12}{'baseline':>12}  ({self.baseline_name})"]
        lines += [
            f"  {n:12}{_figure(n, value):>12}{_figure(n, self.baseline[n]):>12}" for n, value in self.metrics.items()
        ]
        return "\n".join(lines)


def _figure(metric: str, value: float) -> str:
    if math.isnan(value):
        return "undefined"
    if metric in ("r2", "accuracy", "auc") and abs(value) < 100:
        return f"{value:z.4f}"
    return (
        f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4f}" if 0.01 <= abs(value) < 100 else f"{value:.5g}"
    )


def decide(probabilities: Any, threshold: float | None) -> Any:
    """The index of each row's predicted class."""
    xp = probabilities.__array_namespace__()
    if threshold is None:
        return xp.argmax(probabilities, axis=-1)
    return xp.astype(probabilities[:, 1] >= threshold, xp.int64)


class Tally:
    """Adds up the metrics of answers and of the baseline, batch by batch."""

    def __init__(self, objective: Objective, threshold: float | None) -> None:
        self._objective, self._threshold, self.rows = objective, threshold, 0
        self._sides = objective.metrics(), objective.metrics()

    def update(self, answers: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self.rows += len(labels)
        constant = np.broadcast_to(np.array(self._objective.baseline), answers.shape)
        for side, given in zip(self._sides, (answers, constant), strict=True):
            for name, metric in side.items():
                metric.update(decide(given, self._threshold) if name == "accuracy" else given, labels, weights)

    def results(self) -> tuple[dict[str, float], dict[str, float], str]:
        own, baseline = ({name: metric.result() for name, metric in side.items()} for side in self._sides)
        names = {"mae": "median", "huber": "median", "quantile": "quantile"}
        kind = names.get(self._objective.loss, "mean") if self._objective.task == "regression" else "class shares"
        return own, baseline, f"the training rows' {kind}"
