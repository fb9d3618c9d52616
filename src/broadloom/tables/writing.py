"""Writing tables as CSV, Parquet or JSON Lines, batch by batch."""

import gzip
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, cast

import polars as pl

from broadloom.errors import BroadloomError, notice
from broadloom.host import signals
from broadloom.host.files import check_writable, writing
from broadloom.tables import formulas
from broadloom.tables.io.byte_source import first_line_of
from broadloom.tables.io.paths import matching_paths
from broadloom.tables.parse import series
from broadloom.tables.table import Table

_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".tfrecord", ".zip", ".bz2", ".xz", ".zst", ".feather", ".arrow")
"""Any other unknown suffix gets CSV, but these would promise a format that the file is not in."""
_PARQUET_SUFFIXES = (".parquet", ".pq")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_GZIP_LEVEL = 3
"""Higher levels take much longer, for a file that is little smaller."""


def write_table(batches: Iterable[pl.DataFrame], path: str | os.PathLike[str] | None) -> None:
    """Write frames as one table, holding only one of them at a time. A file appears only once it is complete.

    In CSV and TSV, text that a spreadsheet would run as a formula gets an apostrophe before it.

    Args:
        batches: Frames with the same columns, in row order.
        path: Its suffix chooses the format: `.parquet`, `.jsonl`, `.tsv`, or else CSV. A further `.gz` compresses the
            file. With None, CSV goes to standard output.

    Example:
        >>> write_table([pl.DataFrame({"price": [1.5]}), pl.DataFrame({"price": [2.5]})], "prices.parquet")
        >>> pl.read_parquet("prices.parquet")["price"].to_list()
        [1.5, 2.5]
    """
    if path is None:
        for text in _as_csv(batches, ","):
            sys.stdout.write(text)
        sys.stdout.flush()
        return
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise BroadloomError(f"Cannot write {path} in that format. End its name in .csv, .csv.gz, .parquet or .jsonl.")
    with _output(path, compress=name.endswith(".gz")) as out:
        if suffix in _PARQUET_SUFFIXES:
            _write_parquet(iter(batches), out)
        elif suffix in _JSON_SUFFIXES:
            out.writelines(frame.write_ndjson().encode() for frame in batches)
        else:
            separator = "\t" if suffix == ".tsv" else ","
            out.writelines(text.encode() for text in _as_csv(batches, separator))


@contextmanager
def _output(path: str | os.PathLike[str], compress: bool) -> Iterator[IO[bytes]]:
    with writing(path) as file:
        if not compress:
            yield file
            return
        # Without a name and a time in its header, the same rows always give the same bytes.
        with gzip.GzipFile(filename="", mode="wb", compresslevel=_GZIP_LEVEL, fileobj=file, mtime=0) as compressed:
            yield cast(IO[bytes], compressed)


def _as_csv(batches: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    """The text of the header, and then that of each batch, with formulas escaped."""
    escaped_names: list[str] = []
    for index, frame in enumerate(batches):
        if index == 0:
            names = formulas.escaped(pl.Series(frame.columns, dtype=pl.String), separator)
            yield _lines([pl.Series([name]) for name in names], separator)
        columns = []
        for column in frame:
            if not _could_be_formula(column.dtype):
                columns.append(column)
                continue
            text = _as_text(column.alias(""))
            escaped = formulas.escaped(text, separator)
            if column.name not in escaped_names and not escaped.equals(text):
                escaped_names.append(column.name)
            columns.append(escaped)
        yield _lines(columns, separator)
    if escaped_names:
        notice(
            f"Some text in {', '.join(map(repr, escaped_names))} got an apostrophe, or a spreadsheet would run it as "
            "a formula. To get it back exactly, write a .parquet or .jsonl file."
        )


def _could_be_formula(dtype: pl.DataType) -> bool:
    return not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time))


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
    """Polars streams Parquet only from a query, so the batches become the source of one."""
    from polars.io.plugins import register_io_source

    first = next(batches, pl.DataFrame())
    failures: list[BaseException] = []
    abandoned = threading.Event()

    def source(*_: object) -> Iterator[pl.DataFrame]:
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
            query = register_io_source(source, schema=first.schema)
            pool.submit(query.sink_parquet, out).result()
        except pl.exceptions.PolarsError as error:
            raise OSError(first_line_of(error)) from error
        finally:
            abandoned.set()
    if failures:
        raise failures[0]


def _conformed(frame: pl.DataFrame, first: pl.DataFrame) -> pl.DataFrame:
    """A later batch in the types of the first, provided that it loses nothing by that."""
    columns = []
    for column, dtype in zip(frame, first.dtypes, strict=True):
        converted = column.cast(dtype, strict=False)
        if not converted.cast(column.dtype, strict=False).equals(column):
            raise BroadloomError(
                f"Column {column.name!r} changes from {dtype} to {column.dtype} part-way, "
                "which Parquet cannot hold. Write CSV or JSON Lines instead."
            )
        columns.append(converted)
    return pl.DataFrame(columns)


def check_output(out: str | os.PathLike[str] | None, inputs: Iterable[object]) -> None:
    """Refuse, before any work, an output that cannot be written, or that would overwrite an input.

    Args:
        out: The path to be written. None stands for standard output, which is always accepted.
        inputs: The sources that will be read. A file counts under any spelling, and through any link.

    Raises:
        BroadloomError: If the output is refused.

    Example:
        >>> pl.DataFrame({"x": [1]}).write_csv("rows.csv")
        >>> check_output("predictions.csv", ["rows.csv"])
        >>> check_output("./rows.csv", ["rows.csv"])  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        broadloom.errors.BroadloomError: ./rows.csv is also an input, ...
    """
    if out is None:
        return
    check_writable(out)
    output = Path(out).expanduser()
    if output.is_file() and any(map(output.samefile, _files_of(inputs))):
        raise BroadloomError(f"{out} is also an input, and writing would destroy it. Choose another output path.")


def _files_of(source: object) -> Iterator[Path]:
    """The files behind a path, a glob, an open table, or a list of those. Rows in memory have none."""
    if isinstance(source, str | os.PathLike):
        yield from matching_paths(source)
    elif isinstance(source, Table):
        yield from _files_of(source.paths)
    elif isinstance(source, list | tuple):
        for each in source:
            yield from _files_of(each)
