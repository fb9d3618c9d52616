"""Parsers, which check an option's value and convert it to the one form that the rest of the code sees.

A value arrives as text from the command line, as a TOML value from a spec, or as any Python object.
"""

import numbers
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from broadloom.errors import BroadloomError, check_choice, check_count, check_number

_LARGEST_INT32 = 2**31 - 1
_SIZE = re.compile(r"(?P<amount>\d+(?:\.\d+)?) *(?:(?P<prefix>[kmgt])i?)?b?")
_BYTES_BY_PREFIX = {None: 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_LEAST_BYTES = 10**6
"""A smaller size is most likely a number of megabytes without its unit."""


class ValueParser(ABC):
    @property
    @abstractmethod
    def annotation(self) -> str:
        """The type that a Python caller may give, as source code, for signatures and stubs."""

    @abstractmethod
    def __call__(self, name: str, value: Any) -> Any:
        """The checked value. `name` is what an error calls the option."""


@dataclass(frozen=True)
class Count(ValueParser):
    """A whole number from `least` to `most`."""

    least: int = 1
    most: int = _LARGEST_INT32
    annotation = "int"

    def __call__(self, name: str, value: Any) -> int:
        value = _number_if_text(value, int)
        check_count(name, value, self.least, self.most)
        return int(value)


@dataclass(frozen=True)
class Real(ValueParser):
    """A number above 0 and under `below`."""

    allow_zero: bool = False
    below: float = float("inf")
    annotation = "float"

    def __call__(self, name: str, value: Any) -> float:
        value = _number_if_text(value, float)
        check_number(name, value, zero=self.allow_zero, below=self.below)
        return float(value)


class Switch(ValueParser):
    """True or false. Its flag takes no value."""

    annotation = "bool"

    def __call__(self, name: str, value: Any) -> bool:
        if not isinstance(value, bool):
            raise _refusal(name, value, "true or false")
        return value


@dataclass(frozen=True)
class Name(ValueParser):
    """Text. A whole number counts as its digits, since columns and sheets may be numbered."""

    annotation: str = "str"

    def __call__(self, name: str, value: Any) -> str:
        if not isinstance(value, str | numbers.Integral) or isinstance(value, bool):
            raise _refusal(name, value, "a name")
        return str(value)


class Choice(ValueParser):
    """One of a few names."""

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    @property
    def annotation(self) -> str:
        return "Literal[" + ", ".join(f'"{choice}"' for choice in self.choices) + "]"

    def __call__(self, name: str, value: Any) -> Any:
        check_choice(name, value, self.choices)
        return value


class OptimizerChoice(Choice):
    """An optimizer's name, or an object, which `optimizers` checks."""

    annotation = "str | Optimizer | optax.GradientTransformation"

    def __call__(self, name: str, value: Any) -> Any:
        is_plain = isinstance(value, str | numbers.Number | list | dict)
        return super().__call__(name, value) if is_plain else value


@dataclass(frozen=True)
class ListOf(ValueParser):
    """A tuple, from a sequence, from one item, or from text with commas."""

    item: ValueParser

    @property
    def annotation(self) -> str:
        return f"Sequence[{self.item.annotation}]"

    def __call__(self, name: str, value: Any) -> tuple[Any, ...]:
        items = split_at_commas(value) if isinstance(value, str) else _as_tuple(value)
        return tuple(self.item(name, item) for item in items)


class FilePath(ValueParser):
    annotation = "str | os.PathLike[str]"

    def __call__(self, name: str, value: Any) -> str:
        if not isinstance(value, str) and not hasattr(value, "__fspath__"):
            raise _refusal(name, value, "a path")
        return str(value)


class ByteSize(ValueParser):
    """A number of bytes, from a number or from text such as "500MB"."""

    annotation = "int | str"

    def __call__(self, name: str, value: Any) -> int:
        match = _SIZE.fullmatch(str(value).strip().lower())
        size = int(float(match["amount"]) * _BYTES_BY_PREFIX[match["prefix"]]) if match else 0
        if size < _LEAST_BYTES:
            raise _refusal(name, value, "a size of at least 1MB, such as 500MB or 2GB")
        return size


class LossChoice(ValueParser):
    """A loss's name or a function, which `tasks` checks. A function of `bl.losses` counts as its name."""

    annotation = "str | Callable[..., Any]"

    def __call__(self, name: str, value: Any) -> Any:
        is_built_in = getattr(value, "__module__", None) == "broadloom.losses"
        return value.__name__ if is_built_in else value


class ClassWeights(ValueParser):
    """The word "balanced", or a weight by each class's name, from a mapping or from text such as "no=1,yes=5"."""

    annotation = 'Literal["balanced"] | Mapping[Any, float]'

    def __call__(self, name: str, value: Any) -> str | dict[str, float]:
        if isinstance(value, str):
            if value == "balanced":
                return value
            pairs = value.split(",")
            if all("=" in pair for pair in pairs):
                value = dict(pair.strip().rsplit("=", 1) for pair in pairs)
        if not isinstance(value, Mapping):
            raise _refusal(name, value, "'balanced', or weights such as no=1,yes=5")
        return {str(label): Real()(f"The weight of class {label!r}", weight) for label, weight in value.items()}


class Functions(ValueParser):
    """A tuple of callbacks, from one or several."""

    annotation = "Callable[..., Any] | Sequence[Callable[..., Any]]"

    def __call__(self, name: str, value: Any) -> tuple[Callable[..., Any], ...]:
        functions = _as_tuple(value)
        if not all(map(callable, functions)):
            raise BroadloomError(f"{name} takes functions, which are called with each epoch's entry of the history.")
        return functions


@dataclass(frozen=True)
class Unchecked(ValueParser):
    """A value that is checked where it is used, since that needs the table or a library that is slow to import."""

    annotation: str = "Any"

    def __call__(self, name: str, value: Any) -> Any:
        return value


def split_at_commas(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,)


def _number_if_text(value: Any, number_type: type[int] | type[float]) -> Any:
    """Text that is no number stays as it is, for the check that follows to refuse."""
    try:
        return number_type(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _refusal(name: str, value: Any, wanted: str) -> BroadloomError:
    return BroadloomError(f"{name} is {value!r:.60}. Give {wanted}.")
