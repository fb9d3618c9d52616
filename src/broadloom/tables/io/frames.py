"""Tables that are already in memory: frames, arrays, dicts and lists of rows."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import polars as pl

from broadloom.errors import BroadloomError
from broadloom.tables.io import nested
from broadloom.tables.io.fragment import BATCH_BYTES, Annotation, Batch, Fragment, even_ranges, numbered
from broadloom.tables.io.header import positional_names
from broadloom.tables.io.pandas_metadata import pandas_annotations
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.io.to_polars import annotation_of, is_masked, library_of, simplified, to_series
from broadloom.tables.names import Names, check_names
from broadloom.tables.parse import cells, series

_NamedColumns = list[tuple[Any, Any]]
"""Pairs of a name and a column of any library. It is no dict, so that a repeated name can be refused."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameFragment(Fragment):
    """Columns in memory."""

    columns: Mapping[str, pl.Series]
    row_numbers: Sequence[int]
    """What messages call each row."""

    @classmethod
    def of(cls, columns: Mapping[str, pl.Series], origin: str, **others: Any) -> Self:
        """A fragment whose rows are numbered from 1."""
        height = max(map(len, columns.values()), default=0)
        return cls(origin=origin, names=tuple(columns), columns=columns, row_numbers=range(1, height + 1), **others)

    @property
    def size(self) -> int:
        return sum(int(column.estimated_size()) for column in self.columns.values())

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        height = len(self.row_numbers)
        step = max(1, height * batch_bytes // max(1, self.size))
        for start in range(0, height, step):
            rows = self.row_numbers[start : start + step]
            columns = {name: self.columns[name].slice(start, step) for name in names}
            yield Batch(columns, len(rows), numbered(self.origin, "row", rows))

    def content(self) -> Iterator[bytes]:
        """The cells themselves. Polars' own hash may change with its version, which would invalidate checkpoints."""
        for batch in self.batches(self.names, (), BATCH_BYTES):
            for column in batch.columns.values():
                if column.dtype.is_float() or column.dtype.is_temporal():
                    yield column.to_physical().to_numpy().tobytes()
                else:
                    yield series.as_text(column).fill_null("\0").str.join("\x1f").item().encode()

    def split(self, count: int) -> Sequence[Self]:
        return [self._slice(start, stop) for start, stop in even_ranges(0, len(self.row_numbers), count)]

    def _slice(self, start: int, stop: int) -> Self:
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return dataclasses.replace(self, columns=columns, row_numbers=self.row_numbers[start:stop])


def holds_rows(source: Any) -> bool:
    """Whether a source is a list of dicts."""
    return isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source)


def open_frame(source: Any, options: ReadOptions) -> FrameFragment:
    """Any table in memory as a fragment."""
    pairs = [(str(name), values) for name, values in _named_columns(source, options)]
    check_names([name for name, _ in pairs], "The table")
    flat: list[tuple[str, pl.Series]] = []
    parents = set()  # the columns that hold objects, or could: a column of nulls may stand for absent objects
    for name, values in pairs:
        column = _series(name, values, options)
        if column.dtype == pl.Struct:
            flat += ((inner, simplified(field)) for inner, field in nested.flatten_column(name, column))
        else:
            flat.append((name, column))
        if column.dtype == pl.Struct or column.null_count() == len(column):
            parents.add(name)
    check_names([name for name, _ in flat], "The table")
    _check_lengths(flat)
    columns = dict(flat)
    omitted = nested.omitted(options.needed, parents, columns)
    return FrameFragment.of(columns, "the table", annotations=_annotations(source, pairs), constants=omitted)


def _annotations(source: Any, columns: _NamedColumns) -> dict[str, Annotation]:
    metadata = source.schema.metadata if _is_arrow_table(source) else None
    annotations = pandas_annotations(metadata.get(b"pandas") if metadata else None)
    for name, values in columns:
        if annotation := annotation_of(values):
            annotations.setdefault(name, annotation)
    return annotations


def _series(name: str, values: Any, options: ReadOptions) -> pl.Series:
    """A column. Its objects stay whole, as text, for a model that was trained on their text."""
    column = to_series(values)
    if column.dtype != pl.Struct or name not in options.needed:
        return column
    objects = column if library_of(values) == "pyarrow" else values
    return to_series([cells.spell(value) or None for value in objects])


def columns_of(source: Any) -> dict[str, pl.Series]:
    """The columns of a frame or an array as Polars series, which can be given to `open_table` under other names.

    Args:
        source: A table in memory. The columns of an array are called `x0`, `x1` and so on.

    Returns:
        A series for each name. Numbers that were declared as categories become categories of text.

    Example:
        >>> columns = columns_of(np.array([[1.0, 2.0], [3.0, 4.0]]))
        >>> list(columns), columns["x1"].to_list()
        (['x0', 'x1'], [2.0, 4.0])
    """
    fragment = open_frame(source, ReadOptions())
    columns = dict(fragment.columns)
    categorical: list[Annotation] = ["category", "ordered category"]
    for name in columns:
        if fragment.annotations.get(name) in categorical and columns[name].dtype.is_numeric():
            columns[name] = series.as_text(columns[name]).cast(pl.Categorical)
    return columns


def _check_lengths(columns: Sequence[tuple[str, pl.Series]]) -> None:
    if not columns:
        return
    first_name, first = columns[0]
    for name, column in columns:
        if len(column) != len(first):
            raise BroadloomError(
                f"Column {name!r} has {len(column)} values but {first_name!r} has {len(first)}. "
                "Give every column one value per row."
            )


def _is_arrow_table(source: Any) -> bool:
    return library_of(source) == "pyarrow" and hasattr(source, "column_names")


def _named_columns(source: Any, options: ReadOptions) -> _NamedColumns:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return [(column.name, column) for column in source]
    if library_of(source) == "pandas" and source.ndim == 1:  # a series is one row
        return _of_rows([source.to_dict()])
    if hasattr(source, "iloc") and hasattr(source, "items"):  # a frame of pandas, or one that imitates it
        return _of_pandas(source, options)
    if _is_arrow_table(source):
        return list(zip(source.column_names, source.columns, strict=True))
    if hasattr(source, "__arrow_c_stream__"):
        return _named_columns(pl.DataFrame(source), options)
    if isinstance(source, Mapping):
        return _of_mapping(source)
    if holds_rows(source):
        return _of_rows(source)
    return _of_array(np.array(source, dtype=object) if isinstance(source, list | tuple) else source, options)


def _of_pandas(frame: Any, options: ReadOptions) -> _NamedColumns:
    """The index is no column, unless a model needs a column of its name."""
    pairs = list(frame.items())
    needed = Names(options.needed)
    present = Names(str(name) for name, _ in pairs)
    for level, name in enumerate(frame.index.names):
        if name is not None and needed.find(str(name)) and not present.find(str(name)):
            pairs.append((name, frame.index.get_level_values(level)))
    return pairs


def _of_mapping(source: Mapping[Any, Any]) -> _NamedColumns:
    """A dict holds columns if all its values are sequences, or dicts by row number. Any other dict is one row."""
    values = list(source.values())
    if all(map(_is_column, values)):
        return list(source.items())
    if all(map(_is_by_row_number, values)) and all(value.keys() == values[0].keys() for value in values):
        return [(name, [column[row] for row in values[0]]) for name, column in source.items()]
    return _of_rows([source])


def _is_by_row_number(values: object) -> bool:
    """Whether this is a column as pandas' `to_dict` writes it."""
    return isinstance(values, Mapping) and bool(values) and all(isinstance(key, int) for key in values)


def _is_column(values: Any) -> bool:
    is_sequence = hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping)
    return is_sequence and getattr(values, "ndim", 1) > 0


def _of_rows(rows: Sequence[Mapping[Any, Any]]) -> _NamedColumns:
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    check_names(names, "The table")
    return [(name, [row.get(name) for row in rows]) for name in names]


def _of_array(array: Any, options: ReadOptions) -> _NamedColumns:
    if isinstance(array, np.ndarray) and array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    if isinstance(array, np.ndarray) and array.ndim == 2:
        width = array.shape[1]
        if options.names is None and options.like is None:
            names = tuple(f"x{position}" for position in range(width))
        else:
            names = positional_names(width, options, "The array")
        plain = array if is_masked(array) else np.asarray(array)  # the columns of an `np.matrix` would stay 2-D
        return list(zip(names, plain.T, strict=True))
    shape = f" of shape {array.shape}" if isinstance(array, np.ndarray) else ""
    raise BroadloomError(
        f"Cannot read a table from a {type(array).__name__}{shape}. "
        "Give a path, a data frame, a dict of columns, a list of dicts or a 2-D array."
    )
