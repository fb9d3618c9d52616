"""The compiled unit: a state and a chunk of batches go in, and the next state comes out.

The step owns the lookup tables. It gathers the rows that a batch uses, differentiates with respect to those, and writes
them back, so that its cost does not depend on the size of a vocabulary.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from broadloom.architectures import Network
from broadloom.arrays import Array, Params
from broadloom.columns.dataset_stats import FOLD
from broadloom.columns.encoder import assemble
from broadloom.columns.lookups import Encoded, LookupSpec, gather
from broadloom.nn.training import Training, hash_uint32, is_below_rate, step_seed, with_moved
from broadloom.optimizers.flat_tree import FlatTree
from broadloom.optimizers.sparse_updates import UsedRows, dense_gradient, take, update_used_rows, update_where_used
from broadloom.optimizers.update_rule import UpdateRule, apply_gradients
from broadloom.tasks import Loss, LossArguments
from broadloom.tasks.offsets import plus_offsets
from broadloom.training.rows.encoding import RowLayout, labels_of

_BUCKET_BITS = 16
"""How many random bits choose among a column's unknown ids."""


class TrainState(NamedTuple):
    """All that steps change. A checkpoint holds the leaves of the first three fields, in their order."""

    params: dict[str, Any]
    """By part ("deep", "wide"), as `Part.pack` gives them."""
    lookup_tables: dict[str, Array]
    """The trained ones, by name ("deep/8")."""
    optimizer_states: dict[str, Any]
    """By the name of the part or the table."""
    scratch: dict[str, Array]
    """Only the large tables have it; see `update_used_rows`."""


class UnknownIds(NamedTuple):
    """For an array of ids (rows, slots), each (slots,): where the ids for values that training never met are."""

    first: Array
    count: Array
    salt: Array
    """A number for the column that the slot reads, so that all slots of one column hide the same rows."""


class StepArguments(NamedTuple):
    """What may differ between members, and between tables, without a new compilation."""

    seed: Array
    optimizers: dict[str, dict[str, Array]]
    """The settings for each part and each trained table."""
    hyperparameters: dict[str, Array]
    loss: LossArguments
    rows_per_step: Array
    unknown_ids: dict[str, UnknownIds]
    """By the name of the encoded array."""
    unknown_rate: Array
    """How often a value is hidden behind an unknown id."""
    fixed_tables: dict[str, Array]
    """The lookup tables that are not trained: (ids, folds + 1, dim), read at each row's fold."""
    trainable_rows: dict[str, Array]
    """For some trained tables: a bit for each row that may learn, as `np.packbits` gives them."""


class Chunk(NamedTuple):
    """The batches of many steps, so that Python need not run for each."""

    rows: Array
    """(steps, batch, width). Rows that only fill up a batch have weight 0."""
    rates: Array
    """(steps,): the factors of the learning rate."""
    span: Array
    """The number of the first step, and how many of the steps to take. One array is cheaper to pass than two."""


@dataclass(frozen=True)
class Part:
    """Parameters with one optimizer. An elementwise one updates them as one vector, which compiles much sooner."""

    name: str
    rule: UpdateRule
    flat: FlatTree

    def pack(self, params: Params, xp: Any = jnp) -> Any:
        return self.flat.flatten(params, xp) if self.rule.is_elementwise else params

    def unpack(self, packed: Any) -> Params:
        return self.flat.unflatten(packed) if self.rule.is_elementwise else packed


@dataclass(frozen=True)
class Program:
    """All that shapes the compiled code."""

    network: Network
    loss: Loss
    layout: RowLayout
    lookups: tuple[LookupSpec, ...]
    parts: tuple[Part, ...]
    table_rules: tuple[tuple[str, UpdateRule], ...]
    """For each trained lookup table, by name."""

    def unpacked(self, params: dict[str, Any]) -> Params:
        """The network's parameters from `TrainState.params`."""
        return {part.name: part.unpack(params[part.name]) for part in self.parts}

    def logits(
        self,
        params: Params,
        trained_rows: dict[str, Array],
        fixed_tables: dict[str, Array],
        batch: Encoded,
        training: Training | None,
    ) -> Array:
        """(rows, outputs). `trained_rows` holds what was gathered from the trained tables."""
        fixed_rows = gather(self.lookups, fixed_tables, batch, lambda table, ids: take(table, (ids, batch[FOLD])))
        blocks = assemble(self.lookups, batch, trained_rows | fixed_rows)
        return plus_offsets(self.network(params, blocks, training), batch)


def predict(program: Program, state: TrainState, fixed_tables: dict[str, Array], rows: Array) -> Array:
    """Logits (rows, outputs) for encoded rows, by NumPy or JAX."""
    batch = program.layout.unpack(rows)
    trained_rows = gather(program.lookups, state.lookup_tables, batch, take)
    return program.logits(program.unpacked(state.params), trained_rows, fixed_tables, batch, None)


def advance(program: Program, state: TrainState, arguments: StepArguments, chunk: Chunk) -> tuple[TrainState, Array]:
    """Take the chunk's steps. Also returns (2,): the sum of the rows' weighted losses, and that of their weights."""
    first_step, n_steps = chunk.span[0], chunk.span[1]

    def take_step(i: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, sums = carry
        training = Training(step_seed(arguments.seed, first_step + i), arguments.hyperparameters)
        state, batch_sums = _step(program, state, arguments, chunk.rows[i], chunk.rates[i], training)
        return state, sums + batch_sums

    return jax.lax.fori_loop(0, n_steps, take_step, (state, jnp.zeros(2, jnp.float32)))


def advance_together(
    program: Program, states: list[TrainState], arguments: list[StepArguments], chunks: list[Chunk]
) -> list[tuple[TrainState, Array]]:
    """`advance` for several members as one batched computation, which suits a GPU."""
    if len(states) == 1:
        return [advance(program, states[0], arguments[0], chunks[0])]

    def stacked(trees: list[Any]) -> Any:
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)

    def of_member(tree: Any, index: int) -> Any:
        return jax.tree.map(lambda leaf: leaf[index], tree)

    results = jax.vmap(lambda *member: advance(program, *member))(stacked(states), stacked(arguments), stacked(chunks))
    return [of_member(results, index) for index in range(len(states))]


def _step(
    program: Program, state: TrainState, arguments: StepArguments, rows: Array, rate: Array, training: Training
) -> tuple[TrainState, Array]:
    batch = _with_unknown_ids(program.layout.unpack(rows), arguments, training)
    labels = labels_of(batch)
    trained_rows = gather(program.lookups, state.lookup_tables, batch, take)

    def objective(packed: dict[str, Any], trained_rows: dict[str, Array]) -> tuple[Array, Any]:
        params = program.unpacked(packed)
        this_pass = replace(training, moved={})
        logits = program.logits(params, trained_rows, arguments.fixed_tables, batch, this_pass)
        total_loss = program.loss.total(logits, labels, arguments.loss)
        return total_loss / arguments.rows_per_step + program.network.penalty(params), (total_loss, this_pass.moved)

    differentiate = jax.grad(objective, argnums=(0, 1), has_aux=True)
    (part_gradients, row_gradients), (total_loss, moved) = differentiate(state.params, trained_rows)

    new = TrainState({}, {}, {}, {})
    for part in program.parts:
        transformation = part.rule.build(arguments.optimizers[part.name], rate)
        old_params = state.params[part.name]
        params, new.optimizer_states[part.name] = apply_gradients(
            transformation, old_params, state.optimizer_states[part.name], part_gradients[part.name]
        )
        new.params[part.name] = _with_untrained(program.network, part, params, old_params, moved)

    specs = {spec.name: spec for spec in program.lookups}
    for name, rule in program.table_rules:
        ids = specs[name].ids(batch).reshape(-1)
        used = UsedRows(ids, trained_rows[name].reshape(len(ids), -1), row_gradients[name].reshape(len(ids), -1))
        if name in arguments.trainable_rows:
            used = used._replace(gradients=used.gradients * _bits_at(arguments.trainable_rows[name], ids)[:, None])
        _update_table(name, rule, rule.build(arguments.optimizers[name], rate), used, state, new)
    return new, jnp.stack([total_loss, jnp.sum(labels.weights)])


def _with_untrained(network: Network, part: Part, packed: Any, old_packed: Any, moved: dict[str, Array]) -> Any:
    """Undo the optimizer's step on the parameters that are frozen, or that follow the data."""
    if part.name == "deep" and network.frozen:
        old = part.unpack(old_packed)
        packed = part.pack(part.unpack(packed) | {name: old[name] for name in network.frozen})
    if moved:
        packed = part.pack(with_moved(part.unpack(packed), moved, f"{part.name}/"))
    return packed


def _update_table(
    name: str, rule: UpdateRule, transformation: Any, used: UsedRows, state: TrainState, new: TrainState
) -> None:
    """Put a lookup table's next weights and optimizer state into `new`."""
    table, optimizer_state = state.lookup_tables[name], state.optimizer_states[name]
    if name in state.scratch:
        table, optimizer_state, new.scratch[name] = update_used_rows(
            transformation, table, optimizer_state, state.scratch[name], used
        )
    else:
        update = update_where_used if rule.is_elementwise else apply_gradients
        table, optimizer_state = update(transformation, table, optimizer_state, dense_gradient(table, used))
    new.lookup_tables[name] = table
    new.optimizer_states[name] = optimizer_state


def _bits_at(packed_bits: Array, positions: Array) -> Array:
    """0.0 or 1.0 for each position, from the result of `np.packbits`."""
    byte = take(packed_bits, positions >> 3).astype(jnp.int32)
    return ((byte >> (7 - (positions & 7))) & 1).astype(jnp.float32)


def _with_unknown_ids(batch: Encoded, arguments: StepArguments, training: Training) -> Encoded:
    """Hide a few values behind their column's unknown ids, so that those learn what to say for a new value."""
    for name, unknown in arguments.unknown_ids.items():
        bits = hash_uint32(training.within("unknown").bits((len(batch[name]), 1)) + unknown.salt)
        fraction = (bits & ((1 << _BUCKET_BITS) - 1)).astype(jnp.int32)
        bucket = (fraction * unknown.count) >> _BUCKET_BITS
        is_hidden = is_below_rate(hash_uint32(bits), arguments.unknown_rate) & (unknown.count > 0)
        batch[name] = jnp.where(is_hidden, unknown.first + bucket, batch[name])
    return batch
