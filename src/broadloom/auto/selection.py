"""Choosing a mixture of members, and a temperature for it, by their answers on validation rows."""

from collections.abc import Sequence

import numpy as np

from broadloom.arrays import tempered
from broadloom.training.encoded_rows import WEIGHT_AT, blocks_of
from broadloom.training.scoring import Scorer

_MOST_VALUES = 200_000
_NEAR = 0.2
"""A candidate whose loss is further from the best can help the mean only by chance."""
_TEMPERATURES = np.geomspace(0.5, 2, 25)
_CONVINCING = 2.0
"""The rise in log-likelihood that a temperature must bring. Chance gives half a chi-squared."""
_FEWEST_ROWS = 256
"""However many classes there are, the choice rests on this many rows."""


class EnsembleSelection:
    """For encoded validation rows. Answers are those of `Objective.answer`."""

    def __init__(self, scorer: Scorer, rows: np.ndarray) -> None:
        self._scorer, self._all_rows = scorer, rows
        self._every = -(-len(rows) // max(_FEWEST_ROWS, _MOST_VALUES // scorer.objective.outputs))
        self._rows = np.ascontiguousarray(rows[:: self._every, : WEIGHT_AT + 1])

    def loss(self, answers: np.ndarray, temperature: float = 1.0) -> float:
        objective, answers = self._scorer.objective, answers[:: self._every]
        if objective.task == "regression":
            scaled = objective.scale(answers)[:, None]
            return self._scorer.loss(np.log(scaled + 1e-300) if objective.loss == "poisson" else scaled, self._rows)
        logs = np.log(answers + 1e-300) / temperature
        return self._scorer.loss(logs[:, 1:] - logs[:, :1] if objective.task == "binary" else logs, self._rows)

    def pick(self, answers: Sequence[np.ndarray], count: int) -> list[int]:
        """Add the candidate that helps the mean most, `count` times over (Caruana et al., 2004)."""
        losses = np.array([self.loss(each) for each in answers])
        near = np.flatnonzero(losses <= losses.min() + _NEAR * abs(losses.min())).tolist()
        if len(near) == 1:
            return near * count
        picks, total = [], np.zeros_like(answers[0])
        for size in range(1, count + 1):
            best = near[np.argmin([self.loss((total + answers[place]) / size) for place in near])]
            picks.append(best)
            total += answers[best]
        return picks

    def temperature(self, answers: np.ndarray) -> float:
        """1, unless the rows show that the probabilities are too bold or too timid.

        After a split by time it is always 1. The trials then err because they have not seen the latest period, which
        says nothing about members that have.
        """
        objective = self._scorer.objective
        if objective.task == "regression" or objective.loss == "custom" or self._scorer.by_time:
            return 1.0
        gains = len(self._rows) * (self.loss(answers) - np.array([self.loss(answers, t) for t in _TEMPERATURES]))
        trust = max(0.0, 1 - _CONVINCING / max(gains.max(), 1e-9))
        return float(_TEMPERATURES[gains.argmax()] ** trust)

    def temperature_for_ensemble(self, answers: Sequence[np.ndarray], picks: Sequence[int]) -> float:
        """For several members of the picked recipes, where the picks may be a single network.

        Averaging softens probabilities by itself. So they are only softened as far as the mean of the two best
        candidates needs it too.
        """
        temperature = self.temperature(mixed(answers, picks))
        if temperature <= 1:
            return temperature
        best_two = np.argsort([self.loss(each) for each in answers])[:2].tolist()
        return float(np.clip(self.temperature(mixed(answers, best_two)), 1, temperature))

    def cross_fitted(self, answers: Sequence[np.ndarray], count: int) -> np.ndarray:
        """The rows' answers under a mixture of `count` picks and a temperature that the other half of them chose."""
        found = np.empty_like(answers[0])
        for scored, choosing in blocks_of(self._all_rows, self._scorer.by_time).halves():
            picks, temperature = list(range(len(answers))), 1.0
            if choosing.any():
                other, theirs = (
                    EnsembleSelection(self._scorer, self._all_rows[choosing]),
                    [each[choosing] for each in answers],
                )
                picks = other.pick(theirs, count)
                temperature = other.temperature(mixed(theirs, picks))
            mean = mixed([each[scored] for each in answers], picks)
            found[scored] = tempered(mean, temperature)
        return found


def mixed(answers: Sequence[np.ndarray], picks: Sequence[int]) -> np.ndarray:
    """The mean of the picked answers."""
    return sum(answers[place] for place in picks) / len(picks)  # type: ignore[return-value]
