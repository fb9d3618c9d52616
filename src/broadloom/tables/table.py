"""Rows from any source, as raw cells."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from broadloom.tables.io.fragment import BATCH_BYTES, Annotation, Batch, Constant, Fragment
from broadloom.tables.io.frames import FrameFragment
from broadloom.tables.names import Names
from broadloom.tables.parse import series
from broadloom.tables.reservoir import Reservoir
from broadloom.tables.schema import FileLayout


@dataclass(frozen=True, eq=False)
class Table:
    """Rows from files or from memory, which can be read any number of times.

    `open_table` makes one, and every function that takes data accepts one. Its cells are raw: they are as the source
    holds them, until `load` or `read` casts them as a `Schema` says.

    Example:
        >>> from broadloom import tables
        >>> table = tables.open_table({"Town": ["Oslo", "Bergen", "Oslo"], "area": [50, 80, 65]})
        >>> table.names
        ('Town', 'area')
        >>> schema, frame = tables.load(table, tables.Request())
        >>> frame.height
        3
    """

    fragments: tuple[Fragment, ...]
    """Its files, ranges of files or frames, in order."""
    layout: FileLayout
    """How it is laid out, which a model stores to open later files in the same way."""
    paths: tuple[Path, ...] = ()
    """The files behind it, if any."""
    typed: bool = True
    """The source tells numbers from text. Otherwise `1` is a number, even though it arrives as text."""
    independent_rows: bool = False
    """The rows were handed over one by one, as in a request, so each must mean what it would alone."""
    between_batches: Callable[[], None] | None = None
    """Called before each batch of a fragment but its first. It may raise an error to end a pass that takes too long."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the columns, in order."""
        return self.layout.names

    @property
    def origin(self) -> str:
        """What messages call this table."""
        if len(self.paths) > 1:
            return f"{self.paths[0]} (and {len(self.paths) - 1} more)"
        return self.fragments[0].origin if self.fragments else "the table"

    @property
    def estimated_bytes(self) -> int:
        """Roughly the bytes of memory that the cells take once they are read."""
        return sum(part.size * part.expansion for part in self.fragments)

    @cached_property
    def annotations(self) -> Mapping[str, Annotation]:
        """What the source says of some columns, beyond their values."""
        return {name: annotation for part in self.fragments for name, annotation in part.annotations.items()}

    @property
    def quiet(self) -> "Table":
        """The same rows without notices about lines that are set aside, for a second pass."""
        fragments = tuple(dataclasses.replace(part, quiet=True) for part in self.fragments)
        return dataclasses.replace(self, fragments=fragments)

    @cached_property
    def _names(self) -> Names:
        return Names(self.names)

    def has(self, name: str) -> bool:
        """Whether there is a column of this name.

        Args:
            name: Its letter case, and its choice among spaces, underscores and hyphens, need not match.

        Example:
            >>> from broadloom.tables import open_table
            >>> open_table({"Unit Price": [2.5]}).has("unit_price")
            True
        """
        return self._names.find(name) is not None

    def find(self, name: str) -> str:
        """Look up a column's name.

        Args:
            name: The name in any spelling that `has` accepts.

        Returns:
            This table's spelling of it.

        Raises:
            BroadloomError: If there is no such column. The message suggests the closest.

        Example:
            >>> from broadloom.tables import open_table
            >>> open_table({"Unit Price": [2.5]}).find("unit_price")
            'Unit Price'
        """
        return self._names.require(name, self.origin)

    def batches(
        self, names: Sequence[str], numbers: Collection[str] = (), batch_bytes: int = BATCH_BYTES
    ) -> Iterator[Batch]:
        """Read the raw cells of some columns, in row order.

        Args:
            names: The columns, in any spelling that `has` accepts.
            numbers: Those of them that may come as floats even if they are stored as text, which is quicker.
            batch_bytes: Roughly how much to read at a time.

        Yields:
            Batches, whose `columns` map each of `names` to a Polars series of `height` cells.

        Example:
            >>> from broadloom.tables import open_table
            >>> table = open_table({"town": ["Oslo", "Bergen"], "area": [50, 80]})
            >>> [batch.columns["area"].to_list() for batch in table.batches(["area"])]
            [[50, 80]]
        """
        for part in self.fragments:
            for index, batch in enumerate(_fragment_batches(part, names, numbers, batch_bytes)):
                if index > 0 and self.between_batches:
                    self.between_batches()
                yield batch

    def sample(self, n: int, seed: int = 0) -> "Table":
        """Choose rows at random, in one pass that holds about one batch more than the sample at a time.

        Args:
            n: How many rows to choose. A smaller table is kept whole.
            seed: The same seed chooses the same rows.

        Returns:
            A table in memory, with the chosen rows in their order.

        Example:
            >>> from broadloom.tables import open_table
            >>> sample = open_table({"x": np.arange(1000)}).sample(10)
            >>> sum(batch.height for batch in sample.batches(["x"]))
            10
        """
        reservoir = Reservoir(n, seed)
        for batch in self.batches(self.names):
            reservoir.add(batch)
        rows = reservoir.rows()
        if rows is None:
            return self
        origin = f"the sample of {self.origin}"
        part = FrameFragment.of(
            rows.columns, origin, annotations=self.annotations, separator=self.fragments[0].separator
        )
        return dataclasses.replace(self, fragments=(part,))

    def shards(self, n: int) -> list["Table"]:
        """Cut into shards of about equal size, which workers can read on their own.

        Args:
            n: The number of shards.

        Returns:
            `n` tables of consecutive rows. Some have no rows if a file cannot be cut, as a gzipped one cannot.

        Example:
            >>> from broadloom.tables import open_table
            >>> shards = open_table({"x": np.arange(6)}).shards(2)
            >>> [next(shard.batches(["x"])).columns["x"].to_list() for shard in shards]
            [[0, 1, 2], [3, 4, 5]]
        """
        total_bytes = max(1, sum(part.size for part in self.fragments))
        shards: list[list[Fragment]] = [[] for _ in range(n)]
        offset = 0
        for part in self.fragments:
            piece_count = max(1, round(n * part.size / total_bytes))
            for piece in part.split(piece_count):
                middle = offset + piece.size // 2  # a piece goes to the shard in which its middle lies
                shards[min(n - 1, middle * n // total_bytes)].append(piece)
                offset += piece.size
        return [dataclasses.replace(self, fragments=tuple(shard)) for shard in shards]

    def fingerprint(self) -> str:
        """Hash the contents, by which a checkpoint knows its data again. Every byte is read.

        Returns:
            32 hexadecimal digits, which do not depend on where the files are.

        Example:
            >>> from broadloom.tables import open_table
            >>> first, second = (open_table({"x": [1, last]}) for last in (2, 3))
            >>> first.fingerprint() == second.fingerprint()
            False
        """
        import mmh3

        digest = mmh3.mmh3_x64_128(repr(self.names).encode())
        for part in self.fragments:
            if part.constants:
                digest.update(repr(part.constants).encode())
            for chunk in part.content():
                digest.update(chunk)
        return digest.digest().hex()


def _fragment_batches(
    fragment: Fragment, names: Sequence[str], numbers: Collection[str], batch_bytes: int
) -> Iterator[Batch]:
    """`Table.batches` for one fragment, which may spell the names in its own way, and hold some as constants."""
    known = Names(fragment.all_names)
    own_names = {name: known.require(name, fragment.origin) for name in names}
    stored = [own for own in dict.fromkeys(own_names.values()) if own not in fragment.constants]
    as_text = {own for name, own in own_names.items() if name not in numbers}
    for batch in fragment.batches(stored, set(stored) - as_text, batch_bytes):
        columns = {}
        for name, own in own_names.items():
            if own in fragment.constants:
                columns[name] = _repeated(fragment.constants[own], batch.height)
            else:
                columns[name] = batch.columns[own]
        is_tidy = batch.is_trimmed_ascii and not fragment.constants  # the reader has not seen the constants
        yield dataclasses.replace(batch, columns=columns, is_trimmed_ascii=is_tidy)


def _repeated(value: Constant, height: int) -> pl.Series:
    return series.nulls(height) if value is None else pl.Series([value]).new_from_index(0, height)
