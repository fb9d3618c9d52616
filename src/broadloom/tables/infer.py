"""Deciding what each column means, and how it is spelt."""

import dataclasses
import math
import re

import numpy as np
import polars as pl

from broadloom.errors import notice
from broadloom.tables import cells, convert, dates
from broadloom.tables.categories import category_field
from broadloom.tables.column import Column
from broadloom.tables.identifiers import identify_people
from broadloom.tables.names import suggests
from broadloom.tables.schema import Field, Hint, Kind
from broadloom.tables.typist import agreed_order, proven_order, unsettled_order

IDENTIFIER, CONSTANT, ALL_BLANK, IGNORED = "identifier", "constant", "all blank", "ignored"

_MIN_IDENTIFIER_ROWS = 20
_WORD_SAMPLE = 2000  # cells; enough for the common words of any language to recur
_MIN_STRAY_ROWS = 3  # a word in fewer rows may be private, so not even its digest is kept
_MAX_STRAYS = 50
_SERIALS = (36_526, 49_310)  # the years 2000 to 2034, as a spreadsheet counts days


def infer(column: Column) -> list[Field] | str:
    """The readings of a column, or the reason to leave it out."""
    hint, dtype = column.hint, column.raw.dtype
    kind = hint.kind or ("date" if hint.format else "list" if hint.separator else "number" if hint.decimal else None)
    if kind == "ignore":
        return IGNORED
    if kind:
        return [reading(column, kind, "declared")]
    if column.raw.null_count() == len(column.raw):
        return ALL_BLANK
    if dtype == pl.Struct:
        return "nested values"
    if dtype == pl.List:
        return _of_lists(column)
    if dtype in (pl.Date, pl.Datetime):
        return CONSTANT if column.raw.drop_nulls().n_unique() == 1 else [reading(column, "date", "stored as dates")]
    if column.is_numbers:
        return _of_numbers(column)
    if _holds_dates(column):
        return CONSTANT if column.raw.drop_nulls().n_unique() == 1 else [reading(column, "date", "written as dates")]
    return _of_words(column)


def _holds_dates(column: Column) -> bool:
    return column.share(_is_date) >= 0.6


def _is_date(value: str) -> bool:
    return 6 <= len(value) <= 60 and not value.isalpha() and dates.seconds(value) is not None


def reading(column: Column, kind: Kind, reason: str) -> Field:
    """Read a column as a given kind."""
    hint = column.hint
    if kind == "number":
        blanks = len(column.finite) < len(column.raw)
        field = Field(column.name, kind, reason, had_blanks=blanks, decimal=column.decimal, unit=column.unit)
        field = _with_strays(field, column.words, column) if column.is_numbers else field
        points = column.decimal == "," and bool(column.text.str.contains(r"\d\.\d{3}").any())
        return dataclasses.replace(field, declared=bool(hint.decimal), grouping_points=points)
    if kind == "date":
        return _date_field(column, reason)
    if kind == "text":
        return Field(column.name, kind, reason)
    if kind == "list":
        separator = hint.separator or _list_separator(column, surely=True) or "|"
        items = convert.as_text(convert.flatten(convert.split(column.raw, separator)))
        field = category_field(column.name, items.alias("value").value_counts(), hint.case_sensitive)
        return dataclasses.replace(field, kind=kind, reason=reason, separator=separator)
    numeric = column.mostly_numbers and not column.words and not column.unit
    field = category_field(column.name, column.counts, hint.case_sensitive, numeric, column.decimal)
    return dataclasses.replace(field, reason=reason)


def _with_strays(field: Field, strays: dict[str, int], column: Column) -> Field:
    """Remember the words among numbers or dates without spelling any: digests of the usual, a share of the rest."""
    usual = [word for word, count in strays.items() if count >= _MIN_STRAY_ROWS][:_MAX_STRAYS]
    others = sum(strays.values()) - sum(strays[word] for word in usual)
    share = others / max(1, len(column.raw) - column.raw.null_count())
    digests = tuple(sorted(map(cells.digest, usual)))
    return dataclasses.replace(field, stray_digests=digests, stray_share=math.ceil(10 * share) / 10)


def _date_field(column: Column, reason: str) -> Field:
    format, order = column.hint.format, ""
    if format is not None and format in (dates.DAY_FIRST, dates.MONTH_FIRST):
        order, format = format, None
    elif format is None and column.is_numbers and len(column.finite) and np.median(column.finite) > 1e8:
        typical = np.median(column.finite)
        format = next((unit for unit, scale in dates.EPOCH_UNITS.items() if typical / scale < 1e11), None)
    elif format is None and column.is_numbers and len(column.finite) and 10_000 < np.median(column.finite) < 80_000:
        format = dates.SERIAL
    elif format is None:
        order, doubtful = proven_order(column.name, [column.raw], column.origin)
        if doubtful and not order and not (order := _order_beside(column)):
            raise unsettled_order(column.name, doubtful, column.origin)
    values = convert.seconds(column.raw, lambda _: order, format)
    words = column.unread(values)
    blanks = bool(values.has_nulls() or values.is_nan().any())
    field = Field(column.name, "date", reason, had_blanks=blanks, format=format, order=order)
    if 2 * sum(words.values()) < len(values) - column.raw.null_count():
        field = _with_strays(field, words, column)
    return dataclasses.replace(field, declared=bool(column.hint.format))


def _order_beside(column: Column) -> str:
    """The order of day and month on which the table's other date columns agree."""
    others = (Column(name, raw, Hint(), column.origin, {}) for name, raw in column.beside.items())
    dated = {other.name: [other.raw] for other in others if other.raw.dtype == pl.String and _holds_dates(other)}
    return agreed_order(dated, column.origin)


def _of_lists(column: Column) -> list[Field] | str:
    items = convert.flatten(column.raw).drop_nulls()
    if items.is_empty():
        return ALL_BLANK
    values = convert.numbers(items.head(1000))
    if not values.has_nulls() and (values % 1 != 0).mean() > 0.5:  # type: ignore[operator]
        return "lists of decimal numbers; give each its own column"
    return [reading(column, "list", "stored as lists")]


def _of_numbers(column: Column) -> list[Field] | str:
    values, says = column.finite, suggests(column.name)
    if not len(values):
        return ALL_BLANK
    low, high = values.min(), values.max()
    if low == high and abs(high) < 2**53:
        if len(values) == len(column.raw):
            return CONSTANT
        if not _has_leading_zeros(column):
            return [reading(column, "category", "one value or blank")]
    if low >= _SERIALS[0] and high <= _SERIALS[1] and says != "amount" and len(values) >= 10:
        if says == "time" and "date" in column.name.lower():
            return [reading(column, "date", "a spreadsheet's day numbers")]
        if says != "code":
            notice(
                f"Column {column.name!r} is read as numbers, but its values could be a spreadsheet's dates. "
                "If they are, format them as dates and export again."
            )
    if (values[:200] % 1).any() or (values != np.floor(values)).any() or column.unit:
        return [reading(column, "number", "numbers")]
    if low >= 19000101 and high <= 21001231 and says != "code" and all(map(_is_date, column.probe)):
        return [reading(column, "date", "dates written as 20241231")]
    if says == "time" and any(low / scale > 6e8 and high / scale < 4e9 for scale in dates.EPOCH_UNITS.values()):
        return [reading(column, "number", "whole numbers")]
    if says == "code":
        return _of_codes(column, "whole numbers under a name for a code")
    if high >= 2**53 and not column.raw.dtype.is_float() and all(map(str.isdigit, column.probe)) and high > 1.2 * low:
        return _of_codes(column, "whole numbers too long to be amounts")
    if says not in ("time", "amount") and _has_leading_zeros(column):
        if high < 100:  # hours and months are often padded too
            return _both(column, "numbers with leading zeros")
        return _of_codes(column, "digits with leading zeros")
    if high - low + 1 == len(values) > 2 and _is_counter(values, says):
        return IDENTIFIER
    if says in ("time", "amount") or (not says and (low < -1 or high < 100)):
        return [reading(column, "number", "whole numbers")]
    if high >= 2**53 and not column.raw.dtype.is_float() and _are_long_codes(column):
        return _of_codes(column, "whole numbers too long to be amounts")
    distinct, counts = np.unique(values, return_counts=True)
    if says == "group" and len(distinct) > 2 and len(values) >= 3 * len(distinct):
        return _both(column, "whole numbers that recur, under a name for a group")
    if _look_like_codes(distinct, counts):
        if len(distinct) > 50 and high >= 10_000 and _are_rough(counts):
            return _of_codes(column, "long whole numbers that recur like codes")
        return _both(column, "whole numbers that recur like codes")
    return [reading(column, "number", "whole numbers")]


def _are_long_codes(column: Column) -> bool:
    """Whether numbers beyond 2^53 recur, or would run together as floats."""
    distinct = column.raw.drop_nulls().n_unique()
    return 2 * distinct <= len(column.finite) or len(np.unique(column.finite)) < 0.9 * distinct


def _is_counter(values: np.ndarray, says: str) -> bool:
    """A run of numbers may be a real feature in a small table, so there the name must say that it counts rows."""
    if says == "counter":
        return len(np.unique(values)) == len(values)
    return not says and len(values) >= 1000 and bool((np.diff(values) == 1).all())


def _has_leading_zeros(column: Column) -> bool:
    return column.raw.dtype == pl.String and bool(column.raw.str.contains(r"^\s*0[0-9]+\s*$").any())


def _look_like_codes(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Amounts are round, or about as frequent as their neighbours. Codes are neither."""
    if len(distinct) < 2 or counts.sum() < 3 * len(distinct) or distinct[counts.argmax()] == 0:
        return False
    if distinct[-1] < 1000 and 4 * len(distinct) > distinct[-1] - distinct[0]:
        return False
    if (distinct % 5 == 0).mean() > 0.5 or (distinct[0] >= 1000 and 1800 <= distinct[-1] <= 2100):
        return False
    same_length = distinct[0] >= 1000 and len(str(int(distinct[0]))) == len(str(int(distinct[-1])))
    if same_length and counts.sum() >= 5 * len(distinct) and distinct[0] >= 10_000:
        return True
    return _are_rough(counts)


def _are_rough(counts: np.ndarray) -> bool:
    roughness = np.abs(np.diff(counts)).sum() / (2 * counts.sum())
    commonest = np.sort(counts)[-10:].sum() / counts.sum()
    return bool(len(counts) > 4 and roughness > 0.5 and commonest > 0.08 and counts.max() >= 30)


def _both(column: Column, reason: str) -> list[Field]:
    """Where the evidence for codes is not conclusive, the order of the values is kept as well."""
    return [reading(column, "category", f"{reason}; also read as a number"), reading(column, "number", reason)]


def _of_codes(column: Column, reason: str) -> list[Field] | str:
    filled = column.raw.drop_nulls()
    distinct = filled.n_unique()
    if distinct == 1 and len(filled) == len(column.raw):
        return CONSTANT
    if distinct == len(filled) or _hardly_recur(distinct, len(filled)):
        return IDENTIFIER
    return [reading(column, "category", reason)]


def _hardly_recur(distinct: int, rows: int) -> bool:
    return rows >= _MIN_IDENTIFIER_ROWS and distinct > 0.95 * rows


def _of_words(column: Column) -> list[Field] | str:
    if separator := _list_separator(column, surely=False):
        return [reading(column, "list", f"several values in a cell, joined by {separator!r}")]
    field = reading(column, "category", "text with recurring values")
    typed = convert.categories(column.counts["value"], field)
    filled = int(column.counts["count"].to_numpy()[typed.is_not_null().to_numpy()].sum())
    distinct = typed.n_unique() - typed.has_nulls()
    if not filled:
        return ALL_BLANK
    if distinct == 1 and filled == len(column.raw):
        return CONSTANT
    rare = distinct > filled / 2 and filled >= _MIN_IDENTIFIER_ROWS
    is_code = suggests(column.name) == "code"
    if rare and identify_people(column.name, column.spread(_WORD_SAMPLE)):
        return IDENTIFIER
    if (rare or distinct > 30) and not is_code:
        n_words = _words_per_cell(column)
        if rare and n_words >= 1.5:
            return [reading(column, "text", "free text")]
        if n_words >= (1.8 if distinct > 100 else 4):
            return [
                dataclasses.replace(field, reason="phrases that recur; also read as text"),
                reading(column, "text", "phrases"),
            ]
    if _hardly_recur(distinct, filled) or (is_code and distinct == filled):
        return IDENTIFIER
    return [field]


def _words_per_cell(column: Column) -> float:
    """Pieces of an id such as 7590-VHVEG are not words, so only spaces and ideographs part them here."""
    counts = [
        len(cells.tokens(value)) if " " in value or not value.isascii() else 1 for value in column.probe.elements()
    ]
    return sum(counts) / len(counts) if counts else math.nan


def _list_separator(column: Column, surely: bool) -> str | None:
    """The separator that cuts cells into items that recur far more than the cells do."""
    if column.raw.dtype != pl.String:
        return None
    if column.share(re.compile(r"""\[(['"].*['"]|)\]|\[[\d, ]+\]""").fullmatch) > 0.9:
        return ","
    for separator in "|;,":
        share = sum(count for value, count in column.probe.items() if separator in value) / max(1, column.probe.total())
        if share and surely:
            return separator
        if share < 0.1:
            continue
        whole = column.raw.drop_nulls().unique()
        pieces = whole.str.split(separator)
        items = convert.flatten(pieces).str.strip_chars().unique()
        varies, wordy = pieces.list.len().n_unique() > 1, float(np.mean(items.str.count_matches(" ").to_numpy())) > 2
        if wordy and len(items) > max(30, len(whole) / 2):
            continue  # sentences that happen to hold the mark, as in `Headline | Publisher`
        if separator == "|" and len(items) <= len(whole) * (4 if varies else 1):
            return separator
        first, later = pieces.list.first(), convert.flatten(pieces.list.slice(1)).str.strip_chars()
        interchangeable = first.is_in(later.implode()).mean() > 0.5  # type: ignore[operator]
        if interchangeable and not wordy and len(items) <= len(whole):
            return separator
    return None
