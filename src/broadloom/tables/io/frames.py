"""Tables that are already in memory: frames, arrays, dicts and lists of rows."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from broadloom.errors import BroadloomError
from broadloom.tables.io import nested
from broadloom.tables.io.columns import annotation_of, simplified, to_series
from broadloom.tables.io.fragment import BATCH_BYTES, Annotation, Batch, Fragment, even_ranges, numbered
from broadloom.tables.io.header import positional_names
from broadloom.tables.io.options import ReadOptions
from broadloom.tables.io.pandas_metadata import pandas_annotations
from broadloom.tables.names import Names, check_names
from broadloom.tables.parse import cells, series

_Named = list[tuple[Any, Any]]
"""Columns of any library, each with its name."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameFragment(Fragment):
    """Columns in memory."""

    columns: Mapping[str, pl.Series]
    row_numbers: Sequence[int]
    """What messages call each row."""

    @classmethod
    def of(cls, columns: Mapping[str, pl.Series], origin: str, **others: Any) -> Self:
        """A fragment whose rows are numbered from 1."""
        height = len(next(iter(columns.values()), ()))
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
        """Not Polars' own hash, which may change with its version and would then refuse earlier checkpoints."""
        for batch in self.batches(self.names, (), BATCH_BYTES):
            for column in batch.columns.values():
                if column.dtype.is_float() or column.dtype.is_temporal():
                    yield column.to_physical().to_numpy().tobytes()
                else:
                    yield series.as_text(column).fill_null("\0").str.join("\x1f").item().encode()

    def split(self, count: int) -> Sequence[Self]:
        return [self.rows(start, stop) for start, stop in even_ranges(0, len(self.row_numbers), count)]

    def rows(self, start: int, stop: int) -> Self:
        """A range of the rows."""
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return dataclasses.replace(self, columns=columns, row_numbers=self.row_numbers[start:stop])


def holds_rows(source: Any) -> bool:
    """Whether a source is a list of dicts."""
    return isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source)


def open_frame(source: Any, options: ReadOptions) -> FrameFragment:
    """Any table in memory as a fragment."""
    pairs = [(str(name), values) for name, values in _named_columns(source, options)]
    check_names([name for name, _ in pairs], "The table")
    metadata = source.schema.metadata if _is_arrow_table(source) else None
    annotations = pandas_annotations(metadata.get(b"pandas") if metadata else None)
    flat: list[tuple[str, pl.Series]] = []
    parents = set()
    for name, values in pairs:
        column = _series(name, values, options)
        if column.dtype == pl.Struct:
            flat += ((inner, simplified(field)) for inner, field in nested.flatten_column(name, column))
        else:
            flat.append((name, column))
        if column.dtype == pl.Struct or column.null_count() == len(column):
            parents.add(name)
        if annotation := annotation_of(values):
            annotations.setdefault(name, annotation)
    check_names([name for name, _ in flat], "The table")
    _check_lengths(flat)
    columns = dict(flat)
    omitted = [name for name in nested.inside(options.needed, parents) if name not in columns]
    return FrameFragment.of(columns, "the table", annotations=annotations, constants=dict.fromkeys(omitted))


def _series(name: str, values: Any, options: ReadOptions) -> pl.Series:
    """A column. Its objects stay whole, as text, for a model that was trained on their text."""
    column = to_series(values)
    if column.dtype != pl.Struct or name not in options.needed:
        return column
    objects = column if _library(values) == "pyarrow" else values
    return to_series([cells.spell(value) or None for value in objects])


def columns_of(source: Any) -> dict[str, pl.Series]:
    """The columns of a frame or an array as Polars series, which can be given to `open_table` under other names.

    Args:
        source: A table in memory. The columns of an array are called `x0`, `x1` and so on.
    """
    fragment = open_frame(source, ReadOptions())
    columns = dict(fragment.columns)
    categorical: list[Annotation] = ["category", "ordered category"]
    for name in columns:
        if fragment.annotations.get(name) in categorical and columns[name].dtype.is_numeric():
            columns[name] = series.as_text(columns[name]).cast(pl.Categorical)
    return columns


def _check_lengths(columns: Sequence[tuple[str, pl.Series]]) -> None:
    for name, column in columns:
        first_name, first = columns[0]
        if len(column) != len(first):
            raise BroadloomError(
                f"Column {name!r} has {len(column)} values but {first_name!r} has {len(first)}. "
                "Give every column one value per row."
            )


def _library(source: Any) -> str:
    return type(source).__module__.partition(".")[0]


def _is_arrow_table(source: Any) -> bool:
    return _library(source) == "pyarrow" and hasattr(source, "column_names")


def _named_columns(source: Any, options: ReadOptions) -> _Named:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return [(column.name, column) for column in source]
    if _library(source) == "pandas" and source.ndim == 1:
        return _of_rows([source.to_dict()])
    if hasattr(source, "iloc") and hasattr(source, "items"):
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


def _of_pandas(frame: Any, options: ReadOptions) -> _Named:
    """The index is no column, unless a model needs a column of its name."""
    pairs = list(frame.items())
    needed, present = Names(options.needed), Names(str(name) for name, _ in pairs)
    for level, name in enumerate(frame.index.names):
        if name is not None and needed.find(str(name)) and not present.find(str(name)):
            pairs.append((name, frame.index.get_level_values(level)))
    return pairs


def _of_mapping(source: Mapping[Any, Any]) -> _Named:
    """A dict holds columns if all its values are sequences, or dicts by row number. Any other dict is one row."""
    values = list(source.values())
    if all(map(_is_column, values)):
        return list(source.items())
    if all(isinstance(value, Mapping) and value and all(isinstance(key, int) for key in value) for value in values):
        rows = list(values[0])
        if all(value.keys() == values[0].keys() for value in values):
            return [(name, [column[row] for row in rows]) for name, column in source.items()]
    return _of_rows([source])


def _is_column(values: Any) -> bool:
    is_sequence = hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping)
    return is_sequence and getattr(values, "ndim", 1) > 0


def _of_rows(rows: Sequence[Mapping[Any, Any]]) -> _Named:
    names = list({name: None for row in rows for name in row})
    check_names(names, "The table")
    return [(name, [row.get(name) for row in rows]) for name in names]


def _of_array(array: Any, options: ReadOptions) -> _Named:
    if isinstance(array, np.ndarray) and array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    if isinstance(array, np.ndarray) and array.ndim == 2:
        width = array.shape[1]
        is_unnamed = options.names is None and options.like is None
        names = [f"x{i}" for i in range(width)] if is_unnamed else positional_names(width, options, "The array")
        return list(zip(names, np.asarray(array).T, strict=True))
    shape = f" of shape {array.shape}" if isinstance(array, np.ndarray) else ""
    raise BroadloomError(
        f"Cannot read a table from a {type(array).__name__}{shape}. "
        "Give a path, a data frame, a dict of columns, a list of dicts or a 2-D array."
    )
