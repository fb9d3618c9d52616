"""Parts of a date from seconds since 1970. Floats throughout, so that blanks stay NaN and ONNX can run it."""

from collections.abc import Callable
from dataclasses import dataclass

from broadloom.arrays import Array, namespace

DAY = 86_400.0


def _floor(x: Array) -> Array:
    return namespace(x).floor(x)


def _days_before(year: Array) -> Array:
    """Days from 1970 to the first of January, in the Gregorian calendar."""
    past = year - 1
    return 365 * past + _floor(past / 4) - _floor(past / 100) + _floor(past / 400) - 719_162


def _year(seconds: Array) -> Array:
    days = _floor(seconds / DAY)
    guess = _floor((days - 3) / 365.2425) + 1970  # right, or one too early
    return namespace(days).where(days >= _days_before(guess + 1), guess + 1, guess)


def _day_of_year(seconds: Array) -> Array:
    return _floor(seconds / DAY) - _days_before(_year(seconds))


def _from_march(seconds: Array) -> tuple[Array, Array]:
    """Months and days since the first of March, from where the lengths of months follow a formula."""
    year, days = _year(seconds), _floor(seconds / DAY)
    march, last_march = _days_before(year + 1) - 306, _days_before(year) - 306
    since = namespace(days).where(days >= march, days - march, days - last_march)
    return _floor((5 * since + 2) / 153), since


def _day(seconds: Array) -> Array:
    month, since = _from_march(seconds)
    return since - _floor((153 * month + 2) / 5)


def _modulo(x: Array, period: float) -> Array:
    return x - period * _floor(x / period)


@dataclass(frozen=True)
class Part:
    compute: Callable[[Array], Array]
    count: int
    """The values run from 0 to below this."""
    first: int = 0
    """How people number the value 0."""


PARTS = {
    "weekday": Part(lambda seconds: _modulo(_floor(seconds / DAY) + 3, 7), 7),  # Monday is 0
    "time_of_day": Part(lambda seconds: _modulo(seconds, DAY) / 3600, 24),
    "day": Part(_day, 31, 1),
    "month": Part(lambda seconds: _modulo(_from_march(seconds)[0] + 2, 12), 12, 1),
    "week": Part(lambda seconds: _floor(_day_of_year(seconds) / 7), 53, 1),
    "day_of_year": Part(_day_of_year, 366, 1),
}
