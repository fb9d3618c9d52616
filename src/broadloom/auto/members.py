"""Turning the automatic ensemble's recipes into trained members."""

import math
import time
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from broadloom.arrays import Params
from broadloom.auto.architecture import Auto
from broadloom.auto.muon import muon
from broadloom.auto.network import PiecewiseLinearNetwork
from broadloom.auto.presets import Preset, batch_for
from broadloom.columns import Blocks
from broadloom.columns.categorical import Bucketized
from broadloom.columns.target_encoding import ExactCross, TargetEncoding
from broadloom.optimizers.settings import OptaxOptimizer, Optimizer
from broadloom.options import Options
from broadloom.prediction.members import Member
from broadloom.training import loop, memory
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.fixed_tables import FixedTables
from broadloom.training.member import InitialWeights, MemberResult, MemberSpec, Schedule

_WARMUP, _CHECKS = 0.15, 8
_MANY_NUMBERS, _SIGNALS, _FAINT = 100, 12, 0.01
_TELLING_COUNTS = 0.5
"""Where the logarithms of a statistic's counts deviate less, they mostly tell the folds apart. They stay that quiet."""
_WIDE_INPUTS = 2000
"""With this many inputs, setting members up and compiling take twice as long."""
_COMPILING_SECONDS, _PRODUCTS_PER_SECOND = 1.0, 2e10
"""A guess at the pace of two cores, until a round has shown it."""

Order = tuple[Preset, int | None]
"""A recipe, and the fold to validate it on."""


class MemberFactory:
    def __init__(
        self, auto: Auto, network: PiecewiseLinearNetwork, options: Options, data: TrainingData, control: RunControl
    ) -> None:
        self._auto, self._network, self._options, self._data, self._control = auto, network, options, data, control
        self._outputs = self._data.task.n_outputs
        usual = min(batch_for(self._data.distinct_rows), memory.largest_batch(data.memory, self._outputs))
        self.batch = self._control.checkpoint.decide("batch", lambda: self._options.batch_size or usual)
        self.steps_per_epoch = math.ceil(self._data.rows / self.batch)
        self._inputs = [column for column, _ in self._data.encoder.inputs_of("deep")]
        self.width = len(self._inputs) + sum(network.ramps)
        self.tables = FixedTables(data)
        self._made: Counter[Order] = Counter()
        self._compiled: dict[tuple[int, ...], float] = {}
        self._pace = 1 / _PRODUCTS_PER_SECOND

    def sized(self, preset: Preset) -> Preset:
        """For this table, and with what the options fix."""
        preset = preset.sized(self._data.distinct_rows, self.batch, self._data.rows)
        if epochs := self._options.epochs:
            preset = preset.lasting(epochs * self.steps_per_epoch)
        dropout = preset.dropout if self._auto.dropout is None else self._auto.dropout
        return replace(preset, dropout=dropout, hidden=tuple(self._auto.hidden or preset.hidden))

    def train(self, orders: Sequence[Order], share: float = 1.0, checkpointed: bool = True) -> list[MemberResult]:
        """Members of one shape, side by side, within a share of the time that is left.

        Rounds that only a time limit calls for are not `checkpointed`, for a resumed run may have another limit.
        """
        start, hidden = time.time(), orders[0][0].hidden
        control = self._control if checkpointed else self._control.without_checkpoint()
        replayed = control.checkpoint.will_replay
        jobs = [self._job(preset, fold) for preset, fold in orders]
        deadline = start + share * (self._control.time_limit.deadline - start)
        network = replace(self._network, hidden=hidden)
        results = loop.train_members(network, jobs, self.batch, self._data, control, deadline)
        if hidden in self._compiled and not replayed:
            work = sum(result.steps for result in results) * self._size(hidden)
            self._pace = (time.time() - start) / max(work, 1)
        if not replayed:
            self._compiled.setdefault(hidden, time.time() - start)
        return results

    def seconds_for(self, recipes: Sequence[Preset]) -> float:
        """About how long members of these recipes would take, by the pace so far."""
        work = sum(preset.steps * self._size(preset.hidden) for preset in recipes)
        new_shapes = {preset.hidden for preset in recipes} - self._compiled.keys()
        guess = _COMPILING_SECONDS * (1 + self.width / _WIDE_INPUTS)
        return work * self._pace + len(new_shapes) * min(self._compiled.values(), default=guess)

    def weights_of(self, preset: Preset) -> int:
        """About how many weights a member trains."""
        tables = self._data.encoder.lookup_tables.values()
        layers = sum(inputs * units for inputs, units in pairwise([self.width, *preset.hidden, self._outputs]))
        return layers + self.width * self._outputs + sum(g.rows * g.dim for g in tables if g.role != "fixed")

    def member(self, preset: Preset, result: MemberResult, weight: float) -> Member:
        network = replace(self._network, hidden=preset.hidden)
        return Member(network, network.folded(result.params), result.lookup_tables | self.tables.for_prediction, weight)

    def init(self, preset: Preset, fold: int | None) -> Callable[[Blocks, np.random.Generator], Params]:
        network, task = replace(self._network, hidden=preset.hidden), self._data.task
        bounds = self._data.task.logit_bounds(self._data.stats)
        emphasis = np.ones(self.width)
        emphasis[: sum(network.ramps)] = preset.emphasis.ramps
        for place, column in enumerate(self._inputs, sum(network.ramps)):
            if isinstance(column, TargetEncoding):
                found = isinstance(column.source, Bucketized | ExactCross) and not column.relative
                emphasis[place] = (
                    0 if column.is_padding else preset.emphasis.crosses if found else preset.emphasis.categories
                )
        if preset.emphasis.screened and len(network.ramps) > _MANY_NUMBERS:
            relevance = self._relevance(fold)
            factors = np.concatenate([np.repeat(relevance, network.ramps), relevance])
            emphasis[: len(factors)] *= factors

        def init(sample: Blocks, rng: np.random.Generator) -> Params:
            min_count = self._data.stats.min_count
            return network.init(sample, task, rng, emphasis * self._quiet_counts(sample), bounds, min_count)

        return init

    def _quiet_counts(self, sample: Blocks) -> np.ndarray:
        """A factor for each input, which is below 1 only for the counts of statistics that hardly vary."""
        factors = np.ones(self.width)
        for place, column in enumerate(self._inputs, sum(self._network.ramps)):
            is_last = place + 1 == self.width or self._inputs[place + 1 - self.width] is not column
            if is_last and isinstance(column, TargetEncoding) and not column.transform.by_time:
                factors[place] = min(1.0, sample.fixed[:, place - self.width].std() / _TELLING_COUNTS)
        return factors

    def _relevance(self, fold: int | None) -> np.ndarray:
        """For each number, from near 0 to 1: how far its correlation with the target stands out from chance."""
        data, rows = self._data, self._data.training_sample(fold)
        x = data.layout.unpack(rows)["numbers"]
        y = data.task.target_transform(_SIGNALS).signals(data.layout.labels(rows).squeezed)
        x, y = ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9) for values in (x, y))
        squares = ((x.T @ y) ** 2).max(axis=1) / len(x)
        return (squares / (squares + 2 * np.log(x.shape[1]))) ** 2 + _FAINT

    def _job(self, preset: Preset, fold: int | None) -> MemberSpec:
        epochs, shown = self._options.epochs, fold == self._data.split.valid_fold() and preset.steps > 1
        every = 1 if epochs else math.ceil(preset.steps / self.steps_per_epoch / _CHECKS)
        course = Schedule(
            epochs=epochs or 1,
            steps=None if epochs and preset.steps > 1 else preset.steps,
            shape="linear",
            warmup=_WARMUP,
            check_every=every if shown else 2**30,
            keeps_last=True,
            forgets_rare_ids=True,
            shown=shown,
        )
        settings = {name: getattr(preset, name) for name in ("learning_rate", "decay", "scale_decay")}
        self._made[preset, fold] += 1
        return MemberSpec(
            course,
            {"deep": OptaxOptimizer(muon, settings), "embeddings": Optimizer("adam", preset.learning_rate)},
            start=InitialWeights(self.init(preset, fold), self.tables.without(fold)),
            valid_fold=fold,
            seed=zlib.crc32(f"{preset.name} {fold} {self._made[preset, fold]}".encode()),
            hyperparameters={"dropout": preset.dropout},
        )

    def _size(self, hidden: Sequence[int]) -> int:
        """What a step costs, in proportion. Muon's part grows with a layer's width once more."""
        widths = [self.width, *hidden]
        hidden_layers = sum(inputs * units * (self.batch + 4 * units) for inputs, units in pairwise(widths))
        return hidden_layers + (self.width + widths[-1]) * self._outputs * self.batch
