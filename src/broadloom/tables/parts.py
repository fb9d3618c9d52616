"""A part is one file, one range of a file or one frame. Parts yield batches of raw cells."""

import dataclasses
import gzip
import io
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise, repeat, takewhile
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.parallel import ahead

BATCH_BYTES = 16 << 20

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. Every series is unnamed, since Polars would read a name such as `*` as a pattern."""

    columns: Mapping[str, pl.Series]
    height: int
    place: Callable[[int], str]
    """Says where a row came from, for messages."""
    measured: bool = False
    """The reader has already held every cell to the limit on length."""
    tidy: bool = False
    """Text cells are known to be ASCII without padding."""
    points: bool = True
    """Some cell may contain a point."""
    canonical: frozenset[str] | None = None
    """The keys of category fields whose cells are spelt as they should be, if that has been checked."""


def prefetched(items: Iterator[T]) -> Iterator[T]:
    """Fetch the next item while the caller works on this one."""
    fetched: Iterator[Any] = ahead(lambda source: next(source, None), repeat(items), 1)
    return takewhile(lambda item: item is not None, fetched)


def numbered(origin: str, unit: str, numbers: Sequence[int] | np.ndarray) -> Callable[[int], str]:
    return lambda row: f"{origin}, {unit} {numbers[row]}"


class Part(Protocol):
    @property
    def origin(self) -> str: ...

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def size(self) -> int:
        """Roughly the bytes that the cells take, unpacked."""

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        """Yield the named columns. Those in `numbers` may come as floats even if they are stored as text."""

    def split(self, n: int) -> Sequence["Part"]:
        """Cut into about `n` consecutive parts, or fewer if the format does not allow it."""


@dataclass(frozen=True)
class Stored:
    """The bytes of a file, gzipped or not. Those of a pipe or a converted workbook are held in `content`."""

    path: Path
    content: bytes | None = dataclasses.field(default=None, repr=False)
    packed: bool = False

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") if self.content is None else io.BytesIO(self.content) as stream:
                yield gzip.GzipFile(fileobj=stream) if self.packed else stream  # type: ignore[misc]
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise BroadloomError(f"{self.path} is cut off or damaged ({error}). Copy or export it again.") from error
        except OSError as error:
            raise BroadloomError(f"Cannot read {self.path}: {error.strerror or error}. Check the path.") from error

    def read(self, n: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(n)

    @property
    def size(self) -> int:
        stored = self.path.stat().st_size if self.content is None else len(self.content)
        if not self.packed:
            return stored
        start = dataclasses.replace(self, packed=False).read(1 << 18)
        unpacker = zlib.decompressobj(wbits=31)
        try:
            unpacked = len(unpacker.decompress(start, 1 << 24))
        except zlib.error:
            return stored
        return stored * unpacked // max(1, len(start) - len(unpacker.unconsumed_tail) - len(unpacker.unused_data))


def check_names(names: Sequence[str], origin: str) -> tuple[str, ...]:
    if len(names) > limits.MAX_COLUMNS:
        raise BroadloomError(
            f"{origin} has {len(names):,} columns, and the limit is {limits.MAX_COLUMNS:,}. "
            "Check that rows and columns are not swapped, or select fewer columns."
        )
    seen: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if seen.setdefault(name, position) != position:
            raise BroadloomError(
                f"{origin}: columns {seen[name]} and {position} are both called {name!r}. Rename one of them."
            )
    return tuple(names)


def plain(column: pl.Series) -> pl.Series:
    """Reduce Polars' many types to the few that the rest of the package handles."""
    column = column.alias("")
    if column.dtype in (pl.Categorical, pl.Enum, pl.Null):
        return column.cast(pl.String)
    return column.arr.to_list() if column.dtype == pl.Array else column


def _even_ranges(start: int, stop: int, n: int) -> list[tuple[int, int]]:
    return list(pairwise(start + (stop - start) * i // n for i in range(n + 1)))


@dataclass(frozen=True)
class FramePart:
    """Columns in memory."""

    columns: Mapping[str, pl.Series]
    origin: str = "the table"
    first_row: int = 1

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @property
    def height(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def size(self) -> int:
        return sum(int(column.estimated_size()) for column in self.columns.values())

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        step = max(1, self.height * batch_bytes // max(1, self.size))
        for start in range(0, self.height, step):
            rows = range(self.first_row + start, self.first_row + min(self.height, start + step))
            columns = {name: self.columns[name].slice(start, step) for name in names}
            yield Batch(columns, len(rows), numbered(self.origin, "row", rows))

    def split(self, n: int) -> list["FramePart"]:
        return [
            FramePart({name: c[start:stop] for name, c in self.columns.items()}, self.origin, self.first_row + start)
            for start, stop in _even_ranges(0, self.height, n)
        ]


@dataclass(frozen=True)
class ParquetPart:
    """A range of the rows of a Parquet file."""

    stored: Stored
    names: tuple[str, ...]
    start: int
    stop: int
    row_bytes: int

    @classmethod
    def open(cls, stored: Stored) -> "ParquetPart":
        if stored.packed:
            stored = Stored(stored.path, stored.read())
        with _scanning(stored) as scan:
            names = check_names(scan.collect_schema().names(), str(stored.path))
            height, head = scan.select(pl.len()).collect().item(), scan.head(1000).collect()
        return cls(stored, names, 0, height, max(8 * len(names), int(head.estimated_size()) // max(1, head.height)))

    @property
    def origin(self) -> str:
        return str(self.stored.path)

    @property
    def size(self) -> int:
        return (self.stop - self.start) * self.row_bytes

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        step = max(1, batch_bytes // self.row_bytes)
        positions = {name: position for position, name in enumerate(self.names)}
        for start in range(self.start, self.stop, step):
            height = min(step, self.stop - start)
            with _scanning(self.stored) as scan:  # a scan per batch, so that no mapped pages pile up
                frame = scan.slice(start, height).select(pl.nth([positions[name] for name in names])).collect()
            columns = {name: plain(frame.get_column(name)) for name in names}
            yield Batch(columns, height, numbered(self.origin, "row", range(start + 1, start + height + 1)))

    def split(self, n: int) -> list["ParquetPart"]:
        return [dataclasses.replace(self, start=a, stop=b) for a, b in _even_ranges(self.start, self.stop, n)]


@contextmanager
def _scanning(stored: Stored) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_parquet(stored.content or stored.path.absolute(), glob=False, hive_partitioning=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise BroadloomError(f"{stored.path} is cut off or damaged ({cause}). Copy or export it again.") from error
