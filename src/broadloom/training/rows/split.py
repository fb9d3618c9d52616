"""Giving every row its fold: stratified at random, by time or by group. The copies of a row always share one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from broadloom.columns import DatasetStats, FrameInputs
from broadloom.columns.copies import COPY_ID, CopyFinder, first_copies, mix
from broadloom.columns.dataset_stats import FOLD
from broadloom.columns.inputs import Values
from broadloom.columns.row_groups import GROUP, hashed_groups
from broadloom.errors import BroadloomError
from broadloom.tables import WEIGHT, Field, Schema
from broadloom.tasks import Task

FOLDS = 8
"""Holding one out costs little accuracy, and a target encoding still sees three quarters of the rows."""
ENOUGH_VALIDATION_ROWS = 65_536
"""Their mean loss is known to under half a percent. More folds keep a large table's validation rows near this."""
_OWN_FOLD = "own fold"
"""For the parts of a row that stands for many observations: the fold that each was drawn for."""
_LARGEST_COUNT = 2**53
"""Weights are floats, which hold no greater whole number exactly."""
_SMALL_INTEGER_LIMIT = 2**15
"""Whole numbers up to here, such as class indices, fit 16 bits, which NumPy sorts in linear time."""
_MOST_PERMUTATIONS = 1024
"""Drawing from this many orders of the folds is as good as shuffling them for every run of rows, and quicker."""


@dataclass(frozen=True)
class Split:
    """Folds are numbered from 0. The number `folds` itself stands for rows from outside the training table."""

    copies: CopyFinder
    seed: int = 0
    folds: int = FOLDS
    kind: Literal["random", "time", "group"] = "random"
    validation: Literal["folds", "given", "none"] = "folds"
    """What validates: some of the folds, the rows of the `valid` option, or nothing."""
    strata: Callable[[pl.DataFrame], pl.Series] = Task.strata
    """What a random split is stratified by."""
    field: Field | None = None
    """The time or the group."""
    period_starts: tuple[float, ...] = ()
    """The times at which the folds after the first start."""
    groups: Values | None = None
    """The largest first."""

    def by_time(self, field: Field, stats: DatasetStats) -> "Split":
        """Periods with about equal numbers of rows, instead of random folds."""
        times = np.sort(stats.values(field.key))
        later = times[times > times[0]] if len(times) else times
        if not len(later):
            raise BroadloomError(
                f"Column {field.name!r} has only one time, so it cannot split the rows. Choose another."
            )
        quantiles = times[np.arange(1, FOLDS) * len(times) // FOLDS]
        starts = np.unique(np.maximum(quantiles, later[0]))  # the first period is never empty
        return replace(self, folds=len(starts) + 1, kind="time", field=field, period_starts=tuple(starts.tolist()))

    def by_group(self, field: Field, stats: DatasetStats) -> "Split":
        """Folds of whole groups, instead of random folds."""
        if field.kind != "category" or stats.counts(field.key).height < 2:
            raise BroadloomError(f"Column {field.name!r} does not put the rows in two or more groups. Choose another.")
        counts = stats.counts(field.key)
        tie_breakers = np.random.default_rng(self.seed).random(counts.height)
        largest_first = np.lexsort((tie_breakers, -counts["count"].to_numpy().astype(int)))
        groups = Values(tuple(counts["value"].gather(largest_first)))
        return replace(self, folds=min(FOLDS, counts.height), kind="group", field=field, groups=groups)

    # Which rows validate.

    @property
    def given_fold(self) -> int:
        """The fold of the rows of the `valid` option."""
        return self.folds

    def valid_folds(self, wanted: int) -> tuple[int, ...]:
        """Up to so many folds to validate on."""
        if self.validation == "none":
            return ()
        if self.validation == "given":
            return (self.given_fold,)
        if self.kind == "time":
            return (self.folds - 1,)
        return tuple(range(min(wanted, self.folds)))

    def valid_fold(self) -> int | None:
        """The fold that validates a single network. None if nothing does."""
        return next(iter(self.valid_folds(1)), None)

    def in_latest_period(self, rows: pl.DataFrame) -> np.ndarray | None:
        """Marks the typed rows that a split by time validates on. None for another split, or rows without the time."""
        if self.kind != "time" or self.field is None or self.field.key not in rows.columns:
            return None
        return rows[self.field.key].to_numpy() >= self.period_starts[-1]

    def describe(self, validated_folds: int = 1) -> str:
        """Which rows validate, in words."""
        if self.validation != "folds":
            return "the validation data" if self.validation == "given" else "no rows"
        if self.field is None:
            rows = "1 row" if validated_folds == 1 else f"{validated_folds} rows"
            return f"{rows} in {self.folds}, stratified at random"
        if self.kind == "group":
            return f"the rows of {validated_folds} in {self.folds} values of {self.field.name}"
        start = f"{self.period_starts[-1]:.15g}"
        if self.field.kind == "date":
            start = str(np.datetime64(int(self.period_starts[-1]), "s")).removesuffix("T00:00:00")
        return f"the latest rows by {self.field.name}, from {start}"

    # Placing rows.

    def with_copy_ids(self, frame: pl.DataFrame, first_position: int) -> pl.DataFrame:
        """Labelled rows with the column COPY_ID. `first_position` is that of the first one in its table."""
        if not self.copies.holds_counts(frame):
            return frame.hstack([pl.Series(COPY_ID, self.copies.copy_ids(frame, first_position))])
        if (frame[WEIGHT].to_numpy() % 1).any():  # fractions of one observation, such as p and 1 - p, stay together
            return frame.hstack([pl.Series(COPY_ID, self.copies.patterns(frame))])
        return self._spread_counts(frame, first_position)

    def _spread_counts(self, frame: pl.DataFrame, first_position: int) -> pl.DataFrame:
        """Spread the observations that each row counts over the folds, as if each had a row of its own."""
        counts = frame[WEIGHT].to_numpy().clip(0, _LARGEST_COUNT).astype(np.int64)
        counts_by_fold = np.random.default_rng([self.seed, first_position]).multinomial(counts, [1 / FOLDS] * FOLDS)
        rows, folds = np.nonzero(counts_by_fold)
        part_numbers = FOLDS * (first_position + rows) + folds
        return frame[rows].with_columns(
            pl.Series(WEIGHT, counts_by_fold[rows, folds], pl.Float64),
            pl.Series(COPY_ID, mix(part_numbers.astype(np.uint64))),
            pl.Series(_OWN_FOLD, folds),
        )

    def with_folds(self, frame: pl.DataFrame, rng: np.random.Generator, streamed: bool = False) -> pl.DataFrame:
        """Add FOLD and GROUP to rows that have COPY_ID. If `streamed`, other batches may hold their copies."""
        if self.kind == "group":
            folds = self._group_folds(frame)
        elif self.kind == "time":
            folds = self._time_folds(frame)
        else:
            folds = self._random_folds(frame, rng, streamed)
        # Unlike `with_columns`, this does not copy a table that was read in several pieces.
        others = [column for column in frame.iter_columns() if column.name not in (_OWN_FOLD, FOLD, GROUP)]
        return pl.DataFrame([*others, pl.Series(FOLD, folds, pl.Float64), self.group_column(frame)])

    def group_column(self, frame: pl.DataFrame) -> pl.Series:
        """The column GROUP, for rows that have COPY_ID."""
        if self.field is None:
            return pl.Series(GROUP, hashed_groups(frame[COPY_ID].to_numpy()))
        if self.kind == "group":
            return pl.Series(GROUP, hashed_groups(FrameInputs(frame).hash(self.field.key)))
        # Times count from the latest period, where float32 must tell them apart.
        return pl.Series(GROUP, np.nan_to_num(frame[self.field.key].to_numpy() - self.period_starts[-1]))

    def _group_folds(self, frame: pl.DataFrame) -> np.ndarray:
        assert self.field is not None and self.groups is not None
        inputs = FrameInputs(frame)
        ranks = inputs.lookup(self.field.key, self.groups)
        ranks = np.where(ranks < 0, inputs.hash(self.field.key), ranks)  # a stream may have lost count of a small group
        return self.folds - 1 - ranks % self.folds  # from the last fold down, so that fold 0 never gets the largest

    def _time_folds(self, frame: pl.DataFrame) -> np.ndarray:
        assert self.field is not None
        times = frame[self.field.key].to_numpy()
        return np.where(np.isnan(times), 0, np.searchsorted(self.period_starts, times, side="right"))

    def _random_folds(self, frame: pl.DataFrame, rng: np.random.Generator, streamed: bool) -> np.ndarray:
        if _OWN_FOLD in frame.columns:
            return frame[_OWN_FOLD].to_numpy()
        copy_ids = frame[COPY_ID]
        if streamed and self.copies.keys:  # only a hash gives copies in different batches one fold
            return (mix(copy_ids.to_numpy() + np.uint64(self.seed)) % self.folds).astype(np.int16)
        is_first_copy = first_copies(frame)
        if is_first_copy.all():
            return stratified_folds(self.strata(frame), self.folds, rng)
        folds = stratified_folds(self.strata(frame).filter(is_first_copy), self.folds, rng)
        return copy_ids.replace_strict(copy_ids.filter(is_first_copy), pl.Series(folds)).to_numpy()


def stratified_folds(strata: pl.Series, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each row. In order of the strata, each run of `n_folds` rows gives one row to each fold."""
    values = strata.to_numpy()
    small_integers = values.clip(0, _SMALL_INTEGER_LIMIT).astype(np.uint16)
    if (small_integers == values).all():
        order = np.argsort(small_integers, kind="stable")
    else:
        order = strata.arg_sort().to_numpy()

    folds = np.empty(len(values), np.int16)
    n_runs = math.ceil(len(values) / n_folds)
    if n_runs:
        in_order = np.tile(np.arange(n_folds, dtype=np.int16), (min(n_runs, _MOST_PERMUTATIONS), 1))
        permutations = rng.permuted(in_order, axis=1)
        folds[order] = permutations[rng.integers(len(permutations), size=n_runs)].ravel()[: len(values)]
    return folds


def time_field(schema: Schema, name: str) -> Field | None:
    """The field that reads a column as dates, or else as numbers."""
    by_kind = {field.kind: field for field in schema.fields if field.name.lower() == name.lower()}
    return by_kind.get("date") or by_kind.get("number")
