"""A regression's errors and the coverage of its prediction intervals, as plain values."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from broadloom.columns import FrameInputs
from broadloom.columns.copies import first_copies
from broadloom.errors import BroadloomError
from broadloom.explain.sample import RowSample, pieces
from broadloom.profile.bins import some
from broadloom.report.diagnostics import Diagnostics

if TYPE_CHECKING:
    from broadloom.model import Model

_INTERVAL_LEVEL = 0.9
"""The default of `Model.predict_interval`."""
_SCATTER_POINTS = 1000
"""More would only make the page larger."""
_HISTOGRAM_QUANTILE = 0.99
"""Of the errors' sizes. Larger ones go into the end bins, or they would squeeze all the others into one."""
_BINS_A_SIDE = (3, 20)
"""The fewest and the most, on each side of the bin around 0."""


class Histogram(NamedTuple):
    edges: list[float]
    fractions: list[float]


@dataclass(frozen=True)
class ResidualDiagnostics(Diagnostics):
    name = "residuals"
    key = "regression"

    actual: list[float]
    """Of points that each stand for `min_count` similar rows of a sample."""
    predicted: list[float]
    """Of the same points."""
    errors: Histogram
    """Of actual less predicted. The end bins hold the tails."""
    coverage: float | None
    """The fraction of rows inside their 90% prediction intervals."""
    width: float | None
    """The median width of those intervals."""

    @classmethod
    def of(cls, model: "Model", rows: RowSample, held_out: bool) -> Self:
        coverage = width = None
        intervals = prediction_intervals(model, rows)
        if intervals is not None:
            lower, upper = intervals.T
            width = float(np.median(upper - lower))
            if not held_out:  # intervals cannot be tested on the rows that calibrated them
                is_inside = (lower <= rows.labels) & (rows.labels <= upper)
                coverage = float(np.average(is_inside, weights=rows.weights))
        actual, predicted = _scatter_points(rows, model.record.min_count)
        errors = _histogram(rows.labels - rows.outputs, rows.weights)
        return cls(actual.tolist(), predicted.tolist(), errors, coverage, width)


def prediction_intervals(model: "Model", rows: RowSample) -> np.ndarray | None:
    """(rows, 2): the 90% intervals, or None if the model cannot give them."""
    if model.intervals is None:
        return None
    try:
        model.intervals.score_at(_INTERVAL_LEVEL)
    except BroadloomError:  # too few rows calibrated them
        return None
    bounds = []
    start = 0
    for frame in pieces(rows.frame):
        features = model.predictor.encoder.encode(FrameInputs(frame))
        outputs = rows.outputs[start : start + frame.height]
        bounds.append(model.intervals.bounds(features, outputs, _INTERVAL_LEVEL))
        start += frame.height
    return np.concatenate(bounds)


def _histogram(errors: np.ndarray, weights: np.ndarray) -> Histogram:
    limit = np.quantile(np.abs(errors), _HISTOGRAM_QUANTILE) or 1.0
    bins_a_side = int(np.clip(math.sqrt(len(errors)) / 2, *_BINS_A_SIDE))
    totals, edges = np.histogram(errors.clip(-limit, limit), 2 * bins_a_side + 1, (-limit, limit), weights=weights)
    return Histogram(edges.tolist(), (totals / totals.sum()).tolist())


def _scatter_points(rows: RowSample, min_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Actual and predicted values (points,). Each point is the mean of `min_count` distinct rows that lie close."""
    distinct = np.flatnonzero(first_copies(rows.frame))
    n_points = min(_SCATTER_POINTS, len(distinct) // min_count)
    chosen = distinct[some(len(distinct), n_points * min_count)]
    actual = rows.labels[chosen]
    predicted = rows.outputs[chosen]
    if min_count == 1:
        return actual, predicted
    # Within strips of similar predictions, neighbours in the actual value are close in both.
    rows_a_strip = min_count * max(1, math.isqrt(n_points))
    strips = np.argsort(np.argsort(predicted)) // rows_a_strip
    rows_of_points = np.lexsort((actual, strips)).reshape(n_points, min_count)
    return actual[rows_of_points].mean(axis=1), predicted[rows_of_points].mean(axis=1)
