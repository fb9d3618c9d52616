"""Opening any source as a `Table`."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from broadloom.errors import BroadloomError, notice
from broadloom.tables.io.byte_source import EmptyFileError
from broadloom.tables.io.csv import CsvFragment
from broadloom.tables.io.decoding import check_encoding
from broadloom.tables.io.excel import SheetFragment
from broadloom.tables.io.formats import open_file
from broadloom.tables.io.fragment import Constant, Fragment
from broadloom.tables.io.frames import holds_rows, open_frame
from broadloom.tables.io.paths import Pattern, existing_paths, partition_values
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.io.record_files import RecordFragment
from broadloom.tables.names import Names
from broadloom.tables.schema import FileLayout, Schema
from broadloom.tables.table import Table

Source: TypeAlias = Any
"""A path, a folder, a glob or a list of them; a pandas, Polars or Arrow frame; a dict of columns or of one row's
values; a list of dicts; a 2-D NumPy array; or a `Table`."""


def open_table(
    source: Source,
    *,
    names: Sequence[str] | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    like: Schema | None = None,
) -> Table:
    """Open files or rows in memory as a `Table`, as `train`, `predict` and the other functions do with their data.

    A file's format, compression, separator and header are found from its first bytes. Of CSV and Parquet files only
    the first rows are read on opening, so they may be larger than memory.

    Args:
        source: A path, a folder, a glob or a list of them; a pandas, Polars or Arrow frame; a dict of columns or of one
            row's values; a list of dicts; or a 2-D NumPy array. Files may be CSV, Parquet, JSON, Excel or TFRecord,
            gzipped or not. A `Table` is returned as it is.
        names: The names of the columns, for a file without a header or an array.
        skip_rows: How many lines to skip at the top of each file. Most titles and comments are skipped without it.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        sheet: The name of a workbook's sheet, or its number from 1. By default it is the first that is not small
            beside the largest.
        like: A model's `schema`. The source is then opened as its training table was, and every row that could be
            data is kept.

    Returns:
        A table of raw cells, which can be read any number of times.

    Raises:
        BroadloomError: If there is no such file, or it is empty, damaged or not a table.

    Example:
        >>> pl.DataFrame({"area": [50, 80], "price": [1.5, 2.5]}).write_csv("houses.csv")
        >>> open_table("houses.csv").names
        ('area', 'price')
        >>> open_table(np.zeros((3, 2)), names=["area", "rooms"]).names
        ('area', 'rooms')
    """
    if isinstance(source, Table):
        return source
    options = ReadOptions(
        names=_checked_names(names),
        skip_rows=_checked_skip_rows(skip_rows),
        encoding=check_encoding(encoding) if encoding else None,
        sheet=None if sheet is None else str(sheet),
        like=like,
    )
    if isinstance(source, str | os.PathLike):
        return _open_files([source], options)
    if isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike):
        return _open_files(source, options)
    frame = open_frame(source, options)
    layout = FileLayout(frame.all_names, headerless=isinstance(source, np.ndarray))
    return Table((frame,), _with_user_choices(layout, options), independent_rows=holds_rows(source))


def _checked_names(names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str):
        names = names.split(",")
    return tuple(str(name).strip() for name in names) or None


def _checked_skip_rows(skip_rows: object) -> int:
    if skip_rows is None:
        return 0
    if not isinstance(skip_rows, int | np.integer) or skip_rows < 0:
        raise BroadloomError(f"`skip_rows` is {skip_rows!r}. Give the number of lines to skip, 0 or more.")
    return int(skip_rows)


def _with_user_choices(layout: FileLayout, options: ReadOptions) -> FileLayout:
    """Add the encoding and the sheet that the user chose, so that a model can open later files in the same way."""
    encoding = options.encoding or options.training.encoding
    sheet = options.sheet or options.training.sheet
    return dataclasses.replace(layout, encoding=encoding, sheet=sheet)


def _open_files(patterns: Sequence[Pattern], options: ReadOptions) -> Table:
    paths = [path for pattern in patterns for path in existing_paths(pattern)]
    partitions = partition_values(paths, patterns, options.needed)
    fragments = _open_each(paths, partitions, options)
    fragments = _with_omitted_columns(fragments, options)
    if options.like is None:
        _check_same_columns(fragments)
    first = fragments[0]
    return Table(tuple(fragments), _layout_of(first, options), tuple(paths), first.typed)


def _layout_of(file: Fragment, options: ReadOptions) -> FileLayout:
    layout = _with_user_choices(FileLayout(file.all_names, semicolons=file.separator == ";"), options)
    if isinstance(file, CsvFragment | SheetFragment):
        layout = dataclasses.replace(layout, headerless=not file.header.cells, preamble=file.header.has_preamble)
    if isinstance(file, SheetFragment) and options.sheet:  # it may have been chosen by its number
        layout = dataclasses.replace(layout, sheet=file.sheet)
    return layout


def _open_each(
    paths: Sequence[Path], partitions: Sequence[Mapping[str, Constant]], options: ReadOptions
) -> list[Fragment]:
    """Open every file but the empty ones, which Spark and the like leave for the workers that had no rows."""
    fragments = []
    empty_files = []
    for path, partition in zip(paths, partitions, strict=True):
        try:
            fragment = open_file(path, _without_partition_columns(options, partition))
        except EmptyFileError as error:
            empty_files.append(error)
            continue
        stored = Names(fragment.names)
        from_folders = {name: value for name, value in partition.items() if stored.find(name) is None}
        fragments.append(dataclasses.replace(fragment, constants={**fragment.constants, **from_folders}))
    if not fragments:
        raise empty_files[0]
    return fragments


def _without_partition_columns(options: ReadOptions, partition: Collection[str]) -> ReadOptions:
    """A file in a partition folder does not store that folder's column, so the column takes no position in it."""
    if options.like is None or not partition:
        return options
    stored = tuple(name for name in options.training.names if name not in partition)
    layout = dataclasses.replace(options.training, names=stored)
    return dataclasses.replace(options, like=dataclasses.replace(options.like, layout=layout))


def _with_omitted_columns(fragments: list[Fragment], options: ReadOptions) -> list[Fragment]:
    """A record writes a missing value by omitting it, so a file of records can lack a column that others have."""
    if not any(isinstance(fragment, RecordFragment) for fragment in fragments):
        return fragments
    names = list(dict.fromkeys(name for fragment in fragments for name in fragment.all_names))
    names += _omitted_everywhere(names, options, fragments[0].origin)
    completed: list[Fragment] = []
    for fragment in fragments:
        if isinstance(fragment, RecordFragment):
            stored = Names(fragment.names)
            fragment = fragment.omitting([name for name in names if stored.find(name) is None])
        completed.append(fragment)
    return completed


def _omitted_everywhere(names: Sequence[str], options: ReadOptions, origin: str) -> list[str]:
    """The model's columns that no record names, if training had missing values in them and none can be misspelt."""
    if options.like is None:
        return []
    trained = Names(options.training.names)
    present = Names(names)
    may_be_misspelt = any(trained.find(name) is None for name in names if "." not in name)
    absent = [field for field in options.like.fields if present.find(field.name) is None]
    if may_be_misspelt or not absent or not all(field.had_missing for field in absent):
        return []
    omitted = list(dict.fromkeys(field.name for field in absent))
    listed = ", ".join(map(repr, omitted))
    notice(f"No record of {origin} has a value for {listed}, so these are read as missing values.")
    return omitted


def _check_same_columns(fragments: Sequence[Fragment]) -> None:
    first, *others = fragments
    expected = Names(first.all_names)
    for other in others:
        extra = [name for name in other.names if expected.find(name) is None]
        if extra:
            raise BroadloomError(
                f"{other.origin} has a column {extra[0]!r} that {first.origin} lacks. "
                "Files that are read together need the same columns."
            )
