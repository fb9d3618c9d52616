"""Initial values for parameters, drawn with NumPy so that they cost no compilation.

Wherever a layer takes an initializer, it takes one of these objects or a name that `get` knows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from broadloom.errors import BroadloomError, check_choice, check_count, check_number
from broadloom.storage import stored

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Initializer",
    "Normal",
    "Ones",
    "TruncatedNormal",
    "Uniform",
    "VarianceScaling",
    "Zeros",
    "get",
]

_TRUNCATION = 2
"""In standard deviations, as in Keras."""
_TRUNCATED_STD = 0.87962566103423978
"""The standard deviation that is left of a standard normal when it is cut there."""


class Initializer(ABC):
    """The base class of initializers. A subclass defines `draw`.

    Example:
        >>> class Identity(bl.nn.initializers.Initializer):
        ...     def draw(self, shape, rng):
        ...         return np.eye(*shape)
        >>> Identity()((2, 2))
        array([[1., 0.],
               [0., 1.]], dtype=float32)
    """

    def __call__(self, shape: int | Sequence[int], seed: int | np.random.Generator = 0) -> np.ndarray:
        """Draw an array.

        Args:
            shape: Such as (inputs, outputs) for a kernel.
            seed: Equal seeds give equal values.

        Returns:
            A float32 NumPy array of that shape.
        """
        sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        for size in sizes:
            check_count(f"{type(self).__name__}: a size in the shape", size, 0)
        return np.asarray(self.draw(sizes, np.random.default_rng(seed)), np.float32)

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """The values themselves. Calling the initializer checks the shape first, and converts these to float32.

        Args:
            shape: Of the result.
            rng: The source of all random values.
        """


@stored("Constant")
@dataclass(frozen=True)
class Constant(Initializer):
    """The same value everywhere.

    Args:
        value: That value.

    Example:
        >>> bl.nn.initializers.Constant(0.5)(3)
        array([0.5, 0.5, 0.5], dtype=float32)
    """

    value: float = 0.0

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return np.full(shape, self.value, np.float32)


@stored("Uniform")
@dataclass(frozen=True)
class Uniform(Initializer):
    """Values spread evenly over a range.

    Args:
        low: The lower bound.
        high: The upper bound.

    Example:
        >>> values = bl.nn.initializers.Uniform(-1, 1)(1000)
        >>> round(values.min()), round(values.max())
        (-1, 1)
    """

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
    """Values from a normal distribution.

    Args:
        stddev: Its standard deviation.
        mean: Its mean, by keyword only. Keras takes the mean first, so `Normal(0, 1)` is refused and not misread.

    Example:
        >>> values = bl.nn.initializers.Normal(2.0, mean=10.0)(1000)
        >>> round(values.mean()), round(values.std())
        (10, 2)
    """

    stddev: float = 0.05
    _: KW_ONLY
    mean: float = 0.0

    def __post_init__(self) -> None:
        check_number(f"{type(self).__name__}: stddev", self.stddev)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.stddev * rng.standard_normal(shape, np.float32)


@stored("TruncatedNormal")
@dataclass(frozen=True)
class TruncatedNormal(Normal):
    """Values from a normal distribution, of which those beyond two standard deviations are drawn again.

    Args:
        stddev: The standard deviation before that cut.
        mean: The mean, by keyword only.

    Example:
        >>> round(bl.nn.initializers.TruncatedNormal(1.0)(1000).max())
        2
    """

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        standard = np.asarray(rng.standard_normal(shape, np.float32))
        while (is_too_far := np.abs(standard) > _TRUNCATION).any():
            standard[is_too_far] = rng.standard_normal(is_too_far.sum(), np.float32)
        return self.mean + self.stddev * standard


@stored("VarianceScaling")
@dataclass(frozen=True)
class VarianceScaling(Initializer):
    """Values with the variance `scale / fan`, for a kernel (inputs, outputs). Glorot's and He's are cases of it.

    Args:
        scale: The numerator of the variance.
        mode: The fan is the number of inputs for "fan_in", and the mean of inputs and outputs for "fan_avg".
        distribution: "uniform", or "normal" for a truncated normal.

    Example:
        >>> kernel = bl.nn.initializers.VarianceScaling(3.0, "fan_in")((100, 50))
        >>> round(100 * kernel.var())
        3
    """

    scale: float = 1.0
    mode: str = "fan_avg"
    distribution: str = "uniform"

    def __post_init__(self) -> None:
        check_number("VarianceScaling: scale", self.scale)
        check_choice("mode", self.mode, ("fan_in", "fan_avg"))
        check_choice("distribution", self.distribution, ("uniform", "normal"))

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        fan_in, fan_out = _fans(shape)
        fan = fan_in if self.mode == "fan_in" else (fan_in + fan_out) / 2
        stddev = math.sqrt(self.scale / max(fan, 1))
        if self.distribution == "normal":
            return TruncatedNormal(stddev / _TRUNCATED_STD).draw(shape, rng)
        bound = stddev * math.sqrt(3)  # the variance of a uniform distribution on ±bound is bound² / 3
        return Uniform(-bound, bound).draw(shape, rng)


def _fans(shape: tuple[int, ...]) -> tuple[int, int]:
    """The fan-in and the fan-out, by Keras's rules."""
    if len(shape) == 0:
        return 1, 1
    if len(shape) == 1:
        return shape[0], shape[0]
    *leading, inputs, outputs = shape
    receptive_field = math.prod(leading)
    return inputs * receptive_field, outputs * receptive_field


# These functions are spelt like classes, because Keras has classes of the same names.


def Zeros() -> Constant:
    """All values are 0.

    Example:
        >>> bl.nn.initializers.Zeros()(2)
        array([0., 0.], dtype=float32)
    """
    return Constant(0.0)


def Ones() -> Constant:
    """All values are 1.

    Example:
        >>> bl.nn.initializers.Ones()(2)
        array([1., 1.], dtype=float32)
    """
    return Constant(1.0)


def GlorotUniform() -> VarianceScaling:
    """Uniform values with the variance 2 / (inputs + outputs), after Glorot and Bengio (2010). `Dense` starts with it.

    Example:
        >>> round(400 * bl.nn.initializers.GlorotUniform()((300, 100)).var())
        2
    """
    return VarianceScaling(1.0, "fan_avg", "uniform")


def GlorotNormal() -> VarianceScaling:
    """Truncated normal values with the variance 2 / (inputs + outputs), after Glorot and Bengio (2010).

    Example:
        >>> round(400 * bl.nn.initializers.GlorotNormal()((300, 100)).var())
        2
    """
    return VarianceScaling(1.0, "fan_avg", "normal")


def HeUniform() -> VarianceScaling:
    """Uniform values with the variance 2 / inputs, which suits ReLU (He et al., arXiv 1502.01852).

    Example:
        >>> round(300 * bl.nn.initializers.HeUniform()((300, 100)).var())
        2
    """
    return VarianceScaling(2.0, "fan_in", "uniform")


def HeNormal() -> VarianceScaling:
    """Truncated normal values with the variance 2 / inputs, which suits ReLU (He et al., arXiv 1502.01852).

    Example:
        >>> round(300 * bl.nn.initializers.HeNormal()((300, 100)).var())
        2
    """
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


def get(initializer: str | Initializer) -> Initializer:
    """Look an initializer up by its name.

    Args:
        initializer: "zeros", "ones", "constant", "uniform", "normal", "truncated_normal", "glorot_uniform" (or
            "glorot"), "glorot_normal", "he_uniform" or "he_normal" (or "he"). An `Initializer` is returned as it is.

    Returns:
        The initializer, with its default settings.

    Example:
        >>> bl.nn.initializers.get("he")((500, 100), seed=0).shape
        (500, 100)
    """
    if isinstance(initializer, Initializer):
        return initializer
    if not isinstance(initializer, str):
        raise BroadloomError(
            f"{initializer!r:.60} is no initializer. Give a name such as 'he', or an object such as "
            "bl.nn.initializers.Normal(0.1)."
        )
    check_choice("initializer", initializer, NAMED)
    return NAMED[initializer]
