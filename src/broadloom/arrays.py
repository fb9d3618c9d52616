"""Arithmetic shared by NumPy, JAX and ONNX, through the Array API."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Array = Any
"""An array of NumPy, JAX or ndonnx."""
Params = dict[str, Any]
"""Arrays by name, in nested dictionaries."""


def namespace(x: Array) -> Any:
    return np if type(x) is np.ndarray else x.__array_namespace__()


def is_jax(x: Array) -> bool:
    return hasattr(x, "aval")


def without_gradient(x: Array) -> Array:
    if not is_jax(x):
        return x
    from jax.lax import stop_gradient

    return stop_gradient(x)


def join(parts: Iterable[Array | None]) -> Array | None:
    """Put the given parts side by side; None if there are none."""
    given = [part for part in parts if part is not None]
    if len(given) < 2:
        return given[0] if given else None
    return namespace(given[0]).concat(given, axis=-1)


def tally(ids: Array, weights: Array, size: int) -> Array:
    """Each row's total weight for each id: (rows, size). Larger ids count as 0.

    The Array API has no scatter, and its way costs `size` times as much, so NumPy and JAX use their own.
    """
    xp = namespace(ids)
    ids = xp.where(ids < size, ids, 0)
    if xp is np:
        places = (ids + size * np.arange(len(ids))[:, None]).ravel()
        return np.bincount(places, weights.ravel(), len(ids) * size).astype(np.float32).reshape(-1, size)
    if is_jax(ids):
        return xp.zeros((len(ids), size), xp.float32).at[xp.arange(len(ids))[:, None], ids].add(weights)
    hot = ids[:, :, None] == xp.asarray(np.arange(size, dtype=np.int32))
    return xp.sum(xp.astype(hot, xp.float32) * weights[:, :, None], axis=1)


def map_params(function: Callable[..., Any], params: Any, *others: Any) -> Any:
    """Apply a function to the matching arrays of nested dictionaries."""
    if not isinstance(params, dict):
        return function(params, *others)
    return {name: map_params(function, item, *(other[name] for other in others)) for name, item in params.items()}


def leaves(params: Params, prefix: str = "") -> dict[str, Array]:
    """Every array under its path, such as `deep/0/kernel`, sorted by name at each level."""
    found: dict[str, Array] = {}
    for name, item in sorted(params.items()):
        found |= leaves(item, f"{prefix}{name}/") if isinstance(item, dict) else {f"{prefix}{name}": item}
    return found


def softplus(x: Array) -> Array:
    xp = namespace(x)
    # This form of max(x, 0) has the slope 1/2 at 0 whatever slope a library gives to abs there.
    size = xp.abs(x)
    return (x + size) / 2 + xp.log(1 + xp.exp(-size))


def sigmoid(x: Array) -> Array:
    xp = namespace(x)
    return 1 / (1 + xp.exp(xp.minimum(-x, 40.0)))


def softmax(logits: Array) -> Array:
    xp = namespace(logits)
    powers = xp.exp(logits - without_gradient(xp.max(logits, axis=-1, keepdims=True)))
    return powers / xp.sum(powers, axis=-1, keepdims=True)
