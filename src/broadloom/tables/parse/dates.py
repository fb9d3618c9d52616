"""Dates and times as seconds since 1970, whatever the machine's locale and time zone."""

import datetime
import math
import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from broadloom.tables.parse import cells, series, zones
from broadloom.tables.parse.numbers import parse_number
from broadloom.tables.parse.series import CELL

if TYPE_CHECKING:
    from broadloom.tables.schema import Field

DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
SERIAL = "spreadsheet"
"""The format of a spreadsheet's day numbers, which count from the end of 1899."""
EPOCH_UNITS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
"""The formats of counts since 1970, with how many of each make a second."""
POSIX_LAST_YEAR = 2068
"""By POSIX, two-digit years run from 1969 to this one."""

DAY = 86400.0
_SERIAL_OF_1970 = 25569
_LARGEST_SERIAL = 1e6
# A number among dates is taken for a day number from 1927 to 2119, and for a count since 1970 from 1973 to 2286.
# Smaller ones, such as a year or an age, are more likely to be mistakes.
_LIKELY_SERIALS = (10_000, 80_000)
_LIKELY_SECONDS = (1e8, 1e10)

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, 9)}
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "bst": 1, "jst": 9}
_ZONE_HOURS |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_RECENT_YEAR = r"(?P<year>(?:19|20)\d\d)"
_CLOCK = (
    r"(?:(?:t|,? (?:at )?|[_:])(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>[a-z]{1,4})? ?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?)?"
)
# Points part a date only if it cannot be a version number: 4.3.2024 and 04.03.24, but not 4.3.24.
_GAP = r"(?P<gap>[-/]|\.(?=\d\d?\.\d{4}|(?<=\d\d\.)\d\d\.))"
_SHAPES = [
    re.compile(_WEEKDAY + shape, re.ASCII)
    for shape in (
        r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?|[a-z]{3})(?P=gap)(?P<day>\d\d?)" + _CLOCK,  # 2024-03-04
        r"(?P<first>\d\d?)" + _GAP + r"(?P<other>\d\d?)(?P=gap)" + _YEAR + _CLOCK,  # 04/03/2024
        _RECENT_YEAR + r"(?P<month>\d\d)(?P<day>\d\d)" + _CLOCK,  # 20240304
        _RECENT_YEAR + r"(?P<month>\d\d)(?P<day>\d\d)(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]{3,9})[.,]?[-/ ]?" + _YEAR + _CLOCK,  # 4 Mar 2024
        r"(?P<month>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?(?:, ?|[- ])" + _YEAR + _CLOCK,  # Mar 4, 2024
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?:(?P<day>\d\d?)日)?" + _CLOCK,
        # A period stands for its first day.
        _RECENT_YEAR + r"(?:[-/]?|[- ]?m)(?P<month>\d\d)",  # 2024-03, 202403, 2024M03
        _RECENT_YEAR + r"[-/ ](?P<month>[a-z]{3,9})",  # 2024 Mar
        r"(?P<month>[a-z]{3,9}|\d\d?(?=/)|\d\d(?=-))[-/ ]" + _RECENT_YEAR,  # Mar 2024, 03/2024
        _RECENT_YEAR + r"[-/ ]?q(?P<quarter>[1-4])",  # 2024Q1
        r"q(?P<quarter>[1-4])[-/ ]?" + _RECENT_YEAR,  # Q1 2024
        _RECENT_YEAR + r"-?w(?P<week>\d\d)",  # 2024-W10
        r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)/\d{4}-\d\d-\d\d",  # a week, as pandas writes it
    )
]
MONTH_AND_SHORT_YEAR = re.compile(r"(?P<month>[a-z]{3,9})(?:[-/ ]| ?')(?P<year>\d\d)", re.ASCII | re.IGNORECASE)
"""How a spreadsheet shows a month: `Mar-24`. Outside a column of months, that may be the 24th of March."""

_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:(?P<gap>[T ])\d\d:\d\d:\d\d(?P<fraction>\.\d{1,9})?(?P<zone>[+-]\d\d:\d\d|Z)?)?", re.ASCII
)
_DIGIT = re.compile(r"\d")
_EPOCH = datetime.datetime(1970, 1, 1)


class Moment(NamedTuple):
    """A date and time as a cell gives it."""

    clock: float
    """What the clock showed, in seconds since it showed 1970."""
    offset: float | None = None
    """The seconds that the clock was ahead of UTC, if the cell says."""


def parse_date(text: str, order: str = "", last_year: int = POSIX_LAST_YEAR, monthly: bool = False) -> Moment | None:
    """The date that a clean cell spells, or None.

    Args:
        text: The cell.
        order: `DAY_FIRST` or `MONTH_FIRST`, for a date that could be either.
        last_year: The latest year that two digits can stand for.
        monthly: Whether `Mar-24` is a month.
    """
    if not _DIGIT.search(text):
        return None
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    for shape in [*_SHAPES, MONTH_AND_SHORT_YEAR] if monthly else _SHAPES:
        if match := shape.fullmatch(text):
            parts = {name: part for name, part in match.groupdict().items() if part}
            try:
                day = _day_of(parts, order, last_year)
                return Moment((day - _EPOCH).total_seconds() + _time_of(parts), _offset_of(parts))
            except (ValueError, KeyError):  # no such day, month or zone
                return None
    return None


def _day_of(parts: dict[str, str], order: str, last_year: int) -> datetime.datetime:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year = _full_year(year, last_year)
    if "quarter" in parts:
        return datetime.datetime(year, 3 * int(parts["quarter"]) - 2, 1)
    if "week" in parts:
        return datetime.datetime.fromisocalendar(year, int(parts["week"]), 1)
    if "first" in parts:
        first, other = int(parts["first"]), int(parts["other"])
        month_first = other > 12 or (order == MONTH_FIRST and first <= 12)
        return datetime.datetime(year, first, other) if month_first else datetime.datetime(year, other, first)
    month = int(parts["month"]) if parts["month"].isdigit() else _MONTHS[parts["month"]]
    return datetime.datetime(year, month, int(parts.get("day", 1)))


def _full_year(year: int, last_year: int) -> int:
    """The latest year up to `last_year` that ends in the same two digits."""
    return last_year - (last_year - year) % 100


def _time_of(parts: dict[str, str]) -> float:
    hour, minute = int(parts.get("hour", 0)), int(parts.get("minute", 0))
    second = float(parts.get("second", "0").replace(",", "."))
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    if hour > 23 or minute > 59 or second >= 61:  # a minute may have a leap second
        raise ValueError("no such time")
    return 3600 * hour + 60 * minute + second


def _offset_of(parts: dict[str, str]) -> float | None:
    if "zone" not in parts and "sign" not in parts:
        return None
    offset = 3600 * int(parts.get("hours", 0)) + 60 * int(parts.get("minutes", 0))
    return 3600 * _ZONE_HOURS[parts.get("zone", "z")] + (-offset if parts.get("sign") == "-" else offset)


def counting_format(number: float) -> str | None:
    """The format under which a number is a likely date: `SERIAL`, one of `EPOCH_UNITS`, or None."""
    if _LIKELY_SERIALS[0] < number < _LIKELY_SERIALS[1]:
        return SERIAL
    return epoch_unit(number) if abs(number) > _LIKELY_SECONDS[0] else None


def epoch_unit(count: float) -> str | None:
    """The longest of `EPOCH_UNITS` in which a count since 1970 is a likely date. Near 1970, any shorter one is too."""
    return next((unit for unit, scale in EPOCH_UNITS.items() if abs(count) / scale < _LIKELY_SECONDS[1]), None)


def moment_of(text: str, field: "Field") -> Moment | None:
    """The date in a clean cell, under a field's format."""
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", text) if text.endswith("0") else text  # 20240304.0, from a float
    if field.format and "%" in field.format:
        moment = _by_format(text, field.format, field.last_year)
        if moment is not None or not _ISO.match(text):  # an ISO date means the same under every format
            return moment
    elif field.format and (moment := _by_counting(parse_number(text), field.format)):
        return moment
    if moment := parse_date(text, field.order, field.last_year, field.monthly):
        return moment
    number = parse_number(text)
    return None if number is None else _by_counting(number, counting_format(number))


def _by_format(text: str, format: str, last_year: int) -> Moment | None:
    try:
        moment = datetime.datetime.strptime(text, format)
        if "%y" in format:
            moment = moment.replace(year=_full_year(moment.year, last_year))
    except (ValueError, re.error):
        return None
    offset = moment.utcoffset()
    clock = (moment.replace(tzinfo=None) - _EPOCH).total_seconds()
    return Moment(clock, None if offset is None else offset.total_seconds())


def _by_counting(number: float | None, format: str | None) -> Moment | None:
    if number is None or format is None:
        return None
    if format != SERIAL:
        return Moment(number / EPOCH_UNITS[format], 0.0)
    return Moment(float(round((number - _SERIAL_OF_1970) * DAY))) if 0 < number < _LARGEST_SERIAL else None


def read_date(text: str, field: "Field") -> float | None:
    """What a cell means in a column of dates: NaN if it is missing, and None if it cannot be read."""
    text = cells.clean(text)
    if text.lower() in cells.NA_TOKENS or text.startswith("0000-00-00"):  # MySQL's missing date
        return math.nan
    moment = moment_of(text, field)
    return None if moment is None else zones.place(moment.clock, moment.offset, field.zone)


def read_dates(column: pl.Series, field: "Field", adapt: Callable[[pl.Series], "Field"] | None = None) -> pl.Series:
    """`read_date` for a column of any type. Null cells and unreadable ones are null.

    Args:
        column: The raw cells.
        field: How to read them.
        adapt: Is shown the cells that are not ISO dates, and gives the field to read those with.
    """
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        moments = CELL.dt.replace_time_zone(None) if field.zone == zones.WALL_CLOCK else CELL
        return series.evaluate(column, _seconds_of(moments))
    if column.dtype in (pl.Date, pl.Datetime):
        clocks = series.evaluate(column, CELL.to_physical() * DAY if column.dtype == pl.Date else _seconds_of(CELL))
        return zones.place_all(clocks, field.zone)
    column = series.as_text(column)
    values = _iso_dates(column, field)
    if values.null_count() == column.null_count():
        return values
    odd = values.is_null() & column.is_not_null()
    adapted = adapt(column.filter(odd)) if adapt else field
    return series.mend(values, column, odd, lambda text: read_date(text, adapted))


def _iso_dates(column: pl.Series, field: "Field") -> pl.Series:
    """The cells that have the ISO 8601 layout of the first, parsed by Polars, and null for the others."""
    first = column.first(ignore_nulls=True)
    iso = _ISO.fullmatch(first) if isinstance(first, str) and field.format is None else None
    if iso is None:
        return series.nulls(len(column), pl.Float64)
    alike = (CELL.str.len_bytes() == len(iso[0])) & (CELL >= "1")  # Polars would also take 24-3-4
    if not iso["gap"]:
        seconds = CELL.str.to_date("%Y-%m-%d", strict=False, cache=False).to_physical() * DAY
        return zones.place_all(series.evaluate(column, pl.when(alike).then(seconds)), field.zone)
    layout = f"%Y-%m-%d{iso['gap']}%H:%M:%S{'%.f' if iso['fraction'] else ''}"
    suffix = {None: "", "Z": "Z"}.get(iso["zone"], "%:z")
    moments = CELL.str.to_datetime(layout + suffix, time_unit="us", strict=False, cache=False)
    if suffix == "%:z" and field.zone == zones.WALL_CLOCK:
        alike &= moments.is_not_null()
        moments = CELL.str.head(iso.start("zone")).str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    values = series.evaluate(column, pl.when(alike).then(_seconds_of(moments)))
    return values if suffix else zones.place_all(values, field.zone)


def _seconds_of(moments: pl.Expr) -> pl.Expr:
    microseconds = moments.dt.epoch("us")  # too many for a float to hold exactly, so they are split first
    return (microseconds // 1_000_000).cast(pl.Float64) + (microseconds % 1_000_000).cast(pl.Float64) / 1e6
