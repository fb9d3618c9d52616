"""Linear scores: what a penalised linear model of the words or values in a cell says about the label.

The mean target statistic of a hundred words drowns the one that matters, and an embedding needs many epochs to find
it. A ridge or logistic regression finds it at once. Like a statistic, a row's score comes from other folds' labels.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from broadloom.arrays import sigmoid, softplus
from broadloom.columns.embeddings import Lookup
from broadloom.columns.target_encoding import TargetTransform
from broadloom.storage import stored

_ITERATIONS, _TOLERANCE = 40, 0.01
"""Conjugate gradients stop at this share of the first gradient. What is left then is mostly noise."""
_LONGEST_STEP = 4.0
"""In logits. The curvature that sizes a step no longer holds further away."""
_PENALTIES = np.geomspace(0.002, 8, 7)
"""In multiples of a row's mean squared length."""
_JUDGED_OUTPUTS = 3
"""Enough outputs to choose a penalty for all."""
_FEW_ROWS = 2000
"""With fewer rows, each third of them judges the penalties in turn. With more, one third is enough."""


@stored("LinearScore")
@dataclass(frozen=True)
class LinearScore(Lookup):
    """For each id, its coefficient for each output. Those of a cell's values add up to its score.

    The outputs are the logits of each class against the rest, or the signals themselves where those are numbers.
    """

    signals: TargetTransform = field(default_factory=TargetTransform)
    penalty: float = 1.0
    intercepts: tuple[float, ...] = ()
    """Every fold is fitted with these. Were each to have its own, their scores would be shifted against each other."""

    role = "fixed"

    @property
    def group(self) -> str:
        return f"scores/{self.dim}"

    def tuned(self, x: Any, labels: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> Self:
        """With the penalty that best predicts held-out folds of some rows, and with their intercepts.

        Args:
            x: The rows, as `bag_matrix` gives them.
            labels: Their scaled labels.
            weights: Their weights.
            folds: Their folds.
        """
        from scipy import sparse

        # Scaled up, the constant feels next to no penalty.
        length = np.sqrt(max(x.power(2).sum() / x.shape[0], 1e-6))
        with_constant = sparse.hstack([x, np.full((x.shape[0], 1), 10 * length, np.float32)], "csr")
        y, start = self._targets(labels)
        judged, penalties = slice(_JUDGED_OUTPUTS), _PENALTIES * length**2
        losses = np.zeros(len(penalties))
        for third in range(3 if len(labels) < _FEW_ROWS else 1):
            held_out = folds % 3 == third
            row_weights = np.repeat((weights * ~held_out)[:, None], len(penalties), axis=1)
            fitted = linear_models(
                with_constant, y[:, judged], start[judged], row_weights, penalties, self._is_logistic
            )
            scores = (with_constant[held_out] @ fitted.reshape(len(fitted), -1)).reshape(-1, *fitted.shape[1:])
            losses += weights[held_out] @ self._losses(scores + start[judged], y[held_out, None, judged]).sum(axis=2)
        penalty = float(penalties[losses.argmin()])
        constants = linear_models(with_constant, y, start, weights[:, None], penalty, self._is_logistic)[-1, 0]
        return replace(self, penalty=penalty, intercepts=tuple((start + 10 * length * constants).tolist()))

    def coefficients(self, x: Any, labels: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        """(ids, fits, outputs), for rows as `tuned` takes them and their weights in each fit (rows, fits)."""
        y, intercepts = self._targets(labels)[0], np.array(self.intercepts)
        return linear_models(x, y, intercepts, row_weights, self.penalty, self._is_logistic)

    @property
    def _is_logistic(self) -> bool:
        return 0 < len(self.signals.shares) <= self.signals.most

    def _targets(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What to predict (rows, outputs), and the best constant outputs."""
        if not self._is_logistic:
            return self.signals.of(labels), np.zeros(self.dim)
        shares = np.array(self.signals.shares[-self.dim :])  # of two classes, only the second
        return self.signals.of(labels) + shares, np.log(shares / (1 - shares))

    def _losses(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return softplus(scores) - y * scores if self._is_logistic else (scores - y) ** 2


def bag_matrix(pieces: Iterable[tuple[np.ndarray, np.ndarray]], size: int) -> Any:
    """A sparse matrix (rows, size) of each id's total weight, from pieces of ids and weights (rows, slots)."""
    from scipy import sparse

    matrices = []
    for ids, weights in pieces:
        used = weights != 0
        starts = np.concatenate([[0], np.cumsum(used.sum(axis=1))])
        matrices.append(sparse.csr_array((weights[used], ids[used], starts), (len(ids), size), np.float32))
    matrix = sparse.vstack(matrices, "csr")
    matrix.sum_duplicates()
    return matrix


def linear_models(
    x: Any, y: np.ndarray, intercepts: np.ndarray, row_weights: np.ndarray, penalties: Any, logistic: bool
) -> np.ndarray:
    """Many ridge or logistic regressions at once, by Polak and Ribière's conjugate gradients.

    Each minimises the weighted sum of its rows' losses, plus half its penalty times its squared coefficients.

    Args:
        x: A sparse matrix (rows, ids).
        y: The targets (rows, outputs); for logistic regressions, 0 or 1.
        intercepts: They stay as they are (outputs,).
        row_weights: Each row's weight in each fit (rows, fits). A row of weight 0 takes no part.
        penalties: One for all fits, or (fits,).
        logistic: Whether the loss is the log loss instead of half the squared error.

    Returns:
        The coefficients (ids, fits, outputs).
    """
    fits, outputs = row_weights.shape[1], y.shape[1]
    transposed = x.T.tocsr()
    weights = np.repeat(row_weights.astype(np.float32), outputs, axis=1)
    targets = np.tile(y.astype(np.float32), fits)
    penalty = np.repeat(np.broadcast_to(penalties, fits), outputs).astype(np.float32)
    scores = np.tile(intercepts.astype(np.float32), (len(y), fits))
    solution = np.zeros((x.shape[1], fits * outputs), np.float32)

    def slopes() -> tuple[np.ndarray, np.ndarray]:
        """The gradient by the coefficients, and each row's curvature by its score."""
        predicted = sigmoid(scores) if logistic else scores
        curvature = weights * predicted * (1 - predicted) if logistic else weights
        return transposed @ (weights * (predicted - targets)) + penalty * solution, curvature

    gradient, curvature = slopes()
    diagonal = transposed.power(2) @ curvature + penalty
    direction = -gradient / diagonal
    size = -_dot(gradient, direction)
    small_enough = _TOLERANCE**2 * size
    for _ in range(_ITERATIONS):
        # A regression stops by its own gradient, so no label reaches another one through the number of iterations.
        if not (active := size > small_enough).any():
            break
        change = x @ direction
        bend = _dot(curvature * change, change) + penalty * _dot(direction, direction)
        step = active * -_dot(gradient, direction) / (bend + 1e-30)
        if logistic:
            longest = _LONGEST_STEP / (np.abs(change * (weights > 0)).max(axis=0) + 1e-30)
            step = step.clip(-longest, longest)
        solution += step * direction
        scores += step * change
        previous, previous_size = gradient, size
        gradient, curvature = slopes()
        scaled = gradient / diagonal
        size = _dot(gradient, scaled)
        direction = np.maximum(size - _dot(previous, scaled), 0) / (previous_size + 1e-30) * direction - scaled
    return solution.reshape(len(solution), fits, outputs)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)
