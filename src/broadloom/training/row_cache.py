"""Encoded training rows, dealt at random into slabs that lie in memory or on disk.

Every slab is a uniform sample of the table, so shuffling within slabs shuffles well however the file was sorted.
"""

import math
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from broadloom.arrays import map_params
from broadloom.errors import BroadloomError
from broadloom.host.threads import prefetch_map
from broadloom.training.encoded_rows import FOLD_AT

_SLAB_ROWS = 131_072


class Page(NamedTuple):
    rows: np.ndarray
    folds: np.ndarray
    number: int


class RowCache:
    def __init__(
        self, batches: Iterable[np.ndarray], rows: int, width: int, folds: int, memory: int, seed: int, pages: int = 0
    ) -> None:
        """Take in about `rows` rows. If `memory` is short they go to a nameless file, which ends with the process."""
        size = rows * width * 4
        count = pages or self.slabs_for(rows, width, memory)
        self.counts = np.zeros((count, folds + 1), np.int64)
        """The rows of each slab in each fold."""
        self._width, self._lock, self._file = width, threading.Lock(), None
        self._room = -(-rows // count)
        """The most rows that a slab has. Each has a stretch of this length in the file or in the array."""
        try:
            if 3 * size > memory:
                self._file = tempfile.TemporaryFile(prefix="broadloom-", buffering=0)  # noqa: SIM115
            else:
                self._array = np.empty((count, self._room, width), np.int32)
            self._deal(batches, rows, np.random.default_rng(seed))
        except OSError as error:
            self.close()
            raise BroadloomError(
                f"Cannot cache the encoded rows ({size / 1e6:,.0f} MB) in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or point TMPDIR at a larger disk."
            ) from error
        heights = [] if self._file else self.counts.sum(axis=1).tolist()
        self._kept = [_slab(self._array[number, :height], number) for number, height in enumerate(heights)]

    @staticmethod
    def slabs_for(rows: int, width: int, memory: int, slab_rows: int = _SLAB_ROWS) -> int:
        return max(1, min(math.ceil(rows / slab_rows), 256), math.ceil(32 * rows * width / memory))

    def _deal(self, batches: Iterable[np.ndarray], rows: int, rng: np.random.Generator) -> None:
        """Deal each batch's rows in a random order, like cards, going on where the last batch ended."""
        count, dealt = len(self.counts), 0
        for batch in batches:
            if dealt + len(batch) > rows:
                raise BroadloomError("The training data changed while it was read. Train again once it is complete.")
            order = rng.permutation(len(batch)) if count > 1 else np.arange(len(batch))
            for i in range(min(count, len(batch))):
                (start, number), chosen = divmod(dealt + i, count), order[i::count]
                place = None if self._file else self._array[number, start : start + len(chosen)]
                piece = batch.take(chosen, axis=0, out=place, mode="clip")
                self.counts[number] += np.bincount(piece[:, FOLD_AT], minlength=self.counts.shape[1])
                if self._file:
                    self._file.seek((number * self._room + start) * self._width * 4)
                    left = piece.data.cast("B")
                    while left:
                        left = left[self._file.write(left) :]
            dealt += len(batch)

    def page(self, number: int) -> Page:
        if not self._file:
            return self._kept[number]
        rows = np.empty((self.counts[number].sum(), self._width), np.int32)
        with self._lock:
            self._file.seek(number * self._room * self._width * 4)
            left = rows.reshape(-1).data.cast("B") if len(rows) else b""
            while left:
                left = left[self._file.readinto(left) :]
        return _slab(rows, number)

    def pages(self, numbers: Iterable[int] | None = None) -> Iterator[Page]:
        """The slabs asked for, or all. From disk, the next is read while the caller works."""
        numbers = range(len(self.counts)) if numbers is None else numbers
        return prefetch_map(self.page, numbers, 1) if self._file else map(self.page, numbers)

    def rows_of(self, fold: int, most: int, others: bool = False) -> np.ndarray:
        """A uniform sample of at most so many rows of a fold, or of all the other folds."""
        found = []
        for page in self.pages():
            chosen = np.flatnonzero((page.folds == fold) != others)
            if len(chosen) > most:
                chosen = chosen[np.arange(most) * len(chosen) // most]
            found.append(page.rows.take(chosen, axis=0))
            if not (most := most - len(chosen)):
                break
        return np.concatenate(found)

    def total(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum over all slabs of `function(slab, *args)`, which gives an array or a dictionary of them."""
        return add_up(function(page, *args) for page in self.pages())

    def close(self) -> None:
        if self._file:
            self._file.close()


def _slab(rows: np.ndarray, number: int) -> Page:
    return Page(rows, rows[:, FOLD_AT].copy(), number)


def add_up(terms: Iterable[Any]) -> Any:
    return reduce(lambda total, term: map_params(np.add, total, term), terms)
