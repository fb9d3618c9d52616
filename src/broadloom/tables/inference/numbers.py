"""How a column of numbers is written."""

import numpy as np
import polars as pl

from broadloom.tables.inference.markers import find_markers, minus_one_marks
from broadloom.tables.inference.stats import ColumnStats
from broadloom.tables.parse import cells
from broadloom.tables.parse.numbers import currency_of
from broadloom.tables.schema import Field

# 12% can be held as 0.12 or as 12. Ten times the largest of training's values is halfway between the two scales.
_HALFWAY = 10
_MIN_FRACTION_SHARE = 0.75  # bare numbers are fractions if this share of them is no more than 1
# Otherwise numbers up to 10 may be growth as fractions, or interest in points. A later percentage is the first
# if as points it would be over twice the largest of them, and as a fraction is at least half the smallest.
_MAX_FRACTION = 10
_OUT_OF_RANGE = 2
_SCALE_CELLS = 1000
_MIN_CURRENCY_SHARE = 0.95  # of the cells that name a currency; with fewer, the column mixes several


def number_field(column: ColumnStats, reason: str) -> Field:
    """The field that reads a column as numbers."""
    markers = markers_of(column)
    low, high = _bounds(column, markers)
    percent_limit, points_limit = _percent_limits(column, max(-low, high))
    field = Field(
        column.name,
        "number",
        reason,
        had_missing=bool(markers) or len(column.finite) < len(column.raw),
        declared=column.hint.decimal is not None,
        decimal=column.decimal,
        grouping_points=column.decimal == "," and (column.hint.decimal == "," or _has_grouping_points(column)),
        whole=column.is_whole and points_limit is None,
        unit=column.unit,
        currency=_currency(column),
        seconds_per_unit=column.seconds_per_unit,
        bare_seconds=_bare_seconds(column, markers),
        percent_limit=percent_limit,
        points_limit=points_limit,
        markers=markers,
        truth=("0", "1") if column.is_whole and (low, high) == (0, 1) else (),
    )
    return column.with_strays(field, column.words) if column.is_numbers else field


def markers_of(column: ColumnStats, negative_only: bool = False) -> tuple[float, ...]:
    """The numbers that stand for a blank: those that the user lists, or else any that give themselves away."""
    if column.hint.markers is not None:
        return tuple(map(float, column.hint.markers))
    markers = tuple(each for each in find_markers(column.finite, *column.bounds) if each < 0 or not negative_only)
    # A model can learn what -1 means in a feature. In the target it would be averaged with real amounts.
    if column.name == column.table.request.target and minus_one_marks(measurements(column, markers)):
        markers += (-1.0,)
    if markers:
        column.notices.append(
            f"Column {column.name!r}: {' and '.join(map(cells.spell, markers))} is read as a blank, since it looks "
            "like a marker for one. If it is a real value, give markers = [] for that column in the spec."
        )
    return markers


def measurements(column: ColumnStats, markers: tuple[float, ...]) -> np.ndarray:
    """A column's finite numbers without its markers."""
    return column.finite[~np.isin(column.finite, markers)] if markers else column.finite


def _bounds(column: ColumnStats, markers: tuple[float, ...]) -> tuple[float, float]:
    if not markers:
        return column.bounds
    values = measurements(column, markers)
    return (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)


def _bare_seconds(column: ColumnStats, markers: tuple[float, ...]) -> tuple[float, ...]:
    """`Field.bare_seconds`: the powers of ten that lie 10 to 100 times beyond training's durations.

    That is short of the other units in which durations are saved: milliseconds in JSON, and days in a workbook.
    """
    if not column.seconds_per_unit or column.unit:
        return ()
    sizes = np.abs(measurements(column, markers))
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return ()
    shortest, longest = np.log10([sizes.min(), sizes.max()])
    return float(10 ** (np.floor(shortest) - 1)), float(10 ** (np.ceil(longest) + 1))


def _has_grouping_points(column: ColumnStats) -> bool:
    return column.raw.dtype == pl.String and bool(column.raw.str.contains(r"\d\.\d{3}").any())


def _percent_limits(column: ColumnStats, largest: float) -> tuple[float | None, float | None]:
    """`Field.percent_limit` and `Field.points_limit`. `largest` is the size of the largest number as it is written."""
    if not 0 < largest < 1e300:
        return 0.0, None
    if column.raw.dtype == pl.String and column.share(lambda text: "%" in text) >= 0.5:
        return 0.0, _HALFWAY * largest / 100
    if column.annotation == "percent":
        return 0.0, _HALFWAY * largest
    some = column.finite[:: 1 + len(column.finite) // _SCALE_CELLS]
    some = np.abs(some[some != 0])
    are_fractions = np.count_nonzero(some <= 1) >= _MIN_FRACTION_SHARE * len(some)
    if are_fractions:
        return 0.0, None
    if largest > _MAX_FRACTION or column.is_whole:
        return None, None
    return max(_OUT_OF_RANGE * largest, 100 * float(some.min()) / _OUT_OF_RANGE), None


def _currency(column: ColumnStats) -> str:
    if column.raw.dtype != pl.String or not column.share(currency_of):
        return ""
    symbols = [symbol for symbol in map(currency_of, column.sample.elements()) if symbol]
    usual = max(sorted(set(symbols)), key=symbols.count)
    return usual if symbols.count(usual) >= _MIN_CURRENCY_SHARE * len(symbols) else ""
