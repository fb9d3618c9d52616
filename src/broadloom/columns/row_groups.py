"""Rows that are not independent of each other, and what that means for choosing on them and for scoring them.

The copies of a row, or the rows of a group, share a block. After a split by time, a row's block is its time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

GROUP = "group"
_HASHED_BLOCKS = 1 << 24
"""As many whole numbers as float32 holds exactly."""
_PERIODS = 20
"""Stretches of time that count as independent. Fewer would make their spread too uncertain."""
_MOST_BLOCKS = 500
"""Independent blocks may be pooled at random, which leaves the spread of a mean as it is."""


def hashed_groups(hashes: np.ndarray) -> np.ndarray:
    """Values for the column GROUP, from integer hashes."""
    return (hashes % _HASHED_BLOCKS).astype(np.float64)


class Half(NamedTuple):
    """One turn of cross-fitting, as two masks of rows."""

    scored: np.ndarray
    choosing: np.ndarray


@dataclass(frozen=True, eq=False)
class RowGroups:
    """The column GROUP of some rows."""

    values: np.ndarray
    by_time: bool = False

    def __getitem__(self, rows: np.ndarray | slice) -> "RowGroups":
        return RowGroups(self.values[rows], self.by_time)

    def independent(self) -> np.ndarray:
        """A number from 0 for each row, such that rows with different numbers are about independent."""
        ranks = np.unique(self.values, return_inverse=True)[1]
        count = int(ranks.max(initial=0)) + 1
        return ranks * min(count, _PERIODS) // count if self.by_time else ranks % _MOST_BLOCKS

    def halves(self) -> list[Half]:
        """For cross-fitting: pairs of masks (rows to score, rows to choose on for that). Each row is scored once.

        Nothing is chosen from a row's own block or from later times, so there may be no rows to choose on.
        """
        numbers = self.independent()
        first = 2 * numbers <= numbers.max(initial=0) if self.by_time else numbers % 2 == 0
        pairs = [(first, np.zeros_like(first) if self.by_time else ~first), (~first, first)]
        return [Half(scored, choosing) for scored, choosing in pairs if scored.any()]

    def standard_error(self, values: np.ndarray, weights: np.ndarray) -> float:
        """Of the weighted mean of the rows' values."""
        deviations = np.bincount(self.independent(), weights * (values - np.average(values, weights=weights)))
        count = len(deviations)
        return float(np.sqrt((deviations**2).sum() * count / max(count - 1, 1)) / weights.sum())

    def design_effect(self, values: np.ndarray) -> float:
        """How many rows say as much about the mean of these values as one independent row would (Kish, 1965)."""
        numbers = self.independent() if self.by_time else np.unique(self.values, return_inverse=True)[1]
        deviations = values - values.mean()
        return max(1.0, float((np.bincount(numbers, deviations) ** 2).sum() / ((deviations**2).sum() or 1.0)))
