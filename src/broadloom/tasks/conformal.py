"""Prediction intervals by normalised conformal prediction (Lei et al., arXiv 1604.04173, section 5.2).

A small model predicts the scale of a row's error. The validation errors, each divided by its predicted scale, are the
conformity scores: their quantiles tell how many scales an interval must reach to each side. Each half of those rows is
scored by a model of the other half, which shares no copy or group with it, and holds no later time.
"""

import math
from dataclasses import dataclass

import numpy as np

from broadloom.columns import Encoder
from broadloom.columns.lookups import Encoded
from broadloom.errors import BroadloomError
from broadloom.storage import stored
from broadloom.tasks.error_scale import ROWS_PER_KNOT, Errors, ErrorScale
from broadloom.tasks.held_out import HeldOut

_MOST_ROWS = 16_384
"""More validation rows would change the coverage by under half a percent."""
_KEPT_SCORES = 500
"""A model keeps this many quantiles of the scores, which is a step of 0.2% in the level."""
_FEWEST_INDEPENDENT = 20
"""The rows of a few large groups count as at least this many, which is enough for a level of 0.95."""
_FEWEST_ROWS_FOR_A_SCALE = 4 * ROWS_PER_KNOT
"""With fewer, each half could not even fit a curve of two knots, and the scale is a constant."""
_ROUNDING = 1e-9
"""Keeps a product such as 20 * 0.95 from being rounded up to the next rank."""


@stored("ConformalIntervals")
@dataclass(frozen=True, eq=False)
class ConformalIntervals:
    scales: tuple[ErrorScale, ...]
    """One for each half of the validation rows. A new row gets their geometric mean."""
    ranks: np.ndarray
    """Rising ranks among the conformity scores, from 1. The last is the number of independent validation rows."""
    scores: np.ndarray
    """The conformity score at each of those ranks."""
    never_negative: bool
    """No training label was negative, so intervals stop at 0."""

    @classmethod
    def fit(
        cls, held_out: HeldOut, encoder: Encoder, min_count: int, never_negative: bool
    ) -> "ConformalIntervals | None":
        """Calibrate on validation rows. None if none of them has a finite error."""
        errors, weights = _distinct_errors(held_out, encoder)
        if not len(weights):
            return None
        scales, scored_rows, scores = _cross_fitted_scores(errors, min_count)

        # Related rows show less than as many independent ones, and a conformal interval allows for how few it has seen.
        independent_rows = len(scores) / errors.groups[scored_rows].design_effect(scores)
        count = round(np.clip(independent_rows, min(len(scores), _FEWEST_INDEPENDENT), len(scores)))
        ranks = np.unique(np.ceil(np.linspace(1, count, _KEPT_SCORES)).astype(np.int32))
        levels = (ranks / count - _ROUNDING).clip(0)
        quantiles = np.quantile(scores, levels, weights=weights[scored_rows], method="inverted_cdf")
        return cls(tuple(scales), ranks, quantiles.astype(np.float32), never_negative)

    def score_at(self, level: float) -> float:
        """How many scales an interval must reach to each side, to hold the fraction `level` of actual values."""
        rows = int(self.ranks[-1])
        rank = math.ceil((rows + 1) * level - _ROUNDING)
        if rank > rows:
            needed = math.ceil(level / (1 - level) - _ROUNDING)
            highest_level = math.floor(1e4 * rows / (rows + 1)) / 1e4
            raise BroadloomError(
                f"An interval of {level:g} needs {needed:,} validation rows, and this model had {rows:,}. "
                f"Ask for at most {highest_level:g}, or train on more rows."
            )
        return float(self.scores[np.searchsorted(self.ranks, rank)])

    def bounds(self, features: Encoded, predictions: np.ndarray, level: float) -> np.ndarray:
        """The lower and upper ends (rows, 2) for encoded rows with these predictions (rows,)."""
        log_scales = [scale.log_scale(predictions, features) for scale in self.scales]
        reach = self.score_at(level) * np.exp(np.mean(log_scales, axis=0))
        floor = np.minimum(predictions, 0.0) if self.never_negative else -np.inf
        return np.column_stack([np.maximum(predictions - reach, floor), predictions + reach])


def _distinct_errors(held_out: HeldOut, encoder: Encoder) -> tuple[Errors, np.ndarray]:
    """A shuffled sample of the rows' errors, and their weights. Copies become one row with all their weight."""
    observations = held_out.copy_ids + 1j * held_out.labels  # NumPy compares complex numbers as pairs
    _, distinct_rows, copy_of = np.unique(observations, return_index=True, return_inverse=True)
    weights = np.bincount(copy_of, held_out.weights)
    sizes = np.abs(held_out.labels - held_out.outputs)

    kept = np.flatnonzero(np.isfinite(sizes[distinct_rows]))
    if len(kept) > _MOST_ROWS:
        kept = np.sort(np.random.default_rng(0).choice(kept, _MOST_ROWS, replace=False))
    kept = np.random.default_rng(0).permutation(kept)

    # Lists and texts have no value of their own in each slot, so they cannot tell scales apart.
    names = {*encoder.lookups, "numbers", "flags", "wide_numbers"}
    features = {name: array for name, array in held_out.features.items() if name in names}
    errors = Errors(held_out.outputs, sizes, features, held_out.groups)
    return errors[distinct_rows[kept]], weights[kept]


def _cross_fitted_scores(errors: Errors, min_count: int) -> tuple[list[ErrorScale], np.ndarray, np.ndarray]:
    """Models of the scale, the positions of the rows that they scored without having seen them, and those scores."""
    halves = [
        (scored, fitted)
        for scored, fitted in errors.groups.halves()
        if np.count_nonzero(scored) >= ROWS_PER_KNOT and np.count_nonzero(fitted) >= ROWS_PER_KNOT
    ]
    if len(errors.sizes) < _FEWEST_ROWS_FOR_A_SCALE or not halves:
        constant = ErrorScale.constant(errors)  # it cancels out, so it may be fitted on the rows that it scores
        return [constant], np.arange(len(errors.sizes)), constant.scores(errors)

    scales, positions, scores = [], [], []
    for scored, fitted in halves:
        scale = ErrorScale.fit(errors[fitted], min_count)
        scales.append(scale)
        positions.append(np.flatnonzero(scored))
        scores.append(scale.scores(errors[scored]))
    return scales, np.concatenate(positions), np.concatenate(scores)
