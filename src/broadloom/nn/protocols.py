"""What a network needs from the data of a user's own loop. `broadloom.loops`, a higher package, implements these."""

from typing import Any, Protocol, TypeGuard, runtime_checkable

import numpy as np

from broadloom.arrays import Array, Params


@runtime_checkable
class FittedInputs(Protocol):
    """Feature columns that were fitted on training rows, and give a network its inputs."""

    @property
    def width(self) -> int:
        """The number of inputs a row, with every embedding looked up."""

    def initial_tables(self, rng: np.random.Generator) -> Params:
        """The first values of the embeddings' lookup tables, each (ids, dim), by name."""


class RowsWithIds(Protocol):
    """A batch that still holds ids in place of embeddings, because the network's `Input` layer owns those weights."""

    @property
    def packing(self) -> FittedInputs:
        """The columns that the rows were packed by."""

    def look_up(self, tables: Params) -> Array:
        """The inputs (rows, width), with embeddings from lookup tables like those of `initial_tables`."""


@runtime_checkable
class InputDataset(Protocol):
    """The part of `bl.Dataset` from which a network learns the size of its inputs."""

    @property
    def is_mapped(self) -> bool:
        """Whether a user's function changes its items, so that only a real item shows the inputs."""

    def packing_for(self, network: Any) -> FittedInputs:
        """The fitted columns that give a `Sequential` its inputs."""

    def take(self, count: int) -> "InputDataset":
        """Its first items."""

    def arrays(self) -> Any:
        """All rows as one batch: the features, or a tuple that starts with them."""


def holds_ids(x: object) -> TypeGuard[RowsWithIds]:
    """Whether a batch is `RowsWithIds`. Every forward pass asks this, and `isinstance` of a protocol is slow."""
    return hasattr(x, "look_up")
