"""FTRL-Proximal (McMahan et al., "Ad click prediction: a view from the trenches", 2013), which Optax lacks."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from broadloom.arrays import Array


class FtrlState(NamedTuple):
    """Trees in the shape of the parameters."""

    squares: Any
    """The sums of the squared gradients: the paper's n."""
    linear: Any
    """The paper's z, or None without an L1 penalty."""


def ftrl(
    learning_rate: Array, l1: Array | None = None, l2: Array = 0.0, initial_accumulator: Array = 0.1
) -> optax.GradientTransformation:
    """FTRL as an Optax transformation, with TensorFlow's meaning of `l1` and `l2`.

    The linear term follows from a weight unless L1 has set that to 0. So it is stored only with `l1`, and weights that
    were set from outside, as in a warm start, are carried on instead of forgotten.
    """

    def inverse_rate(squares: Array) -> Array:
        return jnp.sqrt(initial_accumulator + squares) / learning_rate

    def step_without_l1(gradient: Array, new_squares: Array) -> Array:
        return -gradient / (inverse_rate(new_squares) + 2 * l2)

    def next_linear(gradient: Array, weight: Array, linear: Array, squares: Array, new_squares: Array) -> Array:
        assert l1 is not None
        implied_by_weight = -weight * (inverse_rate(squares) + 2 * l2) - jnp.sign(weight) * l1
        linear = jnp.where(weight == 0, linear, implied_by_weight)
        return linear + gradient - (inverse_rate(new_squares) - inverse_rate(squares)) * weight

    def step_with_l1(weight: Array, linear: Array, new_squares: Array) -> Array:
        assert l1 is not None
        soft_thresholded = jnp.clip(linear, -l1, l1) - linear
        return soft_thresholded / (inverse_rate(new_squares) + 2 * l2) - weight

    def init(params: Any) -> FtrlState:
        zeros = jax.tree.map(jnp.zeros_like, params)
        return FtrlState(zeros, None if l1 is None else zeros)

    def update(gradients: Any, state: FtrlState, params: Any) -> tuple[Any, FtrlState]:
        squares = jax.tree.map(lambda total, gradient: total + gradient * gradient, state.squares, gradients)
        if l1 is None:
            return jax.tree.map(step_without_l1, gradients, squares), FtrlState(squares, None)
        linear = jax.tree.map(next_linear, gradients, params, state.linear, state.squares, squares)
        return jax.tree.map(step_with_l1, params, linear, squares), FtrlState(squares, linear)

    return optax.GradientTransformation(init, update)
