"""The points of the evaluation's figures, as plain values."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom import metrics
from broadloom.columns import FrameInputs
from broadloom.columns.copies import first_copies
from broadloom.errors import BroadloomError
from broadloom.explain.sample import Rows, pieces
from broadloom.profile.bins import some

if TYPE_CHECKING:
    from broadloom.model import Model

CURVES, _MATRIX_CLASSES, _CURVE_POINTS, _SCATTER_POINTS = 6, 26, 200, 1000
LEVEL = 0.9


@dataclass(frozen=True)
class Curve:
    """One class against all others, at falling thresholds."""

    label: Any
    share: float
    auc: float
    average_precision: float
    false_positive_rate: list[float]
    recall: list[float]
    precision: list[float]


@dataclass(frozen=True)
class Classification:
    labels: list[str]
    """Of the confusion matrix. Of very many classes, the rarer ones are pooled."""
    confusion: list[list[float]]
    """The weight of the rows, by actual class and then by predicted class."""
    curves: list[Curve]
    calibration: list[tuple[float, float]]
    """For groups of rows: the mean probability of the positive (or else the predicted) class, and how often it was."""
    thresholds: list[dict[str, float]]


@dataclass(frozen=True)
class Regression:
    actual: list[float]
    predicted: list[float]
    """Points that each stand for `min_count` similar rows of a sample."""
    errors: tuple[list[float], list[float]]
    """The edges and shares of a histogram of actual less predicted, whose end bins hold the tails."""
    coverage: float | None
    width: float | None
    """Of the 90% prediction intervals: the share of rows inside, and the median width."""


def classification(model: "Model", rows: Rows) -> Classification:
    labels, weights, answers = rows.labels.astype(np.intp), rows.weights, rows.answers
    decided, count = model.predictor.task.decisions(answers, model.threshold), len(model.classes)
    commonest = np.argsort(-np.bincount(labels, weights, count), kind="stable")
    own = np.sort(commonest[: _MATRIX_CLASSES - (count > _MATRIX_CLASSES)])
    names = [str(model.classes[i]) for i in own] + ["(others)"] * (len(own) < count)
    place = np.full(count, len(own))
    place[own] = np.arange(len(own))
    matrix = np.bincount(place[labels] * len(names) + place[decided], weights, len(names) ** 2).reshape(len(names), -1)
    drawn = [i for i in ([1] if count == 2 else np.sort(commonest[:CURVES])) if 0 < (labels == i).sum() < len(labels)]
    curves = [_curve(model.classes[i], answers[:, i], labels == i, weights) for i in drawn]
    chance, hit = (answers[:, 1], labels == 1) if count == 2 else (answers.max(axis=1), decided == labels)
    groups = np.array_split(np.argsort(chance, kind="stable"), np.clip(len(labels) // 15, 1, 10))
    calibration = [(_mean(chance, weights, group), _mean(hit, weights, group)) for group in groups]
    thresholds, everything = [], slice(None)
    for least in sorted({0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, model.threshold or 0.5}):
        over = chance >= least
        line = {"threshold": least, "share": _mean(over, weights, everything), "precision": _mean(hit, weights, over)}
        if count == 2:
            line |= {"recall": _mean(over, weights, hit), "false_positive_rate": _mean(over, weights, ~hit)}
            line["accuracy"] = _mean(over == hit, weights, everything)
        if count == 2 or least >= 0.9 or not (chance >= least + 0.1).all():
            thresholds.append(line)
    return Classification(names, matrix.astype(float).tolist(), curves, calibration, thresholds)


def _mean(values: np.ndarray, weights: np.ndarray, where: Any) -> float:
    mean = metrics.Mean()
    mean.update(values[where], weights[where])
    return mean.result()


def _curve(label: Any, scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> Curve:
    places = np.unique(-scores, return_inverse=True)[1]
    hits, alarms = (np.cumsum(np.bincount(places, weights * side)) for side in (positive, ~positive))
    recall, rate = np.append(0, hits / hits[-1]), np.append(0, alarms / alarms[-1])
    precision = hits / (hits + alarms)
    area, average = np.trapezoid(recall, rate), np.diff(recall) @ precision
    kept = np.unique(np.searchsorted(recall + rate, np.linspace(0, 2, _CURVE_POINTS)).clip(0, len(rate) - 1))
    points = (each[kept].tolist() for each in (rate, recall, np.append(precision[0], precision)))
    return Curve(label, float(hits[-1] / weights.sum()), float(area), float(average), *points)


def regression(model: "Model", rows: Rows) -> Regression:
    errors = rows.labels - rows.answers
    reach = np.quantile(np.abs(errors), 0.99) or 1.0
    bins = 2 * int(np.clip(np.sqrt(len(errors)) / 2, 3, 20)) + 1
    shares, edges = np.histogram(errors.clip(-reach, reach), bins, (-reach, reach), weights=rows.weights)
    coverage = width = None
    if (ends := usual_bounds(model, rows)) is not None:
        coverage = float(np.average((ends[:, 0] <= rows.labels) & (rows.labels <= ends[:, 1]), weights=rows.weights))
        width = float(np.median(ends[:, 1] - ends[:, 0]))
    histogram = edges.tolist(), (shares / shares.sum()).tolist()
    actual, predicted = _scatter(rows, model.record.min_count)
    return Regression(actual.tolist(), predicted.tolist(), histogram, coverage, width)


def _scatter(rows: Rows, min_count: int) -> np.ndarray:
    """Points (2, points) of actual and predicted values, each the mean of `min_count` distinct rows that lie close."""
    distinct = np.flatnonzero(first_copies(rows.frame))
    points = min(_SCATTER_POINTS, len(distinct) // min_count)
    chosen = distinct[some(len(distinct), points * min_count)]
    pairs = np.array([rows.labels[chosen], rows.answers[chosen]])
    if min_count == 1:
        return pairs
    # Within strips of similar predictions, neighbours in the actual value are close in both.
    strip = min_count * max(1, math.isqrt(points))
    order = np.lexsort((pairs[0], np.argsort(np.argsort(pairs[1])) // strip))
    return pairs[:, order].reshape(2, points, min_count).mean(axis=2)


def usual_bounds(model: "Model", rows: Rows) -> np.ndarray | None:
    """The 90% intervals, if the model can give them."""
    if model.intervals is None:
        return None
    try:
        model.intervals.score_at(LEVEL)
    except BroadloomError:
        return None
    frames = pieces(rows.frame)
    answers = np.split(rows.answers, np.cumsum([frame.height for frame in frames])[:-1])
    features = (model.predictor.encoder.encode(FrameInputs(frame)) for frame in frames)
    return np.concatenate([model.intervals.bounds(*piece, LEVEL) for piece in zip(features, answers, strict=True)])
