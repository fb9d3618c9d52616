"""Loss functions for your own training loop. They work on NumPy and JAX arrays.

Each takes a network's output first and the labels second, and returns the mean over the rows. An array (rows, 1) counts
as (rows,), so a column never broadcasts against a vector. Given as `loss` to `bl.train`, a function counts as its name.
"""

import numpy as np

from broadloom.arrays import Array, namespace, softplus, without_gradient
from broadloom.errors import BroadloomError

__all__ = ["binary_cross_entropy", "huber", "mae", "mse", "poisson", "quantile", "softmax_cross_entropy"]

_TINY = 1e-15
"""Keeps the logarithm of a probability of 0 finite."""


def mse(output: Array, labels: Array, weights: Array | None = None, *, reduce: bool = True) -> Array:
    """The mean squared error.

    Args:
        output: Predictions (rows,).
        labels: The true values (rows,).
        weights: How much each row counts in the mean, (rows,).
        reduce: False returns each row's loss, unweighted.

    Returns:
        A scalar, or (rows,) with `reduce=False`.

    Example:
        >>> float(bl.losses.mse([1.0, 2.0], [1.0, 4.0]))
        2.0
        >>> bl.losses.mse([1.0, 2.0], [1.0, 4.0], reduce=False)
        array([0., 4.])
    """
    output, labels = _paired_vectors("mse", output, labels)
    return _reduced((output - labels) ** 2, weights, reduce)


def mae(output: Array, labels: Array, weights: Array | None = None, *, reduce: bool = True) -> Array:
    """The mean absolute error, which is least at the median of the labels.

    Args:
        output: Predictions (rows,).
        labels: The true values (rows,).
        weights: How much each row counts in the mean, (rows,).
        reduce: False returns each row's loss, unweighted.

    Returns:
        A scalar, or (rows,) with `reduce=False`.

    Example:
        >>> float(bl.losses.mae([1.0, 2.0], [1.0, 4.0], weights=[1, 3]))
        1.5
    """
    output, labels = _paired_vectors("mae", output, labels)
    return _reduced(abs(output - labels), weights, reduce)


def huber(
    output: Array, labels: Array, weights: Array | None = None, *, reduce: bool = True, delta: float = 1.0
) -> Array:
    """Huber's loss: half the squared error up to an error of `delta`, and linear beyond.

    Args:
        output: Predictions (rows,).
        labels: The true values (rows,).
        weights: How much each row counts in the mean, (rows,).
        reduce: False returns each row's loss, unweighted.
        delta: In the labels' units. When `bl.train` or `bl.Trainer` gets this function as it is, the default is
            instead the labels' standard deviation. To choose one there, bind it with `functools.partial`.

    Returns:
        A scalar, or (rows,) with `reduce=False`.

    Example:
        >>> bl.losses.huber([0.0, 0.0], [1.0, 10.0], delta=2.0, reduce=False)
        array([ 0.5, 18. ])
    """
    output, labels = _paired_vectors("huber", output, labels)
    error = abs(output - labels)
    row_losses = namespace(error).where(error <= delta, error * error / 2, delta * (error - delta / 2))
    return _reduced(row_losses, weights, reduce)


def quantile(
    output: Array, labels: Array, weights: Array | None = None, *, reduce: bool = True, quantile: float = 0.5
) -> Array:
    """The pinball loss, which is least where a given fraction of the labels lies below the output.

    Args:
        output: Predictions (rows,).
        labels: The true values (rows,).
        weights: How much each row counts in the mean, (rows,).
        reduce: False returns each row's loss, unweighted.
        quantile: That fraction, between 0 and 1.

    Returns:
        A scalar, or (rows,) with `reduce=False`.

    Example:
        >>> bl.losses.quantile([4.0, 6.0], [5.0, 5.0], quantile=0.75, reduce=False)
        array([0.75, 0.25])
    """
    output, labels = _paired_vectors("quantile", output, labels)
    error = labels - output
    row_losses = namespace(error).maximum(quantile * error, (quantile - 1) * error)
    return _reduced(row_losses, weights, reduce)


def poisson(output: Array, labels: Array, weights: Array | None = None, *, reduce: bool = True) -> Array:
    """The negative log-likelihood of counts, without its constant: `exp(output) - labels * output`.

    Args:
        output: The logarithms of the predicted rates, (rows,).
        labels: Counts (rows,).
        weights: How much each row counts in the mean, (rows,).
        reduce: False returns each row's loss, unweighted.

    Returns:
        A scalar, or (rows,) with `reduce=False`.

    Example:
        >>> bl.losses.poisson(np.log([1.0, 3.0, 9.0]), [3, 3, 3], reduce=False).round(2)
        array([ 1.  , -0.3 ,  2.41])
    """
    output, labels = _paired_vectors("poisson", output, labels)
    return _reduced(namespace(output).exp(output) - labels * output, weights, reduce)


def binary_cross_entropy(
    output: Array, labels: Array, weights: Array | None = None, *, reduce: bool = True, from_logits: bool = True
) -> Array:
    """The log loss of two classes.

    Args:
        output: The logits of class 1, (rows,).
        labels: 0 or 1 for each row, (rows,).
        weights: How much each row counts in the mean, (rows,).
        reduce: False returns each row's loss, unweighted.
        from_logits: False if `output` holds probabilities.

    Returns:
        A scalar, or (rows,) with `reduce=False`.

    Example:
        >>> bl.losses.binary_cross_entropy([0.0, 3.0], [0, 1], reduce=False).round(3)
        array([0.693, 0.049])
    """
    output, labels = _paired_vectors("binary_cross_entropy", output, labels)
    _check_not_swapped("binary_cross_entropy", output, labels)
    logits = output if from_logits else logits_of(output[:, None])[:, 0]
    return _reduced(softplus(logits) - labels * logits, weights, reduce)


def softmax_cross_entropy(
    output: Array, labels: Array, weights: Array | None = None, *, reduce: bool = True, from_logits: bool = True
) -> Array:
    """The log loss of any number of classes.

    Args:
        output: Logits (rows, classes).
        labels: Class indices (rows,), or one-hot rows (rows, classes). An index that no logit stands for gives NaN,
            since compiled code cannot raise an error.
        weights: How much each row counts in the mean, (rows,).
        reduce: False returns each row's loss, unweighted.
        from_logits: False if `output` holds probabilities.

    Returns:
        A scalar, or (rows,) with `reduce=False`.

    Example:
        >>> logits = [[0.0, 0.0, 0.0], [0.0, 5.0, 0.0]]
        >>> bl.losses.softmax_cross_entropy(logits, [2, 1], reduce=False).round(3)
        array([1.099, 0.013])
    """
    output, labels = _paired_arrays("softmax_cross_entropy", output, labels)
    _check_not_swapped("softmax_cross_entropy", output, labels)
    if output.ndim != 2 or output.shape[1] < 2:
        raise BroadloomError(
            f"softmax_cross_entropy got logits of shape {tuple(output.shape)}. Give one for each row and class."
        )
    xp = namespace(output)
    logits = output if from_logits else logits_of(output)
    is_one_hot = labels.shape == output.shape
    if is_one_hot:
        logits, log_sum = _shifted_logits_and_log_sum(logits, axis=1)
        row_losses = xp.sum(labels * (log_sum[:, None] - logits), axis=1)
    else:
        labels = as_vector(labels, "labels")
        is_class = (labels >= 0) & (labels < output.shape[1])
        row_losses = xp.where(is_class, cross_entropy_along(1, logits, labels), xp.nan)
    return _reduced(row_losses, weights, reduce)


# The rest is for the package's own use.


def cross_entropy_along(axis: int, logits: Array, labels: Array) -> Array:
    """Each row's loss (rows,), from class indices (rows,) and a matrix of logits that has the classes along `axis`."""
    xp = namespace(logits)
    logits, log_sum = _shifted_logits_and_log_sum(logits, axis)
    classes = xp.expand_dims(xp.arange(logits.shape[axis], dtype=labels.dtype), axis=1 - axis)
    is_label = xp.expand_dims(labels, axis=axis) == classes  # of the logits' shape
    return log_sum - xp.sum(xp.where(is_label, logits, 0.0), axis=axis)


def logits_of(probabilities: Array) -> Array:
    """Undo the softmax of (rows, classes), or the sigmoid of (rows, 1). The shape stays."""
    xp = namespace(probabilities)
    logs = xp.log(probabilities + _TINY)
    if probabilities.shape[-1] > 1:
        return logs
    return logs - xp.log(xp.maximum(1 - probabilities, _TINY))


def as_vector(values: Array, what: str) -> Array:
    """(rows,) from (rows,) or (rows, 1). Any other shape is refused, in a message that calls the values `what`."""
    if values.ndim == 1:
        return values
    if values.shape[1:] == (1,):
        return values[:, 0]
    raise BroadloomError(f"The {what} have shape {tuple(values.shape)}. Give one value a row: (rows,) or (rows, 1).")


def _shifted_logits_and_log_sum(logits: Array, axis: int) -> tuple[Array, Array]:
    """The logits less their greatest, so that no exponential overflows, and the log of the sum of the exponentials."""
    xp = namespace(logits)
    logits = logits - without_gradient(xp.max(logits, axis=axis, keepdims=True))
    return logits, xp.log(xp.sum(xp.exp(logits), axis=axis))


def _as_array(values: Array) -> Array:
    return values if hasattr(values, "__array_namespace__") else np.asarray(values)


def _paired_arrays(loss_name: str, output: Array, labels: Array) -> tuple[Array, Array]:
    """Both as arrays with the same number of rows."""
    output = _as_array(output)
    labels = _as_array(labels)
    if output.shape[:1] != labels.shape[:1]:
        raise BroadloomError(
            f"{loss_name} got outputs of shape {tuple(output.shape)} for labels of shape "
            f"{tuple(labels.shape)}. Give one label for each row."
        )
    return output, labels


def _paired_vectors(loss_name: str, output: Array, labels: Array) -> tuple[Array, Array]:
    """Both as arrays (rows,)."""
    output, labels = _paired_arrays(loss_name, output, labels)
    return as_vector(output, f"outputs given to {loss_name}"), as_vector(labels, "labels")


def _check_not_swapped(loss_name: str, output: Array, labels: Array) -> None:
    """Keras and scikit-learn take the labels first."""
    if output.dtype.kind in "iub" and labels.dtype.kind == "f":
        raise BroadloomError(f"{loss_name} got whole numbers as its outputs. Give the outputs first, then the labels.")


def _reduced(row_losses: Array, weights: Array | None, reduce: bool) -> Array:
    if not reduce:
        return row_losses
    xp = namespace(row_losses)
    if weights is None:
        return xp.mean(row_losses)
    weights = as_vector(_as_array(weights), "weights")
    return xp.sum(row_losses * weights) / xp.sum(weights)
