"""Checks of the values that users pass, with one wording for all of them."""

import math
import numbers
from collections.abc import Collection

from broadloom.errors import BroadloomError, suggest


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise BroadloomError(f"Unknown {what} {value!r}. {suggest(value, choices)}")


def check_count(what: str, value: object, least: int = 1, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise BroadloomError(f"{what} is {value!r}. Give a whole number {span}.")


def check_number(what: str, value: object, *, zero: bool = False, below: float = math.inf) -> None:
    """Refuse anything but a positive number under `below`, or 0 if `zero` allows it."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not (0 < float(value) < below or (zero and value == 0)):  # type: ignore[arg-type]
        span = ("of at least 0" if zero else "above 0") + (f" and below {below:g}" if below < math.inf else "")
        raise BroadloomError(f"{what} is {value!r}. Give a number {span}.")
