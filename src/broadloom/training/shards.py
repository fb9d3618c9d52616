"""The two passes over training rows, summarising and then encoding them, for a table or one worker's share of it."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import DatasetStats
from broadloom.columns.dataset_stats import FOLD, POSITION
from broadloom.host.threads import batch_bytes, cores, prefetch_map
from broadloom.tables import LABEL, UNSEEN_CLASS, WEIGHT
from broadloom.training.encoded_rows import RowEncoder
from broadloom.training.row_cache import RowCache
from broadloom.training.split import Split

_HEAD_ROWS = 20_000


class SurveyRequest(NamedTuple):
    """What the first pass is to find out."""

    counted: Collection[str]
    """The keys of the fields whose values need counting."""
    min_count: int
    apart: bool
    """Fold 0 gets a summary of its own, in case it is held out."""


class RowCounts(NamedTuple):
    """What became of the table's rows."""

    used: int = 0
    unlabelled: int = 0
    weightless: int = 0


class Survey(NamedTuple):
    """Summaries of the rows outside and inside fold 0, and the first rows."""

    kept: DatasetStats
    held: DatasetStats
    head: pl.DataFrame
    counts: RowCounts

    @property
    def rows(self) -> int:
        """To encode. A row that counts many observations may have become one row for each fold."""
        return self.kept.rows + self.held.rows

    def merge(self, later: "Survey") -> "Survey":
        head = self.head if self.head.height else later.head
        counts = RowCounts(*map(sum, zip(self.counts, later.counts, strict=True)))
        return Survey(self.kept.merge(later.kept), self.held.merge(later.held), head, counts)


def usable_rows(frame: pl.DataFrame) -> tuple[pl.DataFrame, RowCounts]:
    """The typed rows that have a label and some weight. A row of weight 0 is a row that occurs 0 times."""
    labelled = ~np.isnan(frame[LABEL].to_numpy())
    usable = labelled & (frame[WEIGHT].to_numpy() > 0) if WEIGHT in frame.columns else labelled
    counts = RowCounts(int(usable.sum()), int((~labelled).sum()), int((labelled & ~usable).sum()))
    frame = pl.DataFrame([column for column in frame.iter_columns() if column.name != UNSEEN_CLASS])
    return frame if usable.all() else frame.filter(usable), counts


@dataclass(frozen=True)
class Share:
    """Typed rows in memory, or a table (or something that yields `tables()`) that is read on every pass."""

    source: Any
    schema: tables.Schema
    memory: int
    seed: int
    number: int = 0
    _identified: dict[Any, tuple[pl.DataFrame, RowCounts]] = field(default_factory=dict, compare=False)
    """For rows in memory, so that both passes look for their copies only once."""

    @property
    def streamed(self) -> bool:
        return not isinstance(self.source, pl.DataFrame)

    @property
    def reading(self) -> str:
        """What decides the order of the rows, besides the seed."""
        return f"in batches of {batch_bytes(self.memory):,} bytes" if self.streamed else "in memory"

    def narrowed(self, schema: tables.Schema) -> "Share":
        """For the second pass: only these fields, and no notices that the first has given."""
        return replace(self, schema=schema, source=getattr(self.source, "quiet", self.source))

    def typed(self) -> Iterator[pl.DataFrame]:
        """All rows of the source, in batches."""
        if not self.streamed:
            yield self.source
            return
        for table in [self.source] if isinstance(self.source, tables.Table) else self.source.tables():
            yield from tables.read(
                table, self.schema, labels=True, batch_bytes=batch_bytes(self.memory), note_new_missing=False
            )

    def first_rows(self) -> pl.DataFrame:
        """The first usable rows, quickly and without notices."""
        for frame in replace(self.narrowed(self.schema), memory=0).typed():
            if (rows := usable_rows(frame.head(_HEAD_ROWS))[0]).height:
                return rows
        return pl.DataFrame()

    def _frames(self, split: Split) -> Iterator[tuple[pl.DataFrame, RowCounts]]:
        """Batches of usable rows with their positions, row ids, folds and blocks."""
        rng, start = np.random.default_rng([self.seed, self.number]), self.number << 40
        for frame in self.typed():
            rows, counts = self._identified.get(split.copies) or _identify(frame, split, start)
            if not self.streamed:
                self._identified[split.copies] = rows, counts
            start += frame.height
            yield split.placed(rows, rng, self.streamed), counts

    def survey(self, split: Split, request: SurveyRequest) -> Survey | None:
        """The first pass. None if the share is empty."""
        capacity = max(20_000, self.memory // (400 * max(1, len(request.counted)))) if self.streamed else None
        rng, total = np.random.default_rng([self.seed, self.number, 1]), None
        summarise = partial(
            DatasetStats.of,
            self.schema,
            counted=request.counted,
            min_count=request.min_count,
            rng=rng,
            capacity=capacity,
        )
        for frame, counts in self._frames(split):
            held = frame[FOLD].to_numpy() == 0
            parts = ((frame, ~held), (frame, held)) if request.apart else ((frame, None), (frame.clear(), None))
            bars = (total.kept.reservoir_threshold, total.held.reservoir_threshold) if total else (1.0, 1.0)
            kept, aside = (
                summarise(rows, mask=mask, reservoir_threshold=reservoir_threshold)
                for (rows, mask), reservoir_threshold in zip(parts, bars, strict=True)
            )
            survey = Survey(kept, aside, frame.head(_HEAD_ROWS), counts)
            total = total.merge(survey) if total else survey
        return total

    def encode(
        self, split: Split, row_encoder: RowEncoder, rows: int, pages: int = 0, stop: threading.Event | None = None
    ) -> RowCache:
        """Once `stop` is set, the remaining rows are skipped."""
        slices = (piece for frame, _ in self._frames(split) for piece in row_encoder.slices(frame))
        batches = prefetch_map(row_encoder, takewhile(lambda _: not (stop and stop.is_set()), slices), min(cores(), 4))
        return RowCache(
            batches, rows, row_encoder.layout.width, split.folds, self.memory, self.seed + self.number, pages
        )


def _identify(frame: pl.DataFrame, split: Split, start: int) -> tuple[pl.DataFrame, RowCounts]:
    """The usable rows of a batch whose first row has the position `start`, with their positions and row ids."""
    rows, counts = usable_rows(frame.hstack([pl.Series(POSITION, start + np.arange(frame.height), pl.Float64)]))
    return split.identified(rows, start), counts
