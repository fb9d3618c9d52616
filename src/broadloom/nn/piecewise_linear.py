"""Piecewise-linear inputs (Gorishniy et al., arXiv 2203.05556): each number also enters as a row of ramps.

A weighted sum of a number's ramps is any broken line with corners at its quantiles, so the first layer can follow
steps and bends that a small network learns only slowly from the number itself.
"""

from collections.abc import Sequence

import numpy as np

from broadloom.arrays import Array, Params, namespace
from broadloom.columns.dataset_stats import without_single_values


def corners(values: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` + 1 rising corners: quantiles at a random offset, with no value used twice however common it is."""
    distinct, rows = np.unique(values, return_counts=True)
    if len(distinct) <= count + 1:
        return np.pad(distinct, (0, count + 1 - len(distinct)), mode="edge")
    reached = np.cumsum(np.minimum(rows, len(values) / count))
    inner = np.searchsorted(reached, (np.arange(1, count) + rng.uniform(-0.4, 0.4)) / count * reached[-1])
    order = np.arange(1, count)
    inner = np.maximum.accumulate((inner - order).clip(0, len(distinct) - count - 1)) + order
    return distinct[[0, *inner, -1]]


def ramps(x: np.ndarray, counts: Sequence[int], rng: np.random.Generator, min_count: int = 1) -> Params:
    """The `line` of each ramp of x (numbers, rows): 0 below its bin and 1 above it."""
    each = [
        corners(without_single_values(np.sort(values), min_count), count, rng)
        for values, count in zip(x, counts, strict=True)
        if count
    ]
    starts = np.concatenate([np.zeros(0), *(points[:-1] for points in each)])
    widths = np.concatenate([np.zeros(0), *(np.diff(points) for points in each)])
    slopes = np.where(widths > 0, 1 / np.maximum(widths, 1e-4), 0)
    return {"slope": slopes, "offset": -starts * slopes, "low": 0 * starts, "high": 0 * starts + 1}


def standardised(x: np.ndarray, limit: float) -> Params:
    """The `line` that gives each input of x (inputs, rows) a mean of 0 and a deviation of 1, and bounds it."""
    deviations = x.std(axis=1)
    slopes = np.where(deviations > 1e-6, 1 / np.maximum(deviations, 1e-6), 0)
    return unchanged(len(x), limit) | {"slope": slopes, "offset": -x.mean(axis=1) * slopes}


def unchanged(width: int, limit: float) -> Params:
    ones = np.ones(width)
    return {"slope": ones, "offset": 0 * ones, "low": -limit * ones, "high": limit * ones}


def centred(params: Params, x: np.ndarray) -> Params:
    """The same lines, lowered by their means on x."""
    means = line(params, x).mean(axis=1, keepdims=True)
    return {name: values if name == "slope" else values - means for name, values in params.items()}


def line(params: Params, x: Array) -> Array:
    """slope * x + offset, kept between low and high. Each of those is (inputs, 1)."""
    xp = namespace(x)
    return xp.minimum(xp.maximum(x * params["slope"] + params["offset"], params["low"]), params["high"])
