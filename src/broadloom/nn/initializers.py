"""Initial values for parameters, drawn with NumPy so that they cost no compilation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from broadloom.checks import check_choice, check_number
from broadloom.storage import stored

_TRUNCATED_STD = 0.87962566103423978  # of a standard normal cut at ±2


class Initializer(ABC):
    def __call__(self, shape: int | Sequence[int], seed: int | np.random.Generator = 0) -> np.ndarray:
        """A float32 array of this shape."""
        sizes = (shape,) if isinstance(shape, int) else tuple(shape)
        return np.asarray(self.draw(sizes, np.random.default_rng(seed)), np.float32)

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray: ...


@stored
@dataclass(frozen=True)
class Constant(Initializer):
    value: float = 0.0

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return np.full(shape, self.value, np.float32)


@stored
@dataclass(frozen=True)
class Uniform(Initializer):
    low: float = -0.05
    high: float = 0.05

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.low, self.high, shape)


@stored
@dataclass(frozen=True)
class Normal(Initializer):
    stddev: float = 0.05
    mean: float = 0.0

    def __post_init__(self) -> None:
        check_number("An initializer's stddev", self.stddev, zero=True)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.stddev * rng.standard_normal(shape, np.float32)


@stored
@dataclass(frozen=True)
class TruncatedNormal(Normal):
    """A normal whose values beyond two deviations are drawn again."""

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        z = np.asarray(rng.standard_normal(shape, np.float32))
        while (far := np.abs(z) > 2).any():
            z[far] = rng.standard_normal(far.sum(), np.float32)
        return self.mean + self.stddev * z


@stored
@dataclass(frozen=True)
class VarianceScaling(Initializer):
    """Variance `scale` / fan, where the fan is the inputs (`fan_in`) or the mean of inputs and outputs (`fan_avg`)."""

    scale: float = 1.0
    mode: str = "fan_avg"
    distribution: str = "uniform"

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, ("fan_in", "fan_avg"))
        check_choice("distribution", self.distribution, ("uniform", "normal"))

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        fan_in, fan_out = (1, 1, *shape, *shape[:1] * (len(shape) == 1))[-2:]
        fan = math.prod(shape[:-2]) * (fan_in if self.mode == "fan_in" else (fan_in + fan_out) / 2)
        std = math.sqrt(self.scale / max(fan, 1))
        if self.distribution == "normal":
            return TruncatedNormal(std / _TRUNCATED_STD).draw(shape, rng)
        return Uniform(-std * math.sqrt(3), std * math.sqrt(3)).draw(shape, rng)


NAMED: dict[str, Initializer] = {
    "zeros": Constant(0.0),
    "ones": Constant(1.0),
    "uniform": Uniform(),
    "normal": Normal(),
    "truncated_normal": TruncatedNormal(),
    "glorot_uniform": VarianceScaling(1.0, "fan_avg", "uniform"),
    "glorot_normal": VarianceScaling(1.0, "fan_avg", "normal"),
    "he_uniform": VarianceScaling(2.0, "fan_in", "uniform"),
    "he_normal": VarianceScaling(2.0, "fan_in", "normal"),
}


def get(initializer: "str | Initializer") -> Initializer:
    """The initializer with this name, or the object itself."""
    if isinstance(initializer, Initializer):
        return initializer
    check_choice("initializer", initializer, NAMED)
    return NAMED[initializer]
