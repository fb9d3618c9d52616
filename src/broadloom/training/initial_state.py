"""From a member's spec to its program, and its state before the first step."""

import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from broadloom.architectures import Network
from broadloom.arrays import Params
from broadloom.columns import Encoder
from broadloom.columns.embeddings import Lookup
from broadloom.columns.lookups import FusedLookup
from broadloom.optimizers.flat_tree import FlatTree
from broadloom.optimizers.settings import AnyOptimizer, Optimizer
from broadloom.optimizers.update_rule import UpdateRule, decay_mask
from broadloom.training.data import TrainingData
from broadloom.training.member import MemberSpec
from broadloom.training.running_member import RunningMember
from broadloom.training.step import Part, Program, StepArguments, TrainState, UnknownIds

_PADDED_TRAINED_ROWS = (64, 65_536)
"""Within this range, rows are rounded up to a power of two, so that similar vocabularies share a compilation."""
_PADDED_FIXED_BYTES = 2 << 20
"""Steps never pass over a whole fixed table, so even a small one is padded to this size."""
_MOST_PADDED_FIXED_ROWS = 1 << 20
"""Padding a larger one would cost more memory than a compilation is worth."""
_SPARSE_FIXED_COST = 1024
_SPARSE_COST_PER_ID = 4
"""What a sparse update costs, in rows of a dense one, as measured on a CPU."""
_UNKNOWN_RATES = (0.002, 0.05)
"""Enough hidden values to train the unknown ids, and too few to disturb the others."""
_MOST_UNKNOWN_IDS = 1 << 14
"""The step multiplies their number by 16 random bits, within int32."""


class Prepared(NamedTuple):
    program: Program
    member: RunningMember
    """With its state still in NumPy arrays."""


def prepare_member(
    network: Network, data: TrainingData, spec: MemberSpec, batch_size: int, guarded_tables: Collection[str] = ()
) -> Prepared:
    """Draw a member's first weights. The `guarded_tables` get a mask of the rows that may learn, which allows all."""
    encoder = data.encoder
    rng = np.random.default_rng([data.seed, spec.seed])
    given = spec.start.lookup_tables
    tables = {
        name: given[name] if name in given else lookup.initial(rng) for name, lookup in encoder.lookup_tables.items()
    }
    sample = data.row_encoder.blocks(data.sample, tables)
    params = spec.start.params(sample, rng) if spec.start.params else network.init(sample, data.task, rng)

    state = TrainState({}, {}, {}, {})
    settings: dict[str, dict[str, Any]] = {}
    parts = []
    for name, tree in params.items():
        part, settings[name] = _part(name, tree, spec)
        state.params[name] = part.pack(tree, np)
        state.optimizer_states[name] = part.rule.init(settings[name], state.params[name])
        parts.append(part)

    table_rules = []
    for name, lookup in encoder.trained_tables.items():
        optimizer = _table_optimizer(lookup, spec)
        rule = UpdateRule.of(optimizer)
        settings[name] = _as_float32(optimizer.settings)
        state.lookup_tables[name] = _padded(tables[name], *_PADDED_TRAINED_ROWS)
        state.optimizer_states[name] = rule.init(settings[name], state.lookup_tables[name])
        ids_per_step = batch_size * lookup.spec.ids(data.layout.unpack(data.sample)).shape[1]
        if rule.is_elementwise and lookup.rows > _SPARSE_FIXED_COST + _SPARSE_COST_PER_ID * ids_per_step:
            state.scratch[name] = np.zeros(len(state.lookup_tables[name]), np.int32)
        table_rules.append((name, rule))

    arguments = StepArguments(
        seed=rng.integers(2**32, dtype=np.uint32),
        optimizers=settings,
        hyperparameters=_as_float32(spec.hyperparameters),
        loss=data.task.loss_arguments,
        rows_per_step=np.float32(min(batch_size, data.rows)),
        unknown_ids={} if spec.start.pretrained else _unknown_ids(encoder),
        unknown_rate=np.float32(np.clip(0.5 / math.sqrt(data.rows), *_UNKNOWN_RATES)),
        fixed_tables={
            name: _padded(tables[name], _PADDED_FIXED_BYTES // tables[name][0].nbytes, _MOST_PADDED_FIXED_ROWS)
            for name in encoder.fixed_tables
        },
        trainable_rows={name: np.packbits(np.ones(len(state.lookup_tables[name]), bool)) for name in guarded_tables},
    )
    loss = data.loss.for_transposed_logits() if network.transposed else data.loss
    program = Program(network, loss, data.layout, encoder.specs, tuple(parts), tuple(table_rules))
    shuffling_seed = int(rng.integers(2**63))
    return Prepared(program, RunningMember(spec.schedule, spec.valid_fold, shuffling_seed, state, arguments))


def _part(name: str, params: Params, spec: MemberSpec) -> tuple[Part, dict[str, Any]]:
    """A part of the network, and its optimizer's settings."""
    flat = FlatTree.like(params)
    if spec.trains_only_lookup_tables:
        return Part(name, UpdateRule.of(Optimizer("sgd")), flat), _as_float32({"learning_rate": 0})
    optimizer = spec.optimizers[name]
    rule, settings = UpdateRule.of(optimizer), _as_float32(optimizer.settings)
    if rule.decays_weights and flat.shapes:  # a part is empty if embeddings are all that its network learns
        decayed = jax.tree.map(lambda array, decays: np.full(array.shape, decays), params, decay_mask(params))
        [is_decayed] = flat.flatten(decayed, np)
        settings["weight_decay"] = settings["weight_decay"] * is_decayed
    return Part(name, rule, flat), settings


def _table_optimizer(lookup: FusedLookup, spec: MemberSpec) -> AnyOptimizer:
    if lookup.role == "deep" and "embeddings" in spec.optimizers:
        return spec.optimizers["embeddings"]
    return spec.optimizers[lookup.role]


def _as_float32(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(jax.tree.map(np.float32, dict(values)))


def _padded(table: np.ndarray, fewest_rows: int, most_rows: int) -> np.ndarray:
    """With rows of zeros up to a power of two, and to `fewest_rows`, unless it has `most_rows` or more."""
    if len(table) >= most_rows:
        return table
    rows = 2 ** math.ceil(math.log2(max(fewest_rows, len(table))))
    if rows == len(table):
        return table
    return np.concatenate([table, np.zeros((rows - len(table), *table.shape[1:]), np.float32)])


def _unknown_ids(encoder: Encoder) -> dict[str, UnknownIds]:
    """For each encoded array of ids in which some column has unknown ones."""
    found = {}
    for name, lookup in encoder.lookups.items():
        n_singles = lookup.spec.n_singles
        found[name] = _unknown_ids_of(lookup.columns[:n_singles], lookup.starts[:n_singles])
        for (bag, column), start in zip(lookup.bags.items(), lookup.starts[n_singles:], strict=True):
            found[bag] = _unknown_ids_of([column], np.array([start]))
    return {name: unknown for name, unknown in found.items() if unknown.count.any()}


def _unknown_ids_of(columns: Sequence[Lookup], starts: np.ndarray) -> UnknownIds:
    """A column's id 0 stands for a missing value, and its unknown ids follow that."""
    return UnknownIds(
        first=np.array(starts + 1, np.int32),
        count=np.array([min(column.source.unknown, _MOST_UNKNOWN_IDS) for column in columns], np.int32),
        salt=np.array([zlib.crc32(column.label.encode()) for column in columns], np.uint32),
    )
