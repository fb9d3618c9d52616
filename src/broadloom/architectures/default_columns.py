"""The feature columns that a linear, deep or wide-and-deep model picks when the user gives none."""

from collections.abc import Sequence

import numpy as np

from broadloom import columns
from broadloom.columns import Categorical, Column, DatasetStats
from broadloom.columns.categorical import Identity
from broadloom.columns.embeddings import Wide
from broadloom.columns.target_encoding import ExactCross
from broadloom.host.threads import one_blas_thread
from broadloom.tables import Field
from broadloom.tasks import Task

_HEAVY_TAIL = 6.0
"""In deviations from the mean. A number with a farther value is scaled by its quartiles."""
_LARGEST_NUMBER = 1e150
"""Its square is still a float64."""
_ROWS_PER_BUCKET = 200
"""Of a number in the wide part: enough to learn the bucket's weight."""
_BUCKET_RANGE = (4, 32)
"""Fewer buckets would show no shape, and more add nothing to the deep part."""
_ROWS_PER_SEASON = 50
"""A part of a date, such as the week, is a category only if each of its values has this many rows on average."""
_MANY_VALUES = 64
"""In a vocabulary with more, values that occur once are better spent on training the unknown id."""
_TOKEN_BUCKETS = 1 << 16
"""The words of a text are hashed into this many, so that frequent ones seldom collide."""
_LONG_CELL = 32
"""In values. See `linear_combiner`."""
_MAX_CROSSES = 3
"""Each one adds a weight and an embedding for every cell, and so adds to the overfitting."""
_ROWS_PER_CROSSED_VALUE = 10
"""A category with fewer rows for each value would make a cross whose cells are too small to learn."""
_BUCKETS_PER_CELL = 32
"""A cross is hashed into this many buckets for each cell that the search met, so that cells seldom collide."""
_CYCLE_DAYS = {"time_of_day": 0.9, "weekday": 6, "day_of_year": 350}
"""How many days the dates must span to run through each cycle about once."""


def linear(stats: DatasetStats) -> tuple[Column, ...]:
    """For a linear model."""
    chosen: list[Column] = [columns.numeric(field.name) for field in _fields(stats, "number")]
    for field in _fields(stats, "date"):
        chosen += columns.date(field.name)
    return (*chosen, *_wide_categories(stats))


def deep(stats: DatasetStats, crosses: Sequence[Categorical] = ()) -> tuple[Column, ...]:
    """For a DNN, or the deep part of a wide-and-deep model."""
    chosen: list[Column] = []
    for field in _fields(stats, "number"):
        chosen.append(columns.numeric(field.name, "robust" if _has_heavy_tail(stats.values(field.key)) else "auto"))
    for field in _fields(stats, "date"):
        chosen += columns.date(field.name, ["trend", *cycles(stats, field)], clip=True)
    # The encoder makes a categorical column an indicator if it is small, and an embedding otherwise.
    return (*chosen, *_categories(stats), *_date_parts(stats), *crosses)


def wide(stats: DatasetStats, crosses: Sequence[Categorical]) -> tuple[Column, ...]:
    """For the wide part of a wide-and-deep model."""
    n_buckets = int(np.clip(stats.rows // _ROWS_PER_BUCKET, *_BUCKET_RANGE))
    buckets = [columns.bucketized(field.name, quantiles=n_buckets) for field in _fields(stats, "number")]
    return (*buckets, *_wide_categories(stats), *_date_parts(stats), *crosses)


def crosses(stats: DatasetStats, task: Task) -> list[Categorical]:
    """Hashed crosses of the pairs of categories that best explain what the categories cannot explain one by one."""
    from broadloom.columns.cross_search import MAX_SIGNALS, SearchSample  # predicting does not need it

    sample = SearchSample(stats, task.target_transform(MAX_SIGNALS), task.encode_labels)
    max_size = sample.frame.height / _ROWS_PER_CROSSED_VALUE
    categories = [sample.candidate(_vocabulary(stats, field)) for field in _fields(stats, "category")]
    candidates = [candidate for candidate in categories if candidate.size < max_size]
    candidates += [sample.candidate(column) for column in _date_parts(stats)]

    with one_blas_thread():
        found = sample.search.find([[candidate] for candidate in candidates], singles=[], max_found=_MAX_CROSSES)
    hashed: list[Categorical] = []
    for pair in found:
        assert isinstance(pair.column, ExactCross)
        hashed.append(columns.crossed(pair.column.sources, _BUCKETS_PER_CELL * pair.size))
    return hashed


def linear_combiner(stats: DatasetStats, column: Categorical) -> str:
    """The summed weights of a long cell would make every step overshoot, so those are scaled down by its length."""
    return "sqrtn" if column.longest(stats) > _LONG_CELL else "sum"


def cycles(stats: DatasetStats, field: Field) -> list[str]:
    """The names of the cycles that a field's dates vary in, and run through at least once."""
    seconds = stats.values(field.key)
    days = np.ptp(seconds) / columns.DAY if len(seconds) else 0
    covered = [part for part, min_days in _CYCLE_DAYS.items() if days >= min_days]
    return [part for part in covered if np.ptp(columns.PARTS[part].compute(seconds)) > 0]


def seasons(stats: DatasetStats, field: Field) -> list[Identity]:
    """A categorical column for each of the `cycles`. The year is divided into weeks, since days have too few rows."""
    parts = ["week" if part == "day_of_year" else part for part in cycles(stats, field)]
    return [columns.date_part(field.name, part) for part in parts]


def _fields(stats: DatasetStats, *kinds: str) -> list[Field]:
    return [field for field in stats.schema.fields if field.inferred and field.kind in kinds]


def _has_heavy_tail(values: np.ndarray) -> bool:
    values = values.clip(-_LARGEST_NUMBER, _LARGEST_NUMBER)
    return bool(len(values) and np.abs(values - values.mean()).max() > _HEAVY_TAIL * values.std())


def _vocabulary(stats: DatasetStats, field: Field) -> Categorical:
    drops_single_values = stats.min_count == 1 and stats.counts(field.key).height > _MANY_VALUES
    return columns.Vocabulary(columns.ColumnRef(field.name, field.kind), min_count=2 if drops_single_values else None)


def _categories(stats: DatasetStats) -> list[Categorical]:
    """For the categories, the lists and the texts."""
    chosen = [_vocabulary(stats, field) for field in _fields(stats, "category", "list")]
    for field in _fields(stats, "text"):
        chosen.append(columns.Hashed(columns.ColumnRef(field.name, field.kind), _TOKEN_BUCKETS))
    return chosen


def _wide_categories(stats: DatasetStats) -> list[Column]:
    return [Wide(column, combiner=linear_combiner(stats, column)) for column in _categories(stats)]


def _date_parts(stats: DatasetStats) -> list[Categorical]:
    parts = [part for field in _fields(stats, "date") for part in seasons(stats, field)]
    return [part for part in parts if stats.rows >= _ROWS_PER_SEASON * part.buckets]
