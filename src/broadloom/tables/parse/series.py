"""Helpers for Polars columns."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import polars as pl

from broadloom.tables.parse import cells

STRINGS = pl.List(pl.String)
CELL = pl.col("cell")
"""Stands for the column in the expression that `evaluate` is given."""

_STREAMED_ROWS = 50_000  # below this, starting Polars' streaming engine costs more than it saves
_THREADED_ROWS = 5000  # below this, starting threads costs more than it saves
_LONG_COLUMN = 1_000_000  # from here on, a copy of a column is worth avoiding

DataType = pl.DataType | type[pl.DataType]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_columns(function: Callable[[_Item], _Result], items: Sequence[_Item], rows: int) -> list[_Result]:
    """Do a job for each column, on every core if there are enough `rows` to repay it. Polars releases the GIL."""
    if rows < _THREADED_ROWS or len(items) < 2 or pl.thread_pool_size() == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(function, items))


def evaluate(column: pl.Series, expression: pl.Expr) -> pl.Series:
    """Run an expression of `CELL` on every core, piece by piece, without whole columns of intermediate values."""
    query = column.to_frame("cell").lazy().select(expression)
    frame = query.collect(engine="streaming" if len(column) > _STREAMED_ROWS else "in-memory")
    return frame.to_series().alias("")


def unique(column: pl.Series) -> pl.Series:
    """The distinct values, without the copy into one piece that `Series.unique` makes of a long column."""
    return evaluate(column, CELL.unique()) if len(column) > _LONG_COLUMN else column.unique()


def nulls(length: int, dtype: DataType = pl.String) -> pl.Series:
    """A column of nothing but nulls."""
    return pl.Series(dtype=dtype).extend_constant(None, length)


def map_distinct(column: pl.Series, function: Callable[[Any], Any], dtype: DataType) -> pl.Series:
    """Apply a Python function once to each distinct value. Nulls stay null."""
    distinct = unique(column).drop_nulls()
    if distinct.is_empty():
        return nulls(len(column), dtype)
    results = pl.Series([function(value) for value in distinct.to_list()], dtype=dtype)
    if dtype == column.dtype and results.equals(distinct):
        return column
    if dtype != STRINGS:
        return column.replace_strict(distinct, results, default=None, return_dtype=dtype)
    # `replace_strict` cannot give lists, so it gives their positions.
    positions = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    return results.gather(column.replace_strict(distinct, positions, default=None))


def map_where(where: pl.Series, column: pl.Series, function: Callable[[Any], Any], *, into: pl.Series) -> pl.Series:
    """A copy of `into` that has `function(cell)` for the cells of `column` at which `where` holds.

    This is the slow path of parsing: `into` has what Polars could do, and Python does the rest.

    Example:
        >>> column = pl.Series(["1", "two"])
        >>> parsed = column.cast(pl.Int64, strict=False)
        >>> map_where(parsed.is_null(), column, {"two": 2}.get, into=parsed).to_list()
        [1, 2]
    """
    if not where.any():
        return into
    rows = where.arg_true()
    return into.clone().scatter(rows, map_distinct(column.gather(rows), function, into.dtype))


def as_text(column: pl.Series) -> pl.Series:
    """Any column as `cells.spell` writes it."""
    if column.dtype == pl.String:
        return column
    if column.dtype.is_integer() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.String)
    if column.dtype.is_float():
        whole = column.cast(pl.Int64, strict=False)
        if whole.null_count() == column.null_count() and (whole == column).all():
            return whole.cast(pl.String)
        if column.dtype == pl.Float32:  # keep 0.1 from becoming 0.10000000149
            column = column.cast(pl.String).cast(pl.Float64)
    if column.dtype.is_nested():
        return pl.Series([cells.spell(value) for value in column.to_list()], dtype=pl.String)
    return map_distinct(column, cells.spell, pl.String)


def as_text_among_text(column: pl.Series) -> pl.Series:
    """`as_text` for values that join cells of text, where they must not lose their meaning."""
    if column.dtype == pl.Duration:
        return map_distinct(column, lambda length: f"PT{length.total_seconds():f}S", pl.String)
    return unambiguous(as_text(column)) if column.dtype.is_numeric() else as_text(column)


def unambiguous(numbers: pl.Series) -> pl.Series:
    """Rewrite the numbers whose point could be taken to group thousands: `1.125` becomes `1.125e0`."""
    return numbers.str.replace(r"^(-?[1-9]\d{0,2}\.\d{3})$", "${1}e0")


def concat(columns: Iterable[pl.Series]) -> pl.Series:
    """Join the pieces of a column, whose types may differ from file to file."""
    pieces = list(columns)
    dtypes = {piece.dtype for piece in pieces if piece.null_count() < len(piece)} or {pieces[0].dtype}
    if len(dtypes) == 1:
        dtype = dtypes.pop()
        return pl.concat([piece if piece.dtype == dtype else nulls(len(piece), dtype) for piece in pieces])
    return pl.concat([as_text_among_text(piece) for piece in pieces])


def flatten(lists: pl.Series) -> pl.Series:
    """The items of all lists, end to end."""
    return lists.explode(empty_as_null=False, keep_nulls=False)


def with_nan_for_missing(values: pl.Series) -> pl.Series:
    """Write nulls and infinities as NaN, which is how typed numbers and dates say that they are missing."""
    if values.has_nulls():
        values = values.fill_null(math.nan)
    if math.isfinite(values.sum()):  # the quickest proof that every value is finite
        return values
    infinite = values.is_infinite()
    return values.set(infinite, math.nan) if infinite.any() else values


def count_missing(typed: pl.Series) -> int:
    """The NaNs in a typed column of numbers or dates, or the nulls in one of categories."""
    if typed.dtype != pl.Float64:
        return typed.null_count()
    return 0 if math.isfinite(typed.sum()) else int(typed.is_nan().sum())
