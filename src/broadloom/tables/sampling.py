"""Looking at a table that is larger than memory."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables import convert
from broadloom.tables.delimited import DelimitedPart
from broadloom.tables.parts import Batch
from broadloom.tables.table import Table, join, take

_SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 2_000_000
_TALLY = 20_000


def no_rows(table: Table) -> BroadloomError:
    return BroadloomError(f"There are no rows in {table.origin}. Check that it was written in full.")


def spread_sample(table: Table, names: Sequence[str], batch_bytes: int) -> Batch:
    """Rows from all over the table. Of a large plain file, only some stretches are parsed."""
    wanted = max(1000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(names)))
    total = max(1, sum(part.size for part in table.parts))
    stretches = [
        part.stretches(max(1, 64 * part.size // total), 1 << 17) if isinstance(part, DelimitedPart) else [part]
        for part in table.quiet.parts
    ]
    try:
        thinned = dataclasses.replace(table, parts=tuple(part for parts in stretches for part in parts))
        return _thinned(thinned, names, wanted, batch_bytes)
    except BroadloomError:  # a stretch may start inside a quoted cell, and does not know its line numbers
        return _thinned(table.quiet, names, wanted, batch_bytes)


def _thinned(table: Table, names: Sequence[str], wanted: int, batch_bytes: int) -> Batch:
    generator = np.random.default_rng(0)
    kept: list[Batch] = []
    share = 1.0
    for batch in table.batches(names, (), batch_bytes):
        kept.append(take(batch, np.flatnonzero(generator.random(batch.height) < share)))
        while sum(batch.height for batch in kept) > wanted:
            rows = join(kept)
            kept, share = [take(rows, np.flatnonzero(generator.random(rows.height) < 0.5))], share / 2
    if not kept:
        raise no_rows(table)
    return join(kept)


class Tally:
    """Exact counts of some of a column's values, in bounded memory: those with the smallest hashes."""

    def __init__(self) -> None:
        self._counts: pl.DataFrame | None = None
        self._ceiling = 2**64 - 1
        self._dtype: pl.DataType | None = None

    def add(self, column: pl.Series) -> None:
        if column.null_count() < len(column):
            self._dtype = column.dtype if self._dtype in (None, column.dtype) else pl.String()
        text = convert.as_text(column).alias("value")
        counts = text.filter(text.hash(0) <= self._ceiling).value_counts().cast({"count": pl.Int64})
        if self._counts is not None:
            counts = pl.concat([self._counts, counts]).group_by("value").sum()
        counts = counts.with_columns(pl.col("value") + "")  # a copy, which lets go of the batch
        if len(counts) > max(_TALLY, 2 * limits.MAX_CLASSES):
            counts = counts.bottom_k(max(_TALLY, limits.MAX_CLASSES + 2), by=pl.col("value").hash(0))
            self._ceiling = counts["value"].hash(0).max()  # type: ignore[assignment]
        self._counts = counts

    @property
    def varies(self) -> bool:
        return self._counts is not None and len(self._counts) > 1

    @property
    def recurs(self) -> bool:
        filled = None if self._counts is None else self._counts.drop_nulls()
        return filled is not None and len(filled) <= 0.95 * int(filled["count"].sum())

    def cells(self) -> pl.Series:
        """A column in which the values recur as they do in the table, up to a point."""
        assert self._counts is not None
        counts = self._counts.sort("value")
        repeats = np.minimum(counts["count"].to_numpy(), max(10, _SAMPLE_ROWS // len(counts)))
        text = counts["value"].gather(np.repeat(np.arange(len(counts)), repeats)).alias("")
        if self._dtype == pl.Boolean:
            return text == "true"
        return text.cast(self._dtype, strict=False) if self._dtype is not None and self._dtype.is_numeric() else text
