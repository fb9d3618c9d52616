"""Choosing a column's kind, or the reason to leave it out."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from broadloom.tables.inference import codes, thresholds
from broadloom.tables.inference.categories import category_field
from broadloom.tables.inference.column_stats import ColumnStats, is_date
from broadloom.tables.inference.dates import date_field, holds_dates
from broadloom.tables.inference.identifiers import are_personal
from broadloom.tables.inference.lists import find_separator, list_field
from broadloom.tables.inference.name_hints import is_index_name
from broadloom.tables.inference.numbers import number_field
from broadloom.tables.parse import dates, series
from broadloom.tables.parse.categories import LARGEST_EXACT, read_categories
from broadloom.tables.parse.numbers import read_numbers
from broadloom.tables.parse.tokens import tokenize
from broadloom.tables.schema import ALL_MISSING, CONSTANT, IDENTIFIER, IGNORED, ROW_INDEX, Field, Kind

Decision = list[Field] | str
"""A column's fields, the main one first, or the reason to leave it out."""

_WORD_SAMPLE_CELLS = 2000  # enough for the common words of any language to recur
_LIST_SAMPLE_ITEMS = 1000  # enough to tell whether most items have decimals
_AMOUNT_SYMBOL = re.compile(r"[%$€£¥]|\d[,.]\d{3}")  # codes have no percent signs, currencies or thousands


def _text_field(column: ColumnStats, reason: str) -> Field:
    return Field(column.name, "text", reason, had_missing=column.raw.has_nulls())


_FIELD_MAKERS: dict[Kind, Callable[[ColumnStats, str], Field]] = {
    "number": number_field,
    "date": date_field,
    "category": category_field,
    "list": list_field,
    "text": _text_field,
}


def field_for(column: ColumnStats, kind: Kind, reason: str) -> Field:
    """The field that reads a column as a given kind."""
    return _FIELD_MAKERS[kind](column, reason)


def infer_kind(column: ColumnStats) -> Decision:
    """Decide how to read a feature column, or why to leave it out.

    Example:
        >>> def show(name, values):
        ...     decision = infer_kind(ColumnStats.of(name, values))
        ...     print(decision if isinstance(decision, str) else [field.kind for field in decision])
        >>> show("price", ["$1,200", "$950", "n/a"])
        ['number']
        >>> show("day", [20240131, 20240201])
        ['date']
        >>> show("tags", ["red|big", "big", "big|red"])
        ['list']

        Whole numbers go by the column's name too. Where they may be amounts or codes, they are read as both:

        >>> show("rooms", [1, 2, 3] * 3)
        ['number']
        >>> show("store_id", [1, 2, 3] * 3)
        ['category']
        >>> show("store", [1, 2, 3] * 3)
        ['category', 'number']

        A column from which nothing can be learnt is left out:

        >>> show("ticket", [f"T{row}" for row in range(100)])
        identifier
        >>> show("city", ["Lyon", "lyon "])
        constant
    """
    declared = column.hint.implied_kind
    if declared == "ignore":
        return IGNORED
    if declared:
        return [field_for(column, declared, "declared")]
    if _is_saved_index(column):
        return ROW_INDEX
    if not column.non_null:
        return ALL_MISSING
    dtype = column.raw.dtype
    if dtype.is_nested():
        return _infer_lists(column) if dtype == pl.List else "nested values"
    if dtype in (pl.Date, pl.Datetime):
        return _infer_dates(column, "stored as dates")
    if column.holds_numbers:
        return _infer_numbers(column)
    if holds_dates(column):
        return _infer_dates(column, "written as dates")
    return _infer_strings(column)


def _is_saved_index(column: ColumnStats) -> bool:
    if column.annotation == "index":
        return True
    if not is_index_name(column.name):
        return False
    return column.holds_numbers and column.is_whole and len(column.finite) == len(column.raw)


def _infer_dates(column: ColumnStats, reason: str) -> Decision:
    return CONSTANT if column.raw.drop_nulls().n_unique() == 1 else [date_field(column, reason)]


def _infer_lists(column: ColumnStats) -> Decision:
    items = series.flatten(column.raw).drop_nulls()
    if items.is_empty():
        return ALL_MISSING
    numbers = read_numbers(items.head(_LIST_SAMPLE_ITEMS), Field(column.name, "number"))
    if not numbers.has_nulls() and (numbers % 1 != 0).sum() > len(numbers) / 2:
        return "lists of decimal numbers; give each its own column"
    return [list_field(column, "stored as lists")]


def _infer_numbers(column: ColumnStats) -> Decision:
    if not len(column.finite):
        return ALL_MISSING
    low, high = column.bounds
    if low == high and abs(high) < LARGEST_EXACT:
        if len(column.finite) == len(column.raw):
            return CONSTANT
        if not codes.has_leading_zeros(column):
            return [category_field(column, "one value or blank")]
    if column.seconds_per_unit and not column.unit:
        return [number_field(column, "durations or times of day, in seconds")]
    if column.annotation == "category" and column.is_whole:
        return _as_codes(column, "stored as categories")
    if column.annotation in ("category", "ordered category"):
        return _as_category_and_number(column, "stored as categories")
    if reason := _reason_for_dates(column):
        return [date_field(column, reason)]
    if not column.is_whole or column.unit or _are_written_as_amounts(column):
        return [number_field(column, "numbers")]
    return _infer_whole_numbers(column)


def _are_written_as_amounts(column: ColumnStats) -> bool:
    return column.raw.dtype == pl.String and column.mostly(_AMOUNT_SYMBOL.search)


def _lies_within(column: ColumnStats, span: tuple[float, float]) -> bool:
    """Whether all of a column's numbers are in a closed range."""
    low, high = column.bounds
    first, last = span
    return first <= low and high <= last


def _reason_for_dates(column: ColumnStats) -> str | None:
    """The reason to take numbers for dates, if there is one."""
    name_hint = column.name_hint
    if name_hint == "code":
        return None
    could_be_serials = (
        _lies_within(column, thresholds.RECENT_SERIALS) and len(column.finite) >= thresholds.MIN_SERIAL_ROWS
    )
    if could_be_serials and name_hint != "amount":
        if name_hint == "time" and "date" in column.name.lower():
            return "a spreadsheet's day numbers"
        column.notices.append(
            f"Column {column.name!r} is read as numbers, but its values could be a spreadsheet's dates. "
            "If they are, format them as dates and export again."
        )
    if not column.is_whole:
        return None
    if _lies_within(column, thresholds.COMPACT_DAYS) and all(map(is_date, column.sample)):
        return "dates written as 20241231"
    if _lies_within(column, thresholds.COMPACT_MONTHS) and name_hint != "amount":
        distinct = np.unique(column.finite)
        months = distinct % 100
        are_months = bool(((months >= 1) & (months <= 12)).all())
        if are_months and (name_hint == "time" or len(distinct) >= thresholds.MIN_COMPACT_MONTHS):
            return "months written as 202412"
    return None


def _infer_whole_numbers(column: ColumnStats) -> Decision:
    """Amounts, codes, both, or a row counter. The first rule that applies decides."""
    low, high = column.bounds
    name_hint = column.name_hint
    if name_hint == "code":
        return _as_codes(column, "whole numbers under a name for a code")
    if name_hint == "time" and _are_timestamps(column):
        return [number_field(column, "whole numbers")]
    if codes.are_random_ids(column):
        return _as_codes(column, "whole numbers too long to be amounts")
    is_named_quantity = name_hint in ("time", "amount")
    if not is_named_quantity and codes.has_leading_zeros(column):
        if high < thresholds.SMALL_NUMBER:  # hours and months are often padded too
            return _as_category_and_number(column, "numbers with leading zeros")
        return _as_codes(column, "digits with leading zeros")
    if codes.is_row_counter(column):
        return IDENTIFIER
    looks_like_quantity = low < -1 or high < thresholds.SMALL_NUMBER  # -1 is a common code for "none"
    if is_named_quantity or (looks_like_quantity and not name_hint):
        return [number_field(column, "whole numbers")]
    if codes.are_long_codes(column):
        return _as_codes(column, "whole numbers too long to be amounts")
    distinct, counts = np.unique(column.finite, return_counts=True)
    recur = counts.sum() >= thresholds.MIN_ROWS_PER_CODE * len(distinct)
    if name_hint == "group" and len(distinct) > 2 and recur:
        return _as_category_and_number(column, "whole numbers that recur, under a name for a group")
    if recur and codes.are_distributed_like_codes(distinct, counts):
        return _as_category_and_number(column, "whole numbers that recur like codes")
    return [number_field(column, "whole numbers")]


def _are_timestamps(column: ColumnStats) -> bool:
    low, high = column.bounds
    earliest, latest = thresholds.RECENT_SECONDS
    return any(earliest < low / per_second and high / per_second < latest for per_second in dates.EPOCH_UNITS.values())


def _as_category_and_number(column: ColumnStats, reason: str) -> list[Field]:
    """Wages and prices recur as codes do. So where only that speaks for codes, their order is kept as well."""
    return [category_field(column, f"{reason}; also read as a number"), number_field(column, reason)]


def _as_codes(column: ColumnStats, reason: str) -> Decision:
    n_distinct = column.raw.drop_nulls().n_unique()
    if n_distinct == 1 and column.non_null == len(column.raw):
        return CONSTANT
    if n_distinct == column.non_null or _hardly_recur(n_distinct, column.non_null):
        return IDENTIFIER
    return [category_field(column, reason)]


def _hardly_recur(n_distinct: int, n_rows: int) -> bool:
    return n_rows >= thresholds.MIN_IDENTIFIER_ROWS and n_distinct > thresholds.MAX_DISTINCT_FRACTION * n_rows


def _infer_strings(column: ColumnStats) -> Decision:
    """Lists, categories, free text, both of the last two, or identifiers."""
    if separator := find_separator(column):
        return [list_field(column, f"several values in a cell, joined by {separator!r}")]
    field = category_field(column, "text with recurring values")
    # Variants of one value count as one, and NA tokens do not count.
    categories = read_categories(column.counts["value"], field)
    n_present = int(column.counts["count"].to_numpy()[categories.is_not_null().to_numpy()].sum())
    n_distinct = categories.drop_nulls().n_unique()
    if not n_present:
        return ALL_MISSING
    if n_distinct == 1 and n_present == len(column.raw):
        return CONSTANT

    mostly_differ = n_present >= thresholds.MIN_IDENTIFIER_ROWS and n_distinct > n_present / 2
    if mostly_differ and are_personal(column.name, column.larger_sample(_WORD_SAMPLE_CELLS)):
        return IDENTIFIER
    is_named_code = column.name_hint == "code"
    if (mostly_differ or n_distinct > thresholds.SOME_PHRASES) and not is_named_code:
        mean_words = _words_per_cell(column)
        if mostly_differ and mean_words >= thresholds.MIN_TEXT_WORDS:
            return [_text_field(column, "free text")]
        if mean_words >= _min_words_per_phrase(n_distinct):
            return [replace(field, reason="phrases that recur; also read as text"), _text_field(column, "phrases")]
    if _hardly_recur(n_distinct, n_present) or (is_named_code and n_distinct == n_present):
        return IDENTIFIER
    return [field]


def _min_words_per_phrase(n_phrases: int) -> float:
    """How long phrases that recur must be to be read as text too. The fewer there are, the longer."""
    if n_phrases > thresholds.MANY_PHRASES:
        return thresholds.MIN_WORDS_OF_MANY_PHRASES
    return thresholds.MIN_WORDS_OF_SOME_PHRASES


def _words_per_cell(column: ColumnStats) -> float:
    """The pieces of an id such as 7590-VHVEG are not words, so only spaces and ideographs separate them here."""
    counts = [len(tokenize(text)) if " " in text or not text.isascii() else 1 for text in column.sample.elements()]
    return sum(counts) / max(1, len(counts))
