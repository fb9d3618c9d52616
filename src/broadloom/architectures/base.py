"""What an architecture is: a choice of columns, and a network from their blocks to logits."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from broadloom.arrays import Array, Params
from broadloom.columns import Blocks, Column, DatasetStats
from broadloom.errors import BroadloomError
from broadloom.nn import Training
from broadloom.options import FIELDS, Options
from broadloom.tasks import Task

_Settings = TypeVar("_Settings", bound=Any)


class FirstLayer(NamedTuple):
    """A network cut after its first product: its logits are `rest(terms(blocks) @ kernel)`, plus `Blocks.wide`.

    Each term comes from one input, so a change of one column costs only that column's part of the product.
    """

    terms: Callable[[Blocks], Array]
    inputs: np.ndarray
    """For each term, the position of its input among those of `Blocks.deep()` and then `Blocks.wide_numbers`."""
    kernel: np.ndarray
    rest: Callable[[np.ndarray], np.ndarray]


class Network(ABC):
    """A frozen, hashable dataclass with a pure forward pass against the Array API.

    The top level of its parameters is `deep` and `wide`: the parts, each with its own optimizer.
    """

    transposed: ClassVar[bool] = False
    """Whether each row of the table is a column inside."""

    @property
    def frozen(self) -> tuple[str, ...]:
        """The names of the parameters under `deep` that no optimizer may change."""
        return ()

    @abstractmethod
    def init(self, sample: Blocks, task: Task, rng: np.random.Generator) -> Params:
        """float32 NumPy parameters, for blocks like those of some training rows."""

    @abstractmethod
    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        """Logits (rows, outputs)."""

    def penalty(self, params: Params) -> Array:
        """What regularisation adds to the loss."""
        return 0.0

    def widened(self, params: Params, bounds: np.ndarray) -> Params:
        """Parameters whose logits can reach the least and the greatest of these scaled labels."""
        return params

    def first_layer(self, params: Params) -> FirstLayer | None:
        """Optional. Without it, explaining a row takes time in proportion to the square of the columns."""
        return None


@dataclass(frozen=True)
class Design:
    """An architecture's choices for one table. The columns are not yet fitted."""

    network: Network
    deep: tuple[Column, ...] = ()
    wide: tuple[Column, ...] = ()


class Architecture(ABC):
    """A frozen dataclass. Its fields that are named like options, such as `hidden`, can be set by those."""

    name: ClassVar[str]
    holds_code: ClassVar[bool] = False
    """Its network may hold a user's code, which a checkpoint cannot."""

    @property
    def declared(self) -> tuple[Column, ...]:
        """The columns that the user chose."""
        return ()

    @property
    def chooses(self) -> bool:
        """Whether it picks columns of its own."""
        return not self.declared

    @abstractmethod
    def design(self, stats: DatasetStats, task: Task) -> Design:
        """Its network and its feature columns for these training rows."""


def with_model_options(settings: _Settings, options: Options) -> _Settings:
    """An architecture, or the default model's settings, with the options that shape a model applied to its fields."""
    names = [name for name, field in FIELDS.items() if field.metadata["group"] == "model" and name != "model"]
    given = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    foreign = given.keys() - {field.name for field in dataclasses.fields(settings)}
    if foreign:
        name = min(foreign)
        remedy = "auto" if name == "effort" else "dnn or wide-deep"
        raise BroadloomError(f"`{name}` does not apply to the {settings.name} model. Drop it, or choose {remedy}.")
    return dataclasses.replace(settings, **given)
