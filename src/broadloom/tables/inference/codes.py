"""Whether whole numbers are amounts, or codes and counters whose size means nothing."""

import numpy as np
import polars as pl

from broadloom.tables.inference import thresholds
from broadloom.tables.inference.column_stats import ColumnStats
from broadloom.tables.parse.categories import LARGEST_EXACT
from broadloom.tables.parse.evidence import MIN_PROOFS

_RESET_INDEX_NAMES = ("index", "level_0")  # what pandas calls an index that it makes a column


def is_row_counter(column: ColumnStats) -> bool:
    """Whether whole numbers just count the rows."""
    values = column.finite
    if column.name in _RESET_INDEX_NAMES and len(values) >= thresholds.MIN_IDENTIFIER_ROWS:
        return _are_distinct(values)  # there are gaps if rows were dropped
    low, high = column.bounds
    fills_its_range = high - low + 1 == len(values)
    if not fills_its_range or len(values) <= 2:
        return False
    if column.name_hint:
        return column.name_hint == "counter" and _are_distinct(values)
    return len(values) >= thresholds.MIN_COUNTER_ROWS and bool((np.diff(values) == 1).all())


def _are_distinct(values: np.ndarray) -> bool:
    return len(np.unique(values)) == len(values)


def has_leading_zeros(column: ColumnStats) -> bool:
    """Whether digits are padded with zeros. A cell or two among many numbers of other lengths are typos."""
    if column.raw.dtype != pl.String:
        return False
    n_padded = int(column.raw.str.contains(r"^\s*0[0-9]+\s*$").sum())
    if not n_padded:
        return False
    are_rare = n_padded < MIN_PROOFS and column.non_null >= thresholds.MIN_ROWS_FOR_PADDING_TYPOS
    lengths_vary = len({len(text) for text in column.sample}) > 1
    return not (are_rare and lengths_vary)


def _are_too_long_for_floats(column: ColumnStats) -> bool:
    _, high = column.bounds
    return high >= LARGEST_EXACT and not column.raw.dtype.is_float()


def are_random_ids(column: ColumnStats) -> bool:
    """Whether numbers too long for a float are spread like hashes."""
    if not _are_too_long_for_floats(column):
        return False
    low, high = column.bounds
    return high > thresholds.MIN_ID_SPREAD * low and all(map(str.isdigit, column.sample))


def are_long_codes(column: ColumnStats) -> bool:
    """Whether numbers too long for a float recur, or would run together as floats."""
    if not _are_too_long_for_floats(column):
        return False
    n_distinct = column.raw.drop_nulls().n_unique()
    if n_distinct <= len(column.finite) / 2:
        return True
    return len(np.unique(column.finite)) < thresholds.MIN_FRACTION_KEPT_BY_FLOATS * n_distinct


def are_distributed_like_codes(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether whole numbers that recur are no counts, years or round amounts, and are spread as codes are.

    Args:
        distinct: The distinct numbers, in rising order.
        counts: The rows that each has.
    """
    if len(distinct) < 2 or distinct[counts.argmax()] == 0:  # where zero is commonest, they are amounts
        return False
    low, high = distinct[0], distinct[-1]
    are_counts = high < thresholds.MAX_COUNT and len(distinct) > thresholds.MIN_COUNT_FILL * (high - low)
    earliest_end, latest_end = thresholds.LAST_YEARS
    are_years = low >= thresholds.MIN_YEAR and earliest_end <= high <= latest_end
    are_round = (distinct % 5 == 0).mean() > thresholds.MAX_ROUND_FRACTION
    if are_counts or are_years or are_round:
        return False
    are_like_postcodes = (
        low >= thresholds.MIN_LONG_CODE
        and len(str(int(low))) == len(str(int(high)))
        and counts.sum() >= thresholds.MIN_ROWS_PER_LONG_CODE * len(distinct)
    )
    return are_like_postcodes or _is_rough(counts)


def _is_rough(histogram: np.ndarray) -> bool:
    """Whether neighbouring numbers differ wildly in frequency, and a few are far commoner than the rest."""
    if len(histogram) < thresholds.MIN_ROUGH_VALUES or histogram.max() < thresholds.MIN_TOP_CODE_ROWS:
        return False
    roughness = np.abs(np.diff(histogram)).sum() / (2 * histogram.sum())
    top_fraction = np.sort(histogram)[-thresholds.TOP_CODES :].sum() / histogram.sum()
    return bool(roughness > thresholds.MIN_ROUGHNESS and top_fraction > thresholds.MIN_TOP_CODES_FRACTION)
