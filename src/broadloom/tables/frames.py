"""Tables that are already in memory: frames, arrays, dicts and lists of rows."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from broadloom.errors import BroadloomError
from broadloom.tables import cells
from broadloom.tables.layout import positional_names
from broadloom.tables.parts import FramePart, check_names, plain
from broadloom.tables.schema import Schema

_DTYPES: dict[type, Any] = {str: pl.String, float: pl.Float64, bool: pl.Boolean, datetime.date: pl.Date}


def frame_part(source: Any, names: Sequence[str] | None, like: Schema | None) -> FramePart:
    pairs = _named_columns(source, names, like)
    labels = check_names([str(name) for name, _ in pairs], "The table")
    columns = {label: series(values) for label, (_, values) in zip(labels, pairs, strict=True)}
    for label, column in columns.items():
        if len(column) != len(columns[labels[0]]):
            raise BroadloomError(
                f"Column {label!r} has {len(column)} values but {labels[0]!r} has {len(columns[labels[0]])}. "
                "Give every column one value per row."
            )
    return FramePart(columns)


def _named_columns(source: Any, names: Sequence[str] | None, like: Schema | None) -> list[tuple[Any, Any]]:
    library = type(source).__module__.partition(".")[0]
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    elif library == "pandas" and source.ndim == 1:
        source = source.to_dict()
    elif hasattr(source, "iloc") and hasattr(source, "items"):
        return list(source.items())
    elif hasattr(source, "__arrow_c_stream__") and not isinstance(source, pl.DataFrame):
        source = pl.DataFrame(source)
    if isinstance(source, pl.DataFrame):
        return [(column.name, column) for column in source]
    if isinstance(source, Mapping):
        if all(map(_is_column, source.values())):
            return list(source.items())
        source = [source]
    if isinstance(source, list | tuple):
        if all(isinstance(row, Mapping) for row in source):
            keys = check_names(list({key: None for row in source for key in row}), "The table")
            return [(key, [row.get(key) for row in source]) for key in keys]
        source = np.array(source, dtype=object)
    if isinstance(source, np.ndarray) and source.dtype.names:
        return [(name, source[name]) for name in source.dtype.names]
    if isinstance(source, np.ndarray) and source.ndim == 2:
        if names is None and like is None:
            names = [f"x{position}" for position in range(source.shape[1])]
        names = positional_names(source.shape[1], names, like, "The array")
        return list(zip(names, np.asarray(source).T, strict=True))
    shape = f" of shape {source.shape}" if isinstance(source, np.ndarray) else ""
    raise BroadloomError(
        f"Cannot read a table from a {type(source).__name__}{shape}. "
        "Give a path, a data frame, a dict of columns, a list of dicts or a 2-D array."
    )


def _is_column(values: Any) -> bool:
    return (
        hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping) and getattr(values, "ndim", 1) > 0
    )


def series(values: Any) -> pl.Series:
    """One column from any library. Mixed Python values become text, which is then read like a file's."""
    if isinstance(values, pl.Series):
        return plain(values) if values.dtype != pl.Object else series(values.to_list())
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and np.ndim(values) == 1:
        array = np.asarray(values)
        native = np.float64 if dtype.kind == "f" and dtype.itemsize not in (4, 8) else dtype.newbyteorder("=")
        return pl.Series(np.ascontiguousarray(array, dtype=native), nan_to_null=True)
    if isinstance(dtype, np.dtype) and dtype.kind == "M":
        return pl.Series(np.asarray(values).astype("datetime64[us]"))
    if getattr(dtype, "storage", None) == "pyarrow" or type(values).__module__.startswith("pyarrow"):
        return plain(pl.Series(values))
    return _of_objects(values.tolist() if hasattr(values, "tolist") else list(values))


def _of_objects(values: list[Any]) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if len(types) > 1 or not types <= {int, *_DTYPES}:
        values = [_simple(value) for value in values]
        types = set(map(type, values)) - {type(None)}
    if list in types:
        rows = [row if row is None or type(row) is list else cells.items(cells.spell(row), "|") for row in values]
        return pl.Series([row and [cells.spell(item) for item in row] for row in rows], dtype=pl.List(pl.String))
    if int in types and types <= {int, float}:
        if all(abs(value) <= 2**53 for value in values if type(value) is int):
            return pl.Series(values, dtype=pl.Float64 if float in types else pl.Int64, strict=False)
    elif len(types) == 1 and (dtype := _DTYPES.get(types.pop())):
        try:
            return pl.Series(values, dtype=dtype)
        except UnicodeError:
            values = [value and value.encode(errors="backslashreplace") for value in values]
    texts = (cells.spell(value).encode(errors="backslashreplace").decode() or None for value in values)
    return pl.Series(list(texts), dtype=pl.String)


def _simple(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_ | np.str_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if cells.is_list(value):
        return sorted(value, key=str) if isinstance(value, set) else list(value)
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value):
        return None
    return value
