"""Lengths of time and times of day, as seconds."""

import re

SECONDS_PER_UNIT = {
    "days": 86400.0,
    "day": 86400.0,
    "hours": 3600.0,
    "h": 3600.0,
    "minutes": 60.0,
    "min": 60.0,
    "seconds": 1.0,
    "sec": 1.0,
    "s": 1.0,
    "ms": 0.001,
}

_AMOUNT = r"-?\d{1,18}(?:[.,]\d+)?"
_DAYS = r"(?P<days>-?\d{1,9}) days?"
_CLOCK = r"(?P<hours>\d{1,9}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
_PATTERNS = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        rf"(?P<minus>-)?{_CLOCK}",  # 9:30, 100:15:00
        rf"{_CLOCK} ?(?P<half>[ap])\.?m\.?",  # 9:30 PM
        rf"{_DAYS}(?:,? \+?{_CLOCK})?",  # as Python and pandas write a duration
        rf"(?P<minus>-)?P(?=.*\d[DHMS]$)(?:(?P<days>{_AMOUNT})D)?"  # ISO 8601: P1DT2H30M
        rf"(?:T(?:(?P<hours>{_AMOUNT})H)?(?:(?P<minutes>{_AMOUNT})M)?(?:(?P<seconds>{_AMOUNT})S)?)?",
    )
]


def parse_duration(text: str) -> float | None:
    """The seconds in a duration, or from midnight to a time of day; None for any other clean cell.

    Example:
        >>> parse_duration("1 day, 0:00:30"), parse_duration("1:30 PM"), parse_duration("PT90M")
        (86430.0, 48600.0, 5400.0)
    """
    if text.isalpha():
        return None
    for pattern in _PATTERNS:
        if match := pattern.fullmatch(text):
            return _seconds_of(match.groupdict())
    return None


def _seconds_of(parts: dict[str, str | None]) -> float | None:
    amounts = {}
    for unit in ("days", "hours", "minutes", "seconds"):
        written = parts.get(unit) or "0"
        amounts[unit] = float(written.replace(",", "."))
    if half := parts.get("half"):
        hour = hour_of_day(amounts["hours"], is_pm=half.lower() == "p")
        if hour is None:
            return None
        amounts["hours"] = hour
    seconds = sum(amount * SECONDS_PER_UNIT[unit] for unit, amount in amounts.items())
    return -seconds if parts.get("minus") else seconds


def hour_of_day(hour: float, is_pm: bool) -> float | None:
    """The hour on a 24-hour clock, or None if there is no such hour. 12 AM is midnight, and 12 PM is noon."""
    if hour > 12:
        return hour if is_pm and hour < 24 else None  # people do write `13:00 PM`
    return hour % 12 + (12 if is_pm else 0)


def format_duration(seconds: float) -> str:
    """The canonical form of a length of time, such as `09:30:00`."""
    minutes, rest = divmod(abs(seconds), 60)
    hours, minutes = divmod(int(minutes), 60)
    sign = "-" if seconds < 0 else ""
    return f"{sign}{hours:02}:{minutes:02}:{rest:09.6f}".rstrip("0").removesuffix(".")
