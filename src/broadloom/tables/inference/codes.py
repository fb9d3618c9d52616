"""Whether whole numbers are amounts, or codes and counters whose size means nothing."""

import numpy as np
import polars as pl

from broadloom.tables.inference.stats import ColumnStats
from broadloom.tables.parse.categories import LARGEST_EXACT
from broadloom.tables.parse.evidence import MIN_PROOFS

MIN_ROWS_PER_CODE = 3
"""On average. Numbers that recur less teach nothing as categories."""

# A run of numbers may be a real feature, such as an age, so without a name for a counter it must be long and in order.
_MIN_COUNTER_ROWS = 1000
_MIN_INDEX_ROWS = 20
_RESET_INDEX = ("index", "level_0")  # what pandas calls an index that it makes a column

_SMALL = 1000  # below this, numbers that fill a quarter of their range are counts or ratings
_MIN_FILL = 0.25
_MAX_ROUND_SHARE = 0.5  # amounts are often multiples of 5, and codes one time in five
_LAST_YEARS = (1800, 2100)
_LONG_CODE = 10_000  # numbers of five or more digits, all of one length, that recur this often are like postcodes
_MIN_ROWS_PER_LONG_CODE = 5

# Codes differ wildly from their neighbours in frequency, and a few of them are far commoner than the rest.
_MIN_ROUGHNESS = 0.5
_MIN_ROUGH_VALUES = 5
_TOP_VALUES = 10
_MIN_TOP_SHARE = 0.08
_MIN_TOP_ROWS = 30  # fewer could be chance

_MIN_ROWS_FOR_SLIPS = 50  # in a smaller table, two cells are no small share

_MIN_ID_SPREAD = 1.2  # nanoseconds since 1970 lie within a fifth of each other, and random ids do not
_MAX_KEPT_AS_FLOATS = 0.9


def is_row_counter(column: ColumnStats) -> bool:
    """Whether whole numbers just count the rows."""
    values, (low, high) = column.finite, column.bounds
    if column.name in _RESET_INDEX and len(values) >= _MIN_INDEX_ROWS:  # rows may have been dropped since
        return len(np.unique(values)) == len(values)
    if not high - low + 1 == len(values) > 2:
        return False
    if column.name_hint == "counter":
        return len(np.unique(values)) == len(values)
    return not column.name_hint and len(values) >= _MIN_COUNTER_ROWS and bool((np.diff(values) == 1).all())


def has_leading_zeros(column: ColumnStats) -> bool:
    """Whether digits are padded with zeros. A cell or two among many numbers of other lengths are slips."""
    if column.raw.dtype != pl.String:
        return False
    padded = int(column.raw.str.contains(r"^\s*0[0-9]+\s*$").sum())
    could_be_slips = padded < MIN_PROOFS and column.filled >= _MIN_ROWS_FOR_SLIPS
    return padded > 0 and not (could_be_slips and len(set(map(len, column.sample))) > 1)


def _are_too_long(column: ColumnStats) -> bool:
    return column.bounds[1] >= LARGEST_EXACT and not column.raw.dtype.is_float()


def are_random_ids(column: ColumnStats) -> bool:
    """Whether numbers too long for a float are spread like hashes."""
    low, high = column.bounds
    return _are_too_long(column) and high > _MIN_ID_SPREAD * low and all(map(str.isdigit, column.sample))


def are_long_codes(column: ColumnStats) -> bool:
    """Whether numbers too long for a float recur, or would run together as floats."""
    if not _are_too_long(column):
        return False
    distinct = column.raw.drop_nulls().n_unique()
    return 2 * distinct <= len(column.finite) or len(np.unique(column.finite)) < _MAX_KEPT_AS_FLOATS * distinct


def recur_like_codes(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether sorted `distinct` numbers with these `counts` are neither round, nor as frequent as their neighbours."""
    rows = counts.sum()
    if len(distinct) < 2 or rows < MIN_ROWS_PER_CODE * len(distinct) or distinct[counts.argmax()] == 0:
        return False
    low, high = distinct[0], distinct[-1]
    if high < _SMALL and len(distinct) > _MIN_FILL * (high - low):
        return False
    are_years = low >= _SMALL and _LAST_YEARS[0] <= high <= _LAST_YEARS[1]
    if are_years or (distinct % 5 == 0).mean() > _MAX_ROUND_SHARE:
        return False
    are_long = low >= _LONG_CODE and len(str(int(low))) == len(str(int(high)))
    return (are_long and rows >= _MIN_ROWS_PER_LONG_CODE * len(distinct)) or _are_rough(counts)


def _are_rough(counts: np.ndarray) -> bool:
    if len(counts) < _MIN_ROUGH_VALUES or counts.max() < _MIN_TOP_ROWS:
        return False
    roughness = np.abs(np.diff(counts)).sum() / (2 * counts.sum())
    top_share = np.sort(counts)[-_TOP_VALUES:].sum() / counts.sum()
    return bool(roughness > _MIN_ROUGHNESS and top_share > _MIN_TOP_SHARE)
