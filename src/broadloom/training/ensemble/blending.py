"""Choosing a mixture of members, and a temperature for it, by their answers on validation rows."""

from collections.abc import Sequence

import numpy as np

from broadloom.arrays import softmax
from broadloom.training.layout import WEIGHT_AT
from broadloom.training.scoring import Scorer

_MOST_VALUES = 200_000
_NEAR = 0.2
"""A candidate whose loss is further from the best can help the mean only by chance."""
_TEMPERATURES = np.geomspace(0.5, 2, 25)
_CONVINCING = 2.0
"""The rise in log-likelihood that a temperature must bring. Chance gives half a chi-squared."""


class Blender:
    """For encoded validation rows. Answers are those of `Objective.answer`."""

    def __init__(self, scorer: Scorer, rows: np.ndarray) -> None:
        self._scorer, self._every = scorer, -(-len(rows) * scorer.objective.outputs // _MOST_VALUES)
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
        picks, total = [], np.zeros_like(answers[0])
        for size in range(1, count + 1):
            best = near[np.argmin([self.loss((total + answers[place]) / size) for place in near])]
            picks.append(best)
            total += answers[best]
        return picks

    def calibrated(self, answers: np.ndarray) -> tuple[float, np.ndarray]:
        """A temperature, and the answers under it."""
        temperature = self._temperature(answers)
        return temperature, answers if temperature == 1 else softmax(np.log(answers + 1e-300) / temperature)

    def _temperature(self, answers: np.ndarray) -> float:
        """1, unless the rows show that the probabilities are too bold or too timid."""
        if self._scorer.objective.task == "regression" or self._scorer.objective.loss == "custom":
            return 1.0
        gains = len(self._rows) * (self.loss(answers) - np.array([self.loss(answers, t) for t in _TEMPERATURES]))
        trust = max(0.0, 1 - _CONVINCING / max(gains.max(), 1e-9))
        return float(_TEMPERATURES[gains.argmax()] ** trust)
