"""Ensemble selection: a mixture of candidates, and a temperature for it, by their outputs on validation rows."""

import math
from collections.abc import Sequence

import numpy as np

from broadloom.auto.config import SELECTION
from broadloom.training.data import TrainingData


class EnsembleSelection:
    """A candidate is given as its outputs for all the rows: (rows,) or (rows, classes), as `Task.outputs` gives them.

    Args:
        data: The run's data.
        rows: Encoded validation rows. Of very many, only a sample is scored.
    """

    def __init__(self, data: TrainingData, rows: np.ndarray) -> None:
        self._data = data
        self._rows = rows
        max_rows = max(SELECTION.min_rows, SELECTION.max_values // data.task.n_outputs)
        self._scored = slice(None, None, math.ceil(len(rows) / max_rows))
        self._labels = data.layout.labels(rows[self._scored])

    def loss(self, outputs: np.ndarray, temperature: float = 1.0) -> float:
        return self._data.mean_loss(self._data.task.logits(outputs[self._scored]) / temperature, self._labels)

    def pick(self, candidates: Sequence[np.ndarray], n_picks: int) -> list[int]:
        """Indices of candidates, with repeats: each time the one that helps the mean most (Caruana et al., 2004)."""
        losses = np.array([self.loss(outputs) for outputs in candidates])
        eligible = np.flatnonzero(losses <= losses.min() + SELECTION.max_excess_loss * abs(losses.min())).tolist()
        if len(eligible) == 1:
            return eligible * n_picks
        picks = []
        total = np.zeros_like(candidates[0])
        for size in range(1, n_picks + 1):
            best = eligible[np.argmin([self.loss((total + candidates[index]) / size) for index in eligible])]
            picks.append(best)
            total += candidates[best]
        return picks

    def temperature(self, outputs: np.ndarray) -> float:
        """1, unless the rows show that the probabilities are overconfident or underconfident.

        After a split by time it is always 1. The trials then err because they have not seen the latest period, which
        says nothing about members that have.
        """
        if self._data.by_time:
            return 1.0
        return self._data.task.fit_temperature(lambda each: self.loss(outputs, each), len(self._labels.weights))

    def temperature_for_ensemble(self, candidates: Sequence[np.ndarray], picks: Sequence[int]) -> float:
        """For several members of the picked presets, although the picks may all be one network.

        Averaging softens probabilities by itself. So they are only softened as far as the mean of the two best
        candidates needs it too.
        """
        temperature = self.temperature(_mean_of(candidates, picks))
        if temperature <= 1:
            return temperature
        best_two = np.argsort([self.loss(outputs) for outputs in candidates])[:2].tolist()
        return float(np.clip(self.temperature(_mean_of(candidates, best_two)), 1, temperature))

    def cross_fitted(self, candidates: Sequence[np.ndarray], n_picks: int) -> np.ndarray:
        """Outputs that are fair to score: each half of the rows gets the picks and temperature that the other chose."""
        outputs = np.empty_like(candidates[0])
        for is_scored, is_choosing in self._data.groups(self._rows).halves():
            picks, temperature = self._choose_on(is_choosing, candidates, n_picks)
            mean = _mean_of([each[is_scored] for each in candidates], picks)
            outputs[is_scored] = self._data.task.calibrated(mean, temperature)
        return outputs

    def _choose_on(self, mask: np.ndarray, candidates: Sequence[np.ndarray], n_picks: int) -> tuple[list[int], float]:
        """The picks and the temperature by some of the rows. Without any rows, all candidates count alike."""
        if not mask.any():
            return list(range(len(candidates))), 1.0
        selection = EnsembleSelection(self._data, self._rows[mask])
        candidates = [outputs[mask] for outputs in candidates]
        picks = selection.pick(candidates, n_picks)
        return picks, selection.temperature(_mean_of(candidates, picks))


def _mean_of(candidates: Sequence[np.ndarray], picks: Sequence[int]) -> np.ndarray:
    return np.asarray(sum(candidates[index] for index in picks)) / len(picks)
