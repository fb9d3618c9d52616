"""Linear models in closed form or nearly so. NumPy fits them, so nothing is compiled.

The inputs x (rows, inputs) are standardised, and the rows' weights have a mean of 1.
"""

from typing import NamedTuple

import numpy as np

_PENALTY = 1.0
"""The ridge penalty, in rows. It only has to keep equal inputs from making the equations singular."""
_LARGEST_LABEL = 50.0
"""Scaled labels are clipped to this many deviations, so that one wild label cannot decide a fit."""
_NEWTON_STEPS = 8
"""A Poisson regression has settled by then."""
_LARGEST_LOGIT_STEP = 2.0
"""Newton's method overshoots on an exponential, so no step moves any row's logit further."""


class LinearModel(NamedTuple):
    """logits = x @ kernel + bias"""

    kernel: np.ndarray
    """(inputs, outputs)"""
    bias: np.ndarray
    """(outputs,)"""


def ridge(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted ridge regression: coefficients (inputs,) for y (rows,), or (inputs, targets) for y (rows, targets)."""
    weighted = x.T * weights.astype(np.float64)
    return np.linalg.solve(weighted @ x + _PENALTY * np.eye(x.shape[1]), weighted @ y)


def least_squares(x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Coefficients (inputs,) for scaled labels."""
    return ridge(x, labels.clip(-_LARGEST_LABEL, _LARGEST_LABEL), weights)


def poisson_regression(x: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Coefficients (inputs,) of the logarithm of the rate, by iteratively reweighted least squares."""
    coefficients = np.zeros(x.shape[1])
    for _ in range(_NEWTON_STEPS):
        rates = np.exp(x @ coefficients)
        step = ridge(x, counts / rates - 1, weights * rates)
        coefficients += step / max(1.0, np.abs(x @ step).max() / _LARGEST_LOGIT_STEP)
    return coefficients


def linear_discriminant(x: np.ndarray, classes: np.ndarray, weights: np.ndarray, priors: np.ndarray) -> LinearModel:
    """Linear discriminant analysis, with a logit for each class. `classes` (rows,) holds indices into `priors`."""
    means = np.zeros((len(priors), x.shape[1]))
    np.add.at(means, classes, x * weights[:, None])
    means /= np.bincount(classes, weights, len(priors))[:, None] + _PENALTY
    within = x - means[classes]
    covariance = ((within.T * weights) @ within + _PENALTY * np.eye(x.shape[1])) / len(x)
    kernel = np.linalg.solve(covariance, means.T)
    bias = np.log(priors) - (means.T * kernel).sum(axis=0) / 2
    return LinearModel(kernel, bias)
