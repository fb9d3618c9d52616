"""Warm starts: carrying a trained model on with new rows."""

import math
import os
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from broadloom.arrays import Array, Params, map_params
from broadloom.auto.members import label_bounds
from broadloom.columns import DatasetStats, Encoder
from broadloom.errors import BroadloomError
from broadloom.models import Architecture, Design
from broadloom.models.wide_deep import with_wide
from broadloom.objective import Objective
from broadloom.optimizers.settings import Optimizer
from broadloom.options import FIELDS, Options
from broadloom.prediction.predictor import Member
from broadloom.tables import Schema
from broadloom.trained import Trained
from broadloom.training import loop
from broadloom.training.fixed_tables import Tables
from broadloom.training.jobs import Course, Job
from broadloom.training.plans import Outcome, batch_for, plan, train_alike
from broadloom.training.session import Session

_OF_THE_MODEL = ("target", "task", "categorical", "ignore", "class_names", "positive_class")
_OF_THE_LOSS = ("loss", "huber_delta", "quantile", "class_weights")
_CALM = 0.3
"""What the default learning rates are multiplied by, for weights that are already good."""
_CATCH_UP_STEPS, _CATCH_UP_RATE = 300, 0.2


@dataclass(frozen=True)
class WarmStart(Architecture):
    previous: Trained
    holds_code = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.previous.record.model

    @classmethod
    def of(cls, options: Options) -> tuple["WarmStart", Options]:
        """The model to carry on, and the options with what it was trained with filled in."""
        if not isinstance(given := options.warm_start, Trained | str | os.PathLike):
            raise BroadloomError(f"warm_start is {given!r:.60}. Give a model, or the path of its file.")
        previous = given if isinstance(given, Trained) else Trained.load(given)
        before = {"task": previous.task, "target": previous.target.name, "model": previous.record.model}
        before |= previous.record.options
        for name, value in options.plain().items():
            shapes_model = name in _OF_THE_MODEL or FIELDS[name].metadata["group"] == "model"
            if shapes_model and str(value).lower() != str(before.get(name)).lower():
                raise BroadloomError(
                    f"A warm start keeps its model's {name} ({before.get(name, 'the default')}), so it cannot be "
                    f"{value}. Drop the option, or train a new model."
                )
        kept: dict[str, Any] = {n: before.get(n) for n in _OF_THE_LOSS if options.loss in (None, before.get("loss"))}
        kept |= {"threshold": previous.threshold, "target": previous.target.name, "min_count": before.get("min_count")}
        if previous.predictor.objective.loss == "custom" and options.loss is None:
            raise BroadloomError("That model was trained with a loss function of your own. Give it again as `loss`.")
        return cls(previous), replace(options, **{n: v for n, v in kept.items() if getattr(options, n) is None})

    def feature_keys(self, schema: Schema) -> list[str]:
        return [field.key for field in self.previous.schema.fields]

    def design(self, stats: DatasetStats, objective: Objective) -> Design:
        return Design(self.previous.predictor.members[0].network)

    def objective(self, stats: DatasetStats, options: Options) -> Objective:
        old, new = self.previous.predictor.objective, super().objective(stats, options)
        if (old.loss == "poisson") != (new.loss == "poisson"):
            raise BroadloomError("A warm start cannot change to or from the Poisson loss. Keep the model's loss.")
        return replace(new, center=old.center, spread=old.spread)

    def encoder(self, design: Design, stats: DatasetStats, objective: Objective) -> Encoder:
        return self.previous.predictor.encoder.extend(stats, objective.outputs)


@plan.register
def _plan(warm: WarmStart, design: Design, session: Session) -> Outcome:
    old, encoder = warm.previous.predictor, session.row_encoder.encoder
    grown = any(
        name not in old.encoder.lookup_tables or g.rows > old.encoder.lookup_tables[name].rows
        for name, g in encoder.lookup_tables.items()
    )
    # The earlier statistics may hold these very rows' labels, so training only sees those of the new rows.
    statistics, bounds = Tables(session), label_bounds(session)
    in_training = statistics.without(session.split.valid_fold())
    outcomes: list[tuple[Outcome, list[Member]]] = []
    for network, group in groupby(old.members, lambda member: member.network):
        members = list(group)
        network = with_wide(network) if encoder.wide else network
        if bounds is not None:
            members = [replace(member, params=network.widened(member.params, bounds)) for member in members]
        starts = [_start(member, old.encoder, encoder, in_training) for member in members]
        if grown:
            starts = _caught_up(session, network, starts)
        outcomes.append((train_alike(session, network, starts, _CALM, [m.weight for m in members]), members))
    first, members = outcomes[0][0], [member for outcome, _ in outcomes for member in outcome.members]
    fixed = statistics.merged_with(old.members[0].lookup_tables, warm.previous.record.rows)
    held_out = [
        (rows, np.sum([o.held_out[0][1] * sum(m.weight for m in some) for o, some in outcomes], axis=0))
        for rows, _ in first.held_out
    ]
    members = [replace(member, lookup_tables={**member.lookup_tables, **fixed}) for member in members]
    return replace(
        first,
        members=members,
        held_out=held_out,
        prior_weight=old.prior_weight,
        choices={"started from": "an earlier model"},
    )


def _start(member: Member, old: Encoder, new: Encoder, fixed: dict[str, Array]) -> Job:
    """A job that begins with the member's weights: every new id starts as a copy of the unknown one."""
    tables = dict(fixed)
    for name, group in new.lookup_tables.items():
        if group.role == "fixed":
            continue
        tables[name] = np.zeros((group.rows, group.dim), np.float32)
        before = old.lookup_tables[name].split(member.lookup_tables[name]) if name in old.lookup_tables else {}
        for key, table in group.split(tables[name]).items():
            if key in before:
                table[:], table[: len(before[key])] = before[key][1], before[key]
                if getattr(old.lookup_tables[name].spans[key][0].source, "blank", 0) == 1:
                    table[0] = table[1]
    return _from(member.params, tables)


def _from(params: Params, tables: dict[str, Array]) -> Job:
    return Job(Course(), {}, init=lambda blocks, rng: map_params(np.array, params), tables=tables, trains_unknown=False)


def _caught_up(session: Session, network: Any, starts: list[Job]) -> list[Job]:
    """Train the tables alone first. Otherwise the network would bend towards the new ids, and away from absent ones."""
    batch = batch_for(session)
    optimizers = dict.fromkeys(("deep", "wide"), Optimizer("adagrad", _CATCH_UP_RATE, initial_accumulator=1 / batch**2))
    steps_per_epoch = math.ceil(session.rows / batch)
    course = Course(steps=max(_CATCH_UP_STEPS, steps_per_epoch // 4), check_every=math.ceil(50 / steps_per_epoch))
    valid = session.split.valid_fold()
    jobs = [replace(start, course=course, optimizers=optimizers, valid=valid, tables_only=True) for start in starts]
    return [
        replace(start, tables={**start.tables, **result.tables})
        for start, result in zip(starts, loop.run(session, network, jobs, batch), strict=True)
    ]
