"""Trials: a preset is trained once for each of some validation folds, and scored on the rows of all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from broadloom.auto.config import SEARCH
from broadloom.auto.members import MemberFactory, MemberRequest
from broadloom.auto.presets import Preset, Round
from broadloom.auto.selection import EnsembleSelection
from broadloom.training import memory
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.learner import TrainedMembers
from broadloom.training.member import MemberResult


@dataclass(frozen=True)
class Trial:
    preset: Preset
    results: Sequence[MemberResult]
    """One for each fold."""
    outputs: np.ndarray
    """For the rows of all folds, each from the member that did not train on it."""
    loss: float


@dataclass(frozen=True)
class TrialFolds:
    """The folds that trials validate on. There are none if no rows can validate."""

    data: TrainingData
    rows_by_fold: dict[int, np.ndarray]
    """Encoded rows."""

    @classmethod
    def choose(cls, first_round: Round, factory: MemberFactory, data: TrainingData, control: RunControl) -> Self:
        """As many of the validating folds as are worth their time and memory."""
        n_folds = control.checkpoint.decide("trial_folds", lambda: _count_folds(first_round, factory, data, control))
        found = {fold: data.validation_rows(fold) for fold in data.split.valid_folds(n_folds)}
        return cls(data, {fold: rows for fold, rows in found.items() if rows is not None})

    def __len__(self) -> int:
        return len(self.rows_by_fold)

    def only_first(self) -> Self:
        fold = next(iter(self.rows_by_fold))
        return replace(self, rows_by_fold={fold: self.rows_by_fold[fold]})

    @cached_property
    def selection(self) -> EnsembleSelection:
        """On the rows of all folds."""
        return EnsembleSelection(self.data, self._rows)

    def requests(self, presets: Sequence[Preset]) -> list[MemberRequest]:
        """The members that trials of these presets need."""
        return [MemberRequest(preset, fold) for preset in presets for fold in self.rows_by_fold]

    def trials(self, presets: Sequence[Preset], results: Sequence[MemberResult]) -> list[Trial]:
        """From the results of `requests(presets)`. A preset that diverged on any fold is left out."""
        trials = []
        for index, preset in enumerate(presets):
            own_results = results[index * len(self) : (index + 1) * len(self)]
            if all(result.params for result in own_results):
                outputs = self.data.task.outputs(np.concatenate([result.logits for result in own_results]))
                trials.append(Trial(preset, own_results, outputs, self.selection.loss(outputs)))
        return trials

    def with_validation(
        self, trained: TrainedMembers, outputs: np.ndarray, temperature: float, refitted: bool
    ) -> TrainedMembers:
        """Add what validation says about a model.

        Args:
            trained: The model.
            outputs: Those that stand for it on the rows of all folds. Nothing about them was chosen on the same rows.
            temperature: For its probabilities.
            refitted: Whether its members have learnt from the rows of all folds.
        """
        shown_temperature = round(temperature, 3)
        return replace(
            trained,
            held_out=self.data.held_out(self._rows, outputs),
            validated_folds=len(self),
            temperature=temperature,
            choices={**trained.choices, "temperature": shown_temperature if shown_temperature != 1 else None},
            refitted=refitted and self.data.split.validation != "given",
        )

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.concatenate(list(self.rows_by_fold.values()))


def _count_folds(first_round: Round, factory: MemberFactory, data: TrainingData, control: RunControl) -> int:
    if control.scoring_only:
        return 1
    available = len(data.stats.validating)
    by_time = max(SEARCH.min_folds_for_many_inputs, math.ceil(available * SEARCH.many_inputs / factory.n_inputs))

    n_presets = len(first_round.presets)
    n_weights = max(factory.n_weights(factory.scaled(preset)) for preset in first_round.presets)
    by_memory = memory.most_members(data.memory, n_weights, n_presets) // n_presets

    by_scored_rows = max(1, data.most_scored_rows * data.split.folds // data.rows)
    return min(available, by_time, by_memory, by_scored_rows)
