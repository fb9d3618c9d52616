"""How a column of dates is written: its format, order of day and month, century and time zone."""

import datetime
import re
from dataclasses import replace

import numpy as np
import polars as pl

from broadloom.tables.inference.name_hints import words_of
from broadloom.tables.inference.stats import ColumnStats
from broadloom.tables.parse import cells, dates, evidence, zones
from broadloom.tables.parse.dates import DAY_FIRST, MONTH_FIRST, Moment
from broadloom.tables.schema import Field

_MIN_MONTH_SHARE = 0.9
# `Mar-24` is a day of the month if the numbers fill a month's range. Few tables span the years 2001 to 2031.
_MAX_YEARS_WITHIN_A_MONTH = 24

# How many years ahead a two-digit year can lie, by what the column's name says.
_YEARS_AHEAD = 10
_YEARS_AHEAD_IF_DUE = 50
_DUE_WORDS = ("matur", "expir", "due", "until", "deadline", "end", "renew", "retire")
_PAST_WORDS = ("birth", "born", "dob")
_YEARS_BEHIND = 20  # the hundred years may end this long ago, to keep a run of years such as 1925 to 2010 whole

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_ZONE_CELLS = 500
# Zones whose clocks change, by which offsets such as +01:00 in winter and +02:00 in summer are recognised.
_CHANGING_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "America/Halifax", "America/St_Johns", "America/New_York"),
    *("America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage", "America/Santiago"),
    *("America/Sao_Paulo", "Asia/Jerusalem", "Africa/Cairo", "Australia/Adelaide", "Australia/Sydney"),
    "Pacific/Auckland",
)


def holds_dates(column: ColumnStats) -> bool:
    """Whether a column that is not one of numbers holds dates."""
    return column.mostly_dates or _holds_short_months(column)


def _holds_short_months(column: ColumnStats) -> bool:
    if column.share(dates.MONTH_AND_SHORT_YEAR.fullmatch) < _MIN_MONTH_SHARE:
        return False
    if column.share(lambda text: dates.parse_date(text, monthly=True)) < _MIN_MONTH_SHARE:
        return False
    numbers = column.text.str.extract(r"([0-9]{2})\s*$").drop_nulls().cast(pl.Int8).unique()
    return len(numbers) <= _MAX_YEARS_WITHIN_A_MONTH or not numbers.is_between(1, 31).all()


def date_field(column: ColumnStats, reason: str) -> Field:
    """The field that reads a column as dates."""
    declared = column.hint.format
    field = Field(column.name, "date", reason, declared=declared is not None)
    field = replace(field, monthly=column.share(dates.MONTH_AND_SHORT_YEAR.fullmatch) >= 0.5)
    if declared in (DAY_FIRST, MONTH_FIRST):
        field = replace(field, order=str(declared))
    elif format := declared or _counting_format(column):
        field = replace(field, format=format)
    else:
        field = replace(field, order=_order(column))
    clocks = dates.read_dates(column.raw, field)
    days = _days(clocks)
    field = replace(
        field,
        had_missing=bool(clocks.has_nulls() or clocks.is_nan().any()),
        monthly=field.monthly or _are_months(days),
        last_year=_last_year(column, field, days),
        zone=column.hint.zone or _zone(column, field),
    )
    strays = column.unread(clocks)
    return column.with_strays(field, strays) if 2 * sum(strays.values()) < column.filled else field


def _counting_format(column: ColumnStats) -> str | None:
    if not column.is_numbers or not len(column.finite) or column.mostly_dates:
        return None
    return dates.counting_format(float(np.median(np.abs(column.finite))))


def _order(column: ColumnStats) -> str:
    """By the column's own cells, or else the other columns'. The empty string if no cell depends on it."""
    own = column.order_evidence
    if len(own.proofs) == 2 and not (own.leader and own.are_slips(min(own.proofs, key=own.proofs.__getitem__))):
        raise evidence.mixed_orders(column.name, own, column.origin)
    if not own.ambiguous:
        return own.testimony(1) or ""
    order = own.verdict() or column.table.order or own.weak_verdict()
    if order is None:
        raise evidence.unknown_order(column.name, own, column.origin)
    return order


def _days(clocks: pl.Series) -> np.ndarray:
    """The distinct days among seconds since 1970."""
    numbers = np.unique(clocks.unique().to_numpy() // dates.DAY)
    return numbers[np.abs(numbers) < 2**31].astype(np.int64).astype("datetime64[D]")


def _are_months(days: np.ndarray) -> bool:
    return bool((days == days.astype("datetime64[M]")).all())


def _last_year(column: ColumnStats, field: Field, days: np.ndarray) -> int:
    """The end of the hundred years that two digits stand for, which must hold the years of training's dates."""
    this_year = datetime.date.today().year
    words = words_of(column.name)
    prefetch_map = _YEARS_AHEAD_IF_DUE if any(word.startswith(_DUE_WORDS) for word in words) else _YEARS_AHEAD
    latest = this_year if any(word.startswith(_PAST_WORDS) for word in words) else this_year + prefetch_map
    years = np.unique(days.astype("datetime64[Y]").astype(np.int64) + 1970)
    if not len(years):
        return latest
    if not _has_short_years(column, field):
        fits_a_century = years[-1] - years[0] < 100
        return int(np.clip(latest, years[-1], years[0] + 99)) if fits_a_century else latest

    def gap_at(end: int) -> int:
        """The years between the last and the first that two digits give, if the hundred years end here."""
        return int(((end - years) % 100).min() + ((years - end - 1) % 100).min())

    return max(range(this_year - _YEARS_BEHIND, latest + 1), key=lambda end: (gap_at(end), end))


def _are_iso_days(column: ColumnStats) -> bool:
    """The commonest case, in which nothing is left to settle."""
    return all(map(_ISO_DAY.fullmatch, column.sample))


def _has_short_years(column: ColumnStats, field: Field) -> bool:
    if column.raw.dtype.is_temporal() or (field.format is None and _are_iso_days(column)):
        return False
    earlier = replace(field, last_year=field.last_year - 100)
    return column.share(lambda text: dates.moment_of(text, field) != dates.moment_of(text, earlier)) > 0


def _zone(column: ColumnStats, field: Field) -> str:
    """The zone that most of a column's times name, or `zones.WALL_CLOCK` if they name none."""
    dtype = column.raw.dtype
    if dtype.is_temporal():
        return getattr(dtype, "time_zone", None) or zones.WALL_CLOCK
    if _are_iso_days(column) or column.share(lambda text: _names_zone(text, field)) < 0.5:
        return zones.WALL_CLOCK
    parsed = (dates.moment_of(cells.clean(text), field) for text in column.larger_sample(_ZONE_CELLS))
    moments = [moment for moment in parsed if moment]
    offsets = {moment.offset for moment in moments if moment.offset is not None}
    if len(offsets) == 1:
        return zones.name_of_offset(offsets.pop())
    for zone in _CHANGING_ZONES:
        if all(moment.offset is None or _is_in(zone, moment) for moment in moments):
            return zone
    # Training's own times without a zone must still be read.
    return "UTC" if any(moment.offset is None for moment in moments) else zones.MIXED


def _names_zone(text: str, field: Field) -> bool:
    moment = dates.moment_of(text, field)
    return moment is not None and moment.offset is not None


def _is_in(zone: str, moment: Moment) -> bool:
    """Whether a zone's clocks have shown this time with this offset. An hour that is repeated has two."""
    return moment.offset in (zones.offset_at(moment.clock, zone), zones.offset_at(moment.clock + 3600, zone))
