"""Muon (Jordan et al., 2024) for a network's hidden kernels, with Adam for its other parameters.

Muon moves a kernel equally far in every direction that its gradient has. A member then needs a third of Adam's steps.

The momentum and Adam are Optax's, but the orthogonalisation is not that of `optax.contrib.muon`, which has no shortcut
for wide matrices. With Optax's, a step takes as long at 64 inputs, but 20% more CPU time at 300 and 35% more at 1,500,
and compiling it takes a third longer. On the Adult table (186 inputs), all steps of a run take 20% longer.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from broadloom.arrays import Array, Params

_MOMENTUM = 0.85
"""For Muon, and as Adam's first beta. Runs of a few hundred steps need a shorter memory than the paper's 0.95."""
_ADAM_BETA2 = 0.95
"""Short, for the same reason."""
_UPDATE_RMS = 0.3
"""The root mean square of a kernel's update, in learning rates. It is about Adam's, so that one rate suits both."""
_ITERATIONS = 4
"""They bring the singular values to about 1, which is all that training needs."""
_COEFFICIENTS = (3.4445, -4.775, 2.0315)
"""Of the paper's quintic, which raises small singular values as quickly as possible."""
_WIDE_ASPECT_RATIO = 2.5
"""From this many columns for each row, iterating on the Gram matrix takes fewer multiplications."""


class ParamGroup(NamedTuple):
    """How one entry of a network's dictionary of parameters trains."""

    name: str
    rate_factor: float = 1.0
    """Multiplies the learning rate."""
    decay: str | None = None
    """The name of the setting that says which fraction of these parameters a step at the full rate takes off."""


class MuonState(NamedTuple):
    """Checkpoints hold its leaves in this order."""

    momentum: optax.OptState
    """Of the orthogonalised parameters."""
    adam: optax.OptState
    """Of the adaptive ones, as one vector."""


@dataclass(frozen=True)
class Muon:
    """The `rule` of an `OptaxOptimizer`. Parameters that are in no group stay as they are."""

    orthogonalized: tuple[ParamGroup, ...]
    """The matrices that Muon trains."""
    adaptive: tuple[ParamGroup, ...]
    """What Adam trains."""

    def __call__(self, settings: Mapping[str, Array]) -> optax.GradientTransformation:
        """The transformation for `learning_rate`, the schedule's factor `rate`, and the decays that the groups name."""
        momentum = optax.trace(_MOMENTUM, nesterov=True)
        adam = optax.scale_by_adam(_MOMENTUM, _ADAM_BETA2)

        def init(params: Params) -> MuonState:
            vector, _ = self._adaptive_vector(params)
            return MuonState(momentum.init(_select(params, self.orthogonalized)), adam.init(vector))

        def update(gradients: Params, state: MuonState, params: Params) -> tuple[Params, MuonState]:
            rate = -settings["rate"]
            step = rate * settings["learning_rate"]
            updates = jax.tree.map(lambda _: 0.0, params)

            velocities, momentum_state = momentum.update(_select(gradients, self.orthogonalized), state.momentum)
            for group in self.orthogonalized:
                updates[group.name] = _orthogonal_steps(velocities[group.name], step * group.rate_factor)

            vector, unravel = self._adaptive_vector(gradients)
            vector, adam_state = adam.update(vector, state.adam)
            directions = unravel(vector)
            for group in self.adaptive:
                updates[group.name] = _times(directions[group.name], step * group.rate_factor)

            for group in (*self.orthogonalized, *self.adaptive):
                if group.decay:
                    decay = _times(params[group.name], rate * settings[group.decay])
                    updates[group.name] = jax.tree.map(jnp.add, updates[group.name], decay)
            return updates, MuonState(momentum_state, adam_state)

        return optax.GradientTransformation(init, update)

    def _adaptive_vector(self, tree: Params) -> tuple[Array, Callable[[Array], Params]]:
        """Adam's part of a tree as one vector, which compiles sooner than many arrays, and the way back."""
        return ravel_pytree(_select(tree, self.adaptive))


def orthogonalize(matrix: Array) -> Array:
    """Roughly the nearest matrix whose singular values are all 1, by Newton-Schulz iterations."""
    rows, columns = matrix.shape
    if rows > columns:
        return orthogonalize(matrix.T).T
    x = matrix * jax.lax.rsqrt(jnp.vdot(matrix, matrix) + 1e-24)
    identity = np.eye(rows, dtype=np.float32)

    def multiplier(gram: Array) -> Array:
        """What one iteration multiplies x by, given x @ x.T."""
        a, b, c = _COEFFICIENTS
        return a * identity + b * gram + c * (gram @ gram)

    if columns < _WIDE_ASPECT_RATIO * rows:
        return jax.lax.fori_loop(0, _ITERATIONS, lambda _, x: multiplier(x @ x.T) @ x, x)

    # A wide x is touched only twice: the iterations run on its small Gram matrix, and collect their multipliers.
    def iterate(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        gram, product = carry
        factor = multiplier(gram)
        return factor @ gram @ factor, factor @ product

    _, product = jax.lax.fori_loop(0, _ITERATIONS, iterate, (x @ x.T, identity))
    return product @ x


def _orthogonal_steps(matrices: Params, step: Array) -> Params:
    """The entries of an orthogonal matrix have the root mean square 1 / sqrt(its longer side)."""
    return jax.tree.map(lambda each: orthogonalize(each) * (step * (_UPDATE_RMS * max(each.shape) ** 0.5)), matrices)


def _select(tree: Params, groups: tuple[ParamGroup, ...]) -> Params:
    return {group.name: tree[group.name] for group in groups}


def _times(tree: Params, factor: Array) -> Params:
    return jax.tree.map(lambda leaf: leaf * factor, tree)
