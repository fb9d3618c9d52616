"""A tree of arrays as a few vectors. Code for one vector compiles sooner, and is cheaper to call, than for many."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from broadloom.arrays import Array


@dataclass(frozen=True)
class FlatTree:
    """Like `jax.flatten_util.ravel_pytree`, but hashable, usable with NumPy, and able to leave large arrays apart."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[Any, ...]
    vectors: tuple[tuple[int, ...], ...]
    """For each vector, the positions of its leaves."""

    @classmethod
    def like(cls, tree: Any, apart_from: float = math.inf) -> "FlatTree":
        """With a vector for each dtype, and one of its own for each leaf that has at least `apart_from` values."""
        leaves, structure = jax.tree.flatten(tree)
        vectors: dict[Any, list[int]] = {}
        for position, leaf in enumerate(leaves):
            vectors.setdefault(leaf.dtype if leaf.size < apart_from else position, []).append(position)
        shapes = tuple(leaf.shape for leaf in leaves)
        dtypes = tuple(leaf.dtype for leaf in leaves)
        return cls(structure, shapes, dtypes, tuple(map(tuple, vectors.values())))

    def flatten(self, tree: Any, xp: Any = jax.numpy) -> list[Array]:
        """The tree's vectors, as arrays of the library `xp`."""
        leaves = jax.tree.leaves(tree)
        return [xp.concat([xp.ravel(leaves[i]).astype(self.dtypes[i]) for i in vector]) for vector in self.vectors]

    def unflatten(self, vectors: list[Array]) -> Any:
        leaves: list[Any] = [None] * len(self.shapes)
        for vector, positions in zip(vectors, self.vectors, strict=True):
            ends = np.cumsum([math.prod(self.shapes[i]) for i in positions])
            # The gradient of one split is one concatenation, whereas slices would each be padded and then added.
            pieces = vector.__array_namespace__().split(vector, ends[:-1])
            for i, piece in zip(positions, pieces, strict=True):
                leaves[i] = piece.reshape(self.shapes[i])
        return self.structure.unflatten(leaves)
