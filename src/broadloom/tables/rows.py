"""Typing a few rows in plain Python, which takes less time than a single call to Polars."""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from broadloom import limits
from broadloom.tables import cells, dates
from broadloom.tables.schema import Field, Schema


def read_rows(rows: Sequence[Mapping[str, Any]], schema: Schema) -> dict[str, list[Any]] | None:
    """Type a few rows as `read` would, without Polars. None means that some value needs `read`."""
    typed: dict[str, list[Any]] = {}
    try:
        for field in schema.fields:
            name, one = field.name, _READERS[field.kind]
            typed[field.key] = [one(row[name], field) for row in rows]
    except (KeyError, TypeError, OverflowError, _NotPlainError):
        return None
    return typed


class _NotPlainError(Exception):
    """A value whose reading depends on other rows, or that deserves a message."""


def _number(value: Any, field: Field) -> float:
    if type(value) in (float, int, bool):
        return float(value) if math.isfinite(value) else math.nan
    text = _text(value)
    number = None if "," in text or field.decimal != "." else cells.number(text, ".", field.unit)
    if number is None:
        raise _NotPlainError
    return number


def _date(value: Any, field: Field) -> float:
    text = cells.spell(value) if type(value) in (datetime.date, datetime.datetime) else _text(value)
    moment = None if dates.orders([text]) else dates.seconds(text, field.order, field.format)
    if moment is None:
        raise _NotPlainError
    return moment


def _category(value: Any, field: Field) -> str | None:
    if type(value) is not str and field.decimal != ".":
        raise _NotPlainError
    return field.canonical(_text(value))


def _tokens(value: Any, field: Field) -> list[str]:
    return cells.tokens(_text(value))[: limits.MAX_VALUES_PER_CELL]


def _list(value: Any, field: Field) -> list[str]:
    if type(value) is not list:
        text = _text(value)
        value = [] if cells.is_mark(text) and field.separator in "/.-" else cells.items(text, field.separator)
    if len(value) > limits.MAX_VALUES_PER_CELL:
        raise _NotPlainError
    return [item for item in (_category(item, field) for item in value) if item is not None]


def _text(value: Any) -> str:
    if type(value) is str:
        if len(value) > limits.MAX_CELL_BYTES // 4 or not (value.isascii() or value.isprintable()):
            raise _NotPlainError
        return value
    if value is None or type(value) in (float, int, bool):
        return cells.spell(value)
    raise _NotPlainError


_READERS: dict[str, Callable[[Any, Field], Any]] = {
    "number": _number,
    "date": _date,
    "category": _category,
    "text": _tokens,
    "list": _list,
}
