"""Choosing a column's kind, or the reason to leave it out."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from broadloom.tables.inference import codes
from broadloom.tables.inference.categories import category_field
from broadloom.tables.inference.dates import date_field, holds_dates
from broadloom.tables.inference.identifiers import identify_people
from broadloom.tables.inference.lists import find_separator, list_field
from broadloom.tables.inference.name_hints import is_saved_index
from broadloom.tables.inference.numbers import number_field
from broadloom.tables.inference.stats import ColumnStats, is_date
from broadloom.tables.parse import dates, series
from broadloom.tables.parse.categories import LARGEST_EXACT, read_categories
from broadloom.tables.parse.numbers import read_numbers
from broadloom.tables.parse.text import tokenize
from broadloom.tables.schema import ALL_BLANK, CONSTANT, IDENTIFIER, IGNORED, ROW_INDEX, Field, Kind

Decision = list[Field] | str
"""A column's readings, or the reason to leave it out."""

MAX_DISTINCT_SHARE = 0.95
"""If more of a column's values are distinct, they identify rows."""
_MIN_IDENTIFIER_ROWS = 20  # in a smaller table, values that do not recur show nothing

_SERIALS = (36_526, 49_310)  # the years 2000 to 2034, as a spreadsheet counts days
_MIN_SERIAL_ROWS = 10
_COMPACT_DAYS = (1900_01_01, 2100_12_31)
_COMPACT_MONTHS = (1950_01, 2100_12)
_MIN_MONTHS = 12  # without a name for a time; so many six-digit numbers do not all end in 01 to 12 by chance
_RECENT_SECONDS = (6e8, 4e9)  # since 1970: from 1989 to 2096
_TWO_DIGITS = 100  # smaller numbers are ages, hours, ratings and the like

# Cells that mostly differ are text from 1.5 words on. Phrases that recur are worth reading as words too if there are
# many of them, and the fewer there are, the longer they must be.
_MIN_TEXT_WORDS = 1.5
_SOME_PHRASES, _MIN_WORDS_OF_SOME = 30, 4.0
_MANY_PHRASES, _MIN_WORDS_OF_MANY = 100, 1.8
_WORD_SAMPLE = 2000  # cells; enough for the common words of any language to recur
_LIST_SAMPLE = 1000

_FIELD_MAKERS: dict[Kind, Callable[[ColumnStats, str], Field]] = {
    "number": number_field,
    "date": date_field,
    "category": category_field,
    "list": list_field,
    "text": lambda column, reason: Field(column.name, "text", reason, had_missing=column.raw.has_nulls()),
}


def field_for(column: ColumnStats, kind: Kind, reason: str) -> Field:
    """The field that reads a column as a given kind."""
    return _FIELD_MAKERS[kind](column, reason)


def decide(column: ColumnStats) -> Decision:
    """What a column is taken for."""
    kind, dtype = column.hint.implied_kind, column.raw.dtype
    if kind:
        return IGNORED if kind == "ignore" else [field_for(column, kind, "declared")]
    if _is_saved_index(column):
        return ROW_INDEX
    if not column.filled:
        return ALL_BLANK
    if dtype.is_nested():
        return _of_lists(column) if dtype == pl.List else "nested values"
    if dtype in (pl.Date, pl.Datetime):
        return _of_dates(column, "stored as dates")
    if column.is_numbers:
        return _of_numbers(column)
    return _of_dates(column, "written as dates") if holds_dates(column) else _of_words(column)


def _is_saved_index(column: ColumnStats) -> bool:
    if column.annotation == "index":
        return True
    return (
        is_saved_index(column.name) and column.is_numbers and column.is_whole and len(column.finite) == len(column.raw)
    )


def _of_dates(column: ColumnStats, reason: str) -> Decision:
    return CONSTANT if column.raw.drop_nulls().n_unique() == 1 else [date_field(column, reason)]


def _of_lists(column: ColumnStats) -> Decision:
    items = series.flatten(column.raw).drop_nulls()
    if items.is_empty():
        return ALL_BLANK
    values = read_numbers(items.head(_LIST_SAMPLE), Field(column.name, "number"))
    if not values.has_nulls() and 2 * (values % 1 != 0).sum() > len(values):
        return "lists of decimal numbers; give each its own column"
    return [list_field(column, "stored as lists")]


def _of_numbers(column: ColumnStats) -> Decision:
    low, high = column.bounds
    if not len(column.finite):
        return ALL_BLANK
    if low == high and abs(high) < LARGEST_EXACT:
        if len(column.finite) == len(column.raw):
            return CONSTANT
        if not codes.has_leading_zeros(column):
            return [category_field(column, "one value or blank")]
    if column.seconds_per_unit and not column.unit:
        return [number_field(column, "durations or times of day, in seconds")]
    if column.annotation == "category" and column.is_whole:
        return _of_codes(column, "stored as categories")
    if column.annotation in ("category", "ordered category"):
        return _as_both(column, "stored as categories")
    if reason := _why_dates(column):
        return [date_field(column, reason)]
    if not column.is_whole or column.unit or _has_signs(column):
        return [number_field(column, "numbers")]
    return _of_whole_numbers(column)


def _has_signs(column: ColumnStats) -> bool:
    """Codes have no currencies, percent signs or thousands."""
    return column.raw.dtype == pl.String and column.share(re.compile(r"[%$€£¥]|\d[,.]\d{3}").search) >= 0.5


def _why_dates(column: ColumnStats) -> str | None:
    """The reason to take numbers for dates, if there is one."""
    (low, high), name_hint = column.bounds, column.name_hint
    if _SERIALS[0] <= low and high <= _SERIALS[1] and name_hint != "amount" and len(column.finite) >= _MIN_SERIAL_ROWS:
        if name_hint == "time" and "date" in column.name.lower():
            return "a spreadsheet's day numbers"
        if name_hint != "code":
            column.notices.append(
                f"Column {column.name!r} is read as numbers, but its values could be a spreadsheet's dates. "
                "If they are, format them as dates and export again."
            )
    if name_hint == "code" or not column.is_whole:
        return None
    if _COMPACT_DAYS[0] <= low and high <= _COMPACT_DAYS[1] and all(map(is_date, column.sample)):
        return "dates written as 20241231"
    if _COMPACT_MONTHS[0] <= low and high <= _COMPACT_MONTHS[1] and name_hint != "amount":
        months = np.unique(column.finite)
        are_months = bool(((months % 100 >= 1) & (months % 100 <= 12)).all())
        if are_months and (name_hint == "time" or len(months) >= _MIN_MONTHS):
            return "months written as 202412"
    return None


def _of_whole_numbers(column: ColumnStats) -> Decision:
    (low, high), name_hint = column.bounds, column.name_hint
    if name_hint == "code":
        return _of_codes(column, "whole numbers under a name for a code")
    if name_hint == "time" and _are_timestamps(low, high):
        return [number_field(column, "whole numbers")]
    if codes.are_random_ids(column):
        return _of_codes(column, "whole numbers too long to be amounts")
    is_quantity = name_hint in ("time", "amount")
    if not is_quantity and codes.has_leading_zeros(column):
        if high < _TWO_DIGITS:  # hours and months are often padded too
            return _as_both(column, "numbers with leading zeros")
        return _of_codes(column, "digits with leading zeros")
    if codes.is_row_counter(column):
        return IDENTIFIER
    if is_quantity or (not name_hint and (low < -1 or high < _TWO_DIGITS)):  # -1 is a common code for "none"
        return [number_field(column, "whole numbers")]
    if codes.are_long_codes(column):
        return _of_codes(column, "whole numbers too long to be amounts")
    distinct, counts = np.unique(column.finite, return_counts=True)
    if name_hint == "group" and len(distinct) > 2 and counts.sum() >= codes.MIN_ROWS_PER_CODE * len(distinct):
        return _as_both(column, "whole numbers that recur, under a name for a group")
    if codes.recur_like_codes(distinct, counts):
        return _as_both(column, "whole numbers that recur like codes")
    return [number_field(column, "whole numbers")]


def _are_timestamps(low: float, high: float) -> bool:
    earliest, latest = _RECENT_SECONDS
    return any(earliest < low / scale and high / scale < latest for scale in dates.EPOCH_UNITS.values())


def _as_both(column: ColumnStats, reason: str) -> list[Field]:
    """Wages and prices recur as codes do. So where only that speaks for codes, their order is kept as well."""
    return [category_field(column, f"{reason}; also read as a number"), number_field(column, reason)]


def _of_codes(column: ColumnStats, reason: str) -> Decision:
    distinct = column.raw.drop_nulls().n_unique()
    if distinct == 1 and column.filled == len(column.raw):
        return CONSTANT
    if distinct == column.filled or _hardly_recur(distinct, column.filled):
        return IDENTIFIER
    return [category_field(column, reason)]


def _hardly_recur(distinct: int, rows: int) -> bool:
    return rows >= _MIN_IDENTIFIER_ROWS and distinct > MAX_DISTINCT_SHARE * rows


def _of_words(column: ColumnStats) -> Decision:
    if separator := find_separator(column):
        return [list_field(column, f"several values in a cell, joined by {separator!r}")]
    field = category_field(column, "text with recurring values")
    categories = read_categories(column.counts["value"], field)
    filled = int(column.counts["count"].to_numpy()[categories.is_not_null().to_numpy()].sum())
    distinct = categories.n_unique() - categories.has_nulls()
    if not filled:
        return ALL_BLANK
    if distinct == 1 and filled == len(column.raw):
        return CONSTANT
    mostly_differ = 2 * distinct > filled >= _MIN_IDENTIFIER_ROWS
    if mostly_differ and identify_people(column.name, column.larger_sample(_WORD_SAMPLE)):
        return IDENTIFIER
    is_code = column.name_hint == "code"
    if (mostly_differ or distinct > _SOME_PHRASES) and not is_code:
        words = _words_per_cell(column)
        if mostly_differ and words >= _MIN_TEXT_WORDS:
            return [field_for(column, "text", "free text")]
        if words >= (_MIN_WORDS_OF_MANY if distinct > _MANY_PHRASES else _MIN_WORDS_OF_SOME):
            return [
                replace(field, reason="phrases that recur; also read as text"),
                field_for(column, "text", "phrases"),
            ]
    if _hardly_recur(distinct, filled) or (is_code and distinct == filled):
        return IDENTIFIER
    return [field]


def _words_per_cell(column: ColumnStats) -> float:
    """Pieces of an id such as 7590-VHVEG are not words, so only spaces and ideographs part them here."""
    counts = [len(tokenize(text)) if " " in text or not text.isascii() else 1 for text in column.sample.elements()]
    return sum(counts) / max(1, len(counts))
