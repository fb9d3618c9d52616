"""Typed cells as arrays. Look-up and hash have one version here for frames and one for a few plain rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import mmh3
import numpy as np
import polars as pl

from broadloom.arrays import Array
from broadloom.errors import BroadloomError
from broadloom.storage import stored

BLANK, UNKNOWN = -1, -2
"""What look-up and hash give for a blank (or for padding), and look-up for a value that it lacks."""
_AMORTISING_ROWS = 2048
PIECE_CELLS = 500_000
"""So many cells are encoded at once, which bounds the memory that their encoding and answers take."""


def holds_lists(key: str) -> bool:
    return key.startswith(("list:", "text:"))


@stored("Values")
@dataclass(frozen=True, eq=False)
class Values:
    """Distinct texts in a fixed order."""

    items: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def positions(self) -> dict[str | None, int]:
        return {None: BLANK} | dict(zip(self.items, range(len(self.items)), strict=True))

    @cached_property
    def _finder(self) -> pl.Expr:
        """Made once: for each cast that names an `Enum`, Polars goes through all of its values."""
        return pl.first().cast(pl.Enum(pl.Series(self.items, dtype=pl.String)), strict=False).to_physical()

    def find(self, cells: pl.Series) -> pl.Series:
        """The position of each text, or null."""
        return cells.to_frame("cell").select(self._finder).to_series()

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (self.items,)  # a worker needs none of the caches


class Inputs(ABC):
    """Cells by field key: shape (rows,), or (rows, longest) and padded with blanks for lists and texts."""

    xp: Any = np

    def __init__(self) -> None:
        self.unseen: Counter[str] = Counter()
        """How many values each field had that its vocabulary lacks."""
        self.cached_ids: dict[int, Array] = {}
        """Ids already worked out, by the identity of their column."""

    @abstractmethod
    def numbers(self, key: str) -> Array:
        """float64, NaN for blanks."""

    @abstractmethod
    def lookup(self, key: str, values: Values, first: int = 0, blank: int = BLANK, unknown: int = UNKNOWN) -> Array:
        """int64 positions in `values`, counted from `first`; or `blank`; or `unknown`."""

    @abstractmethod
    def hash(self, key: str) -> Array:
        """int64 holding the unsigned MurmurHash3 (x86, 32 bits, seed 0) of the UTF-8 text, or BLANK."""

    def hash_buckets(self, key: str, buckets: int) -> Array:
        """1 + the hash modulo `buckets`, or 0 for a blank."""
        hashes = self.hash(key)
        return self.xp.where(hashes == BLANK, 0, 1 + hashes % buckets)

    def bucket(self, edges: np.ndarray, x: Array, blank: int) -> Array:
        """How many of the rising `edges`, of which the first is -inf, are at most x; `blank` for NaN."""
        found: Array = edges.searchsorted(x, "right")
        found[np.isnan(x)] = blank
        return found

    def find(self, known: np.ndarray, x: Array) -> Array:
        """The positions of x among the rising integers `known`, or 0 where they lack it."""
        places = known.searchsorted(x, "right") - 1
        return places * (known[places] == x)

    def _count_unseen(self, key: str, count: int) -> None:
        """A value is unseen if even the field's fullest vocabulary lacks it."""
        self.unseen[key] = min(count, self.unseen.get(key, count))

    def flatten(self, x: Array) -> Array:
        """All the axes after the rows as one."""
        return x.reshape(len(x), -1)

    def stack(self, vectors: Sequence[Array], dtype: Any) -> Array:
        """Vectors as the columns of a matrix."""
        return np.array(vectors, dtype).T if self.xp is np else self.xp.astype(self.xp.stack(vectors, axis=1), dtype)


class FrameInputs(Inputs):
    def __init__(self, frame: pl.DataFrame) -> None:
        super().__init__()
        self._frame = frame

    def numbers(self, key: str) -> np.ndarray:
        if not holds_lists(key):
            return self._frame[key].to_numpy()
        try:
            return self._each(key, lambda cells: cells.cast(pl.Float64).to_numpy(), np.nan)
        except pl.exceptions.InvalidOperationError as error:
            raise _not_numbers(key) from error

    def lookup(self, key: str, values: Values, first: int = 0, blank: int = BLANK, unknown: int = UNKNOWN) -> Array:
        def find(cells: pl.Series) -> np.ndarray:
            found = values.find(cells).cast(pl.Int64)
            self._count_unseen(key, found.null_count() - cells.null_count())
            positions = (found.fill_null(unknown - first) if found.has_nulls() else found).to_numpy() + first
            return np.where(cells.is_null().to_numpy(), blank, positions) if cells.has_nulls() else positions

        return self._each(key, find, blank)

    def hash(self, key: str) -> np.ndarray:
        return self._each(key, lambda cells: murmur_hashes(cells).cast(pl.Int64).fill_null(BLANK).to_numpy(), BLANK)

    def hash_buckets(self, key: str, buckets: int) -> np.ndarray:
        def place(cells: pl.Series) -> np.ndarray:
            hashes = murmur_hashes(cells).fill_null(0).to_numpy()
            ids = (hashes - hashes // buckets * buckets + 1).astype(np.int64)  # in uint32, a sixth of the time of %
            return ids * cells.is_not_null().to_numpy() if cells.has_nulls() else ids

        return self._each(key, place, 0)

    def _each(self, key: str, convert: Callable[[pl.Series], np.ndarray], padding: float) -> np.ndarray:
        cells = self._frame[key]
        if not holds_lists(key):
            return convert(cells)
        lengths = cells.list.len().to_numpy()
        return _padded(convert(cells.filter(lengths > 0).explode()), lengths, padding)


class RowInputs(Inputs):
    """Python lists, as `tables.read_rows` gives them: far quicker than Polars for a few rows."""

    def __init__(self, cells: Mapping[str, list[Any]]) -> None:
        super().__init__()
        self._cells = cells

    def numbers(self, key: str) -> np.ndarray:
        try:
            return self._each(key, lambda cells: np.array(cells, np.float64), np.nan)
        except ValueError as error:
            raise _not_numbers(key) from error

    def lookup(self, key: str, values: Values, first: int = 0, blank: int = BLANK, unknown: int = UNKNOWN) -> Array:
        def find(cells: list[Any]) -> np.ndarray:
            found = [values.positions.get(cell, UNKNOWN) for cell in cells]
            self._count_unseen(key, found.count(UNKNOWN))
            return np.array([i + first if i >= 0 else blank if i == BLANK else unknown for i in found], np.int64)

        return self._each(key, find, blank)

    def hash(self, key: str) -> np.ndarray:
        def murmur(cells: list[Any]) -> np.ndarray:
            return np.array([BLANK if cell is None else mmh3.hash(cell, 0, False) for cell in cells], np.int64)

        return self._each(key, murmur, BLANK)

    def _each(self, key: str, convert: Callable[[list[Any]], np.ndarray], padding: float) -> np.ndarray:
        cells = self._cells[key]
        if not holds_lists(key):
            return convert(cells)
        return _padded(convert([item for cell in cells for item in cell]), np.array(list(map(len, cells))), padding)


def bounded_slices(frame: pl.DataFrame, values: int, width: int) -> Iterator[pl.DataFrame]:
    """Slices with about so many values: `width` a row, and the lists, each padded to the longest in its slice.

    Each column costs some calls a slice, so the slices of a wide table get more values instead of ever fewer rows.
    """
    values = max(values, _AMORTISING_ROWS * frame.width)
    for piece in frame.iter_slices(min(max(values // width, 64), 65_536)):
        lengths = (column.list.len().to_numpy().max() for column in piece.iter_columns() if column.dtype == pl.List)
        if piece.height > 64 and piece.height * sum(map(int, lengths)) > 2 * values:
            yield from bounded_slices(piece, values, values // (piece.height // 4))
        else:
            yield piece


def murmur_hashes(cells: pl.Series) -> pl.Series:
    """The unsigned MurmurHash3 of each text, or null."""
    return cells.to_frame("cell").select(_murmur()).to_series()


@cache
def _murmur() -> pl.Expr:
    import polars_hash

    return polars_hash.col("cell").nchash.murmur32(seed=0)


def _padded(items: np.ndarray, lengths: np.ndarray, padding: float) -> np.ndarray:
    padded = np.full((len(lengths), lengths.max(initial=1)), padding, items.dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = items
    return padded


def _not_numbers(key: str) -> BroadloomError:
    return BroadloomError(f"Column {key.partition(':')[2]!r} holds text where numbers are needed. Clean those cells.")
