"""Opening any source as a `Table`."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from broadloom.errors import BroadloomError, notice
from broadloom.tables.io.csv import CsvFragment
from broadloom.tables.io.excel import SheetFragment
from broadloom.tables.io.formats import open_file
from broadloom.tables.io.fragment import Fragment
from broadloom.tables.io.frames import holds_rows, open_frame
from broadloom.tables.io.header import EmptyFileError
from broadloom.tables.io.options import ReadOptions
from broadloom.tables.io.paths import Pattern, existing_paths, partition_values
from broadloom.tables.io.records import RecordFragment
from broadloom.tables.io.text import check_encoding
from broadloom.tables.names import Names
from broadloom.tables.schema import Layout, Schema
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
    """Open a source. Of CSV and Parquet files, only the first rows are read.

    Args:
        source: Anything that `Source` lists.
        names: The names of the columns, for a file without a header or an array.
        skip_rows: The lines to skip at the top of each file.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
        sheet: The name of a workbook's sheet, or its number from 1.
        like: A model's schema. The source is then opened as its training table was, and every row that could be
            data is kept.
    """
    if isinstance(source, Table):
        return source
    options = _checked(names, skip_rows, encoding, sheet, like)
    patterns = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(patterns, list | tuple) and patterns and isinstance(patterns[0], str | os.PathLike):
        return _open_files(patterns, options)
    frame = open_frame(source, options)
    layout = Layout((*frame.names, *frame.constants), headerless=isinstance(source, np.ndarray))
    return Table((frame,), _with_choices(layout, options), independent_rows=holds_rows(source))


def _checked(names: Any, skip_rows: Any, encoding: Any, sheet: Any, like: Schema | None) -> ReadOptions:
    if isinstance(names, str):
        names = names.split(",")
    if skip_rows is not None and (not isinstance(skip_rows, int) or skip_rows < 0):
        raise BroadloomError(f"skip_rows is {skip_rows!r}. Give the number of lines to skip, 0 or more.")
    return ReadOptions(
        names=None if names is None else tuple(str(name).strip() for name in names) or None,
        skip_rows=skip_rows or 0,
        encoding=check_encoding(encoding) if encoding else None,
        sheet=None if sheet is None else str(sheet),
        like=like,
    )


def _with_choices(layout: Layout, options: ReadOptions) -> Layout:
    """Add what the user chose, so that a model can open later files in the same way."""
    encoding = options.encoding or options.training.encoding
    return dataclasses.replace(layout, encoding=encoding, sheet=options.sheet or options.training.sheet)


def _open_files(patterns: Sequence[Pattern], options: ReadOptions) -> Table:
    paths = [path for pattern in patterns for path in existing_paths(pattern)]
    parts = _with_omitted(_open_each(paths, partition_values(paths, patterns, options.needed), options), options)
    first = parts[0]
    layout = Layout(tuple(dict.fromkeys([*first.names, *first.constants])), semicolons=first.separator == ";")
    if isinstance(first, CsvFragment | SheetFragment):
        layout = dataclasses.replace(layout, headerless=not first.header.cells, preamble=first.header.has_preamble)
    if isinstance(first, SheetFragment) and options.sheet:  # it may have been chosen by its number
        options = dataclasses.replace(options, sheet=first.sheet)
    if options.like is None:
        _check_same_columns(parts, layout.names)
    return Table(tuple(parts), _with_choices(layout, options), tuple(paths), first.typed)


def _open_each(paths: Sequence[Path], partitions: Sequence[dict[str, Any]], options: ReadOptions) -> list[Fragment]:
    """Open every file but the empty ones, which jobs leave for the workers that had no rows."""
    parts, empty = [], []
    for path, values in zip(paths, partitions, strict=True):
        try:
            part = open_file(path, _without_columns(options, values))
        except EmptyFileError as error:
            empty.append(error)
            continue
        stored = Names(part.names)
        in_folders = {name: value for name, value in values.items() if stored.find(name) is None}
        parts.append(dataclasses.replace(part, constants={**part.constants, **in_folders}))
    if not parts:
        raise empty[0]
    return parts


def _without_columns(options: ReadOptions, names: dict[str, Any]) -> ReadOptions:
    """A file in a partition folder does not store that folder's column, so it takes no position there."""
    if options.like is None or not names:
        return options
    layout = dataclasses.replace(options.training, names=tuple(n for n in options.training.names if n not in names))
    return dataclasses.replace(options, like=dataclasses.replace(options.like, layout=layout))


def _with_omitted(parts: list[Fragment], options: ReadOptions) -> list[Fragment]:
    """A record writes a blank by omitting it, so a file of records can lack a column that others have."""
    if not any(isinstance(part, RecordFragment) for part in parts):
        return parts
    names = list(dict.fromkeys(name for part in parts for name in (*part.names, *part.constants)))
    names += _optional_columns(names, options, parts[0].origin)
    completed: list[Fragment] = []
    for part in parts:
        if isinstance(part, RecordFragment):
            stored = Names(part.names)
            part = part.omitting([name for name in names if stored.find(name) is None])
        completed.append(part)
    return completed


def _optional_columns(names: Sequence[str], options: ReadOptions, origin: str) -> list[str]:
    """The model's columns that no record names, if training had blanks in them and they cannot be misspelt."""
    if options.like is None:
        return []
    trained, present = Names(options.training.names), Names(names)
    is_misspelt = any(trained.find(name) is None for name in names if "." not in name)
    absent = [field for field in options.like.fields if present.find(field.name) is None]
    if is_misspelt or not absent or not all(field.had_missing for field in absent):
        return []
    found = list(dict.fromkeys(field.name for field in absent))
    notice(f"No record of {origin} has a value for {', '.join(map(repr, found))}, so these are read as blanks.")
    return found


def _check_same_columns(parts: Sequence[Fragment], names: Sequence[str]) -> None:
    first = Names(names)
    for part in parts[1:]:
        if extra := [name for name in part.names if first.find(name) is None]:
            raise BroadloomError(
                f"{part.origin} has a column {extra[0]!r} that {parts[0].origin} lacks. "
                "Files that are read together need the same columns."
            )
