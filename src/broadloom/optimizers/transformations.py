"""Optimizer updates, for a network's parameters and for only those table rows that a batch touches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from broadloom.arrays import Array, is_jax
from broadloom.optimizers.settings import OptaxOptimizer, Optimizer

IN_BOUNDS = "promise_in_bounds"


class FtrlState(NamedTuple):
    squares: Any
    linear: Any


def ftrl(
    learning_rate: Array, l1: Array | None = None, l2: Array = 0.0, initial_accumulator: Array = 0.1
) -> optax.GradientTransformation:
    """FTRL-Proximal (McMahan et al., 2013), as an Optax transformation, with TensorFlow's meaning of l1 and l2.

    The linear term follows from a weight unless L1 has set that to 0. So it is stored only with `l1`, and
    weights that were set from outside, as in a warm start, are carried on instead of forgotten.
    """

    def init(params: Any) -> FtrlState:
        zeros = jax.tree.map(jnp.zeros_like, params)
        return FtrlState(zeros, None if l1 is None else zeros)

    def one(gradient: Array, weight: Array, squares: Array, linear: Array = None) -> tuple[Array, Array, Array]:
        new_squares = squares + gradient * gradient
        old, new = (jnp.sqrt(initial_accumulator + total) / learning_rate for total in (squares, new_squares))
        if l1 is None:
            return -gradient / (new + 2 * l2), new_squares, None
        linear = jnp.where(weight == 0, linear, -weight * (old + 2 * l2) - jnp.sign(weight) * l1)
        linear = linear + gradient - (new - old) * weight
        return (jnp.clip(linear, -l1, l1) - linear) / (new + 2 * l2) - weight, new_squares, linear

    def update(gradients: Any, state: FtrlState, params: Any) -> tuple[Any, FtrlState]:
        results = jax.tree.map(one, gradients, params, *(part for part in state if part is not None))
        updates, squares, linear = (jax.tree.map(lambda _, r, i=i: r[i], gradients, results) for i in range(3))
        return updates, FtrlState(squares, None if l1 is None else linear)

    return optax.GradientTransformation(init, update)


@dataclass(frozen=True)
class Rule:
    """The part of an optimizer that shapes compiled code; its numbers are arguments."""

    kind: Any
    has_l1: bool = False

    @classmethod
    def of(cls, optimizer: Optimizer | OptaxOptimizer) -> "Rule":
        return cls(optimizer.name, optimizer.l1 > 0) if isinstance(optimizer, Optimizer) else cls(optimizer.rule)

    @property
    def elementwise(self) -> bool:
        return isinstance(self.kind, str)

    def build(self, settings: Mapping[str, Array], rate: Array) -> optax.GradientTransformation:
        """`rate` is the schedule's factor. Adagrad and FTRL slow down by themselves, and ignore it."""
        if not self.elementwise:
            return self.kind({**settings, "rate": rate}) if callable(self.kind) else self.kind
        learning_rate = settings["learning_rate"]
        if self.kind == "ftrl":
            l1 = settings["l1"] if self.has_l1 else None
            return ftrl(learning_rate, l1, settings["l2"], settings["initial_accumulator"])
        if self.kind == "adagrad":  # as `eps`, the initial accumulator has the same effect and the state starts at 0
            return optax.adagrad(learning_rate, 0.0, settings["initial_accumulator"])
        if self.kind == "sgd":
            return optax.sgd(learning_rate * rate)
        adam = (learning_rate * rate, settings["beta1"], settings["beta2"], settings["epsilon"])
        return optax.adam(*adam) if self.kind == "adam" else optax.adamw(*adam, weight_decay=settings["weight_decay"])

    def init(self, settings: Mapping[str, Array], params: Any) -> Any:
        rule = self.build(settings, 1.0)
        if rule is self.kind:
            return jax.tree.map(np.array, rule.init(params))
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(rule.init, params))


def update_whole(rule: optax.GradientTransformation, params: Any, state: Any, gradients: Any) -> tuple[Any, Any]:
    updates, state = rule.update(gradients, state, params)
    return jax.tree.map(jnp.add, params, updates), state


def update_small(rule: optax.GradientTransformation, table: Array, state: Any, gradient: Array) -> tuple[Array, Any]:
    """Update the entries that have a gradient. For a small table, one pass over all of it is the quickest way."""
    new = update_whole(rule, table, state, gradient)
    return jax.tree.map(lambda a, b: jnp.where(gradient != 0, a, b) if a.ndim else a, new, (table, state))


def update_rows(
    rule: optax.GradientTransformation, table: Array, state: Any, scratch: Array, ids: Array, rows: Array, grads: Array
) -> tuple[Array, Any, Array]:
    """Update only `rows`, gathered at `ids`, at a cost that does not depend on the table's size.

    Rows that repeat need their gradients summed first. Each writes its position into `scratch`; whichever write
    survives tells all of them where to add up. They then compute equal values, so their order does not matter.
    """
    scratch = scratch.at[ids].set(jnp.arange(len(ids), dtype=scratch.dtype), mode=IN_BOUNDS)
    meeting = take(scratch, ids)
    summed = take(jnp.zeros_like(grads).at[meeting].add(grads, mode=IN_BOUNDS), meeting)
    new = update_small(rule, rows, jax.tree.map(lambda leaf: take(leaf, ids) if leaf.ndim else leaf, state), summed)
    table, state = jax.tree.map(lambda a, b: b.at[ids].set(a, mode=IN_BOUNDS) if a.ndim else a, new, (table, state))
    return table, state, scratch


def take(table: Array, ids: Array) -> Array:
    return table.at[ids].get(mode=IN_BOUNDS, wrap_negative_indices=False) if is_jax(table) else table[ids]
