"""What an architecture is: a choice of columns, and a network from their blocks to logits."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from broadloom.architectures.summary import LayerSummary
from broadloom.arrays import Array, Params
from broadloom.columns import Blocks, Column, DatasetStats
from broadloom.errors import BroadloomError
from broadloom.nn import Training
from broadloom.options import Options, Trait
from broadloom.tasks import Task

_Settings = TypeVar("_Settings", bound=Any)


class FirstLayer(NamedTuple):
    """A network split after its first matrix product: its logits are `rest(terms(blocks) @ kernel) + blocks.wide`.

    Each term comes from one input. So when an explanation changes one column, only that column's part of the product
    has to be computed again.
    """

    terms: Callable[[Blocks], Array]
    """Gives (rows, terms)."""
    inputs: np.ndarray
    """(terms,): the position of each term's input in `Blocks.deep_and_wide_numbers()`."""
    kernel: np.ndarray
    """(terms, units)"""
    rest: Callable[[np.ndarray], np.ndarray]
    """From the product (rows, units) to logits (rows, outputs)."""


class Network(ABC):
    """A pure function from parameters and blocks to logits, written against the Array API.

    A subclass is a frozen, hashable dataclass, because equal networks use the same compiled program. The top level of
    its parameters has the keys "deep" and "wide", or one of them, and each of these parts has its own optimizer.
    Lookup tables are no parameters of the network: it gets their rows in its blocks.
    """

    transposed: ClassVar[bool] = False
    """Whether it computes with arrays (units, rows) inside, and transposes its logits at the end."""

    @property
    def frozen(self) -> tuple[str, ...]:
        """The names of the parameters under "deep" that no optimizer may change."""
        return ()

    @abstractmethod
    def init(self, sample: Blocks, task: Task, rng: np.random.Generator) -> Params:
        """Draw the first parameters, as float32 NumPy arrays.

        Args:
            sample: The blocks of some training rows, which give the widths.
            task: Gives the number of logits, and where the last bias starts.
            rng: The source of all random values.
        """

    @abstractmethod
    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        """Logits (rows, outputs). `training` is None in prediction."""

    def penalty(self, params: Params) -> Array:
        """The scalar that regularisation adds to the loss."""
        return 0.0

    def widened(self, params: Params, bounds: np.ndarray) -> Params:
        """For a network that limits its logits: parameters with which they can reach these `Task.logit_bounds`."""
        return params

    def first_layer(self, params: Params) -> FirstLayer | None:
        """Optional. Without it, explaining a row takes time in proportion to the square of the columns."""
        return None

    # What the report's diagram shows. All are optional.

    @property
    def ends_in_exponential(self) -> bool:
        """Whether its effects multiply, although the task's link adds them."""
        return False

    def input_width(self, n_encoded: int) -> int:
        """How many inputs its deep part takes, if the encoder gives so many."""
        return n_encoded

    def describe_layers(self, params: Params, n_inputs: int, n_outputs: int) -> list[LayerSummary]:
        """The layers of its deep part, whose parameters these are."""
        return []


@dataclass(frozen=True)
class Design:
    """An architecture's choices for one table. The columns are not yet fitted."""

    network: Network
    deep: tuple[Column, ...] = ()
    wide: tuple[Column, ...] = ()


class Architecture(ABC):
    """A kind of model with its settings, before it has seen a table.

    A subclass is a frozen dataclass. An option such as `hidden` sets the field of the same name.
    """

    name: ClassVar[str]
    """What the `model` option and a trained model call it."""
    holds_code: ClassVar[bool] = False
    """Its network may hold a user's code, which a checkpoint cannot."""

    @property
    def declared(self) -> tuple[Column, ...]:
        """The feature columns that the user chose."""
        return ()

    @property
    def chooses(self) -> bool:
        """Whether it chooses feature columns of its own."""
        return not self.declared

    @abstractmethod
    def design(self, stats: DatasetStats, task: Task) -> Design:
        """Its network and its feature columns for these training rows."""


def with_model_options(settings: _Settings, options: Options) -> _Settings:
    """A copy of an architecture, or of the default model's settings, with the model options that the user gave."""
    given = options.given(Trait.ARCHITECTURE)
    inapplicable = given.keys() - {field.name for field in dataclasses.fields(settings)}
    if inapplicable:
        name = min(inapplicable)
        remedy = "auto" if name == "effort" else "dnn or wide-deep"
        raise BroadloomError(f"`{name}` does not apply to the {settings.name} model. Drop it, or choose {remedy}.")
    return dataclasses.replace(settings, **given)
