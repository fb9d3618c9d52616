"""Checking a user's loss function before training applies it to each row alone, in order to weight the rows."""

from collections.abc import Callable

import numpy as np

from broadloom.arrays import Array
from broadloom.errors import BroadloomError
from broadloom.tasks.loss import apply_by_row

_TRIAL_ROWS = 5
_TRIAL_OUTPUT_RANGE = (0.2, 2.0)
"""Positive, so that a loss may take the logarithm of its outputs."""
_RELATIVE_TOLERANCE = 1e-3
_TOLERANCE_OF_LARGEST = 1e-4
"""Both allow for float32 rounding. The second is a fraction of the largest row's loss, for sums that cancel."""


def check_user_loss(function: Callable[[Array, Array], Array], n_classes: int, labels: np.ndarray) -> None:
    """Refuse a function that fails, or whose value for a batch is neither the sum nor the mean of its rows' values.

    Args:
        function: Of (outputs, labels).
        n_classes: Of the target, or 0 for a number.
        labels: Those of some training rows, (rows,).
    """
    import jax

    def of_batch_and_of_rows(outputs: Array, labels: Array) -> tuple[Array, Array]:
        return jax.numpy.asarray(function(outputs, labels)), apply_by_row(function, outputs, labels)

    output_shape = "(rows, classes)" if n_classes > 2 else "(rows,)"
    arguments = f"outputs of shape {output_shape} and labels of shape (rows,)"
    trial_batch = _trial_batch(n_classes, labels)
    try:
        batch_loss, row_losses = map(np.asarray, jax.jit(of_batch_and_of_rows)(*trial_batch))
    except (TypeError, ValueError, IndexError) as error:
        raise BroadloomError(
            f"The loss function failed: {str(error).splitlines()[0]:.300} It is called with {arguments}. "
            "Write it for those, with jax.numpy."
        ) from error
    if np.isfinite(row_losses).all() and not _is_sum_or_mean(batch_loss.sum(), row_losses):
        raise BroadloomError(
            f"The loss function is no mean or sum of a loss for each row. It is called with {arguments}: "
            "check that those do not broadcast against each other, and drop any step after the mean, such as a root."
        )


def _trial_batch(n_classes: int, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Made-up outputs, and some of the labels, in the shapes and dtypes that training gives the function."""
    rng = np.random.default_rng(0)
    labels = rng.choice(labels, _TRIAL_ROWS)
    shape = (_TRIAL_ROWS, n_classes) if n_classes > 2 else (_TRIAL_ROWS,)
    noise = rng.uniform(*_TRIAL_OUTPUT_RANGE, shape).astype(np.float32)
    if n_classes > 2:
        return noise, labels.astype(np.int32)
    labels = labels.astype(np.float32)
    if n_classes == 2:
        return noise, labels
    return noise * (labels + noise * labels.std()), labels  # predictions of about the labels' size


def _is_sum_or_mean(total: float, row_losses: np.ndarray) -> bool:
    tolerance = _TOLERANCE_OF_LARGEST * np.abs(row_losses).max()
    return bool(np.isclose(total, [row_losses.sum(), row_losses.mean()], _RELATIVE_TOLERANCE, tolerance).any())
