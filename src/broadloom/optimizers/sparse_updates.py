"""Sparse, or lazy, updates of a lookup table: a row that a batch does not use keeps its weights and its moments.

In an optimizer's state, each array has the table's shape, or is a scalar such as a count of steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from broadloom.arrays import Array, is_jax
from broadloom.optimizers.update_rule import apply_gradients

_IN_BOUNDS = "promise_in_bounds"


class UsedRows(NamedTuple):
    """What a batch read from a table. A row appears once for each use."""

    ids: Array
    """(uses,)"""
    values: Array
    """(uses, dim)"""
    gradients: Array
    """(uses, dim)"""


def take(table: Array, ids: Array) -> Array:
    """`table[ids]`, without the checks that JAX would compile for ids out of range."""
    return table.at[ids].get(mode=_IN_BOUNDS, wrap_negative_indices=False) if is_jax(table) else table[ids]


def dense_gradient(table: Array, used: UsedRows) -> Array:
    """The gradient of the whole table."""
    return jnp.zeros_like(table).at[used.ids].add(used.gradients, mode=_IN_BOUNDS, wrap_negative_indices=False)


def update_where_used(
    transformation: optax.GradientTransformation, table: Array, state: Any, gradient: Array
) -> tuple[Array, Any]:
    """Update the entries that have a gradient. For a small table, one pass over all of it is the quickest way."""

    def where_used(new: Array, old: Array) -> Array:
        return jnp.where(gradient != 0, new, old) if new.ndim else new

    return jax.tree.map(where_used, apply_gradients(transformation, table, state, gradient), (table, state))


def update_used_rows(
    transformation: optax.GradientTransformation, table: Array, state: Any, scratch: Array, used: UsedRows
) -> tuple[Array, Any, Array]:
    """The table, the state and `scratch` after a step whose cost does not depend on the table's size.

    A row that is used several times needs its gradients summed first. Each use writes its own position into `scratch`,
    which has an integer for each row. Whichever write survives tells all of them where to add up. They then compute
    equal values, so the order in which those are written back does not matter.
    """
    ids = used.ids
    scratch = scratch.at[ids].set(jnp.arange(len(ids), dtype=scratch.dtype), mode=_IN_BOUNDS)
    surviving_use = take(scratch, ids)
    sums = jnp.zeros_like(used.gradients).at[surviving_use].add(used.gradients, mode=_IN_BOUNDS)

    def gathered(leaf: Array) -> Array:
        return take(leaf, ids) if leaf.ndim else leaf

    def written_back(rows: Array, whole: Array) -> Array:
        return whole.at[ids].set(rows, mode=_IN_BOUNDS) if rows.ndim else rows

    updated = update_where_used(transformation, used.values, jax.tree.map(gathered, state), take(sums, surviving_use))
    table, state = jax.tree.map(written_back, updated, (table, state))
    return table, state, scratch
