"""Running metrics: `update` with each batch, then ask for the `result`. Memory does not grow with the rows."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from broadloom.errors import BroadloomError
from broadloom.losses import as_vector


class Mean:
    """The weighted mean of all values so far."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.total = self.weight = 0.0

    def update(self, values: Any, weights: Any = None) -> None:
        values = np.asarray(values, np.float64)
        if weights is None:
            self.total += float(values.sum())
            self.weight += values.size
        else:
            weights = np.broadcast_to(np.asarray(weights, np.float64).ravel(), values.size)
            self.total += float((values.ravel() * weights).sum())
            self.weight += float(weights.sum())

    def result(self) -> float:
        return self.total / self.weight if self.weight else math.nan


class Metric(ABC):
    """Compares predictions with labels, in the order that losses take them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._mean = Mean()

    def update(self, predictions: Any, labels: Any, weights: Any = None) -> None:
        predictions, labels = np.asarray(predictions), as_vector(np.asarray(labels), "labels")
        if predictions.shape[:1] != labels.shape:
            raise BroadloomError(
                f"{type(self).__name__} got predictions of shape {predictions.shape} for {len(labels)} labels. "
                "Give one label for each row."
            )
        self._add(predictions, labels, np.ones(len(labels)) if weights is None else np.ravel(weights))

    @abstractmethod
    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None: ...

    def result(self) -> float:
        return self._mean.result()


class MAE(Metric):
    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        self._mean.update(np.abs(_errors(predictions, labels)), weights)


class RMSE(Metric):
    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        self._mean.update(_errors(predictions, labels) ** 2, weights)

    def result(self) -> float:
        return math.sqrt(self._mean.result())


class R2(Metric):
    """The share of the labels' variance that the predictions explain; NaN if there is none."""

    def reset(self) -> None:
        self._mean, self._first, self._second = Mean(), Mean(), Mean()
        self._origin: float | None = None  # moments about one label keep their digits when labels are large

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        if not len(labels):
            return
        self._origin = float(labels[0]) if self._origin is None else self._origin
        self._mean.update(_errors(predictions, labels) ** 2, weights)
        self._first.update(labels - self._origin, weights)
        self._second.update((labels - self._origin) ** 2, weights)

    def result(self) -> float:
        variance = self._second.result() - self._first.result() ** 2
        return 1 - self._mean.result() / variance if variance > 0 else math.nan


class Accuracy(Metric):
    """Takes a score for each class, or predicted classes, or probabilities of class 1."""

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        if predictions.ndim == 2 and predictions.shape[1] > 1:
            predictions = predictions.argmax(axis=1)
        predictions = as_vector(predictions, "predictions")
        self._mean.update((np.rint(predictions) if predictions.dtype.kind == "f" else predictions) == labels, weights)


class LogLoss(Metric):
    """Takes probabilities: (rows, classes), or those of class 1."""

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        if predictions.ndim == 2 and predictions.shape[1] > 1:
            likelihood = predictions[np.arange(len(labels)), labels.astype(np.intp)]
        else:
            likelihood = 1 - np.abs(_errors(predictions, labels))
        self._mean.update(-np.log(np.maximum(likelihood, np.finfo(np.float64).eps)), weights)


class AUC(Metric):
    """The area under the ROC curve, from scores of class 1 or of both classes; NaN with one class only.

    It is exact up to a million distinct scores. Beyond that, neighbouring scores are pooled.
    """

    _EXACT = 1 << 20

    def reset(self) -> None:
        self._parts = [np.empty((3, 0))]  # rows: score, weight of negatives, weight of positives

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        scores = predictions[:, 1] if predictions.shape[1:] == (2,) else as_vector(predictions, "scores")
        self._parts.append(np.array([scores, weights * (labels != 1), weights * (labels == 1)], np.float64))
        if sum(part.shape[1] for part in self._parts) > 2 * self._EXACT:
            pooled = self._by_score()
            self._parts = [_pool(pooled, np.arange(0, pooled.shape[1], -(-pooled.shape[1] // self._EXACT)))]

    def _by_score(self) -> np.ndarray:
        rows = np.concatenate(self._parts, axis=1)
        rows = rows.take(np.argsort(rows[0]), axis=1)
        return _pool(rows, np.flatnonzero(np.diff(rows[0], prepend=np.nan) != 0))

    def result(self) -> float:
        _, negative, positive = self._by_score()
        pairs = negative.sum() * positive.sum()
        return float((positive * (np.cumsum(negative) - negative / 2)).sum() / pairs) if pairs else math.nan


def _pool(rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.vstack([rows[0, starts], np.add.reduceat(rows[1:], starts, axis=1)])


def _errors(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return as_vector(predictions, "predictions").astype(np.float64) - labels


BY_TASK: dict[str, dict[str, type[Metric]]] = {
    "regression": {"rmse": RMSE, "mae": MAE, "r2": R2},
    "binary": {"accuracy": Accuracy, "log_loss": LogLoss, "auc": AUC},
    "multiclass": {"accuracy": Accuracy, "log_loss": LogLoss},
}
