"""Writing tables."""

import gzip
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from broadloom.errors import BroadloomError, notice
from broadloom.host import signals
from broadloom.host.files import check_writable, writing
from broadloom.tables import formulas
from broadloom.tables.io.paths import matching_paths
from broadloom.tables.parse import series
from broadloom.tables.table import Table


def write_table(batches: Iterable[pl.DataFrame], path: str | os.PathLike[str] | None) -> None:
    """Write Parquet, JSON Lines, TSV or CSV, as the suffix says, or CSV to standard output if there is no path.

    A file appears only once it is complete.
    """
    if path is None:
        for text in _as_csv(batches, ","):
            sys.stdout.write(text)
        sys.stdout.flush()
        return
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".tfrecord", ".zip", ".bz2", ".xz", ".zst", ".feather", ".arrow"):
        raise BroadloomError(f"Cannot write {path} in that format. End its name in .csv, .csv.gz, .parquet or .jsonl.")
    with writing(path) as file, ExitStack() as stack:
        out: Any = stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0)) if name.endswith(".gz") else file
        if suffix in (".parquet", ".pq"):
            _write_parquet(iter(batches), out)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            out.writelines(frame.write_ndjson().encode() for frame in batches)
        else:
            out.writelines(text.encode() for text in _as_csv(batches, "\t" if suffix == ".tsv" else ","))


def _as_csv(batches: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    altered: dict[str, None] = {}
    for index, frame in enumerate(batches):
        if index == 0:
            names = formulas.escaped(pl.Series(frame.columns, dtype=pl.String), separator)
            yield _lines([pl.Series([name]) for name in names], separator)
        columns = frame.get_columns()
        for position, column in enumerate(columns):
            if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time)):
                text = _as_text(column.alias(""))
                columns[position] = formulas.escaped(text, separator)
                if not columns[position].equals(text):
                    altered[column.name] = None
        yield _lines(columns, separator)
    if altered:
        notice(
            f"Some text in {', '.join(map(repr, altered))} got an apostrophe, or a spreadsheet would run it as a "
            "formula. To get it back exactly, write a .parquet or .jsonl file."
        )


def _lines(columns: list[pl.Series], separator: str) -> str:
    quoted = any(formulas.needs_quotes(column) for column in columns if column.dtype == pl.String)
    return pl.DataFrame({str(position): column for position, column in enumerate(columns)}).write_csv(
        include_header=False,
        separator=separator,
        null_value='""' if len(columns) == 1 else "",  # an empty line would not count as a row
        quote_style="non_numeric" if quoted else "necessary",
    )


def _as_text(column: pl.Series) -> pl.Series:
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else series.as_text(column)


def _write_parquet(batches: Iterator[pl.DataFrame], out: IO[bytes]) -> None:
    from polars.io.plugins import register_io_source

    first = next(batches, pl.DataFrame())
    failures: list[BaseException] = []
    abandoned = threading.Event()

    def source(*_: Any) -> Iterator[pl.DataFrame]:
        try:
            for frame in chain([first], batches):
                if abandoned.is_set():
                    return
                yield frame if frame.schema == first.schema else _conformed(frame, first)
        except BaseException as error:  # Polars would wrap it in an error of its own
            failures.append(error)

    # Python handles a signal only in the main thread, so that must not be inside Polars until the file is complete.
    with ThreadPoolExecutor(1) as pool, signals.prompt_ctrl_c():
        try:
            pool.submit(register_io_source(source, schema=first.schema).sink_parquet, out).result()
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error).partition("\n")[0]) from error
        finally:
            abandoned.set()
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
    check_writable(out)
    target = Path(out).expanduser()
    if target.is_file() and any(map(target.samefile, _files_of(inputs))):
        raise BroadloomError(f"{out} is also an input, and writing would destroy it. Choose another output path.")


def _files_of(source: Any) -> Iterator[Path]:
    """The files behind a path, a glob, an open table, or a list of those. Rows in memory have none."""
    if isinstance(source, str | os.PathLike):
        yield from matching_paths(source)
    elif isinstance(source, Table | list | tuple):
        for each in source.paths if isinstance(source, Table) else source:
            yield from _files_of(each)
