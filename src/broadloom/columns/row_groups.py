"""Rows that are not independent of each other, and what that means for choosing on them and for scoring them.

Every row is in a group. Under a split by group, that is the user's. Under a split by time, it is the row's time.
Otherwise a group is a row and its copies.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

GROUP = "group"
"""The column with each row's group, as a number."""

_HASHED_GROUPS = 2**24
"""As many whole numbers as float32 holds exactly."""
_PERIODS = 20
"""Stretches of time that count as independent. Fewer would make their spread too uncertain."""
_MOST_CLUSTERS = 500
"""Independent groups may be pooled at random, which leaves the spread of a mean as it is."""


def hashed_groups(hashes: np.ndarray) -> np.ndarray:
    """Values for the column GROUP, from integer hashes."""
    return (hashes % _HASHED_GROUPS).astype(np.float64)


class Half(NamedTuple):
    """One turn of cross-fitting, as two masks of rows."""

    scored: np.ndarray
    """The rows to score."""
    choosing: np.ndarray
    """The rows on which to choose or fit what is scored. There may be none."""


@dataclass(frozen=True, eq=False)
class RowGroups:
    """The groups of some rows.

    Attributes:
        values: Their column GROUP: (rows,).
        by_time: The values are times, so neighbouring groups are not independent either.
    """

    values: np.ndarray
    by_time: bool = False

    def __getitem__(self, rows: np.ndarray | slice) -> "RowGroups":
        return RowGroups(self.values[rows], self.by_time)

    def independent(self) -> np.ndarray:
        """Each row's cluster, from 0, such that rows of different clusters are about independent.

        A cluster is a period of time, or a pool of whole groups.
        """
        ranks = self._ranks()
        if not self.by_time:
            return ranks % _MOST_CLUSTERS
        n_times = int(ranks.max(initial=0)) + 1
        return ranks * min(n_times, _PERIODS) // n_times

    def halves(self) -> list[Half]:
        """The turns of cross-fitting, in which each row is scored once.

        Nothing is chosen from a row's own group or from later times, so the earlier half has no rows to choose on.
        """
        clusters = self.independent()
        if self.by_time:
            is_earlier = 2 * clusters <= clusters.max(initial=0)
            halves = [Half(is_earlier, choosing=np.zeros_like(is_earlier)), Half(~is_earlier, choosing=is_earlier)]
        else:
            is_even = clusters % 2 == 0
            halves = [Half(is_even, choosing=~is_even), Half(~is_even, choosing=is_even)]
        return [half for half in halves if half.scored.any()]

    def standard_error(self, values: np.ndarray, weights: np.ndarray) -> float:
        """The cluster-robust standard error of the weighted mean of the rows' values."""
        deviations = weights * (values - np.average(values, weights=weights))
        by_cluster = np.bincount(self.independent(), deviations)
        n_clusters = len(by_cluster)
        return float(np.sqrt((by_cluster**2).sum() * n_clusters / max(n_clusters - 1, 1)) / weights.sum())

    def design_effect(self, values: np.ndarray) -> float:
        """How many rows say as much about the mean of these values as one independent row would (Kish, 1965)."""
        clusters = self.independent() if self.by_time else self._ranks()
        deviations = values - values.mean()
        clustered_variance = (np.bincount(clusters, deviations) ** 2).sum()
        independent_variance = (deviations**2).sum() or 1.0
        return max(1.0, float(clustered_variance / independent_variance))

    def _ranks(self) -> np.ndarray:
        """The place of each row's group among the distinct ones."""
        _, ranks = np.unique(self.values, return_inverse=True)
        return ranks
