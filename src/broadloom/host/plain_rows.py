"""A table in memory as dicts of Python values, which a forked worker can read without Polars' threads."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from broadloom.host import forks

_BATCH_ROWS = 1024
"""Enough to spread the cost of a call to the networks, and few enough that long texts are padded cheaply."""


def batches(data: Any) -> Iterator[Sequence[Mapping[str, Any]]]:
    """The rows of a pandas, Polars or Arrow frame, of a dict of columns, or of a list of dicts. Others are refused."""
    rows = _rows(data)
    for start in range(0, len(rows), _BATCH_ROWS):
        yield rows[start : start + _BATCH_ROWS]


def by_position(data: Any) -> list[Any]:
    """The columns of a frame or of a 2-D array, in their order."""
    return list(data.T if isinstance(data, np.ndarray) else _columns(data).values())


def _rows(data: Any) -> list[dict[str, Any]]:
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        return [{name: _plain(value) for name, value in row.items()} for row in data]
    columns = {str(name): _values(column) for name, column in _columns(data).items()}
    lengths = {len(values) for values in columns.values()}
    if len(lengths) != 1:
        raise forks.refusal("polars")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _columns(data: Any) -> Mapping[Any, Any]:
    if isinstance(data, pl.DataFrame):
        return data.to_dict(as_series=False)
    if hasattr(data, "to_pydict"):  # Arrow
        return data.to_pydict()
    if hasattr(data, "items"):  # pandas, or a dict
        return dict(data.items())
    raise forks.refusal("polars")


def _values(column: Any) -> list[Any]:
    if not isinstance(column, list | tuple) and getattr(column, "ndim", 0) < 1:
        raise forks.refusal("polars")
    return [_plain(value) for value in column]


def _plain(value: Any) -> Any:
    """A value of pandas or NumPy as Python's own."""
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if hasattr(value, "to_pydatetime"):
        return value.to_pydatetime(warn=False)
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
