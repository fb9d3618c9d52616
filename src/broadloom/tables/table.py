"""Rows from any source, as raw cells."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from broadloom.errors import BroadloomError, suggest
from broadloom.tables.io.fragment import BATCH_BYTES, Annotation, Batch, Fragment
from broadloom.tables.io.frames import FrameFragment
from broadloom.tables.names import Names
from broadloom.tables.parse import series
from broadloom.tables.reservoir import Reservoir
from broadloom.tables.schema import Layout


@dataclass(frozen=True, eq=False)
class Table:
    """Rows that can be read any number of times. `open_table` makes one."""

    parts: tuple[Fragment, ...]
    """Its files, ranges of files or frames, in order."""
    layout: Layout
    paths: tuple[Path, ...] = ()
    typed: bool = True
    """The source tells numbers from text. Otherwise `1` is a number, even though it arrives as text."""
    independent_rows: bool = False
    """The rows were handed over one by one, as in a request, so each must mean what it would alone."""
    between_batches: Callable[[], None] | None = None
    """Called before each batch of a part but its first. It may raise an error to end a reading that takes too long."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def origin(self) -> str:
        """What messages call this table."""
        if len(self.paths) > 1:
            return f"{self.paths[0]} (and {len(self.paths) - 1} more)"
        return self.parts[0].origin if self.parts else "the table"

    @property
    def estimated_bytes(self) -> int:
        """Roughly the memory that the cells take once they are read."""
        return sum(part.size * part.expansion for part in self.parts)

    @cached_property
    def annotations(self) -> Mapping[str, Annotation]:
        """What the source says of some columns, beyond their values."""
        return {name: annotation for part in self.parts for name, annotation in part.annotations.items()}

    @property
    def quiet(self) -> "Table":
        """The same rows without notices about lines that are set aside, for a second pass."""
        return dataclasses.replace(self, parts=tuple(dataclasses.replace(part, quiet=True) for part in self.parts))

    @cached_property
    def _names(self) -> Names:
        return Names(self.names)

    def has(self, name: str) -> bool:
        """Whether there is a column of this name, in any spelling."""
        return self._names.find(name) is not None

    def find(self, name: str) -> str:
        """This table's spelling of a column's name."""
        return _find(self._names, name, self.names, self.origin)

    def batches(
        self, names: Sequence[str], numbers: Collection[str] = (), batch_bytes: int = BATCH_BYTES
    ) -> Iterator[Batch]:
        """Yield the raw cells of some columns, in row order.

        Args:
            names: The columns, in any spelling. The batches have them under these.
            numbers: Those that may come as floats even if they are stored as text.
            batch_bytes: Roughly how much to read at a time.
        """
        for part in self.parts:
            for number, batch in enumerate(_batches(part, names, numbers, batch_bytes)):
                if number and self.between_batches:
                    self.between_batches()
                yield batch

    def sample(self, n: int, seed: int = 0) -> "Table":
        """Choose `n` rows at random, in their order, holding about one batch more than that at a time."""
        reservoir = Reservoir(n, seed)
        for batch in self.batches(self.names):
            reservoir.add(batch)
        rows = reservoir.rows()
        if rows is None:
            return self
        origin = f"the sample of {self.origin}"
        part = FrameFragment.of(rows.columns, origin, annotations=self.annotations, separator=self.parts[0].separator)
        return dataclasses.replace(self, parts=(part,))

    def shares(self, n: int) -> list["Table"]:
        """Cut into `n` consecutive tables of about equal size. Some are empty if a gzipped file cannot be cut."""
        total = max(1, sum(part.size for part in self.parts))
        groups: list[list[Fragment]] = [[] for _ in range(n)]
        done = 0
        for part in self.parts:
            for piece in part.split(max(1, round(n * part.size / total))):
                middle = done + piece.size // 2
                groups[min(n - 1, middle * n // total)].append(piece)
                done += piece.size
        return [dataclasses.replace(self, parts=tuple(group)) for group in groups]

    def fingerprint(self) -> str:
        """A hash of the contents, which does not depend on where the files are."""
        import mmh3

        digest = mmh3.mmh3_x64_128(repr(self.names).encode())
        for part in self.parts:
            if part.constants:
                digest.update(repr(part.constants).encode())
            for chunk in part.content():
                digest.update(chunk)
        return digest.digest().hex()


def _batches(part: Fragment, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
    available = [*part.names, *part.constants]
    known = Names(available)
    own = {name: _find(known, name, available, part.origin) for name in names}
    stored = [name for name in dict.fromkeys(own.values()) if name not in part.constants]
    as_text = {own[name] for name in names if name not in numbers}
    for batch in part.batches(stored, set(stored) - as_text, batch_bytes):
        columns = {
            name: _repeated(part.constants[spelt], batch.height) if spelt in part.constants else batch.columns[spelt]
            for name, spelt in own.items()
        }
        batch = dataclasses.replace(batch, columns=columns)
        yield dataclasses.replace(batch, tidy=False) if part.constants else batch


def _repeated(value: str | int | None, height: int) -> pl.Series:
    return series.nulls(height) if value is None else pl.Series([value]).new_from_index(0, height)


def _find(known: Names, name: str, names: Sequence[str], origin: str) -> str:
    found = known.find(name)
    if found is None:
        advice = suggest(name, names) if names else "It has no columns at all."
        raise BroadloomError(f"There is no column {name!r} in {origin}. {advice}")
    return found
