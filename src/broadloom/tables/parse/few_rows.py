"""Parsing a few rows in plain Python, which takes less time than a single call to Polars.

This is a shortcut for the usual case. It gives up on any value that needs a message or a look at the other rows, and
the caller then uses `read`.
"""

import datetime
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from broadloom import limits
from broadloom.tables.parse import cells, evidence
from broadloom.tables.parse.dates import read_date
from broadloom.tables.parse.lists import split_items
from broadloom.tables.parse.numbers import OTHER_MARK, read_float, read_number
from broadloom.tables.parse.tokens import tokenize
from broadloom.tables.schema import Field, Kind, Schema

_MAX_CHARACTERS = limits.MAX_CELL_BYTES // 4  # a character takes up to four bytes
_NUMBER_TYPES = (float, int, bool)


class _UnusualValueError(Exception):
    """A value that is not written as in training, that deserves a message, or whose type is unusual."""


def read_rows(rows: Sequence[Mapping[str, Any]], schema: Schema) -> dict[str, list[Any]] | None:
    """Parse a few rows exactly as `read` would.

    Args:
        rows: Python values by column name.
        schema: How to read them.

    Returns:
        A list of typed values for each field key, or None if some value needs `read`.

    Example:
        >>> from broadloom import tables
        >>> schema, _ = tables.load(tables.open_table({"area": [52.5, 80.0]}), tables.Request())
        >>> tables.read_rows([{"area": 61}, {"area": "70.5"}], schema)
        {'number:area': [61.0, 70.5]}
        >>> tables.read_rows([{"area": "large"}], schema) is None
        True
    """
    typed: dict[str, list[Any]] = {}
    try:
        for field in schema.fields:
            read_value = _READERS[field.kind]
            typed[field.key] = [read_value(row[field.name], field) for row in rows]
    except (KeyError, TypeError, OverflowError, _UnusualValueError):
        return None
    return typed


def count_new_missing(typed: Mapping[str, list[Any]], schema: Schema) -> Counter[str]:
    """By key, the missing values in the result of `read_rows`, for the fields that had none in training."""
    counts: Counter[str] = Counter()
    for key in schema.never_missing_keys:
        for value in typed[key]:
            if value is None or value != value:  # only NaN differs from itself
                counts[key] += 1
    return counts


def _number(value: Any, field: Field) -> float:
    is_native = type(value) in _NUMBER_TYPES
    number = _native_number(value, field) if is_native else _written_number(_text(value), field)
    if field.bare_seconds:
        shortest, longest = field.bare_seconds
        if not shortest <= abs(number) <= longest:
            raise _UnusualValueError
    return number


def _native_number(value: float, field: Field) -> float:
    if field.points_limit is None and not field.markers:
        return float(value) if math.isfinite(value) else math.nan
    if field.points_limit is not None and abs(value) > field.points_limit:
        raise _UnusualValueError
    return read_float(float(value), field)


def _written_number(text: str, field: Field) -> float:
    number = read_number(text, field)
    other_mark = OTHER_MARK[field.decimal]
    proves_other_mark = other_mark in text and evidence.proves_decimal(text, other_mark)
    scale_depends_on_size = field.percent_limit if "%" in text else field.points_limit
    if number is None or proves_other_mark or scale_depends_on_size:
        raise _UnusualValueError
    return number


def _date(value: object, field: Field) -> float:
    text = cells.spell(value) if type(value) in (datetime.date, datetime.datetime) else _text(value)
    seconds = read_date(text, field)
    orders = evidence.possible_orders(text)
    needs_other_order = bool(orders) and field.order not in orders and not field.format
    if seconds is None or needs_other_order:
        raise _UnusualValueError
    return seconds


def _category(value: object, field: Field) -> str | None:
    if type(value) is not str and field.decimal != ".":
        raise _UnusualValueError
    return field.canonical(_text(value))


def _tokens(value: object, field: Field) -> list[str]:
    return tokenize(_text(value))


def _list(value: object, field: Field) -> list[str]:
    items = value if type(value) is list else split_items(_text(value), field.separator, field.splits_quoted_items)
    if len(items) > limits.MAX_VALUES_PER_CELL:
        raise _UnusualValueError
    categories = (_category(item, field) for item in items)
    return [category for category in categories if category is not None]


def _text(value: object) -> str:
    if type(value) is str:
        if len(value) > _MAX_CHARACTERS or not (value.isascii() or value.isprintable()):
            raise _UnusualValueError
        return value
    if value is None or type(value) in _NUMBER_TYPES:
        return cells.spell(value)
    raise _UnusualValueError


_READERS: dict[Kind, Callable[[object, Field], object]] = {
    "number": _number,
    "date": _date,
    "category": _category,
    "text": _tokens,
    "list": _list,
}
