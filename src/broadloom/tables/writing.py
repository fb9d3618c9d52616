"""Writing tables."""

import gzip
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from broadloom.errors import BroadloomError
from broadloom.files import replacing
from broadloom.tables import convert
from broadloom.tables.table import Table, matching_paths

_FORMULA = r"^[\s\x00]*[=+\-@\uff1d\uff0b\uff0d\uff20]|^[\t\r]"
_HARMLESS = r"^ *(?:[+-]?(?:[0-9][0-9.,]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?%?|[+-]+) *$"


def write_table(batches: Iterable[pl.DataFrame], path: str | os.PathLike[str] | None) -> None:
    """Write Parquet, JSON Lines, TSV or CSV, as the suffix says, or CSV to standard output if there is no path.

    A file appears only once it is complete.
    """
    if path is None:
        for frame in _as_csv(batches, ","):
            if hasattr(sys.stdout, "buffer"):
                sys.stdout.flush()
                sys.stdout.buffer.write(frame)
            else:
                sys.stdout.write(frame.decode())
        sys.stdout.flush()
        return
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".tfrecord", ".zip", ".bz2", ".xz", ".zst", ".feather", ".arrow"):
        raise BroadloomError(f"Cannot write {path} in that format. End its name in .csv, .csv.gz, .parquet or .jsonl.")
    with replacing(path) as scratch, scratch.open("wb") as file, ExitStack() as stack:
        out: Any = stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0)) if name.endswith(".gz") else file
        if suffix in (".parquet", ".pq"):
            _write_parquet(iter(batches), out)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            out.writelines(frame.write_ndjson().encode() for frame in batches)
        else:
            out.writelines(_as_csv(batches, "\t" if suffix == ".tsv" else ","))


def _as_csv(batches: Iterable[pl.DataFrame], separator: str) -> Iterator[bytes]:
    for index, frame in enumerate(batches):
        out = io.BytesIO()
        if index == 0:
            names = _inert(pl.Series(frame.columns, dtype=pl.String))
            pl.DataFrame([names.to_list()], orient="row").write_csv(out, include_header=False, separator=separator)
        safe = pl.DataFrame({str(position): _inert(column) for position, column in enumerate(frame)})
        blank = '""' if frame.width == 1 else ""  # an empty line would not count as a row
        safe.write_csv(out, include_header=False, separator=separator, null_value=blank)
        yield out.getvalue()


def _inert(column: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return column
    column = column.alias("")
    column = column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else convert.as_text(column)
    risky = column.str.contains(_FORMULA)
    if not risky.any():
        return column
    return ("'" + column).zip_with((risky & ~column.str.contains(_HARMLESS)).fill_null(False), column)


def _write_parquet(batches: Iterator[pl.DataFrame], out: IO[bytes]) -> None:
    from polars.io.plugins import register_io_source

    first = next(batches, pl.DataFrame())
    failures: list[BaseException] = []

    def source(*_: Any) -> Iterator[pl.DataFrame]:
        try:
            for frame in chain([first], batches):
                yield frame if frame.schema == first.schema else _conformed(frame, first)
        except BaseException as error:  # Polars would wrap it in an error of its own
            failures.append(error)

    try:
        register_io_source(source, schema=first.schema).sink_parquet(out)
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).partition("\n")[0]) from error
    if failures:
        raise failures[0]


def _conformed(frame: pl.DataFrame, first: pl.DataFrame) -> pl.DataFrame:
    columns = []
    for column, dtype in zip(frame, first.dtypes, strict=True):
        cast = column.cast(dtype, strict=False)
        if not cast.cast(column.dtype, strict=False).equals(column):
            raise BroadloomError(
                f"Column {column.name!r} changes from {dtype} to {column.dtype} part-way, "
                "which Parquet cannot hold. Write CSV or JSON Lines instead."
            )
        columns.append(cast)
    return pl.DataFrame(columns)


def check_output(out: str | os.PathLike[str] | None, inputs: Iterable[Any]) -> None:
    """Refuse, before any work, an output that cannot be written, or that is an input under any spelling or link."""
    if out is None:
        return
    if (target := Path(out).expanduser()).is_dir():
        raise BroadloomError(f"Cannot write {out}: it is a folder. Name a file.")
    if not target.exists() and not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise BroadloomError(f"Cannot write {out}: its folder does not exist or is not writable. Choose another.")
    if not target.is_file():
        return
    for source in [inputs] if isinstance(inputs, str | os.PathLike | Table) else inputs:
        if isinstance(source, Table | list | tuple):
            check_output(out, source.paths if isinstance(source, Table) else source)
        elif isinstance(source, str | os.PathLike) and any(map(target.samefile, matching_paths(source))):
            raise BroadloomError(f"{out} is also an input, and writing would destroy it. Choose another output path.")
