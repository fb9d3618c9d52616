"""`Inputs`: how feature columns read typed cells, whatever holds those.

A column's arithmetic is written once, against the Array API. That has no strings and no search, so those few
operations are methods here, with a version for a Polars frame and one for a few Python rows. `one_row` has a version
for a single row, and `deploy.onnx` one that builds a graph.
"""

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
from broadloom.tables.schema import split_key

MISSING = -1
"""What `Inputs.lookup` and `Inputs.hash` give for a missing value, and for padding."""
UNKNOWN = -2
"""What `Inputs.lookup` gives for a value that the vocabulary lacks."""
PIECE_CELLS = 500_000
"""So many cells are encoded at once, which bounds the memory that their encoding and their outputs take."""

_AMORTISING_ROWS = 2048
"""Each column costs some calls a slice. With this many rows, those take little time beside the work."""
_FEWEST_SLICE_ROWS = 64
"""No slice is cut smaller, however wide its rows."""
_MOST_SLICE_ROWS = 65_536
"""Larger slices are no quicker, and their arrays leave the cache."""
_PADDING_ALLOWANCE = 2
"""A slice is cut again if its padded lists alone take this many times the values that it is meant to have."""
_PIECES_OF_A_PADDED_SLICE = 4
"""Then only the pieces with the longest lists are cut further."""


def holds_lists(key: str) -> bool:
    """Whether the cells of the field with this key are lists: of values, or of a text's words."""
    return key.startswith(("list:", "text:"))


@stored("Values")
@dataclass(frozen=True, eq=False)
class Values:
    """Distinct texts in a fixed order, such as a vocabulary."""

    items: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def positions(self) -> dict[str | None, int]:
        """The position of each text, and `MISSING` for None."""
        return {None: MISSING} | dict(zip(self.items, range(len(self.items)), strict=True))

    def find(self, cells: pl.Series) -> pl.Series:
        """The position of each text, or null."""
        return cells.to_frame("cell").select(self._finder).to_series()

    @cached_property
    def _finder(self) -> pl.Expr:
        """Made once: for each cast that names an `Enum`, Polars goes through all of its values."""
        enum = pl.Enum(pl.Series(self.items, dtype=pl.String))
        return pl.first().cast(enum, strict=False).to_physical()

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (self.items,)  # a worker needs none of the caches


class Inputs(ABC):
    """The cells of some rows, by the key of their field.

    Results have the shape (rows,). For lists and texts it is (rows, longest), padded with missing values.

    Attributes:
        xp: The Array API namespace of the results.
        unseen: By field, how many of the values that were looked up are in none of its vocabularies.
        cached_ids: The results of `Categorical.ids`, by the `id` of the column.
    """

    xp: Any = np

    def __init__(self) -> None:
        self.unseen: Counter[str] = Counter()
        self.cached_ids: dict[int, Array] = {}

    @abstractmethod
    def numbers(self, key: str) -> Array:
        """float64, with NaN for missing values."""

    @abstractmethod
    def lookup(self, key: str, values: Values, first: int = 0, missing: int = MISSING, unknown: int = UNKNOWN) -> Array:
        """The int64 position of each cell in a vocabulary.

        Args:
            key: The field.
            values: The vocabulary.
            first: The result for its first value.
            missing: The result for a missing value.
            unknown: The result for a value that it lacks.
        """

    @abstractmethod
    def hash(self, key: str) -> Array:
        """int64 holding the unsigned MurmurHash3 (x86, 32 bits, seed 0) of the UTF-8 text, or `MISSING`."""

    def hash_buckets(self, key: str, buckets: int) -> Array:
        """1 + the hash modulo `buckets`, or 0 for a missing value."""
        hashes = self.hash(key)
        return self.xp.where(hashes == MISSING, 0, 1 + hashes % buckets)

    def bucket(self, edges: np.ndarray, x: Array, missing: int) -> Array:
        """How many of the rising `edges`, of which the first is -inf, are at most x. NaN gives `missing`."""
        ids: Array = edges.searchsorted(x, "right")
        ids[np.isnan(x)] = missing
        return ids

    def find(self, known: np.ndarray, x: Array) -> Array:
        """The positions of x among the rising integers `known`, or 0 where they lack it."""
        positions = known.searchsorted(x, "right") - 1
        return np.where(known[positions] == x, positions, 0)

    def flatten(self, x: Array) -> Array:
        """All the axes after the rows as one."""
        return x.reshape(len(x), -1)

    def stack(self, vectors: Sequence[Array], dtype: Any) -> Array:
        """Vectors as the columns of a matrix."""
        if self.xp is np:
            return np.array(vectors, dtype).T
        return self.xp.astype(self.xp.stack(vectors, axis=1), dtype)

    def _count_unseen(self, key: str, count: int) -> None:
        """A value is unseen if even the field's fullest vocabulary lacks it."""
        self.unseen[key] = min(count, self.unseen.get(key, count))


class FrameInputs(Inputs):
    """Typed rows in a Polars frame."""

    def __init__(self, frame: pl.DataFrame) -> None:
        super().__init__()
        self._frame = frame

    def numbers(self, key: str) -> np.ndarray:
        if not holds_lists(key):
            return self._frame[key].to_numpy()
        try:
            return self._map_values(key, lambda cells: cells.cast(pl.Float64).to_numpy(), padding=np.nan)
        except pl.exceptions.InvalidOperationError as error:
            raise _not_numbers(key) from error

    def lookup(self, key: str, values: Values, first: int = 0, missing: int = MISSING, unknown: int = UNKNOWN) -> Array:
        def ids_of(cells: pl.Series) -> np.ndarray:
            positions = values.find(cells).cast(pl.Int64)
            self._count_unseen(key, positions.null_count() - cells.null_count())
            if positions.has_nulls():
                positions = positions.fill_null(unknown - first)
            ids = positions.to_numpy() + first
            return np.where(cells.is_null().to_numpy(), missing, ids) if cells.has_nulls() else ids

        return self._map_values(key, ids_of, padding=missing)

    def hash(self, key: str) -> np.ndarray:
        def hashes_of(cells: pl.Series) -> np.ndarray:
            return murmur_hashes(cells).cast(pl.Int64).fill_null(MISSING).to_numpy()

        return self._map_values(key, hashes_of, padding=MISSING)

    def hash_buckets(self, key: str, buckets: int) -> np.ndarray:
        def ids_of(cells: pl.Series) -> np.ndarray:
            hashes = murmur_hashes(cells).fill_null(0).to_numpy()
            remainders = hashes - hashes // buckets * buckets  # in uint32, this takes a sixth of the time of %
            ids = (remainders + 1).astype(np.int64)
            return np.where(cells.is_null().to_numpy(), 0, ids) if cells.has_nulls() else ids

        return self._map_values(key, ids_of, padding=0)

    def _map_values(self, key: str, convert: Callable[[pl.Series], np.ndarray], padding: float) -> np.ndarray:
        """Convert a field's values. Those of lists are converted all at once, and then put back into their rows."""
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
            return self._map_values(key, lambda cells: np.array(cells, np.float64), padding=np.nan)
        except ValueError as error:
            raise _not_numbers(key) from error

    def lookup(self, key: str, values: Values, first: int = 0, missing: int = MISSING, unknown: int = UNKNOWN) -> Array:
        def ids_of(cells: list[Any]) -> np.ndarray:
            positions = [values.positions.get(cell, UNKNOWN) for cell in cells]
            self._count_unseen(key, positions.count(UNKNOWN))
            reserved = {MISSING: missing, UNKNOWN: unknown}
            return np.array([first + at if at >= 0 else reserved[at] for at in positions], np.int64)

        return self._map_values(key, ids_of, padding=missing)

    def hash(self, key: str) -> np.ndarray:
        def hashes_of(cells: list[Any]) -> np.ndarray:
            return np.array([MISSING if cell is None else mmh3.hash(cell, signed=False) for cell in cells], np.int64)

        return self._map_values(key, hashes_of, padding=MISSING)

    def _map_values(self, key: str, convert: Callable[[list[Any]], np.ndarray], padding: float) -> np.ndarray:
        cells = self._cells[key]
        if not holds_lists(key):
            return convert(cells)
        values = [value for cell in cells for value in cell]
        return _padded(convert(values), np.array([len(cell) for cell in cells]), padding)


def bounded_slices(frame: pl.DataFrame, values: int, width: int) -> Iterator[pl.DataFrame]:
    """Typed rows in slices that can each be encoded in bounded memory.

    Args:
        frame: The rows.
        values: About how many values a slice may take. A very wide table gets more, instead of ever fewer rows.
        width: How many values a row takes, without its lists. Those are padded to the longest in their slice.
    """
    values = max(values, _AMORTISING_ROWS * frame.width)
    slice_rows = min(max(values // width, _FEWEST_SLICE_ROWS), _MOST_SLICE_ROWS)
    for piece in frame.iter_slices(slice_rows):
        if piece.height > _FEWEST_SLICE_ROWS and _padded_values(piece) > _PADDING_ALLOWANCE * values:
            fewer_rows = piece.height // _PIECES_OF_A_PADDED_SLICE
            yield from bounded_slices(piece, values, width=values // fewer_rows)
        else:
            yield piece


def _padded_values(frame: pl.DataFrame) -> int:
    """How many values the frame's lists take once each is padded to the longest in its column."""
    lists = [column for column in frame.iter_columns() if column.dtype == pl.List]
    return frame.height * sum(int(column.list.len().to_numpy().max()) for column in lists)


def murmur_hashes(cells: pl.Series) -> pl.Series:
    """The unsigned MurmurHash3 of each text, or null."""
    return cells.to_frame("cell").select(_murmur()).to_series()


@cache
def _murmur() -> pl.Expr:
    import polars_hash

    return polars_hash.col("cell").nchash.murmur32(seed=0)


def _padded(values: np.ndarray, lengths: np.ndarray, padding: float) -> np.ndarray:
    """(rows, longest), from the values of all rows end to end and the number in each row."""
    padded = np.full((len(lengths), lengths.max(initial=1)), padding, values.dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = values
    return padded


def _not_numbers(key: str) -> BroadloomError:
    _, name = split_key(key)
    return BroadloomError(f"Column {name!r} holds text where numbers are needed. Clean those cells.")
