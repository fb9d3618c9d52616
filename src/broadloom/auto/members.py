"""Turning presets into trained members."""

import math
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from broadloom.architectures import Network
from broadloom.arrays import Params
from broadloom.auto import scaling
from broadloom.auto.architecture import Auto
from broadloom.auto.config import SCALING
from broadloom.auto.kinds import KINDS, MemberKind
from broadloom.auto.presets import DEFAULT_KIND, Preset
from broadloom.auto.time_budget import TimeBudget, Work
from broadloom.optimizers.settings import Optimizer
from broadloom.options import Options
from broadloom.prediction.members import Member
from broadloom.training import loop, memory
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.fixed_tables import FixedTables
from broadloom.training.member import InitialWeights, MemberResult, MemberSpec, Schedule

_ONLY_AT_THE_END = 2**30
"""As `Schedule.check_every`."""


class MemberRequest(NamedTuple):
    """One member to train."""

    preset: Preset
    """As `MemberFactory.scaled` gives it."""
    valid_fold: int | None = None
    """With None, it trains on all rows."""


class MemberFactory:
    """Trains the members of one run, whatever their kind.

    Args:
        auto: The user's settings of the model.
        designed: The network of the run's `Design`.
        options: The run's other options.
        data: The rows.
        control: What may end the run.
    """

    def __init__(
        self, auto: Auto, designed: Network, options: Options, data: TrainingData, control: RunControl
    ) -> None:
        self._auto = auto
        self._options = options
        self._data = data
        self._control = control
        self._kinds = {name: kind(designed, data) for name, kind in KINDS.items()}
        self._n_trained: Counter[MemberRequest] = Counter()

        largest_batch = memory.largest_batch(data.memory, data.task.n_outputs)
        default_batch = min(scaling.default_batch_size(data.distinct_rows), largest_batch)
        self.batch_size = control.checkpoint.decide("batch", lambda: options.batch_size or default_batch)
        self.steps_per_epoch = math.ceil(data.rows / self.batch_size)
        self.n_inputs = self._kinds[DEFAULT_KIND].n_inputs
        self.fixed_tables = FixedTables(data)
        self.budget = TimeBudget(control, self.n_inputs)

    def kind(self, preset: Preset) -> MemberKind:
        return self._kinds[preset.kind]

    def network(self, preset: Preset) -> Network:
        return self.kind(preset).network(preset)

    def scaled(self, preset: Preset) -> Preset:
        """The preset for this table, and with what the options fix."""
        preset = scaling.scaled_to_table(preset, self._data.distinct_rows, self._data.rows, self.batch_size)
        if self._options.epochs:
            preset = scaling.stretched(preset, self._options.epochs * self.steps_per_epoch)
        dropout = preset.dropout if self._auto.dropout is None else self._auto.dropout
        return replace(preset, dropout=dropout, hidden=tuple(self._auto.hidden or preset.hidden))

    def n_weights(self, preset: Preset) -> int:
        """About how many weights a member trains, its lookup tables included."""
        in_tables = sum(lookup.rows * lookup.dim for lookup in self._data.encoder.trained_tables.values())
        return self.kind(preset).n_weights(preset) + in_tables

    def work(self, presets: Iterable[Preset]) -> list[Work]:
        """What it takes to train a member of each preset."""
        return [Work(self.network(preset), preset.steps * self._step_cost(preset)) for preset in presets]

    def initial_weights(self, preset: Preset, valid_fold: int | None) -> InitialWeights:
        initializer = self.kind(preset).initializer(preset, valid_fold)
        return InitialWeights(initializer, self.fixed_tables.without(valid_fold))

    def train(
        self, requests: Sequence[MemberRequest], time_fraction: float = 1.0, checkpointed: bool = True
    ) -> list[MemberResult]:
        """A result for each request. Neighbouring requests with equal networks train side by side.

        Args:
            requests: What to train.
            time_fraction: How much of the remaining time they may take together.
            checkpointed: False for members that only a time limit calls for: a resumed run may have another limit.
        """
        control = self._control if checkpointed else self._control.without_checkpoint()
        start = time.time()
        seconds = time_fraction * (control.time_limit.deadline - start)
        results: list[MemberResult] = []
        for network, neighbours in groupby(requests, lambda request: self.network(request.preset)):
            alike = list(neighbours)
            deadline = start + seconds * (len(results) + len(alike)) / len(requests)
            results += self._train_alike(network, alike, control, deadline)
        return results

    def saved_member(self, preset: Preset, params: Params, lookup_tables: Params, weight: float) -> Member:
        """A member as a model holds it, from its trained parameters and lookup tables."""
        tables = lookup_tables | self.fixed_tables.for_prediction
        return Member(self.network(preset), self.kind(preset).saved_params(params), tables, weight)

    def _train_alike(
        self, network: Network, requests: Sequence[MemberRequest], control: RunControl, deadline: float
    ) -> list[MemberResult]:
        start = time.time()
        is_replayed = control.checkpoint.will_replay
        specs = [self._spec(request) for request in requests]
        results = loop.train_members(network, specs, self.batch_size, self._data, control, deadline)
        if not is_replayed:
            multiplications = sum(result.steps for result in results) * self._step_cost(requests[0].preset)
            self.budget.record(Work(network, multiplications), seconds=time.time() - start)
        return results

    def _spec(self, request: MemberRequest) -> MemberSpec:
        preset, valid_fold = request
        self._n_trained[request] += 1
        return MemberSpec(
            self._schedule(preset, valid_fold),
            {"deep": self.kind(preset).optimizer(preset), "embeddings": Optimizer("adam", preset.learning_rate)},
            start=self.initial_weights(preset, valid_fold),
            valid_fold=valid_fold,
            seed=zlib.crc32(f"{preset.seed_key} {valid_fold} {self._n_trained[request]}".encode()),
            hyperparameters={"dropout": preset.dropout},
        )

    def _schedule(self, preset: Preset, valid_fold: int | None) -> Schedule:
        """No member stops early. Only those of the first validation fold keep a history."""
        epochs = self._options.epochs
        is_timing_probe = preset.steps == 1
        is_shown = valid_fold == self._data.split.valid_fold() and not is_timing_probe
        if not is_shown:
            check_every = _ONLY_AT_THE_END
        elif epochs:
            check_every = 1
        else:
            check_every = math.ceil(preset.steps / self.steps_per_epoch / SCALING.history_points)
        return Schedule(
            epochs=epochs or 1,
            steps=None if epochs and not is_timing_probe else preset.steps,
            shape="linear",
            warmup=SCALING.warmup,
            check_every=check_every,
            keeps_last=True,
            forgets_rare_ids=True,
            shown=is_shown,
        )

    def _step_cost(self, preset: Preset) -> int:
        return self.kind(preset).step_cost(preset, self.batch_size)
