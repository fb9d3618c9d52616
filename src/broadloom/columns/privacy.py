"""The minimum count: nothing in a model may come from fewer than `min_count` distinct training rows."""

from collections.abc import Iterable

import numpy as np

from broadloom.columns.base import Categorical
from broadloom.columns.categorical import Bucketized, Vocabulary
from broadloom.columns.crosses import Weighted
from broadloom.columns.lookups import FusedLookup

_PIECE_VALUES = 100_000
"""Most cells fill up within the first pieces, and the rows of later ones then cost a single look-up."""


class DistinctRows:
    """Counts the distinct rows in each of many cells, up to `most`, by remembering that many row ids for each."""

    def __init__(self, cells: int, most: int) -> None:
        self.most = most
        self.counts = np.zeros(cells, np.min_scalar_type(most))
        self._row_ids = np.zeros((most, cells), np.int32)

    def add(self, cells: np.ndarray, copy_ids: np.ndarray) -> None:
        """Count rows with these int32 ids (rows,), each in its cells (rows, slots)."""
        step = max(1, _PIECE_VALUES // cells.shape[1])
        for start in range(0, len(cells), step):
            piece = cells[start : start + step].ravel()
            uses = np.flatnonzero(self.counts.take(piece, mode="clip") < self.most)
            self._add_uses(piece[uses], copy_ids[start + uses // cells.shape[1]])

    def _add_uses(self, cells: np.ndarray, copy_ids: np.ndarray) -> None:
        for place, remembered in enumerate(self._row_ids):
            # Each cell whose next free place is this one takes any of its new rows.
            free = self.counts[cells] == place
            remembered[cells[free]] = copy_ids[free]
            self.counts[cells[free]] = place + 1
            new = remembered[cells] != copy_ids
            cells, copy_ids = cells[new], copy_ids[new]

    @staticmethod
    def merged(counters: Iterable["DistinctRows"]) -> "DistinctRows":
        """The counter of all the rows that some counters have met. It is the first of them, extended."""
        first, *others = counters
        for other in others:
            for place, remembered in enumerate(other._row_ids):
                cells = np.flatnonzero(other.counts > place)
                first.add(cells[:, None], remembered[cells])
        return first


def guarded_ids(group: FusedLookup) -> np.ndarray:
    """Marks the rows of a group's trained table that may only learn from enough distinct rows.

    Those are all but the ones that were counted when their column was fitted, and the unknown id, which pools many.
    """
    guarded = np.zeros(group.rows, bool)
    for column, start in group.spans.values():
        guarded[start:][_uncounted_ids(column.source)] = True
    return guarded


def _uncounted_ids(column: Categorical) -> slice:
    if isinstance(column, Weighted):
        return _uncounted_ids(column.source)
    if isinstance(column, Vocabulary):
        return slice(1, 1 + column.oov_buckets) if column.oov_buckets > 1 else slice(0)
    if isinstance(column, Bucketized) and column.quantiles:
        return slice(0)
    return slice(2 if column.unknown else int(column.multi), column.size)
