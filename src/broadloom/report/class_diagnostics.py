"""A classifier's confusion matrix, ROC and precision-recall curves and calibration, as plain values.

Importing `sklearn.metrics` takes 1.3 s of CPU time, where a small report takes about 2 s in all. So the matrix and the
curves are computed here, and the tests compare them with scikit-learn's.
"""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from broadloom.explain.sample import RowSample
from broadloom.report import thresholds
from broadloom.report.diagnostics import Diagnostics
from broadloom.report.thresholds import ThresholdRow, weighted_mean

if TYPE_CHECKING:
    from broadloom.model import Model

_MATRIX_CLASSES = 26
"""As many as a legible confusion matrix holds: an alphabet."""
_CURVE_CLASSES = 6
"""More would crowd a figure."""
_CURVE_POINTS = 200
"""Enough for a smooth line, in a small page."""

_RARE = 0.3
"""A class is rare with less than this fraction of an even part of the rows: of two classes, under 15%."""
_ROWS_A_CLASS_TO_JUDGE = 50
"""With fewer rows for each class, chance can make a class of a balanced table look rare."""
_ROWS_TO_FEATURE = 10
"""Of many classes, one with fewer rows has scores too noisy to lead the summary."""
_BUDGETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
"""Fractions of the rows that someone might afford to act on. The first that is twice the base rate is quoted."""

_CALIBRATION_BINS = 10
"""Deciles, as is usual."""
_ROWS_A_BIN = 15
"""The rate in fewer rows is mostly noise."""
_RARE_ROWS_A_BIN = 10
"""As is a rate that comes from fewer rows of a rare class."""


@dataclass(frozen=True)
class ClassCurve:
    """One class against all the others, at falling thresholds."""

    label: Any
    base_rate: float = field(metadata={"json": "share"})
    auc: float
    average_precision: float
    false_positive_rate: list[float]
    recall: list[float]
    precision: list[float]


class CalibrationPoint(NamedTuple):
    """For a bin of rows with similar probabilities: their mean, and how often the class was right."""

    predicted: float
    observed: float


class BalancedAccuracy(NamedTuple):
    """The mean recall of the classes that the rows have, and that of guessing."""

    value: float
    baseline: float


@dataclass(frozen=True)
class RareClass:
    """How well a model finds a rare class."""

    label: Any
    base_rate: float
    average_precision: float
    budget: float
    """A fraction of the rows to flag: those with the highest probability of this class."""
    recall_at_budget: float
    recall: float
    """Of the model's own predictions."""
    precision: float
    """Of the model's own predictions. NaN if it never predicts this class."""


@dataclass(frozen=True)
class ClassDiagnostics(Diagnostics):
    """What all classifiers' reports have."""

    key = "classification"

    labels: list[str]
    """Of the confusion matrix. Of very many classes, the rarer ones are pooled."""
    confusion: list[list[float]]
    """The weight of the rows, by actual class and then by predicted class."""
    curves: list[ClassCurve]
    calibration: list[CalibrationPoint]
    thresholds: list[ThresholdRow]
    focus_class: Any
    """The class that `calibration` and `thresholds` are about. None stands for each row's predicted class."""
    rare_class: RareClass | None
    """None if the classes are balanced."""
    balanced_accuracy: BalancedAccuracy


class TwoClassDiagnostics(ClassDiagnostics):
    """About finding one class: the positive one, unless the other is rare."""

    name = "two_classes"

    @classmethod
    def of(cls, model: "Model", rows: RowSample, held_out: bool) -> Self:
        classified = _ClassifiedRows(model, rows)
        rare = classified.rare_class(least_rows=1)
        focus = 1 if rare is None else rare
        probabilities = rows.outputs[:, focus]
        in_focus = classified.labels == focus

        if rare is None:
            bins = _equal_bins(probabilities)
            candidates = thresholds.TENTHS
        else:
            bins = _bins_for_rare_class(probabilities, in_focus.sum(), model.record.min_count)
            candidates = thresholds.for_rare_class(rows, rare)
        own_threshold = model.predictor.task.threshold_in_use(model.threshold)
        assert own_threshold is not None
        names, confusion = classified.confusion()
        return cls(
            labels=names,
            confusion=confusion,
            curves=classified.curves([focus]),
            calibration=_calibration(probabilities, in_focus, rows.weights, bins),
            thresholds=thresholds.flagging_table(rows, focus, candidates, own_threshold),
            focus_class=model.classes[focus],
            rare_class=None if rare is None else classified.describe_rare_class(rare),
            balanced_accuracy=classified.balanced_accuracy(),
        )


class ManyClassDiagnostics(ClassDiagnostics):
    """Curves for some of the classes, and how far the probability of the predicted class can be trusted."""

    name = "many_classes"

    @classmethod
    def of(cls, model: "Model", rows: RowSample, held_out: bool) -> Self:
        classified = _ClassifiedRows(model, rows)
        rare = classified.rare_class(least_rows=_ROWS_TO_FEATURE)
        confidences = rows.outputs.max(axis=1)
        is_right = classified.decisions == classified.labels

        drawn = classified.commonest[:_CURVE_CLASSES].tolist()
        if rare is None:
            candidates = thresholds.TENTHS
        else:
            candidates = thresholds.for_abstaining(confidences, rows.weights)
            if rare not in drawn:
                drawn[-1] = rare
        names, confusion = classified.confusion()
        return cls(
            labels=names,
            confusion=confusion,
            curves=classified.curves(sorted(drawn)),
            calibration=_calibration(confidences, is_right, rows.weights, _equal_bins(confidences)),
            thresholds=thresholds.abstaining_table(confidences, is_right, rows.weights, candidates),
            focus_class=None,
            rare_class=None if rare is None else classified.describe_rare_class(rare),
            balanced_accuracy=classified.balanced_accuracy(),
        )


class _ClassifiedRows:
    """Labelled rows with a model's decisions. Classes go by their indices."""

    def __init__(self, model: "Model", rows: RowSample) -> None:
        self._classes = model.classes
        self._probabilities = rows.outputs
        self._weights = rows.weights
        self.labels = rows.labels.astype(np.intp)
        self.decisions = model.predictor.task.decisions(rows.outputs, model.threshold)
        self._class_rows = np.bincount(self.labels, minlength=len(self._classes))
        self._class_weights = np.bincount(self.labels, self._weights, len(self._classes))
        self._base_rates = self._class_weights / self._class_weights.sum()
        self.commonest = np.argsort(-self._class_weights, kind="stable")

    def rare_class(self, least_rows: int) -> int | None:
        """The rarest class that has so many rows, if that is rare."""
        n_classes = len(self._classes)
        if len(self.labels) < _ROWS_A_CLASS_TO_JUDGE * n_classes:
            return None
        rates = np.where(self._class_rows >= least_rows, self._base_rates, np.inf)
        return int(rates.argmin()) if rates.min() < _RARE / n_classes else None

    def describe_rare_class(self, index: int) -> RareClass:
        curve = self._curve(index)
        base_rate = curve.base_rate
        budget = next((budget for budget in _BUDGETS if budget >= 2 * base_rate), max(_BUDGETS))
        hits, false_alarms = self._flagged_weights(index)
        flagged = np.append(0, hits + false_alarms) / self._weights.sum()
        recall = np.append(0, hits) / hits[-1]
        is_actual = self.labels == index
        is_predicted = self.decisions == index
        return RareClass(
            label=curve.label,
            base_rate=base_rate,
            average_precision=curve.average_precision,
            budget=budget,
            recall_at_budget=float(np.interp(budget, flagged, recall)),
            recall=weighted_mean(is_predicted[is_actual], self._weights[is_actual]),
            precision=weighted_mean(is_actual[is_predicted], self._weights[is_predicted]),
        )

    def balanced_accuracy(self) -> BalancedAccuracy:
        found = np.bincount(self.labels, self._weights * (self.decisions == self.labels), len(self._classes))
        is_present = self._class_rows > 0
        recalls = found[is_present] / self._class_weights[is_present]
        return BalancedAccuracy(float(recalls.mean()), 1 / len(recalls))

    def confusion(self) -> tuple[list[str], list[list[float]]]:
        """The matrix's labels, and its weights by actual and then by predicted class."""
        is_pooled = len(self._classes) > _MATRIX_CLASSES
        named = np.sort(self.commonest[: _MATRIX_CLASSES - 1] if is_pooled else self.commonest)
        names = [str(self._classes[index]) for index in named]
        if is_pooled:
            names.append("(others)")
        position = np.full(len(self._classes), len(named))
        position[named] = np.arange(len(named))
        matrix = np.zeros((len(names), len(names)))
        np.add.at(matrix, (position[self.labels], position[self.decisions]), self._weights)
        return names, matrix.tolist()

    def curves(self, indices: list[int]) -> list[ClassCurve]:
        """For those of these classes that some rows have, but not all."""
        return [self._curve(index) for index in indices if 0 < self._class_rows[index] < len(self.labels)]

    def _curve(self, index: int) -> ClassCurve:
        hits, false_alarms = self._flagged_weights(index)
        recall = np.append(0, hits / hits[-1])
        false_positive_rate = np.append(0, false_alarms / false_alarms[-1])
        precision = hits / (hits + false_alarms)
        # The points that are kept lie evenly along the ROC curve, on which this sum grows from 0 to 2.
        kept = np.searchsorted(recall + false_positive_rate, np.linspace(0, 2, _CURVE_POINTS))
        kept = np.unique(np.minimum(kept, len(recall) - 1))
        return ClassCurve(
            label=self._classes[index],
            base_rate=float(self._base_rates[index]),
            auc=float(np.trapezoid(recall, false_positive_rate)),
            average_precision=float(np.diff(recall) @ precision),
            false_positive_rate=false_positive_rate[kept].tolist(),
            recall=recall[kept].tolist(),
            precision=np.append(precision[0], precision)[kept].tolist(),
        )

    def _flagged_weights(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """At each distinct probability of a class, falling: the weight of its rows that reach it, and of the others."""
        ranks = np.unique_inverse(-self._probabilities[:, index]).inverse_indices
        is_actual = self.labels == index
        hits = np.bincount(ranks, np.where(is_actual, self._weights, 0))
        false_alarms = np.bincount(ranks, np.where(is_actual, 0, self._weights))
        return np.cumsum(hits), np.cumsum(false_alarms)


def _calibration(
    probabilities: np.ndarray, is_right: np.ndarray, weights: np.ndarray, bins: list[np.ndarray]
) -> list[CalibrationPoint]:
    points = []
    for inside in bins:
        predicted = weighted_mean(probabilities[inside], weights[inside])
        points.append(CalibrationPoint(predicted, observed=weighted_mean(is_right[inside], weights[inside])))
    return points


def _equal_bins(probabilities: np.ndarray) -> list[np.ndarray]:
    """The positions of the rows in bins of equal size, by rising probability."""
    n_bins = np.clip(len(probabilities) // _ROWS_A_BIN, 1, _CALIBRATION_BINS)
    return np.array_split(np.argsort(probabilities, kind="stable"), n_bins)


def _bins_for_rare_class(probabilities: np.ndarray, class_rows: int, min_count: int) -> list[np.ndarray]:
    """Bins in which the model expects equally many rows of the class. Of equal bins, most would hold none."""
    order = np.argsort(probabilities, kind="stable")
    n_bins = min(math.ceil(class_rows / _RARE_ROWS_A_BIN), _CALIBRATION_BINS)
    expected = np.cumsum(probabilities[order])
    wanted_starts = np.searchsorted(expected, expected[-1] * np.arange(1, n_bins) / n_bins)

    least_rows = max(_ROWS_A_BIN, min_count)
    starts = []
    end = len(order)
    for wanted in wanted_starts[::-1]:  # from the top, where the bins are smallest
        start = min(wanted, end - least_rows)
        if start >= least_rows:
            starts.append(start)
            end = start
    return np.split(order, sorted(starts))
