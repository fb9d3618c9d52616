"""Streaming metrics: call `update` with each batch, then ask for the `result`. Memory does not grow with the rows.

Like the losses, a metric takes the predictions first and the labels second, and (rows, 1) counts as (rows,).
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from broadloom import losses
from broadloom.errors import BroadloomError
from broadloom.losses import as_vector

__all__ = ["AUC", "MAE", "R2", "RMSE", "Accuracy", "LogLoss", "Mean", "Metric", "QuantileLoss"]

_PROBABILITY_TOLERANCE = 1e-4
"""Rounding may carry a float32 probability this far below 0 or above 1."""
_SMALLEST_LIKELIHOOD = np.finfo(np.float64).eps
"""As in scikit-learn. It keeps the log loss of a sure but wrong prediction finite."""
_MAX_AUC_BINS = 1 << 20
"""About a million: 24 MB, and so many that merging neighbours changes the AUC by about a millionth."""


class Mean:
    """The weighted mean of all values so far, such as the losses of an epoch's batches.

    Example:
        >>> mean = bl.metrics.Mean()
        >>> mean.update(1.0, 30)  # the loss of a batch of 30 rows
        >>> mean.update(5.0, 10)
        >>> mean.result()
        2.0
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all values."""
        self.total = 0.0
        self.weight = 0.0

    def update(self, values: ArrayLike, weights: ArrayLike | None = None) -> None:
        """Add values.

        Args:
            values: A number, or an array of any shape.
            weights: One for all the values, or one for each. The default is 1.
        """
        if type(values) is float and (weights is None or type(weights) is int):
            # A batch's loss comes once a step, and NumPy would take several times as long.
            weight = 1 if weights is None else weights
            self.total += values * weight
            self.weight += weight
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
        """The mean, or NaN before any values."""
        return float(self.total / self.weight) if self.weight else math.nan


class Metric(ABC):
    """The base class of the metrics that compare predictions with labels.

    Attributes:
        name: Its key in histories and evaluations, such as "log_loss".
        title: What reports and figures call it.
        meaning: A few words that explain it in a report.
        higher_is_better: Whether a greater result is a better one.

    Example:
        >>> metric = bl.metrics.MAE()
        >>> for predictions, labels in [([1.0, 2.0], [1.0, 4.0]), ([3.0], [7.0])]:
        ...     metric.update(predictions, labels)
        >>> metric.result()
        2.0
    """

    name: ClassVar[str]
    title: ClassVar[str]
    meaning: ClassVar[str]
    higher_is_better: ClassVar[bool] = False

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all rows, as at the start of an epoch."""
        self._mean = Mean()

    def update(self, predictions: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> None:
        """Add a batch of rows.

        Args:
            predictions: (rows,), or (rows, classes) where the metric says so.
            labels: Numbers or class indices, (rows,).
            weights: How much each row counts, (rows,).
        """
        predictions = np.asarray(predictions)
        labels = as_vector(np.asarray(labels), "labels")
        if predictions.shape[:1] != labels.shape:
            raise BroadloomError(
                f"{type(self).__name__} got predictions of shape {predictions.shape} for {len(labels)} labels. "
                "Give one label for each row."
            )
        self._add(predictions, labels, None if weights is None else np.ravel(weights))

    @abstractmethod
    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        """`update` for checked arrays. Most metrics add a term for each row to `_mean`."""

    def result(self) -> float:
        """The metric of all rows so far, or NaN before any."""
        return self._mean.result()


class RMSE(Metric):
    """The root mean squared error of predicted numbers (rows,).

    Example:
        >>> rmse = bl.metrics.RMSE()
        >>> rmse.update([1.0, 2.0], [4.0, 5.0])
        >>> rmse.result()
        3.0
    """

    name = "rmse"
    title = "RMSE"
    meaning = "root mean squared error; lower is better"

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self._mean.update(_errors(predictions, labels) ** 2, weights)

    def result(self) -> float:
        return math.sqrt(self._mean.result())


class MAE(Metric):
    """The mean absolute error of predicted numbers (rows,).

    Example:
        >>> mae = bl.metrics.MAE()
        >>> mae.update([1.0, 2.0], [1.0, 5.0])
        >>> mae.result()
        1.5
    """

    name = "mae"
    title = "MAE"
    meaning = "mean absolute error; lower is better"

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self._mean.update(np.abs(_errors(predictions, labels)), weights)


class QuantileLoss(Metric):
    """The mean pinball loss of predicted quantiles (rows,), as in `bl.losses.quantile`.

    Args:
        quantile: The fraction of the labels that should lie below the predictions.

    Example:
        >>> loss = bl.metrics.QuantileLoss(0.75)
        >>> loss.update([4.0], [5.0])
        >>> loss.result()
        0.75
    """

    name = "quantile_loss"
    title = "quantile loss"
    meaning = "lower is better"

    def __init__(self, quantile: float = 0.5) -> None:
        super().__init__()
        self._quantile = quantile

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self._mean.update(losses.quantile(predictions, labels, reduce=False, quantile=self._quantile), weights)


class R2(Metric):
    """The fraction of the labels' variance that predicted numbers (rows,) explain. NaN if the labels do not vary.

    Example:
        >>> r2 = bl.metrics.R2()
        >>> r2.update([1.0, 3.0], [0.0, 4.0])
        >>> r2.result()
        0.75
    """

    name = "r2"
    title = "R²"
    meaning = "fraction of variance explained; 1 is best"
    higher_is_better = True

    def reset(self) -> None:
        self._squared_error = Mean()
        # The moments are taken about the first label, so that the variance of large labels keeps its digits.
        self._origin: float | None = None
        self._first_moment = Mean()
        self._second_moment = Mean()

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        if len(labels) == 0:
            return
        if self._origin is None:
            self._origin = float(labels[0])
        deviations = labels - self._origin
        self._squared_error.update(_errors(predictions, labels) ** 2, weights)
        self._first_moment.update(deviations, weights)
        self._second_moment.update(deviations**2, weights)

    def result(self) -> float:
        variance = self._second_moment.result() - self._first_moment.result() ** 2
        return 1 - self._squared_error.result() / variance if variance > 0 else math.nan


class Accuracy(Metric):
    """The fraction of rows whose class is predicted correctly.

    The predictions are scores (rows, classes), or class indices (rows,), or probabilities of class 1 (rows,).

    Example:
        >>> accuracy = bl.metrics.Accuracy()
        >>> accuracy.update([0.9, 0.2, 0.6, 0.4], [1, 0, 0, 0])
        >>> accuracy.result()
        0.75
    """

    name = "accuracy"
    title = "accuracy"
    meaning = "fraction of rows with the right class"
    higher_is_better = True

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        if labels.dtype.kind == "f" and not _are_whole(labels):
            raise BroadloomError("Accuracy got fractions as labels. Give the predictions first, then the classes.")
        self._mean.update(_predicted_classes(predictions) == labels, weights)


class LogLoss(Metric):
    """The mean of the negative logarithm of the probability that each row's true class gets.

    The predictions are probabilities (rows, classes), or those of class 1 (rows,).

    Example:
        >>> log_loss = bl.metrics.LogLoss()
        >>> log_loss.update([[0.5, 0.5], [0.0, 1.0]], [0, 1])
        >>> round(log_loss.result(), 3)
        0.347
    """

    name = "log_loss"
    title = "log loss"
    meaning = "error of the probabilities; lower is better"

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        if _has_column_per_class(predictions):
            likelihoods = predictions[np.arange(len(labels)), labels.astype(np.intp)]
        else:
            likelihoods = 1 - np.abs(_errors(predictions, labels))  # p for label 1, and 1 - p for label 0
        self._mean.update(-np.log(np.maximum(likelihoods, _SMALLEST_LIKELIHOOD)), weights)


class _ScoreBins(NamedTuple):
    """Rows binned by score. Each field is (bins,)."""

    scores: np.ndarray
    negatives: np.ndarray
    """The total weight of each bin's rows with label 0."""
    positives: np.ndarray

    def merged(self, starts: np.ndarray) -> "_ScoreBins":
        """With one bin, at the first one's score, for each run of bins from one of `starts` up to the next."""
        negatives = np.add.reduceat(self.negatives, starts)
        positives = np.add.reduceat(self.positives, starts)
        return _ScoreBins(self.scores[starts], negatives, positives)


class AUC(Metric):
    """The area under the ROC curve: the chance that a row of class 1 scores higher than one of class 0.

    The predictions are scores of class 1 (rows,), or of both classes (rows, 2). The result is NaN with one class only.
    It is exact up to a million distinct scores. Beyond that, neighbouring scores are merged and count as ties.

    Example:
        >>> auc = bl.metrics.AUC()
        >>> auc.update([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        >>> auc.result()
        0.75
    """

    name = "auc"
    title = "AUC"
    meaning = "quality of the ranking; 1 is best"
    higher_is_better = True

    def reset(self) -> None:
        self._batches = [_ScoreBins(np.empty(0), np.empty(0), np.empty(0))]
        self._n_bins = 0

    def _add(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        scores = predictions[:, 1] if predictions.shape[1:] == (2,) else as_vector(predictions, "scores")
        negatives = labels == 0
        positives = labels == 1
        if np.count_nonzero(negatives) + np.count_nonzero(positives) != len(labels):
            raise BroadloomError("AUC got labels other than 0 and 1. Give the scores first, then the labels.")
        if weights is not None:
            negatives = negatives * weights
            positives = positives * weights
        self._batches.append(_ScoreBins(scores.astype(np.float64), negatives, positives))  # a bin for each row
        self._n_bins += len(labels)
        if self._n_bins > 2 * _MAX_AUC_BINS:  # waiting for twice the limit keeps sorting rare
            self._shrink()

    def result(self) -> float:
        bins = self._sorted_bins()
        pairs = bins.negatives.sum() * bins.positives.sum()
        if not pairs:
            return math.nan
        negatives_below = np.cumsum(bins.negatives) - bins.negatives / 2  # a tie counts half
        return float((bins.positives * negatives_below).sum() / pairs)

    def _sorted_bins(self) -> _ScoreBins:
        """One bin for each distinct score so far, in rising order."""
        bins = _ScoreBins(*(np.concatenate(field, dtype=np.float64) for field in zip(*self._batches, strict=True)))
        order = np.argsort(bins.scores)
        bins = _ScoreBins(*(field.take(order) for field in bins))
        is_new_score = np.diff(bins.scores, prepend=np.nan) != 0
        return bins.merged(np.flatnonzero(is_new_score))

    def _shrink(self) -> None:
        """Merge equally many neighbours at a time, so that at most `_MAX_AUC_BINS` remain."""
        bins = self._sorted_bins()
        run_length = math.ceil(len(bins.scores) / _MAX_AUC_BINS)
        bins = bins.merged(np.arange(0, len(bins.scores), run_length))
        self._batches = [bins]
        self._n_bins = len(bins.scores)


NAMED: dict[str, type[Metric]] = {kind.name: kind for kind in (RMSE, MAE, R2, Accuracy, LogLoss, AUC, QuantileLoss)}


def _errors(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return as_vector(predictions, "predictions").astype(np.float64) - labels


def _has_column_per_class(predictions: np.ndarray) -> bool:
    return predictions.ndim == 2 and predictions.shape[1] > 1


def _predicted_classes(predictions: np.ndarray) -> np.ndarray:
    """(rows,) from any form of predictions that `Accuracy` takes."""
    if _has_column_per_class(predictions):
        return predictions.argmax(axis=1)
    predictions = as_vector(predictions, "predictions")
    if predictions.dtype.kind != "f":
        return predictions
    if _any_outside_0_to_1(predictions) and not _are_whole(predictions):  # neither probabilities nor class indices
        raise BroadloomError("Accuracy got values outside 0 to 1. Turn logits into probabilities: bl.nn.sigmoid.")
    return np.rint(predictions)


def _any_outside_0_to_1(values: np.ndarray) -> bool:
    return bool((np.abs(values - 0.5) > 0.5 + _PROBABILITY_TOLERANCE).any())


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())
