"""95% confidence intervals: the bootstrap, the jackknife and Wilson's.

Importing `scipy.stats` takes 0.6 s of CPU time, where a small report takes about 2 s in all. Nor would it do: its
`binomtest` takes whole counts, which weighted rows lack. The tests compare these functions with SciPy's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_TAILS = (0.025, 0.975)
"""The quantiles between which 95% lies."""
_Z = 1.96
"""The upper of those quantiles, of the normal distribution."""
_RESAMPLES = 1000
"""Leaves 25 in each tail."""
_JACKKNIFE_PARTS = 20
"""Each costs a pass over the rows. Fewer would make the standard error too uncertain."""


class Interval(NamedTuple):
    low: float
    high: float


NO_INTERVAL = Interval(math.nan, math.nan)


class GroupBootstrap:
    """Resamples that draw whole groups of rows with replacement. All its methods use the same resamples.

    Args:
        groups: (rows,): each row's group, numbered from 0 without gaps.
        weights: (rows,)
    """

    def __init__(self, groups: np.ndarray, weights: np.ndarray) -> None:
        self._groups = groups
        self._weights = weights
        self._group_weights = np.bincount(groups, weights)
        n_groups = len(self._group_weights)
        self._draws = np.random.default_rng(0).integers(n_groups, size=(_RESAMPLES, n_groups))
        self._resample_weights = self._group_weights[self._draws].sum(axis=1)

    @property
    def can_vary(self) -> bool:
        return len(self._group_weights) > 1

    def rows_of_groups(self) -> list[np.ndarray]:
        """The positions of each group's rows."""
        ends = np.cumsum(np.bincount(self._groups))
        return np.split(np.argsort(self._groups, kind="stable"), ends[:-1])

    def means(self, values: np.ndarray) -> np.ndarray:
        """(resamples,): the weighted mean of values (rows,) in each resample."""
        return self._means_from_totals(np.bincount(self._groups, self._weights * values))

    def means_of_groups(self, group_means: np.ndarray) -> np.ndarray:
        """As `means`, from each group's weighted mean (groups,)."""
        return self._means_from_totals(group_means * self._group_weights)

    def _means_from_totals(self, group_totals: np.ndarray) -> np.ndarray:
        return group_totals[self._draws].sum(axis=1) / self._resample_weights


def percentile_interval(resampled: np.ndarray) -> Interval:
    """From a statistic's value on each resample, leaving out those where it is undefined."""
    defined = resampled[np.isfinite(resampled)]
    return Interval(*np.quantile(defined, _TAILS).tolist()) if len(defined) else NO_INTERVAL


def jackknife_interval(statistic: Callable[[np.ndarray], float], value: float, groups: np.ndarray) -> Interval:
    """For any statistic, by the delete-a-group jackknife (Kott, 2001).

    Args:
        statistic: Computes it from the positions of some rows.
        value: Its value on all rows.
        groups: (rows,): each row's group, numbered from 0 without gaps. There are at least two.
    """
    from scipy.special import stdtrit

    parts = groups % _JACKKNIFE_PARTS
    n_parts = int(parts.max()) + 1
    without_each = [statistic(np.flatnonzero(parts != part)) for part in range(n_parts)]
    standard_error = math.sqrt((n_parts - 1) * np.var(without_each))
    margin = float(stdtrit(n_parts - 1, max(_TAILS))) * standard_error
    return Interval(value - margin, value + margin)


def wilson_interval(proportion: float, rows: float) -> Interval:
    """Unlike the bootstrap, this leaves room for errors where a small sample had none."""
    centre = proportion * rows + _Z**2 / 2
    margin = _Z * math.sqrt(max(0, proportion * (1 - proportion)) * rows + _Z**2 / 4)
    scale = rows + _Z**2
    return Interval(max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale))
