"""What an architecture is: a choice of columns, and a network from their blocks to logits."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from broadloom.arrays import Array, Params
from broadloom.columns import Blocks, Column, DatasetStats, Encoder, feature_keys
from broadloom.errors import BroadloomError
from broadloom.nn import Training
from broadloom.objective import Objective
from broadloom.options import FIELDS, Options
from broadloom.tables import Schema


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
    def init(self, sample: Blocks, objective: Objective, rng: np.random.Generator) -> Params:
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
    bagged: ClassVar[bool] = False
    """Members validate on different folds, so every row is a training row."""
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

    def feature_keys(self, schema: Schema) -> list[str]:
        """The keys of the fields that its columns will read."""
        return feature_keys(schema, self.declared, self.chooses)

    def validating_folds(self, rows: int, folds: int, options: Options) -> int:
        """On how many of the folds it may validate, where it has the choice."""
        return 1

    def within(self, seconds: float) -> Self:
        """This architecture, fit for a time limit that leaves so many seconds."""
        return self

    @abstractmethod
    def design(self, stats: DatasetStats, objective: Objective) -> Design: ...

    def objective(self, stats: DatasetStats, options: Options) -> Objective:
        assert stats.schema.target is not None
        return Objective.fit(stats.schema.target, stats, options)

    def encoder(self, design: Design, stats: DatasetStats, objective: Objective) -> Encoder:
        return Encoder.fit(stats, design.deep, design.wide, objective.outputs)

    def configured(self, options: Options) -> Self:
        """This architecture with the options of the `model` group applied."""
        own = {field.name for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        names = [name for name, field in FIELDS.items() if field.metadata["group"] == "model" and name != "model"]
        given = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
        for name in given.keys() - own:
            remedy = "auto" if name == "effort" else "dnn or wide-deep"
            raise BroadloomError(f"{name} does not apply to the {self.name} model. Drop it, or choose {remedy}.")
        return dataclasses.replace(self, **given)  # type: ignore[type-var]
