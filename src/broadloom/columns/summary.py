"""What feature columns learn from: a bounded summary of rows, built by batch and merged in order."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from broadloom.tables import LABEL, WEIGHT, Schema

_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 4_000_000
_DRAW = "draw"


@dataclass(frozen=True)
class Summary:
    """Exact counts and ranges, and a uniform sample for everything else. It is never saved."""

    POSITION = "position"
    """A column that keeps the sample in the table's order when summaries of interleaved rows are merged."""

    schema: Schema
    rows: int
    weight: float
    sample: pl.DataFrame
    """Typed rows in their original order: all of them, unless the table is large."""
    blanks: dict[str, int]
    ranges: dict[str, tuple[float, float]]
    """The least and greatest of each number, each date and the label; the greatest length of each list."""
    tallies: dict[str, pl.DataFrame]
    """`value` and `count` of the counted categories, where one value may still stand in several rows."""
    capacity: int
    """How many distinct values to keep per column."""
    by_time: bool = False
    """The rows are split by time, so whatever is chosen from their labels must look backwards."""

    @classmethod
    def of(
        cls,
        schema: Schema,
        frame: pl.DataFrame,
        counted: Collection[str] | None = None,
        rng: np.random.Generator | None = None,
        capacity: int = 1 << 62,
    ) -> "Summary":
        """Summarise a typed frame. Only the fields in `counted` (by default, all) can have vocabularies."""
        blanks, ranges, texts = {}, {}, []
        for column in frame.iter_columns():
            key = column.name
            if column.dtype == pl.Float64:
                values = column.to_numpy()
                blanks[key] = int(np.isnan(values).sum())
                ranges[key] = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
                continue
            if column.dtype == pl.List:
                lengths = column.list.len().to_numpy()
                blanks[key], ranges[key] = int((lengths == 0).sum()), (0, lengths.max(initial=0))
                column = column.filter(lengths > 0).explode()
            else:
                blanks[key] = column.null_count()
            if counted is None or key in counted:
                texts.append(column)
        queries = [c.alias("value").to_frame().lazy().drop_nulls().group_by("value").len("count") for c in texts]
        tallies = dict(zip((column.name for column in texts), pl.collect_all(queries), strict=True))
        draws = pl.Series(_DRAW, (rng or np.random.default_rng(0)).random(frame.height))
        weight = float(frame[WEIGHT].sum()) if WEIGHT in frame.columns else frame.height
        return cls(schema, frame.height, weight, _thin(frame.hstack([draws])), blanks, ranges, tallies, capacity)

    def merge(self, later: "Summary") -> "Summary":
        if not later.rows:
            return self
        tallies = {}
        for key, tally in self.tallies.items():
            both = pl.concat([tally, later.tallies[key]])
            tallies[key] = _commonest(both).head(self.capacity) if both.height > 2 * self.capacity else both
        sample = _thin(pl.concat([self.sample, later.sample]))
        if self.POSITION in sample.columns and not sample[self.POSITION].is_sorted():
            sample = sample.sort(self.POSITION)
        return replace(
            self,
            rows=self.rows + later.rows,
            weight=self.weight + later.weight,
            sample=sample,
            blanks={key: count + later.blanks[key] for key, count in self.blanks.items()},
            ranges={
                key: (min(low, later.ranges[key][0]), max(high, later.ranges[key][1]))
                for key, (low, high) in self.ranges.items()
            },
            tallies=tallies,
        )

    def counts(self, *keys: str) -> pl.DataFrame:
        """`value` and `count` of the categories of some fields together, commonest first."""
        if keys not in self._counts:
            self._counts[keys] = _commonest(pl.concat([self.tallies[key] for key in keys]))
        return self._counts[keys]

    @cached_property
    def _counts(self) -> dict[tuple[str, ...], pl.DataFrame]:
        return {}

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


def _commonest(tally: pl.DataFrame) -> pl.DataFrame:
    summed = tally.group_by("value").agg(pl.col("count").cast(pl.Int64).sum().clip(0, 2**32 - 1).cast(pl.UInt32))
    return summed.sort(["count", "value"], descending=[True, False])


def _thin(sample: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows with the lowest draws, which is a uniform sample however the rows arrived."""
    most = max(1000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // sample.width))
    if sample.height <= most:
        return sample
    draws = sample[_DRAW].to_numpy()
    thinned = sample.filter(draws < np.partition(draws, most)[most])
    # Polars' strings point into their batch's buffers; a copy lets those be freed.
    return thinned.with_columns(column + "" for column in thinned.iter_columns() if column.dtype == pl.String)
