"""What feature columns learn from: a bounded summary of rows, built by batch and merged in order."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from broadloom.columns.copies import COPY_ID, first_copies
from broadloom.tables import LABEL, WEIGHT, Schema

FOLD = "fold"
"""The column with each training row's fold."""
POSITION = "position"
"""The column with each row's place in its table. It keeps the sample in order when summaries are merged."""
_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 4_000_000
_DRAW = "draw"


@dataclass(frozen=True)
class DatasetStats:
    """Exact counts and ranges, and a uniform sample for everything else. It is never saved.

    Where the rows have the column COPY_ID, the copies of a row count once in `distinct`, `blanks` and `tallies`.
    """

    schema: Schema
    rows: int
    distinct: int
    """Copies in different batches of a stream count once for each batch."""
    weight: float
    sample: pl.DataFrame
    """Typed rows in their original order: all of them, unless the table is large."""
    missing_counts: dict[str, int]
    ranges: dict[str, tuple[float, float]]
    """The least and greatest of each number, each date and the label; the greatest length of each list."""
    value_counts: dict[str, pl.DataFrame]
    """`value` and `count` of the counted categories, where one value may still stand in several rows.

    In a stream, `witnesses` has the ids of up to `min_count` of a value's rows, which shows up copies across batches.
    """
    capacity: int | None
    """In a stream, how many distinct values to keep per column."""
    min_count: int = 1
    """Columns learn nothing from fewer distinct rows."""
    by_time: bool = False
    """The rows are split by time, so whatever is chosen from their labels must look backwards."""
    by_group: bool = False
    """The rows are split by group, so only rows of other folds are evidence about a row."""
    validating: tuple[int, ...] = ()
    """The folds that will score the model, so that nothing may be chosen from their labels."""

    @classmethod
    def of(
        cls,
        schema: Schema,
        frame: pl.DataFrame,
        counted: Collection[str] | None = None,
        *,
        min_count: int = 1,
        rng: np.random.Generator | None = None,
        capacity: int | None = None,
        mask: np.ndarray | None = None,
        reservoir_threshold: float = 1.0,
    ) -> "DatasetStats":
        """Summarise typed rows.

        Args:
            schema: What their columns mean.
            frame: The rows.
            counted: The keys of the fields that get tallies; by default, all.
            min_count: As the field of that name.
            rng: Draws the sample.
            capacity: For a batch of a stream, as the field of that name.
            mask: Marks the rows to summarise; by default, all.
            bar: The `bar` of the summary that this one will be merged into.
        """
        mask = np.ones(frame.height, bool) if mask is None else mask
        rows, distinct = np.flatnonzero(mask), mask & first_copies(frame)
        chosen = None if distinct.all() else pl.Series(distinct)

        def of_distinct_rows(column: pl.Series) -> pl.Series:
            return column if chosen is None else column.filter(chosen)

        blanks, ranges, queries = {}, {}, {}
        witnesses = [of_distinct_rows(frame[COPY_ID])] if capacity and min_count > 1 else []
        for column in frame.iter_columns():
            key = column.name
            if column.dtype == pl.Float64:
                values = column.to_numpy() if len(rows) == frame.height else column.to_numpy().take(rows)
                blanks[key] = int(np.count_nonzero(np.isnan(column.to_numpy()) & distinct))
                ranges[key] = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
            elif column.dtype == pl.List:
                lengths = column.list.len().to_numpy()[distinct]
                blanks[key], ranges[key] = int((lengths == 0).sum()), (0, lengths.max(initial=0))
            else:
                blanks[key] = of_distinct_rows(column).null_count() if column.has_nulls() else 0
            if column.dtype in (pl.String, pl.List) and (counted is None or key in counted):
                queries[key] = _tally(of_distinct_rows(column), witnesses, min_count)
        value_counts = dict(zip(queries, pl.collect_all(queries.values()), strict=True))

        weight = float(frame[WEIGHT].to_numpy()[rows].sum()) if WEIGHT in frame.columns else len(rows)
        draws = (rng or np.random.default_rng(0)).random(len(rows))
        kept = _lowest(draws, frame.width + 1) & (draws < reservoir_threshold)
        sample = frame if np.count_nonzero(kept) == frame.height else _copied(frame[rows[kept]])
        sample = sample.hstack([pl.Series(_DRAW, draws[kept])])
        return cls(
            schema, len(rows), int(distinct.sum()), weight, sample, blanks, ranges, value_counts, capacity, min_count
        )

    @property
    def reservoir_threshold(self) -> float:
        """Later rows can only enter the sample with a draw below this."""
        return float(self.sample[_DRAW].to_numpy().max()) if self.sample.height < self.rows else 1.0

    def merge(self, later: "DatasetStats") -> "DatasetStats":
        if not later.rows:
            return self
        value_counts = {}
        for key, tally in self.value_counts.items():
            both = pl.concat([tally, later.value_counts[key]])
            is_full = self.capacity and both.height > 2 * self.capacity
            value_counts[key] = _commonest(both, self.min_count).head(self.capacity or 0) if is_full else both
        sample = pl.concat([self.sample, later.sample])
        sample = sample.filter(_lowest(sample[_DRAW].to_numpy(), sample.width)).rechunk()
        if POSITION in sample.columns and not sample[POSITION].is_sorted():
            sample = sample.sort(POSITION, maintain_order=True)
        return replace(
            self,
            rows=self.rows + later.rows,
            distinct=self.distinct + later.distinct,
            weight=self.weight + later.weight,
            sample=sample,
            missing_counts={key: count + later.missing_counts[key] for key, count in self.missing_counts.items()},
            ranges={
                key: (min(low, later.ranges[key][0]), max(high, later.ranges[key][1]))
                for key, (low, high) in self.ranges.items()
            },
            value_counts=value_counts,
        )

    def counts(self, *keys: str) -> pl.DataFrame:
        """Each `value` of some fields together, with its `count` of distinct rows; the commonest first."""
        if keys not in self._counts:
            tally = pl.concat([self.value_counts[key] for key in keys])
            self._counts[keys] = _commonest(tally, self.min_count).select("value", "count")
        return self._counts[keys]

    @cached_property
    def _counts(self) -> dict[tuple[str, ...], pl.DataFrame]:
        return {}

    def has_missing(self, key: str) -> bool:
        """Whether enough rows are blank in a field to learn what a blank means."""
        return self.missing_counts[key] >= self.min_count

    @cached_property
    def distinct_sample(self) -> pl.DataFrame:
        """The sample with one row for all the copies of a row."""
        firsts = first_copies(self.sample)
        return self.sample if firsts.all() else self.sample.filter(firsts)

    def for_choices(self) -> "DatasetStats":
        """The summary to choose from labels with: its sample has neither copies nor rows that will validate."""
        sample = self.distinct_sample
        if self.validating:
            sample = sample.filter(~np.isin(sample[FOLD].to_numpy(), self.validating))
        return replace(self, sample=sample if sample.height else self.distinct_sample)

    def values(self, key: str) -> np.ndarray:
        """The sample's numbers or dates of one field, without blanks."""
        values = self.sample[key].to_numpy()
        return values[~np.isnan(values)]

    @property
    def labels(self) -> np.ndarray:
        return self.sample[LABEL].to_numpy()

    @property
    def weights(self) -> np.ndarray:
        return self.sample[WEIGHT].to_numpy() if WEIGHT in self.sample.columns else np.ones(self.sample.height)


def without_single_values(ordered: np.ndarray, min_count: int) -> np.ndarray:
    """Sorted numbers in which each one that fewer than `min_count` rows hold is the mean of that many neighbours.

    Quantiles of the result are close to the true ones, but spell no single row's value.
    """
    if min_count < 2 or not len(ordered):
        return ordered
    window = min(min_count, len(ordered))
    means = np.convolve(ordered, np.full(window, 1 / window), "valid")
    means = means.take(np.arange(len(ordered)) - window // 2, mode="clip")
    runs = np.diff(np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])))
    return np.sort(np.where(np.repeat(runs >= min_count, runs), ordered, means), kind="stable")


def _tally(cells: pl.Series, copy_ids: list[pl.Series], min_count: int) -> pl.LazyFrame:
    """The rows of each value. With `row_ids`, which is empty or holds that column, also some of their ids."""
    query = pl.LazyFrame([cells.alias("value"), *copy_ids])
    if cells.dtype == pl.List:
        query = query.filter(pl.col("value").list.len() > 0).with_columns(pl.col("value").list.unique())
        query = query.explode("value")
    witnesses = [pl.col(COPY_ID).head(min_count).alias("witnesses")] if copy_ids else []
    return query.drop_nulls("value").group_by("value").agg(pl.len().alias("count"), *witnesses)


def _commonest(tally: pl.DataFrame, min_count: int) -> pl.DataFrame:
    """The tally with one row for each value, the commonest first."""
    count = pl.col("count").cast(pl.Int64).sum().clip(0, 2**32 - 1).cast(pl.UInt32)
    if "witnesses" in tally.columns:
        summed = tally.group_by("value").agg(count, pl.col("witnesses").explode())
        summed = summed.with_columns(pl.col("witnesses").list.unique().list.head(min_count))
        distinct = pl.col("witnesses").list.len()
        summed = summed.with_columns(count=pl.when(distinct < min_count).then(distinct).otherwise("count"))
    else:
        summed = tally.group_by("value").agg(count)
    return summed.sort(["count", "value"], descending=[True, False])


def _lowest(draws: np.ndarray, width: int) -> np.ndarray:
    """Marks the rows with the lowest draws, which are a uniform sample however the rows arrived."""
    most = max(1000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // width))
    return draws < (np.partition(draws, most)[most] if len(draws) > most else np.inf)


def _copied(frame: pl.DataFrame) -> pl.DataFrame:
    """Polars' strings point into their batch's buffers; a copy lets those be freed."""
    return frame.with_columns(pl.col(pl.String) + "")
