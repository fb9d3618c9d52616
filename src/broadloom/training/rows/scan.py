"""The first pass over the training rows: their statistics, and the split that those call for."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from broadloom.columns import DatasetStats
from broadloom.columns.copies import CopyFinder
from broadloom.columns.dataset_stats import FOLD, StatsCollector
from broadloom.errors import BroadloomError, notice
from broadloom.options import Options
from broadloom.tasks import task_type
from broadloom.training.rows.shards import HEAD_ROWS, RowCounts, Shard
from broadloom.training.rows.split import ENOUGH_VALIDATION_ROWS, FOLDS, Split, time_field
from broadloom.training.rows.time_order import ordering_date

_FEWEST_ROWS_TO_SPLIT = 3 * FOLDS
"""With fewer, a fold's score would be noise."""
_MOST_ROWS_TO_REFIT = 10_000
"""Up to this many rows, the validation rows are too precious not to learn from."""
_MOST_FOLDS = 1000
"""Even the largest table validates on a thousandth of its rows."""
_BYTES_PER_CELL = 20
"""For guessing a streamed table's rows from its size. It errs towards few rows, and so towards a larger fold."""
_BYTES_PER_COUNTED_VALUE = 400
"""A distinct value with its count, and the copies that merging counts makes."""
_FEWEST_COUNTED_VALUES = 20_000
"""However tight the memory, a streamed column keeps counts of this many values."""


class ScanRequest(NamedTuple):
    """What the first pass is to find out."""

    counted_keys: Collection[str]
    """The fields whose values need counting."""
    min_count: int
    separates_first_fold: bool
    """Fold 0 gets statistics of its own, in case it is held out."""


class Scan(NamedTuple):
    other_folds: DatasetStats
    first_fold: DatasetStats
    """Empty, unless the request separated it."""
    head: pl.DataFrame
    """The first rows."""
    counts: RowCounts

    @property
    def rows(self) -> int:
        """To encode. A row that counts many observations may have become one row for each fold."""
        return self.other_folds.rows + self.first_fold.rows

    def merge(self, later: "Scan") -> "Scan":
        return Scan(
            self.other_folds.merge(later.other_folds),
            self.first_fold.merge(later.first_fold),
            self.head if self.head.height else later.head,
            self.counts.plus(later.counts),
        )


def random_split(shard: Shard, copies: CopyFinder, bagged: bool) -> Split:
    """The split that the first pass uses. Unless members are `bagged`, a large table holds out a smaller fraction."""
    source = shard.source
    rows = source.estimated_bytes // (_BYTES_PER_CELL * len(source.names)) if shard.streamed else source.height
    folds = FOLDS if bagged else int(np.clip(rows // ENOUGH_VALIDATION_ROWS, FOLDS, _MOST_FOLDS))
    assert shard.schema.target is not None
    return Split(copies, shard.seed, folds, strata=task_type(shard.schema.target).strata)


def scan_shard(shard: Shard, split: Split, request: ScanRequest) -> Scan | None:
    """The first pass over one shard. None if it is empty."""
    capacity = None
    if shard.streamed:
        bytes_per_column = shard.memory // max(1, len(request.counted_keys))
        capacity = max(_FEWEST_COUNTED_VALUES, bytes_per_column // _BYTES_PER_COUNTED_VALUE)
    rng = np.random.default_rng([shard.seed, shard.number, 1])
    new_collector = partial(
        StatsCollector, shard.schema, request.counted_keys, min_count=request.min_count, seed=rng, capacity=capacity
    )
    other_folds = new_collector()
    first_fold = new_collector()
    head: pl.DataFrame | None = None
    total_counts: RowCounts | None = None
    for frame, counts in shard.batches_with_folds(split):
        if request.separates_first_fold:
            is_first_fold = frame[FOLD].to_numpy() == 0
            other_folds.add(frame, mask=~is_first_fold)
            first_fold.add(frame, mask=is_first_fold)
        else:
            other_folds.add(frame)
            first_fold.add(frame.clear())
        if head is None or not head.height:
            head = frame.head(HEAD_ROWS)
        total_counts = counts if total_counts is None else total_counts.plus(counts)
    if head is None or total_counts is None:
        return None
    return Scan(other_folds.stats(), first_fold.stats(), head, total_counts)


@dataclass(frozen=True)
class SplitRows:
    """What is known of the training rows once they are split."""

    split: Split
    learnt_stats: DatasetStats
    """Of the rows that the saved model learns from."""
    all_stats: DatasetStats
    refits: bool
    """The saved model should learn from the validation rows too."""
    table_rows: int
    """How many rows of the table are used."""


def choose_split(scan: Scan | None, random: Split, options: Options, origin: str, bagged: bool) -> SplitRows:
    """Choose the folds and what validates, now that the rows have been seen.

    Args:
        scan: The result of the first pass.
        random: The split that it used.
        options: What the user chose.
        origin: What to call the table in a message.
        bagged: Whether members validate on different folds, so that every row is a training row.
    """
    scan = _checked(scan, options, origin)
    stats = scan.other_folds.merge(scan.first_fold)
    split = _choose_folds(stats, scan.head, random, options)
    if split.kind != "random":
        sample = split.with_folds(stats.sample, np.random.default_rng(0))
        stats = replace(stats, sample=sample, by_time=split.kind == "time", by_group=split.kind == "group")

    is_small = stats.distinct < _FEWEST_ROWS_TO_SPLIT
    if options.valid is not None:
        split = replace(split, validation="given")
    elif options.split == "none" or (split.kind == "random" and is_small):
        split = replace(split, validation="none")

    # The latest period, or a whole group, holds what the other rows lack, however many those are.
    is_precious = split.kind != "random" or stats.distinct <= _MOST_ROWS_TO_REFIT
    refits = split.validation == "folds" and is_precious
    holds_out_first_fold = split.validation == "folds" and not refits and not bagged
    return SplitRows(split, scan.other_folds if holds_out_first_fold else stats, stats, refits, scan.counts.used)


def _checked(scan: Scan | None, options: Options, origin: str) -> Scan:
    if scan and scan.counts.weightless and not scan.counts.used:
        raise BroadloomError(f"Every row has weight 0 in {scan.other_folds.schema.weight!r}. Give some rows weight.")
    if scan is None or scan.rows < 2:
        raise BroadloomError(f"{origin} has fewer than two rows with a value of {options.target!r}. Give more rows.")
    if scan.counts.unlabelled:
        notice(f"Left out {scan.counts.unlabelled:,} rows without a value of {options.target!r}.")
    return scan


def _choose_folds(stats: DatasetStats, head: pl.DataFrame, random: Split, options: Options) -> Split:
    """Target encodings follow the folds too, so a time column counts even where other rows, or none, validate."""
    schema = stats.schema
    if options.group_column:
        return random.by_group(schema.field(options.group_column, "category"), stats)
    if options.time_column and options.split != "random":
        field = time_field(schema, schema.field(options.time_column).name)
        assert field is not None
        return random.by_time(field, stats)
    if options.valid is not None or options.split is not None or stats.distinct < _FEWEST_ROWS_TO_SPLIT:
        return random
    date = ordering_date(stats, head)
    if date is None:
        return random
    notice(f'The rows come in order of {date.name!r}, so the latest ones validate. `split="random"` overrides that.')
    return random.by_time(date, stats)
