"""The search for crosses: pairs of columns that explain what the columns cannot explain one by one.

1. A ridge regression fits an additive model of the columns, and leaves residuals.
2. A candidate sorts the rows into cells. Each row's residual is predicted by the mean of the other rows in its cell,
   and the candidate's *gain* is how much of the residuals these leave-one-out means explain.
3. Candidates are taken greedily. Each one takes its part out of the residuals before the next is chosen.

Signals and residuals are arrays (signals, rows).
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, pairwise

import numpy as np

from broadloom.columns.base import Categorical, Fitter
from broadloom.columns.categorical import Bucketized
from broadloom.columns.dataset_stats import FOLD, DatasetStats
from broadloom.columns.inputs import FrameInputs
from broadloom.columns.target_encoding import ExactCross, TargetTransform
from broadloom.tables import WEIGHT

MAX_SIGNALS = 3
"""The search looks at no more of them, since each costs as much as the first."""
_SAMPLE_ROWS = 32_000
"""Enough to show the crosses that matter, and few enough to score hundreds of candidates in a fraction of a second."""
_SAMPLE_ROWS_BY_TIME = 96_000
"""After a split by time, only earlier periods are evidence about a row, so it takes more rows."""
_SAMPLE_VALUES = 2_000_000
"""Rows times columns. A wide table gets fewer rows."""
_MAX_CELLS = 262_139
"""A prime. While searching, a larger cross is hashed into this many cells."""
_SMOOTHING = 5.0
"""A cell's mean is shrunk as if it had this many more rows of 0, so that small cells add little noise."""
_SMOOTHING_RANGE = (0.05, 5.0)
"""For `CrossSearch.smoothing`, whose estimate is noisy at both ends."""
_ADDITIVE_COLUMNS = 40
"""The additive model has the strongest columns. Weaker ones would cost time and explain little."""
_ADDITIVE_BINS = 6
"""In that model, a binned number is a broken line with this many pieces."""
_ONE_HOT_SIZE = 14
"""In that model, a category with no more ids is one-hot, and a larger one is its leave-one-out mean."""
_RIDGE_PENALTY = 10.0
"""In rows. It only keeps the additive model solvable where columns repeat each other."""
_RESIDUAL_LIMIT = 3
"""In deviations. Two outliers that meet in a cell must not look like a cross."""
_PAIRED_COLUMNS = 20
"""Only the strongest columns are paired, since the pairs grow with the square."""
_SHORTLIST = 32
"""So many of the best candidates are kept in memory, and scored again after each choice."""
_MIN_GAIN = 12.0
"""In variances of one row. Chance gives twice a chi-squared with one degree of freedom."""
_SHRINKAGE = 0.6
"""Taking out only this fraction of what a candidate explains leaves room for similar ones."""
_DRIFT = 0.2
"""A column drifts if this fraction of its histogram moves between the early and the late rows, beyond chance."""
_TINY = 1e-30
"""Keeps a divisor from being 0."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A single-valued categorical column, with the cell that it puts each row of the sample in."""

    column: Categorical
    ids: np.ndarray
    """(rows,), each below `size`."""
    size: int

    def crossed_with(self, other: "Candidate") -> "Candidate":
        ids = self.ids * other.size + other.ids
        size = self.size * other.size
        if size > _MAX_CELLS:
            ids %= _MAX_CELLS
        return Candidate(ExactCross((self.column, other.column)), ids, min(size, _MAX_CELLS))

    def without_empty_cells(self) -> "Candidate":
        is_used = np.bincount(self.ids) > 0
        return Candidate(self.column, (np.cumsum(is_used) - 1)[self.ids], int(is_used.sum()))


class SearchSample:
    """The rows to search on, sorted by fold. Neither copies nor rows that will validate are among them.

    Args:
        stats: Of the training rows.
        transform: Gives the signals to explain.
        encode_labels: The task's function of that name.
    """

    def __init__(
        self, stats: DatasetStats, transform: TargetTransform, encode_labels: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        stats = stats.for_choices()
        folds = stats.sample[FOLD].to_numpy().astype(np.intp)
        max_rows = min(_SAMPLE_ROWS_BY_TIME if stats.by_time else _SAMPLE_ROWS, _SAMPLE_VALUES // stats.cells_per_row)
        chosen = np.random.default_rng(0).permutation(len(folds))[:max_rows]
        chosen = chosen[np.lexsort((chosen, folds[chosen]))]
        stats = replace(stats, sample=stats.sample[chosen])

        self.frame = stats.sample
        self.folds = folds[chosen]
        self.labels = encode_labels(stats.labels)
        self.weights = stats.weights / stats.weights.mean()
        self.fit = Fitter(stats)
        self.inputs = FrameInputs(self.frame)

        signals = transform.log_if_skewed(transform.signals(self.labels))
        _, fold_starts = np.unique(self.folds, return_index=True)
        self.search = CrossSearch(
            np.ascontiguousarray(signals.T[:MAX_SIGNALS]),
            weights=self.weights if WEIGHT in self.frame.columns else None,
            period_starts=fold_starts.tolist() if stats.by_time else None,
            folds=self.folds if stats.by_group else None,
        )

    def candidate(self, column: Categorical) -> Candidate:
        """For a column that is not yet fitted."""
        fitted = self.fit(column)
        return Candidate(column, fitted.ids(self.inputs), fitted.size)


class CrossSearch:
    """Scores candidates on some rows, none of which is a copy of another.

    Args:
        signals: What is to be explained: (signals, rows).
        weights: (rows,), with a mean of 1. By default they are equal.
        period_starts: After a split by time, the first row of each period. The rows are then sorted by period, and
            only earlier periods are evidence about a row.
        folds: After a split by group, each row's fold. Only other folds are then evidence about a row, since the rows
            of one group agree whatever the candidate.
    """

    def __init__(
        self,
        signals: np.ndarray,
        weights: np.ndarray | None = None,
        period_starts: Sequence[int] | None = None,
        folds: np.ndarray | None = None,
    ) -> None:
        self._weights = weights
        self._folds = folds
        self._periods = [slice(start, end) for start, end in pairwise([*(period_starts or ()), None])]
        self._signals = self._centered(signals)

    def find(
        self, columns: Sequence[Sequence[Candidate]], singles: Sequence[Candidate], max_found: int
    ) -> list[Candidate]:
        """The candidates whose gain stands out from chance, the best first, each without its empty cells.

        Args:
            columns: The columns to pair. Each is given in one resolution, or in a coarse and then a fine one.
            singles: More candidates, which are not paired, such as a number's exact values.
            max_found: How many to return at most.
        """
        if not columns:
            return []
        ranked = sorted(columns, key=lambda resolutions: -self.gain(resolutions[0]))
        residuals = self._additive_residuals([resolutions[0] for resolutions in ranked[:_ADDITIVE_COLUMNS]])
        gains = self._shortlist(chain(singles, _pairs(ranked[:_PAIRED_COLUMNS])), residuals)

        found: list[Candidate] = []
        while gains and len(found) < max_found:
            best = max(gains, key=gains.__getitem__)
            found.append(best.without_empty_cells())
            means = self._means_of_others(best, residuals)
            coefficient = _SHRINKAGE * self._dot(means, residuals) / (self._dot(means, means) + _TINY)
            residuals = residuals - means * coefficient
            gains = self._shortlist([candidate for candidate in gains if candidate is not best], residuals)
        return found

    def gain(self, candidate: Candidate) -> float:
        """How much of the signals the candidate explains by itself, in variances of one row."""
        return self._gain_on(candidate, self._signals)

    def smoothing(self, candidate: Candidate) -> float:
        """For its target encoding: the variance within cells over that between them, the best if both are normal."""
        other_sums, other_weight = self._sums_of_others(candidate, self._signals)
        cell_weight = np.bincount(candidate.ids, self._weights).take(candidate.ids)
        # The covariance of two rows in one cell is the variance between cells.
        n_pairs = self._weighted(other_weight / cell_weight).sum()
        between = self._dot(self._signals, other_sums / cell_weight) / max(n_pairs, 1)
        total = self._dot(self._signals, self._signals) / len(candidate.ids)
        return float(np.clip(total / max(between, 1e-12) - 1, *_SMOOTHING_RANGE))

    def drifts(self, candidate: Candidate) -> bool:
        """Whether the early and the late rows fall into different cells, as they do for a price index."""
        if len(self._periods) < 2:
            return False
        middle = self._periods[len(self._periods) // 2].start
        halves = np.split(candidate.ids, [middle])
        early, late = (np.bincount(half, minlength=candidate.size) / len(half) for half in halves)
        by_chance = np.sqrt(candidate.size / len(candidate.ids))
        return bool(np.abs(early - late).sum() / 2 > _DRIFT + by_chance)

    def _shortlist(self, candidates: Iterable[Candidate], residuals: np.ndarray) -> dict[Candidate, float]:
        """The best of those whose gain stands out from chance, with their gains."""
        gains: dict[Candidate, float] = {}
        for candidate in candidates:
            gain = self._gain_on(candidate, residuals)
            if gain > _MIN_GAIN:
                gains[candidate] = gain
            if len(gains) > _SHORTLIST:
                del gains[min(gains, key=gains.__getitem__)]
        return gains

    def _gain_on(self, candidate: Candidate, residuals: np.ndarray) -> float:
        """The rows times the squared correlation of the residuals with their cells' means. 0 if that is negative."""
        if self._periods:
            means = self._means_of_earlier(candidate, residuals)
        else:
            means = self._means_of_others(candidate, residuals)
        covariance = max(self._dot(means, residuals), 0.0)
        n_rows = residuals.shape[1]
        return float(covariance**2 * n_rows / (self._dot(means, means) * self._dot(residuals, residuals) + _TINY))

    # The additive model.

    def _additive_residuals(self, columns: Sequence[Candidate]) -> np.ndarray:
        """What a ridge regression on the columns leaves of the signals, with its extremes clipped."""
        x = self._centered(np.concatenate([self._additive_inputs(column) for column in columns], dtype=np.float32))
        weighted = self._weighted(x)
        gram = weighted @ x.T
        moments = weighted @ self._signals.astype(np.float32).T
        coefficients = np.linalg.solve(gram + _RIDGE_PENALTY * np.eye(len(x)), moments)
        residuals = self._signals - coefficients.T.astype(np.float32) @ x
        limit = _RESIDUAL_LIMIT * residuals.std()
        return self._centered(residuals.clip(-limit, limit))

    def _additive_inputs(self, candidate: Candidate) -> np.ndarray:
        """(inputs, rows): roughly what a network makes of one column."""
        if isinstance(candidate.column, Bucketized):
            ids = np.arange(candidate.size)
            width = math.ceil(candidate.size / _ADDITIVE_BINS)
            starts = np.arange(1, candidate.size - 1, width)
            pieces = ((ids - starts[:, None]) / width).clip(0, 1)
            is_missing = ids == 0
            return np.vstack([pieces, is_missing], dtype=np.float32).take(candidate.ids, axis=1)
        if candidate.size <= _ONE_HOT_SIZE:
            return np.eye(candidate.size, dtype=np.float32)[1:].take(candidate.ids, axis=1)
        return self._means_of_others(candidate, self._signals) / (self._signals.std() + _TINY)

    # Means by cell that leave a row's own value out.

    def _means_of_others(self, candidate: Candidate, values: np.ndarray) -> np.ndarray:
        """For each row, the shrunk mean of the other rows in its cell."""
        sums, weight = self._sums_of_others(candidate, values)
        return sums / (weight + _SMOOTHING)

    def _sums_of_others(self, candidate: Candidate, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over the other rows in each row's cell: the weighted sums (signals, rows), and the weight (rows,)."""
        cell_and_fold = None
        if self._folds is not None:
            cell_and_fold = candidate.without_empty_cells().ids * (self._folds.max() + 1) + self._folds

        def sum_of_others(terms: np.ndarray | None) -> np.ndarray:
            """With None, each row's term is 1."""
            in_cell = np.bincount(candidate.ids, terms).take(candidate.ids)
            if cell_and_fold is not None:
                return in_cell - np.bincount(cell_and_fold, terms).take(cell_and_fold)
            return in_cell - (1 if terms is None else terms)

        return np.array([sum_of_others(terms) for terms in self._weighted(values)]), sum_of_others(self._weights)

    def _means_of_earlier(self, candidate: Candidate, values: np.ndarray) -> np.ndarray:
        """For each row, the mean of the earlier periods' rows in its cell, shrunk by one row."""
        weighted = self._weighted(values)
        weights = self._weighted(np.ones(values.shape[1]))
        cell_sums = np.zeros((len(values), candidate.size))
        cell_weights = np.zeros(candidate.size)
        means = np.empty_like(values)
        for rows in self._periods:
            ids = candidate.ids[rows]
            means[:, rows] = cell_sums.take(ids, axis=1) / (cell_weights.take(ids) + 1)
            for sums, terms in zip(cell_sums, weighted, strict=True):
                np.add.at(sums, ids, terms[rows])
            np.add.at(cell_weights, ids, weights[rows])
        return means

    # Weighted arithmetic along the rows.

    def _weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self._weights is None else values * self._weights.astype(values.dtype, copy=False)

    def _centered(self, values: np.ndarray) -> np.ndarray:
        return values - self._weighted(values).mean(axis=1, keepdims=True)

    def _dot(self, a: np.ndarray, b: np.ndarray) -> float:
        return float(np.vdot(self._weighted(a), b))


def _pairs(columns: Sequence[Sequence[Candidate]]) -> Iterator[Candidate]:
    """Each pair of columns in its coarse resolution, and in its fine one if it has another."""
    for first, second in combinations(columns, 2):
        yield first[0].crossed_with(second[0])
        if len(first) > 1 or len(second) > 1:
            yield first[-1].crossed_with(second[-1])
