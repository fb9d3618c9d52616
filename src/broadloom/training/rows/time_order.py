"""Noticing that a table's rows come in order of a date, so that they should be validated by time."""

import numpy as np
import polars as pl

from broadloom.columns import DatasetStats
from broadloom.tables import Field

_FEWEST_TIMES = 4
"""Fewer dates could be in order by chance, and would make too few periods."""
_GAPS_PER_TABLE = 100
"""Logs are often only nearly sorted, so rows are compared a hundredth of the table apart."""
_ONE_WAY_FRACTION = 0.98
"""Of the steps in time between rows, this fraction must have one direction."""
_MOST_SERIES_COLUMNS = 64
"""How many columns are tried as the one that names each row's series."""
_WITHIN_SERIES_FRACTION = 0.4
"""In a table that is sorted by series, at least this fraction of the steps in time stay within one."""


def ordering_date(stats: DatasetStats, head: pl.DataFrame) -> Field | None:
    """The date that the rows come in order of, overall or within each series. `head` holds the first rows."""
    fields = stats.schema.fields
    series_keys = [field.key for field in fields if field.kind in ("category", "number")][:_MOST_SERIES_COLUMNS]
    for field in fields:
        if field.kind != "date" or not field.inferred:
            continue
        times = stats.values(field.key)
        if len(np.unique(times)) < _FEWEST_TIMES:
            continue
        gap = max(1, len(times) // _GAPS_PER_TABLE)
        if _go_one_way(times[gap:] - times[:-gap]):
            return field
        steps = np.nan_to_num(np.diff(head[field.key].to_numpy()))
        if any(_is_sorted_within(head[key], steps) for key in series_keys):
            return field
    return None


def _is_sorted_within(series: pl.Series, steps: np.ndarray) -> bool:
    """Whether time goes one way among neighbouring rows of one series. `steps` (rows - 1,) lead from row to row."""
    within = steps[(series[1:] == series[:-1]).fill_null(False).to_numpy()]
    has_enough_steps = np.count_nonzero(within) >= _WITHIN_SERIES_FRACTION * np.count_nonzero(steps)
    return bool(has_enough_steps) and _go_one_way(within)


def _go_one_way(steps: np.ndarray) -> bool:
    forwards = np.count_nonzero(steps > 0)
    backwards = np.count_nonzero(steps < 0)
    needed = max(_ONE_WAY_FRACTION * (forwards + backwards), _FEWEST_TIMES - 1)
    return bool(max(forwards, backwards) >= needed)
