"""Gradient descent from many starts at once, for functions with many local minima."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike

from broadloom.arrays import Array
from broadloom.errors import BroadloomError, check_count, check_number
from broadloom.host import forks

_MAX_STEPS = 10**7
"""Compiled code cannot be interrupted, so a slip in `steps` must not start a loop of days."""
_MAX_COORDINATES = 50_000_000
"""Starts times dimensions. That is 400 MB in float64, and the descent keeps several arrays of this size."""
_FINAL_RATE_FACTOR = 1e-7
"""The last learning rate as a fraction of the first, which sets how exactly a minimum is found."""
_ADAM_B2 = 0.9
_ADAM_EPSILON = 1e-100
"""A short memory of gradients, and no floor under their size, so that steps stay long in flat valleys."""


@dataclass(frozen=True, eq=False)
class Minimum:
    """What `bl.minimize` found.

    Attributes:
        x: The lowest point of all, (dimensions,).
        value: The function's value there.
        starts: Where each descent began, (starts, dimensions).
        ends: The lowest point that each descent reached, (starts, dimensions).
        values: The function's value at each end, (starts,). It is infinite if the function was never defined.
    """

    x: np.ndarray
    value: float
    starts: np.ndarray = field(repr=False)
    ends: np.ndarray = field(repr=False)
    values: np.ndarray = field(repr=False)


class _Bounds(NamedTuple):
    """Each (dimensions,)."""

    low: np.ndarray
    high: np.ndarray


class _Descent(NamedTuple):
    """The state of all starts."""

    points: Array
    """(starts, dimensions)"""
    optimizer_state: optax.OptState
    best_points: Array
    best_values: Array
    """(starts,)"""


def minimize(
    function: Callable[[Array], Array],
    bounds: ArrayLike,
    *,
    starts: int | ArrayLike = 1024,
    steps: int = 1000,
    learning_rate: float = 0.01,
    seed: int = 0,
) -> Minimum:
    """Find the least value of a function within bounds, by Adam from many starts at once, in float64.

    Args:
        function: From an array (dimensions,) to one number. Write it with `jax.numpy`, so that it has a gradient.
        bounds: A finite (low, high) pair for each dimension.
        starts: A number of uniformly random points, or the points themselves, (starts, dimensions).
        steps: How many each start takes. In the second half they shrink towards 0.
        learning_rate: The length of the first steps, as a fraction of each dimension's range.
        seed: Decides the random starts.

    Returns:
        An object with the lowest point `x` (dimensions,) and its `value`. It also has the `starts` and, for each,
        the lowest point that it reached, `ends` (starts, dimensions), with its `values` (starts,).

    Example:
        >>> bl.minimize(lambda x: (x[0] - 2) ** 2, [(-5, 5)], starts=8).x.round(3)
        array([2.])
    """
    forks.require("jax")
    check_count("`steps`", steps, 1, _MAX_STEPS)
    check_number("`learning_rate`", learning_rate)
    check_count("`seed`", seed, 0)
    box = _checked_bounds(bounds)
    points = _starting_points(starts, box, seed)
    optimizer = _optimizer(learning_rate, steps)

    descend = jax.jit(lambda points: _descend(function, points, box, optimizer, steps))
    with jax.enable_x64(True):
        try:
            ends, values = map(np.array, descend(points))
        except (TypeError, IndexError) as error:
            raise BroadloomError(
                f"The function failed on an array of {len(box.low)} numbers: {str(error).splitlines()[0]:.200} "
                "It must take one array, and use jax.numpy instead of numpy or math, and jnp.where instead of if."
            ) from error
    best = values.argmin()
    if values[best] == np.inf:
        raise BroadloomError("The function is NaN or infinite at every start. Check it, or narrow the bounds.")
    return Minimum(ends[best].copy(), float(values[best]), points, ends, values)


def _optimizer(learning_rate: float, steps: int) -> optax.GradientTransformation:
    constant_steps = steps // 2
    schedule = optax.exponential_decay(
        learning_rate, steps - constant_steps, _FINAL_RATE_FACTOR, transition_begin=constant_steps
    )
    return optax.adam(schedule, b2=_ADAM_B2, eps=_ADAM_EPSILON)


def _descend(
    function: Callable[[Array], Array], starts: Array, box: _Bounds, optimizer: optax.GradientTransformation, steps: int
) -> tuple[Array, Array]:
    """For each start, the lowest point on its way (starts, dimensions), and the value there (starts,)."""
    ranges = box.high - box.low  # the optimizer sees each dimension in units of its range

    def scalar_function(point: Array) -> Array:
        value = jnp.asarray(function(point), jnp.float64)
        if value.size != 1:
            raise BroadloomError(f"The function returns an array of shape {value.shape}. Return one number.")
        return value.reshape(())

    def step(_: Array, descent: _Descent) -> _Descent:
        values, gradients = jax.vmap(jax.value_and_grad(scalar_function))(descent.points)
        is_better = values < descent.best_values
        best_points = jnp.where(is_better[:, None], descent.points, descent.best_points)
        best_values = jnp.where(is_better, values, descent.best_values)

        # A kink, such as that of sqrt(|x|) at 0, has no gradient. Momentum carries a point past it.
        gradients = jnp.where(jnp.isfinite(gradients), gradients * ranges, 0.0)
        updates, optimizer_state = optimizer.update(gradients, descent.optimizer_state)
        points = jnp.clip(descent.points + updates * ranges, box.low, box.high)
        points = jnp.where(jnp.isnan(values)[:, None], best_points, points)  # go back from where it is undefined
        return _Descent(points, optimizer_state, best_points, best_values)

    first = _Descent(starts, optimizer.init(starts), starts, jnp.full(len(starts), jnp.inf))
    last = jax.lax.fori_loop(0, steps + 1, step, first)  # one more, to evaluate where the last step ends
    return last.best_points, last.best_values


def _checked_bounds(bounds: ArrayLike) -> _Bounds:
    refusal = BroadloomError(
        f"`bounds` is {bounds!r:.60}. Give a finite (low, high) pair for each dimension, such as [(-5, 5), (0, 1)]."
    )
    try:
        low, high = np.array(bounds, np.float64).T
    except (TypeError, ValueError) as error:
        raise refusal from error
    if low.ndim != 1 or not np.isfinite(high - low).all() or (low > high).any():
        raise refusal
    return _Bounds(low, high)


def _starting_points(starts: int | ArrayLike, box: _Bounds, seed: int) -> np.ndarray:
    """(starts, dimensions)"""
    dimensions = len(box.low)
    if isinstance(starts, numbers.Number | str):
        check_count("`starts`", starts, 1, _MAX_COORDINATES // dimensions)
        return np.random.default_rng(seed).uniform(box.low, box.high, (starts, dimensions))  # type: ignore[arg-type]
    points = np.array(starts, np.float64, ndmin=2)
    has_shape = len(points) > 0 and points.shape[1:] == (dimensions,)
    if not has_shape or not ((points >= box.low) & (points <= box.high)).all():
        raise BroadloomError(
            f"`starts` takes a count, or points of {dimensions} numbers within the bounds. Check them."
        )
    return points
