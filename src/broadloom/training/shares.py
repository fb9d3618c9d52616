"""The two passes over training rows, summarising and then encoding them, for a table or one worker's share of it."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import Summary
from broadloom.parallel import ahead, batch_bytes, cores
from broadloom.tables import LABEL
from broadloom.training.layout import FOLD, Packer
from broadloom.training.split import Split
from broadloom.training.store import Store

_HEAD_ROWS = 20_000


class Survey(NamedTuple):
    """Summaries of the rows outside and inside fold 0, the first rows, and the number of rows without a target."""

    kept: Summary
    held: Summary
    head: pl.DataFrame
    unlabelled: int

    @property
    def rows(self) -> int:
        return self.kept.rows + self.held.rows

    def merge(self, later: "Survey") -> "Survey":
        head = self.head if self.head.height else later.head
        return Survey(
            self.kept.merge(later.kept), self.held.merge(later.held), head, self.unlabelled + later.unlabelled
        )


@dataclass(frozen=True)
class Share:
    """Typed rows in memory, or a table (or something that yields `tables()`) that is read on every pass."""

    source: Any
    schema: tables.Schema
    memory: int
    seed: int
    number: int = 0

    @property
    def reading(self) -> str:
        """What decides the order of the rows, besides the seed."""
        held = isinstance(self.source, pl.DataFrame)
        return "in memory" if held else f"in batches of {batch_bytes(self.memory):,} bytes"

    def narrowed(self, schema: tables.Schema) -> "Share":
        """For the second pass: only these fields, and no notices that the first has given."""
        return replace(self, schema=schema, source=getattr(self.source, "quiet", self.source))

    def _typed(self) -> Iterator[pl.DataFrame]:
        if isinstance(self.source, pl.DataFrame):
            yield self.source
            return
        for table in [self.source] if isinstance(self.source, tables.Table) else self.source.tables():
            yield from tables.read(
                table, self.schema, labels=True, batch_bytes=batch_bytes(self.memory), new_blanks=False
            )

    def _frames(self, split: Split, first_pass: bool) -> Iterator[tuple[pl.DataFrame, int]]:
        """Batches of labelled rows with their folds and positions, and how many rows each one lost."""
        rng, start = np.random.default_rng([self.seed, self.number]), self.number << 40
        for frame in self._typed():
            labelled = ~np.isnan(frame[LABEL].to_numpy())
            frame = frame if labelled.all() else frame.filter(labelled)
            extra = [pl.Series(FOLD, split.assign(frame, rng), pl.Float64)]
            extra += [pl.Series(Summary.POSITION, start + np.arange(frame.height), pl.Float64)] if first_pass else []
            start += frame.height
            yield frame.hstack(extra), len(labelled) - frame.height

    def survey(self, split: Split, counted: Collection[str], apart: bool) -> Survey | None:
        """Without `apart`, no rows are summarised as held out. None if the share is empty."""
        streamed = not isinstance(self.source, pl.DataFrame)
        capacity = max(20_000, self.memory // (400 * max(1, len(counted)))) if streamed else 1 << 62
        rng, total = np.random.default_rng([self.seed, self.number, 1]), None
        for frame, unlabelled in self._frames(split, True):
            held = frame[FOLD].to_numpy() == 0
            parts = ((frame, ~held), (frame, held)) if apart else ((frame, None), (frame.clear(), None))
            bars = (total.kept.bar, total.held.bar) if total else (1.0, 1.0)
            kept, aside = (
                Summary.of(self.schema, rows, counted, rng, capacity, mask, bar)
                for (rows, mask), bar in zip(parts, bars, strict=True)
            )
            survey = Survey(kept, aside, frame.head(_HEAD_ROWS), unlabelled)
            total = total.merge(survey) if total else survey
        return total

    def encode(
        self, split: Split, packer: Packer, rows: int, slabs: int = 0, stop: threading.Event | None = None
    ) -> Store:
        """Once `stop` is set, the remaining rows are skipped."""
        slices = (piece for frame, _ in self._frames(split, False) for piece in packer.slices(frame))
        batches = ahead(packer, takewhile(lambda _: not (stop and stop.is_set()), slices), min(cores(), 4))
        return Store(batches, rows, packer.layout.width, split.folds, self.memory, self.seed + self.number, slabs)
