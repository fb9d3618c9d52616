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
from broadloom.columns import Blocks
from broadloom.columns.categorical import Bucketized
from broadloom.columns.statistics import Combination, Signals, Statistic
from broadloom.models.auto import Auto, RampNetwork
from broadloom.optimizers import Optimizer, OwnOptimizer
from broadloom.predictor import Member
from broadloom.tables import LABEL
from broadloom.training import loop
from broadloom.training.ensemble.muon import muon
from broadloom.training.ensemble.recipes import Recipe, batch_for
from broadloom.training.ensemble.statistics import Tables
from broadloom.training.jobs import Course, Job, Result
from broadloom.training.scoring import labels_and_weights
from broadloom.training.session import Session

_WARMUP, _CHECKS = 0.15, 8
_MANY_NUMBERS, _SIGNALS, _FAINT = 100, 12, 0.01

Order = tuple[Recipe, int | None]
"""A recipe, and the fold to validate it on."""


class Workshop:
    def __init__(self, auto: Auto, network: RampNetwork, session: Session) -> None:
        self._auto, self._network, self._session = auto, network, session
        self.batch = session.options.batch_size or batch_for(session.rows)
        self.steps_per_epoch = math.ceil(session.rows / self.batch)
        self._inputs = [column for column, _ in session.packer.encoder.inputs_of("deep")]
        self.width = len(self._inputs) + sum(network.ramps)
        self.tables = Tables(session)
        self._made: Counter[Order] = Counter()
        self._compiled: dict[tuple[int, ...], float] = {}
        self._pace = 0.0

    def sized(self, recipe: Recipe) -> Recipe:
        """For this table, and with what the options fix."""
        recipe = recipe.sized(self._session.rows, self.batch)
        if epochs := self._session.options.epochs:
            recipe = recipe.lasting(epochs * self.steps_per_epoch)
        dropout = recipe.dropout if self._auto.dropout is None else self._auto.dropout
        return replace(recipe, dropout=dropout, hidden=tuple(self._auto.hidden or recipe.hidden))

    def train(self, orders: Sequence[Order], share: float = 1.0) -> list[Result]:
        """Members of one shape, side by side, within a share of the time that is left."""
        session, start, hidden = self._session, time.time(), orders[0][0].hidden
        jobs = [self._job(recipe, fold) for recipe, fold in orders]
        deadline = start + share * (session.deadline - start)
        results = loop.run(session, replace(self._network, hidden=hidden), jobs, self.batch, deadline)
        if hidden in self._compiled:
            work = sum(result.steps for result in results) * self._size(hidden)
            self._pace = (time.time() - start) / max(work, 1)
        self._compiled.setdefault(hidden, time.time() - start)
        return results

    def has_time_for(self, recipes: Sequence[Recipe]) -> bool:
        """By the pace so far. A resumed run must repeat its rounds, so with checkpoints the clock only hurries them."""
        work = sum(recipe.steps * self._size(recipe.hidden) for recipe in recipes)
        new_shapes = {recipe.hidden for recipe in recipes} - self._compiled.keys()
        seconds = work * self._pace + len(new_shapes) * min(self._compiled.values(), default=0)
        return bool(self._session.options.checkpoint_dir) or time.time() + seconds < self._session.deadline

    def member(self, recipe: Recipe, result: Result, weight: float) -> Member:
        network = replace(self._network, hidden=recipe.hidden)
        return Member(network, network.folded(result.params), result.tables | self.tables.for_prediction, weight)

    def init(self, recipe: Recipe, fold: int | None) -> Callable[[Blocks, np.random.Generator], Params]:
        network, objective, bounds = replace(self._network, hidden=recipe.hidden), self._session.packer.objective, None
        if objective.task == "regression" and objective.loss not in ("poisson", "custom"):
            bounds = objective.scale(np.array(self._session.summary.ranges[LABEL])).clip(-1e30, 1e30)
        emphasis = np.ones(self.width)
        emphasis[: sum(network.ramps)] = recipe.emphasis.ramps
        for place, column in enumerate(self._inputs, sum(network.ramps)):
            if isinstance(column, Statistic):
                found = isinstance(column.source, Bucketized | Combination) and not column.relative
                emphasis[place] = (
                    0 if column.spare else recipe.emphasis.crosses if found else recipe.emphasis.categories
                )
        if recipe.emphasis.screened and len(network.ramps) > _MANY_NUMBERS:
            relevance = self._relevance(fold)
            factors = np.concatenate([np.repeat(relevance, network.ramps), relevance])
            emphasis[: len(factors)] *= factors
        return lambda sample, rng: network.init(sample, objective, rng, emphasis, bounds)

    def _relevance(self, fold: int | None) -> np.ndarray:
        """For each number, from near 0 to 1: how far its correlation with the target stands out from chance."""
        packer, rows = self._session.packer, self._session.seen(fold)
        x, (labels, weights) = packer.layout.unpack(rows)["numbers"], labels_and_weights(rows)
        x, labels = x[weights > 0], labels[weights > 0]
        y = Signals(() if packer.objective.task == "regression" else packer.objective.baseline, _SIGNALS).of(labels)
        x, y = ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9) for values in (x, y))
        squares = ((x.T @ y) ** 2).max(axis=1) / len(x)
        return (squares / (squares + 2 * np.log(x.shape[1]))) ** 2 + _FAINT

    def _job(self, recipe: Recipe, fold: int | None) -> Job:
        epochs, shown = self._session.options.epochs, fold == self._session.split.valid_fold() and recipe.steps > 1
        every = 1 if epochs else math.ceil(recipe.steps / self.steps_per_epoch / _CHECKS)
        course = Course(
            epochs=epochs or 1,
            steps=None if epochs and recipe.steps > 1 else recipe.steps,
            schedule="linear",
            warmup=_WARMUP,
            check_every=every if shown else 2**30,
            keeps_last=True,
            forget_rare=True,
            shown=shown,
        )
        settings = {name: getattr(recipe, name) for name in ("learning_rate", "decay", "scale_decay")}
        self._made[recipe, fold] += 1
        return Job(
            course,
            {"deep": OwnOptimizer(muon, settings), "embeddings": Optimizer("adam", recipe.learning_rate)},
            valid=fold,
            seed=zlib.crc32(f"{recipe.name} {fold} {self._made[recipe, fold]}".encode()),
            knobs={"dropout": recipe.dropout},
            init=self.init(recipe, fold),
            tables=self.tables.without(fold),
        )

    def _size(self, hidden: Sequence[int]) -> int:
        """What a step costs, in proportion. Muon's part grows with a layer's width once more."""
        widths = [self.width, *hidden]
        return sum(inputs * units * (self.batch + 4 * units) for inputs, units in pairwise(widths))
