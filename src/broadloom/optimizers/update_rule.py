"""An optimizer's settings as an Optax transformation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from broadloom.arrays import Array
from broadloom.optimizers.ftrl import ftrl
from broadloom.optimizers.settings import AnyOptimizer, Optimizer


@dataclass(frozen=True)
class UpdateRule:
    """The part of an optimizer that shapes compiled code. Its numbers, the settings, are arguments of that code."""

    kind: Any
    """The name of an `Optimizer`, or the `rule` of an `OptaxOptimizer`."""
    has_l1: bool = False

    @classmethod
    def of(cls, optimizer: AnyOptimizer) -> "UpdateRule":
        if isinstance(optimizer, Optimizer):
            return cls(optimizer.name, has_l1=optimizer.l1 > 0)
        return cls(optimizer.rule)

    @property
    def is_elementwise(self) -> bool:
        """Whether each weight's update depends on that weight alone, so that weights can be regrouped at will."""
        return isinstance(self.kind, str)

    @property
    def decays_weights(self) -> bool:
        return self.kind == "adamw"

    def build(self, settings: Mapping[str, Array], rate: Array = 1.0) -> optax.GradientTransformation:
        """The transformation for one step.

        Args:
            settings: The optimizer's numbers. For parameters in one vector, `weight_decay` has a value for each.
            rate: The schedule's factor. Adagrad and FTRL slow down by themselves, and ignore it.
        """
        if not self.is_elementwise:
            return self.kind({**settings, "rate": rate}) if callable(self.kind) else self.kind
        learning_rate = settings["learning_rate"]
        if self.kind == "ftrl":
            l1 = settings["l1"] if self.has_l1 else None
            return ftrl(learning_rate, l1, settings["l2"], settings["initial_accumulator"])
        if self.kind == "adagrad":  # as `eps`, the initial accumulator has the same effect and the state starts at 0
            return optax.adagrad(learning_rate, initial_accumulator_value=0.0, eps=settings["initial_accumulator"])
        if self.kind == "sgd":
            return optax.sgd(learning_rate * rate)
        adam = {"b1": settings["beta1"], "b2": settings["beta2"], "eps": settings["epsilon"]}
        if self.kind == "adam":
            return optax.adam(learning_rate * rate, **adam)
        is_one_vector = np.ndim(settings["weight_decay"]) > 0
        mask = None if is_one_vector else decay_mask
        return optax.adamw(learning_rate * rate, **adam, weight_decay=settings["weight_decay"], mask=mask)

    def init(self, settings: Mapping[str, Array], params: Any) -> Any:
        """The optimizer's first state, in NumPy arrays."""
        transformation = self.build(settings)
        if transformation is self.kind:
            return jax.tree.map(np.array, transformation.init(params))
        # Broadloom's own start at zero, and running their `init` would compile a small program for each array.
        shapes = jax.eval_shape(transformation.init, params)
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def decay_mask(params: Any) -> Any:
    """Which parameters weight decay shrinks: kernels and lookup tables, but not biases and scales."""
    return jax.tree.map(lambda array: array.ndim > 1, params)


def apply_gradients(
    transformation: optax.GradientTransformation, params: Any, state: Any, gradients: Any
) -> tuple[Any, Any]:
    """The parameters and the optimizer's state after one step."""
    updates, state = transformation.update(gradients, state, params)
    return jax.tree.map(jnp.add, params, updates), state
