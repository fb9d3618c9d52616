"""Look-ups of one width share one array, so that a step gathers and updates them all at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from broadloom.arrays import Array, join, namespace, tally
from broadloom.columns.crosses import Weighted
from broadloom.columns.embeddings import Lookup
from broadloom.columns.inputs import Inputs
from broadloom.errors import BroadloomError

Encoded = dict[str, Array]
Take = Callable[[Array, Array], Array]
"""Gives the rows of a table for ids of any shape."""


@dataclass(frozen=True)
class LookupSpec:
    """All that compiled code needs to know of a group: tables of other vocabularies can share a compilation.

    A group has plain columns, with one id a row, and bags, whose ids have weights.
    """

    name: str
    role: str
    dim: int
    plain: int
    bags: tuple[str, ...]
    widths: tuple[int, ...]
    """For indicators, the width of each column."""

    def ids(self, encoded: Encoded) -> Array:
        """(rows, slots): the plain columns, then each bag."""
        return join(encoded.get(name) for name in (self.name, *self.bags))

    def combine(self, encoded: Encoded, gathered: Array) -> list[Array]:
        """Blocks (rows, width) from gathered rows (rows, slots, dim). Those of a wide group are to be summed."""
        if self.role == "indicator":
            return self._indicators(encoded)
        xp, blocks, start = namespace(gathered), [], self.plain
        if self.plain:
            rows = gathered[..., :start, :] if self.bags else gathered
            if self.role == "wide":
                blocks.append(xp.sum(rows, axis=-2))
            else:
                blocks.append(xp.reshape(rows, (*rows.shape[:-3], -1, self.plain * self.dim)))
        for name in self.bags:
            weights = encoded[f"{name}/weights"]
            end = start + (weights.shape[1] or weights.dynamic_shape[1])  # a graph learns the width as it runs
            blocks.append((weights[:, None, :] @ gathered[:, start:end, :])[:, 0, :])
            start = end
        return blocks

    def merged(self, encoded: Encoded, bag: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of NumPy rows: the row, the id and the total weight of each distinct id that counts in a bag, by row."""
        ids, weights = encoded[bag], encoded[f"{bag}/weights"]
        counts = weights != 0
        if self.role == "indicator":
            counts &= ids <= self.widths[self.plain + self.bags.index(bag)]
        pairs, places = np.unique(np.nonzero(counts)[0] << 32 | ids[counts], return_inverse=True)
        return pairs >> 32, pairs & 0xFFFFFFFF, np.bincount(places, weights[counts])

    def _indicators(self, encoded: Encoded) -> list[Array]:
        blocks = []
        if self.plain:
            xp, (owners, values) = namespace(encoded[self.name]), self._places
            hot = xp.take(encoded[self.name], xp.asarray(owners), axis=1) == xp.asarray(values)
            blocks.append(xp.astype(hot, xp.float32))
        for name, width in zip(self.bags, self.widths[self.plain :], strict=True):
            blocks.append(tally(encoded[name], encoded[f"{name}/weights"], width + 1)[:, 1:])
        return blocks

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the id that each input of the plain indicators stands for."""
        widths = self.widths[: self.plain]
        values = np.concatenate([np.arange(1, width + 1, dtype=np.int32) for width in widths])
        return np.repeat(np.arange(self.plain), widths), values


class FusedLookup:
    """The columns of one group, and where the table of each lies in the group's array."""

    def __init__(self, name: str, columns: Sequence[Lookup]) -> None:
        plain = [column for column in columns if not _is_bag(column)]
        bags = [column for column in columns if _is_bag(column)]
        self.columns, self.role, self.dim = plain + bags, columns[0].role, columns[0].dim
        self.bags = {f"{name}/{i}": column for i, column in enumerate(bags)}
        widths = tuple(column.dim for column in self.columns) if self.role == "indicator" else ()
        self.width = sum(widths)
        self.spec = LookupSpec(name, self.role, self.dim, len(plain), tuple(self.bags), widths)
        self.spans: dict[str, tuple[Lookup, int]] = {}
        """For each table by name, a column that uses it and its first row."""
        self.rows, starts = 0, []
        for column in self.columns:
            table = f"{name}/{column.shared or column.label}"
            if table in self.spans and not column.shared:
                table = f"{table}/{len(self.spans)}"
            if table not in self.spans:
                self.spans[table] = column, self.rows
                self.rows += column.source.size
            if self.spans[table][0].source.size != column.source.size:
                raise BroadloomError(
                    f"The columns that share an embedding ({column.shared}) have different numbers of ids. "
                    "Give them the same vocabulary or the same number of buckets."
                )
            starts.append(0 if self.role == "indicator" else self.spans[table][1])
        self.starts = np.array(starts).astype(np.int32)

    def encode(self, inputs: Inputs) -> Encoded:
        xp, encoded, plain = inputs.xp, {}, self.spec.plain
        if plain:
            ids = inputs.stack([column.source.ids(inputs) for column in self.columns[:plain]], xp.int32)
            encoded[self.spec.name] = ids + xp.asarray(self.starts[:plain])
        for (name, column), start in zip(self.bags.items(), self.starts[plain:], strict=True):
            ids, amounts = column.source.ids(inputs), column.source.weights(inputs)
            weights = xp.astype(ids > 0, xp.float64)
            weights = weights if amounts is None else weights * amounts
            if not column.source.multi:
                ids, weights = ids[:, None], weights[:, None]
            if column.combiner != "sum":
                total = xp.sum(weights if column.combiner == "mean" else weights * weights, axis=1, keepdims=True)
                total = total if column.combiner == "mean" else xp.sqrt(total)
                weights = xp.where(total == 0, 0.0, weights / xp.where(total == 0, 1.0, total))
            encoded[name] = xp.astype(ids + int(start), xp.int32)
            encoded[f"{name}/weights"] = xp.astype(weights, xp.float32)
        return encoded

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        array = np.zeros((self.rows, self.dim), np.float32)
        for column, start in self.spans.values():
            if (table := column.initial(rng)) is not None:
                array[start : start + len(table)] = table
        return array

    def split(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """The table of each column, as files hold them."""
        return {name: array[start : start + column.source.size] for name, (column, start) in self.spans.items()}

    def stack(self, tables: Mapping[str, np.ndarray]) -> np.ndarray:
        array = np.concatenate([tables[name] for name in self.spans])
        if array.shape != (self.rows, self.dim):
            raise ValueError(f"the {self.spec.name} tables do not fit their columns")
        return array


def take_rows(table: Array, ids: Array) -> Array:
    return table.take(ids, axis=0)


def gather(
    shapes: Sequence[LookupSpec], tables: Mapping[str, Array], encoded: Encoded, take: Take = take_rows
) -> Encoded:
    """The rows of each of these tables that the encoded rows use: (rows, slots, dim)."""
    return {shape.name: take(tables[shape.name], shape.ids(encoded)) for shape in shapes if shape.name in tables}


def _is_bag(column: Lookup) -> bool:
    return column.source.multi or isinstance(column.source, Weighted)
