"""Typing a few rows in plain Python, which takes less time than a single call to Polars."""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from broadloom import limits
from broadloom.tables.parse import cells, evidence
from broadloom.tables.parse.dates import read_date
from broadloom.tables.parse.lists import split_items
from broadloom.tables.parse.numbers import read_float, read_number
from broadloom.tables.parse.text import tokenize
from broadloom.tables.schema import Field, Schema

_MAX_LETTERS = limits.MAX_CELL_BYTES // 4  # a letter takes up to four bytes
_NUMBERS = (float, int, bool)


class _NeedsTableError(Exception):
    """A value that is not written as in training, that deserves a message, or whose type is unusual."""


def read_rows(rows: Sequence[Mapping[str, Any]], schema: Schema) -> dict[str, list[Any]] | None:
    """Type a few rows exactly as `read` would.

    Args:
        rows: Python values by column name.
        schema: How to read them.

    Returns:
        A list of typed values for each field key, or None if some value needs `read`.
    """
    typed: dict[str, list[Any]] = {}
    try:
        for field in schema.fields:
            name, read_value = field.name, _READERS[field.kind]
            typed[field.key] = [read_value(row[name], field) for row in rows]
    except (KeyError, TypeError, OverflowError, _NeedsTableError):
        return None
    return typed


def _number(value: Any, field: Field) -> float:
    number = _any_number(value, field)
    if field.bare_seconds and not field.bare_seconds[0] <= abs(number) <= field.bare_seconds[1]:
        raise _NeedsTableError
    return number


def _any_number(value: Any, field: Field) -> float:
    if type(value) in _NUMBERS:
        if field.points_limit is None and not field.markers:
            return float(value) if math.isfinite(value) else math.nan
        if field.points_limit is not None and abs(value) > field.points_limit:
            raise _NeedsTableError
        return read_float(float(value), field)
    text = _text(value)
    number = read_number(text, field)
    other_mark = "," if field.decimal == "." else "."
    if number is None or (other_mark in text and evidence.proves_decimal(text, other_mark)):
        raise _NeedsTableError
    if field.percent_limit if "%" in text else field.points_limit:  # its scale depends on its size
        raise _NeedsTableError
    return number


def _date(value: Any, field: Field) -> float:
    text = cells.spell(value) if type(value) in (datetime.date, datetime.datetime) else _text(value)
    seconds = read_date(text, field)
    orders = evidence.possible_orders(text)
    if seconds is None or (orders and field.order not in orders and not field.format):
        raise _NeedsTableError
    return seconds


def _category(value: Any, field: Field) -> str | None:
    if type(value) is not str and field.decimal != ".":
        raise _NeedsTableError
    return field.canonical(_text(value))


def _tokens(value: Any, field: Field) -> list[str]:
    return tokenize(_text(value))


def _list(value: Any, field: Field) -> list[str]:
    items = value if type(value) is list else split_items(_text(value), field.separator)
    if len(items) > limits.MAX_VALUES_PER_CELL:
        raise _NeedsTableError
    categories = (_category(item, field) for item in items)
    return [category for category in categories if category is not None]


def _text(value: Any) -> str:
    if type(value) is str:
        if len(value) > _MAX_LETTERS or not (value.isascii() or value.isprintable()):
            raise _NeedsTableError
        return value
    if value is None or type(value) in _NUMBERS:
        return cells.spell(value)
    raise _NeedsTableError


_READERS: dict[str, Callable[[Any, Field], Any]] = {
    "number": _number,
    "date": _date,
    "category": _category,
    "text": _tokens,
    "list": _list,
}
