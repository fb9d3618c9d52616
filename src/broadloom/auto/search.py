"""The plan of the automatic ensemble: try recipes on validation rows, then train the best mixture on all rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from broadloom.auto.architecture import Auto
from broadloom.auto.linear_fallback import QuickModel
from broadloom.auto.members import MemberFactory
from broadloom.auto.presets import EFFORTS, SHORT, Preset, affordable
from broadloom.auto.selection import EnsembleSelection
from broadloom.errors import notice
from broadloom.options import Options
from broadloom.training import memory
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.learner import TrainedMembers
from broadloom.training.member import MemberResult

_LARGE = 2_000_000
"""From this many rows, members hardly differ, and a few are enough."""
_MANY_INPUTS = 600
"""With more, trials are costly, and get fewer folds."""
_SQUEEZE = 1.25
"""A network that is hurried through its schedule in this much less time is still sound."""
_TRIAL_TIME = 0.6
"""The share of the remaining time that a round of trials may take."""

Mixture = dict[Preset, tuple[int, list[MemberResult]]]
"""Each recipe's part of the whole, and its members."""


@dataclass(frozen=True)
class Trial:
    """A recipe, trained once for each validation fold."""

    preset: Preset
    results: Sequence[MemberResult]
    answers: np.ndarray
    loss: float


class PresetSearch:
    def __init__(
        self, auto: Auto, factory: MemberFactory, options: Options, data: TrainingData, control: RunControl
    ) -> None:
        self.factory, self._options, self._data, self._control = factory, options, data, control
        self.effort = self._control.checkpoint.decide("effort", lambda: EFFORTS[auto.effort])
        self.size = self.effort.members if self._data.rows < _LARGE else max(2, self.effort.members // 4 * 2)
        self.finals: defaultdict[Preset, list[MemberResult]] = defaultdict(list)
        """The members that learnt from all rows."""
        self.hurried = False
        """The time limit has cost the plan a round, or the end of one."""
        folds = self._data.split.valid_folds(self._control.checkpoint.decide("trial_folds", self._trial_folds))
        self.rows = {fold: rows for fold in folds if (rows := self._data.validation_rows(fold)) is not None}

    def _trial_folds(self) -> int:
        """How many of the validating folds are worth their time and memory."""
        recipes = self.effort.rounds[0].recipes
        folds = len(self._data.stats.validating)
        weights = self.factory.weights_of(self.factory.sized(recipes[0]))
        by_inputs = max(2, math.ceil(folds * _MANY_INPUTS / self.factory.width))
        by_members = memory.most_members(self._data.memory, weights, len(recipes)) // len(recipes)
        by_answers = max(1, self._data.most_scored_rows * self._data.split.folds // self._data.rows)
        return 1 if self._control.scoring_only else min(folds, by_inputs, by_members, by_answers)

    def train(self) -> TrainedMembers:
        return self._within_time_limit() if self._control.time_limit.seconds else self._networks([])

    def _within_time_limit(self) -> TrainedMembers:
        """A linear model and then the shortest networks come first, so that there is always a sound model in hand."""
        time_limit = self._control.time_limit
        preset = replace(self.factory.sized(SHORT), name="first short")
        if len(self.rows) > 1 and not self._fits([preset] * (len(self.rows) + 1)):
            self.rows = dict([next(iter(self.rows.items()))])
        quick = self._quick()
        opening = self._open(preset)
        if opening is None and not self._control.checkpoint.will_replay:
            return self._settle_for(quick)
        outcome = self._networks(opening or [])
        time_limit.fraction_trained = None  # members that the clock cut short have given way to complete ones
        if not self.rows or not self.hurried:
            return outcome
        assert quick.held_out is not None and outcome.held_out is not None
        blender = EnsembleSelection(self._data, np.concatenate(list(self.rows.values())))
        is_better = blender.loss(quick.held_out.outputs) < blender.loss(outcome.held_out.outputs)
        return self._settle_for(quick) if is_better else outcome

    def _quick(self) -> TrainedMembers:
        """The linear model to fall back on."""
        model = QuickModel(self._data, self.factory.tables)
        outcome = TrainedMembers([model.member()], choices={"members": ["1 linear, on screened inputs"]})
        if not self.rows:
            return outcome
        blender = EnsembleSelection(self._data, rows := np.concatenate(list(self.rows.values())))
        answers = np.concatenate([model.answers(fold, own) for fold, own in self.rows.items()])
        return self._validated(outcome, rows, blender.cross_fitted([answers], 1), blender.temperature(answers), True)

    def _settle_for(self, quick: TrainedMembers) -> TrainedMembers:
        notice("The time limit left the networks too little, so this is a linear model. Raise it for a better one.")
        self._control.time_limit.fraction_trained = None
        return quick

    def _networks(self, opening: list[Trial]) -> TrainedMembers:
        """`opening` holds the trial to fall back on, if there is one."""
        if not self.rows:
            recipes = [self.factory.sized(preset) for preset in self.effort.unvalidated]
            self._train_finals(recipes * (self.size // 2))
            # The networks that a time limit had trained first stand in for any that it then cut short.
            complete = [
                preset for preset in recipes if self.finals[preset] and not self._control.time_limit.fraction_trained
            ]
            mixture = {
                r: (1, results) for r, results in self.finals.items() if results and (r in complete or not complete)
            }
            return self._outcome(mixture, next(iter(mixture.values()))[1][0])
        blender = EnsembleSelection(self._data, rows := np.concatenate(list(self.rows.values())))
        trials = self._try(blender, opening)
        answers = [trial.answers for trial in trials]
        places = blender.pick(answers, self.size)
        picks = [trials[place] for place in places]
        if not self._control.scoring_only:
            self._train_finals(affordable([trial.preset for trial in picks]))
        mixture, refitted = self._mixture(trials, Counter(trial.preset for trial in picks))

        outcome, unit = self._outcome(mixture, picks[0].results[0]), self._data.task.loss_in_label_units
        tried = [f"{trial.preset.name} (loss {unit(trial.loss):.5g})" for trial in trials]
        outcome = replace(outcome, choices={"recipes tried": tried, **outcome.choices})
        temperature = blender.temperature_for_ensemble(answers, places)
        return self._validated(outcome, rows, blender.cross_fitted(answers, self.size), temperature, refitted)

    def _validated(
        self, outcome: TrainedMembers, rows: np.ndarray, answers: np.ndarray, temperature: float, refitted: bool
    ) -> TrainedMembers:
        return replace(
            outcome,
            held_out=self._data.held_out(rows, answers),
            validated_folds=len(self.rows),
            temperature=temperature,
            choices={**outcome.choices, "temperature": round(temperature, 3) if round(temperature, 3) != 1 else None},
            refitted=refitted and self._data.split.validation != "given",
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
            joins = (
                not self._data.refits and 4 * counts[trial.preset] > self.size and not trial.results[0].lookup_tables
            )
            if joins or not refitted:
                mixture[trial.preset][1].extend(trial.results[:2])
        return mixture, refitted

    def _try(self, blender: EnsembleSelection, opening: list[Trial]) -> list[Trial]:
        """Rounds of ever longer recipes, for as long as they promise to pay."""
        newest = 0
        trials: list[Trial] = []
        most = 1 if self._options.epochs else 2 if self._control.scoring_only else None
        for round_ in self.effort.rounds[:most]:
            recipes = [self.factory.sized(preset) for preset in round_.recipes]
            losses = [self._data.loss.comparable(trial.loss) for trial in trials]
            # Long runs learn the quirks of each period, which one period of validation does not show.
            rule = replace(round_, gap=math.inf) if self._data.split.kind == "time" else round_
            if trials and not (0 < newest < len(trials) and rule.is_due(losses[:newest], losses[newest:])):
                break
            if (trials or opening) and (
                self._control.should_stop or not self._fits(recipes * len(self.rows) + recipes[-2:])
            ):
                break
            results = self.factory.train([(preset, fold) for preset in recipes for fold in self.rows], _TRIAL_TIME)
            new = self._trials(recipes, results, blender)
            newest, trials = len(trials) or len(new) - 1, trials + new
        self.hurried |= self._control.time_limit.fraction_trained is not None
        if self._control.should_stop or self._control.time_limit.fraction_trained:
            return min(trials, opening, key=_best_loss)
        return trials or opening

    def _fits(self, recipes: Sequence[Preset]) -> bool:
        """Whether there is time for these members. If not, the run parts from the one that its checkpoint holds."""
        if (
            self._control.checkpoint.will_replay
            or self.factory.seconds_for(recipes) < self._control.time_limit.seconds_left
        ):
            return True
        self.hurried = True
        self._control.checkpoint.detach()
        return False

    def _open(self, preset: Preset) -> list[Trial] | None:
        """Train the networks to fall back on, which also show how long the rest would take. None if time is short."""
        time_limit, orders = self._control.time_limit, [(preset, fold) for fold in (*self.rows, None)]
        # The first round takes one step, to time compiling apart.
        for round_ in ([(replace(preset, steps=1), None)] * 2, orders):
            needed = self.factory.seconds_for([preset] * len(orders))
            if needed > _SQUEEZE * time_limit.seconds_left:
                time_limit.seconds_lacking = needed
                return None
            *results, final = self.factory.train(round_, checkpointed=False)
        if time_limit.fraction_trained and time_limit.fraction_trained < 1 / 2:
            return None
        self.finals[preset] += [final] if final.params else []
        if not self.rows:
            return []
        return self._trials([preset], results, EnsembleSelection(self._data, np.concatenate(list(self.rows.values()))))

    def _trials(
        self, recipes: Sequence[Preset], results: Sequence[MemberResult], blender: EnsembleSelection
    ) -> list[Trial]:
        """Without those that diverged."""
        trials, folds = [], len(self.rows)
        for i, preset in enumerate(recipes):
            own = results[i * folds : (i + 1) * folds]
            if all(result.params for result in own):
                answers = self._data.task.outputs(np.concatenate([result.logits for result in own]))
                trials.append(Trial(preset, own, answers, blender.loss(answers)))
        return trials

    def _train_finals(self, recipes: Sequence[Preset]) -> None:
        while recipes and (self.rows or self.finals) and not self._fits(recipes):
            recipes = recipes[:-2]
        ordered = sorted(recipes, key=lambda preset: (preset.hidden, -preset.steps))
        groups = [list(group) for _, group in groupby(ordered, lambda preset: preset.hidden)]
        for done, group in enumerate(groups):
            if self._control.should_stop and (self.rows or self.finals):
                return
            results = self.factory.train([(preset, None) for preset in group], 1 / (len(groups) - done))
            for preset, result in zip(group, results, strict=True):
                if result.params:
                    self.finals[preset].append(result)

    def _outcome(self, mixture: Mixture, shown: MemberResult) -> TrainedMembers:
        """`shown` gives the history."""
        total, members, lines = sum(part for part, _ in mixture.values()), [], []
        for preset, (part, results) in mixture.items():
            members += [self.factory.member(preset, result, part / total / len(results)) for result in results]
            layers, epochs = "-".join(map(str, preset.hidden)), results[0].steps / self.factory.steps_per_epoch
            lines.append(
                f"{len(results)} {preset.name} ({layers} units, {epochs:.3g} epochs, weight {part / total:.0%})"
            )
        optimizers = {"deep": {"name": "muon", "learning_rate": next(iter(mixture)).learning_rate}}
        return TrainedMembers(
            members, shown.history, shown.epoch, self.factory.batch, optimizers, choices={"members": lines}
        )


def _best_loss(trials: Sequence[Trial]) -> float:
    return min((trial.loss for trial in trials), default=math.inf)
