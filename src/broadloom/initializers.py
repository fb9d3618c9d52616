"""Initial values for parameters, drawn with NumPy so that they cost no compilation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from broadloom.errors import BroadloomError, check_choice, check_count, check_number
from broadloom.storage import stored

_TRUNCATED_STD = 0.87962566103423978  # of a standard normal cut at ±2


class Initializer(ABC):
    def __call__(self, shape: int | Sequence[int], seed: int | np.random.Generator = 0) -> np.ndarray:
        """A float32 array of this shape."""
        sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        for size in sizes:
            check_count(f"{type(self).__name__}: a size in the shape", size, 0)
        return np.asarray(self.draw(sizes, np.random.default_rng(seed)), np.float32)

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray: ...


@stored("Constant")
@dataclass(frozen=True)
class Constant(Initializer):
    value: float = 0.0

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return np.full(shape, self.value, np.float32)


@stored("Uniform")
@dataclass(frozen=True)
class Uniform(Initializer):
    low: float = -0.05
    high: float = 0.05

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise BroadloomError(f"Uniform: low is {self.low} and high is {self.high}. Give the lower bound first.")

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.low, self.high, shape)


@stored("Normal")
@dataclass(frozen=True)
class Normal(Initializer):
    stddev: float = 0.05
    _: KW_ONLY  # Keras takes the mean first, so Normal(0, 1) must not pass
    mean: float = 0.0

    def __post_init__(self) -> None:
        check_number(f"{type(self).__name__}: stddev", self.stddev)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.stddev * rng.standard_normal(shape, np.float32)


@stored("TruncatedNormal")
@dataclass(frozen=True)
class TruncatedNormal(Normal):
    """A normal whose values beyond two deviations are drawn again."""

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        z = np.asarray(rng.standard_normal(shape, np.float32))
        while (far := np.abs(z) > 2).any():
            z[far] = rng.standard_normal(far.sum(), np.float32)
        return self.mean + self.stddev * z


@stored("VarianceScaling")
@dataclass(frozen=True)
class VarianceScaling(Initializer):
    """Variance `scale` / fan, where the fan is the inputs (`fan_in`) or the mean of inputs and outputs (`fan_avg`)."""

    scale: float = 1.0
    mode: str = "fan_avg"
    distribution: str = "uniform"

    def __post_init__(self) -> None:
        check_number("VarianceScaling: scale", self.scale)
        check_choice("mode", self.mode, ("fan_in", "fan_avg"))
        check_choice("distribution", self.distribution, ("uniform", "normal"))

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        fan_in, fan_out = (1, 1, *shape, *shape[:1] * (len(shape) == 1))[-2:]
        fan = math.prod(shape[:-2]) * (fan_in if self.mode == "fan_in" else (fan_in + fan_out) / 2)
        std = math.sqrt(self.scale / max(fan, 1))
        if self.distribution == "normal":
            return TruncatedNormal(std / _TRUNCATED_STD).draw(shape, rng)
        return Uniform(-std * math.sqrt(3), std * math.sqrt(3)).draw(shape, rng)


def Zeros() -> Constant:
    return Constant(0.0)


def Ones() -> Constant:
    return Constant(1.0)


def GlorotUniform() -> VarianceScaling:
    return VarianceScaling(1.0, "fan_avg", "uniform")


def GlorotNormal() -> VarianceScaling:
    return VarianceScaling(1.0, "fan_avg", "normal")


def HeUniform() -> VarianceScaling:
    return VarianceScaling(2.0, "fan_in", "uniform")


def HeNormal() -> VarianceScaling:
    return VarianceScaling(2.0, "fan_in", "normal")


NAMED: dict[str, Initializer] = {
    "zeros": Zeros(),
    "ones": Ones(),
    "constant": Constant(),
    "uniform": Uniform(),
    "normal": Normal(),
    "truncated_normal": TruncatedNormal(),
    "glorot": GlorotUniform(),
    "glorot_uniform": GlorotUniform(),
    "glorot_normal": GlorotNormal(),
    "he": HeNormal(),
    "he_uniform": HeUniform(),
    "he_normal": HeNormal(),
}


def get(initializer: Any) -> Initializer:
    """The initializer with this name, or the object itself."""
    if isinstance(initializer, Initializer):
        return initializer
    if not isinstance(initializer, str):
        raise BroadloomError(
            f"{initializer!r:.60} is no initializer. Give a name such as 'he', or an object such as "
            "bl.nn.initializers.Normal(0.1)."
        )
    check_choice("initializer", initializer, NAMED)
    return NAMED[initializer]
