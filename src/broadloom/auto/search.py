"""The search over presets: try them on validation folds, pick a mixture, and train that on all rows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

from broadloom.auto.config import SEARCH, TIME
from broadloom.auto.members import MemberFactory, MemberRequest
from broadloom.auto.presets import Preset, Round, SearchPlan
from broadloom.auto.trials import Trial, TrialFolds
from broadloom.options import Options
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.learner import TrainedMembers
from broadloom.training.member import MemberResult

Finals = dict[Preset, list[MemberResult]]
"""Members that have learnt from all rows, by preset."""


class Component(NamedTuple):
    """One preset's part of the ensemble."""

    preset: Preset
    n_picks: int
    """Its weight is in proportion to this, and is divided evenly among its members."""
    members: Sequence[MemberResult]


@dataclass(frozen=True)
class PresetSearch:
    """It decides by the members' results alone, and by the clock, so a resumed run makes the same decisions."""

    plan: SearchPlan
    folds: TrialFolds
    factory: MemberFactory
    options: Options
    data: TrainingData
    control: RunControl
    earlier_trials: Sequence[Trial] = ()
    earlier_finals: Finals = field(default_factory=dict)
    """These two hold networks that were trained before the search. They stand in if it is cut short."""

    def train(self) -> TrainedMembers:
        if not self.folds:
            return self._train_unvalidated()
        selection = self.folds.selection
        trials = self._run_trials()
        outputs = [trial.outputs for trial in trials]
        picks = selection.pick(outputs, self._n_members)
        picked_presets = [trials[index].preset for index in picks]

        finals = self._train_finals([] if self.control.scoring_only else _presets_to_train(picked_presets))
        components, refitted = self._components(trials, Counter(picked_presets), finals)

        best_trial = trials[picks[0]]
        ensemble = self._ensemble(components, history_from=best_trial.results[0], trials=trials)
        temperature = selection.temperature_for_ensemble(outputs, picks)
        held_out_outputs = selection.cross_fitted(outputs, self._n_members)
        return self.folds.with_validation(ensemble, held_out_outputs, temperature, refitted)

    @property
    def _n_members(self) -> int:
        if self.data.rows < SEARCH.huge_table_rows:
            return self.plan.n_members
        half = self.plan.n_members // 2
        return max(1, half // SEARCH.members_at_once) * SEARCH.members_at_once

    def _train_unvalidated(self) -> TrainedMembers:
        presets = [self.factory.scaled(preset) for preset in self.plan.unvalidated]
        finals = self._train_finals(presets * (self._n_members // len(presets)))
        components = [Component(preset, 1, members) for preset, members in finals.items() if members]
        planned = [component for component in components if component.preset in presets]
        if planned and not self.control.time_limit.fraction_trained:  # the earlier finals are not needed
            components = planned
        return self._ensemble(components, history_from=components[0].members[0])

    # Trials.

    def _run_trials(self) -> Sequence[Trial]:
        """Rounds of ever longer presets, for as long as they promise to pay."""
        older: list[Trial] = []
        newest: list[Trial] = []
        for round_ in self._rounds():
            trials = older + newest
            if trials and not self._is_due(round_, older, newest):
                break
            presets = [self.factory.scaled(preset) for preset in round_.presets]
            if (trials or self.earlier_trials) and not self._has_time_for_trials(presets):
                break
            results = self.factory.train(self.folds.requests(presets), TIME.trial_fraction)
            newest = self.folds.trials(presets, results)
            older = trials
            if not older:  # of the first round, only the least regularised preset counts as newest
                older, newest = newest[:-1], newest[-1:]

        trials = older + newest
        time_limit = self.control.time_limit
        if time_limit.fraction_trained is not None:
            self.factory.budget.has_cut_plan = True
        if self.control.should_stop or time_limit.fraction_trained:
            return min(trials, self.earlier_trials, key=_best_loss)
        return trials or self.earlier_trials

    def _rounds(self) -> Sequence[Round]:
        if self.options.epochs:  # the later rounds are for training longer, which `epochs` has settled
            return self.plan.rounds[:1]
        if self.control.scoring_only:
            return self.plan.rounds[: SEARCH.scoring_only_rounds]
        return self.plan.rounds

    def _is_due(self, round_: Round, older: Sequence[Trial], newest: Sequence[Trial]) -> bool:
        if not older or not newest:  # the others have diverged
            return False
        if self.data.by_time:
            # Long runs learn the quirks of each period, which one period of validation does not show.
            round_ = replace(round_, min_gain=math.inf)
        comparable = self.data.loss.comparable
        return round_.is_due([comparable(trial.loss) for trial in older], [comparable(trial.loss) for trial in newest])

    def _has_time_for_trials(self, presets: list[Preset]) -> bool:
        """A round is of no use unless some final members can follow it."""
        with_finals = presets * len(self.folds) + presets[-SEARCH.members_at_once :]
        return not self.control.should_stop and self.factory.budget.approve(self.factory.work(with_finals))

    # The ensemble.

    def _train_finals(self, presets: list[Preset]) -> Finals:
        """The earlier finals, and a member of each preset as far as time allows. Some model always results."""
        finals = {preset: list(members) for preset, members in self.earlier_finals.items()}
        if self.folds or finals:
            while presets and not self.factory.budget.approve(self.factory.work(presets)):
                presets = presets[: -SEARCH.members_at_once]

        ordered = sorted(presets, key=lambda preset: (preset.kind, preset.hidden, -preset.steps))
        presets_by_network = [list(alike) for _, alike in groupby(ordered, self.factory.network)]
        for n_done, alike in enumerate(presets_by_network):
            if self.control.should_stop and (self.folds or finals):
                break
            time_fraction = 1 / (len(presets_by_network) - n_done)
            results = self.factory.train([MemberRequest(preset) for preset in alike], time_fraction)
            for preset, result in zip(alike, results, strict=True):
                if result.params:
                    finals.setdefault(preset, []).append(result)
        return finals

    def _components(
        self, trials: Sequence[Trial], n_picks: Counter[Preset], finals: Finals
    ) -> tuple[list[Component], bool]:
        """The members for the picked presets, and whether they have learnt from all rows."""
        picked = [trial for trial in trials if n_picks[trial.preset]]
        components = []
        for trial in picked:
            min_steps = SEARCH.min_final_progress * trial.results[0].steps
            members = [final for final in finals.get(trial.preset, ()) if final.steps > min_steps]
            if not members:
                continue
            if self._joins_finals(trial, n_picks[trial.preset]):
                members += trial.results[: SEARCH.max_joining_trials]
            components.append(Component(trial.preset, n_picks[trial.preset], members))
        if components:
            return components, True
        # There are no finals, so the trials' own members are the model.
        most = SEARCH.max_joining_trials
        return [Component(trial.preset, n_picks[trial.preset], trial.results[:most]) for trial in picked], False

    def _joins_finals(self, trial: Trial, n_picks: int) -> bool:
        """In a large table, a trial is as good as a final member. Its embeddings, though, lack a fold's rows."""
        is_main_preset = n_picks > SEARCH.main_preset_fraction * self._n_members
        return is_main_preset and not self.data.refits and not trial.results[0].lookup_tables

    def _ensemble(
        self, components: Sequence[Component], history_from: MemberResult, trials: Sequence[Trial] = ()
    ) -> TrainedMembers:
        factory = self.factory
        total_picks = sum(component.n_picks for component in components)
        members = []
        descriptions = []
        choices: dict[str, Any] = {}
        for preset, n_picks, results in components:
            weight = n_picks / total_picks
            for result in results:
                members.append(factory.saved_member(preset, result.params, result.lookup_tables, weight / len(results)))
            layers = "-".join(map(str, preset.hidden))
            epochs = results[0].steps / factory.steps_per_epoch
            descriptions.append(
                f"{len(results)} {preset.name} ({layers} units, {epochs:.3g} epochs, weight {weight:.0%})"
            )
            choices |= factory.kind(preset).choices

        in_label_units = self.data.task.loss_in_label_units
        choices["presets tried"] = [f"{trial.preset.name} (loss {in_label_units(trial.loss):.5g})" for trial in trials]
        choices["members"] = descriptions
        first = components[0].preset
        optimizer = {"name": factory.kind(first).optimizer(first).name, "learning_rate": first.learning_rate}
        return TrainedMembers(
            members, history_from.history, history_from.epoch, factory.batch_size, {"deep": optimizer}, choices=choices
        )


def _presets_to_train(picks: Sequence[Preset]) -> list[Preset]:
    """The preset of each final member: one for each pick, but fewer of the costly ones, which come first."""
    costly_picks = Counter(preset for preset in picks if preset.relative_cost > 1)
    costly = []
    for preset, n_picks in costly_picks.most_common():
        costly += [preset] * math.ceil(n_picks / preset.relative_cost)
    while len(costly) % SEARCH.members_at_once:  # a core would be idle
        costly.append(costly[0])
    return costly + [preset for preset in picks if preset not in costly_picks]


def _best_loss(trials: Sequence[Trial]) -> float:
    return min((trial.loss for trial in trials), default=math.inf)
