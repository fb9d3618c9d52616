"""Numbers such as -9999, which surveys, sensors and old databases write where they have no measurement."""

import numpy as np

_NINES = [10.0**digits - 1 for digits in range(3, 10)]
_POSITIVE = [*_NINES, 999.9, 999.99, 9999.9, 9999.99, 2.0**31 - 1]
_NEGATIVE = [-99.0, -99.9, -99.99, -999.25, -7777.0, -8888.0, -(2.0**15), -(2.0**31), *(-each for each in _POSITIVE)]

# How far a value lies beyond the column's other numbers, in multiples of their range. A price can be 999, and a
# capped amount 99999, so a positive marker must stand further off than a negative one. Recurring makes up for distance.
_FAR_ALONE = {"negative": 2.0, "positive": 10.0}
_FAR_IF_RECURRING = {"negative": 0.25, "positive": 2.0}
_FAR_IF_COMMON = 0.5
_RECURRING_ROWS = 3
_COMMON_SHARE = 0.02
_SPIKE = 5  # even among the other numbers, a negative marker shows by being this much commoner than any of them
_MAX_SHARE_IN_NINE = 0.3  # where more numbers end in 9, they are prices
_MAX_SCALE_VALUES = 20  # on a scale with so few values, -1 is one of them
_IMPOSSIBLE_FACTOR = 10  # a later value this many times the largest so far is no measurement
_MIN_UNSEEN_POSITIVE = 9999


def find_markers(values: np.ndarray, low: float, high: float) -> tuple[float, ...]:
    """The markers among a column's finite `values`, which run from `low` to `high`."""
    candidates = [each for each in _NEGATIVE if low <= each] + (_POSITIVE if high in _POSITIVE else [])
    counts = {each: count for each in candidates if (count := int(np.count_nonzero(values == each)))}
    if not counts:
        return ()
    others, repeats = np.unique(values[~np.isin(values, list(counts))], return_counts=True)
    if len(others) < 2:
        return ()
    commonest = int(repeats[others != 0].max())  # zero is common in many a column
    markers = (each for each, count in counts.items() if _is_marker(each, count, len(values), others, commonest))
    return tuple(sorted(markers))


def _is_marker(value: float, count: int, rows: int, others: np.ndarray, commonest: int) -> bool:
    """`others` are the distinct other numbers, in order, and `commonest` is the most rows that one of them has."""
    sign = "negative" if value < 0 else "positive"
    if sign == "positive" and np.mean(np.floor(others) % 10 == 9) > _MAX_SHARE_IN_NINE:
        return False
    is_common = count >= max(_RECURRING_ROWS, _COMMON_SHARE * rows)
    if sign == "negative" and (others[0] >= 0 or (is_common and count >= _SPIKE * commonest)):
        return True
    distance = max(others[0] - value, value - others[-1]) / (others[-1] - others[0])
    return bool(
        distance > _FAR_ALONE[sign]
        or (distance > _FAR_IF_RECURRING[sign] and count >= _RECURRING_ROWS)
        or (distance > _FAR_IF_COMMON and is_common)
    )


def minus_one_marks(values: np.ndarray) -> bool:
    """Whether -1 is the one negative number among measurements, and far commoner than any of them."""
    count = int(np.count_nonzero(values == -1))
    if count < max(_RECURRING_ROWS, _COMMON_SHARE * len(values)) or np.count_nonzero(values < 0) > count:
        return False
    others, repeats = np.unique(values[values > 0], return_counts=True)
    return len(others) > _MAX_SCALE_VALUES and count >= _SPIKE * repeats.max()


def impossible_values(low: float, high: float) -> tuple[float, ...]:
    """The markers that a column of measurements from `low` to `high` could not hold, should they turn up later."""
    bound = _IMPOSSIBLE_FACTOR * max(abs(low), abs(high))
    negative = [each for each in _NEGATIVE if -each > bound or (low >= 0 and each <= -999)]
    positive = [each for each in _POSITIVE if each > bound and each >= _MIN_UNSEEN_POSITIVE]
    return tuple(negative + positive)
