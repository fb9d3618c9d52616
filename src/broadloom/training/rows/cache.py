"""The row cache: encoded training rows, spread at random over pages that lie in memory or on disk.

Every page is a uniform sample of the table, so shuffling within pages shuffles well however the file was sorted.
"""

import math
import tempfile
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from broadloom.errors import BroadloomError
from broadloom.host.threads import prefetch_map
from broadloom.training.rows.encoding import FOLD_AT

_BYTES_PER_VALUE = 4
_PAGE_ROWS = 131_072
"""A page of this many rows is shuffled within the processor's cache."""
_MOST_PAGES = 256
"""Unless memory is short. Each batch is cut into a piece for every page, and small pieces are slow to write."""
_PAGES_PER_MEMORY = 8
"""A page takes at most an eighth of the memory: two are in use at once, beside the batches that are cut from them."""
_COPIES_IN_MEMORY = 3
"""The rows stay in memory if that has room for them three times over, which leaves enough for typing and training."""


class Page(NamedTuple):
    rows: np.ndarray
    """(rows, width)"""
    folds: np.ndarray
    """(rows,): a contiguous copy of that column."""
    number: int

    @classmethod
    def of(cls, rows: np.ndarray, number: int) -> "Page":
        return cls(rows, rows[:, FOLD_AT].copy(), number)


def page_count(rows: int, width: int, memory: int, page_rows: int = _PAGE_ROWS) -> int:
    """How many pages so many rows of this width need, within `memory` bytes."""
    by_rows = min(math.ceil(rows / page_rows), _MOST_PAGES)
    by_memory = math.ceil(_PAGES_PER_MEMORY * _BYTES_PER_VALUE * rows * width / memory)
    return max(1, by_rows, by_memory)


class RowCache:
    """Takes in all rows at once. If memory is short they go to a nameless file, which ends with the process.

    Args:
        batches: Matrices (rows, width).
        rows: How many rows they have at most.
        width: How many values a row has.
        folds: How many folds there are.
        memory: The bytes that rows may take.
        seed: For spreading the rows.
        pages: How many pages to make. By default, `page_count`.
    """

    def __init__(
        self, batches: Iterable[np.ndarray], rows: int, width: int, folds: int, memory: int, seed: int, pages: int = 0
    ) -> None:
        pages = pages or page_count(rows, width, memory)
        size = rows * width * _BYTES_PER_VALUE
        self.counts = np.zeros((pages, folds + 1), np.int64)
        """The rows of each page in each fold."""
        self._width = width
        self._page_capacity = math.ceil(rows / pages)
        """Each page has room for this many rows, in the file or in the array."""
        self._file_lock = threading.Lock()
        self._file = None
        try:
            if _COPIES_IN_MEMORY * size > memory:
                self._file = tempfile.TemporaryFile(prefix="broadloom-", buffering=0)  # noqa: SIM115
            else:
                self._array = np.empty((pages, self._page_capacity, width), np.int32)
            self._fill(batches, rows, np.random.default_rng(seed))
        except OSError as error:
            self.close()
            raise BroadloomError(
                f"Cannot cache the encoded rows ({size / 1e6:,.0f} MB) in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or point TMPDIR at a larger disk."
            ) from error
        heights = [] if self._file else self.counts.sum(axis=1).tolist()
        self._in_memory = [Page.of(self._array[number, :height], number) for number, height in enumerate(heights)]

    def page(self, number: int) -> Page:
        return Page.of(self._read(number), number) if self._file else self._in_memory[number]

    def pages(self, numbers: Iterable[int] | None = None) -> Iterator[Page]:
        """The pages asked for, or all. From disk, the next is read while the caller works."""
        numbers = range(len(self.counts)) if numbers is None else numbers
        return prefetch_map(self.page, numbers, 1) if self._file else map(self.page, numbers)

    def sample(self, is_wanted_fold: np.ndarray, most: int) -> np.ndarray:
        """A uniform sample of at most so many rows from the folds that `is_wanted_fold` (folds + 1,) marks."""
        found = []
        for page in self.pages():
            chosen = np.flatnonzero(is_wanted_fold[page.folds])
            if len(chosen) > most:
                chosen = chosen[np.arange(most) * len(chosen) // most]
            found.append(page.rows.take(chosen, axis=0))
            most -= len(chosen)
            if not most:
                break
        return np.concatenate(found)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _fill(self, batches: Iterable[np.ndarray], rows: int, rng: np.random.Generator) -> None:
        """Shuffle each batch and give its rows to the pages in turn, going on where the last batch ended."""
        pages = len(self.counts)
        stored = 0
        for batch in batches:
            if stored + len(batch) > rows:
                raise BroadloomError("The training data changed while it was read. Train again once it is complete.")
            order = rng.permutation(len(batch)) if pages > 1 else np.arange(len(batch))
            for turn in range(min(pages, len(batch))):
                first_free_row, number = divmod(stored + turn, pages)
                self._store(batch, order[turn::pages], number, first_free_row)
            stored += len(batch)

    def _store(self, batch: np.ndarray, chosen: np.ndarray, number: int, start: int) -> None:
        """Put the chosen rows of a batch into a page, from its row `start`."""
        destination = None if self._file else self._array[number, start : start + len(chosen)]
        piece = batch.take(chosen, axis=0, out=destination, mode="clip")  # with "raise", NumPy would buffer the output
        self.counts[number] += np.bincount(piece[:, FOLD_AT], minlength=self.counts.shape[1])
        if self._file:
            self._file.seek(self._file_offset(number, start))
            unwritten = piece.data.cast("B")
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]

    def _read(self, number: int) -> np.ndarray:
        assert self._file is not None
        rows = np.empty((self.counts[number].sum(), self._width), np.int32)
        with self._file_lock:
            self._file.seek(self._file_offset(number, 0))
            unread = rows.reshape(-1).data.cast("B") if len(rows) else b""
            while unread:
                unread = unread[self._file.readinto(unread) :]
        return rows

    def _file_offset(self, number: int, row: int) -> int:
        return (number * self._page_capacity + row) * self._width * _BYTES_PER_VALUE
