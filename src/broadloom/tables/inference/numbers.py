"""How a column of numbers is written: its decimal mark, unit, currency, percent scale and sentinels."""

from collections import Counter

import numpy as np
import polars as pl

from broadloom.tables.inference import thresholds
from broadloom.tables.inference.column_stats import ColumnStats
from broadloom.tables.inference.sentinels import find_sentinels, minus_one_is_sentinel
from broadloom.tables.parse import cells
from broadloom.tables.parse.numbers import LARGEST_SAFE, currency_of
from broadloom.tables.schema import Field

_SCALE_SAMPLE_CELLS = 1000  # enough to tell whether most numbers are below 1


def number_field(column: ColumnStats, reason: str) -> Field:
    """The field that reads a column as numbers.

    Example:
        `2,5` proves a decimal comma, which settles what `1,250` means:

        >>> field = number_field(ColumnStats.of("fee", ["2,5 €", "1,250 €", "40 €", "-9999"]), "")
        >>> field.decimal, field.currency, field.markers
        (',', '€', (-9999.0,))
    """
    sentinels = sentinels_of(column)
    low, high = _bounds(column, sentinels)
    percent_limit, points_limit = _percent_limits(column, largest=max(-low, high))
    field = Field(
        column.name,
        "number",
        reason,
        had_missing=bool(sentinels) or len(column.finite) < len(column.raw),
        declared=column.hint.decimal is not None,
        decimal=column.decimal,
        grouping_points=column.decimal == "," and (column.hint.decimal == "," or _has_grouping_points(column)),
        whole=column.is_whole and points_limit is None,
        unit=column.unit,
        currency=_currency(column),
        seconds_per_unit=column.seconds_per_unit,
        bare_seconds=_bare_seconds(column, sentinels),
        percent_limit=percent_limit,
        points_limit=points_limit,
        markers=sentinels,
        truth=("0", "1") if column.is_whole and (low, high) == (0, 1) else (),
    )
    return column.with_unparsable(field, column.unparsable) if column.holds_numbers else field


def sentinels_of(column: ColumnStats, *, negative_only: bool = False) -> tuple[float, ...]:
    """The numbers that stand for a missing value: those that the user lists, or else any that look like it."""
    if column.hint.markers is not None:
        return tuple(map(float, column.hint.markers))
    sentinels = find_sentinels(column.finite, *column.bounds)
    if negative_only:
        sentinels = tuple(number for number in sentinels if number < 0)
    # A model can learn what -1 means in a feature. In the target it would be averaged with real amounts.
    if column.name == column.request.target and minus_one_is_sentinel(measurements(column, sentinels)):
        sentinels += (-1.0,)
    if sentinels:
        column.notices.append(
            f"Column {column.name!r}: {' and '.join(map(cells.spell, sentinels))} is read as missing, since it looks "
            "like a sentinel. If it is a real value, give markers = [] for that column in the spec."
        )
    return sentinels


def measurements(column: ColumnStats, sentinels: tuple[float, ...]) -> np.ndarray:
    """A column's finite numbers without its sentinels."""
    return column.finite[~np.isin(column.finite, sentinels)] if sentinels else column.finite


def _bounds(column: ColumnStats, sentinels: tuple[float, ...]) -> tuple[float, float]:
    if not sentinels:
        return column.bounds
    values = measurements(column, sentinels)
    return (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)


def _bare_seconds(column: ColumnStats, sentinels: tuple[float, ...]) -> tuple[float, ...]:
    """`Field.bare_seconds`: the powers of ten that lie 10 to 100 times beyond training's durations.

    That is short of the other units in which durations are saved: milliseconds in JSON, and days in a workbook.
    """
    if not column.seconds_per_unit or column.unit:
        return ()
    sizes = np.abs(measurements(column, sentinels))
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return ()
    shortest, longest = np.log10([sizes.min(), sizes.max()])
    return float(10 ** (np.floor(shortest) - 1)), float(10 ** (np.ceil(longest) + 1))


def _has_grouping_points(column: ColumnStats) -> bool:
    return column.raw.dtype == pl.String and bool(column.raw.str.contains(r"\d\.\d{3}").any())


def _percent_limits(column: ColumnStats, largest: float) -> tuple[float | None, float | None]:
    """`Field.percent_limit` and `Field.points_limit`, which bring later percentages to training's scale.

    Args:
        column: The column.
        largest: The largest magnitude among its numbers, as they are written.
    """
    if not 0 < largest < LARGEST_SAFE:
        return 0.0, None
    # Percentages are held as proportions, and a later one may come without its sign.
    if column.raw.dtype == pl.String and column.mostly_percentages:
        return 0.0, thresholds.PERCENT_MIDPOINT * largest / 100
    if column.annotation == "percent":
        return 0.0, thresholds.PERCENT_MIDPOINT * largest
    # Training had bare numbers, and a later one may come with a percent sign.
    sample = column.finite[:: 1 + len(column.finite) // _SCALE_SAMPLE_CELLS]
    magnitudes = np.abs(sample[sample != 0])
    are_proportions = np.count_nonzero(magnitudes <= 1) >= thresholds.MIN_PROPORTION_FRACTION * len(magnitudes)
    if are_proportions:
        return 0.0, None
    are_points = largest > thresholds.MAX_PROPORTION or column.is_whole
    if are_points:
        return None, None
    too_large_as_points = thresholds.OUT_OF_RANGE_FACTOR * largest
    large_enough_as_proportion = 100 * float(magnitudes.min()) / thresholds.OUT_OF_RANGE_FACTOR
    return max(too_large_as_points, large_enough_as_proportion), None


def _currency(column: ColumnStats) -> str:
    """The symbol of the column's one currency; empty if it has none, or several."""
    if column.raw.dtype != pl.String or not column.fraction(currency_of):
        return ""
    symbols = Counter(symbol for symbol in map(currency_of, column.sample.elements()) if symbol)
    ((commonest, count),) = symbols.most_common(1)
    return commonest if count >= thresholds.MIN_CURRENCY_FRACTION * symbols.total() else ""
