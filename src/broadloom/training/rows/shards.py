"""A shard: the training rows that one machine reads. Without a cluster it is the whole table."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns.copies import CopyFinder
from broadloom.columns.dataset_stats import POSITION
from broadloom.host.resources import cores
from broadloom.host.threads import batch_bytes, prefetch_map
from broadloom.tables import LABEL, UNSEEN_CLASS, WEIGHT
from broadloom.training.rows.cache import RowCache
from broadloom.training.rows.encoding import ROW_ID, SHARD_STRIDE, RowEncoder, row_ids
from broadloom.training.rows.split import Split

HEAD_ROWS = 20_000
"""The first so many rows show whether rows have copies, and whether they come in order of time."""
_STRIPES_PER_SHARD = 16
"""A shard is made of this many stretches of the table, so that the shards of a sorted file are alike."""
_MOST_ENCODING_THREADS = 4
"""More would only wait for the interpreter."""


class RowCounts(NamedTuple):
    """What became of a table's rows."""

    used: int = 0
    unlabelled: int = 0
    weightless: int = 0

    def plus(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(self.used + other.used, self.unlabelled + other.unlabelled, self.weightless + other.weightless)


class UsableRows(NamedTuple):
    frame: pl.DataFrame
    counts: RowCounts


def usable_rows(frame: pl.DataFrame) -> UsableRows:
    """The typed rows that have a label and some weight. A row of weight 0 is a row that occurs 0 times."""
    is_labelled = ~np.isnan(frame[LABEL].to_numpy())
    is_usable = is_labelled & (frame[WEIGHT].to_numpy() > 0) if WEIGHT in frame.columns else is_labelled
    counts = RowCounts(
        used=int(is_usable.sum()),
        unlabelled=int((~is_labelled).sum()),
        weightless=int((is_labelled & ~is_usable).sum()),
    )
    frame = pl.DataFrame([column for column in frame.iter_columns() if column.name != UNSEEN_CLASS])
    return UsableRows(frame if is_usable.all() else frame.filter(is_usable), counts)


def with_positions(frame: pl.DataFrame, first: int) -> pl.DataFrame:
    """Consecutive rows with the column POSITION, which starts at `first`."""
    return frame.hstack([pl.Series(POSITION, first + np.arange(frame.height), pl.Float64)])


@dataclass(frozen=True)
class Shard:
    source: Any
    """Typed rows in memory; or a `Table`, or something that yields `tables()`, which is read on every pass."""
    schema: tables.Schema
    memory: int
    """The bytes that its rows may take."""
    seed: int
    number: int = 0
    _identified: dict[CopyFinder, UsableRows] = field(default_factory=dict, compare=False)
    """For rows in memory, so that both passes look for their copies only once."""

    @property
    def streamed(self) -> bool:
        return not isinstance(self.source, pl.DataFrame)

    @property
    def reading(self) -> str:
        """What decides the order of the rows besides the seed, in words."""
        return f"in batches of {batch_bytes(self.memory):,} bytes" if self.streamed else "in memory"

    def for_rereading(self, schema: tables.Schema | None = None) -> "Shard":
        """This shard without the notices that the first pass gives, and perhaps with fewer fields."""
        return replace(self, schema=schema or self.schema, source=getattr(self.source, "quiet", self.source))

    def typed_batches(self) -> Iterator[pl.DataFrame]:
        """All rows of the source."""
        if not self.streamed:
            yield self.source
            return
        size = batch_bytes(self.memory)
        for table in [self.source] if isinstance(self.source, tables.Table) else self.source.tables():
            yield from tables.read(table, self.schema, labels=True, batch_bytes=size, note_new_missing=False)

    def first_rows(self) -> pl.DataFrame:
        """The first usable rows, quickly and without notices."""
        in_small_batches = replace(self.for_rereading(), memory=0)
        for frame in in_small_batches.typed_batches():
            rows = usable_rows(frame.head(HEAD_ROWS)).frame
            if rows.height:
                return rows
        return pl.DataFrame()

    def batches_with_folds(self, split: Split) -> Iterator[UsableRows]:
        """The usable rows, with the columns POSITION, COPY_ID, FOLD and GROUP. Each pass gives the same folds."""
        rng = np.random.default_rng([self.seed, self.number])
        position = self.number * SHARD_STRIDE
        for frame in self.typed_batches():
            rows = self._identified.get(split.copies) or _identified(frame, split, position)
            if not self.streamed:
                self._identified[split.copies] = rows
            position += frame.height
            yield rows._replace(frame=split.with_folds(rows.frame, rng, self.streamed))

    def encode(
        self, split: Split, row_encoder: RowEncoder, rows: int, pages: int = 0, stop: threading.Event | None = None
    ) -> RowCache:
        """The second pass.

        Args:
            split: Gives the rows their folds.
            row_encoder: Turns them into a matrix.
            rows: How many the first pass found.
            pages: How many pages the cache is to have. By default, as suits the rows and the memory.
            stop: Once it is set, the remaining rows are skipped.
        """
        slices = (piece for batch in self.batches_with_folds(split) for piece in row_encoder.slices(batch.frame))
        until_stopped = takewhile(lambda _: not (stop and stop.is_set()), slices)
        matrices = prefetch_map(row_encoder, until_stopped, min(cores(), _MOST_ENCODING_THREADS))
        width = row_encoder.layout.width
        return RowCache(matrices, rows, width, split.folds, self.memory, self.seed + self.number, pages)


def _identified(frame: pl.DataFrame, split: Split, first_position: int) -> UsableRows:
    """A batch's usable rows with the columns POSITION and COPY_ID."""
    rows = usable_rows(with_positions(frame, first_position))
    return rows._replace(frame=split.with_copy_ids(rows.frame, first_position))


@dataclass(frozen=True)
class ShardedTable:
    """A table whose stretches go to so many shards in turn."""

    table: tables.Table
    shard_count: int = 1

    def shard_tables(self) -> list[tables.Table]:
        """The rows of each shard."""
        stripes, count = self._stripes(), self.shard_count
        parts = ([part for stripe in stripes[number::count] for part in stripe.fragments] for number in range(count))
        return [replace(self.table, fragments=tuple(each)) for each in parts]

    def read_with_ids(self, schema: tables.Schema, batch_bytes: int) -> Iterator[pl.DataFrame]:
        """All typed rows in the table's order, without notices. The column ROW_ID has the ids that training gave."""
        positions = [number * SHARD_STRIDE for number in range(self.shard_count)]
        for index, stripe in enumerate(self._stripes()):
            shard = index % self.shard_count
            for frame in tables.read(
                stripe.quiet, schema, labels=True, batch_bytes=batch_bytes, note_new_missing=False
            ):
                ids = row_ids(positions[shard] + np.arange(frame.height), self.shard_count)
                positions[shard] += frame.height
                yield frame.hstack([pl.Series(ROW_ID, ids)])

    def _stripes(self) -> list[tables.Table]:
        if self.shard_count == 1:
            return [self.table]
        return [stripe for stripe in self.table.shards(_STRIPES_PER_SHARD * self.shard_count) if stripe.fragments]
