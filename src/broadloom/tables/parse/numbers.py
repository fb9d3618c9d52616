"""Numbers as people write them: with thousands separators, currencies, units and percent signs.

`parse_number` finds the number in a text. `read_number` adds what training settled for the column, such as its
sentinels and the scale of its percentages. `read_numbers` gives the same for a whole column, quickly.
"""

import math
import re
import unicodedata
from decimal import Decimal
from typing import TYPE_CHECKING

import polars as pl

from broadloom.tables.parse import cells, series
from broadloom.tables.parse.durations import parse_duration

if TYPE_CHECKING:
    from broadloom.tables.schema import Field

LARGEST_SAFE = 1e300
"""A number below this can be scaled by a few powers of ten without overflow."""
OTHER_MARK = {".": ",", ",": "."}
"""For each decimal mark, the one that groups thousands."""

_PLAIN = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
# A number with thousands separators, by decimal mark. Inner groups may have two digits, as in India's 12,34,567.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{2,3}})*[{group} '][0-9]{{3}}(?:[{mark}][0-9]*)?")
    for mark, group in OTHER_MARK.items()
}
_CURRENCY = re.compile(r"(?:US|[RACS]|NZ|HK)?[$€£¥₹₩₽₺₪฿¢]|\b(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|kr|zł|Kč)\b")
_SYMBOLS = {"USD": "$", "CAD": "$", "AUD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "CNY": "¥", "INR": "₹"}
_NOT_FINITE = ("inf", "infinity", "∞", "nan")

_FLOAT32_DIGITS = 7  # the significant digits that a float32 keeps
_PADDING_CHECK_ROWS = 100  # a file that pads its cells does so from the top


def parse_number(text: str, decimal: str = ".", unit: str = "") -> float | None:
    """The number in a cell, without its currency, percent sign or `unit`.

    Args:
        text: The cell.
        decimal: The decimal mark. It matters only for a text such as `1,234`, which either mark could explain.
        unit: What may follow the number.

    Returns:
        NaN for a missing value or an infinity, and None if the cell is unparsable.

    Example:
        >>> parse_number("$1,234.50"), parse_number("(12)"), parse_number("7 kg", unit="kg")
        (1234.5, -12.0, 7.0)

        Only an ambiguous text depends on `decimal`:

        >>> parse_number("1,234", decimal="."), parse_number("1,234", decimal=",")
        (1234.0, 1.234)
        >>> parse_number("2,5", decimal="."), parse_number("2,5", decimal=",")
        (2.5, 2.5)

        A missing value differs from an unparsable one, which the user is told about:

        >>> parse_number("n/a"), parse_number("1.2.3")
        (nan, None)
    """
    if decimal != "." or not _PLAIN.fullmatch(text):
        text = _normalised(text)
        if text.lower() in cells.NA_TOKENS or text.lower().lstrip("+-") in _NOT_FINITE:
            return math.nan
        if text.isalpha():
            return None
        text = text.removesuffix(_normalised(unit))
        text = _without_symbols(text)
        text = _without_thousands(text, decimal)
        if not _PLAIN.fullmatch(text):
            return None
    value = float(text)
    return value if math.isfinite(value) else math.nan


def _normalised(text: str) -> str:
    """Without padding, and with the usual digits and spaces for full-width and non-breaking ones."""
    if text.isascii() and text.isprintable():
        return text.strip()
    return unicodedata.normalize("NFKC", cells.clean(text))


def _without_symbols(text: str) -> str:
    """Drop a currency or percent sign, and bring a minus to the front however it is written."""
    text = text.replace("\u2212", "-").replace("\u2013", "-").replace("\u2019", "'")  # typographic forms
    text = text.removesuffix("%") if text.endswith("%") else _CURRENCY.sub("", text, 1)
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        return "-" + text[1:-1].strip().removesuffix("%")
    if text.endswith("-"):
        return "-" + text[:-1].strip()
    return text[0] + text[1:].lstrip() if text.startswith(("-", "+")) else text


def _without_thousands(text: str, decimal: str) -> str:
    """Rewrite with a decimal point and no thousands. The other mark is tried if `decimal` cannot explain the text."""
    for mark in (decimal, OTHER_MARK[decimal]):
        if _GROUPED[mark].fullmatch(text):
            return re.sub(rf"[^0-9{mark}-]", "", text).replace(mark, ".")
        plain = text.replace(mark, ".")
        if _PLAIN.fullmatch(plain) and (mark in text or "." not in text):
            return plain
    return text


def currency_of(text: str) -> str:
    """The symbol of a cell's currency, or the empty string. `USD`, `US$` and `$` all give `$`."""
    found = _CURRENCY.search(text)
    if found is None:
        return ""
    written = found.group()
    return "$" if written.endswith("$") else _SYMBOLS.get(written, written)


def read_number(text: str, field: "Field") -> float | None:
    """What a cell means in a column of numbers: NaN if it is missing, and None if it is unparsable.

    Example:
        >>> from broadloom.tables import Field
        >>> price = Field("price", "number", currency="$", markers=(-9999.0,))
        >>> [read_number(text, price) for text in ("$1,200", "1200", "-9999", "1200 €")]
        [1200.0, 1200.0, nan, None]

        If training had percentages of up to 30%, a number above 3 must be a percentage without its sign:

        >>> rate = Field("rate", "number", percent_limit=0.0, points_limit=3.0)
        >>> [read_number(text, rate) for text in ("12%", "0.12", "12")]
        [0.12, 0.12, 0.12]
    """
    has_decimal_comma = field.decimal == "," and (field.grouping_points or "," in text)
    value = parse_number(text, "," if has_decimal_comma else ".", field.unit)
    if value is None:
        return _read_word(_normalised(text), field)
    if field.currency and currency_of(text) not in ("", field.currency):
        return None
    if "%" not in text:
        return read_float(value, field)
    if value in field.markers and not field.bare_markers_only:
        return math.nan
    needs_scaling = field.percent_limit is not None and abs(value) > field.percent_limit
    return _hundredth(value) if needs_scaling else value


def _read_word(text: str, field: "Field") -> float | None:
    """A boolean or a duration as a number, and None for any other text."""
    truth = cells.truth_of(text)
    if truth is not None and (field.truth or text.lower() in ("true", "false")):
        return float(truth)
    # `PT90S` is how a native duration is written among text, and a native duration is read in any column.
    seconds = parse_duration(text) if field.seconds_per_unit or text.startswith("PT") else None
    return None if seconds is None else seconds / (field.seconds_per_unit or 1.0)


def read_float(value: float, field: "Field") -> float:
    """What a number without a percent sign means, whether it came as text or as a number."""
    if not math.isfinite(value) or value in field.markers:
        return math.nan
    is_percentage = field.points_limit is not None and abs(value) > field.points_limit
    return _hundredth(value) if is_percentage else value


def _hundredth(value: float) -> float:
    """The float that `0.123` gives, for 12.3. Dividing can miss it by a last digit."""
    return float(Decimal(repr(value)).scaleb(-2))


def read_numbers(column: pl.Series, field: "Field") -> pl.Series:
    """`read_number` for a column of any type. Null cells and unparsable ones are null."""
    if column.dtype == pl.Duration:
        seconds = column.dt.total_microseconds().cast(pl.Float64) / 1e6
        return seconds / (field.seconds_per_unit or 1.0)
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return _read_floats(_as_float64(column, field), field)
    column = series.as_text(column)
    values = _read_floats(_plain_numbers(column, field), field)
    if values.null_count() == column.null_count():
        return values
    needs_python = values.is_null() & column.is_not_null()
    return series.map_where(needs_python, column, lambda text: read_number(text, field), into=values)


def _plain_numbers(column: pl.Series, field: "Field") -> pl.Series:
    """The cells of text that Polars can parse itself, and null for the others."""
    if field.decimal == ",":  # a point may group thousands, so a cell with one must fail here
        column = column.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
    values = column.cast(pl.Float64, strict=False)
    if values.null_count() > column.null_count() and column.head(_PADDING_CHECK_ROWS).str.starts_with(" ").any():
        values = column.str.strip_chars(" ").cast(pl.Float64, strict=False)
    return values


def _as_float64(column: pl.Series, field: "Field") -> pl.Series:
    """A float32 stands for the short decimal that it was made from, if there is one: 0.7, not 0.699999988."""
    if column.dtype == pl.Float64:
        return column
    if column.dtype != pl.Float32 or field.widens_float32:
        return column.cast(pl.Float64)
    wide = series.CELL.cast(pl.Float64)
    short = wide.round_sig_figs(_FLOAT32_DIGITS)
    stands_for_it = (short.cast(pl.Float32) == series.CELL) & (wide.abs() < 10**_FLOAT32_DIGITS)
    return series.evaluate(column, pl.when(stands_for_it).then(short).otherwise(wide))


def _read_floats(values: pl.Series, field: "Field") -> pl.Series:
    """`read_float` for a column."""
    if field.markers:
        values = values.set(values.is_in(field.markers).fill_null(False), math.nan)
    if field.points_limit is not None:
        is_percentage = values.is_finite() & (values.abs() > field.points_limit)
        values = series.map_where(is_percentage.fill_null(False), values, _hundredth, into=values)
    return values
