"""Piecewise-linear encoding (Gorishniy et al., arXiv 2203.05556): a number enters as one input for each of its bins.

A bin's input is 0 below the bin, 1 above it, and rises in a straight line within it. A weighted sum of those is any
broken line with corners at the bins' edges, so the first layer can follow steps and bends that a small network learns
only slowly from the number itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from broadloom.arrays import Array, namespace
from broadloom.columns.dataset_stats import without_single_values

_EDGE_JITTER = 0.4
"""The inner edges move at random by up to this fraction of a bin, so that the members of an ensemble differ."""
_NARROWEST_BIN = 1e-4
"""In scaled units. It bounds the slopes, which float32 could not follow."""
_LEAST_DEVIATION = 1e-6
"""An input that varies less is constant, apart from rounding."""


class ClippedAffine(NamedTuple):
    """`clip(slope * x + offset, low, high)` for x (inputs, rows). Each field is (inputs, 1).

    It can encode a bin, standardise an input or only bound it, so one pass prepares all inputs of a network.
    """

    slope: Array
    offset: Array
    low: Array
    high: Array

    def __call__(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.minimum(xp.maximum(x * self.slope + self.offset, self.low), self.high)

    def centered(self, x: np.ndarray) -> "ClippedAffine":
        """Shifted so that each result has a mean of 0 on x."""
        means = self(x).mean(axis=1, keepdims=True)
        return ClippedAffine(self.slope, self.offset - means, self.low - means, self.high - means)

    def scaled(self, factors: np.ndarray) -> "ClippedAffine":
        """With each result multiplied by its factor. Those are (inputs,), and not negative."""
        column = factors[:, None].astype(np.float32)
        return ClippedAffine(*(values * column for values in self))


def concatenate(parts: Sequence[ClippedAffine]) -> ClippedAffine:
    """One float32 function for the inputs of all parts."""
    return ClippedAffine(*(np.concatenate(values).astype(np.float32) for values in zip(*parts, strict=True)))


def encode_bins(values: np.ndarray, n_bins: int, rng: np.random.Generator, min_count: int = 1) -> ClippedAffine:
    """The piecewise-linear encoding of one number, to be applied to a copy of it for each bin.

    Args:
        values: The number in some training rows: (rows,).
        n_bins: With too few distinct values, the last bins are empty and always give 0.
        rng: Moves the edges.
        min_count: No edge is a value that fewer rows hold.
    """
    edges = bin_edges(without_single_values(np.sort(values), min_count), n_bins, rng)[:, None]
    starts = edges[:-1].astype(np.float64)
    widths = np.diff(edges, axis=0).astype(np.float64)
    slopes = np.where(widths > 0, 1 / np.maximum(widths, _NARROWEST_BIN), 0)
    return ClippedAffine(slopes, -starts * slopes, low=np.zeros_like(slopes), high=np.ones_like(slopes))


def bin_edges(values: np.ndarray, n_bins: int, rng: np.random.Generator) -> np.ndarray:
    """`n_bins` + 1 rising edges: jittered quantiles, with no value used twice however common it is."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_bins + 1:
        return np.pad(distinct, (0, n_bins + 1 - len(distinct)), mode="edge")
    cumulative = np.cumsum(np.minimum(counts, len(values) / n_bins))  # no value counts for more than a bin
    ranks = np.arange(1, n_bins)
    quantiles = (ranks + rng.uniform(-_EDGE_JITTER, _EDGE_JITTER)) / n_bins
    inner = np.searchsorted(cumulative, quantiles * cumulative[-1])
    # Positions rise strictly if their excess over their ranks never falls.
    excess = np.maximum.accumulate((inner - ranks).clip(0, len(distinct) - n_bins - 1))
    return distinct[[0, *(excess + ranks), -1]]


def standardize(x: np.ndarray, limit: float) -> ClippedAffine:
    """Gives each input of x (inputs, rows) a mean of 0 and a deviation of 1, and keeps it within ±`limit`."""
    deviations = x.std(axis=1, keepdims=True)
    slopes = np.where(deviations > _LEAST_DEVIATION, 1 / np.maximum(deviations, _LEAST_DEVIATION), 0)
    return bound(len(x), limit)._replace(slope=slopes, offset=-x.mean(axis=1, keepdims=True) * slopes)


def bound(n_inputs: int, limit: float) -> ClippedAffine:
    """Leaves inputs as they are within ±`limit`."""
    ones = np.ones((n_inputs, 1))
    return ClippedAffine(slope=ones, offset=np.zeros_like(ones), low=-limit * ones, high=limit * ones)
