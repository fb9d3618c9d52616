"""Arithmetic that NumPy, JAX and ONNX all run, through the Array API. `xp` is always an array's library."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Array = Any
"""An array of NumPy, JAX or ndonnx. They have no common type, so docstrings give the shapes."""
Params = dict[str, Any]
"""Arrays by name, in nested dictionaries."""

_MAX_SIGMOID_EXPONENT = 40.0
"""The exponential of this and even its square, which the gradient takes, are finite in float32."""


def namespace(x: Array) -> Any:
    """The library of an array, such as `numpy` or `jax.numpy`."""
    return np if type(x) is np.ndarray else x.__array_namespace__()


def is_jax(x: Array) -> bool:
    """Whether this is an array or a tracer of JAX. It does not import JAX."""
    return hasattr(x, "aval")


def without_gradient(x: Array) -> Array:
    """`jax.lax.stop_gradient`, for arrays of any library."""
    if not is_jax(x):
        return x
    from jax.lax import stop_gradient

    return stop_gradient(x)


def join(parts: Iterable[Array | None]) -> Array | None:
    """Concatenate arrays (rows, width) along their last axis, skipping each None. None if that leaves nothing."""
    given = [part for part in parts if part is not None]
    if not given:
        return None
    if len(given) == 1:
        return given[0]
    return namespace(given[0]).concat(given, axis=-1)


def weighted_bincount(ids: Array, weights: Array, size: int) -> Array:
    """Each row's total weight for each id, like `np.bincount` row by row.

    The Array API has no scatter, and a one-hot sum costs `size` times as much, so only ONNX takes that way.

    Args:
        ids: Integers (rows, slots). Those of `size` and above count as 0.
        weights: (rows, slots).
        size: The number of ids.

    Returns:
        float32 (rows, size).
    """
    xp = namespace(ids)
    ids = xp.where(ids < size, ids, 0)
    if xp is np:
        rows = len(ids)
        flat_positions = ids + size * np.arange(rows)[:, None]
        totals = np.bincount(flat_positions.ravel(), weights.ravel(), rows * size)  # (rows * size,)
        return totals.astype(np.float32).reshape(-1, size)
    if is_jax(ids):
        row_numbers = xp.arange(len(ids))[:, None]
        return xp.zeros((len(ids), size), xp.float32).at[row_numbers, ids].add(weights)
    one_hot = ids[:, :, None] == xp.asarray(np.arange(size, dtype=np.int32))  # (rows, slots, size)
    return xp.sum(xp.astype(one_hot, xp.float32) * weights[:, :, None], axis=1)


def map_params(function: Callable[..., Any], params: Any, *others: Any) -> Any:
    """Apply a function to the matching arrays of nested dictionaries, as `jax.tree.map` does, but without JAX."""
    if not isinstance(params, dict):
        return function(params, *others)
    mapped = {}
    for name, item in params.items():
        mapped[name] = map_params(function, item, *(other[name] for other in others))
    return mapped


def count_weights(params: Params) -> int:
    """How many numbers the arrays hold together."""
    return sum(int(array.size) for array in leaves(params).values())


def leaves(params: Params, prefix: str = "") -> dict[str, Array]:
    """Every array under its path, such as `deep/0/kernel`, sorted by name at each level."""
    found: dict[str, Array] = {}
    for name, item in sorted(params.items()):
        if isinstance(item, dict):
            found |= leaves(item, f"{prefix}{name}/")
        else:
            found[f"{prefix}{name}"] = item
    return found


def softplus(x: Array) -> Array:
    """log(1 + exp(x)) for each value, without overflow."""
    xp = namespace(x)
    magnitude = xp.abs(x)
    # This form of max(x, 0) has the slope 1/2 at 0, whatever slope a library gives to abs there.
    positive_part = (x + magnitude) / 2
    return positive_part + xp.log(1 + xp.exp(-magnitude))


def sigmoid(x: Array) -> Array:
    """Turn logits of one class into its probabilities: `1 / (1 + exp(-x))`.

    Args:
        x: A NumPy or JAX array of any shape.

    Returns:
        An array of that shape, with values from 0 to 1.

    Example:
        >>> bl.nn.sigmoid(np.array([0.0, 2.0])).round(2)
        array([0.5 , 0.88])
    """
    xp = namespace(x)
    return 1 / (1 + xp.exp(xp.minimum(-x, _MAX_SIGMOID_EXPONENT)))


def softmax(logits: Array) -> Array:
    """Turn the logits of all classes into probabilities.

    Args:
        logits: A NumPy or JAX array (..., classes).

    Returns:
        An array of that shape, which sums to 1 along its last axis.

    Example:
        >>> bl.nn.softmax(np.log([[1.0, 3.0]]))
        array([[0.25, 0.75]])
    """
    xp = namespace(logits)
    greatest = without_gradient(xp.max(logits, axis=-1, keepdims=True))  # subtracted, so that nothing overflows
    exponentials = xp.exp(logits - greatest)
    return exponentials / xp.sum(exponentials, axis=-1, keepdims=True)
