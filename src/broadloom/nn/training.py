"""What a forward pass gets in training mode: random numbers, and a place for new moving averages.

Random numbers are a hash of a counter. That is several times cheaper than JAX's generator, and equal in NumPy and JAX.
"""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from broadloom.arrays import Array, Params, namespace

__all__ = ["Training", "with_moved"]

MOVING_PREFIX = "moving_"
"""Starts the name of each parameter that follows the data instead of the gradient."""
_GOLDEN_RATIO = np.uint32(0x9E3779B9)
"""Its fractional part in 32 bits. Multiples of it spread evenly, so runs with neighbouring seeds have no step alike."""
_COMPARED_BITS = 24
"""A float32 probability has this many significant bits."""


@dataclass(frozen=True)
class Training:
    """Switches a forward pass to training mode. In prediction, layers get None in its place.

    With it, `Dropout` drops inputs and `BatchNorm` standardises over the batch. Make a new one for each step.

    Args:
        seed: An integer, or a scalar array, that differs for every step. The step's number will do.
        hyperparameters: Settings that differ between the members of an ensemble without a new compilation.
        moved: Filled in by the forward pass: new values, by path, for parameters that follow the data instead of the
            gradient, such as moving averages. `with_moved` merges them into the parameters.
        path: Where the current layer's parameters are, such as "deep/2/". `Sequential` sets it.

    Example:
        >>> dropout, ones = bl.nn.Dropout(0.5), np.ones((100, 10), np.float32)
        >>> np.unique(dropout({}, ones))
        array([1.], dtype=float32)
        >>> np.unique(dropout({}, ones, bl.nn.Training(seed=0)))
        array([0., 2.], dtype=float32)
    """

    seed: Array
    hyperparameters: Mapping[str, Array] = field(default_factory=dict)
    moved: dict[str, Array] = field(default_factory=dict)
    path: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.seed, int):
            object.__setattr__(self, "seed", np.uint32(self.seed % 2**32))

    def within(self, name: str) -> "Training":
        """The `Training` for an inner layer, which has random numbers of its own but writes to the same `moved`.

        Args:
            name: The key of that layer's parameters.
        """
        return replace(self, path=f"{self.path}{name}/")

    def move(self, **values: Array) -> None:
        """Record new values for parameters of the current layer.

        Args:
            values: By the parameters' names, which should start with `moving_`.
        """
        self.moved.update({self.path + name: value for name, value in values.items()})

    def bits(self, shape: tuple[int, ...]) -> Array:
        """Random bits, which depend only on the seed and on the layer's path.

        Args:
            shape: Of the result.

        Returns:
            A uint32 array.
        """
        xp = namespace(self.seed)
        seed = xp.astype(xp.reshape(self.seed, (1,)), xp.uint32)  # NumPy warns of overflow in scalars, not in arrays
        path_hash = np.uint32(zlib.crc32(self.path.encode()))
        start = hash_uint32(seed ^ path_hash)
        counter = xp.arange(math.prod(shape), dtype=xp.uint32) + start
        return xp.reshape(hash_uint32(counter), shape)

    def bernoulli(self, shape: tuple[int, ...], rate: Array) -> Array:
        """A random mask.

        Args:
            shape: Of the result.
            rate: The probability of True.

        Returns:
            A boolean array.
        """
        return is_below_rate(self.bits(shape), rate)

    def dropout(self, x: Array, rate: Array) -> Array:
        """Zero values at random, and scale up the others so that the mean stays.

        Args:
            x: An array of any shape.
            rate: The probability that a value becomes 0.

        Returns:
            An array of the shape of `x`.
        """
        is_dropped = self.bernoulli(x.shape, rate)
        return namespace(x).where(is_dropped, 0.0, x * (1 / (1 - rate)))


def with_moved(params: Params, moved: Mapping[str, Array], path: str = "") -> Params:
    """Merge the moving averages that a forward pass has updated into the parameters.

    Args:
        params: A network's parameters. They are not changed.
        moved: `Training.moved` after the forward pass.
        path: Where `params` lie within the paths of `moved`, if they are only a part of the network's.

    Returns:
        Parameters of the same structure.

    Example:
        >>> network = bl.nn.Sequential(bl.nn.BatchNorm(momentum=0.5))
        >>> params, training = network.init(1), bl.nn.Training(0)
        >>> outputs = network(params, np.array([[3.0], [5.0]]), training)
        >>> bl.nn.training.with_moved(params, training.moved)["0"]["moving_mean"]
        array([2.])
    """
    merged = {}
    for name, item in params.items():
        if isinstance(item, dict):
            merged[name] = with_moved(item, moved, f"{path}{name}/")
        else:
            merged[name] = moved.get(path + name, item)
    return merged


def step_seed(seed: Array, step: Array) -> Array:
    """`Training.seed` for the step with this number, in a run with a uint32 seed."""
    return hash_uint32(seed + step.astype(np.uint32) * _GOLDEN_RATIO)


def is_below_rate(bits: Array, rate: Array) -> Array:
    """Whether each random uint32 falls in the lowest fraction `rate` of their range."""
    xp = namespace(bits)
    drawn = xp.astype(bits >> (32 - _COMPARED_BITS), xp.int32)
    threshold = xp.astype(xp.asarray(rate * 2.0**_COMPARED_BITS), xp.int32)
    return drawn < threshold


def hash_uint32(x: Array) -> Array:
    """A hash of each uint32: the finalizer of MurmurHash3, with its constants."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
