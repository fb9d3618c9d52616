"""Reservoir sampling: a uniform sample of a stream of rows, in bounded memory."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from broadloom.tables.io.fragment import Batch, concat_batches, detached

Rows = TypeVar("Rows", Batch, pl.DataFrame)

_SLACK = 1.5
"""Dropping rows copies the others, so it waits until there are this many times too many."""


class Reservoir(Generic[Rows]):
    """Gives each row a random key, and keeps the `size` rows with the lowest keys, in their order.

    Args:
        size: The most rows to keep.
        seed: A seed or a generator for the keys. Reservoirs that will be merged need different ones.

    Example:
        >>> reservoir = Reservoir(3, seed=0)
        >>> for start in (0, 10):
        ...     reservoir.add(pl.DataFrame({"x": range(start, start + 10)}))
        >>> reservoir.rows().height, reservoir.rows_seen
        (3, 20)
    """

    def __init__(self, size: int, seed: int | np.random.Generator) -> None:
        self.rows_seen = 0
        self._size = size
        self._generator = np.random.default_rng(seed)
        self._pieces: list[Rows] = []
        self._keys: list[np.ndarray] = []
        self._threshold = 1.0
        """No row with a higher key can be in the sample."""

    def add(self, rows: Rows, among: np.ndarray | None = None) -> None:
        """Offer the next rows of the stream, or only those at the rising positions `among`."""
        positions = np.arange(rows.height) if among is None else among
        keys = self._generator.random(len(positions))
        is_entering = keys < self._threshold
        if len(keys) > self._size:
            is_entering &= keys < np.partition(keys, self._size)[self._size]
        self.rows_seen += len(keys)
        self._hold(_take(rows, positions[is_entering]), keys[is_entering])

    def add_keyed(self, rows: Rows, keys: np.ndarray) -> None:
        """Offer rows that have their keys already: the `rows()` and `keys()` of another reservoir."""
        self.rows_seen += len(keys)
        self._hold(rows, keys)

    def merge(self, later: "Reservoir[Rows]") -> None:
        """Take in the sample of another stream, as if its rows had come after these."""
        self.rows_seen += later.rows_seen
        for piece, keys in zip(later._pieces, later._keys, strict=True):
            self._hold(piece, keys)

    def rows(self) -> Rows | None:
        """The sample so far, or None before the first rows."""
        self._shrink_to_size()
        return _concat(self._pieces) if self._pieces else None

    def keys(self) -> np.ndarray:
        """The key of each row of the sample so far."""
        self._shrink_to_size()
        return np.concatenate([np.zeros(0), *self._keys])

    def _shrink_to_size(self) -> None:
        if self._rows_held > self._size:
            self._drop_highest_keys()

    @property
    def _rows_held(self) -> int:
        return sum(map(len, self._keys))

    def _hold(self, piece: Rows, keys: np.ndarray) -> None:
        self._pieces.append(piece)
        self._keys.append(keys)
        if self._rows_held > _SLACK * self._size:
            self._drop_highest_keys()

    def _drop_highest_keys(self) -> None:
        keys = np.concatenate(self._keys)
        kept = np.sort(np.argpartition(keys, self._size)[: self._size])
        self._pieces = [_take(_concat(self._pieces), kept)]
        self._keys = [keys[kept]]
        self._threshold = keys[kept].max(initial=0)


def _take(rows: Rows, positions: np.ndarray) -> Rows:
    """Some of the rows, without keeping the buffers of the others alive."""
    if isinstance(rows, Batch):
        return rows.take(positions)
    if len(positions) == rows.height:
        return rows
    return pl.DataFrame([detached(column) for column in rows[positions].iter_columns()])


def _concat(pieces: Sequence[Rows]) -> Rows:
    if isinstance(pieces[0], Batch):
        return concat_batches(pieces)
    return pl.concat(pieces, rechunk=len(pieces) > 1)
