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
from broadloom.columns.statistics import Combination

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
        return Key(Combination((self.column, other.column)), ids % _CELLS if size > _CELLS else ids, min(size, _CELLS))

    def compact(self) -> "Key":
        met = np.bincount(self.ids) > 0
        return Key(self.column, (np.cumsum(met) - 1)[self.ids], int(met.sum()))


class Search:
    """`signals` is (count, rows). With `periods`, where each period starts in rows sorted by time."""

    def __init__(self, signals: np.ndarray, periods: Sequence[int] | None = None) -> None:
        self._signals = signals - signals.mean(axis=1, keepdims=True)
        self._periods = None if periods is None else [*map(slice, periods, [*periods[1:], None])]

    def smoothing(self, key: Key) -> float:
        """The variance within cells over that between them, which is the best shrinkage if both are normal."""
        counts, squares = np.bincount(key.ids), (self._signals**2).sum(axis=0)
        products = sum(np.bincount(key.ids, signal) ** 2 for signal in self._signals) - np.bincount(key.ids, squares)
        between = (products / np.maximum(counts, 1)).sum() / max(np.maximum(counts - 1, 0).sum(), 1)
        return float(np.clip(squares.mean() / max(between, 1e-12) - 1, 0.05, 5.0))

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
            left = left - guess * (_STEP * np.vdot(guess, left) / (np.vdot(guess, guess) + 1e-30))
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
        x = np.concatenate([self._alone(key) for key in keys], dtype=np.float32)
        x -= x.mean(axis=1, keepdims=True)
        signals = self._signals.astype(np.float32)
        weights = np.linalg.solve(x @ x.T + _RIDGE * np.eye(len(x)), x @ signals.T)
        left = self._signals - weights.T.astype(np.float32) @ x
        left = left.clip(-3 * left.std(), 3 * left.std())
        return left - left.mean(axis=1, keepdims=True)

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
        agreement = max(np.vdot(guess, left), 0.0)
        return float(agreement**2 * left.shape[1] / (np.vdot(guess, guess) * np.vdot(left, left) + 1e-30))

    def _others(self, key: Key, left: np.ndarray) -> np.ndarray:
        """The shrunk mean of the other rows in each row's cell."""
        shares = 1 / (np.bincount(key.ids).take(key.ids) + (_SMOOTHING - 1))
        return np.array([(np.bincount(key.ids, signal).take(key.ids) - signal) * shares for signal in left])

    def _earlier(self, key: Key, left: np.ndarray) -> np.ndarray:
        """The same, from the rows of earlier periods."""
        guess, totals = np.empty_like(left), np.zeros((len(left) + 1, key.size))
        for rows in self._periods or ():
            ids = key.ids[rows]
            guess[:, rows] = totals[:-1].take(ids, axis=1) / (totals[-1].take(ids) + 1)
            for total, values in zip(totals, [*left[:, rows], 1.0], strict=True):
                np.add.at(total, ids, values)
        return guess
