"""Temperature scaling of probabilities (Guo et al., arXiv 1706.04599)."""

from collections.abc import Callable

import numpy as np

from broadloom.arrays import Array, namespace, softmax

_CANDIDATES = np.geomspace(0.5, 2, 25)
"""Trained networks are seldom off by more than a factor of two."""
_CONVINCING_GAIN = 2.0
"""The rise in log-likelihood that a temperature must bring. Chance gives half a chi-squared value."""
_TINY = 1e-300
"""Keeps the logarithm of 0 finite."""


def fit_temperature(mean_loss_at: Callable[[float], float], rows: int) -> float:
    """The best temperature, shrunk towards 1 the more the less it gains.

    Args:
        mean_loss_at: Gives the mean log loss of some validation rows at a temperature.
        rows: How many rows those are.
    """
    gains = rows * (mean_loss_at(1.0) - np.array([mean_loss_at(each) for each in _CANDIDATES]))
    if not gains.max() > _CONVINCING_GAIN:
        return 1.0
    trust = 1 - _CONVINCING_GAIN / gains.max()
    return float(_CANDIDATES[gains.argmax()] ** trust)


def log_probabilities(probabilities: Array) -> Array:
    return namespace(probabilities).log(probabilities + _TINY)


def tempered(probabilities: Array, temperature: float) -> Array:
    """Probabilities (..., classes), softened by a temperature above 1 or sharpened by one below."""
    if temperature == 1:
        return probabilities
    return softmax(log_probabilities(probabilities) / temperature)
