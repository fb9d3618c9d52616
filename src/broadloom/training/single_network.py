"""Training one network as the options say: the learner of the linear, deep, wide-and-deep and custom models."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from broadloom.architectures import Architecture, Design, Network
from broadloom.columns import Column, DatasetStats
from broadloom.errors import BroadloomError, DivergedError
from broadloom.optimizers.defaults import choose_optimizers
from broadloom.optimizers.settings import Optimizer
from broadloom.options import Options
from broadloom.prediction.members import Member
from broadloom.tasks import Task
from broadloom.training import memory
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.early_stopping import SOUND_STEPS, default_patience
from broadloom.training.learner import Learner, TrainedMembers
from broadloom.training.loop import train_members
from broadloom.training.member import InitialWeights, MemberResult, MemberSpec, Schedule

_STEPS_PER_EPOCH = 128
"""The default batch gives about this many, so that a small table still has enough steps."""
_USUAL_BATCH = 256
"""Larger batches are no quicker for each row on a CPU, and need more epochs."""
_LARGE_TABLE_ROWS = 1_000_000
_LARGE_TABLE_BATCH = 1024
"""A table of more rows has steps to spare, and less noisy ones end better."""
_FEWEST_EPOCHS = 10
_UNVALIDATED_STEPS = 1000
"""Without early stopping, training lasts for both. With it, it may last at least so many epochs."""
_MOST_STEPS = 200_000
_MOST_EPOCHS = 1000
"""Beyond that, these bound a run whose validation loss never stops falling."""


class SingleNetworkLearner(Learner):
    def __init__(self, architecture: Architecture, options: Options) -> None:
        super().__init__(options)
        self._architecture = architecture

    @property
    def name(self) -> str:
        return self._architecture.name

    @property
    def declared_columns(self) -> tuple[Column, ...]:
        return self._architecture.declared

    @property
    def chooses_columns(self) -> bool:
        return self._architecture.chooses

    @property
    def holds_code(self) -> bool:
        return self._architecture.holds_code

    def design(self, stats: DatasetStats, task: Task, seconds_left: float) -> Design:
        return self._architecture.design(stats, task)

    def fit_members(self, network: Network, data: TrainingData, control: RunControl) -> TrainedMembers:
        return fit_replicas(network, [InitialWeights()], self.options, data, control)


def fit_replicas(
    network: Network,
    starts: Sequence[InitialWeights],
    options: Options,
    data: TrainingData,
    control: RunControl,
    *,
    member_weights: Sequence[float] | None = None,
    rate_factor: float = 1.0,
    hyperparameters: Mapping[str, float] | None = None,
) -> TrainedMembers:
    """Train members that differ only in where they start, with the optimizer and the schedule of the options.

    If the model is to learn from the validation rows too, each member gets a follower that trains on all rows beside it
    and stops where it does. The followers are then the model, and the members give its scores.

    Args:
        network: What they all are.
        starts: One for each member.
        options: What the user chose.
        data: The rows.
        control: What may end the run.
        member_weights: Their weights in the model. By default they are equal.
        rate_factor: Multiplies the default learning rates.
        hyperparameters: As in `MemberSpec`.
    """
    member_weights = member_weights or [1 / len(starts)] * len(starts)
    batch_size = choose_batch_size(options, data, control)
    optimizers = choose_optimizers(
        options, batch_size, has_deep=bool(data.encoder.deep), has_wide=bool(data.encoder.wide), rate_factor=rate_factor
    )
    storable = {part: optimizer for part, optimizer in optimizers.items() if isinstance(optimizer, Optimizer)}
    uses_optax = len(storable) < len(optimizers)
    optimizers |= control.checkpoint.decide("optimizers", lambda: storable)
    schedule = control.checkpoint.decide("course", lambda: _choose_schedule(options, data, batch_size, uses_optax))

    valid_fold = data.split.valid_fold()
    leaders = [
        MemberSpec(schedule, optimizers, start, valid_fold, seed=index, hyperparameters=hyperparameters or {})
        for index, start in enumerate(starts)
    ]
    refits = data.refits and not control.scoring_only
    followers = [replace(spec, valid_fold=None, follows=index) for index, spec in enumerate(leaders)] if refits else []
    results = train_members(network, leaders + followers, batch_size, data, control)
    if not all(result.params for result in results):
        raise DivergedError
    validated = results[: len(leaders)]
    saved = results[len(leaders) :] or validated

    held_out = None
    valid_rows = data.validation_rows(valid_fold)
    if valid_rows is not None:
        outputs = [data.task.outputs(result.logits) for result in validated]
        held_out = data.held_out(valid_rows, np.average(outputs, axis=0, weights=member_weights))
    return TrainedMembers(
        members=[_member(network, *each) for each in zip(starts, saved, member_weights, strict=True)],
        history=validated[0].history,
        epoch=saved[0].epoch,
        batch_size=batch_size,
        optimizers={part: optimizer.describe() for part, optimizer in optimizers.items()},
        held_out=held_out,
        refitted=refits,
    )


def choose_batch_size(options: Options, data: TrainingData, control: RunControl) -> int:
    rows = data.distinct_rows
    largest = _USUAL_BATCH if rows <= _LARGE_TABLE_ROWS else _LARGE_TABLE_BATCH
    largest = min(largest, memory.largest_batch(data.memory, data.task.n_outputs))
    power_of_two = 2 ** round(math.log2(rows / _STEPS_PER_EPOCH))
    default = int(np.clip(power_of_two, memory.SMALLEST_BATCH, largest))
    return control.checkpoint.decide("batch", lambda: options.batch_size or default)


def _member(network: Network, start: InitialWeights, result: MemberResult, weight: float) -> Member:
    """Of each fixed table (ids, folds + 1, dim) it keeps the last slice, the one for rows that training never met."""
    fixed = {name: np.ascontiguousarray(table[:, -1]) for name, table in start.lookup_tables.items() if table.ndim == 3}
    return Member(network, result.params, result.lookup_tables | fixed, weight)


def _choose_schedule(options: Options, data: TrainingData, batch_size: int, uses_optax: bool) -> Schedule:
    stops_early = data.split.validation != "none" and options.epochs is None
    shape = options.schedule or _default_shape(stops_early, uses_optax)
    if uses_optax and shape != "constant":
        raise BroadloomError("`schedule` does not apply to an Optax optimizer. Give that a schedule of its own.")
    if not stops_early and (options.patience or shape == "plateau"):
        refused = "`patience`" if options.patience else "The plateau schedule"
        raise BroadloomError(f"{refused} needs early stopping, so validation rows and no `epochs`. Drop one of them.")

    steps_per_epoch = math.ceil(data.rows / batch_size)
    if stops_early:
        epochs = min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, _MOST_STEPS // steps_per_epoch))
        patience = options.patience or default_patience(steps_per_epoch)
    else:
        epochs = options.epochs or max(_FEWEST_EPOCHS, math.ceil(_UNVALIDATED_STEPS / steps_per_epoch))
        patience = None
    # If the latest period is unlike the rest, its loss is least too early.
    least_steps = SOUND_STEPS if data.by_time else 0
    return Schedule(epochs, shape=shape, patience=patience, forgets_rare_ids=True, least_steps=least_steps)


def _default_shape(stops_early: bool, uses_optax: bool) -> str:
    if uses_optax:
        return "constant"
    return "plateau" if stops_early else "cosine"
