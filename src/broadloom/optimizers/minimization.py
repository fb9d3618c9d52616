"""Gradient descent from many starts at once, for functions with many local minima."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from broadloom.arrays import Array
from broadloom.errors import BroadloomError, check_count, check_number
from broadloom.host import forks

_MOST_VALUES = 50_000_000
_LAST_RATE = 1e-7
"""As a share of the first."""


@dataclass(frozen=True, eq=False)
class Minimum:
    """The lowest point found, and for each start the lowest point on its way."""

    x: np.ndarray
    value: float
    starts: np.ndarray = field(repr=False)
    """(starts, dimensions)"""
    ends: np.ndarray = field(repr=False)
    """(starts, dimensions)"""
    values: np.ndarray = field(repr=False)
    """(starts,): the function at each end; infinite where it was never defined."""


def minimize(
    function: Callable[[Array], Array],
    bounds: Any,
    *,
    starts: Any = 1024,
    steps: int = 1000,
    learning_rate: float = 0.01,
    seed: int = 0,
) -> Minimum:
    """Find the least value of `function`, written with `jax.numpy`, between a (low, high) pair for each dimension.

    `starts` is a number of random points, or the points themselves. Each takes `steps` steps of Adam in float64.
    The first steps span about `learning_rate` of each range, and those of the second half shrink towards 0.

    >>> minimize(lambda x: (x[0] - 2) ** 2, [(-5, 5)]).x.round(3)
    array([2.])
    """
    forks.require("jax")
    check_count("steps", steps, 1, 10**7)
    check_number("learning_rate", learning_rate)
    check_count("seed", seed, 0)
    low, high = _bounds(bounds)
    points = _starts(starts, low, high, seed)
    rates = optax.exponential_decay(learning_rate, steps - steps // 2, _LAST_RATE, transition_begin=steps // 2)
    adam = optax.adam(rates, b2=0.9, eps=1e-100)  # a short memory and no floor, so that steps stay long in flat valleys

    def scalar(x: Array) -> Array:
        if (value := jnp.asarray(function(x), jnp.float64)).size != 1:
            raise BroadloomError(f"The function returns an array of shape {value.shape}. Return one number.")
        return value.reshape(())

    def step(_: Array, carry: Any) -> Any:
        x, state, best, least = carry
        values, slopes = jax.vmap(jax.value_and_grad(scalar))(x)
        better = values < least
        # Kinks such as sqrt(|x|) at 0 have no slope; momentum carries a point past them.
        moves, state = adam.update(jnp.where(jnp.isfinite(slopes), slopes * (high - low), 0.0), state)
        moved = jnp.clip(x + moves * (high - low), low, high)
        best = jnp.where(better[:, None], x, best)
        return jnp.where(jnp.isnan(values)[:, None], best, moved), state, best, jnp.where(better, values, least)

    def descend(x: Array) -> Any:
        return jax.lax.fori_loop(0, steps + 1, step, (x, adam.init(x), x, jnp.full(len(x), jnp.inf)))[2:]

    with jax.enable_x64(True):
        try:
            ends, values = map(np.array, jax.jit(descend)(points))
        except (TypeError, IndexError) as error:
            raise BroadloomError(
                f"The function failed on an array of {len(low)} numbers: {str(error).splitlines()[0]:.200} "
                "It must take one array, and use jax.numpy instead of numpy or math, and jnp.where instead of if."
            ) from error
    if not values.min() < np.inf:
        raise BroadloomError("The function is NaN or infinite at every start. Check it, or narrow the bounds.")
    return Minimum(ends[values.argmin()].copy(), float(values.min()), points, ends, values)


def _bounds(bounds: Any) -> tuple[np.ndarray, np.ndarray]:
    problem = BroadloomError(
        f"bounds is {bounds!r:.60}. Give a finite (low, high) pair for each dimension, such as [(-5, 5), (0, 1)]."
    )
    try:
        low, high = np.array(bounds, np.float64).T
    except (TypeError, ValueError) as error:
        raise problem from error
    if low.ndim != 1 or not np.isfinite(high - low).all() or (low > high).any():
        raise problem
    return low, high


def _starts(starts: Any, low: np.ndarray, high: np.ndarray, seed: int) -> np.ndarray:
    if isinstance(starts, numbers.Number | str):
        check_count("starts", starts, 1, _MOST_VALUES // len(low))
        return np.random.default_rng(seed).uniform(low, high, (starts, len(low)))  # type: ignore[arg-type]
    points = np.array(starts, np.float64, ndmin=2)
    if points.shape[1:] != low.shape or not len(points) or not ((points >= low) & (points <= high)).all():
        raise BroadloomError(f"starts takes a count, or points of {len(low)} numbers within the bounds. Check them.")
    return points
