"""Opening any source as a `Table`."""

import codecs
import dataclasses
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from broadloom.errors import BroadloomError, suggest
from broadloom.tables import convert, records, tfrecord, workbooks
from broadloom.tables.delimited import DelimitedPart
from broadloom.tables.frames import frame_part
from broadloom.tables.names import Names
from broadloom.tables.parts import BATCH_BYTES, Batch, FramePart, ParquetPart, Part, Stored
from broadloom.tables.schema import Layout, Schema

Source: TypeAlias = Any
"""A path, a glob or a list of them; a pandas, Polars or Arrow frame; a dict of columns or of one row's values;
a list of dicts; a 2-D NumPy array; or a `Table`."""


@dataclass(frozen=True, eq=False)
class Table:
    """Rows that can be read any number of times. Opening a table reads only its first lines."""

    parts: tuple[Part, ...]
    layout: Layout
    paths: tuple[Path, ...] = ()
    textual: bool = False
    """The source has no types, so `1` is a number there even though it arrives as text."""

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
        return sum(part.size * (3 if isinstance(part, DelimitedPart) else 1) for part in self.parts)

    @property
    def quiet(self) -> "Table":
        """The same rows without notices about lines that are set aside, for a second pass."""
        parts = (dataclasses.replace(p, quiet=True) if isinstance(p, DelimitedPart) else p for p in self.parts)
        return dataclasses.replace(self, parts=tuple(parts))

    @cached_property
    def _names(self) -> Names:
        return Names(self.names)

    def has(self, name: str) -> bool:
        return self._names.find(name) is not None

    def find(self, name: str) -> str:
        """This table's spelling of a column's name."""
        return _find(self._names, name, self.names, self.origin)

    def batches(
        self, names: Sequence[str], numbers: Collection[str] = (), batch_bytes: int = BATCH_BYTES
    ) -> Iterator[Batch]:
        """Yield raw cells under the names asked for. Columns in `numbers` may come as floats."""
        for part in self.parts:
            known = Names(part.names)
            own = {name: _find(known, name, part.names, part.origin) for name in names}
            as_text = {own[name] for name in names if name not in numbers}
            for batch in part.batches(list(dict.fromkeys(own.values())), set(own.values()) - as_text, batch_bytes):
                yield dataclasses.replace(batch, columns={name: batch.columns[own[name]] for name in names})

    def sample(self, n: int, seed: int = 0) -> "Table":
        """Choose `n` rows at random, in their order, holding about one batch more than that at a time."""
        generator = np.random.default_rng(seed)
        kept, keys = None, np.empty(0)
        for batch in self.batches(self.names):
            new_keys = generator.random(batch.height)
            rows = np.flatnonzero(new_keys < (keys.max(initial=0) if len(keys) >= n else 1))
            kept = join([*([kept] if kept else []), take(batch, rows)])
            keys = np.concatenate([keys, new_keys[rows]])
            if len(keys) > n:
                rows = np.sort(np.argpartition(keys, n)[:n])
                kept, keys = take(kept, rows), keys[rows]
        if kept is None:
            return self
        return dataclasses.replace(self, parts=(FramePart(kept.columns, f"the sample of {self.origin}"),))

    def shares(self, n: int) -> list["Table"]:
        """Cut into `n` consecutive tables of about equal size. Some are empty if a gzipped file cannot be cut."""
        total = max(1, sum(part.size for part in self.parts))
        groups: list[list[Part]] = [[] for _ in range(n)]
        done = 0
        for part in self.parts:
            for piece in part.split(max(1, round(n * part.size / total))):
                groups[min(n - 1, (done + piece.size // 2) * n // total)].append(piece)
                done += piece.size
        return [dataclasses.replace(self, parts=tuple(group)) for group in groups]

    def fingerprint(self) -> str:
        """A hash of the contents, which does not depend on where the files are."""
        import mmh3

        digest = mmh3.mmh3_x64_128(repr(self.names).encode())
        for part in self.parts:
            if isinstance(part, FramePart):
                for batch in part.batches(part.names, (), BATCH_BYTES):
                    for column in batch.columns.values():
                        digest.update(_content(column))
                continue
            first_line = part.heading.first_line if isinstance(part, DelimitedPart) else 0
            digest.update(repr((getattr(part, "start", 0), getattr(part, "stop", 0), first_line)).encode())
            stored = part.stored  # type: ignore[attr-defined]
            with dataclasses.replace(stored, packed=False).open() as stream:
                while chunk := stream.read(1 << 20):
                    digest.update(chunk)
        return digest.digest().hex()


def _content(column: pl.Series) -> bytes:
    """Not Polars' own hash, which may change with its version and would then refuse earlier checkpoints."""
    if column.dtype.is_float() or column.dtype.is_temporal():
        return column.to_physical().to_numpy().tobytes()
    return convert.as_text(column).fill_null("\0").str.join("\x1f").item().encode()


def open_table(
    source: Source,
    *,
    names: Sequence[str] | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    like: Schema | None = None,
) -> Table:
    """Open a source. `names` is for files without a header; `like` lays one out as a model's training file was."""
    if isinstance(source, Table):
        return source
    if isinstance(names, str):
        names = names.split(",")
    names = [str(name).strip() for name in names] if names is not None and len(names) else None
    if skip_rows is not None and (not isinstance(skip_rows, int) or skip_rows < 0):
        raise BroadloomError(f"skip_rows is {skip_rows!r}. Give the number of lines to skip, 0 or more.")
    patterns = [source] if isinstance(source, str | os.PathLike) else source
    if not (isinstance(patterns, list | tuple) and patterns and isinstance(patterns[0], str | os.PathLike)):
        frame = frame_part(source, names, like)
        return Table((frame,), Layout(frame.names, headerless=isinstance(source, np.ndarray)))
    try:
        "".encode(codecs.lookup(encoding or "utf-8").name)
    except LookupError as error:
        raise BroadloomError(f"There is no encoding called {encoding!r}. Give one such as utf-8 or cp1251.") from error
    paths = tuple(path for pattern in patterns for path in _existing(pattern))
    parts = tuple(_open_file(path, names, skip_rows or 0, encoding, like) for path in paths)
    first = parts[0]
    if like is None:
        _check_same_columns(parts)
    if isinstance(first, DelimitedPart):
        return Table(parts, Layout(first.names, not first.heading.header, first.heading.preamble), paths, True)
    return Table(parts, Layout(first.names), paths)


def matching_paths(pattern: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, folder or glob names, with `part-2` before `part-10`."""
    path = Path(pattern).expanduser()
    if os.path.isdir(path):
        found = [inner for inner in path.iterdir() if inner.is_file() and inner.name[0] not in "._"]
    elif os.path.exists(path):
        return [path]
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True) if os.path.isfile(name)]
    return sorted(found, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), path))


def _existing(pattern: str | os.PathLike[str]) -> list[Path]:
    if paths := matching_paths(pattern):
        return paths
    if os.path.isdir(pattern):
        raise BroadloomError(f"{pattern} is a folder without files. Name a file or a glob.")
    raise BroadloomError(f"There is no file {str(pattern)[:300]}. Check the path (the current folder is {Path.cwd()}).")


def _open_file(
    path: Path, names: Sequence[str] | None, skip_rows: int, encoding: str | None, like: Schema | None
) -> Part:
    """Choose a reader by the file's first bytes, since names often mislead."""
    stored = Stored(path) if path.is_file() else Stored(path, Stored(path).read())  # a pipe can be read only once
    stored = dataclasses.replace(stored, packed=stored.read(2) == b"\x1f\x8b")
    start = stored.read(256)
    opening = start.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\x00", b"").lstrip()
    if start.startswith(b"PAR1\x15"):
        return ParquetPart.open(stored)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return DelimitedPart.open(workbooks.first_sheet(stored), "utf-8", names, skip_rows, like)
    if start[4:8] == bytes(4) and start[12:13] == b"\n":
        return records.RecordsPart.open(stored, tfrecord.examples, "record")
    if start.startswith((b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"ARROW1", b"%PDF", b"SQLite f")):
        raise BroadloomError(
            f"{path} is in a format that Broadloom does not read. "
            "Unpack it, or save it as CSV (gzipped or not), Parquet or JSON Lines."
        )
    if start.startswith(b"PAR1") and path.suffix.lower() == ".parquet":
        return ParquetPart.open(stored)
    if re.match(rb'\{\s*["}]', opening) or (path.suffix.lower() in (".jsonl", ".ndjson") and opening[:1] != b"["):
        return records.RecordsPart.open(stored, records.json_lines, "line")
    if re.match(rb"\[\s*\{", opening):
        return records.RecordsPart.open(stored, records.json_array, "record")
    return DelimitedPart.open(stored, encoding, names, skip_rows, like)


def _check_same_columns(parts: Sequence[Part]) -> None:
    first = Names(parts[0].names)
    for part in parts[1:]:
        if extra := [name for name in part.names if first.find(name) is None]:
            raise BroadloomError(
                f"{part.origin} has a column {extra[0]!r} that {parts[0].origin} lacks. "
                "Files that are read together need the same columns."
            )


def _find(known: Names, name: str, names: Sequence[str], origin: str) -> str:
    found = known.find(name)
    if found is None:
        advice = suggest(name, names) if names else "It has no columns at all."
        raise BroadloomError(f"There is no column {name!r} in {origin}. {advice}")
    return found


def take(batch: Batch, rows: np.ndarray) -> Batch:
    """Copy some rows, so that the batch's buffers can be freed."""
    columns = {name: column.gather(rows) for name, column in batch.columns.items()}
    columns = {name: (column + "") if column.dtype == pl.String else column for name, column in columns.items()}
    return Batch(columns, len(rows), lambda row: f"sampled row {row + 1}")


def join(batches: Sequence[Batch]) -> Batch:
    """Put batches end to end."""
    if len(batches) == 1:
        return batches[0]
    starts = np.cumsum([0, *(batch.height for batch in batches)])
    places = [batch.place for batch in batches]

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return places[index](row - int(starts[index]))

    names: Mapping[str, Any] = batches[0].columns
    columns = {name: concat(batch.columns[name] for batch in batches) for name in names}
    measured, tidy = all(batch.measured for batch in batches), all(batch.tidy for batch in batches)
    return Batch(columns, int(starts[-1]), place, measured, tidy, any(batch.points for batch in batches))


def concat(columns: Iterable[pl.Series]) -> pl.Series:
    """Join pieces of a column, whose types may differ between files."""
    pieces = list(columns)
    dtypes = {piece.dtype for piece in pieces if piece.null_count() < len(piece)} or {pieces[0].dtype}
    if len(dtypes) == 1:
        dtype = dtypes.pop()
        blank = pl.Series(dtype=dtype)
        return pl.concat([p if p.dtype == dtype else blank.extend_constant(None, len(p)) for p in pieces])
    return pl.concat([convert.as_text(piece) for piece in pieces])
