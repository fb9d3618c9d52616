"""Running metrics: `update` with each batch, then ask for the `result`. Memory does not grow with the rows."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from broadloom.errors import BroadloomError
from broadloom.losses import as_vector, quantile


class Mean:
    """The weighted mean of all values so far."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.total = self.weight = 0.0

    def update(self, values: Any, weights: Any = None) -> None:
        if type(values) is float and (weights is None or type(weights) is int):  # a batch's loss, in a hot loop
            self.total += values if weights is None else values * weights
            self.weight += 1 if weights is None else weights
            return
        values = np.asarray(values)
        if weights is None:
            self.total += np.count_nonzero(values) if values.dtype == bool else float(values.sum(dtype=np.float64))
            self.weight += values.size
        else:
            weights = np.broadcast_to(np.asarray(weights, np.float64).ravel(), values.size)
            self.total += float((values.ravel() * weights).sum())
            self.weight += float(weights.sum())

    def result(self) -> float:
        return float(self.total / self.weight) if self.weight else math.nan


class Metric(ABC):
    """Compares predictions with labels, in the order that losses take them."""

    name: ClassVar[str]
    title: ClassVar[str]
    meaning: ClassVar[str]
    higher_is_better: ClassVar[bool] = False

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
        self._add(predictions, labels, None if weights is None else np.ravel(weights))

    @abstractmethod
    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None: ...

    def result(self) -> float:
        return self._mean.result()


class RMSE(Metric):
    name, title, meaning = "rmse", "RMSE", "root mean squared error; lower is better"

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self._mean.update(_errors(predictions, labels) ** 2, weights)

    def result(self) -> float:
        return math.sqrt(self._mean.result())


class MAE(Metric):
    name, title, meaning = "mae", "MAE", "mean absolute error; lower is better"

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self._mean.update(np.abs(_errors(predictions, labels)), weights)


class QuantileLoss(Metric):
    name, title, meaning = "quantile_loss", "quantile loss", "lower is better"

    def __init__(self, quantile: float = 0.5) -> None:
        super().__init__()
        self._quantile = quantile

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self._mean.update(quantile(predictions, labels, reduce=False, quantile=self._quantile), weights)


class R2(Metric):
    """The share of the labels' variance that the predictions explain; NaN if there is none."""

    name, title, meaning = "r2", "R²", "share of variance explained; 1 is best"
    higher_is_better = True

    def reset(self) -> None:
        self._mean, self._first, self._second = Mean(), Mean(), Mean()
        self._origin: float | None = None  # moments about one label keep their digits when labels are large

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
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

    name, title, meaning = "accuracy", "accuracy", "share of rows with the right class"
    higher_is_better = True

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
            raise BroadloomError("Accuracy got fractions as labels. Give the predictions first, then the classes.")
        if predictions.ndim == 2 and predictions.shape[1] > 1:
            predictions = predictions.argmax(axis=1)
        elif (predictions := as_vector(predictions, "predictions")).dtype.kind == "f":
            scores, predictions = predictions, np.rint(predictions)
            if (np.abs(scores - 0.5) > 0.5001).any() and (scores != predictions).any():
                raise BroadloomError(
                    "Accuracy got values outside 0 to 1. Turn logits into probabilities: bl.nn.sigmoid."
                )
        self._mean.update(predictions == labels, weights)


class LogLoss(Metric):
    """Takes probabilities: (rows, classes), or those of class 1."""

    name, title, meaning = "log_loss", "log loss", "error of the probabilities; lower is better"

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        if predictions.ndim == 2 and predictions.shape[1] > 1:
            likelihood = predictions[np.arange(len(labels)), labels.astype(np.intp)]
        else:
            likelihood = 1 - np.abs(_errors(predictions, labels))
        self._mean.update(-np.log(np.maximum(likelihood, np.finfo(np.float64).eps)), weights)


class AUC(Metric):
    """The area under the ROC curve, from scores of class 1 or of both classes; NaN with one class only.

    It is exact up to a million distinct scores. Beyond that, neighbouring scores are pooled.
    """

    name, title, meaning = "auc", "AUC", "quality of the ranking; 1 is best"
    higher_is_better = True
    _EXACT = 1 << 20

    def reset(self) -> None:
        self._parts = [np.empty((3, 0))]  # rows: score, weight of negatives, weight of positives
        self._held = 0

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        scores = predictions[:, 1] if predictions.shape[1:] == (2,) else as_vector(predictions, "scores")
        part = np.array([scores, labels == 0, labels == 1], np.float64)
        if np.count_nonzero(part[1:]) != len(labels):
            raise BroadloomError("AUC got labels other than 0 and 1. Give the scores first, then the labels.")
        if weights is not None:
            part[1:] *= weights
        self._parts.append(part)
        self._held += len(labels)
        if self._held > 2 * self._EXACT:
            pooled = self._by_score()
            self._parts = [_pool(pooled, np.arange(0, pooled.shape[1], -(-pooled.shape[1] // self._EXACT)))]
            self._held = self._parts[0].shape[1]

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


NAMED: dict[str, type[Metric]] = {kind.name: kind for kind in (RMSE, MAE, R2, Accuracy, LogLoss, AUC, QuantileLoss)}
