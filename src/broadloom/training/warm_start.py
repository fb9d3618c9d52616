"""Warm starts: training an earlier model further, on new rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom.architectures import Design, Network
from broadloom.architectures.wide_deep import with_wide
from broadloom.arrays import map_params
from broadloom.columns import DatasetStats, Encoder
from broadloom.errors import BroadloomError
from broadloom.optimizers.defaults import accumulator_for
from broadloom.optimizers.settings import Optimizer
from broadloom.options import Options, Trait, options_with
from broadloom.prediction.members import Member
from broadloom.tables import Schema
from broadloom.tasks import Task
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.fixed_tables import FixedTables
from broadloom.training.learner import Learner, TrainedMembers
from broadloom.training.loop import train_members
from broadloom.training.member import InitialWeights, MemberSpec, Schedule
from broadloom.training.single_network import choose_batch_size, fit_replicas

if TYPE_CHECKING:
    from broadloom.model import Model

_RATE_FACTOR = 0.3
"""What the default learning rates are multiplied by, for weights that are already good."""
_CATCH_UP_STEPS = 300
_CATCH_UP_EPOCH_PARTS = 4
"""New ids first learn alone for this many steps, or for a quarter of an epoch if that is longer."""
_CATCH_UP_RATE = 0.2
"""As for a linear model, which is what the tables are while the network stands still."""
_STEPS_BETWEEN_CHECKS = 50
"""At least, or a small table would spend its catching up on checks."""


class WarmStartLearner(Learner):
    """Keeps the earlier model's columns and networks. Its options are the user's, completed by that model's."""

    def __init__(self, earlier: "Model", options: Options) -> None:
        super().__init__(_with_earlier_options(earlier, options))
        self._earlier = earlier

    @property
    def name(self) -> str:
        return self._earlier.record.model

    @property
    def schema(self) -> Schema:
        return self._earlier.schema

    @property
    def holds_code(self) -> bool:
        return True

    def feature_keys(self, schema: Schema) -> list[str]:
        return [field.key for field in self._earlier.schema.fields]

    def fit_task(self, stats: DatasetStats) -> Task:
        return super().fit_task(stats).continuing(self._earlier.predictor.task)

    def design(self, stats: DatasetStats, task: Task, seconds_left: float) -> Design:
        return Design(self._earlier.predictor.members[0].network)

    def fit_encoder(self, design: Design, stats: DatasetStats, task: Task) -> Encoder:
        return self._earlier.predictor.encoder.extend(stats, task.n_outputs)

    def fit_members(self, network: Network, data: TrainingData, control: RunControl) -> TrainedMembers:
        earlier = self._earlier.predictor
        fixed_tables = FixedTables(data)
        rounds = [
            self._fit_alike(list(members), fixed_tables, data, control)
            for _, members in groupby(earlier.members, lambda member: member.network)
        ]
        merged = fixed_tables.merged_with(earlier.members[0].lookup_tables, self._earlier.record.rows)
        members = [
            replace(member, lookup_tables={**member.lookup_tables, **merged})
            for trained in rounds
            for member in trained.members
        ]
        held_out = rounds[0].held_out
        if held_out is not None:
            held_out = replace(held_out, outputs=np.sum([_weighted_outputs(trained) for trained in rounds], axis=0))
        return replace(
            rounds[0],
            members=members,
            held_out=held_out,
            prior_weight=earlier.prior_weight,
            choices={"started from": "an earlier model"},
        )

    def _fit_alike(
        self, members: list[Member], fixed_tables: FixedTables, data: TrainingData, control: RunControl
    ) -> TrainedMembers:
        """Train members that share a network."""
        network = with_wide(members[0].network) if data.encoder.wide else members[0].network
        bounds = data.task.logit_bounds(data.stats)
        if bounds is not None:
            members = [replace(member, params=network.widened(member.params, bounds)) for member in members]

        # The earlier target encodings may hold these very rows' labels, so training only sees those of the new rows.
        fixed = fixed_tables.without(data.split.valid_fold())
        old_encoder = self._earlier.predictor.encoder
        starts = [_start_from(member, old_encoder, data.encoder, fixed) for member in members]
        if _has_new_ids(old_encoder, data.encoder):
            starts = self._caught_up(network, starts, data, control)
        weights = [member.weight for member in members]
        return fit_replicas(
            network, starts, self.options, data, control, member_weights=weights, rate_factor=_RATE_FACTOR
        )

    def _caught_up(
        self, network: Network, starts: list[InitialWeights], data: TrainingData, control: RunControl
    ) -> list[InitialWeights]:
        """Train the lookup tables alone first, or the network would bend towards new ids and away from absent ones."""
        batch_size = choose_batch_size(self.options, data, control)
        adagrad = Optimizer("adagrad", _CATCH_UP_RATE, initial_accumulator=accumulator_for(batch_size))
        steps_per_epoch = math.ceil(data.rows / batch_size)
        schedule = Schedule(
            steps=max(_CATCH_UP_STEPS, steps_per_epoch // _CATCH_UP_EPOCH_PARTS),
            check_every=math.ceil(_STEPS_BETWEEN_CHECKS / steps_per_epoch),
        )
        optimizers = {"deep": adagrad, "wide": adagrad}
        valid_fold = data.split.valid_fold()
        specs = [
            MemberSpec(schedule, optimizers, start, valid_fold, trains_only_lookup_tables=True) for start in starts
        ]
        results = train_members(network, specs, batch_size, data, control)
        return [
            replace(start, lookup_tables={**start.lookup_tables, **result.lookup_tables})
            for start, result in zip(starts, results, strict=True)
        ]


def _with_earlier_options(earlier: "Model", options: Options) -> Options:
    """Refuse the options that would change the model, and fill in what it was trained with."""
    before = {"task": earlier.task, "target": earlier.target.name, "model": earlier.record.model}
    before |= earlier.record.options
    for name, value in options.plain().items():
        if name in options_with(Trait.DEFINES_MODEL) and str(value).lower() != str(before.get(name)).lower():
            raise BroadloomError(
                f"A warm start keeps its model's {name} ({before.get(name, 'the default')}), so it cannot be "
                f"{value}. Drop the option, or train a new model."
            )
    earlier.predictor.task.check_warm_start(options)

    inherited: dict[str, Any] = {
        "target": earlier.target.name,
        "threshold": earlier.threshold,
        "min_count": before.get("min_count"),
    }
    if options.loss in (None, before.get("loss")):
        inherited |= {name: before.get(name) for name in options_with(Trait.DEFINES_LOSS)}
    return replace(options, **{name: value for name, value in inherited.items() if getattr(options, name) is None})


def _has_new_ids(old: Encoder, new: Encoder) -> bool:
    old_rows = {name: lookup.rows for name, lookup in old.lookup_tables.items()}
    return any(lookup.rows > old_rows.get(name, 0) for name, lookup in new.lookup_tables.items())


def _start_from(member: Member, old: Encoder, new: Encoder, fixed: Mapping[str, np.ndarray]) -> InitialWeights:
    """The member's weights, in which every new id starts as a copy of the unknown one."""
    tables = dict(fixed)
    for name, lookup in new.trained_tables.items():
        tables[name] = np.zeros((lookup.rows, lookup.dim), np.float32)
        if name not in old.lookup_tables:
            continue
        old_lookup = old.lookup_tables[name]
        new_by_column = lookup.split(tables[name])
        for key, old_table in old_lookup.split(member.lookup_tables[name]).items():
            table, unknown = new_by_column[key], old_table[1]
            table[:] = unknown
            table[: len(old_table)] = old_table
            old_column, _ = old_lookup.spans[key]
            if getattr(old_column.source, "blank", 0) == 1:  # missing values used to count as unknown
                table[0] = unknown
    return InitialWeights(lambda sample, rng: map_params(np.array, member.params), tables, pretrained=True)


def _weighted_outputs(trained: TrainedMembers) -> np.ndarray:
    assert trained.held_out is not None
    return trained.held_out.outputs * sum(member.weight for member in trained.members)
