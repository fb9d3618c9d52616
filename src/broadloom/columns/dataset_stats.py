"""What feature columns learn from: the stats of some rows, of bounded size however many the rows are."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from broadloom.columns.copies import COPY_ID, first_copies
from broadloom.columns.value_counts import count_values, merge_counts, summed
from broadloom.tables import LABEL, WEIGHT, Reservoir, Schema

FOLD = "fold"
"""The column with each training row's fold."""
POSITION = "position"
"""The column with each row's place in its table. It keeps the sample in order when stats are merged."""

_MOST_SAMPLE_ROWS = 100_000
"""Enough for any quantile or scale that a column needs."""
_MOST_SAMPLE_CELLS = 4_000_000
"""A wide table's sample has fewer rows, so that it takes some tens of megabytes."""
_FEWEST_SAMPLE_ROWS = 1000
"""However wide the table, scales from fewer rows would be noisy."""


class Range(NamedTuple):
    """Without any values, `least` is infinity and `most` is minus infinity."""

    least: float
    most: float


@dataclass(frozen=True)
class DatasetStats:
    """Exact counts and ranges, and a uniform sample for everything else. It is never saved.

    Where the rows have the column COPY_ID, the copies of a row count once in `distinct`, `missing_counts` and
    `value_counts`. The dictionaries go by the keys of fields.

    Attributes:
        schema: What the rows' columns mean.
        rows: The number of rows.
        distinct: The number of distinct rows. Copies in different batches of a stream count once for each batch.
        weight: The rows' total weight.
        sample: Typed rows in their original order: all of them, unless the table is large.
        missing_counts: The number of missing values, or of empty lists.
        ranges: Of each number, each date and the label. For a list, from 0 to its greatest length.
        value_counts: Of the counted categories, as `columns.value_counts` describes. `counts` gives them summed.
        capacity: In a stream, how many distinct values of a field to keep counts of.
        min_count: Columns learn nothing from fewer distinct rows.
        by_time: The rows are split by time, so whatever is chosen from their labels must look backwards.
        by_group: The rows are split by group, so only rows of other folds are evidence about a row.
        validating: The folds that will score the model, so that nothing may be chosen from their labels.
        reservoir_keys: The random key of each row of the sample as it was drawn, which `merge` needs.
    """

    schema: Schema
    rows: int
    distinct: int
    weight: float
    sample: pl.DataFrame
    missing_counts: dict[str, int]
    ranges: dict[str, Range]
    value_counts: dict[str, pl.DataFrame]
    capacity: int | None
    min_count: int = 1
    by_time: bool = False
    by_group: bool = False
    validating: tuple[int, ...] = ()
    reservoir_keys: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False)

    @classmethod
    def of(
        cls, schema: Schema, frame: pl.DataFrame, counted: Collection[str] | None = None, *, min_count: int = 1
    ) -> "DatasetStats":
        """The stats of typed rows that are all in memory. The arguments are those of `StatsCollector`."""
        collector = StatsCollector(schema, counted, min_count=min_count)
        collector.add(frame)
        return collector.stats()

    def merge(self, later: "DatasetStats") -> "DatasetStats":
        """The stats of the rows of both, whose samples must have been drawn with different random numbers."""
        if not later.rows:
            return self
        reservoir: Reservoir[pl.DataFrame] = Reservoir(_sample_size(self.sample), seed=0)
        for stats in (self, later):
            reservoir.add_keyed(stats.sample, stats.reservoir_keys)
        merged = _with_sample(_add_totals(self, later), reservoir)
        if POSITION not in merged.sample.columns or merged.sample[POSITION].is_sorted():
            return merged
        order = np.argsort(merged.sample[POSITION].to_numpy(), kind="stable")
        return replace(merged, sample=merged.sample[order], reservoir_keys=merged.reservoir_keys[order])

    def counts(self, *keys: str) -> pl.DataFrame:
        """Each `value` of some fields together, with its `count` of distinct rows; the commonest first."""
        if keys not in self._summed_counts:
            together = pl.concat([self.value_counts[key] for key in keys])
            self._summed_counts[keys] = summed(together, self.min_count).select("value", "count")
        return self._summed_counts[keys]

    @cached_property
    def _summed_counts(self) -> dict[tuple[str, ...], pl.DataFrame]:
        return {}

    def has_missing(self, key: str) -> bool:
        """Whether a field has enough missing values to learn what they mean."""
        return self.missing_counts[key] >= self.min_count

    @property
    def cells_per_row(self) -> int:
        """What a row of the sample counts for, wherever work is limited to a number of cells."""
        return _cells_per_row(self.sample)

    @cached_property
    def distinct_sample(self) -> pl.DataFrame:
        """The sample with one row for all the copies of a row."""
        is_first = first_copies(self.sample)
        return self.sample if is_first.all() else self.sample.filter(is_first)

    def for_choices(self) -> "DatasetStats":
        """The stats to use when choosing by the labels: their sample has neither copies nor rows that will validate."""
        sample = self.distinct_sample
        if self.validating:
            sample = sample.filter(~np.isin(sample[FOLD].to_numpy(), self.validating))
        return replace(self, sample=sample if sample.height else self.distinct_sample)

    def values(self, key: str) -> np.ndarray:
        """The sample's numbers or dates of one field, without the missing ones."""
        values = self.sample[key].to_numpy()
        return values[~np.isnan(values)]

    @property
    def labels(self) -> np.ndarray:
        """Of the sample."""
        return self.sample[LABEL].to_numpy()

    @property
    def weights(self) -> np.ndarray:
        """Of the sample."""
        return self.sample[WEIGHT].to_numpy() if WEIGHT in self.sample.columns else np.ones(self.sample.height)


class StatsCollector:
    """Gathers the `DatasetStats` of typed rows that come batch by batch.

    Args:
        schema: What the rows' columns mean.
        counted: The keys of the fields whose values are counted; by default, all.
        min_count: As in `DatasetStats`.
        seed: A seed or a generator, to draw the sample.
        capacity: As in `DatasetStats`. It is for streams, and None keeps every count.
    """

    def __init__(
        self,
        schema: Schema,
        counted: Collection[str] | None = None,
        *,
        min_count: int = 1,
        seed: int | np.random.Generator = 0,
        capacity: int | None = None,
    ) -> None:
        self._schema = schema
        self._counted = counted
        self._min_count = min_count
        self._seed = seed
        self._capacity = capacity
        self._totals: DatasetStats | None = None
        self._reservoir: Reservoir[pl.DataFrame] | None = None

    def add(self, frame: pl.DataFrame, mask: np.ndarray | None = None) -> None:
        """Take in a batch, or the rows of it that a mask selects."""
        if self._totals is not None and not frame.height:
            return
        mask = np.ones(frame.height, bool) if mask is None else mask
        rows = np.flatnonzero(mask)
        totals = self._totals_of(frame, rows, is_distinct=mask & first_copies(frame))
        self._totals = totals if self._totals is None else _add_totals(self._totals, totals)
        if self._reservoir is None:
            self._reservoir = Reservoir(_sample_size(frame), self._seed)
        self._reservoir.add(frame, among=rows)

    def stats(self) -> DatasetStats:
        """Of the batches so far, of which there must be one, though it may be empty."""
        assert self._totals is not None and self._reservoir is not None
        return _with_sample(self._totals, self._reservoir)

    def _totals_of(self, frame: pl.DataFrame, rows: np.ndarray, is_distinct: np.ndarray) -> DatasetStats:
        """The stats of some rows of a batch, but for the sample. `is_distinct` selects those that are no copies."""
        missing_counts, ranges = {}, {}
        for column in frame.iter_columns():
            missing_counts[column.name] = _missing_count(column, is_distinct)
            if column.dtype == pl.Float64:
                ranges[column.name] = _range_of_numbers(column, rows)
            elif column.dtype == pl.List:
                ranges[column.name] = Range(0, column.list.len().to_numpy()[is_distinct].max(initial=0))
        return DatasetStats(
            self._schema,
            rows=len(rows),
            distinct=int(is_distinct.sum()),
            weight=float(frame[WEIGHT].to_numpy()[rows].sum()) if WEIGHT in frame.columns else len(rows),
            sample=pl.DataFrame(),
            missing_counts=missing_counts,
            ranges=ranges,
            value_counts=self._value_counts(frame, is_distinct),
            capacity=self._capacity,
            min_count=self._min_count,
        )

    def _value_counts(self, frame: pl.DataFrame, is_distinct: np.ndarray) -> dict[str, pl.DataFrame]:
        selection = None if is_distinct.all() else pl.Series(is_distinct)

        def of_distinct_rows(column: pl.Series) -> pl.Series:
            return column if selection is None else column.filter(selection)

        needs_copy_ids = self._capacity is not None and self._min_count > 1
        copy_ids = of_distinct_rows(frame[COPY_ID]) if needs_copy_ids else None
        queries = {}
        for column in frame.iter_columns():
            is_wanted = self._counted is None or column.name in self._counted
            if is_wanted and column.dtype in (pl.String, pl.List):
                queries[column.name] = count_values(of_distinct_rows(column), copy_ids, self._min_count)
        return dict(zip(queries, pl.collect_all(queries.values()), strict=True))


def _missing_count(column: pl.Series, mask: np.ndarray) -> int:
    if column.dtype == pl.Float64:
        is_missing = np.isnan(column.to_numpy())
    elif column.dtype == pl.List:
        is_missing = column.list.len().to_numpy() == 0
    elif column.has_nulls():
        is_missing = column.is_null().to_numpy()
    else:
        return 0
    return int(np.count_nonzero(is_missing & mask))


def _range_of_numbers(column: pl.Series, rows: np.ndarray) -> Range:
    values = column.to_numpy()
    if len(rows) < len(values):
        values = values.take(rows)
    return Range(np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf))


def _add_totals(earlier: DatasetStats, later: DatasetStats) -> DatasetStats:
    """Merge all but the samples."""
    ranges = {}
    for key, first in earlier.ranges.items():
        second = later.ranges[key]
        ranges[key] = Range(min(first.least, second.least), max(first.most, second.most))
    return replace(
        earlier,
        rows=earlier.rows + later.rows,
        distinct=earlier.distinct + later.distinct,
        weight=earlier.weight + later.weight,
        missing_counts={key: count + later.missing_counts[key] for key, count in earlier.missing_counts.items()},
        ranges=ranges,
        value_counts={
            key: merge_counts(counts, later.value_counts[key], earlier.capacity, earlier.min_count)
            for key, counts in earlier.value_counts.items()
        },
    )


def _with_sample(totals: DatasetStats, reservoir: Reservoir[pl.DataFrame]) -> DatasetStats:
    sample = reservoir.rows()
    assert sample is not None
    return replace(totals, sample=sample, reservoir_keys=reservoir.keys())


def _cells_per_row(frame: pl.DataFrame) -> int:
    """Its columns, and its key in the reservoir."""
    return frame.width + 1


def _sample_size(frame: pl.DataFrame) -> int:
    """The most rows like these that a sample holds."""
    return max(_FEWEST_SAMPLE_ROWS, min(_MOST_SAMPLE_ROWS, _MOST_SAMPLE_CELLS // _cells_per_row(frame)))


def without_single_values(ordered: np.ndarray, min_count: int) -> np.ndarray:
    """Sorted numbers in which each one that fewer than `min_count` rows hold is the mean of that many neighbours.

    Quantiles of the result are close to the true ones, but spell no single row's value.
    """
    if min_count < 2 or not len(ordered):
        return ordered
    window = min(min_count, len(ordered))
    moving_means = np.convolve(ordered, np.full(window, 1 / window), "valid")
    centred_means = moving_means.take(np.arange(len(ordered)) - window // 2, mode="clip")
    is_run_boundary = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])
    run_lengths = np.diff(np.flatnonzero(is_run_boundary))
    is_common = np.repeat(run_lengths >= min_count, run_lengths)
    return np.sort(np.where(is_common, ordered, centred_means), kind="stable")
