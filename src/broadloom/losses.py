"""Losses. Each takes a network's output and the labels, and returns the mean over rows.

With `weights` the mean is weighted, and with `reduce=False` each row's loss is returned instead.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from broadloom.arrays import Array, namespace, softplus, without_gradient
from broadloom.errors import BroadloomError

_TINY = 1e-15


def as_vector(values: Array, what: str) -> Array:
    """(rows,) from (rows,) or (rows, 1), so that a column never broadcasts against a vector."""
    if values.ndim == 1 or values.shape[1:] == (1,):
        return values if values.ndim == 1 else values[:, 0]
    raise BroadloomError(f"The {what} have shape {tuple(values.shape)}. Give one value a row: (rows,) or (rows, 1).")


def _array(values: Any) -> Array:
    return values if hasattr(values, "__array_namespace__") else np.asarray(values)


def _loss(rows: Callable[..., Array]) -> Callable[..., Array]:
    name = rows.__name__

    @wraps(rows)
    def loss(output: Array, labels: Array, weights: Array = None, *, reduce: bool = True, **settings: Any) -> Array:
        output, labels = _array(output), _array(labels)
        if output.shape[:1] != labels.shape[:1]:
            raise BroadloomError(
                f"{name} got outputs of shape {tuple(output.shape)} for labels of shape "
                f"{tuple(labels.shape)}. Give one label for each row."
            )
        if name.endswith("entropy") and output.dtype.kind in "iub" and labels.dtype.kind == "f":
            raise BroadloomError(f"{name} got whole numbers as its outputs. Give the outputs first, then the labels.")
        if name != "softmax_cross_entropy":
            output, labels = as_vector(output, f"outputs given to {name}"), as_vector(labels, "labels")
        each = rows(output, labels, **settings)
        if not reduce:
            return each
        xp = namespace(each)
        if weights is None:
            return xp.mean(each)
        weights = as_vector(_array(weights), "weights")
        return xp.sum(each * weights) / xp.sum(weights)

    return loss


@_loss
def mse(output: Array, labels: Array) -> Array:
    """Squared error."""
    return (output - labels) ** 2


@_loss
def mae(output: Array, labels: Array) -> Array:
    """Absolute error."""
    return abs(output - labels)


@_loss
def huber(output: Array, labels: Array, delta: float = 1.0) -> Array:
    """Half the squared error up to an error of `delta`, and linear beyond."""
    error = abs(output - labels)
    return namespace(error).where(error <= delta, error * error / 2, delta * (error - delta / 2))


@_loss
def quantile(output: Array, labels: Array, quantile: float = 0.5) -> Array:
    """The pinball loss, which is least where that share of the labels lies below the output."""
    error = labels - output
    return namespace(error).maximum(quantile * error, (quantile - 1) * error)


@_loss
def poisson(output: Array, labels: Array) -> Array:
    """The negative log-likelihood of counts, less its constant. The output is the logarithm of the rate."""
    return namespace(output).exp(output) - labels * output


@_loss
def binary_cross_entropy(output: Array, labels: Array, from_logits: bool = True) -> Array:
    """From one logit (or probability) a row, and labels 0 and 1."""
    output = output if from_logits else logits_of(output[:, None])[:, 0]
    return softplus(output) - labels * output


@_loss
def softmax_cross_entropy(output: Array, labels: Array, from_logits: bool = True) -> Array:
    """From logits (or probabilities) (rows, classes), and class indices or one-hot rows.

    An index that no output stands for gives NaN, since compiled code cannot raise.
    """
    if output.ndim != 2 or output.shape[1] < 2:
        raise BroadloomError(
            f"softmax_cross_entropy got logits of shape {tuple(output.shape)}. Give one for each row and class."
        )
    xp, logits = namespace(output), output if from_logits else logits_of(output)
    if labels.shape == output.shape:
        logits, total = _shifted(logits, 1)
        return xp.sum(labels * (total[:, None] - logits), axis=1)
    labels = as_vector(labels, "labels")
    return xp.where((labels >= 0) & (labels < output.shape[1]), cross_entropy_along(1, logits, labels), xp.nan)


def cross_entropy_along(axis: int, logits: Array, labels: Array) -> Array:
    """Each row's loss, for a matrix that has the classes along `axis`, and class indices."""
    xp, (logits, total) = namespace(logits), _shifted(logits, axis)
    classes = xp.expand_dims(xp.arange(logits.shape[axis], dtype=labels.dtype), axis=1 - axis)
    return total - xp.sum(xp.where(xp.expand_dims(labels, axis=axis) == classes, logits, 0.0), axis=axis)


def _shifted(logits: Array, axis: int) -> tuple[Array, Array]:
    """The logits less their greatest, and the logarithm of the sum of their exponentials."""
    xp = namespace(logits)
    logits = logits - without_gradient(xp.max(logits, axis=axis, keepdims=True))
    return logits, xp.log(xp.sum(xp.exp(logits), axis=axis))


def logits_of(probabilities: Array) -> Array:
    """Undo a softmax, or with a single column a sigmoid."""
    xp = namespace(probabilities)
    logs = xp.log(probabilities + _TINY)
    return logs if probabilities.shape[-1] > 1 else logs - xp.log(xp.maximum(1 - probabilities, _TINY))


def check_own(loss: Callable[..., Array], classes: int, labels: np.ndarray) -> None:
    """Refuse a user's function that would mean something else when it is applied to each row alone."""
    import jax

    rng = np.random.default_rng(0)
    labels = rng.choice(labels, 5).astype(np.int32 if classes > 2 else np.float32)
    noise = rng.uniform(0.2, 2, (5, classes) if classes > 2 else 5).astype(np.float32)
    outputs = noise if classes else noise * (labels + noise * labels.std())

    def both(outputs: Array, labels: Array) -> tuple[Array, Array]:
        alone = jax.vmap(lambda output, label: jax.numpy.sum(loss(output[None], label[None])))
        return jax.numpy.asarray(loss(outputs, labels)), alone(outputs, labels)

    given = f"outputs of shape {'(rows, classes)' if classes > 2 else '(rows,)'} and labels of shape (rows,)"
    try:
        whole, each = map(np.asarray, jax.jit(both)(outputs, labels))
    except (TypeError, ValueError, IndexError) as error:
        raise BroadloomError(
            f"The loss function failed: {str(error).splitlines()[0]:.300} It is called with {given}. "
            "Write it for those, with jax.numpy."
        ) from error
    ways = (each.sum(), each.mean())
    if np.isfinite(each).all() and not np.isclose(whole.sum(), ways, 1e-3, 1e-4 * np.abs(each).max()).any():
        raise BroadloomError(
            f"The loss function is no mean or sum of a loss for each row. It is called with {given}: "
            "check that those do not broadcast against each other, and drop any step after the mean, such as a root."
        )
