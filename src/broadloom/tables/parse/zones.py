"""Time zones. A zone is named like `Europe/Berlin` or `+05:30`, or is one of the two constants here."""

import datetime
import re
import zoneinfo
from functools import lru_cache

import polars as pl

from broadloom.tables.parse import series

WALL_CLOCK = ""
"""Training's times had no zone. A time means what its clock showed, whatever zone comes with it later."""
MIXED = "mixed"
"""Training's times came from several zones, so a time without one cannot be read."""

EPOCH = datetime.datetime(1970, 1, 1)

_OFFSET = re.compile(r"(?P<sign>[+-])(?P<hours>[01]\d):(?P<minutes>[0-5]\d)")
_QUARTER_HOUR = 900  # seconds; clocks change only at such times
# The seconds since 1970 that `datetime` can hold, with a margin.
_EARLIEST = -6e10
_LATEST = 2.5e11


@lru_cache(maxsize=64)
def find_zone(name: str) -> datetime.tzinfo | None:
    """The zone of this name, or None if there is none."""
    if name == "UTC":
        return datetime.UTC
    if match := _OFFSET.fullmatch(name):
        offset = datetime.timedelta(hours=int(match["hours"]), minutes=int(match["minutes"]))
        return datetime.timezone(-offset if match["sign"] == "-" else offset)
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return None


def name_of_offset(seconds: float) -> str:
    """The name of the zone that is always this far ahead of UTC, such as `+05:30`."""
    if not seconds:
        return "UTC"
    hours, minutes = divmod(abs(int(seconds)) // 60, 60)
    sign = "-" if seconds < 0 else "+"
    return f"{sign}{hours:02}:{minutes:02}"


def offset_at(clock: float, zone: str) -> float | None:
    """How many seconds a zone is ahead of UTC when its clocks show `clock`. A repeated hour counts as its first."""
    found = None if zone == MIXED else find_zone(zone)
    if found is None or not _EARLIEST < clock < _LATEST:
        return None
    offset = found.utcoffset(EPOCH + datetime.timedelta(seconds=clock))
    return None if offset is None else offset.total_seconds()


def timestamp(clock: float, offset: float | None, zone: str) -> float | None:
    """Seconds since 1970 as a model counts them, or None if the time needs a zone and has none.

    Args:
        clock: What the clock showed, in seconds since it showed 1970.
        offset: The seconds that the clock was ahead of UTC, if the cell says.
        zone: The zone of training's times.
    """
    if zone == WALL_CLOCK:
        return clock
    if offset is None:
        offset = offset_at(clock, zone)
    return None if offset is None else clock - offset


def timestamps(clocks: pl.Series, zone: str) -> pl.Series:
    """`timestamp` for a column of times without offsets."""
    if zone in (WALL_CLOCK, "UTC"):
        return clocks
    quarters = (clocks // _QUARTER_HOUR) * _QUARTER_HOUR
    return clocks - series.map_distinct(quarters, lambda clock: offset_at(clock, zone), pl.Float64)
