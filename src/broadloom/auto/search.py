"""The plan of the automatic ensemble: try recipes on validation rows, then train the best mixture on all rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from broadloom.auto.architecture import Auto, PiecewiseLinearNetwork
from broadloom.auto.linear_fallback import QuickModel
from broadloom.auto.members import MemberFactory
from broadloom.auto.presets import EFFORTS, SHORT, Preset, affordable
from broadloom.auto.selection import EnsembleSelection
from broadloom.columns import LinearScore
from broadloom.columns.target_encoding import TargetEncoding
from broadloom.errors import notice
from broadloom.host.threads import one_blas_thread
from broadloom.models import Design
from broadloom.training import memory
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
_SQUEEZE = 1.25
"""A network that is hurried through its schedule in this much less time is still sound."""
_TRIAL_TIME = 0.6
"""The share of the remaining time that a round of trials may take."""

Mixture = dict[Preset, tuple[int, list[Result]]]
"""Each recipe's part of the whole, and its members."""


@dataclass(frozen=True)
class Trial:
    """A recipe, trained once for each validation fold."""

    preset: Preset
    results: Sequence[Result]
    answers: np.ndarray
    loss: float


@plan.register
def _plan(auto: Auto, design: Design, session: Session) -> Outcome:
    assert isinstance(design.network, PiecewiseLinearNetwork)
    factory = MemberFactory(auto, design.network, session)
    with one_blas_thread():
        if any(getattr(session.options, name) is not None for name in _BY_HAND + _FOR_WIDE):
            outcome = _by_hand(factory, design.network, session)
        else:
            outcome = _Ensemble(auto, factory, session).train()
    sources = [
        column.source
        for column in session.row_encoder.encoder.deep
        if isinstance(column, TargetEncoding) and not column.spare
    ]
    multiplies = getattr(outcome.members[0].network, "multiplies", False)
    features = {
        "inputs": f"{factory.width:,}",
        "target statistics": [source.label for source in sources if len(source.refs()) == 1],
        "linear scores": list({c.label: c for c in session.row_encoder.encoder.deep if isinstance(c, LinearScore)}),
        "crosses": list(dict.fromkeys(source.label for source in sources if len(source.refs()) > 1)),
        "target": "a skewed amount, so effects multiply" if multiplies else "",
    }
    choices = {name: value for name, value in {**features, **outcome.choices}.items() if value}
    prior_weight = 0.0 if session.row_encoder.objective.task == "regression" else 1 / (session.distinct_rows + 1)
    return replace(outcome, choices=choices, prior_weight=prior_weight)


def _by_hand(factory: MemberFactory, network: PiecewiseLinearNetwork, session: Session) -> Outcome:
    preset, fold = factory.sized(replace(SHORT, dropout=0.0)), session.split.valid_fold()
    hyperparameters = {"dropout": preset.dropout} if preset.dropout else {}
    start = Job(
        Course(),
        {},
        hyperparameters=hyperparameters,
        init=factory.init(preset, fold),
        tables=factory.tables.without(fold),
    )
    outcome = train_alike(session, network, [start] * 2)
    members = [factory.member(preset, Result(m.params, dict(m.lookup_tables)), m.weight) for m in outcome.members]
    return replace(outcome, members=members)


class _Ensemble:
    def __init__(self, auto: Auto, factory: MemberFactory, session: Session) -> None:
        self.factory, self.session = factory, session
        self.effort = session.checkpoint.decide("effort", lambda: EFFORTS[auto.effort])
        self.size = self.effort.members if session.rows < _LARGE else max(2, self.effort.members // 4 * 2)
        self.finals: defaultdict[Preset, list[Result]] = defaultdict(list)
        """The members that learnt from all rows."""
        self.hurried = False
        """The time limit has cost the plan a round, or the end of one."""
        folds = session.split.valid_folds(session.checkpoint.decide("trial_folds", self._trial_folds))
        self.rows = {fold: rows for fold in folds if (rows := session.validation(fold)) is not None}

    def _trial_folds(self) -> int:
        """How many of the validating folds are worth their time and memory."""
        session, recipes = self.session, self.effort.rounds[0].recipes
        folds = len(session.stats.validating)
        weights = self.factory.weights_of(self.factory.sized(recipes[0]))
        by_inputs = max(2, math.ceil(folds * _MANY_INPUTS / self.factory.width))
        by_members = memory.members(session.options, weights, len(recipes)) // len(recipes)
        by_answers = max(1, session.most_scored_rows * session.split.folds // session.rows)
        return 1 if session.provisional else min(folds, by_inputs, by_members, by_answers)

    def train(self) -> Outcome:
        return self._within_time_limit() if self.session.time_limit.seconds else self._networks([])

    def _within_time_limit(self) -> Outcome:
        """A linear model and then the shortest networks come first, so that there is always a sound model in hand."""
        session, time_limit = self.session, self.session.time_limit
        preset = replace(self.factory.sized(SHORT), name="first short")
        if len(self.rows) > 1 and not self._fits([preset] * (len(self.rows) + 1)):
            self.rows = dict([next(iter(self.rows.items()))])
        quick = self._quick()
        opening = self._open(preset)
        if opening is None and not session.checkpoint.has_next_result:
            return self._settle_for(quick)
        outcome = self._networks(opening or [])
        time_limit.cut = None  # members that the clock cut short have given way to complete ones
        if not self.rows or not self.hurried:
            return outcome
        blender = EnsembleSelection(session.scorer, quick.held_out[0][0])
        is_better = blender.loss(quick.held_out[0][1]) < blender.loss(outcome.held_out[0][1])
        return self._settle_for(quick) if is_better else outcome

    def _quick(self) -> Outcome:
        """The linear model to fall back on."""
        session, model = self.session, QuickModel(self.session, self.factory.tables)
        outcome = Outcome([model.member()], [], 0, 0, {}, [], choices={"members": ["1 linear, on screened inputs"]})
        if not self.rows:
            return outcome
        blender = EnsembleSelection(session.scorer, rows := np.concatenate(list(self.rows.values())))
        answers = np.concatenate([model.answers(fold, own) for fold, own in self.rows.items()])
        return self._validated(outcome, rows, blender.cross_fitted([answers], 1), blender.temperature(answers), True)

    def _settle_for(self, quick: Outcome) -> Outcome:
        notice("The time limit left the networks too little, so this is a linear model. Raise it for a better one.")
        self.session.time_limit.cut = None
        return quick

    def _networks(self, opening: list[Trial]) -> Outcome:
        """`opening` holds the trial to fall back on, if there is one."""
        session = self.session
        if not self.rows:
            recipes = [self.factory.sized(preset) for preset in self.effort.unvalidated]
            self._train_finals(recipes * (self.size // 2))
            # The networks that a time limit had trained first stand in for any that it then cut short.
            complete = [preset for preset in recipes if self.finals[preset] and not session.time_limit.cut]
            mixture = {
                r: (1, results) for r, results in self.finals.items() if results and (r in complete or not complete)
            }
            return self._outcome(mixture, next(iter(mixture.values()))[1][0])
        blender = EnsembleSelection(session.scorer, rows := np.concatenate(list(self.rows.values())))
        trials = self._try(blender, opening)
        answers = [trial.answers for trial in trials]
        places = blender.pick(answers, self.size)
        picks = [trials[place] for place in places]
        if not session.provisional:
            self._train_finals(affordable([trial.preset for trial in picks]))
        mixture, refitted = self._mixture(trials, Counter(trial.preset for trial in picks))

        outcome, unit = self._outcome(mixture, picks[0].results[0]), session.row_encoder.objective.in_user_units
        tried = [f"{trial.preset.name} (loss {unit(trial.loss):.5g})" for trial in trials]
        outcome = replace(outcome, choices={"recipes tried": tried, **outcome.choices})
        temperature = blender.temperature_for_ensemble(answers, places)
        return self._validated(outcome, rows, blender.cross_fitted(answers, self.size), temperature, refitted)

    def _validated(
        self, outcome: Outcome, rows: np.ndarray, answers: np.ndarray, temperature: float, refitted: bool
    ) -> Outcome:
        return replace(
            outcome,
            held_out=[(rows, answers)],
            validated_folds=len(self.rows),
            temperature=temperature,
            choices={**outcome.choices, "temperature": round(temperature, 3) if round(temperature, 3) != 1 else None},
            refitted=refitted and self.session.split.validation != "given",
        )

    def _mixture(self, trials: Sequence[Trial], counts: Mapping[Preset, int]) -> tuple[Mixture, bool]:
        """The members for the picked recipes, and whether they have learnt from all rows."""
        mixture, picked = {}, [trial for trial in trials if trial.preset in counts]
        for trial in picked:
            # A member that the clock or a signal cut short is worse than a trial that ran to its end.
            finals = [result for result in self.finals[trial.preset] if 2 * result.steps > trial.results[0].steps]
            mixture[trial.preset] = counts[trial.preset], finals
        if refitted := any(finals for _, finals in mixture.values()):
            mixture = {preset: part for preset, part in mixture.items() if part[1]}
        for trial in (trial for trial in picked if trial.preset in mixture):
            # In a large table, a trial is as good as a final member. Its embeddings, though, lack a fold's rows.
            joins = not self.session.refits and 4 * counts[trial.preset] > self.size and not trial.results[0].tables
            if joins or not refitted:
                mixture[trial.preset][1].extend(trial.results[:2])
        return mixture, refitted

    def _try(self, blender: EnsembleSelection, opening: list[Trial]) -> list[Trial]:
        """Rounds of ever longer recipes, for as long as they promise to pay."""
        session, newest = self.session, 0
        trials: list[Trial] = []
        most = 1 if session.options.epochs else 2 if session.provisional else None
        for round_ in self.effort.rounds[:most]:
            recipes = [self.factory.sized(preset) for preset in round_.recipes]
            losses = [math.sqrt(trial.loss) if session.loss == "mse" else trial.loss for trial in trials]
            # Long runs learn the quirks of each period, which one period of validation does not show.
            rule = replace(round_, gap=math.inf) if session.split.kind == "time" else round_
            if trials and not (0 < newest < len(trials) and rule.is_due(losses[:newest], losses[newest:])):
                break
            if (trials or opening) and (session.should_stop or not self._fits(recipes * len(self.rows) + recipes[-2:])):
                break
            results = self.factory.train([(preset, fold) for preset in recipes for fold in self.rows], _TRIAL_TIME)
            new = self._trials(recipes, results, blender)
            newest, trials = len(trials) or len(new) - 1, trials + new
        self.hurried |= session.time_limit.cut is not None
        if session.should_stop or session.time_limit.cut:
            return min(trials, opening, key=_best_loss)
        return trials or opening

    def _fits(self, recipes: Sequence[Preset]) -> bool:
        """Whether there is time for these members. If not, the run parts from the one that its checkpoint holds."""
        session = self.session
        if session.checkpoint.has_next_result or self.factory.seconds_for(recipes) < session.time_limit.left:
            return True
        self.hurried = True
        session.checkpoint.detach()
        return False

    def _open(self, preset: Preset) -> list[Trial] | None:
        """Train the networks to fall back on, which also show how long the rest would take. None if time is short."""
        time_limit, orders = self.session.time_limit, [(preset, fold) for fold in (*self.rows, None)]
        # The first round takes one step, to time compiling apart.
        for round_ in ([(replace(preset, steps=1), None)] * 2, orders):
            needed = self.factory.seconds_for([preset] * len(orders))
            if needed > _SQUEEZE * time_limit.left:
                time_limit.lacking = needed
                return None
            *results, final = self.factory.train(round_, checkpointed=False)
        if time_limit.cut and time_limit.cut < 1 / 2:
            return None
        self.finals[preset] += [final] if final.params else []
        if not self.rows:
            return []
        return self._trials(
            [preset], results, EnsembleSelection(self.session.scorer, np.concatenate(list(self.rows.values())))
        )

    def _trials(self, recipes: Sequence[Preset], results: Sequence[Result], blender: EnsembleSelection) -> list[Trial]:
        """Without those that diverged."""
        trials, folds = [], len(self.rows)
        for i, preset in enumerate(recipes):
            own = results[i * folds : (i + 1) * folds]
            if all(result.params for result in own):
                answers = self.session.row_encoder.objective.answer(np.concatenate([result.logits for result in own]))
                trials.append(Trial(preset, own, answers, blender.loss(answers)))
        return trials

    def _train_finals(self, recipes: Sequence[Preset]) -> None:
        while recipes and (self.rows or self.finals) and not self._fits(recipes):
            recipes = recipes[:-2]
        ordered = sorted(recipes, key=lambda preset: (preset.hidden, -preset.steps))
        groups = [list(group) for _, group in groupby(ordered, lambda preset: preset.hidden)]
        for done, group in enumerate(groups):
            if self.session.should_stop and (self.rows or self.finals):
                return
            results = self.factory.train([(preset, None) for preset in group], 1 / (len(groups) - done))
            for preset, result in zip(group, results, strict=True):
                if result.params:
                    self.finals[preset].append(result)

    def _outcome(self, mixture: Mixture, shown: Result) -> Outcome:
        """`shown` gives the history."""
        total, members, lines = sum(part for part, _ in mixture.values()), [], []
        for preset, (part, results) in mixture.items():
            members += [self.factory.member(preset, result, part / total / len(results)) for result in results]
            layers, epochs = "-".join(map(str, preset.hidden)), results[0].steps / self.factory.steps_per_epoch
            lines.append(
                f"{len(results)} {preset.name} ({layers} units, {epochs:.3g} epochs, weight {part / total:.0%})"
            )
        optimizers = {"deep": {"name": "muon", "learning_rate": next(iter(mixture)).learning_rate}}
        return Outcome(
            members, shown.history, shown.epoch, self.factory.batch, optimizers, [], choices={"members": lines}
        )


def _best_loss(trials: Sequence[Trial]) -> float:
    return min((trial.loss for trial in trials), default=math.inf)
