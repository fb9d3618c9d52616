"""A small additive model of how large a row's error tends to be, which conformal intervals are normalised by.

    log(scale) = a piecewise-linear curve of the prediction + a step function of each of a few inputs

It is fitted to the square roots of the errors. Their means heed neither outliers, as plain means do, nor errors near 0,
as means of logarithms do.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from broadloom.columns.lookups import Encoded
from broadloom.columns.row_groups import RowGroups
from broadloom.storage import stored

ROWS_PER_KNOT = 60
"""The mean root of so many errors is known to about 5%."""
_MOST_KNOTS = 12
"""Enough for a smooth curve."""
_MOST_INPUTS = 4
"""Further inputs seldom narrow an interval, and each costs time in prediction."""
_SCREENED_ROWS = 2048
"""Enough to pick those inputs on."""
_CONVINCING_DEVIATIONS = 3
"""An input is used if its bins differ this much more than chance would make them."""
_PRIOR_ROWS = 20.0
"""A bin moves the scale halfway to its own once it has this many rows."""
_NUMBER_BINS = 10
"""Each is half a standard deviation wide, and the outer ones are open."""
_ID_BINS = 256
"""The ids of a large category share this many bins, which bounds the model's size."""
_LEAST_RELATIVE_ERROR = 1e-4
"""Added to each error, as a fraction of their mean, so that exact predictions have a logarithm."""


@dataclass(frozen=True)
class Errors:
    """Validation rows with the size of each one's error."""

    predictions: np.ndarray
    sizes: np.ndarray
    features: Encoded
    groups: RowGroups

    def __getitem__(self, rows: np.ndarray) -> "Errors":
        features = {name: array[rows] for name, array in self.features.items()}
        return Errors(self.predictions[rows], self.sizes[rows], features, self.groups[rows])

    def roots(self) -> np.ndarray:
        floor = _LEAST_RELATIVE_ERROR * self.sizes.mean() or 1e-30
        return np.sqrt(self.sizes + floor)


@stored("BinnedInput")
@dataclass(frozen=True, eq=False)
class BinnedInput:
    """One input of the encoded rows, and what each of its bins adds to the logarithm of the scale."""

    array: str
    slot: int
    mean: float
    deviation: float
    """0 for ids, which are their own bins."""
    steps: np.ndarray | None = None

    def bins(self, values: np.ndarray) -> np.ndarray:
        if not self.deviation:
            return values.astype(np.intp) % _ID_BINS
        half_deviations = 2 / self.deviation * (values.astype(np.float64) - self.mean)
        return np.clip(half_deviations + _NUMBER_BINS // 2, 0, _NUMBER_BINS - 1).astype(np.intp)

    def bins_of(self, features: Encoded) -> np.ndarray:
        return self.bins(features[self.array][:, self.slot])


@stored("ErrorScale")
@dataclass(frozen=True, eq=False)
class ErrorScale:
    knots: np.ndarray
    """Rising predictions."""
    heights: np.ndarray
    """The logarithm of the scale at each knot."""
    inputs: tuple[BinnedInput, ...] = ()

    @classmethod
    def constant(cls, errors: Errors) -> "ErrorScale":
        return cls._curve(errors, n_knots=1)

    @classmethod
    def fit(cls, errors: Errors, min_count: int) -> "ErrorScale":
        """The curve first, then one input after another. A bin needs `min_count` rows for a step of its own."""
        roots = errors.roots()
        independent_rows = len(roots) / errors.groups.design_effect(roots)
        curve = cls._curve(errors, int(np.clip(independent_rows // ROWS_PER_KNOT, 1, _MOST_KNOTS)))

        unexplained = roots / np.exp(curve.log_scale(errors.predictions, errors.features) / 2)
        inputs = []
        for candidate in _promising_inputs(errors.features, unexplained):
            bins = candidate.bins_of(errors.features)
            if _evidence(bins, unexplained, errors.groups.design_effect(unexplained)) <= _CONVINCING_DEVIATIONS:
                continue
            totals = np.bincount(bins, unexplained, _ID_BINS)
            counts = np.bincount(bins, minlength=_ID_BINS)
            factors = np.where(counts >= min_count, (totals + _PRIOR_ROWS) / (counts + _PRIOR_ROWS), 1.0)
            inputs.append(replace(candidate, steps=2 * np.log(factors).astype(np.float32)))
            unexplained = unexplained / factors[bins]
        return replace(curve, inputs=tuple(inputs))

    @classmethod
    def _curve(cls, errors: Errors, n_knots: int) -> "ErrorScale":
        roots = errors.roots()
        parts = np.array_split(np.argsort(errors.predictions, kind="stable"), n_knots)
        knots = np.array([errors.predictions[part].mean() for part in parts])
        return cls(knots, heights=2 * np.log([roots[part].mean() for part in parts]))

    def log_scale(self, predictions: np.ndarray, features: Encoded) -> np.ndarray:
        knots, heights = self.knots, self.heights
        total = np.interp(predictions, knots, heights)
        if len(knots) > 1 and knots[-1] > knots[-2] > 0:
            # Past the last knot, errors go on growing by the same power of the prediction, at most in proportion.
            power = np.clip((heights[-1] - heights[-2]) / math.log(knots[-1] / knots[-2]), 0, 1)
            total += power * np.log(np.maximum(predictions / knots[-1], 1))
        for binned in self.inputs:
            assert binned.steps is not None
            total += binned.steps[binned.bins_of(features)]
        return total

    def scores(self, errors: Errors) -> np.ndarray:
        """Each error as a multiple of its predicted scale."""
        return errors.sizes / np.exp(self.log_scale(errors.predictions, errors.features))


def _promising_inputs(features: Encoded, unexplained: np.ndarray) -> list[BinnedInput]:
    """The inputs whose bins differ most in what the curve leaves unexplained, the best first."""
    evidence: dict[BinnedInput, float] = {}
    for name, array in sorted(features.items()):
        by_slot = np.array(array[:_SCREENED_ROWS].T, np.float64, order="C")
        for slot, values in enumerate(by_slot):
            if array.dtype.kind == "f":
                candidate = BinnedInput(name, slot, float(values.mean()), float(values.std()) or 1.0)
            else:
                candidate = BinnedInput(name, slot, mean=0.0, deviation=0.0)
            evidence[candidate] = _evidence(candidate.bins(values), unexplained[:_SCREENED_ROWS])
    return sorted(evidence, key=lambda candidate: -evidence[candidate])[:_MOST_INPUTS]


def _evidence(bins: np.ndarray, values: np.ndarray, design_effect: float = 1.0) -> float:
    """By how many standard deviations the bins' means differ more than chance would make them: a chi-squared test."""
    counts = np.bincount(bins)
    between_bins = (np.bincount(bins, values - values.mean()) ** 2 / np.maximum(counts, 1)).sum()
    chi_squared = between_bins / (values.var() or 1.0) / design_effect
    degrees_of_freedom = max(1, int(np.count_nonzero(counts)) - 1)
    return float((chi_squared - degrees_of_freedom) / math.sqrt(2 * degrees_of_freedom))
