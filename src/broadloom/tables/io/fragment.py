"""A fragment is one file, one range of a file or one frame. Fragments yield batches of raw cells."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import ClassVar, Literal, Self, TypeVar

import numpy as np
import polars as pl

from broadloom.host.threads import prefetch_map
from broadloom.tables.parse import series

BATCH_BYTES = 16 << 20
"""How much is read at a time by default: enough to keep Polars' threads busy."""

Annotation = Literal["category", "ordered category", "percent", "index"]
"""What a container says of a column, beyond the values in it."""

Constant = str | int | None
"""The one value of a column that a file does not store."""

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. Every series is unnamed, since Polars would read a name such as `*` as a pattern."""

    columns: Mapping[str, pl.Series]
    height: int
    """The number of rows."""
    place: Callable[[int], str]
    """Given a row's position in the batch, says where it came from, such as "a.csv, line 7"."""

    # What a reader has already found out, so that casting need not.
    lengths_checked: bool = False
    """No cell is past the limit on length."""
    is_trimmed_ascii: bool = False
    """Text cells are ASCII without padding."""
    has_points: bool = True
    """Some cell may contain a `.`."""
    canonical: frozenset[str] | None = None
    """The keys of the category fields whose cells are in their canonical forms, if that has been checked."""

    def take(self, rows: np.ndarray) -> "Batch":
        """A copy of some rows, which does not keep this batch's buffers alive."""
        columns = {name: detached(column.gather(rows)) for name, column in self.columns.items()}
        return Batch(columns, len(rows), lambda row: f"sampled row {row + 1}")


def detached(column: pl.Series) -> pl.Series:
    """A column that does not keep the buffers alive from which its strings were gathered.

    Gathered strings are views into those buffers. Appending the empty string makes Polars copy them.
    """
    return column + "" if column.dtype == pl.String else column


def concat_batches(batches: Sequence[Batch]) -> Batch:
    """Put batches end to end."""
    if len(batches) == 1:
        return batches[0]
    starts = np.cumsum([0, *(batch.height for batch in batches)])
    places = [batch.place for batch in batches]

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return places[index](row - int(starts[index]))

    return Batch(
        {name: series.concat(batch.columns[name] for batch in batches) for name in batches[0].columns},
        int(starts[-1]),
        place,
        lengths_checked=all(batch.lengths_checked for batch in batches),
        is_trimmed_ascii=all(batch.is_trimmed_ascii for batch in batches),
        has_points=any(batch.has_points for batch in batches),
    )


def numbered(origin: str, unit: str, numbers: Sequence[int] | np.ndarray) -> Callable[[int], str]:
    """A `Batch.place` that gives each row's number among `numbers`, such as "a.csv, line 7"."""
    return lambda row: f"{origin}, {unit} {numbers[row]}"


def prefetched(items: Iterator[_Item]) -> Iterator[_Item]:
    """The same items, which must not be None. A thread fetches the next while the caller works on this one."""
    for item in prefetch_map(lambda source: next(source, None), repeat(items), workers=1):
        if item is None:
            return
        yield item


def even_ranges(start: int, stop: int, count: int) -> list[tuple[int, int]]:
    """Cut a range into `count` consecutive ones of about equal length, each as its start and stop."""
    bounds = [start + (stop - start) * index // count for index in range(count + 1)]
    return list(pairwise(bounds))


@dataclass(frozen=True, eq=False, kw_only=True)
class Fragment(ABC):
    """Rows in one format. It can be pickled, so that a cluster's workers can read it."""

    origin: str
    """What messages call it."""
    names: tuple[str, ...]
    """The columns that it stores."""
    constants: Mapping[str, Constant] = dataclasses.field(default_factory=dict)
    """Further columns, each with one value: those of partition folders, and None for those that it omits."""
    annotations: Mapping[str, Annotation] = dataclasses.field(default_factory=dict)
    separator: str = ""
    """The character between cells, in a format that has one."""
    quiet: bool = False
    """It gives no notice of the lines that it sets aside."""

    typed: ClassVar[bool] = True
    """The format tells whole numbers from other numbers and from text."""
    expansion: ClassVar[int] = 1
    """Roughly how many times its `size` the cells take in memory."""

    @property
    def all_names(self) -> tuple[str, ...]:
        """The columns that it stores, and then its constants."""
        return tuple(dict.fromkeys([*self.names, *self.constants]))

    @property
    @abstractmethod
    def size(self) -> int:
        """Roughly its uncompressed bytes."""

    @abstractmethod
    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        """Yield some of the stored columns. Those in `numbers` may come as floats even if they are stored as text."""

    @abstractmethod
    def content(self) -> Iterator[bytes]:
        """Bytes that change if and only if its rows do."""

    def split(self, count: int) -> Sequence[Self]:
        """Cut into about `count` consecutive fragments, or fewer if the format does not allow it."""
        return [self]

    def stretches(self, count: int) -> Sequence[Self]:
        """A cheap sample: short ranges from `count` evenly spaced places and from the end.

        A fragment that cannot skip rows, or is too small for that to pay, gives itself.
        """
        return [self]
