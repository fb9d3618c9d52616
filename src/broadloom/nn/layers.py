"""Layers: frozen settings, an `init` that draws parameters, and a pure call on (rows, width) arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from broadloom.arrays import Array, Params, namespace
from broadloom.checks import check_choice, check_count, check_number
from broadloom.nn import initializers
from broadloom.nn.activations import ACTIVATIONS
from broadloom.nn.initializers import Initializer
from broadloom.nn.training import Training
from broadloom.storage import stored


class Layer(ABC):
    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        """The parameters for inputs of this width, and the width of the output."""
        return {}, width

    @abstractmethod
    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array: ...

    def penalty(self, params: Params) -> Array:
        """What regularisation adds to the loss."""
        return 0.0


@stored
@dataclass(frozen=True)
class Dense(Layer):
    units: int
    activation: str = "linear"
    kernel_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"
    l1: float = 0.0
    l2: float = 0.0

    def __post_init__(self) -> None:
        check_count("Dense: units", self.units, 1, 100_000)
        check_choice("activation", self.activation, ACTIVATIONS)
        initializers.get(self.kernel_initializer)
        initializers.get(self.bias_initializer)
        check_number("Dense: l1", self.l1, zero=True)
        check_number("Dense: l2", self.l2, zero=True)

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        kernel = initializers.get(self.kernel_initializer)((width, self.units), rng)
        return {"kernel": kernel, "bias": initializers.get(self.bias_initializer)(self.units, rng)}, self.units

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        return ACTIVATIONS[self.activation](x @ params["kernel"] + params["bias"])

    def penalty(self, params: Params) -> Array:
        kernel, xp = params["kernel"], namespace(params["kernel"])
        return (self.l1 and self.l1 * xp.sum(xp.abs(kernel))) + (self.l2 and self.l2 * xp.sum(kernel * kernel))


@stored
@dataclass(frozen=True)
class Dropout(Layer):
    """In training only, zeroes each input with probability `rate` and scales up the rest."""

    rate: float

    def __post_init__(self) -> None:
        check_number("Dropout: rate", self.rate, zero=True, below=1)

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        return training.dropout(x, self.rate) if training and self.rate else x


@stored
@dataclass(frozen=True)
class BatchNorm(Layer):
    """Standardises each input: over the batch in training, and by moving averages afterwards."""

    momentum: float = 0.9
    epsilon: float = 1e-3

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        zeros, ones = np.zeros(width, np.float32), np.ones(width, np.float32)
        return {"scale": ones, "bias": zeros, "moving_mean": zeros, "moving_variance": ones}, width

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        xp = namespace(x)
        mean, variance = params["moving_mean"], params["moving_variance"]
        if training:
            old_mean, old_variance = mean, variance
            mean = xp.mean(x, axis=0)
            variance = xp.mean((x - mean) ** 2, axis=0)
            training.move(
                moving_mean=mean + self.momentum * (old_mean - mean),
                moving_variance=variance + self.momentum * (old_variance - variance),
            )
        return (x - mean) * (params["scale"] / xp.sqrt(variance + self.epsilon)) + params["bias"]


@stored
@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """Layers applied one after another. Each layer's parameters lie under its position."""

    layers: tuple[Layer, ...]

    def __init__(self, *given: Layer, layers: tuple[Layer, ...] = ()) -> None:
        object.__setattr__(self, "layers", (*given, *layers))

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        params = {}
        for i, layer in enumerate(self.layers):
            params[str(i)], width = layer.build(width, rng)
        return params, width

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        for i, layer in enumerate(self.layers):
            x = layer(params[str(i)], x, training and training.within(str(i)))
        return x

    def penalty(self, params: Params) -> Array:
        return sum(layer.penalty(params[str(i)]) for i, layer in enumerate(self.layers))
