"""What a forward pass may use while it trains. In prediction, layers get None instead."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from broadloom.arrays import Array, Params, namespace

_GOLDEN_RATIO = np.uint32(0x9E3779B9)
"""Its fractional part in 32 bits. Multiples of it spread evenly, so runs with neighbouring seeds share no step."""


@dataclass(frozen=True)
class Training:
    seed: Array
    """An integer, or an array of one, that differs for every step."""
    hyperparameters: Mapping[str, Array] = field(default_factory=dict)
    """Settings that differ between the members of an ensemble without a new compilation."""
    moved: dict[str, Array] = field(default_factory=dict)
    """New values, by path, for parameters that follow the data instead of the gradient."""
    path: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.seed, int):
            object.__setattr__(self, "seed", np.uint32(self.seed % 2**32))

    def within(self, name: str) -> "Training":
        """For the layer whose parameters lie under `name`."""
        return replace(self, path=f"{self.path}{name}/")

    def move(self, **values: Array) -> None:
        self.moved.update({self.path + name: value for name, value in values.items()})

    def bits(self, shape: tuple[int, ...]) -> Array:
        """Random uint32, by step and layer: a hash of a counter, several times cheaper than JAX's generator."""
        xp = namespace(self.seed)
        start = scramble(xp.astype(xp.reshape(self.seed, (1,)), xp.uint32) ^ np.uint32(zlib.crc32(self.path.encode())))
        return xp.reshape(scramble(xp.arange(math.prod(shape), dtype=xp.uint32) + start), shape)

    def chance(self, shape: tuple[int, ...], rate: Array) -> Array:
        """True with probability `rate`."""
        return below(self.bits(shape), rate)

    def dropout(self, x: Array, rate: Array) -> Array:
        return namespace(x).where(self.chance(x.shape, rate), 0.0, x * (1 / (1 - rate)))


def with_moved(params: Params, moved: Mapping[str, Array], path: str = "") -> Params:
    """The parameters under `path`, with the new values that `Training.moved` has for some of them."""
    return {
        name: with_moved(item, moved, f"{path}{name}/") if isinstance(item, dict) else moved.get(path + name, item)
        for name, item in params.items()
    }


def step_seed(seed: Array, step: Array) -> Array:
    """`Training.seed` for the step with this number, in a run with a uint32 seed."""
    return scramble(seed + step.astype(np.uint32) * _GOLDEN_RATIO)


def below(bits: Array, rate: Array) -> Array:
    """Whether random uint32 fall in the lowest share `rate` of their range."""
    xp = namespace(bits)
    return xp.astype(bits >> 8, xp.int32) < xp.astype(xp.asarray(rate * 2.0**24), xp.int32)


def scramble(x: Array) -> Array:
    """MurmurHash3's finalizer."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
