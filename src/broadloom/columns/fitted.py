"""Feature columns without a model: from rows to the vector that a network would receive."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from broadloom import tables
from broadloom.arrays import Array, Params, namespace
from broadloom.columns.base import Column, NestedColumns, flatten
from broadloom.columns.copies import with_copy_ids
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.encoder import Encoder
from broadloom.columns.inputs import PIECE_CELLS, FrameInputs, bounded_slices
from broadloom.columns.lookups import Encoded
from broadloom.errors import check_count
from broadloom.host import forks


@dataclass(frozen=True, eq=False, repr=False)
class FittedColumns:
    """Feature columns that are fitted on training rows, and turn any row into one vector. `fit_columns` makes them.

    The vector has the columns' inputs in the order in which the columns were given.

    Attributes:
        schema: How the table's columns are read.
        encoder: The fitted columns.
        declared: The columns as they were given.
        seed: For the values of the embeddings in `transform`.

    Example:
        >>> train = {"area": [40.5, 60.5], "city": ["A", "B"]}
        >>> bl.fit_columns([bl.numeric("area"), bl.vocabulary("city")], train)
        <FittedColumns with 4 inputs: area, city unknown, city=A, city=B>
    """

    schema: tables.Schema
    encoder: Encoder
    declared: tuple[Column, ...]
    seed: int = 0

    @property
    def names(self) -> list[str]:
        """What each position of the vector stands for."""
        inputs = self.encoder.inputs_of("deep")
        return [inputs[position].name for position in self.order]

    @property
    def width(self) -> int:
        """The length of the vector."""
        return len(self.order)

    @cached_property
    def order(self) -> np.ndarray:
        """For each position of the vector, that of its input among the encoder's deep blocks."""
        return self.encoder.declared_order()

    def transform(self, data: tables.Source) -> np.ndarray:
        """Turn rows into vectors. Embeddings have their initial values, for no network has trained them.

        Args:
            data: Rows with the columns that were fitted on: a path, a frame, a dict of columns or a list of dicts.

        Returns:
            A float32 array (rows, `width`).

        Example:
            >>> fitted = bl.fit_columns([bl.numeric("area")], {"area": [40.5, 60.5]})
            >>> fitted.transform({"area": [50.5, 70.5]}).tolist()
            [[0.0], [2.0]]
        """
        forks.require("polars")
        pieces = [np.empty((0, self.width), np.float32)]
        for frame in tables.read(tables.open_table(data, like=self.schema), self.schema):
            for piece in bounded_slices(frame, PIECE_CELLS, frame.width):
                pieces.append(self.vectors(self.encoder.encode(FrameInputs(piece)), self._untrained_tables))
        return np.concatenate(pieces)

    def initial_tables(self, rng: np.random.Generator) -> Params:
        """The embeddings before training.

        Args:
            rng: Draws their values.

        Returns:
            A float32 array (ids, dim) for each of `encoder.lookup_tables`.
        """
        return {name: lookup.initial(rng) for name, lookup in self.encoder.lookup_tables.items()}

    def vectors(self, encoded: Encoded, lookup_tables: Mapping[str, Array]) -> Array:
        """The second half of `transform`, for a network that trains the embeddings.

        Args:
            encoded: The result of `encoder.encode`, as NumPy or JAX arrays.
            lookup_tables: Arrays of the same library, shaped like `initial_tables`.

        Returns:
            A float32 array (rows, `width`).
        """
        inputs = self.encoder.blocks(encoded, lookup_tables).deep()
        return namespace(inputs).take(inputs, self.order, axis=1)

    def __repr__(self) -> str:
        return f"<FittedColumns with {self.width:,} inputs: {', '.join(self.names):.200}>"

    @cached_property
    def _untrained_tables(self) -> Params:
        return self.initial_tables(np.random.default_rng(self.seed))


def fit_columns(columns: NestedColumns, data: tables.Source, *, seed: int = 0, min_count: int = 1) -> FittedColumns:
    """Fit feature columns without a model, to see or to use the inputs that they give.

    Args:
        columns: A list of feature columns, as for a model's deep part. A bare categorical column becomes an indicator
            if it is small, and otherwise an embedding of 8.
        data: The training rows: a path, a frame, a dict of columns or a list of dicts.
        seed: For the embeddings' initial values.
        min_count: The fewest distinct rows that a column learns anything from. The result is never saved, so by
            default it keeps every value. Give 3 to get the inputs that training would.

    Returns:
        The fitted columns. Their `transform` turns any rows into vectors, and `names` says what each position is.

    Example:
        >>> train = {"area": [50.0, 100.0, 150.0], "city": ["Oslo", "Rome", "Rome"]}
        >>> fitted = bl.fit_columns([bl.numeric("area", "minmax"), bl.indicator(bl.vocabulary("city"))], train)
        >>> fitted.names
        ['area', 'city unknown', 'city=Rome', 'city=Oslo']
        >>> fitted.transform({"area": 75.0, "city": "Oslo"}).tolist()
        [[0.25, 0.0, 0.0, 1.0]]
    """
    check_count("min_count", min_count)
    forks.require("polars")
    declared = flatten(columns)
    schema, frame = tables.load(tables.open_table(data), request_for(declared, tables.Request()))
    if min_count > 1:
        frame = with_copy_ids(frame, feature_keys(schema, declared))
    return fit_on_stats(declared, DatasetStats.of(schema, frame, min_count=min_count), seed)


def fit_on_stats(declared: tuple[Column, ...], stats: DatasetStats, seed: int = 0) -> FittedColumns:
    """As `fit_columns`, for rows whose stats are known."""
    encoder = Encoder.fit(stats, declared)
    return FittedColumns(encoder.narrow(stats.schema), encoder, declared, seed)


def request_for(columns: Iterable[Column], request: tables.Request) -> tables.Request:
    """The request, extended so that the schema will have every field that these columns read."""
    refs = [ref for column in columns for ref in column.refs()]
    hints = {ref.name: ref.hint for ref in refs if ref.hint}
    needs = [*request.needs, *((ref.name, ref.kind) for ref in refs)]
    return replace(request, hints={**request.hints, **hints}, needs=tuple(dict.fromkeys(needs)))


def feature_keys(schema: tables.Schema, declared: Iterable[Column], inferred: bool = False) -> list[str]:
    """The keys of the fields that these columns read and, with `inferred`, of those that a model would pick."""
    keys = {schema.field(ref.name, ref.kind).key for column in declared for ref in column.refs()}
    return [field.key for field in schema.fields if field.key in keys or (inferred and field.inferred)]
