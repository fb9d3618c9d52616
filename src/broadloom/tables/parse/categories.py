"""Categories, each in one canonical form however it is written."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import polars as pl

from broadloom.tables.parse import cells, series
from broadloom.tables.parse.durations import format_duration, parse_duration
from broadloom.tables.parse.numbers import parse_number
from broadloom.tables.parse.tokens import tokenize

if TYPE_CHECKING:
    from broadloom.tables.schema import Field

LARGEST_EXACT = 2**53
"""Beyond this, neighbouring whole numbers are the same float."""

_WHOLE_WITH_POINT = re.compile(r"(?P<number>-?[0-9]+)\.0+")
_WITH_ZERO_EXPONENT = re.compile(r"(?P<number>-?[0-9]+\.[0-9]{3})e0")  # as `series.unambiguous` writes a float
# What `read_category` may change in any column: other characters than ASCII, padding, those two forms, an NA token.
_MAY_CHANGE = rf"[^ -~]|^ | $|\.0+$|\.\d\d\de0$|^{cells.NA_PATTERN}$"
_FEW_CELLS = 30  # Python reads so many in less time than Polars takes to start a query
_LONGEST_NA_TOKEN = max(map(len, cells.NA_TOKENS))


def read_category(value: object, field: "Field") -> str | None:
    """The canonical form of a category, a list's item or a token, from any Python value. None if it is missing.

    Example:
        Variants take the form that was commonest in training. A value that training never saw stays as it is.

        >>> from broadloom.tables import Field
        >>> city = Field("city", "category", canonical_forms=("New York",))
        >>> [read_category(value, city) for value in (" new york", "NEW YORK.", "Boston", "n/a")]
        ['New York', 'New York', 'Boston', None]

        A code is the same in any type, and gets back the zeros that a spreadsheet dropped:

        >>> postcode = Field("zip", "category", numeric=True, width=5)
        >>> [read_category(value, postcode) for value in ("02134", 2134, 2134.0)]
        ['02134', '02134', '02134']

        In a boolean column, all the words for true are one:

        >>> paid = Field("paid", "category", truth=("No", "Yes"))
        >>> [read_category(value, paid) for value in (True, "y", 0)]
        ['Yes', 'Yes', 'No']
    """
    text = cells.clean(cells.spell(value))
    if field.kind == "text":
        return " ".join(tokenize(text)) or None
    if text.lower() in field.missing:
        return None
    if field.seconds_per_unit and (duration := _as_duration(text)):
        return duration
    decimal = field.decimal if isinstance(value, str) else "."  # `cells.spell` writes a float with a point
    text = _as_code(text, field.numeric, decimal)
    if field.truth and (truth := cells.truth_of(text)) is not None:
        false, true = field.truth
        return true if truth else false
    if field.width and text.isascii() and text.isdigit():
        return text.zfill(field.width)
    return field.canonical_by_fold.get(cells.fold(text), text) if field.canonical_forms else text


def _as_duration(text: str) -> str | None:
    seconds = parse_duration(text)
    if seconds is None:
        seconds = parse_number(text)
    return format_duration(seconds) if seconds is not None and math.isfinite(seconds) else None


def _as_code(text: str, numeric: bool, decimal: str) -> str:
    """One form for `1` and `1.0`, and in a column of numbers for `1e+00` too. Bare digits stay as they are."""
    if decimal == "." or not numeric:
        short = _WHOLE_WITH_POINT.fullmatch(text) or _WITH_ZERO_EXPONENT.fullmatch(text)
        if short:
            return short["number"]
    if numeric and not (text.isascii() and text.removeprefix("-").isdigit()):
        value = parse_number(text, decimal)
        if value is not None and abs(value) < LARGEST_EXACT:
            return cells.spell(value)
    return text


def read_categories(column: pl.Series, field: "Field") -> pl.Series:
    """`read_category` for a column of any type."""
    if column.dtype != pl.String and field.decimal != ".":
        return series.map_distinct(column, field.canonical, pl.String)
    column = series.as_text(column)
    if len(column) <= _FEW_CELLS:
        categories = [None if text is None else field.canonical(text) for text in column.to_list()]
        return pl.Series(categories, dtype=pl.String)
    needs_python = series.evaluate(column, _may_change(series.CELL, field))
    return series.map_where(needs_python, column, field.canonical, into=column)


def _may_change(column: pl.Expr, field: "Field") -> pl.Expr:
    """Holds at least for those cells that are not in their canonical form."""
    if field.canonical_forms or field.truth or field.seconds_per_unit:
        canonical_forms = pl.Series(field.canonical_forms or field.truth, dtype=pl.String)
        return ~column.is_in(pl.lit(canonical_forms.implode()))
    if field.numeric or field.width:
        min_digits = field.width or 1
        return ~column.str.contains(f"^[0-9]{{{min_digits},}}$")
    return column.str.contains(_MAY_CHANGE)


def already_canonical(
    columns: Mapping[str, pl.Series], fields: Sequence["Field"], is_trimmed_ascii: bool, has_points: bool
) -> frozenset[str]:
    """The keys of the category fields whose cells need no change, found in one query.

    Args:
        columns: Raw cells by name.
        fields: Fields of any kind.
        tidy: The cells are known to be ASCII without padding.
        has_points: Some cell may contain a point.
    """
    fields = [field for field in fields if field.kind == "category" and columns[field.name].dtype == pl.String]
    if not fields:
        return frozenset()
    checks = []
    for position, field in enumerate(fields):
        column = pl.col(str(position))
        is_plain = not (field.canonical_forms or field.truth or field.seconds_per_unit or field.numeric or field.width)
        if is_trimmed_ascii and is_plain:
            # The pattern costs as much as parsing did, so it sees only the cells that could match.
            could_match = column.str.len_bytes() <= _LONGEST_NA_TOKEN
            if has_points:
                could_match |= column.str.ends_with("0")
            column = column.filter(could_match)
        checks.append(_may_change(column, field).any())
    frame = pl.DataFrame({str(position): columns[field.name] for position, field in enumerate(fields)})
    changes = frame.select(checks).row(0)
    return frozenset(field.key for field, change in zip(fields, changes, strict=True) if not change)
