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
        mask: np.ndarray | None = None,
        bar: float = 1.0,
    ) -> "Summary":
        """Summarise a typed frame, or its rows in `mask`. Only `counted` fields (by default, all) get tallies."""
        rows = np.arange(frame.height) if mask is None else np.flatnonzero(mask)
        chosen = None if mask is None else pl.Series(mask)
        blanks, ranges, texts = {}, {}, []
        for column in frame.iter_columns():
            key, wanted = column.name, counted is None or column.name in counted
            if column.dtype == pl.Float64:
                values = column.to_numpy() if mask is None else column.to_numpy().take(rows)
                blanks[key] = int(np.count_nonzero(np.isnan(values)))
                ranges[key] = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
                continue
            if chosen is not None and (wanted or column.has_nulls() or column.dtype == pl.List):
                column = column.filter(chosen)
            blanks[key] = column.null_count()
            if column.dtype == pl.List:
                lengths = column.list.len().to_numpy()
                blanks[key], ranges[key] = int((lengths == 0).sum()), (0, lengths.max(initial=0))
                column = column.filter(lengths > 0).explode()
            texts += [column] if wanted else []
        queries = [c.alias("value").to_frame().lazy().drop_nulls().group_by("value").len("count") for c in texts]
        tallies = dict(zip((column.name for column in texts), pl.collect_all(queries), strict=True))
        weight = float(frame[WEIGHT].to_numpy()[rows].sum()) if WEIGHT in frame.columns else len(rows)
        draws = (rng or np.random.default_rng(0)).random(len(rows))
        kept = _lowest(draws, frame.width + 1) & (draws < bar)
        sample = frame if kept.all() and mask is None else _copied(frame[rows[kept]])
        return cls(
            schema, len(rows), weight, sample.hstack([pl.Series(_DRAW, draws[kept])]), blanks, ranges, tallies, capacity
        )

    @property
    def bar(self) -> float:
        """Later rows can only enter the sample with a draw below this."""
        return float(self.sample[_DRAW].to_numpy().max()) if self.sample.height < self.rows else 1.0

    def merge(self, later: "Summary") -> "Summary":
        if not later.rows:
            return self
        tallies = {}
        for key, tally in self.tallies.items():
            both = pl.concat([tally, later.tallies[key]])
            tallies[key] = _commonest(both).head(self.capacity) if both.height > 2 * self.capacity else both
        sample = pl.concat([self.sample, later.sample])
        sample = sample.filter(_lowest(sample[_DRAW].to_numpy(), sample.width)).rechunk()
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


def _lowest(draws: np.ndarray, width: int) -> np.ndarray:
    """Marks the rows with the lowest draws, which are a uniform sample however the rows arrived."""
    most = max(1000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // width))
    return draws < (np.partition(draws, most)[most] if len(draws) > most else np.inf)


def _copied(frame: pl.DataFrame) -> pl.DataFrame:
    """Polars' strings point into their batch's buffers; a copy lets those be freed."""
    return frame.with_columns(pl.col(pl.String) + "")
