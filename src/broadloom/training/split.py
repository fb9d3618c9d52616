"""Giving every row its fold: stratified, by time or by group."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from broadloom.columns import FrameInputs, Summary
from broadloom.columns.inputs import Values
from broadloom.errors import BroadloomError
from broadloom.tables import LABEL, Field

FOLDS = 8
VALID_ROWS = 65_536
"""Enough to validate on. More folds keep the validation rows of a large table near this."""


@dataclass(frozen=True)
class Split:
    """Folds are numbered from 0. The number `folds` itself stands for rows from outside the training table."""

    kind: str
    """random, time, group, given or none."""
    description: str
    folds: int = FOLDS
    key: str = ""
    edges: tuple[float, ...] = ()
    groups: Values | None = None

    def valid_fold(self, member: int = 0) -> int | None:
        """The fold that validates a member; None if nothing does."""
        return {"none": None, "given": self.folds, "time": self.folds - 1}.get(self.kind, member % self.folds)

    def several(self, count: int) -> "Split":
        """Described for when so many of its folds validate."""
        described = self.description.replace("1 row in", "1 rows in").replace("1 ", f"{count} ", 1)
        return replace(self, description=described) if count > 1 else self

    def assign(self, frame: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
        if self.kind == "time":
            times = frame[self.key].to_numpy()
            return np.where(np.isnan(times), 0, np.searchsorted(self.edges, times, side="right"))
        if self.groups is not None:
            # Groups are listed largest first, and dealt from the last fold down: fold 0 never gets the largest.
            inputs = FrameInputs(frame)
            ranks = inputs.lookup(self.key, self.groups)
            return self.folds - 1 - np.where(ranks < 0, inputs.hash(self.key), ranks) % self.folds
        # Each run of `folds` rows with neighbouring labels gives one row to each fold.
        labels, runs = frame[LABEL].to_numpy(), -(-frame.height // self.folds)
        classes = labels.clip(0, 2**15).astype(np.uint16)
        order = np.argsort(classes, kind="stable") if (classes == labels).all() else frame[LABEL].arg_sort().to_numpy()
        shuffles = rng.permuted(np.tile(np.arange(self.folds, dtype=np.int16), (min(runs, 1024), 1)), axis=1)
        folds = np.empty(frame.height, np.int16)
        folds[order] = shuffles[rng.integers(len(shuffles), size=runs)].ravel()[: frame.height] if runs else 0
        return folds


def at_random(folds: int) -> Split:
    return Split("random", f"1 row in {folds}, stratified at random", folds)


def by_time(field: Field, summary: Summary) -> Split:
    times = np.sort(summary.values(field.key))
    later = times[times > times[0]] if len(times) else times
    if not len(later):
        raise BroadloomError(f"Column {field.name!r} has only one time, so it cannot split the rows. Choose another.")
    edges = np.unique(np.maximum(times[np.arange(1, FOLDS) * len(times) // FOLDS], later[0]))
    start = (
        str(np.datetime64(int(edges[-1]), "s")).removesuffix("T00:00:00")
        if field.kind == "date"
        else f"{edges[-1]:.15g}"
    )
    return Split(
        "time", f"the latest rows by {field.name}, from {start}", len(edges) + 1, field.key, tuple(edges.tolist())
    )


def by_group(field: Field, summary: Summary, seed: int) -> Split:
    if field.kind != "category" or (counts := summary.counts(field.key)).height < 2:
        raise BroadloomError(f"Column {field.name!r} does not put the rows in two or more groups. Choose another.")
    order = np.lexsort((np.random.default_rng(seed).random(counts.height), -counts["count"].to_numpy().astype(int)))
    folds, groups = min(FOLDS, counts.height), Values(tuple(counts["value"].gather(order)))
    return Split("group", f"the rows of 1 in {folds} values of {field.name}", folds, field.key, groups=groups)


def ordering_date(summary: Summary, head: pl.DataFrame) -> Field | None:
    """The date that the rows come in order of, overall or within each entity. `head` holds the first rows."""
    entities = [f.key for f in summary.schema.fields if f.kind in ("category", "number")][:64]
    for field in (field for field in summary.schema.fields if field.kind == "date" and field.inferred):
        times = summary.values(field.key)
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
