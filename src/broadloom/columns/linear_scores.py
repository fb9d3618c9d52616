"""Linear scores: what a penalised linear model of the words or values in a cell says about the label.

The mean target encoding of a hundred words drowns the one that matters, and an embedding needs many epochs to find
it. A ridge or logistic regression finds it at once. Like a target encoding, a row's score is out of fold.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from broadloom.arrays import sigmoid, softplus
from broadloom.columns.embeddings import Lookup
from broadloom.columns.target_encoding import TargetTransform
from broadloom.storage import stored

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_ITERATIONS = 40
"""Of conjugate gradients. It bounds the time for the smallest penalties, which converge slowly."""
_TOLERANCE = 0.01
"""Conjugate gradients stop at this fraction of the first gradient. What is left then is mostly noise."""
_LONGEST_STEP = 4.0
"""In logits. The curvature that sizes a step no longer holds further away."""
_PENALTIES = np.geomspace(0.002, 8, 7)
"""Those that are tried, in multiples of a row's mean squared length."""
_TUNED_OUTPUTS = 3
"""Enough outputs to choose a penalty for all."""
_TUNING_SPLITS = 3
"""The penalties are scored on one of this many parts of the rows, and fitted on the others."""
_FEW_ROWS = 2000
"""With fewer rows, one part is too noisy, so each part scores the penalties in turn."""
_CONSTANT_INPUT = 10
"""The input that stands for the intercept, in lengths of a row. Being large, it feels next to no penalty."""
_TINY = 1e-30
"""Keeps a divisor from being 0."""


@stored("LinearScore", transform="signals")
@dataclass(frozen=True)
class LinearScore(Lookup):
    """For each id, its coefficient for each output. Those of a cell's values add up to its score.

    The outputs are the logits of each class against the rest. For a number, or very many classes, they are the
    signals of the `transform`.
    """

    transform: TargetTransform = field(default_factory=TargetTransform)
    penalty: float = 1.0
    intercepts: tuple[float, ...] = ()
    """Every fold is fitted with these. Were each to have its own, their scores would be shifted against each other."""

    role = "fixed"

    @property
    def fused_name(self) -> str:
        return f"scores/{self.dim}"

    def tuned(self, x: "csr_array", labels: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> Self:
        """With the penalty that best predicts held-out folds of some rows, and with their intercepts.

        Args:
            x: (rows, ids), as `bag_matrix` gives it.
            labels: Encoded, (rows,).
            weights: (rows,).
            folds: (rows,).
        """
        from scipy import sparse

        n_rows = x.shape[0]
        row_length = np.sqrt(max(x.power(2).sum() / n_rows, 1e-6))
        constant = _CONSTANT_INPUT * row_length
        with_constant = sparse.hstack([x, np.full((n_rows, 1), constant, np.float32)], "csr")
        targets = self._targets(labels)

        penalties = _PENALTIES * row_length**2
        losses = self._held_out_losses(with_constant, targets, weights, folds, penalties)
        penalty = float(penalties[losses.argmin()])

        baseline = self._baseline
        coefficients = fit_linear_models(with_constant, targets, baseline, weights[:, None], penalty, self._is_logistic)
        intercepts = baseline + constant * coefficients[-1, 0]
        return replace(self, penalty=penalty, intercepts=tuple(intercepts.tolist()))

    def coefficients(self, x: "csr_array", labels: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        """(ids, fits, outputs), for rows as `tuned` takes them and their weights in each fit (rows, fits)."""
        intercepts = np.array(self.intercepts)
        return fit_linear_models(x, self._targets(labels), intercepts, row_weights, self.penalty, self._is_logistic)

    def _held_out_losses(
        self, x: "csr_array", targets: np.ndarray, weights: np.ndarray, folds: np.ndarray, penalties: np.ndarray
    ) -> np.ndarray:
        """The total loss of each penalty."""
        targets = targets[:, :_TUNED_OUTPUTS]
        baseline = self._baseline[:_TUNED_OUTPUTS]
        losses = np.zeros(len(penalties))
        for split in range(_TUNING_SPLITS if len(targets) < _FEW_ROWS else 1):
            is_held_out = folds % _TUNING_SPLITS == split
            row_weights = np.repeat((weights * ~is_held_out)[:, None], len(penalties), axis=1)
            coefficients = fit_linear_models(x, targets, baseline, row_weights, penalties, self._is_logistic)
            scores = x[is_held_out] @ coefficients.reshape(len(coefficients), -1)
            scores = scores.reshape(-1, *coefficients.shape[1:]) + baseline  # (held-out rows, penalties, outputs)
            losses += weights[is_held_out] @ self._losses(scores, targets[is_held_out, None]).sum(axis=2)
        return losses

    @property
    def _is_logistic(self) -> bool:
        return 0 < len(self.transform.class_proportions) <= self.transform.max_signals

    @property
    def _proportions(self) -> np.ndarray:
        """(outputs,). Of two classes, only the second has an output."""
        return np.array(self.transform.class_proportions[-self.dim :])

    @property
    def _baseline(self) -> np.ndarray:
        """(outputs,): the best constant score."""
        if self._is_logistic:
            return np.log(self._proportions / (1 - self._proportions))
        return np.zeros(self.dim)

    def _targets(self, labels: np.ndarray) -> np.ndarray:
        """(rows, outputs). For logistic regressions, the signals without their centring: 0 or 1."""
        signals = self.transform.signals(labels)
        return signals + self._proportions if self._is_logistic else signals

    def _losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return softplus(scores) - targets * scores if self._is_logistic else (scores - targets) ** 2


def bag_matrix(batches: Iterable[tuple[np.ndarray, np.ndarray]], n_ids: int) -> "csr_array":
    """(rows, n_ids): each id's total weight in each row, from batches of ids and weights, both (rows, slots)."""
    from scipy import sparse

    matrices = []
    for ids, weights in batches:
        is_used = weights != 0
        row_starts = np.concatenate([[0], np.cumsum(is_used.sum(axis=1))])
        matrices.append(sparse.csr_array((weights[is_used], ids[is_used], row_starts), (len(ids), n_ids), np.float32))
    matrix = sparse.vstack(matrices, "csr")
    matrix.sum_duplicates()
    return matrix


def fit_linear_models(
    x: "csr_array",
    y: np.ndarray,
    intercepts: np.ndarray,
    row_weights: np.ndarray,
    penalties: np.ndarray | float,
    logistic: bool,
) -> np.ndarray:
    """Many ridge or logistic regressions at once, by Polak and Ribière's conjugate gradients.

    Each minimises the weighted sum of its rows' losses, plus half its penalty times its squared coefficients.

    Args:
        x: (rows, ids).
        y: The targets (rows, outputs); for logistic regressions, 0 or 1.
        intercepts: They stay as they are (outputs,).
        row_weights: Each row's weight in each fit (rows, fits). A row of weight 0 takes no part.
        penalties: One for all fits, or (fits,).
        logistic: Whether the loss is the log loss instead of half the squared error.

    Returns:
        The coefficients (ids, fits, outputs).
    """
    n_fits, n_outputs = row_weights.shape[1], y.shape[1]
    x_transposed = x.T.tocsr()
    # From here on, the last axis of every array runs over the regressions: one for each fit and output.
    weights = np.repeat(row_weights.astype(np.float32), n_outputs, axis=1)
    targets = np.tile(y.astype(np.float32), n_fits)
    penalty = np.repeat(np.broadcast_to(penalties, n_fits), n_outputs).astype(np.float32)
    scores = np.tile(intercepts.astype(np.float32), (len(y), n_fits))
    coefficients = np.zeros((x.shape[1], n_fits * n_outputs), np.float32)

    def derivatives() -> tuple[np.ndarray, np.ndarray]:
        """The gradient by the coefficients, and each row's second derivative by its score."""
        predicted = sigmoid(scores) if logistic else scores
        curvature = weights * predicted * (1 - predicted) if logistic else weights
        return x_transposed @ (weights * (predicted - targets)) + penalty * coefficients, curvature

    gradient, curvature = derivatives()
    preconditioner = x_transposed.power(2) @ curvature + penalty  # the diagonal of the first Hessian
    direction = -gradient / preconditioner
    squared_norm = -_dot(gradient, direction)
    small_enough = _TOLERANCE**2 * squared_norm
    for _ in range(_MAX_ITERATIONS):
        # A regression stops by its own gradient, so no label reaches another one through the number of iterations.
        is_active = squared_norm > small_enough
        if not is_active.any():
            break

        # One Newton step along the direction.
        score_change = x @ direction
        second_derivative = _dot(curvature * score_change, score_change) + penalty * _dot(direction, direction)
        step = np.where(is_active, -_dot(gradient, direction) / (second_derivative + _TINY), 0)
        if logistic:
            longest = _LONGEST_STEP / (np.abs(score_change * (weights > 0)).max(axis=0) + _TINY)
            step = step.clip(-longest, longest)
        coefficients += step * direction
        scores += step * score_change

        previous_gradient, previous_squared_norm = gradient, squared_norm
        gradient, curvature = derivatives()
        preconditioned = gradient / preconditioner
        squared_norm = _dot(gradient, preconditioned)
        beta = np.maximum(squared_norm - _dot(previous_gradient, preconditioned), 0) / (previous_squared_norm + _TINY)
        direction = beta * direction - preconditioned
    return coefficients.reshape(len(coefficients), n_fits, n_outputs)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of each pair of columns."""
    return np.einsum("ij,ij->j", a, b)
