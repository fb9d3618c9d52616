"""Feature columns on their own: from rows to the vector that a network would receive."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns.base import Column, flatten
from broadloom.columns.copies import with_copy_ids
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.encoder import Encoder
from broadloom.columns.inputs import FrameInputs, bounded_slices
from broadloom.errors import check_count
from broadloom.host import forks


@dataclass(frozen=True, eq=False)
class Features:
    """Fitted feature columns. Embeddings have their initial values."""

    schema: tables.Schema
    encoder: Encoder
    tables: Mapping[str, np.ndarray]

    @property
    def names(self) -> list[str]:
        """What each position of the vector stands for."""
        inputs = self.encoder.inputs_of("deep")
        return [inputs[i][1] for i in self.encoder.declared_order()]

    def transform(self, data: Any) -> np.ndarray:
        """A float32 array (rows, inputs), with the columns in the order given."""
        forks.require("polars")
        batches = tables.read(tables.open_table(data, like=self.schema), self.schema)
        frames = (piece for frame in batches for piece in bounded_slices(frame, 500_000, frame.width))
        order = self.encoder.declared_order()
        return np.concatenate([np.empty((0, len(order)), np.float32), *(self._deep(f)[:, order] for f in frames)])

    def _deep(self, frame: pl.DataFrame) -> np.ndarray:
        encoded = self.encoder.encode(FrameInputs(frame))
        return self.encoder.blocks(encoded, self.tables).deep()


def request_for(columns: Iterable[Column], request: tables.Request) -> tables.Request:
    """The request with the readings that these columns need."""
    cells = [cell for column in columns for cell in column.refs()]
    hints = {**request.hints, **{cell.name: cell.hint for cell in cells if cell.hint}}
    return replace(
        request, hints=hints, needs=tuple(dict.fromkeys([*request.needs, *((c.name, c.kind) for c in cells)]))
    )


def feature_keys(schema: tables.Schema, declared: Iterable[Column], inferred: bool = False) -> list[str]:
    """The keys of the fields that these columns read and, with `inferred`, of those that a model would pick."""
    keys = {schema.field(cell.name, cell.kind).key for column in declared for cell in column.refs()}
    return [field.key for field in schema.fields if field.key in keys or (inferred and field.inferred)]


def fit_columns(columns: Any, data: Any, *, seed: int = 0, min_count: int = 1) -> Features:
    """Fit feature columns on training rows, to `transform` any rows afterwards.

    Args:
        columns: The feature columns.
        data: The training rows.
        seed: For the embeddings' initial values.
        min_count: As in training. The result is never saved, so by default it keeps every value.
    """
    check_count("min_count", min_count)
    forks.require("polars")
    declared = flatten(columns)
    schema, frame = tables.load(tables.open_table(data), request_for(declared, tables.Request()))
    if min_count > 1:
        frame = with_copy_ids(frame, feature_keys(schema, declared))
    encoder = Encoder.fit(DatasetStats.of(schema, frame, min_count=min_count), declared)
    rng = np.random.default_rng(seed)
    return Features(
        encoder.narrow(schema), encoder, {name: group.initial(rng) for name, group in encoder.lookup_tables.items()}
    )
