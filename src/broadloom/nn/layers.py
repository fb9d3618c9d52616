"""Layers: frozen settings, a `build` that draws parameters, and a pure call on (rows, width) arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from broadloom import initializers, limits
from broadloom.arrays import Array, Params, namespace
from broadloom.errors import BroadloomError, check_count, check_number
from broadloom.initializers import Initializer
from broadloom.nn import activations
from broadloom.nn.activations import ACTIVATIONS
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

    @property
    def label(self) -> str:
        """What summaries and errors call this layer."""
        return type(self).__name__


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except BroadloomError as error:
        raise BroadloomError(f"{place}: {error}") from None


def _check_size(values: int) -> None:
    if values * 4 > limits.MAX_EMBEDDING_BYTES:
        raise BroadloomError(
            f"It needs {values:,} parameters, past the limit of {limits.MAX_EMBEDDING_BYTES >> 30} GB. Make it smaller."
        )


@stored("Dense")
@dataclass(frozen=True)
class Dense(Layer):
    """activation(x @ kernel + bias). The loss gains l1 * sum(|kernel|) + l2 * sum(kernel²)."""

    units: int
    activation: Any = "linear"
    kernel_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"
    l1: float = 0.0
    l2: float = 0.0

    def __post_init__(self) -> None:
        with _naming(f"Dense({self.units!r:.20})"):
            check_count("units", self.units, 1, 100_000)
            object.__setattr__(self, "activation", activations.name_of(self.activation))
            initializers.get(self.kernel_initializer)
            initializers.get(self.bias_initializer)
            check_number("l1", self.l1, zero=True)
            check_number("l2", self.l2, zero=True)

    @property
    def label(self) -> str:
        return f"Dense({self.units})" if self.activation == "linear" else f"Dense({self.units}, {self.activation})"

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        _check_size(width * self.units)
        kernel = initializers.get(self.kernel_initializer)((width, self.units), rng)
        return {"kernel": kernel, "bias": initializers.get(self.bias_initializer)(self.units, rng)}, self.units

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        _check_width(x, params["kernel"].shape[-2])
        return ACTIVATIONS[self.activation](x @ params["kernel"] + params["bias"])

    def penalty(self, params: Params) -> Array:
        kernel, xp = params["kernel"], namespace(params["kernel"])
        # Unlike abs, this has the slope 0 at 0 in every library.
        size = self.l1 and self.l1 * xp.sum(kernel * xp.sign(kernel))
        return size + (self.l2 and self.l2 * xp.sum(kernel * kernel))


@stored("Activation")
@dataclass(frozen=True)
class Activation(Layer):
    activation: Any

    def __post_init__(self) -> None:
        with _naming("Activation"):
            object.__setattr__(self, "activation", activations.name_of(self.activation))

    @property
    def label(self) -> str:
        return f"Activation({self.activation})"

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        return ACTIVATIONS[self.activation](x)


@stored("Dropout")
@dataclass(frozen=True)
class Dropout(Layer):
    """In training only, zeroes each input with probability `rate` and scales up the rest."""

    rate: float

    def __post_init__(self) -> None:
        check_number("Dropout: rate", self.rate, zero=True, below=1)

    @property
    def label(self) -> str:
        return f"Dropout({self.rate:g})"

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        return training.dropout(x, self.rate) if training and self.rate else x


@stored("BatchNorm")
@dataclass(frozen=True)
class BatchNorm(Layer):
    """Standardises each input: over the batch in training, and by moving averages afterwards."""

    momentum: float = 0.9
    epsilon: float = 1e-3

    def __post_init__(self) -> None:
        check_number("BatchNorm: momentum", self.momentum, zero=True, below=1)
        check_number("BatchNorm: epsilon", self.epsilon)

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        zeros, ones = np.zeros(width, np.float32), np.ones(width, np.float32)
        return {"scale": ones, "bias": zeros, "moving_mean": zeros, "moving_variance": ones}, width

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        _check_width(x, params["scale"].shape[-1])
        mean, variance = params["moving_mean"], params["moving_variance"]
        if training and x.shape[0] > 1:  # a lone row has no variance to learn from
            xp, old_mean, old_variance = namespace(x), mean, variance
            mean = xp.mean(x, axis=0)
            variance = xp.mean((x - mean) ** 2, axis=0)
            training.move(
                moving_mean=mean + self.momentum * (old_mean - mean),
                moving_variance=variance + self.momentum * (old_variance - variance),
            )
        elif training:
            training.move(moving_mean=mean, moving_variance=variance)
        return (x - mean) * (params["scale"] / namespace(variance).sqrt(variance + self.epsilon)) + params["bias"]


@stored("LayerNorm")
@dataclass(frozen=True)
class LayerNorm(Layer):
    """Standardises each row over its inputs."""

    epsilon: float = 1e-3

    def __post_init__(self) -> None:
        check_number("LayerNorm: epsilon", self.epsilon)

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        return {"scale": np.ones(width, np.float32), "bias": np.zeros(width, np.float32)}, width

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        _check_width(x, params["scale"].shape[-1])
        xp = namespace(x)
        centered = x - xp.mean(x, axis=-1, keepdims=True)
        variance = xp.mean(centered * centered, axis=-1, keepdims=True)
        return centered / xp.sqrt(variance + self.epsilon) * params["scale"] + params["bias"]


@stored("EmbeddingLayer")
@dataclass(frozen=True)
class EmbeddingLayer(Layer):
    """A learnt vector for each id from 0 to `size` - 1: (rows, k) to (rows, k * dim). Any other number gives zeros.

    Its public name is `Embedding`, which in files stands for the feature column.
    """

    size: int
    dim: int
    initializer: str | Initializer = "uniform"

    def __post_init__(self) -> None:
        with _naming("Embedding"):
            check_count("size", self.size, 1, 2**24)  # ids arrive as float32
            check_count("dim", self.dim)
            _check_size(self.size * self.dim)
            initializers.get(self.initializer)

    @property
    def label(self) -> str:
        return f"Embedding({self.size}, {self.dim})"

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        return {"table": initializers.get(self.initializer)((self.size, self.dim), rng)}, width * self.dim

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        xp = namespace(params["table"] if isinstance(x, np.ndarray) else x)
        flat = xp.reshape(xp.astype(xp.asarray(x), xp.float32), (-1,))
        known = (flat >= 0) & (flat < self.size) & (xp.floor(flat) == flat)
        ids = xp.astype(xp.where(known, flat, 0.0), xp.arange(1).dtype)  # each library's own type for positions
        rows = xp.take(xp.asarray(params["table"]), ids, axis=0)
        return xp.reshape(xp.where(known[:, None], rows, 0.0), (-1, (x.shape[1] if x.ndim > 1 else 1) * self.dim))


@stored("Input")
@dataclass(frozen=True)
class Input(Layer):
    """A network's first layer: its feature columns, side by side in the order given. Their embeddings are trained."""

    columns: Any

    def __post_init__(self) -> None:
        from broadloom.columns import flatten  # only now, for it loads Polars

        with _naming("Input"):
            object.__setattr__(self, "columns", flatten(self.columns))

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        return x.look_up(params) if hasattr(x, "look_up") else x


def _check_width(x: Array, built_for: int) -> None:
    if isinstance(x.shape[-1], int) and x.shape[-1] != built_for:
        raise BroadloomError(
            f"It was built for {built_for} inputs a row, but got an array of shape {tuple(x.shape)}. "
            "Give it the columns that it was built for, or build it again."
        )
