"""Choosing a mixture of members, and a temperature for it, by their answers on validation rows."""

from collections.abc import Sequence

import numpy as np

from broadloom.training.data import TrainingData

_MOST_VALUES = 200_000
_NEAR = 0.2
"""A candidate whose loss is further from the best can help the mean only by chance."""
_FEWEST_ROWS = 256
"""However many classes there are, the choice rests on this many rows."""


class EnsembleSelection:
    """For encoded validation rows. Answers are those of `Task.answer`."""

    def __init__(self, data: TrainingData, rows: np.ndarray) -> None:
        self._data, self._all_rows = data, rows
        self._every = -(-len(rows) // max(_FEWEST_ROWS, _MOST_VALUES // data.task.n_outputs))
        self._labels = data.layout.labels(rows[:: self._every])

    def loss(self, answers: np.ndarray, temperature: float = 1.0) -> float:
        return self._data.mean_loss(self._data.task.logits(answers[:: self._every]) / temperature, self._labels)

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
        if self._data.by_time:
            return 1.0
        return self._data.task.fit_temperature(lambda each: self.loss(answers, each), len(self._labels.weights))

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
        for scored, choosing in self._data.groups(self._all_rows).halves():
            picks, temperature = list(range(len(answers))), 1.0
            if choosing.any():
                other, theirs = (
                    EnsembleSelection(self._data, self._all_rows[choosing]),
                    [each[choosing] for each in answers],
                )
                picks = other.pick(theirs, count)
                temperature = other.temperature(mixed(theirs, picks))
            mean = mixed([each[scored] for each in answers], picks)
            found[scored] = self._data.task.calibrated(mean, temperature)
        return found


def mixed(answers: Sequence[np.ndarray], picks: Sequence[int]) -> np.ndarray:
    """The mean of the picked answers."""
    return sum(answers[place] for place in picks) / len(picks)  # type: ignore[return-value]
