"""Numbers, cells and names as people read them."""

import math
from collections.abc import Sequence

import numpy as np

Cell = float | str | list[str] | None
"""A value of a typed frame."""

_MISSING = "blank"
"""What users read for a missing value or an empty list."""
_SMALLEST_PLAIN = 1e-4
"""A smaller number is easier to read with an exponent than with its zeros."""
_LARGEST_PLAIN = 1e13
"""So is one of this size."""
_ROUNDING_ERROR = 1e-12
"""A sum of fractions can miss 0 or 1 by this much."""
_SMALLEST_PERCENTAGE = 0.0005
"""A smaller fraction would be rounded to 0.0%."""
_LARGEST_PERCENTAGE = 0.9995
"""From here, a fraction would be rounded to 100.0%."""
_LARGEST_FIXED_SCORE = 100
"""R² has no lower bound, and far below 0 its decimals mean nothing."""
_LARGEST_DATE = 1e14
"""In seconds since 1970: three million years. A larger value is shown as a number."""
_LARGEST_UNGROUPED = 1e4
"""A smaller whole number may be a year, so it gets no thousands separator."""
_CELL_DIGITS = 6
"""Enough to recognise a cell, and too few to show the errors of float32."""


def printable(text: str) -> str:
    """Users' text with escapes, such as `\\x1b`, for the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter == "\n" else _escaped(letter) for letter in text)


def short(text: object, most: int = 40) -> str:
    """One line of at most `most` characters. The middle goes, since long names often differ at their ends."""
    line = printable(str(text).replace("\n", " "))
    if len(line) <= most:
        return line
    head = most * 2 // 3
    tail = most - head - 1
    return f"{line[:head]}…{line[len(line) - tail :]}"


def figure(value: float | None, digits: int = 3, sign: bool = False) -> str:
    """At least `digits` significant digits, with thousands separators, and no exponent for everyday sizes.

    Example:
        >>> figure(12345.6), figure(0.012345), figure(2.5, sign=True), figure(1e-7)
        ('12,346', '0.0123', '+2.50', '1e-07')
    """
    if value is None or math.isnan(value):
        return "undefined"
    plus = "+" if sign and value else ""
    if not _SMALLEST_PLAIN <= abs(value) < _LARGEST_PLAIN:
        return f"{value:{plus}z.{digits}g}"
    whole_digits = math.floor(math.log10(abs(value))) + 1
    return f"{value:{plus},.{max(0, digits - whole_digits)}f}"


def beside(value: float, other: float, sign: bool = True) -> str:
    """With the decimals that `figure` gives `other`, so that the two can be compared or added by eye."""
    shown = figure(other)
    if "e" in shown or not other:
        return figure(value, sign=sign)
    _, _, decimals = shown.partition(".")
    plus = "+" if sign else ""
    return f"{value:{plus}z,.{len(decimals)}f}"


def percent(fraction: float | None) -> str:
    """With one decimal. Only none and all are 0% and 100%."""
    if fraction is None or math.isnan(fraction):
        return "undefined"
    if abs(fraction - round(fraction)) < _ROUNDING_ERROR:
        return f"{abs(fraction):.0%}"
    if fraction < _SMALLEST_PERCENTAGE:
        return "<0.1%"
    if _LARGEST_PERCENTAGE <= fraction < 1:
        return ">99.9%"
    return f"{fraction:.1%}"


def score(name: str, value: float | None) -> str:
    """The value of the metric with this name."""
    if name == "accuracy":
        return percent(value)
    if name in ("r2", "auc") and value and abs(value) < _LARGEST_FIXED_SCORE:
        return f"{value:z.3f}"
    return figure(value)


def cell(value: Cell, kind: str) -> str:
    """A value of a field of this kind."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return _MISSING
    if isinstance(value, list):
        separator = " " if kind == "text" else ", "
        return separator.join(value) if value else _MISSING
    if isinstance(value, str):
        return value
    if kind == "date" and abs(value) < _LARGEST_DATE:
        return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00").replace("T", " ")
    if not isinstance(value, float):
        return str(value)
    if value.is_integer() and abs(value) < _LARGEST_UNGROUPED:
        return f"{value:.0f}"
    return _without_trailing_zeros(figure(value, _CELL_DIGITS))


def listed(names: Sequence[str], most: int = 5) -> str:
    """Such as `a, b and c`, or with more than `most` names, `a, b and 7 more`."""
    items = list(names[:most])
    if len(names) > most:
        items.append(f"{len(names) - most:,} more")
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def count(number: int, noun: str) -> str:
    """Such as `1 row` or `2,000 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _escaped(letter: str) -> str:
    return letter.encode("unicode_escape").decode()


def _without_trailing_zeros(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number and "e" not in number else number
