"""Lookup tables of one role and width are fused into one array, so that a step gathers and updates them all at once.

A lookup's columns are of two kinds. A *single* column has one id a row. A *bag* has any number of ids, each with a
weight, and is encoded as two arrays: its ids under the bag's name, and their weights under `{name}/weights`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from broadloom.arrays import Array, join, namespace, weighted_bincount
from broadloom.columns.crosses import Weighted
from broadloom.columns.embeddings import Lookup
from broadloom.columns.inputs import Inputs
from broadloom.errors import BroadloomError

Encoded = dict[str, Array]
"""Arrays (rows, width) by name, as `Encoder.encode` gives them."""
Take = Callable[[Array, Array], Array]
"""Gives the rows of a lookup table for ids of any shape."""

_ID_BITS = 32
"""A row's number and an int32 id fit side by side in one int64."""


class BagEntries(NamedTuple):
    """A bag as a sparse matrix: an entry for each distinct id of each row, in order of the rows."""

    rows: np.ndarray
    ids: np.ndarray
    weights: np.ndarray
    """The sum over the repeats of the id."""


@dataclass(frozen=True)
class LookupSpec:
    """All that compiled code needs to know of a `FusedLookup`.

    It holds no names of columns and no vocabularies, so different tables can share a compiled program.

    Attributes:
        name: Of the fused array, and of the encoded ids of the single columns.
        role: As `Lookup.role`.
        dim: The length of a vector.
        n_singles: The number of single columns. They come before the bags.
        bags: The name of each bag.
        widths: For indicators, the width of each column.
    """

    name: str
    role: str
    dim: int
    n_singles: int
    bags: tuple[str, ...]
    widths: tuple[int, ...]

    def ids(self, encoded: Encoded) -> Array:
        """(rows, slots): a slot for each single column, and then the slots of each bag."""
        return join(encoded.get(name) for name in (self.name, *self.bags))

    def combine(self, encoded: Encoded, gathered: Array) -> list[Array]:
        """The columns' vectors: one array (rows, width) for all the single columns, and then one for each bag.

        Args:
            encoded: The encoded rows.
            gathered: The lookup table's rows for `ids(encoded)`: (rows, slots, dim). Indicators have none.
        """
        if self.role == "indicator":
            return self._indicators(encoded)
        vectors = [self._combine_singles(gathered)] if self.n_singles else []
        start = self.n_singles
        for bag in self.bags:
            weights = encoded[f"{bag}/weights"]
            stop = start + (weights.shape[1] or weights.dynamic_shape[1])  # an ONNX graph learns the width as it runs
            weighted_sum = weights[:, None, :] @ gathered[:, start:stop, :]  # (rows, 1, dim)
            vectors.append(weighted_sum[:, 0, :])
            start = stop
        return vectors

    def merged(self, encoded: Encoded, bag: str) -> BagEntries:
        """A bag of NumPy rows with its repeated ids merged, and without the ids that have no effect."""
        ids, weights = encoded[bag], encoded[f"{bag}/weights"]
        has_effect = weights != 0
        if self.role == "indicator":
            has_effect &= ids <= self.widths[self.n_singles + self.bags.index(bag)]
        rows, _ = np.nonzero(has_effect)
        pairs, entry_of_slot = np.unique(rows << _ID_BITS | ids[has_effect], return_inverse=True)
        return BagEntries(
            rows=pairs >> _ID_BITS,
            ids=pairs & (2**_ID_BITS - 1),
            weights=np.bincount(entry_of_slot, weights[has_effect]),
        )

    def _combine_singles(self, gathered: Array) -> Array:
        """Wide weights are summed, and other vectors stand side by side. Stacked members add a leading axis."""
        xp = namespace(gathered)
        singles = gathered[..., : self.n_singles, :] if self.bags else gathered
        if self.role == "wide":
            return xp.sum(singles, axis=-2)
        return xp.reshape(singles, (*singles.shape[:-3], -1, self.n_singles * self.dim))

    def _indicators(self, encoded: Encoded) -> list[Array]:
        vectors = []
        if self.n_singles:
            ids = encoded[self.name]
            xp = namespace(ids)
            is_hot = xp.take(ids, xp.asarray(self._column_of_input), axis=1) == xp.asarray(self._id_of_input)
            vectors.append(xp.astype(is_hot, xp.float32))
        for bag, width in zip(self.bags, self.widths[self.n_singles :], strict=True):
            totals = weighted_bincount(encoded[bag], encoded[f"{bag}/weights"], width + 1)
            vectors.append(totals[:, 1:])  # id 0 has no input
        return vectors

    @cached_property
    def _column_of_input(self) -> np.ndarray:
        """For each input of the single indicators, the position of its column."""
        return np.repeat(np.arange(self.n_singles), self.widths[: self.n_singles])

    @cached_property
    def _id_of_input(self) -> np.ndarray:
        """For each input of the single indicators, the id that it stands for."""
        return np.concatenate([np.arange(1, width + 1, dtype=np.int32) for width in self.widths[: self.n_singles]])


class TableSpan(NamedTuple):
    """Where one lookup table lies in the fused array."""

    column: Lookup
    """Its column, or the first of those that share it."""
    start: int

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + self.column.source.size)


class FusedLookup:
    """Lookup columns of one role and width, whose lookup tables lie one below another in one array (rows, dim).

    Attributes:
        columns: The single columns, and then the bags.
        bags: The latter by the names of their encoded arrays.
        spans: Each lookup table, by the name that files give it.
        starts: For each of `columns`, what is added to its ids: the first row of its lookup table, or 0 for indicators.
        rows: The height of the fused array.
        width: For indicators, the number of inputs.
        spec: The part of all this that compiled code needs.
    """

    def __init__(self, name: str, columns: Sequence[Lookup]) -> None:
        singles = [column for column in columns if not _is_bag(column)]
        bags = [column for column in columns if _is_bag(column)]
        self.columns = singles + bags
        self.role = columns[0].role
        self.dim = columns[0].dim
        self.bags = {f"{name}/{number}": column for number, column in enumerate(bags)}

        is_indicator = self.role == "indicator"
        widths = tuple(column.dim for column in self.columns) if is_indicator else ()
        self.width = sum(widths)
        self.spec = LookupSpec(name, self.role, self.dim, len(singles), tuple(self.bags), widths)

        self.spans: dict[str, TableSpan] = {}
        self.rows = 0
        starts = [self._allot_table(column).start for column in self.columns]
        # Past int32 this wraps around, and `Encoder.check_size` then refuses the lookup.
        self.starts = np.zeros(len(starts), np.int32) if is_indicator else np.array(starts).astype(np.int32)

    def _allot_table(self, column: Lookup) -> TableSpan:
        """Add a lookup table for the column, unless it shares one that is there."""
        name = f"{self.spec.name}/{column.shared or column.label}"
        if name in self.spans and not column.shared:
            name = f"{name}/{len(self.spans)}"
        if name not in self.spans:
            self.spans[name] = TableSpan(column, self.rows)
            self.rows += column.source.size
        span = self.spans[name]
        if span.column.source.size != column.source.size:
            raise BroadloomError(
                f"The columns that share an embedding ({column.shared}) have different numbers of ids. "
                "Give them the same vocabulary or the same number of buckets."
            )
        return span

    def encode(self, inputs: Inputs) -> Encoded:
        """The columns' int32 ids as rows of the fused array, and the float32 weights of the bags."""
        xp = inputs.xp
        n_singles = self.spec.n_singles
        encoded = {}
        if n_singles:
            ids = inputs.stack([column.source.ids(inputs) for column in self.columns[:n_singles]], xp.int32)
            encoded[self.spec.name] = ids + xp.asarray(self.starts[:n_singles])
        for (bag, column), start in zip(self.bags.items(), self.starts[n_singles:], strict=True):
            ids, weights = _ids_and_weights(column, inputs)
            encoded[bag] = xp.astype(ids + int(start), xp.int32)
            encoded[f"{bag}/weights"] = xp.astype(weights, xp.float32)
        return encoded

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """The fused array before training."""
        array = np.zeros((self.rows, self.dim), np.float32)
        for span in self.spans.values():
            table = span.column.initial(rng)
            if table is not None:
                array[span.rows] = table
        return array

    def split(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """The separate lookup tables of a fused array, as files hold them."""
        return {name: array[span.rows] for name, span in self.spans.items()}

    def stack(self, tables: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `split`."""
        array = np.concatenate([tables[name] for name in self.spans])
        if array.shape != (self.rows, self.dim):
            raise ValueError(f"the {self.spec.name} tables do not fit their columns")
        return array


def take_rows(table: Array, ids: Array) -> Array:
    """The usual `Take`."""
    return table.take(ids, axis=0)


def gather(
    specs: Sequence[LookupSpec], tables: Mapping[str, Array], encoded: Encoded, take: Take = take_rows
) -> Encoded:
    """For each of the fused arrays in `tables`, the rows that the encoded rows use: (rows, slots, dim)."""
    return {spec.name: take(tables[spec.name], spec.ids(encoded)) for spec in specs if spec.name in tables}


def _is_bag(column: Lookup) -> bool:
    return column.source.multi or isinstance(column.source, Weighted)


def _ids_and_weights(bag: Lookup, inputs: Inputs) -> tuple[Array, Array]:
    """Both (rows, slots). The weights are 0 for padding, and include the divisor of the combiner."""
    xp = inputs.xp
    ids = bag.source.ids(inputs)
    weights = xp.astype(ids > 0, xp.float64)
    amounts = bag.source.weights(inputs)
    if amounts is not None:
        weights = weights * amounts
    if not bag.source.multi:
        ids, weights = ids[:, None], weights[:, None]
    if bag.combiner == "sum":
        return ids, weights

    if bag.combiner == "mean":
        divisor = xp.sum(weights, axis=1, keepdims=True)
    else:
        divisor = xp.sqrt(xp.sum(weights * weights, axis=1, keepdims=True))
    is_empty = divisor == 0
    return ids, xp.where(is_empty, 0.0, weights / xp.where(is_empty, 1.0, divisor))
