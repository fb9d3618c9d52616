"""Whole columns of raw cells into typed values.

Polars takes the cells that are evidently clean. Each distinct other cell goes once through the functions that
define a cell's meaning, so that a column and a single row cannot disagree.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from broadloom.tables import cells, dates
from broadloom.tables.parts import Batch
from broadloom.tables.schema import Field

STRINGS = pl.List(pl.String)
_MARK = "|".join(re.escape(mark) for mark in sorted(cells.MARKS) if mark.isascii())
_UNCLEAN = rf"[^ -~]|^ | $|\.0+$|^(?i-u:{_MARK})$"
_LONGEST_MARK = max(map(len, cells.MARKS))
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:(?P<gap>[T ])\d\d:\d\d:\d\d(?P<part>\.\d{1,6})?(?:(?P<zone>[+-]\d\d:\d\d)|(?P<z>Z?)))?"
)
_CELL = pl.col("cell")


def unique(column: pl.Series) -> pl.Series:
    """The distinct values, without the copy into one piece that `Series.unique` makes of a long column."""
    return _evaluate(column, _CELL.unique()) if len(column) > 1_000_000 else column.unique()


def each_distinct(column: pl.Series, function: Callable[[Any], Any], dtype: Any) -> pl.Series:
    """Apply a Python function once to each distinct value. Nulls stay null."""
    distinct = unique(column).drop_nulls()
    if distinct.is_empty():
        return pl.Series(dtype=dtype).extend_constant(None, len(column))
    results = pl.Series([function(value) for value in distinct.to_list()], dtype=dtype)
    if dtype == column.dtype and results.equals(distinct):
        return column
    if dtype != STRINGS:
        return column.replace_strict(distinct, results, default=None, return_dtype=dtype)
    positions = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    return results.gather(column.replace_strict(distinct, positions, default=None))


def _mend(values: pl.Series, column: pl.Series, odd: pl.Series, function: Callable[[str], Any]) -> pl.Series:
    """Replace `values` where `odd` holds by what `function` makes of the cells there."""
    if not odd.any():
        return values
    rows = odd.arg_true()
    return values.clone().scatter(rows, each_distinct(column.gather(rows), function, values.dtype))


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
    return each_distinct(column, cells.spell, pl.String)


def numbers(column: pl.Series, decimal: str = ".", unit: str = "") -> pl.Series:
    """Float64, with null both for a null and for an unreadable cell, and NaN or infinity for other blanks."""
    if column.dtype == pl.Float64:
        return column
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    column = as_text(column)
    plain = column
    if decimal == ",":  # a point may group thousands, so such cells must miss the shortcut
        plain = column.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
    values = plain.cast(pl.Float64, strict=False)
    if values.null_count() == column.null_count():
        return values
    if plain.head(100).str.starts_with(" ").any():
        values = plain.str.strip_chars(" ").cast(pl.Float64, strict=False)
    odd = values.is_null() & column.is_not_null()
    return _mend(values, column, odd, lambda text: cells.number(text, decimal, unit))


def seconds(column: pl.Series, settle: Callable[[pl.Series], str], format: str | None = None) -> pl.Series:
    """Seconds since 1970, with blanks and unreadable cells as in `numbers`.

    `settle` is shown the cells that are not ISO dates, and gives their order of day and month.
    """
    if column.dtype in (pl.Date, pl.Datetime):
        return _evaluate(column, _seconds_of(_CELL, column.dtype == pl.Date))
    column = as_text(column)
    first = column.first(ignore_nulls=True)
    if format is None and isinstance(first, str) and (iso := _ISO.fullmatch(first)):
        if iso["gap"]:
            layout = f"%Y-%m-%d{iso['gap']}%H:%M:%S{'%.f' if iso['part'] else ''}{'%:z' if iso['zone'] else iso['z']}"
            moments = _CELL.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
        else:
            moments = _CELL.str.to_date("%Y-%m-%d", strict=False, cache=False)
        alike = (_CELL.str.len_bytes() == len(first)) & (_CELL >= "1")  # Polars would also take 24-3-4
        values = _evaluate(column, pl.when(alike).then(_seconds_of(moments, not iso["gap"])))
        if values.null_count() == column.null_count():
            return values
        odd = values.is_null() & column.is_not_null()
        order = settle(column.filter(odd))
        return _mend(values, column, odd, lambda text: dates.seconds(text, order))
    order = settle(column)
    return each_distinct(column, lambda text: dates.seconds(text, order, format), pl.Float64)


def _seconds_of(moments: pl.Expr, whole_days: bool) -> pl.Expr:
    if whole_days:
        return moments.to_physical() * 86400.0
    micro = moments.dt.epoch("us")
    return (micro // 1_000_000).cast(pl.Float64) + (micro % 1_000_000).cast(pl.Float64) / 1e6


def _evaluate(column: pl.Series, expression: pl.Expr) -> pl.Series:
    """Run an expression of `_CELL` on every core, piece by piece, without whole columns of intermediate values."""
    query = column.to_frame("cell").lazy().select(expression)
    return query.collect(engine="streaming" if len(column) > 50_000 else "in-memory").to_series().alias("")


def finite(values: pl.Series) -> pl.Series:
    """Write every kind of blank as NaN."""
    if values.has_nulls():
        values = values.fill_null(math.nan)
    if math.isfinite(values.sum()):
        return values
    infinite = values.is_infinite()
    return values.set(infinite, math.nan) if infinite.any() else values


def count_blanks(typed: pl.Series) -> int:
    if typed.dtype != pl.Float64:
        return typed.null_count()
    return 0 if math.isfinite(typed.sum()) else int(typed.is_nan().sum())


def categories(column: pl.Series, field: Field) -> pl.Series:
    """Each cell in its canonical spelling."""
    if column.dtype != pl.String and field.decimal != ".":
        return each_distinct(column, field.canonical, pl.String)
    column = as_text(column)
    return _mend(column, column, _evaluate(column, _suspect(_CELL, field)), field.canonical)


def _suspect(column: pl.Expr, field: Field) -> pl.Expr:
    """Holds at least for those cells that are not in their canonical spelling."""
    if field.spellings:
        return ~column.is_in(pl.lit(pl.Series(field.spellings).implode()))
    if field.numeric or field.width:
        return ~column.str.contains(f"^[0-9]{{{field.width or 1},}}$")
    return column.str.contains(_UNCLEAN)


def already_canonical(batch: Batch, fields: Sequence[Field]) -> frozenset[str]:
    """The keys of the category fields whose cells need no change, found in one query."""
    fields = [field for field in fields if field.kind == "category" and batch.columns[field.name].dtype == pl.String]
    checks = []
    for position, field in enumerate(fields):
        column = pl.col(str(position))
        if batch.tidy and not (field.spellings or field.numeric or field.width):
            # The pattern costs as much as parsing did, so it sees only the cells that could match.
            short = column.str.len_bytes() <= _LONGEST_MARK
            column = column.filter(short | column.str.ends_with("0") if batch.points else short)
        checks.append(_suspect(column, field).any())
    if not checks:
        return frozenset()
    frame = pl.DataFrame({str(position): batch.columns[field.name] for position, field in enumerate(fields)})
    return frozenset(field.key for field, odd in zip(fields, frame.select(checks).row(0), strict=True) if not odd)


def tokens(column: pl.Series) -> pl.Series:
    """The words of each cell."""
    column = as_text(column).fill_null("")
    odd = column.str.contains(rf"[^ -~]|^ *(?i-u:{_MARK}) *$")
    column = _mend(column, column, odd, lambda text: " ".join(cells.tokens(text)))
    return column.str.to_lowercase().str.extract_all(cells.TOKEN)


def split(column: pl.Series, separator: str) -> pl.Series:
    """The items of each cell, as they are written."""
    if column.dtype != pl.List:
        column = as_text(column)
        if column.str.contains(r"[\[{]").any():
            return each_distinct(column, lambda text: cells.items(text, separator), STRINGS)
        blank = column.str.contains(rf"^\s*(?i-u:{_MARK})\s*$") if separator in "/.-" else None
        return (column if blank is None else column.set(blank.fill_null(False), None)).str.split(separator)
    return column


def flatten(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False, keep_nulls=False)


def lists(column: pl.Series, field: Field) -> pl.Series:
    """The items of each cell in their canonical spellings, without blanks."""
    nested = split(column, field.separator)
    rows = pl.DataFrame({"row": pl.int_range(len(nested), eager=True), "item": nested})
    flat = rows.explode("item", empty_as_null=True, keep_nulls=True)
    flat = flat.with_columns(item=categories(flat["item"], field))
    return flat.group_by(pl.col("row").set_sorted(), maintain_order=True).agg(pl.col("item").drop_nulls())["item"]
