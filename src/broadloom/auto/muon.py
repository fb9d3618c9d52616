"""The ensemble's optimizer: Muon (Jordan et al., 2024) for the hidden kernels, and Adam for the rest.

Muon moves a kernel equally far in every direction that its gradient has. A member then needs a third of Adam's steps.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from broadloom.arrays import Array, Params

_MOMENTUM, _ITERATIONS, _SIZE = 0.85, 4, 0.3
_LONG = 2.5
_RATES = {"biases": 1.0, "direct": 0.04, "head": 0.5, "scale": 4.0}
"""Factors of the learning rate for the parameters that Adam trains."""


def orthogonal(matrix: Array) -> Array:
    """Roughly the nearest matrix whose singular values are all 1, by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonal(matrix.T).T
    x, identity = matrix * jax.lax.rsqrt(jnp.vdot(matrix, matrix) + 1e-24), np.eye(len(matrix), dtype=np.float32)

    def factor(gram: Array) -> Array:
        return 3.4445 * identity - 4.775 * gram + 2.0315 * (gram @ gram)

    if x.shape[1] < _LONG * len(x):
        return jax.lax.fori_loop(0, _ITERATIONS, lambda _, x: factor(x @ x.T) @ x, x)

    def iterate(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """The same on the small square x @ x.T, collecting the factors to apply them to x at once."""
        gram, collected = carry
        step = factor(gram)
        return step @ gram @ step, step @ collected

    return jax.lax.fori_loop(0, _ITERATIONS, iterate, (x @ x.T, identity))[1] @ x


def muon(settings: Mapping[str, Array]) -> optax.GradientTransformation:
    """For a `PiecewiseLinearNetwork`. Each step takes the shares `decay` and `scale_decay` off the kernels and input scales."""
    momentum, adam = optax.trace(_MOMENTUM, nesterov=True), optax.scale_by_adam(_MOMENTUM, 0.95)

    def small(params: Params) -> tuple[Array, Any]:
        """As one vector, which compiles sooner than many."""
        return ravel_pytree({name: params[name] for name in _RATES})

    def init(params: Params) -> Any:
        return momentum.init(params["kernels"]), adam.init(small(params)[0])

    def update(gradients: Params, state: Any, params: Params) -> tuple[Params, Any]:
        rate = -settings["rate"]
        step = rate * settings["learning_rate"]
        pulls, pulled = momentum.update(gradients["kernels"], state[0])
        vector, unravel = small(gradients)
        directions, adapted = adam.update(vector, state[1])
        updates = {
            name: jax.tree.map(lambda direction, name=name: direction * (step * _RATES[name]), part)
            for name, part in unravel(directions).items()
        }
        updates["scale"] += params["scale"] * (rate * settings["scale_decay"])
        updates["direct"] += params["direct"] * (rate * settings["decay"])
        updates["kernels"] = {
            name: orthogonal(pull) * (step * (_SIZE * max(pull.shape) ** 0.5))
            + params["kernels"][name] * (rate * settings["decay"])
            for name, pull in pulls.items()
        }
        return updates | {name: dict.fromkeys(params[name], 0.0) for name in ("lines", "output")}, (pulled, adapted)

    return optax.GradientTransformation(init, update)
