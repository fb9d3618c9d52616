"""Giving every row its fold: stratified, by time or by group. The copies of a row always share one."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from broadloom.columns import DatasetStats, FrameInputs
from broadloom.columns.copies import COPY_ID, CopyFinder, first_copies, mix
from broadloom.columns.dataset_stats import FOLD
from broadloom.columns.inputs import Values
from broadloom.columns.row_groups import GROUP, hashed_groups
from broadloom.errors import BroadloomError
from broadloom.tables import LABEL, WEIGHT, Field

FOLDS = 8
VALID_ROWS = 65_536
"""Enough to validate on. More folds keep the validation rows of a large table near this."""
_OWN_FOLD = "own fold"
"""For the parts of a row that stands for many observations: the fold that each was drawn for."""


@dataclass(frozen=True)
class Split:
    """Folds are numbered from 0. The number `folds` itself stands for rows from outside the training table."""

    copies: CopyFinder
    seed: int = 0
    folds: int = FOLDS
    kind: str = "random"
    """How rows get their folds: random, time or group."""
    validation: str = "folds"
    """What validates: some of the `folds`, `given` rows, or `none`."""
    field: Field | None = None
    """The time or the group."""
    edges: tuple[float, ...] = ()
    """The times at which the folds after the first start."""
    groups: Values | None = None
    """The largest first."""

    def valid_fold(self) -> int | None:
        """The fold that validates a single network; None if nothing does."""
        return next(iter(self.valid_folds(1)), None)

    def valid_folds(self, wanted: int) -> tuple[int, ...]:
        """Up to so many folds to validate on."""
        if self.validation != "folds":
            return (self.folds,) if self.validation == "given" else ()
        return (self.folds - 1,) if self.kind == "time" else tuple(range(min(wanted, self.folds)))

    def describe(self, validated: int = 1) -> str:
        """Which rows validate, if so many folds do."""
        if self.validation != "folds":
            return "the validation data" if self.validation == "given" else "no rows"
        if self.field is None:
            return f"{validated} row{'s' * (validated > 1)} in {self.folds}, stratified at random"
        if self.kind == "group":
            return f"the rows of {validated} in {self.folds} values of {self.field.name}"
        start = f"{self.edges[-1]:.15g}"
        if self.field.kind == "date":
            start = str(np.datetime64(int(self.edges[-1]), "s")).removesuffix("T00:00:00")
        return f"the latest rows by {self.field.name}, from {start}"

    def identified(self, frame: pl.DataFrame, first: int) -> pl.DataFrame:
        """Labelled rows with the column COPY_ID. `first` is the position of the first one in its table."""
        if not self.copies.holds_counts(frame):
            return frame.hstack([pl.Series(COPY_ID, self.copies.copy_ids(frame, first))])
        if (frame[WEIGHT].to_numpy() % 1).any():  # shares of one observation, such as p and 1 - p, stay together
            return frame.hstack([pl.Series(COPY_ID, self.copies.patterns(frame))])
        return self._spread_counts(frame, first)

    def _spread_counts(self, frame: pl.DataFrame, first: int) -> pl.DataFrame:
        """Deal the observations that each row counts to the folds, as if each had a row of its own."""
        counts = frame[WEIGHT].to_numpy().clip(0, 2**53).astype(np.int64)
        dealt = np.random.default_rng([self.seed, first]).multinomial(counts, [1 / FOLDS] * FOLDS)
        rows, folds = np.nonzero(dealt)
        return frame[rows].with_columns(
            pl.Series(WEIGHT, dealt[rows, folds], pl.Float64),
            pl.Series(COPY_ID, mix((FOLDS * (first + rows) + folds).astype(np.uint64))),
            pl.Series(_OWN_FOLD, folds),
        )

    def placed(self, frame: pl.DataFrame, rng: np.random.Generator, streamed: bool = False) -> pl.DataFrame:
        """Identified rows with the columns FOLD and GROUP. If `streamed`, other batches may hold copies of them."""
        folds = self._folds(frame, rng, streamed)
        # Unlike `with_columns`, this does not copy a table that was read in several pieces.
        others = [column for column in frame.iter_columns() if column.name not in (_OWN_FOLD, FOLD, GROUP)]
        return pl.DataFrame([*others, pl.Series(FOLD, folds, pl.Float64), self.blocks(frame)])

    def blocks(self, frame: pl.DataFrame) -> pl.Series:
        """The column GROUP of identified rows."""
        if self.field is None:
            return pl.Series(GROUP, hashed_groups(frame[COPY_ID].to_numpy()))
        if self.kind == "group":
            return pl.Series(GROUP, hashed_groups(FrameInputs(frame).hash(self.field.key)))
        return pl.Series(GROUP, np.nan_to_num(frame[self.field.key].to_numpy() - self.edges[-1]))

    def _folds(self, frame: pl.DataFrame, rng: np.random.Generator, streamed: bool) -> np.ndarray:
        if self.field and self.groups is not None:
            # Groups are listed largest first, and dealt from the last fold down: fold 0 never gets the largest.
            inputs = FrameInputs(frame)
            ranks = inputs.lookup(self.field.key, self.groups)
            return self.folds - 1 - np.where(ranks < 0, inputs.hash(self.field.key), ranks) % self.folds
        if self.field:
            times = frame[self.field.key].to_numpy()
            return np.where(np.isnan(times), 0, np.searchsorted(self.edges, times, side="right"))
        if _OWN_FOLD in frame.columns:
            return frame[_OWN_FOLD].to_numpy()
        if streamed and self.copies.keys:
            return (mix(frame[COPY_ID].to_numpy() + np.uint64(self.seed)) % self.folds).astype(np.int16)
        firsts = first_copies(frame)
        if firsts.all():
            return stratified_folds(frame[LABEL], self.folds, rng)
        folds = stratified_folds(frame[LABEL].filter(firsts), self.folds, rng)
        return frame[COPY_ID].replace_strict(frame[COPY_ID].filter(firsts), pl.Series(folds)).to_numpy()


def stratified_folds(labels: pl.Series, count: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each label. Each run of `count` rows with neighbouring labels gives one row to each fold."""
    values, runs = labels.to_numpy(), -(-len(labels) // count)
    classes = values.clip(0, 2**15).astype(np.uint16)
    order = np.argsort(classes, kind="stable") if (classes == values).all() else labels.arg_sort().to_numpy()
    shuffles = rng.permuted(np.tile(np.arange(count, dtype=np.int16), (min(runs, 1024), 1)), axis=1)
    folds = np.empty(len(labels), np.int16)
    folds[order] = shuffles[rng.integers(len(shuffles), size=runs)].ravel()[: len(labels)] if runs else 0
    return folds


def by_time(random: Split, field: Field, stats: DatasetStats) -> Split:
    """Periods with about equal numbers of rows, instead of the folds of `random`."""
    times = np.sort(stats.values(field.key))
    later = times[times > times[0]] if len(times) else times
    if not len(later):
        raise BroadloomError(f"Column {field.name!r} has only one time, so it cannot split the rows. Choose another.")
    edges = np.unique(np.maximum(times[np.arange(1, FOLDS) * len(times) // FOLDS], later[0]))
    return Split(random.copies, random.seed, len(edges) + 1, "time", field=field, edges=tuple(edges.tolist()))


def by_group(random: Split, field: Field, stats: DatasetStats) -> Split:
    """Folds of whole groups, instead of the folds of `random`."""
    if field.kind != "category" or (counts := stats.counts(field.key)).height < 2:
        raise BroadloomError(f"Column {field.name!r} does not put the rows in two or more groups. Choose another.")
    draws = np.random.default_rng(random.seed).random(counts.height)
    groups = Values(tuple(counts["value"].gather(np.lexsort((draws, -counts["count"].to_numpy().astype(int))))))
    return Split(random.copies, random.seed, min(FOLDS, counts.height), "group", field=field, groups=groups)


def ordering_date(stats: DatasetStats, head: pl.DataFrame) -> Field | None:
    """The date that the rows come in order of, overall or within each entity. `head` holds the first rows."""
    entities = [f.key for f in stats.schema.fields if f.kind in ("category", "number")][:64]
    for field in (field for field in stats.schema.fields if field.kind == "date" and field.inferred):
        times = stats.values(field.key)
        if len(np.unique(times)) < 4:
            continue
        # Logs are often only nearly sorted, so compare rows some way apart.
        gap = max(1, len(times) // 100)
        if _one_way(times[gap:] - times[:-gap]):
            return field
        steps = np.nan_to_num(np.diff(head[field.key].to_numpy()))
        for key in entities:
            same = (head[key][1:] == head[key][:-1]).fill_null(False).to_numpy()
            if np.count_nonzero(steps[same]) >= 0.4 * np.count_nonzero(steps) and _one_way(steps[same]):
                return field
    return None


def _one_way(steps: np.ndarray) -> bool:
    up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(up, down) >= max(0.98 * (up + down), 3))
