"""The plan of the automatic ensemble: try recipes on validation rows, then train the best mixture on all rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from broadloom.columns.statistics import Statistic
from broadloom.errors import notice
from broadloom.models import Design
from broadloom.models.auto import Auto, RampNetwork
from broadloom.parallel import one_blas_thread
from broadloom.training.ensemble.blending import Blender
from broadloom.training.ensemble.members import Workshop
from broadloom.training.ensemble.recipes import CAREFUL, EFFORTS, SHORT, Recipe, affordable
from broadloom.training.jobs import Course, Job, Result
from broadloom.training.plans import Outcome, plan, train_alike
from broadloom.training.session import Session

_BY_HAND = ("optimizer", "learning_rate", "weight_decay", "l1", "l2", "patience", "schedule")
_FOR_WIDE = ("wide_optimizer", "wide_learning_rate")
"""These options say how to train, and so take the place of the recipes."""
_LARGE = 2_000_000
"""From this many rows, members hardly differ, and a few are enough."""
_MANY_INPUTS = 600
"""With more, trials are costly, and get fewer folds."""
_TRIAL_TIME = 0.6
"""The share of the remaining time that a round of trials may take."""


@dataclass(frozen=True)
class Trial:
    """A recipe, trained once for each validation fold."""

    recipe: Recipe
    results: Sequence[Result]
    answers: np.ndarray
    loss: float


@plan.register
def _plan(auto: Auto, design: Design, session: Session) -> Outcome:
    assert isinstance(design.network, RampNetwork)
    workshop = Workshop(auto, design.network, session)
    with one_blas_thread():
        if any(getattr(session.options, name) is not None for name in _BY_HAND + _FOR_WIDE):
            outcome = _by_hand(workshop, design.network, session)
        else:
            outcome = _Ensemble(auto, workshop, session).train()
    sources = [
        column.source for column in session.packer.encoder.deep if isinstance(column, Statistic) and not column.spare
    ]
    features = {
        "inputs": f"{workshop.width:,}",
        "target statistics": [source.label for source in sources if len(source.cells()) == 1],
        "crosses": list(dict.fromkeys(source.label for source in sources if len(source.cells()) > 1)),
        "target": "a skewed amount, so effects multiply" if design.network.multiplies else "",
    }
    choices = {name: value for name, value in {**features, **outcome.choices}.items() if value}
    doubt = 0.0 if session.packer.objective.task == "regression" else 1 / (session.rows + 1)
    return replace(outcome, choices=choices, doubt=doubt)


def _by_hand(workshop: Workshop, network: RampNetwork, session: Session) -> Outcome:
    recipe, fold = workshop.sized(replace(SHORT, dropout=0.0)), session.split.valid_fold()
    knobs = {"dropout": recipe.dropout} if recipe.dropout else {}
    start = Job(Course(), {}, knobs=knobs, init=workshop.init(recipe, fold), tables=workshop.tables.without(fold))
    outcome = train_alike(session, network, [start] * 2)
    members = [workshop.member(recipe, Result(m.params, dict(m.tables)), m.weight) for m in outcome.members]
    return replace(outcome, members=members)


class _Ensemble:
    def __init__(self, auto: Auto, workshop: Workshop, session: Session) -> None:
        self.workshop, self.session, self.effort = workshop, session, EFFORTS[auto.effort]
        self.size = self.effort.members if session.rows < _LARGE else max(2, self.effort.members // 4 * 2)
        self.finals: defaultdict[Recipe, list[Result]] = defaultdict(list)
        """The members that learnt from all rows."""
        wanted = math.ceil(self.effort.valid_rows * session.split.folds / session.rows)
        most = min(self.effort.folds, max(2, math.ceil(self.effort.folds * _MANY_INPUTS / workshop.width)))
        folds = map(session.split.valid_fold, range(1 if session.options.epochs else min(wanted, most)))
        self.rows = {fold: rows for fold in folds if (rows := session.validation(fold)) is not None}

    def train(self) -> Outcome:
        if not self.rows:
            recipes = [self.workshop.sized(recipe) for recipe in (CAREFUL, SHORT)]
            self._train_finals(recipes * (self.size // 2))
            mixture = {recipe: (1, results) for recipe, results in self.finals.items()}
            return self._outcome(mixture, next(iter(self.finals.values()))[0])
        session, rows = self.session, np.concatenate(list(self.rows.values()))
        blender = Blender(session.scorer, rows)
        trials = self._try(blender)
        picks = [trials[place] for place in blender.pick([trial.answers for trial in trials], self.size)]
        recipes = affordable([trial.recipe for trial in picks])
        while recipes and not self.workshop.has_time_for(recipes):
            recipes = recipes[:-2]
        self._train_finals(recipes)

        mixture, counts = {}, Counter(trial.recipe for trial in picks)
        for trial in (trial for trial in trials if trial.recipe in counts):
            # A member that the clock or a signal cut short is worse than a trial that ran to its end.
            finals = [result for result in self.finals[trial.recipe] if 2 * result.steps > trial.results[0].steps]
            mixture[trial.recipe] = counts[trial.recipe], finals
        if refitted := any(finals for _, finals in mixture.values()):
            mixture = {recipe: part for recipe, part in mixture.items() if part[1]}
        for trial in (trial for trial in trials if trial.recipe in mixture):
            if not refitted or (not session.refits and 4 * counts[trial.recipe] > self.size):
                mixture[trial.recipe][1].extend(trial.results[:2])

        temperature, answers = blender.calibrated(np.mean([trial.answers for trial in picks], axis=0))
        outcome, unit = self._outcome(mixture, picks[0].results[0]), session.packer.objective.in_user_units
        choices = {
            "recipes tried": [f"{trial.recipe.name} (loss {unit(trial.loss):.5g})" for trial in trials],
            **outcome.choices,
            "temperature": round(temperature, 3) if round(temperature, 3) != 1 else None,
        }
        session.split = session.split.several(len(self.rows))
        refitted &= session.split.kind != "given"
        return replace(outcome, held_out=[(rows, answers)], temperature=temperature, choices=choices, refitted=refitted)

    def _try(self, blender: Blender) -> list[Trial]:
        """Rounds of ever longer recipes, for as long as they promise to pay."""
        session, newest = self.session, 0
        trials: list[Trial] = []
        opening = self._open(blender) if session.options.time_limit else []
        for round_ in self.effort.rounds[: 1 if session.options.epochs else None]:
            recipes = [self.workshop.sized(recipe) for recipe in round_.recipes]
            losses = [math.sqrt(trial.loss) if session.loss == "mse" else trial.loss for trial in trials]
            # Long runs learn the quirks of each period, which one period of validation does not show.
            rule = replace(round_, gap=math.inf) if session.split.kind == "time" else round_
            if trials and not (0 < newest < len(trials) and rule.is_due(losses[:newest], losses[newest:])):
                break
            in_time = self.workshop.has_time_for(recipes * len(self.rows) + recipes[-1:] * 2)
            if (trials or opening) and (session.should_stop or not in_time):
                break
            results = self.workshop.train([(recipe, fold) for recipe in recipes for fold in self.rows], _TRIAL_TIME)
            new = self._trials(recipes, results, blender)
            newest, trials = len(trials) or len(new) - 1, trials + new
        return min(trials, opening, key=_best_loss) if session.should_stop else trials or opening

    def _open(self, blender: Blender) -> list[Trial]:
        """Under a time limit: a model to fall back on, which also shows how long the rest would take."""
        recipe = self.workshop.sized(SHORT)
        self.workshop.train([(replace(recipe, steps=1), None)] * (len(self.rows) + 1))  # to time compiling apart
        *results, final = self.workshop.train([(recipe, fold) for fold in (*self.rows, None)])
        self.finals[recipe] += [final] if final.params else []
        if 4 * final.steps < recipe.steps and not self.session.should_stop:
            notice(f"The time limit allowed {final.steps / recipe.steps:.0%} of the shortest training. Raise it.")
        return self._trials([recipe], results, blender)

    def _trials(self, recipes: Sequence[Recipe], results: Sequence[Result], blender: Blender) -> list[Trial]:
        """Without those that diverged."""
        trials, folds = [], len(self.rows)
        for i, recipe in enumerate(recipes):
            own = results[i * folds : (i + 1) * folds]
            if all(result.params for result in own):
                answers = self.session.packer.objective.answer(np.concatenate([result.logits for result in own]))
                trials.append(Trial(recipe, own, answers, blender.loss(answers)))
        return trials

    def _train_finals(self, recipes: Sequence[Recipe]) -> None:
        ordered = sorted(recipes, key=lambda recipe: (recipe.hidden, -recipe.steps))
        groups = [list(group) for _, group in groupby(ordered, lambda recipe: recipe.hidden)]
        for done, group in enumerate(groups):
            if self.session.should_stop:
                return
            results = self.workshop.train([(recipe, None) for recipe in group], 1 / (len(groups) - done))
            for recipe, result in zip(group, results, strict=True):
                if result.params:
                    self.finals[recipe].append(result)

    def _outcome(self, mixture: Mapping[Recipe, tuple[int, list[Result]]], shown: Result) -> Outcome:
        """`mixture` has each recipe's part of the whole, and its members. `shown` gives the history."""
        total, members, lines = sum(part for part, _ in mixture.values()), [], []
        for recipe, (part, results) in mixture.items():
            members += [self.workshop.member(recipe, result, part / total / len(results)) for result in results]
            layers, epochs = "-".join(map(str, recipe.hidden)), results[0].steps / self.workshop.steps_per_epoch
            lines.append(
                f"{len(results)} {recipe.name} ({layers} units, {epochs:.3g} epochs, weight {part / total:.0%})"
            )
        optimizers = {"deep": {"name": "muon", "learning_rate": next(iter(mixture)).learning_rate}}
        return Outcome(
            members, shown.history, shown.epoch, self.workshop.batch, optimizers, [], choices={"members": lines}
        )


def _best_loss(trials: Sequence[Trial]) -> float:
    return min((trial.loss for trial in trials), default=math.inf)
