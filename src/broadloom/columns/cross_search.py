"""Finding the fine-grained columns, and the combinations of columns, whose target statistics are worth having.

A key sorts rows into cells. It is worth as much as the other rows of a row's cell tell about what is left of its
label once every column has had its say alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from broadloom.columns import Categorical
from broadloom.columns.categorical import Bucketized
from broadloom.columns.target_encoding import ExactCross

_CELLS = 262_139
"""A prime. While searching, larger keys are folded into this many cells."""
_SMOOTHING = 5.0
_RAMPS, _FEW, _RIDGE = 6, 14, 10.0
_EXPLAINING, _PAIRED, _SHORTLIST = 40, 20, 32
_CONVINCING = 12.0
"""The least gain, in variances of one row. Chance gives twice a chi-squared with one degree of freedom."""
_DRIFT = 0.2
"""The share of a histogram that must move."""
_STEP = 0.6
"""Taking only part of what a key explains leaves room for similar keys."""


@dataclass(frozen=True, eq=False)
class Key:
    column: Categorical
    ids: np.ndarray
    size: int

    def __mul__(self, other: "Key") -> "Key":
        ids, size = self.ids * other.size + other.ids, self.size * other.size
        return Key(ExactCross((self.column, other.column)), ids % _CELLS if size > _CELLS else ids, min(size, _CELLS))

    def compact(self) -> "Key":
        met = np.bincount(self.ids) > 0
        return Key(self.column, (np.cumsum(met) - 1)[self.ids], int(met.sum()))


class Search:
    """Judges keys on some rows, none of which is a copy of another.

    Args:
        signals: What is to be explained: (count, rows).
        weights: Of the rows, with a mean of 1. By default they are equal.
        periods: After a split by time, where each period starts in the rows, which are sorted by time.
        folds: After a split by group, the fold of each row. Only rows of other folds are then evidence about it.
    """

    def __init__(
        self,
        signals: np.ndarray,
        weights: np.ndarray | None = None,
        periods: Sequence[int] | None = None,
        folds: np.ndarray | None = None,
    ) -> None:
        self._weights, self._folds = weights, folds
        self._periods = None if periods is None else [*map(slice, periods, [*periods[1:], None])]
        self._signals = self._centred(signals)

    def smoothing(self, key: Key) -> float:
        """The variance within cells over that between them, which is the best shrinkage if both are normal."""
        others, other_weight = self._sums_of_others(key, self._signals)
        cell_weight = np.bincount(key.ids, self._weights).take(key.ids)
        pairs = self._weighted(other_weight / cell_weight).sum()
        between = self._dot(self._signals, others / cell_weight) / max(pairs, 1)
        total = self._dot(self._signals, self._signals) / len(key.ids)
        return float(np.clip(total / max(between, 1e-12) - 1, 0.05, 5.0))

    def find(self, columns: Sequence[Sequence[Key]], fine: Sequence[Key], most: int) -> list[Key]:
        """The best of the `fine` keys and of the crosses of `columns`, each given from coarse to less coarse."""
        if not columns:
            return []
        ranked = sorted(columns, key=lambda keys: -self.worth(keys[0]))
        left = self._unexplained([keys[0] for keys in ranked[:_EXPLAINING]])
        paired = ranked[:_PAIRED]
        pairs = (
            first * second
            for a, b in combinations(paired, 2)
            for first, second in dict.fromkeys([(a[0], b[0]), (a[-1], b[-1])])
        )
        gains: dict[Key, float] = {}
        for key in (key for keys in (fine, pairs) for key in keys):
            if (gain := self._gain(key, left)) > _CONVINCING:
                gains[key] = gain
                if len(gains) > _SHORTLIST:
                    del gains[min(gains, key=gains.__getitem__)]
        found: list[Key] = []
        while gains and len(found) < most:
            best = max(gains, key=gains.__getitem__)
            found.append(best.compact())
            guess = self._others(best, left)
            left = left - guess * (_STEP * self._dot(guess, left) / (self._dot(guess, guess) + 1e-30))
            gains = {key: gain for key in gains if key is not best and (gain := self._gain(key, left)) > _CONVINCING}
        return found

    def worth(self, key: Key) -> float:
        """What the key explains by itself."""
        return self._gain(key, self._signals)

    def drifts(self, key: Key) -> bool:
        """Whether the early and the late rows fall into different cells, as they do for a price index."""
        if not self._periods or len(self._periods) < 2:
            return False
        halves = np.split(key.ids, [self._periods[len(self._periods) // 2].start])
        early, late = (np.bincount(half, minlength=key.size) / len(half) for half in halves)
        by_chance = np.sqrt(key.size / len(key.ids))
        return bool(np.abs(early - late).sum() / 2 > _DRIFT + by_chance)

    def _unexplained(self, keys: Sequence[Key]) -> np.ndarray:
        """What a ridge regression leaves of the signals, with its extremes clipped."""
        x = self._centred(np.concatenate([self._alone(key) for key in keys], dtype=np.float32))
        weighted = self._weighted(x)
        gram, moments = weighted @ x.T, weighted @ self._signals.astype(np.float32).T
        left = self._signals - np.linalg.solve(gram + _RIDGE * np.eye(len(x)), moments).T.astype(np.float32) @ x
        return self._centred(left.clip(-3 * left.std(), 3 * left.std()))

    def _alone(self, key: Key) -> np.ndarray:
        """Roughly what a network makes of one column: (inputs, rows)."""
        if isinstance(key.column, Bucketized):
            step = -(-key.size // _RAMPS)
            basis = ((np.arange(key.size) - np.arange(1, key.size - 1, step)[:, None]) / step).clip(0, 1)
            return np.vstack([basis, np.arange(key.size) == 0], dtype=np.float32).take(key.ids, axis=1)
        if key.size <= _FEW:
            return np.eye(key.size, dtype=np.float32)[1:].take(key.ids, axis=1)
        return self._others(key, self._signals) / (self._signals.std() + 1e-30)

    def _gain(self, key: Key, left: np.ndarray) -> float:
        guess = self._earlier(key, left) if self._periods else self._others(key, left)
        agreement = max(self._dot(guess, left), 0.0)
        return float(agreement**2 * left.shape[1] / (self._dot(guess, guess) * self._dot(left, left) + 1e-30))

    def _others(self, key: Key, left: np.ndarray) -> np.ndarray:
        """The shrunk mean of the other rows in each row's cell."""
        sums, weight = self._sums_of_others(key, left)
        return sums / (weight + _SMOOTHING)

    def _sums_of_others(self, key: Key, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over the other rows in each row's cell: the weighted sums of values (count, rows), and the weight."""
        own_parts = None if self._folds is None else key.compact().ids * (self._folds.max() + 1) + self._folds

        def of_others(terms: np.ndarray | None) -> np.ndarray:
            whole = np.bincount(key.ids, terms).take(key.ids)
            if own_parts is not None:
                return whole - np.bincount(own_parts, terms).take(own_parts)
            return whole - (1 if terms is None else terms)

        return np.array([of_others(terms) for terms in self._weighted(values)]), of_others(self._weights)

    def _earlier(self, key: Key, left: np.ndarray) -> np.ndarray:
        """The shrunk mean of the rows of earlier periods in each row's cell."""
        guess, totals = np.empty_like(left), np.zeros((len(left) + 1, key.size))
        terms = [*self._weighted(left), self._weighted(np.ones(left.shape[1]))]
        for rows in self._periods or ():
            ids = key.ids[rows]
            guess[:, rows] = totals[:-1].take(ids, axis=1) / (totals[-1].take(ids) + 1)
            for total, values in zip(totals, terms, strict=True):
                np.add.at(total, ids, values[rows])
        return guess

    def _weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self._weights is None else values * self._weights.astype(values.dtype, copy=False)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - self._weighted(values).mean(axis=1, keepdims=True)

    def _dot(self, a: np.ndarray, b: np.ndarray) -> float:
        return float(np.vdot(self._weighted(a), b))
