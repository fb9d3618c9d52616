"""The compiled unit: a state and a chunk of steps go in, the next state comes out."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from broadloom.arrays import Array, Params, namespace
from broadloom.columns.encoder import assemble
from broadloom.columns.lookups import Encoded, LookupSpec, gather
from broadloom.models import Network
from broadloom.nn.training import Training, below, scramble, with_moved
from broadloom.objective import LossSettings, row_losses
from broadloom.optimizers.transformations import IN_BOUNDS, Rule, take, update_rows, update_small, update_whole
from broadloom.tables import LABEL, WEIGHT
from broadloom.training.encoded_rows import FOLD, RowLayout


class State(NamedTuple):
    """All that steps change, by part (`deep`, `wide`) or by group of tables (`deep/8`)."""

    params: dict[str, Any]
    tables: dict[str, Array]
    moments: dict[str, Any]
    scratch: dict[str, Array]
    """Only the large tables have it; see `update_rows`."""


class Unknown(NamedTuple):
    """For each slot of ids: its first unknown id, how many there are, and a number for the column that it reads."""

    first: Array
    count: Array
    salt: Array


class Settings(NamedTuple):
    """What differs between members and tables without a new compilation."""

    seed: Array
    optimizers: dict[str, dict[str, Array]]
    hyperparameters: dict[str, Array]
    loss: LossSettings
    rows_per_step: Array
    unknown: dict[str, Unknown]
    unknown_rate: Array
    fixed: dict[str, Array]
    """Tables that are not trained: (ids, folds + 1, dim), read at each row's fold."""
    trainable: dict[str, Array]
    """For some trained tables: a bit for each row that may learn, as `np.packbits` gives them."""


class Chunk(NamedTuple):
    rows: Array
    """(steps, batch, width). Rows that only fill up a batch have weight 0."""
    rates: Array
    """(steps,): the factors of the learning rate."""
    span: Array
    """The number of the first step, and how many of the steps to take."""


@dataclass(frozen=True)
class Part:
    """Parameters with one optimizer. An elementwise one updates them as one vector, which compiles much sooner."""

    name: str
    rule: Rule
    tree: Any = None
    shapes: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, name: str, rule: Rule, params: Params) -> "Part":
        values, tree = jax.tree.flatten(params)
        return cls(name, rule, tree, tuple(value.shape for value in values))

    def pack(self, params: Params) -> Any:
        if not self.rule.elementwise:
            return params
        values = jax.tree.leaves(params)
        return namespace(values[0]).concat([value.reshape(-1) for value in values])

    def unpack(self, packed: Any) -> Params:
        if not self.rule.elementwise:
            return packed
        pieces = namespace(packed).split(packed, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return self.tree.unflatten(piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=True))


@dataclass(frozen=True)
class Program:
    """All that shapes the compiled code."""

    network: Network
    loss: Any
    layout: RowLayout
    groups: tuple[LookupSpec, ...]
    parts: tuple[Part, ...]
    table_rules: tuple[tuple[str, Rule], ...]

    def params(self, packed: dict[str, Any]) -> Params:
        return {part.name: part.unpack(packed[part.name]) for part in self.parts}

    def forward(
        self, params: Params, gathered: dict[str, Array], fixed: dict[str, Array], encoded: Encoded, training: Any
    ) -> Array:
        read = gather(self.groups, fixed, encoded, lambda table, ids: take(table, (ids, encoded[FOLD])))
        return self.network(params, assemble(self.groups, encoded, gathered | read), training)


def predict(program: Program, state: State, fixed: dict[str, Array], rows: Array) -> Array:
    encoded = program.layout.unpack(rows)
    gathered = gather(program.groups, state.tables, encoded, take)
    return program.forward(program.params(state.params), gathered, fixed, encoded, None)


def advance(program: Program, state: State, settings: Settings, chunk: Chunk) -> tuple[State, Array]:
    """Take the chunk's steps. Also returns the sum of the rows' weighted losses, and that of their weights."""

    def body(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        seed = scramble(settings.seed + (chunk.span[0] + i).astype(jnp.uint32) * np.uint32(0x9E3779B9))
        training = Training(seed, settings.hyperparameters)
        state, totals = _step(program, carry[0], settings, chunk.rows[i], chunk.rates[i], training)
        return state, carry[1] + totals

    return jax.lax.fori_loop(0, chunk.span[1], body, (state, jnp.zeros(2, jnp.float32)))


def advance_together(
    program: Program, states: list[State], settings: list[Settings], chunks: list[Chunk]
) -> list[tuple[State, Array]]:
    """Several members as one batched computation, which suits a GPU."""
    if len(states) == 1:
        return [advance(program, states[0], settings[0], chunks[0])]
    stacked = (jax.tree.map(lambda *each: jnp.stack(each), *given) for given in (states, settings, chunks))
    results = jax.vmap(lambda *member: advance(program, *member))(*stacked)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], results) for i in range(len(states))]


def _step(
    program: Program, state: State, settings: Settings, rows: Array, rate: Array, training: Training
) -> tuple[State, Array]:
    encoded = _with_unknowns(program.layout.unpack(rows), settings, training)
    labels, weights = encoded[LABEL][:, 0], encoded[WEIGHT][:, 0]

    def objective(packed: dict[str, Any], gathered: dict[str, Array]) -> tuple[Array, tuple[Array, dict[str, Array]]]:
        params, mode = program.params(packed), replace(training, moved={})
        logits = program.forward(params, gathered, settings.fixed, encoded, mode)
        total = jnp.sum(row_losses(program.loss, settings.loss, logits, labels, program.network.transposed) * weights)
        return total / settings.rows_per_step + program.network.penalty(params), (total, mode.moved)

    gathered = gather(program.groups, state.tables, encoded, take)
    (by_part, by_row), (total, moved) = jax.grad(objective, (0, 1), has_aux=True)(state.params, gathered)
    new = State({}, {}, {}, {})
    for part in program.parts:
        name, rule = part.name, part.rule.build(settings.optimizers[part.name], rate)
        packed, new.moments[name] = update_whole(rule, state.params[name], state.moments[name], by_part[name])
        if name == "deep" and program.network.frozen:
            before = part.unpack(state.params[name])
            packed = part.pack(part.unpack(packed) | {key: before[key] for key in program.network.frozen})
        new.params[name] = part.pack(with_moved(part.unpack(packed), moved, f"{name}/")) if moved else packed
    groups = {group.name: group for group in program.groups}
    for name, kind in program.table_rules:
        rule, table, moments = kind.build(settings.optimizers[name], rate), state.tables[name], state.moments[name]
        ids = groups[name].ids(encoded).reshape(-1)
        used, gradients = (block[name].reshape(len(ids), -1) for block in (gathered, by_row))
        if name in settings.trainable:
            bits = take(settings.trainable[name], ids >> 3).astype(jnp.int32) >> (7 - (ids & 7))
            gradients = gradients * (bits & 1).astype(gradients.dtype)[:, None]
        if name in state.scratch:
            table, moments, new.scratch[name] = update_rows(
                rule, table, moments, state.scratch[name], ids, used, gradients
            )
        else:
            summed = jnp.zeros_like(table).at[ids].add(gradients, mode=IN_BOUNDS, wrap_negative_indices=False)
            table, moments = (update_small if kind.elementwise else update_whole)(rule, table, moments, summed)
        new.tables[name], new.moments[name] = table, moments
    return new, jnp.stack([total, jnp.sum(weights)])


def _with_unknowns(encoded: Encoded, settings: Settings, training: Training) -> Encoded:
    """Hide a few values behind their column's unknown id, so that it learns what to say for a new value."""
    for name, unknown in settings.unknown.items():
        bits = scramble(training.within("unknown").bits((len(encoded[name]), 1)) + unknown.salt)
        bucket = (bits & 0xFFFF).astype(jnp.int32) * unknown.count >> 16
        hidden = below(scramble(bits), settings.unknown_rate) & (unknown.count > 0)
        encoded[name] = jnp.where(hidden, unknown.first + bucket, encoded[name])
    return encoded
