"""Losses. Each takes a network's output and the labels, and returns the mean over rows.

With `weights` the mean is weighted, and with `reduce=False` each row's loss is returned instead.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from broadloom.arrays import Array, log_softmax, namespace, softplus
from broadloom.errors import BroadloomError


def as_vector(values: Array, what: str) -> Array:
    """(rows,) from (rows,) or (rows, 1), so that a column never broadcasts against a vector."""
    if values.ndim == 1 or values.shape[1:] == (1,):
        return values if values.ndim == 1 else values[:, 0]
    raise BroadloomError(f"The {what} have shape {tuple(values.shape)}. Give one value a row: (rows,) or (rows, 1).")


def _loss(rows: Callable[..., Array]) -> Callable[..., Array]:
    @wraps(rows)
    def loss(output: Array, labels: Array, weights: Array = None, *, reduce: bool = True, **settings: Any) -> Array:
        if output.shape[:1] != labels.shape[:1]:
            raise BroadloomError(
                f"{rows.__name__} got outputs of shape {tuple(output.shape)} for labels of shape "
                f"{tuple(labels.shape)}. Give one label for each row."
            )
        if rows.__name__ != "softmax_cross_entropy":
            output = as_vector(output, f"outputs given to {rows.__name__}")
        each = rows(output, as_vector(labels, "labels"), **settings)
        if not reduce:
            return each
        xp = namespace(each)
        if weights is None:
            return xp.mean(each)
        weights = as_vector(weights, "weights")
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
def binary_cross_entropy(output: Array, labels: Array) -> Array:
    """From one logit a row, and labels 0 and 1."""
    return softplus(output) - labels * output


@_loss
def softmax_cross_entropy(output: Array, labels: Array) -> Array:
    """From logits (rows, classes), and class indices."""
    if output.ndim != 2 or output.shape[1] < 2:
        raise BroadloomError(
            f"softmax_cross_entropy got logits of shape {tuple(output.shape)}. Give one for each row and class."
        )
    xp = namespace(output)
    chosen = labels[:, None] == xp.arange(output.shape[1], dtype=labels.dtype)
    return -xp.sum(xp.where(chosen, log_softmax(output), 0.0), axis=1)
