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
from broadloom.nn.protocols import holds_ids
from broadloom.nn.training import Training
from broadloom.storage import stored

MAX_UNITS = 100_000
"""Far wider than any layer for tables, so a greater number is a slip."""
_MAX_IDS = 2**24
"""Ids reach a layer as float32, which holds every whole number up to this one."""


class Layer(ABC):
    """The base class of layers. A subclass defines `__call__` and, if it has parameters, `build`.

    Example:
        >>> class Shift(bl.nn.Layer):
        ...     def build(self, width, rng):
        ...         return {"by": np.ones(width, np.float32)}, width
        ...
        ...     def __call__(self, params, x, training=None):
        ...         return x + params["by"]
        >>> params, width = Shift().build(2, np.random.default_rng(0))
        >>> Shift()(params, np.zeros((1, 2)))
        array([[1., 1.]])
    """

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        """Draw the first parameters.

        Args:
            width: The number of inputs a row.
            rng: The source of all random values.

        Returns:
            float32 arrays by name, and the number of outputs a row.
        """
        return {}, width

    @abstractmethod
    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        """The forward pass.

        Args:
            params: As `build` gives them.
            x: Inputs (rows, width).
            training: Given in training, and None in prediction.

        Returns:
            An array (rows, outputs).
        """

    def penalty(self, params: Params) -> Array:
        """What regularisation adds to the loss.

        Args:
            params: As `build` gives them.

        Returns:
            A scalar.
        """
        return 0.0

    @property
    def label(self) -> str:
        """What summaries and errors call this layer."""
        return type(self).__name__


@stored("Dense")
@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer: `activation(x @ kernel + bias)`, from (rows, inputs) to (rows, units).

    Its parameters are `kernel` (inputs, units) and `bias` (units,).

    Args:
        units: The number of outputs a row.
        activation: As for `Activation`.
        kernel_initializer: A name, or an object of `bl.nn.initializers`.
        bias_initializer: Likewise.
        l1: Adds `l1 * sum(abs(kernel))` to the loss.
        l2: Adds `l2 * sum(kernel**2)` to the loss.

    Example:
        >>> network = bl.nn.Sequential(bl.nn.Dense(2, "relu", kernel_initializer="ones"))
        >>> network(network.init(3), np.array([[1.0, 2.0, 3.0]]))
        array([[6., 6.]])
    """

    units: int
    activation: Any = "linear"  # an `ActivationLike`, which is replaced by its name
    kernel_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"
    l1: float = 0.0
    l2: float = 0.0

    def __post_init__(self) -> None:
        with _errors_named(f"Dense({self.units!r:.20})"):
            check_count("units", self.units, 1, MAX_UNITS)
            object.__setattr__(self, "activation", activations.name_of(self.activation))
            initializers.get(self.kernel_initializer)  # refuses an unknown name at once
            initializers.get(self.bias_initializer)
            check_number("l1", self.l1, zero=True)
            check_number("l2", self.l2, zero=True)

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        _check_size(width * self.units)
        kernel = initializers.get(self.kernel_initializer)((width, self.units), rng)
        bias = initializers.get(self.bias_initializer)(self.units, rng)
        return {"kernel": kernel, "bias": bias}, self.units

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        _check_width(x, params["kernel"].shape[-2])
        activation = ACTIVATIONS[self.activation]
        return activation(x @ params["kernel"] + params["bias"])

    def penalty(self, params: Params) -> Array:
        kernel = params["kernel"]
        xp = namespace(kernel)
        penalty = 0.0
        if self.l1:
            penalty += self.l1 * xp.sum(kernel * xp.sign(kernel))  # unlike abs, its slope at 0 is 0 in every library
        if self.l2:
            penalty += self.l2 * xp.sum(kernel * kernel)
        return penalty

    @property
    def label(self) -> str:
        return f"Dense({self.units})" if self.activation == "linear" else f"Dense({self.units}, {self.activation})"


@stored("Activation")
@dataclass(frozen=True)
class Activation(Layer):
    """An activation as a layer of its own. It keeps the shape (rows, width), and has no parameters.

    Args:
        activation: "relu", "leaky_relu" (slope 0.2), "elu", "selu", "gelu", "silu", "tanh", "sigmoid", "softplus",
            "softmax" or "linear". None means "linear", and a function such as `jax.nn.relu` counts as its name.

    Example:
        >>> bl.nn.Activation("relu")({}, np.array([[-1.0, 2.0]]))
        array([[0., 2.]])
    """

    activation: Any  # an `ActivationLike`, which is replaced by its name

    def __post_init__(self) -> None:
        with _errors_named("Activation"):
            object.__setattr__(self, "activation", activations.name_of(self.activation))

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        return ACTIVATIONS[self.activation](x)

    @property
    def label(self) -> str:
        return f"Activation({self.activation})"


@stored("Dropout")
@dataclass(frozen=True)
class Dropout(Layer):
    """In training only, zeroes inputs at random and scales up the rest. It keeps the shape (rows, width).

    Args:
        rate: The probability that an input becomes 0. It is at least 0, and below 1.

    Example:
        >>> ones = np.ones((100, 10), np.float32)
        >>> np.unique(bl.nn.Dropout(0.2)({}, ones, bl.nn.Training(0)))
        array([0.  , 1.25], dtype=float32)
    """

    rate: float

    def __post_init__(self) -> None:
        check_number("Dropout: rate", self.rate, zero=True, below=1)

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        if training is None or self.rate == 0:
            return x
        return training.dropout(x, self.rate)

    @property
    def label(self) -> str:
        return f"Dropout({self.rate:g})"


@stored("BatchNorm")
@dataclass(frozen=True)
class BatchNorm(Layer):
    """Standardises each input: over the batch in training, and by moving averages in prediction.

    It keeps the shape (rows, width). Its parameters, each (width,), are the trained `scale` and `bias`, and
    `moving_mean` and `moving_variance`, whose new values a forward pass leaves in `Training.moved`.

    Args:
        momentum: The fraction of a moving average that each step keeps.
        epsilon: Added to the variance, so that a constant input is not divided by 0.

    Example:
        >>> network = bl.nn.Sequential(bl.nn.BatchNorm())
        >>> network(network.init(1), np.array([[10.0], [30.0]]), bl.nn.Training(0)).round(2)
        array([[-1.],
               [ 1.]])
    """

    momentum: float = 0.9
    epsilon: float = 1e-3

    def __post_init__(self) -> None:
        check_number("BatchNorm: momentum", self.momentum, zero=True, below=1)
        check_number("BatchNorm: epsilon", self.epsilon)

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        zeros = np.zeros(width, np.float32)
        ones = np.ones(width, np.float32)
        return {"scale": ones, "bias": zeros, "moving_mean": zeros, "moving_variance": ones}, width

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        _check_width(x, params["scale"].shape[-1])
        if training:
            mean, variance = self._batch_moments(params, x, training)
        else:
            mean, variance = params["moving_mean"], params["moving_variance"]
        deviation = namespace(variance).sqrt(variance + self.epsilon)
        return (x - mean) * (params["scale"] / deviation) + params["bias"]

    def _batch_moments(self, params: Params, x: Array, training: Training) -> tuple[Array, Array]:
        """The batch's mean and variance, each (width,). The moving averages take a step towards them."""
        old_mean, old_variance = params["moving_mean"], params["moving_variance"]
        if x.shape[0] <= 1:  # a lone row has no variance to learn from
            training.move(moving_mean=old_mean, moving_variance=old_variance)
            return old_mean, old_variance
        xp = namespace(x)
        mean = xp.mean(x, axis=0)
        variance = xp.mean((x - mean) ** 2, axis=0)
        training.move(
            moving_mean=mean + self.momentum * (old_mean - mean),
            moving_variance=variance + self.momentum * (old_variance - variance),
        )
        return mean, variance


@stored("LayerNorm")
@dataclass(frozen=True)
class LayerNorm(Layer):
    """Standardises each row over its inputs, in training and in prediction alike.

    It keeps the shape (rows, width). Its parameters are `scale` and `bias`, each (width,).

    Args:
        epsilon: Added to the variance, so that a constant row is not divided by 0.

    Example:
        >>> network = bl.nn.Sequential(bl.nn.LayerNorm())
        >>> network(network.init(2), np.array([[10.0, 30.0]])).round(2)
        array([[-1.,  1.]])
    """

    epsilon: float = 1e-3

    def __post_init__(self) -> None:
        check_number("LayerNorm: epsilon", self.epsilon)

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        return {"scale": np.ones(width, np.float32), "bias": np.zeros(width, np.float32)}, width

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        _check_width(x, params["scale"].shape[-1])
        xp = namespace(x)
        centered = x - xp.mean(x, axis=-1, keepdims=True)
        variance = xp.mean(centered * centered, axis=-1, keepdims=True)  # (rows, 1)
        return centered / xp.sqrt(variance + self.epsilon) * params["scale"] + params["bias"]


@stored("EmbeddingLayer")
@dataclass(frozen=True)
class EmbeddingLayer(Layer):  # exported as `Embedding`, which inside the package is the feature column's name
    """A learnt vector for each id, from (rows, k) to (rows, k * dim). A number that is no id gives zeros.

    It is for inputs that already are ids. For a table's categories, use `bl.embedding` in `Input`.
    Its parameter is the lookup table, `table` (size, dim).

    Args:
        size: The ids are the whole numbers from 0 to `size - 1`.
        dim: The length of each vector.
        initializer: A name, or an object of `bl.nn.initializers`.

    Example:
        >>> network = bl.nn.Sequential(bl.nn.Embedding(10, 2, initializer="ones"))
        >>> network(network.init(2), np.array([[3, 99]]))
        array([[1., 1., 0., 0.]], dtype=float32)
    """

    size: int
    dim: int
    initializer: str | Initializer = "uniform"

    def __post_init__(self) -> None:
        with _errors_named("Embedding"):
            check_count("size", self.size, 1, _MAX_IDS)
            check_count("dim", self.dim)
            _check_size(self.size * self.dim)
            initializers.get(self.initializer)  # refuses an unknown name at once

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        table = initializers.get(self.initializer)((self.size, self.dim), rng)
        return {"table": table}, width * self.dim

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        xp = namespace(params["table"] if isinstance(x, np.ndarray) else x)  # JAX, if either of them is its array
        index_type = xp.arange(1).dtype  # each library has its own
        ids_per_row = x.shape[1] if x.ndim > 1 else 1

        values = xp.reshape(xp.astype(xp.asarray(x), xp.float32), (-1,))  # (rows * k,)
        is_id = (values >= 0) & (values < self.size) & (xp.floor(values) == values)
        ids = xp.astype(xp.where(is_id, values, 0.0), index_type)
        vectors = xp.take(xp.asarray(params["table"]), ids, axis=0)  # (rows * k, dim)
        vectors = xp.where(is_id[:, None], vectors, 0.0)
        return xp.reshape(vectors, (-1, ids_per_row * self.dim))  # (rows, k * dim)

    @property
    def label(self) -> str:
        return f"Embedding({self.size}, {self.dim})"


@stored("Input")
@dataclass(frozen=True)
class Input(Layer):
    """A network's first layer, which turns a table's columns into inputs (rows, width).

    The feature columns stand side by side in the order given, and their embeddings are trained with the network.

    Args:
        columns: A list of feature columns, such as `bl.numeric`, `bl.indicator` and `bl.embedding`.

    Example:
        >>> columns = [bl.numeric("area"), bl.embedding(bl.vocabulary("city"), dim=2)]
        >>> network = bl.nn.Sequential([bl.nn.Input(columns), bl.nn.Dense(1)])
        >>> rows = {"area": [50.5, 80.0, 65.5], "city": ["Oslo", "Rome", "Oslo"], "price": [1.5, 2.5, 2.0]}
        >>> network.init(bl.Dataset(rows, "price"))["1"]["kernel"].shape
        (3, 1)
    """

    columns: Any

    def __post_init__(self) -> None:
        from broadloom.columns import flatten  # imported late, because it loads Polars

        with _errors_named("Input"):
            object.__setattr__(self, "columns", flatten(self.columns))

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        return x.look_up(params) if holds_ids(x) else x


@contextmanager
def _errors_named(layer: str) -> Iterator[None]:
    """Put the layer's name before the message of any error."""
    try:
        yield
    except BroadloomError as error:
        raise BroadloomError(f"{layer}: {error}") from None


def _check_size(n_params: int) -> None:
    if n_params * np.dtype(np.float32).itemsize > limits.MAX_EMBEDDING_BYTES:
        gigabytes = limits.MAX_EMBEDDING_BYTES // 2**30
        raise BroadloomError(f"It needs {n_params:,} parameters, past the limit of {gigabytes} GB. Make it smaller.")


def _check_width(x: Array, built_for: int) -> None:
    width = x.shape[-1]
    is_known = isinstance(width, int)  # an ONNX graph may leave it open
    if is_known and width != built_for:
        raise BroadloomError(
            f"It was built for {built_for} inputs a row, but got an array of shape {tuple(x.shape)}. "
            "Give it the columns that it was built for, or build it again."
        )
