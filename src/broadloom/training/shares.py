"""The two passes over training rows, summarising and then encoding them, for a table or one worker's share of it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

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
    """Typed rows in memory, or a table that is read in batches on every pass."""

    source: pl.DataFrame | tables.Table
    schema: tables.Schema
    memory: int
    seed: int
    number: int = 0

    def narrowed(self, schema: tables.Schema) -> "Share":
        """For the second pass: only these fields, and no notices that the first has given."""
        return replace(self, schema=schema, source=getattr(self.source, "quiet", self.source))

    def _frames(self, split: Split, first_pass: bool) -> Iterator[tuple[pl.DataFrame, int]]:
        """Batches of labelled rows with their folds and positions, and how many rows each one lost."""
        frames: Iterator[pl.DataFrame] = iter([self.source])  # type: ignore[list-item]
        if isinstance(self.source, tables.Table):
            frames = tables.read(
                self.source, self.schema, labels=True, batch_bytes=batch_bytes(self.memory), new_blanks=False
            )
        rng, start = np.random.default_rng([self.seed, self.number]), self.number << 40
        for frame in frames:
            labelled = ~np.isnan(frame[LABEL].to_numpy())
            frame = frame if labelled.all() else frame.filter(labelled)
            extra = [pl.Series(FOLD, split.assign(frame, rng), pl.Float64)]
            extra += [pl.Series(Summary.POSITION, start + np.arange(frame.height), pl.Float64)] if first_pass else []
            start += frame.height
            yield frame.hstack(extra), len(labelled) - frame.height

    def survey(self, split: Split, counted: Collection[str], apart: bool) -> Survey | None:
        """Without `apart`, no rows are summarised as held out. None if the share is empty."""
        streamed = isinstance(self.source, tables.Table)
        capacity = max(20_000, self.memory // (400 * max(1, len(counted)))) if streamed else 1 << 62
        rng, total = np.random.default_rng([self.seed, self.number, 1]), None
        for frame, unlabelled in self._frames(split, True):
            held = frame[FOLD].to_numpy() == 0
            parts = (frame.filter(~held), frame.filter(held)) if apart else (frame, frame.clear())
            kept, aside = (Summary.of(self.schema, part, counted, rng, capacity) for part in parts)
            survey = Survey(kept, aside, frame.head(_HEAD_ROWS), unlabelled)
            total = total.merge(survey) if total else survey
        return total

    def encode(self, split: Split, packer: Packer, rows: int) -> Store:
        slices = (piece for frame, _ in self._frames(split, False) for piece in packer.slices(frame))
        batches = ahead(packer, slices, min(cores(), 4))
        return Store(batches, rows, packer.layout.width, split.folds, self.memory, self.seed)
