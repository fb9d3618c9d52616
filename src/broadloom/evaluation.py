"""Scores of a model on labelled rows, beside those of the best constant answer."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from broadloom import losses
from broadloom.metrics import NAMED
from broadloom.objective import Objective
from broadloom.tables import UNSEEN_CLASS, WEIGHT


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
    entity_column: str | None = None
    """For validation rows that come in entities, such as one patient's visits: the column that tells those apart."""
    new_entities: "Evaluation | None" = None
    """The scores on entities that training has not met, where they are noticeably worse."""

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Evaluation":
        """The inverse of `dataclasses.asdict`."""
        new = fields.get("new_entities")
        return cls(**{**fields, "new_entities": new and cls.from_dict(new)})

    def entity_advice(self, metric: str) -> str:
        """What `new_entities` means for the user, by one metric."""
        assert self.new_entities is not None
        known, new = (_figure(metric, each.metrics[metric]) for each in (self, self.new_entities))
        return (
            f"Rows with the same {self.entity_column!r} are related, and the model recognises them. Its "
            f"{NAMED[metric].title} is {known} for values that it knows, but about {new} for new ones. If it is to "
            f"predict for new ones, train with group_column={self.entity_column!r}."
        )

    def to_dict(self) -> dict[str, Any]:
        """For JSON, with null for NaN."""
        found = asdict(self)
        for part in ("metrics", "baseline"):
            found[part] = {name: value if math.isfinite(value) else None for name, value in found[part].items()}
        if self.new_entities:
            return found | {"new_entities": self.new_entities.to_dict()}
        del found["entity_column"], found["new_entities"]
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
        return "\n".join([*lines, str(self.new_entities)] if self.new_entities else lines)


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


def row_errors(objective: Objective, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's part in the objective's main metric, which is their mean or, for RMSE, the root of that."""
    if objective.task != "regression":
        return -np.log(np.maximum(likelihoods(answers, labels), np.finfo(float).eps))
    if objective.main_metric == "quantile_loss":
        return losses.quantile(answers, labels, reduce=False, quantile=objective.parameter)
    return np.abs(answers - labels) ** (2 if objective.main_metric == "rmse" else 1)


def likelihoods(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The probability that each row gave to its own class."""
    return probabilities[np.arange(len(labels)), labels.astype(np.intp)]


def unseen_class_weights(frame: pl.DataFrame) -> np.ndarray:
    """The weights of the typed rows whose label is a class that the model lacks."""
    unseen = frame[UNSEEN_CLASS].to_numpy() if UNSEEN_CLASS in frame.columns else np.zeros(frame.height, bool)
    return frame[WEIGHT].to_numpy()[unseen] if WEIGHT in frame.columns else np.ones(np.count_nonzero(unseen))


class RunningEvaluation:
    """Adds up the metrics of answers and of the baseline, batch by batch."""

    def __init__(self, objective: Objective, threshold: float | None) -> None:
        self._objective, self._threshold, self.rows = objective, threshold, 0
        self._sides = objective.metrics(), objective.metrics()

    def update(self, answers: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self.rows += len(labels)
        if weights is not None and not weights.all():  # an error that overflows would not vanish when multiplied by 0
            answers, labels, weights = (each[weights > 0] for each in (answers, labels, weights))
        constant = np.broadcast_to(np.array(self._objective.baseline), answers.shape)
        for side, given in zip(self._sides, (answers, constant), strict=True):
            for name, metric in side.items():
                metric.update(decide(given, self._threshold) if name == "accuracy" else given, labels, weights)

    def count_wrong(self, weights: np.ndarray) -> None:
        """Add rows of classes that the model lacks: it gives them no probability. They have no place in AUC."""
        if not len(weights):
            return
        self.rows += len(weights)
        labels = np.ones(len(weights))
        for side in self._sides:
            side["accuracy"].update(np.zeros(len(weights), np.int64), labels, weights)
            side["log_loss"].update(np.zeros(len(weights)), labels, weights)

    def results(self) -> tuple[dict[str, float], dict[str, float], str]:
        own, baseline = ({name: metric.result() for name, metric in side.items()} for side in self._sides)
        names = {"mae": "median", "huber": "median", "quantile": "quantile"}
        kind = names.get(self._objective.loss, "mean") if self._objective.task == "regression" else "class shares"
        return own, baseline, f"the training rows' {kind}"
