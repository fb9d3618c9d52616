"""The plan of the automatic ensemble: try recipes on validation rows, then train the best mixture on all rows."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby

import numpy as np
from threadpoolctl import threadpool_limits

from broadloom.arrays import Params
from broadloom.columns import Blocks
from broadloom.columns.categorical import Bucketized
from broadloom.columns.statistics import Combination, Statistic
from broadloom.errors import BroadloomError
from broadloom.models import Design
from broadloom.models.auto import Auto, RampNetwork
from broadloom.optimizers import Optimizer, OwnOptimizer
from broadloom.predictor import Member
from broadloom.tables import LABEL
from broadloom.training import loop
from broadloom.training.blending import Blender
from broadloom.training.jobs import Course, Job, Result
from broadloom.training.muon import muon
from broadloom.training.plans import Outcome, plan, train_alike
from broadloom.training.recipes import EFFORTS, SHORT, Recipe, Round, batch_for
from broadloom.training.session import Session
from broadloom.training.statistics import Tables

_BY_HAND = "optimizer learning_rate weight_decay l1 l2 patience schedule wide_optimizer wide_learning_rate".split()  # noqa: SIM905
"""Options that say how to train, and so take the place of the recipes."""
_WARMUP, _CHECKS = 0.15, 8
_TRIAL_TIME = 0.35
"""The share of the remaining time that a round of trials may take."""
_COMPILING_SECONDS = 1.5
_LARGE = 200_000


@dataclass(frozen=True)
class Trial:
    """A recipe, trained once for each validation fold."""

    recipe: Recipe
    results: Sequence[Result]
    answers: np.ndarray
    loss: float

    @property
    def complete(self) -> bool:
        return all(result.steps >= self.recipe.steps for result in self.results)


@plan.register
def _plan(auto: Auto, design: Design, session: Session) -> Outcome:
    assert isinstance(design.network, RampNetwork)
    ensemble = _Ensemble(auto, design.network, session)
    by_hand = any(getattr(session.options, name) is not None for name in _BY_HAND)
    with threadpool_limits(1, "blas"):  # the cores are the members'
        outcome = ensemble.by_hand() if by_hand else ensemble.train()
    return replace(outcome, choices={**_features(session, design.network), **outcome.choices})


class _Ensemble:
    def __init__(self, auto: Auto, network: RampNetwork, session: Session) -> None:
        self.auto, self.network, self.session, self.effort = auto, network, session, EFFORTS[auto.effort]
        self.tables, self.seeds, self.epochs = Tables(session), count(), session.options.epochs
        self.batch = session.options.batch_size or batch_for(session.rows)
        wanted = math.ceil(self.effort.valid_rows * session.split.folds / session.rows)
        folds = map(session.split.valid_fold, range(1 if self.epochs else min(wanted, self.effort.folds)))
        rows = {fold: session.validation(fold) for fold in folds}
        self.rows = {fold: some for fold, some in rows.items() if some is not None}
        if len(self.rows) > 1:
            description = session.split.description.replace("1 ", f"{len(self.rows)} ", 1).replace("row in", "rows in")
            session.split = replace(session.split, description=description)
        self.inputs = [column for column, _ in session.packer.encoder.inputs_of("deep")]
        self.size = self.effort.members if session.rows < _LARGE else self.effort.members // 4 * 2

    def by_hand(self) -> Outcome:
        tables = self.tables.without(self.session.split.valid_fold())
        start = Job(Course(), {}, init=self._init(self.network, SHORT), tables=tables)
        if self.auto.dropout:
            start = replace(start, knobs={"dropout": self.auto.dropout})
        outcome, shared = train_alike(self.session, self.network, [start] * 2), self.tables.for_prediction()
        members = [
            replace(m, params=RampNetwork.folded(m.params), tables={**m.tables, **shared}) for m in outcome.members
        ]
        return replace(outcome, members=members)

    def train(self) -> Outcome:
        if not self.rows:
            recipes = [self._sized(recipe) for recipe in self.effort.rounds[0].recipes]
            trained = self._train_on_all(recipes)
            return self._outcome(
                {r: (1, trained[r]) for r in recipes if trained[r]},
                next(results[0] for results in trained.values() if results),
            )
        blender = Blender(self.session.scorer, np.concatenate(list(self.rows.values())))
        trials = self._try(blender)
        picks = blender.pick([trial.answers for trial in trials], self.size)
        chosen = {trials[i].recipe: (times, trials[i]) for i, times in picks.most_common()}
        recipes = list(Counter({recipe: times for recipe, (times, _) in chosen.items()}).elements())
        if not all(trial.complete for trial in trials):  # time is short, so two members get all that is left
            recipes = recipes[:1] * 2
        trained = {} if self.session.should_stop else self._train_on_all(recipes)
        finished = bool(trained) and not self.session.should_stop
        mixture = {}
        for recipe, (times, trial) in chosen.items():
            results = trained.get(recipe, []) if finished else []
            spare = not self.session.refits and trial.complete and 4 * times > self.size
            if results or not finished:
                mixture[recipe] = times, [*results, *(trial.results[:2] if spare or not finished else ())]
        answers = np.sum([times / self.size * trial.answers for times, trial in chosen.values()], axis=0)
        temperature = blender.temperature(answers)
        if temperature != 1:
            answers = answers ** (1 / temperature) / (answers ** (1 / temperature)).sum(axis=1, keepdims=True)
        outcome = self._outcome(mixture, next(iter(chosen.values()))[1].results[0])
        unit = self.session.packer.objective.in_user_units
        tried = {"recipes tried": [f"{t.recipe.name} (loss {unit(t.loss):.5g})" for t in trials]}
        return replace(
            outcome,
            held_out=[(np.concatenate(list(self.rows.values())), answers)],
            temperature=temperature,
            choices={
                **tried,
                **outcome.choices,
                **({"temperature": round(temperature, 3)} if temperature != 1 else {}),
            },
            refitted=finished and self.session.split.kind != "given",
        )

    def _try(self, blender: Blender) -> list[Trial]:
        """Rounds of ever longer recipes, for as long as they promise to pay."""
        session, (first, *later) = self.session, self.effort.rounds
        trials = self._trials(first, blender)
        if not trials:
            raise BroadloomError("Training diverged: the loss grew without bound. Check the target for wild values.")
        newest = len(trials) - 1
        for round_ in () if self.epochs else later:
            losses = [trial.loss for trial in trials]
            # A resumed run must repeat its rounds, so with checkpoints the clock only hurries them.
            hurried = self._trial_seconds() < _COMPILING_SECONDS and not session.options.checkpoint_dir
            able = not hurried and not session.should_stop and all(trial.complete for trial in trials)
            if not (able and 0 < newest < len(trials) and round_.is_due(losses[:newest], losses[newest:])):
                break
            newest = len(trials)
            trials += self._trials(round_, blender)
        return trials

    def _trials(self, round_: Round, blender: Blender) -> list[Trial]:
        """Without those that diverged."""
        recipes, trials = [self._sized(recipe) for recipe in round_.recipes], []
        results = iter(self._run([(r, fold) for r in recipes for fold in self.rows], self._trial_seconds()))
        for recipe in recipes:
            own = [next(results) for _ in self.rows]
            if all(result.params for result in own):
                answers = self.session.packer.objective.answer(np.concatenate([result.logits for result in own]))
                trials.append(Trial(recipe, own, answers, blender.loss(answers)))
        return trials

    def _trial_seconds(self) -> float:
        return (self.session.deadline - time.time()) * _TRIAL_TIME

    def _train_on_all(self, recipes: Sequence[Recipe]) -> dict[Recipe, list[Result]]:
        trained: dict[Recipe, list[Result]] = {recipe: [] for recipe in recipes}
        ordered = sorted(recipes, key=lambda recipe: (recipe.hidden, -recipe.steps))
        groups = [list(group) for _, group in groupby(ordered, lambda recipe: recipe.hidden)]
        for done, group in enumerate(groups):
            seconds = (self.session.deadline - time.time()) / (len(groups) - done)
            if not self.session.should_stop:
                for recipe, result in zip(group, self._run([(r, None) for r in group], seconds), strict=True):
                    trained[recipe] += [result] if result.params else []
        return trained

    def _sized(self, recipe: Recipe) -> Recipe:
        recipe = recipe.sized(self.session.rows, self.batch)
        if self.epochs:
            recipe = recipe.lasting(self.epochs * math.ceil(self.session.rows / self.batch))
        dropout = recipe.dropout if self.auto.dropout is None else self.auto.dropout
        return replace(recipe, dropout=dropout, hidden=tuple(self.auto.hidden or recipe.hidden))

    def _run(self, wanted: Sequence[tuple[Recipe, int | None]], seconds: float) -> list[Result]:
        jobs, network = [], replace(self.network, hidden=wanted[0][0].hidden)
        for recipe, fold in wanted:
            watched = fold == next(iter(self.rows), None)
            every = 1 if self.epochs else math.ceil(self._epochs(recipe) / _CHECKS)
            course = Course(
                self.epochs or 1,
                None if self.epochs else recipe.steps,
                "linear",
                _WARMUP,
                check_every=every if watched else 2**30,
                forget_rare=True,
                keeps_last=True,
            )
            settings = {name: getattr(recipe, name) for name in ("learning_rate", "decay", "scale_decay")}
            optimizers = {"deep": OwnOptimizer(muon, settings), "embeddings": Optimizer("adam", recipe.learning_rate)}
            knobs, tables = {"dropout": recipe.dropout}, self.tables.without(fold)
            jobs.append(Job(course, optimizers, fold, next(self.seeds), knobs, self._init(network, recipe), tables))  # type: ignore[arg-type]
        return loop.run(self.session, network, jobs, self.batch, time.time() + seconds)

    def _init(self, network: RampNetwork, recipe: Recipe) -> Callable[[Blocks, np.random.Generator], Params]:
        objective, (ramps, categories, crosses), bounds = self.session.packer.objective, recipe.emphasis, None
        if objective.task == "regression" and objective.loss not in ("poisson", "custom"):
            bounds = objective.scale(np.array(self.session.summary.ranges[LABEL])).clip(-1e30, 1e30)
        emphasis = [ramps] * sum(network.ramps)
        for column in self.inputs:
            found = isinstance(column, Statistic) and isinstance(column.source, Bucketized | Combination)
            emphasis.append(crosses if found else categories if isinstance(column, Statistic) else 1.0)
        return lambda sample, rng: network.init(sample, objective, rng, np.array(emphasis), bounds)

    def _epochs(self, recipe: Recipe) -> float:
        return recipe.steps / math.ceil(self.session.rows / self.batch)

    def _outcome(self, mixture: dict[Recipe, tuple[int, list[Result]]], shown: Result) -> Outcome:
        """`mixture` has each recipe's part of the whole, and its members."""
        total, shared, members, lines = (
            sum(times for times, _ in mixture.values()),
            self.tables.for_prediction(),
            [],
            [],
        )
        for recipe, (times, results) in mixture.items():
            network, weight = replace(self.network, hidden=recipe.hidden), times / total / len(results)
            members += [Member(network, network.folded(r.params), r.tables | shared, weight) for r in results]
            epochs = results[0].steps / math.ceil(self.session.rows / self.batch)
            layers = "-".join(map(str, recipe.hidden))
            lines.append(
                f"{len(results)} {recipe.name} ({layers} units, {epochs:.3g} epochs, weight {times / total:.0%})"
            )
        optimizers = {"deep": {"name": "muon", "learning_rate": next(iter(mixture)).learning_rate}}
        return Outcome(members, shown.history, shown.epoch, self.batch, optimizers, [], choices={"members": lines})


def _features(session: Session, network: RampNetwork) -> dict[str, str | list[str]]:
    encoder = session.packer.encoder
    sources = [column.source for column in encoder.deep if isinstance(column, Statistic)]
    found: dict[str, str | list[str]] = {
        "inputs": f"{len(encoder.inputs_of('deep')) + sum(network.ramps):,}",
        "target statistics": [source.label for source in sources if len(source.cells()) == 1],
        "crosses": [source.label for source in sources if len(source.cells()) > 1],
        "target": "effects multiply (a skewed amount)" if network.multiplies else "",
    }
    return {name: value for name, value in found.items() if value}
