"""Numbers, cells and names as people read them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np


def harmless(text: str) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


def short(text: Any, most: int = 40) -> str:
    """One line of at most `most` characters. The middle goes, since long names often differ at their ends."""
    line = harmless(str(text).replace("\n", " "))
    return line if len(line) <= most else f"{line[: most * 2 // 3]}…{line[most * 2 // 3 + 1 - most :]}"


def figure(value: float | None, digits: int = 3, sign: bool = False) -> str:
    """At least `digits` significant digits, with thousands marked and no exponent for everyday sizes."""
    if value is None or math.isnan(value):
        return "undefined"
    plus = "+" if sign and value else ""
    if not 1e-4 <= abs(value) < 1e13:
        return f"{value + 0.0:{plus}.{digits}g}"
    return f"{value:{plus},.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def beside(value: float, other: float, sign: bool = True) -> str:
    """With the decimals that `figure` gives `other`, so that the two can be compared or added by eye."""
    shown = figure(other)
    if "e" in shown or not other:
        return figure(value, sign=sign)
    decimals = len(shown.partition(".")[2])
    return f"{round(value, decimals) + 0.0:{'+' if sign else ''},.{decimals}f}"


def percent(share: float | None) -> str:
    """Only none and all are 0% and 100%."""
    if share is None or math.isnan(share):
        return "undefined"
    if abs(share - round(share)) < 1e-12:
        return f"{abs(share):.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def score(name: str, value: float | None) -> str:
    """The value of a metric."""
    if name == "accuracy":
        return percent(value)
    return f"{round(value, 3) + 0.0:.3f}" if name in ("r2", "auc") and value and abs(value) < 100 else figure(value)


def cell(value: Any, kind: str) -> str:
    """A typed cell."""
    if value is None or value != value or (isinstance(value, list) and not value):
        return "blank"
    if kind == "date" and abs(value) < 1e14:
        return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00").replace("T", " ")
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e4 else _trimmed(figure(value, 6))
    return (" " if kind == "text" else ", ").join(value) if isinstance(value, list) else str(value)


def listed(names: Sequence[str], most: int = 5) -> str:
    """`a, b and c`."""
    words = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _trimmed(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number and "e" not in number else number
