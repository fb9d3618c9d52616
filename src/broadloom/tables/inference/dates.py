"""How a column of dates is written: its format, order of day and month, century and time zone."""

import datetime
import re
from dataclasses import replace

import numpy as np
import polars as pl

from broadloom.tables.inference import thresholds
from broadloom.tables.inference.column_stats import ColumnStats
from broadloom.tables.inference.name_hints import words_of
from broadloom.tables.parse import cells, dates, evidence, zones
from broadloom.tables.parse.dates import DAY_FIRST, MONTH_FIRST, Moment
from broadloom.tables.schema import Field

# How the words of a column's name start, if its dates lie far ahead or never do.
_DUE_WORDS = ("matur", "expir", "due", "until", "deadline", "end", "renew", "retire")
_PAST_WORDS = ("birth", "born", "dob")

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_ZONE_SAMPLE_CELLS = 500  # enough to have both summer and winter times
_MAX_DAYS = 2**31  # beyond this, a number of days since 1970 is nonsense and may overflow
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
    """Whether the cells are like `Mar-24`, and their numbers are years rather than days."""
    if column.fraction(dates.MONTH_AND_SHORT_YEAR.fullmatch) < thresholds.MIN_SHORT_MONTH_FRACTION:
        return False
    if column.fraction(lambda text: dates.parse_date(text, monthly=True)) < thresholds.MIN_SHORT_MONTH_FRACTION:
        return False
    numbers = column.text.str.extract(r"([0-9]{2})\s*$").drop_nulls().cast(pl.Int8).unique()
    return len(numbers) <= thresholds.MAX_SHORT_YEARS or not numbers.is_between(1, 31).all()


def date_field(column: ColumnStats, reason: str) -> Field:
    """The field that reads a column as dates.

    Example:
        >>> date_field(ColumnStats.of("sold", ["03/04/2024", "25/04/2024"]), "").order
        'day-first'
        >>> date_field(ColumnStats.of("sold", ["2024-01-15 09:00+01:00", "2024-07-15 09:00+02:00"]), "").zone
        'Europe/Berlin'
    """
    declared = column.hint.format
    monthly = column.mostly(dates.MONTH_AND_SHORT_YEAR.fullmatch)
    field = Field(column.name, "date", reason, declared=declared is not None, monthly=monthly)
    if declared in (DAY_FIRST, MONTH_FIRST):
        field = replace(field, order=str(declared))
    elif format := declared or _numeric_format(column):
        field = replace(field, format=format)
    else:
        field = replace(field, order=_order(column))
    # That is enough to parse the cells, and their values settle the rest.
    clocks = dates.read_dates(column.raw, field)
    days = _days(clocks)
    field = replace(
        field,
        had_missing=bool(clocks.has_nulls() or clocks.is_nan().any()),
        monthly=field.monthly or _are_months(days),
        last_year=_last_year(column, field, days),
        zone=column.hint.zone or _zone(column, field),
    )
    unparsable = column.unparsable_in(clocks)
    if unparsable.total() >= column.non_null / 2:  # too many to tolerate, so reading will refuse the column
        return field
    return column.with_unparsable(field, unparsable)


def _numeric_format(column: ColumnStats) -> str | None:
    if not column.holds_numbers or not len(column.finite) or column.mostly_dates:
        return None
    return dates.numeric_format(float(np.median(np.abs(column.finite))))


def _order(column: ColumnStats) -> str:
    """The order of day and month, by the column's cells or else the other columns'; empty if no cell needs one."""
    own = column.order_evidence
    if own.proofs[DAY_FIRST] and own.proofs[MONTH_FIRST]:
        minority = min(own.proofs, key=lambda order: own.proofs[order])
        if not (own.leader and own.are_typos(minority)):
            raise evidence.mixed_orders_error(column.name, own, column.origin)
    if not own.ambiguous:
        return own.strong_verdict(min_proofs=1) or ""
    order = own.verdict() or column.table_stats.order or own.weak_verdict()
    if order is None:
        raise evidence.unknown_order_error(column.name, own, column.origin)
    return order


def _days(clocks: pl.Series) -> np.ndarray:
    """The distinct days among seconds since 1970."""
    numbers = np.unique(clocks.unique().to_numpy() // dates.SECONDS_PER_DAY)
    return numbers[np.abs(numbers) < _MAX_DAYS].astype(np.int64).astype("datetime64[D]")


def _are_months(days: np.ndarray) -> bool:
    return bool((days == days.astype("datetime64[M]")).all())


def _last_year(column: ColumnStats, field: Field, days: np.ndarray) -> int:
    """The end of the hundred years that two digits stand for, which must hold the years of training's dates."""
    this_year = datetime.date.today().year
    latest = this_year + _years_ahead(column.name)
    years = np.unique(days.astype("datetime64[Y]").astype(np.int64) + 1970)
    if not len(years):
        return latest
    if not _has_short_years(column, field):
        first, last = years[0], years[-1]
        fits_a_century = last - first < 100
        return int(np.clip(latest, last, first + 99)) if fits_a_century else latest

    def gap_at(end: int) -> int:
        """How many years without any date surround the cut, if the hundred years end here."""
        before = ((end - years) % 100).min()
        after = ((years - end - 1) % 100).min()
        return int(before + after)

    # Two-digit years lie on a circle, which is cut at its widest gap, and as late as possible.
    return max(range(this_year - thresholds.YEARS_BEHIND, latest + 1), key=lambda end: (gap_at(end), end))


def _years_ahead(name: str) -> int:
    """How far in the future a two-digit year can lie, by the column's name."""
    words = words_of(name)
    if any(word.startswith(_PAST_WORDS) for word in words):
        return 0
    if any(word.startswith(_DUE_WORDS) for word in words):
        return thresholds.YEARS_AHEAD_IF_DUE
    return thresholds.YEARS_AHEAD


def _are_iso_days(column: ColumnStats) -> bool:
    """The commonest case, in which nothing is left to settle."""
    return all(map(_ISO_DAY.fullmatch, column.sample))


def _has_short_years(column: ColumnStats, field: Field) -> bool:
    """Whether some year has two digits, which shows in that it moves with the century."""
    if column.raw.dtype.is_temporal() or (field.format is None and _are_iso_days(column)):
        return False
    earlier = replace(field, last_year=field.last_year - 100)
    return column.fraction(lambda text: dates.moment_of(text, field) != dates.moment_of(text, earlier)) > 0


def _zone(column: ColumnStats, field: Field) -> str:
    """The zone that most of a column's times name, or `zones.WALL_CLOCK` if they name none."""
    dtype = column.raw.dtype
    if dtype.is_temporal():
        return getattr(dtype, "time_zone", None) or zones.WALL_CLOCK
    if _are_iso_days(column) or not column.mostly(lambda text: _names_zone(text, field)):
        return zones.WALL_CLOCK
    parsed = (dates.moment_of(cells.clean(text), field) for text in column.larger_sample(_ZONE_SAMPLE_CELLS))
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
    return moment.offset in (
        zones.offset_at(moment.clock, zone),
        zones.offset_at(moment.clock + dates.SECONDS_PER_HOUR, zone),
    )
