"""Parts of a date, from seconds since 1970. Floats throughout, so that missing values stay NaN and ONNX can run it."""

from collections.abc import Callable
from dataclasses import dataclass

from broadloom.arrays import Array, namespace

DAY = 86_400.0
"""In seconds."""
_HOUR = 3600
"""In seconds."""
_DAYS_FROM_YEAR_1_TO_1970 = 719_162
_MEAN_YEAR = 365.2425
"""In days, over the Gregorian calendar's cycle of 400 years."""
_YEAR_GUESS_MARGIN = 3
"""In days. A year never starts this much later than `_MEAN_YEAR` has it."""
_DAYS_FROM_MARCH_TO_JANUARY = 306
_DAYS_IN_FIVE_MONTHS = 153
"""From March on, the lengths of months repeat: 31, 30, 31, 30, 31. February comes last, so leap days do not matter."""
_MARCH = 2
"""January is 0."""
_THURSDAY = 3
"""The weekday of 1 January 1970. Monday is 0."""


def _floor(x: Array) -> Array:
    return namespace(x).floor(x)


def _modulo(x: Array, period: float) -> Array:
    return x - period * _floor(x / period)


def _days(seconds: Array) -> Array:
    """Whole days since 1970."""
    return _floor(seconds / DAY)


def _new_years_day(year: Array) -> Array:
    """In days since 1970."""
    past = year - 1
    leap_days = _floor(past / 4) - _floor(past / 100) + _floor(past / 400)
    return 365 * past + leap_days - _DAYS_FROM_YEAR_1_TO_1970


def _year(days: Array) -> Array:
    guess = _floor((days - _YEAR_GUESS_MARGIN) / _MEAN_YEAR) + 1970  # right, or one too early
    return namespace(days).where(days >= _new_years_day(guess + 1), guess + 1, guess)


def _days_since_march(days: Array) -> Array:
    """Since the latest first of March."""
    year = _year(days)
    this_march = _new_years_day(year + 1) - _DAYS_FROM_MARCH_TO_JANUARY
    last_march = _new_years_day(year) - _DAYS_FROM_MARCH_TO_JANUARY
    return namespace(days).where(days >= this_march, days - this_march, days - last_march)


def _months_since_march(days_since_march: Array) -> Array:
    """This formula, and its inverse in `_day_of_month`, are from Howard Hinnant's `civil_from_days`."""
    return _floor((5 * days_since_march + 2) / _DAYS_IN_FIVE_MONTHS)


def _weekday(seconds: Array) -> Array:
    return _modulo(_days(seconds) + _THURSDAY, 7)


def _time_of_day(seconds: Array) -> Array:
    """In hours, with their fraction."""
    return _modulo(seconds, DAY) / _HOUR


def _day_of_month(seconds: Array) -> Array:
    days = _days_since_march(_days(seconds))
    start_of_month = _floor((_DAYS_IN_FIVE_MONTHS * _months_since_march(days) + 2) / 5)
    return days - start_of_month


def _month(seconds: Array) -> Array:
    return _modulo(_months_since_march(_days_since_march(_days(seconds))) + _MARCH, 12)


def _day_of_year(seconds: Array) -> Array:
    days = _days(seconds)
    return days - _new_years_day(_year(days))


def _week(seconds: Array) -> Array:
    """Weeks count from 1 January, whatever its weekday."""
    return _floor(_day_of_year(seconds) / 7)


@dataclass(frozen=True)
class DatePart:
    """A cycle of the calendar.

    Attributes:
        compute: From seconds since 1970 to the place in the cycle.
        count: Places run from 0 to below this.
        first: How people number the place 0.
    """

    compute: Callable[[Array], Array]
    count: int
    first: int = 0


PARTS = {
    "weekday": DatePart(_weekday, count=7),
    "time_of_day": DatePart(_time_of_day, count=24),
    "day": DatePart(_day_of_month, count=31, first=1),
    "month": DatePart(_month, count=12, first=1),
    "week": DatePart(_week, count=53, first=1),
    "day_of_year": DatePart(_day_of_year, count=366, first=1),
}
