"""Slices: the categories or ranges of a column where a model does worst."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.columns.copies import first_copies
from broadloom.explain.sample import RowSample
from broadloom.profile.bins import Bins, amounts, pooled
from broadloom.tables import Field

if TYPE_CHECKING:
    from broadloom.model import Model

_MOST_SLICES = 6
"""A short table gets read."""
_LEAST_ROWS = 20
"""The mean error of fewer is too far from normal for `_STANDARD_ERRORS`."""
_LEAST_FRACTION = 0.01
"""A slice with less of the rows hardly matters."""
_LEAST_RATIO = 1.2
"""Of a slice's error to that of all rows. On a large table, a smaller difference is significant but dull."""
_STANDARD_ERRORS = 3.5
"""Above the mean error. Hundreds of slices are tried, so the usual 2 would find some by chance."""
_MOST_OVERLAP = 0.6
"""Related columns pick nearly the same rows. Slices with this Jaccard similarity are told once."""
_CATEGORY_BINS = 100
"""No more categories can each have `_LEAST_FRACTION`."""
_ROWS_FOR_DECILES = 500
"""With fewer rows, numbers are cut into quartiles."""


@dataclass(frozen=True)
class Slice:
    name: str
    rows: int
    error: float
    """The mean absolute error, or the fraction of rows with the wrong class."""
    actual: float | None
    """The mean of the target, or the rate of the positive class. None if the task has neither."""
    predicted: float | None
    """What the model expects `actual` to be."""


class _Candidate(NamedTuple):
    name: str
    error: float
    inside: np.ndarray
    """(rows,): which rows it holds."""


def worst_slices(model: "Model", rows: RowSample) -> list[Slice]:
    """Each column's slice of labelled rows with the largest error, unless chance explains it; the worst first."""
    presentation = model.predictor.task.presentation
    errors = presentation.mistakes(rows.outputs, rows.labels, model.threshold)
    is_distinct = first_copies(rows.frame)
    candidates = []
    for field, *_ in model.schema.fields_by_column.values():
        if candidate := _worst_of_column(field, rows, errors, is_distinct, model.record.min_count):
            candidates.append(candidate)

    chosen: list[_Candidate] = []
    for candidate in sorted(candidates, key=lambda each: -each.error):
        if len(chosen) < _MOST_SLICES and not any(_overlap_much(candidate, other) for other in chosen):
            chosen.append(candidate)
    expected = presentation.expected_labels(rows.outputs)
    return [_slice(candidate, rows, expected) for candidate in chosen]


def _worst_of_column(
    field: Field, rows: RowSample, errors: np.ndarray, is_distinct: np.ndarray, min_count: int
) -> _Candidate | None:
    distinct_values = rows.distinct[field.key]
    bins = Bins.of(distinct_values, _bin_count(field, len(errors)), min_count)
    bin_of_row = bins(rows.frame[field.key])

    weights = rows.weights
    bin_weights = np.maximum(np.bincount(bin_of_row, weights), np.finfo(float).tiny)
    means = np.bincount(bin_of_row, weights * errors) / bin_weights
    standard_errors = errors.std() * np.sqrt(np.bincount(bin_of_row, weights**2)) / bin_weights
    overall = np.average(errors, weights=weights)

    least_rows = max(_LEAST_ROWS, min_count, int(_LEAST_FRACTION * len(distinct_values)))
    is_large = np.bincount(bin_of_row, is_distinct) >= least_rows
    stands_out = is_large & (means > _LEAST_RATIO * overall) & (means > overall + _STANDARD_ERRORS * standard_errors)
    if not stands_out.any():
        return None
    worst = int(np.argmax(np.where(stands_out, means, -np.inf)))
    name = _bin_name(field, distinct_values, bins, worst, min_count)
    return _Candidate(name, float(means[worst]), bin_of_row == worst)


def _bin_count(field: Field, n_rows: int) -> int:
    if field.kind == "category":
        return _CATEGORY_BINS
    return 10 if n_rows >= _ROWS_FOR_DECILES else 4


def _overlap_much(one: _Candidate, other: _Candidate) -> bool:
    return bool((one.inside & other.inside).sum() >= _MOST_OVERLAP * (one.inside | other.inside).sum())


def _slice(candidate: _Candidate, rows: RowSample, expected_labels: np.ndarray | None) -> Slice:
    inside = candidate.inside
    actual = predicted = None
    if expected_labels is not None:
        actual = float(np.average(rows.labels[inside], weights=rows.weights[inside]))
        predicted = float(np.average(expected_labels[inside], weights=rows.weights[inside]))
    return Slice(candidate.name, int(inside.sum()), candidate.error, actual, predicted)


def _bin_name(field: Field, column: pl.Series, bins: Bins, index: int, min_count: int) -> str:
    name = formatting.short(field.name)
    if index == 0:
        return f"{name} is missing"
    if field.kind == "category":
        if index > len(bins.values):
            return f"{name} is a rare value"
        return f"{name} = {formatting.short(bins.values[index - 1])}"

    inside = pooled(amounts(column)[bins(column) == index], min_count)
    low = formatting.cell(float(inside.min()), field.kind)
    high = formatting.cell(float(inside.max()), field.kind)
    span = low if low == high else f"{low} to {high}"
    if field.kind in ("list", "text"):
        noun = "word" if field.kind == "text" else "value"
        return f"{name} has 1 {noun}" if span == "1" else f"{name} has {span} {noun}s"
    return f"{name} = {span}" if low == high else f"{name} from {span}"
