"""Sentinels: numbers such as -9999, which surveys, sensors and old databases write for a missing value."""

import numpy as np

from broadloom.tables.inference import thresholds

# The only numbers that are ever suspected.
_NINES = [10.0**digits - 1 for digits in range(3, 10)]
_POSITIVE = [*_NINES, 999.9, 999.99, 9999.9, 9999.99, 2.0**31 - 1]
_ONLY_NEGATIVE = [-99.0, -99.9, -99.99, -999.25, -7777.0, -8888.0, -(2.0**15), -(2.0**31)]
_NEGATIVE = _ONLY_NEGATIVE + [-number for number in _POSITIVE]


def find_sentinels(values: np.ndarray, low: float, high: float) -> tuple[float, ...]:
    """The sentinels among a column's finite `values`, which run from `low` to `high`.

    Example:
        >>> find_sentinels(np.array([12.5, 14.0, 9.5, -9999.0]), low=-9999.0, high=14.0)
        (-9999.0,)
        >>> find_sentinels(np.array([120.0, 450.0, 780.0, 999.0]), low=120.0, high=999.0)
        ()
    """
    suspects = [number for number in _NEGATIVE if number >= low]
    if high in _POSITIVE:
        suspects += _POSITIVE
    counts = {number: int(np.count_nonzero(values == number)) for number in suspects}
    present = [number for number in suspects if counts[number]]
    if not present:
        return ()
    others, other_counts = np.unique(values[~np.isin(values, present)], return_counts=True)
    if len(others) < 2:
        return ()
    top_count = int(other_counts[others != 0].max())  # zero is common in many a column
    sentinels = [number for number in present if _is_sentinel(number, counts[number], len(values), others, top_count)]
    return tuple(sorted(sentinels))


def _is_sentinel(number: float, count: int, n_rows: int, others: np.ndarray, top_count: int) -> bool:
    """Whether a suspect stands apart from the rest of its column.

    Args:
        number: The suspect.
        count: The rows that have it.
        n_rows: The rows that have any number.
        others: The distinct numbers that are no suspects, in rising order.
        top_count: The most rows that one of those has.
    """
    low, high = others[0], others[-1]
    is_common = _is_common(count, n_rows)
    if number > 0:
        sign = "positive"
        if np.mean(np.floor(others) % 10 == 9) > thresholds.MAX_FRACTION_ENDING_IN_NINE:
            return False
    else:
        sign = "negative"
        is_spike = is_common and count >= thresholds.SENTINEL_SPIKE * top_count
        if low >= 0 or is_spike:
            return True
    distance = max(low - number, number - high) / (high - low)
    recurs = count >= thresholds.RECURRING_SENTINEL_ROWS
    return bool(
        distance > thresholds.SENTINEL_DISTANCE[sign]
        or (recurs and distance > thresholds.RECURRING_SENTINEL_DISTANCE[sign])
        or (is_common and distance > thresholds.COMMON_SENTINEL_DISTANCE)
    )


def _is_common(count: int, n_rows: int) -> bool:
    return count >= max(thresholds.RECURRING_SENTINEL_ROWS, thresholds.COMMON_SENTINEL_FRACTION * n_rows)


def minus_one_is_sentinel(values: np.ndarray) -> bool:
    """Whether -1 is the one negative number among measurements, and far commoner than any of them."""
    count = int(np.count_nonzero(values == -1))
    if not _is_common(count, len(values)) or np.count_nonzero(values < 0) > count:
        return False
    others, other_counts = np.unique(values[values > 0], return_counts=True)
    return len(others) > thresholds.MAX_SCALE_VALUES and count >= thresholds.SENTINEL_SPIKE * other_counts.max()


def impossible_values(low: float, high: float) -> tuple[float, ...]:
    """The suspects that measurements from `low` to `high` could not be, and that are sentinels if they turn up."""
    bound = thresholds.IMPOSSIBLE_FACTOR * max(abs(low), abs(high))
    negative = [
        number
        for number in _NEGATIVE
        if number < -bound or (low >= 0 and number <= thresholds.MAX_UNSEEN_NEGATIVE_SENTINEL)
    ]
    positive = [number for number in _POSITIVE if number > bound and number >= thresholds.MIN_UNSEEN_POSITIVE_SENTINEL]
    return tuple(negative + positive)
