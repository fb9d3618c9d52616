"""Dates as seconds since 1970 in UTC, whatever the machine's locale and time zone."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable

from broadloom.tables import cells

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
SERIAL = "spreadsheet"  # days since the end of 1899
EPOCH_UNITS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, 9)}
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "bst": 1, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?:(?:t|,? (?:at )?|[_:])(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>[a-z]{1,4})? ?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?)?"
)
_SHAPES = [
    re.compile(r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?" + shape, re.ASCII)
    for shape in (
        r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?|[a-z]{3})(?P=gap)(?P<day>\d\d?)" + _CLOCK,
        r"(?P<first>\d\d?)(?P<gap>[-/]|\.(?=\d\d?\.\d{4}|(?<=\d\d\.)\d\d\.))(?P<other>\d\d?)(?P=gap)" + _YEAR + _CLOCK,
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)" + _CLOCK,
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]{3,9})[.,]?[-/ ]?" + _YEAR + _CLOCK,
        r"(?P<month>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?(?:, ?|[- ])" + _YEAR + _CLOCK,
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日" + _CLOCK,
        r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
        r"(?P<month>[a-z]{3,9}|\d\d(?=/))[-/ ](?P<year>(?:19|20)\d\d)",
    )
]
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# The two leading numbers of a date that ends in its year.
DAY_AND_MONTH = r"^\W*(?:[A-Za-z]+,? )?(\d\d?)[-/.](\d\d?)[-/.]\d\d"
_DAY_AND_MONTH = re.compile(DAY_AND_MONTH, re.ASCII)


def seconds(text: str, order: str = "", format: str | None = None) -> float | None:
    """Read a date: NaN for a missing mark, None if it is no date. A time without a zone counts as UTC."""
    text = cells.clean(text)
    if text.lower() in cells.MARKS or text.startswith("0000-00-00"):
        return math.nan
    if format in EPOCH_UNITS and (count := cells.number(text)) is not None:
        return count / EPOCH_UNITS[format]
    if format == SERIAL and (days := cells.number(text)) is not None and 0 < days < 1e6:
        return float(round((days - 25569) * 86400))
    text = cells.code(text, numeric=False)
    if format and "%" in format:
        try:
            moment = datetime.datetime.strptime(text, format)
            return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH).total_seconds()
        except (ValueError, re.error):
            if not re.match(r"\d{4}-\d\d-\d\d", text):  # ISO dates mean the same under every format
                return None
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    for shape in _SHAPES:
        if match := shape.fullmatch(text):
            try:
                return _seconds_of(match.groupdict(), order)
            except (ValueError, KeyError):
                return None
    return None


def _seconds_of(parts: dict[str, str], order: str) -> float:
    day, month = parts.get("day", "1"), parts.get("month", "")
    if "first" in parts:
        day, month = parts["first"], parts["other"]
        if order == MONTH_FIRST or (not order and int(month) > 12):
            day, month = month, day
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as in POSIX
    hour, minute = int(parts.get("hour") or 0), int(parts.get("minute") or 0)
    if parts.get("half"):
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    offset = 3600 * _ZONES[parts.get("zone") or "z"]
    if parts.get("sign"):
        offset += int(parts["sign"] + "1") * (3600 * int(parts["hours"]) + 60 * int(parts["minutes"] or 0))
    second = float((parts.get("second") or "0").replace(",", "."))
    if second >= 61:
        raise ValueError(second)
    number = int(month) if month.isdigit() else _MONTHS[month]
    moment = datetime.datetime(year, number, int(day), hour, minute, tzinfo=datetime.UTC)
    return (moment - _EPOCH).total_seconds() - offset + second


def orders(texts: Iterable[str]) -> dict[str, str]:
    """Map each order of day and month that `texts` prove to a value that proves it, and "" to one that needs it."""
    found: dict[str, str] = {}
    for text in texts:
        if match := _DAY_AND_MONTH.match(text):
            first, other = int(match[1]), int(match[2])
            order = DAY_FIRST if first > 12 else MONTH_FIRST if other > 12 else ""
            if first != other and order not in found and seconds(text, order) is not None:
                found[order] = text
    return found
