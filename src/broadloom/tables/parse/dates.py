"""Dates and times as seconds since 1970, whatever the machine's locale and time zone.

`parse_date` knows the usual ways to write a date. `read_date` adds what training settled for the column: its format,
its order of day and month, and its time zone. `read_dates` gives the same for a whole column, quickly.
"""

import datetime
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from broadloom.tables.parse import cells, series, zones
from broadloom.tables.parse.durations import hour_of_day
from broadloom.tables.parse.numbers import parse_number
from broadloom.tables.parse.series import CELL
from broadloom.tables.parse.zones import EPOCH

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

SECONDS_PER_DAY = 86400.0
SECONDS_PER_HOUR = 3600

_SERIAL_OF_1970 = 25569  # a spreadsheet's day number for the first of January 1970
_LARGEST_SERIAL = 1e6  # the year 4637
# The ranges in which a number among dates is taken for one. Others, such as a year or an age, are likely mistakes.
_MIN_LIKELY_SERIAL = 10_000  # 1927
_MAX_LIKELY_SERIAL = 80_000  # 2119
_MIN_LIKELY_SECONDS = 1e8  # 1973
_MAX_LIKELY_SECONDS = 1e10  # 2286

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_BY_NAME = {
    form: month
    for month, name in enumerate(_MONTH_NAMES.split(), 1)
    for form in (name[:3], name[:4], name)  # sep, sept, september
}
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "bst": 1, "jst": 9}
_ZONE_HOURS |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

# The patterns are for text in lower case. Where the order of day and month is open, they are `first` and `other`.
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_RECENT_YEAR = r"(?P<year>(?:19|20)\d\d)"
_CLOCK = (
    r"(?:(?:t|,? (?:at )?|[_:])(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>[a-z]{1,4})? ?"
    r"(?:(?P<sign>[+-])(?P<offset_hours>\d\d?):?(?P<offset_minutes>\d\d)?)?)?"
)
# Points separate a date's parts only if it is no version number: 4.3.2024 and 04.03.24, but not 4.3.24.
_GAP = r"(?P<gap>[-/]|\.(?=\d\d?\.\d{4}|(?<=\d\d\.)\d\d\.))"
_PATTERNS = [
    re.compile(_WEEKDAY + pattern, re.ASCII)
    for pattern in (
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
COMPACT_DATE = re.compile(r"^(?:19|20)[0-9]{2}[01][0-9][0-3][0-9](?:[0-9]{6})?(?:\.0+)?$")
"""A number such as 20240304 or 20240304235900, which among dates is one, and no count since 1970."""

_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:(?P<gap>[T ])\d\d:\d\d:\d\d(?P<fraction>\.\d{1,9})?(?P<zone>[+-]\d\d:\d\d|Z)?)?", re.ASCII
)
_DIGIT = re.compile(r"\d")
_WHOLE_WITH_POINT = re.compile(r"^(-?\d+)\.0+$")  # 20240304.0, from a column of floats
_MYSQL_MISSING = "0000-00-00"


class Moment(NamedTuple):
    """A date and time as a cell gives it."""

    clock: float
    """What the clock showed, in seconds since it showed 1970."""
    offset: float | None = None
    """The seconds that the clock was ahead of UTC, if the cell says."""


def parse_date(text: str, order: str = "", last_year: int = POSIX_LAST_YEAR, monthly: bool = False) -> Moment | None:
    """The date in a clean cell, or None.

    Args:
        text: The cell.
        order: `DAY_FIRST` or `MONTH_FIRST`, for a date that could be either.
        last_year: The latest year that two digits can stand for.
        monthly: Whether `Mar-24` is a month.

    Example:
        >>> def day(text, **options):
        ...     return str(EPOCH + datetime.timedelta(seconds=parse_date(text, **options).clock))[:10]
        >>> day("2024-03-04"), day("Mar 4th, 2024"), day("2024Q2")
        ('2024-03-04', '2024-03-04', '2024-04-01')

        Only an ambiguous date depends on `order`:

        >>> day("03/04/2024", order=DAY_FIRST), day("03/04/2024", order=MONTH_FIRST)
        ('2024-04-03', '2024-03-04')
        >>> day("25/04/2024", order=MONTH_FIRST)
        '2024-04-25'
        >>> parse_date("2024-02-30") is None
        True
    """
    if not _DIGIT.search(text):
        return None
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    patterns = [*_PATTERNS, MONTH_AND_SHORT_YEAR] if monthly else _PATTERNS
    for pattern in patterns:
        if match := pattern.fullmatch(text):
            parts = {name: part for name, part in match.groupdict().items() if part}
            try:
                midnight = (_day_of(parts, order, last_year) - EPOCH).total_seconds()
                return Moment(midnight + _time_of(parts), _offset_of(parts))
            except (ValueError, KeyError):  # no such day, month or zone
                return None
    return None


def _day_of(parts: dict[str, str], order: str, last_year: int) -> datetime.datetime:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year = _full_year(year, last_year)
    if "quarter" in parts:
        first_month = 3 * (int(parts["quarter"]) - 1) + 1
        return datetime.datetime(year, first_month, 1)
    if "week" in parts:
        return datetime.datetime.fromisocalendar(year, int(parts["week"]), 1)
    if "first" in parts:
        first, other = int(parts["first"]), int(parts["other"])
        is_month_first = other > 12 or (order == MONTH_FIRST and first <= 12)
        month, day = (first, other) if is_month_first else (other, first)
        return datetime.datetime(year, month, day)
    month = int(parts["month"]) if parts["month"].isdigit() else _MONTH_BY_NAME[parts["month"]]
    return datetime.datetime(year, month, int(parts.get("day", 1)))


def _full_year(year: int, last_year: int) -> int:
    """The latest year up to `last_year` that ends in the same two digits."""
    return last_year - (last_year - year) % 100


def _time_of(parts: dict[str, str]) -> float:
    """The seconds since midnight."""
    written_hour = int(parts.get("hour", 0))
    hour = hour_of_day(written_hour, is_pm=parts["half"] == "pm") if "half" in parts else written_hour
    minute = int(parts.get("minute", 0))
    second = float(parts.get("second", "0").replace(",", "."))
    if hour is None or hour > 23 or minute > 59 or second >= 61:  # a minute may have a leap second
        raise ValueError("no such time")
    return SECONDS_PER_HOUR * hour + 60 * minute + second


def _offset_of(parts: dict[str, str]) -> float | None:
    """The seconds ahead of UTC, from a zone's name, an offset, or both as in `GMT+2`."""
    if "zone" not in parts and "sign" not in parts:
        return None
    offset = SECONDS_PER_HOUR * int(parts.get("offset_hours", 0)) + 60 * int(parts.get("offset_minutes", 0))
    if parts.get("sign") == "-":
        offset = -offset
    return SECONDS_PER_HOUR * _ZONE_HOURS[parts.get("zone", "utc")] + offset


def numeric_format(number: float) -> str | None:
    """The format under which a number is a likely date: `SERIAL`, one of `EPOCH_UNITS`, or None."""
    if _MIN_LIKELY_SERIAL < number < _MAX_LIKELY_SERIAL:
        return SERIAL
    return epoch_unit(number) if abs(number) > _MIN_LIKELY_SECONDS else None


def epoch_unit(count: float) -> str | None:
    """The longest of `EPOCH_UNITS` in which a count since 1970 is a likely date. Near 1970, any shorter one is too."""
    for unit, per_second in EPOCH_UNITS.items():
        if abs(count) / per_second < _MAX_LIKELY_SECONDS:
            return unit
    return None


def moment_of(text: str, field: "Field") -> Moment | None:
    """The date in a clean cell: by the field's format if it has one, or else by any usual format, or as a number."""
    if text.endswith("0"):
        text = _WHOLE_WITH_POINT.sub(r"\1", text)
    if field.format and "%" in field.format:
        moment = _by_strptime(text, field.format, field.last_year)
        if moment is not None or not _ISO.match(text):  # an ISO date means the same under every format
            return moment
    elif field.format:
        moment = _from_number(parse_number(text), field.format)
        if moment is not None:
            return moment
    moment = parse_date(text, field.order, field.last_year, field.monthly)
    if moment is not None:
        return moment
    number = parse_number(text)
    return None if number is None else _from_number(number, numeric_format(number))


def _by_strptime(text: str, format: str, last_year: int) -> Moment | None:
    try:
        parsed = datetime.datetime.strptime(text, format)
        if "%y" in format:
            parsed = parsed.replace(year=_full_year(parsed.year, last_year))
    except (ValueError, re.error):
        return None
    offset = parsed.utcoffset()
    clock = (parsed.replace(tzinfo=None) - EPOCH).total_seconds()
    return Moment(clock, None if offset is None else offset.total_seconds())


def _from_number(number: float | None, format: str | None) -> Moment | None:
    if number is None or format is None:
        return None
    if format != SERIAL:
        return Moment(number / EPOCH_UNITS[format], offset=0.0)
    if not 0 < number < _LARGEST_SERIAL:
        return None
    return Moment(float(round((number - _SERIAL_OF_1970) * SECONDS_PER_DAY)))


def read_date(text: str, field: "Field") -> float | None:
    """What a cell means in a column of dates: seconds since 1970, NaN if it is missing, or None if it is unparsable.

    Example:
        >>> from broadloom.tables import Field
        >>> field = Field("sold", "date", order=DAY_FIRST)
        >>> [read_date(text, field) for text in ("02/01/1970", "1970-01-02 00:00:30", "n/a", "soon")]
        [86400.0, 86430.0, nan, None]

        If training's times had a zone, a time without one is taken to be in it:

        >>> read_date("1970-01-01 09:00", Field("sold", "date", zone="Asia/Tokyo"))
        0.0
    """
    text = cells.clean(text)
    if text.lower() in cells.NA_TOKENS or text.startswith(_MYSQL_MISSING):
        return math.nan
    moment = moment_of(text, field)
    return None if moment is None else zones.timestamp(moment.clock, moment.offset, field.zone)


def read_dates(column: pl.Series, field: "Field", adapt: Callable[[pl.Series], "Field"] | None = None) -> pl.Series:
    """`read_date` for a column of any type. Null cells and unparsable ones are null.

    Args:
        column: The raw cells.
        field: How to read them.
        adapt: Gets the cells that are not ISO dates, and returns the field to read those by.
    """
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        moments = CELL.dt.replace_time_zone(None) if field.zone == zones.WALL_CLOCK else CELL
        return series.evaluate(column, _seconds_of(moments))
    if column.dtype in (pl.Date, pl.Datetime):
        clocks = CELL.to_physical() * SECONDS_PER_DAY if column.dtype == pl.Date else _seconds_of(CELL)
        return zones.timestamps(series.evaluate(column, clocks), field.zone)
    column = series.as_text(column)
    values = _iso_dates(column, field)
    if values.null_count() == column.null_count():
        return values
    needs_python = values.is_null() & column.is_not_null()
    adapted = adapt(column.filter(needs_python)) if adapt else field
    # If other rows made `adapt` choose a unit for counts, a compact date must still mean what it would alone.
    for_compact = replace(adapted, format=field.format) if adapted.format != field.format else None

    def read_cell(text: str) -> float | None:
        return read_date(text, for_compact if for_compact and COMPACT_DATE.match(text) else adapted)

    return series.map_where(needs_python, column, read_cell, into=values)


def _iso_dates(column: pl.Series, field: "Field") -> pl.Series:
    """The cells that have the ISO 8601 format of the first, parsed by Polars, and null for the others."""
    first = column.first(ignore_nulls=True)
    iso = _ISO.fullmatch(first) if isinstance(first, str) and field.format is None else None
    if iso is None:
        return series.nulls(len(column), pl.Float64)
    is_like_first = (CELL.str.len_bytes() == len(iso.group())) & (CELL >= "1")  # Polars would also take 24-3-4

    has_time = iso["gap"] is not None
    if not has_time:
        seconds = CELL.str.to_date("%Y-%m-%d", strict=False, cache=False).to_physical() * SECONDS_PER_DAY
        return zones.timestamps(series.evaluate(column, pl.when(is_like_first).then(seconds)), field.zone)

    clock_format = f"%Y-%m-%d{iso['gap']}%H:%M:%S" + ("%.f" if iso["fraction"] else "")
    zone_format = {None: "", "Z": "Z"}.get(iso["zone"], "%:z")
    moments = _to_datetime(CELL, clock_format + zone_format)
    if zone_format == "%:z" and field.zone == zones.WALL_CLOCK:  # the offset must be valid, but is then dropped
        is_like_first &= moments.is_not_null()
        moments = _to_datetime(CELL.str.head(iso.start("zone")), clock_format)
    values = series.evaluate(column, pl.when(is_like_first).then(_seconds_of(moments)))
    return values if zone_format else zones.timestamps(values, field.zone)


def _to_datetime(texts: pl.Expr, format: str) -> pl.Expr:
    return texts.str.to_datetime(format, time_unit="us", strict=False, cache=False)


def _seconds_of(moments: pl.Expr) -> pl.Expr:
    microseconds = moments.dt.epoch("us")  # too many for a float to hold exactly, so they are split first
    return (microseconds // 1_000_000).cast(pl.Float64) + (microseconds % 1_000_000).cast(pl.Float64) / 1e6
