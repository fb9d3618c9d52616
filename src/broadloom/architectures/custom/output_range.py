"""Which values a user's network can give, so that a final sigmoid or softmax is applied once and not twice."""

import numpy as np

from broadloom.arrays import Params
from broadloom.nn import Layer, Sequential
from broadloom.nn.training import MOVING_PREFIX
from broadloom.nn.user_modules import UserModule
from broadloom.tasks.base import OutputRange

_RANGE_BY_ACTIVATION: dict[str, OutputRange] = {
    "linear": "any",
    "sigmoid": "probabilities",
    "softmax": "probabilities",
    "tanh": "bounded",
}
"""After the other activations, values are "positive", or nearly so."""

_PROBE_ROWS = 16
_PROBE_DRAWS = 12
"""Rows, and draws of random weights: enough for a layer that can give either sign to show both."""
_LARGE_NOISE = 3
_HUGE_NOISE = 100
"""Standard deviations of the inputs and weights. The first already saturates a sigmoid or a tanh."""
_BOUNDED_GROWTH = 2
"""From the large noise to the huge one, unbounded values grow at least thirtyfold, and bounded ones less than this."""
_PROBABILITY_TOLERANCE = 1e-6
"""A float32 softmax can round to slightly more than 1."""
_TARGET_UNITS_MAGNITUDE = 30.0
"""An untrained module with values this large must be scaling them to the target's units itself."""


def output_range(layers: Sequential, params: Params, width: int) -> OutputRange:
    """The range of the final activation or, if the user's code ends the network, the range that trying it shows.

    Args:
        layers: The user's network.
        params: Its first parameters.
        width: Its number of inputs.
    """
    activation = layers.final_activation
    if activation is not None:
        return _RANGE_BY_ACTIVATION.get(activation, "positive")
    position = max(position for position, layer in enumerate(layers.layers) if isinstance(layer, UserModule))
    rng = np.random.default_rng(0)
    if position > 0:
        _, width = Sequential(layers.layers[:position]).build(width, rng)
    return _probe(layers.layers[position], params[str(position)], width, rng)


def _probe(layer: Layer, params: Params, width: int, rng: np.random.Generator) -> OutputRange:
    """Try a layer on ever more extreme inputs and weights."""
    untrained = _values_under_noise(layer, params, width, 0, rng)
    large = _values_under_noise(layer, params, width, _LARGE_NOISE, rng)
    huge = _values_under_noise(layer, params, width, _HUGE_NOISE, rng)
    extremes = np.concatenate([large, huge])
    if not extremes.any():  # only zeros, or nothing but NaN, which tells nothing
        return "any"
    if extremes.min() >= 0 and extremes.max() <= 1 + _PROBABILITY_TOLERANCE:
        return "probabilities"
    saturates = np.abs(huge).max(initial=0) <= _BOUNDED_GROWTH * np.abs(large).max(initial=0)
    if saturates or np.abs(untrained).mean() > _TARGET_UNITS_MAGNITUDE:
        return "bounded"  # in both cases the values are the predictions themselves, and must not be scaled
    return "positive" if extremes.min() >= 0 else "any"


def _values_under_noise(layer: Layer, params: Params, width: int, noise: float, rng: np.random.Generator) -> np.ndarray:
    """All that a layer gives, apart from NaN, for random inputs and with noise of this size added to its weights."""
    x = rng.standard_normal((_PROBE_ROWS, width), np.float32) * max(noise, 1)
    n_draws = _PROBE_DRAWS if noise else 1
    with np.errstate(all="ignore"):
        values = np.concatenate([np.ravel(layer(_with_noise(params, noise, rng), x)) for _ in range(n_draws)])
    return values[~np.isnan(values)]


def _with_noise(params: Params, noise: float, rng: np.random.Generator) -> Params:
    noisy: Params = {}
    for name, value in params.items():
        if isinstance(value, dict):
            noisy[name] = _with_noise(value, noise, rng)
        elif name.startswith(MOVING_PREFIX):  # noise would make a moving variance negative
            noisy[name] = np.asarray(value)
        else:
            noisy[name] = np.asarray(value + noise * rng.standard_normal(value.shape, np.float32))
    return noisy
