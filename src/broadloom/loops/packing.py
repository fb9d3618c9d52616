"""The rows behind a `Dataset`, as arrays: by name, or packed through feature columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from broadloom import columns, tables
from broadloom.arrays import Array, Params, namespace
from broadloom.columns import Column, DatasetStats, Encoder, FrameInputs, feature_keys, request_for
from broadloom.columns.copies import with_copy_ids
from broadloom.errors import BroadloomError, notice
from broadloom.host import forks
from broadloom.tables import LABEL, Field, Schema
from broadloom.tables.schema import SERVES_AS


class Origin:
    """A table, typed in memory. Rows without a label are left out."""

    def __init__(self, table: tables.Table, request: tables.Request, min_count: int | None = None) -> None:
        """Without a `min_count`, columns keep every value until a model is made of them."""
        self.table, self._request, self.min_count = table, request, min_count
        self._typed: list[tuple[Schema, pl.DataFrame]] = []

    def schema(self, declared: tuple[Column, ...] = ()) -> Schema:
        """What the columns mean, with the readings that these feature columns need."""
        cells = [cell for column in declared for cell in column.refs()]
        for schema, _ in () if any(cell.hint for cell in cells) else self._typed:
            keys = {field.key for field in schema.fields}
            if all(any(f"{kind}:{c.name}" in keys for kind in SERVES_AS.get(c.kind, [c.kind])) for c in cells):
                return schema
        forks.require("polars")
        table = self.table.quiet if self._typed else self.table
        return self._keep(*tables.load(table, request_for(declared, self._request)))[0]

    def frame(self, schema: Schema) -> pl.DataFrame:
        for known, frame in self._typed:
            if set(schema.fields) <= set(known.fields):
                return frame
        forks.require("polars")
        labelled = schema.target is not None and self.table.has(schema.target.name)
        if not (frames := list(tables.read(self.table, schema, labels=labelled))):
            raise BroadloomError(f"{self.table.origin} has no rows. Give a table with some.")
        return self._keep(schema, pl.concat(frames))[1]

    def _keep(self, schema: Schema, frame: pl.DataFrame) -> tuple[Schema, pl.DataFrame]:
        if LABEL in frame.columns and (blank := frame[LABEL].is_nan()).any():
            if not self._typed:
                notice(f"Left out {blank.sum():,} rows without a value of {self._request.target!r}.")
            frame = frame.filter(~blank)
        self._typed.append((schema, frame))
        return schema, frame


class Rows:
    """Some rows of an origin. As the rows that others learn from, they keep what was fitted on them."""

    def __init__(self, origin: Origin, index: np.ndarray | None = None) -> None:
        self.origin, self._index = origin, index
        self._packings: dict[tuple[Column, ...], Packing] = {}
        self._summaries: dict[tuple[Column, ...], DatasetStats] = {}

    def frame(self, schema: Schema) -> pl.DataFrame:
        forks.require("polars")
        frame = self.origin.frame(schema)
        return frame if self._index is None else frame[self._index]

    @property
    def min_count(self) -> int | None:
        return self.origin.min_count

    def count(self, schema: Schema) -> int:
        return len(self.origin.frame(schema) if self._index is None else self._index)

    def subset(self, index: np.ndarray) -> "Rows":
        return Rows(self.origin, index if self._index is None else self._index[index])

    @cached_property
    def naming(self) -> "Naming":
        forks.require("polars")
        left_out = self.origin.schema().left_out
        spare = [name for name, reason in left_out.items() if not reason.startswith(("ignored", "nested"))]
        schema = self.origin.schema(tuple(map(columns.vocabulary, spare)))
        fields: dict[str, Field] = {}
        for field in schema.fields:
            if (field.inferred or field.name in spare) and (field.name not in fields or field.kind == "number"):
                fields[field.name] = field
        frame = self.origin.frame(schema)
        numbers = [name for name, field in fields.items() if _holds_numbers(field, frame[field.key])]
        return Naming(replace(schema, fields=tuple(fields.values())), frozenset(numbers))

    def stats(self, declared: tuple[Column, ...]) -> DatasetStats:
        """For fitting these feature columns."""
        schema = self.origin.schema(declared)
        if declared not in self._summaries:
            frame = with_copy_ids(self.frame(schema), feature_keys(schema, declared, inferred=not declared))
            self._summaries[declared] = DatasetStats.of(schema, frame, min_count=self.origin.min_count or 1)
        return self._summaries[declared]

    def packing(self, declared: tuple[Column, ...]) -> "Packing":
        if declared not in self._packings:
            forks.require("polars")
            stats = self.stats(declared)
            encoder = Encoder.fit(stats, declared)
            self._packings[declared] = Packing(encoder.narrow(stats.schema), encoder, declared)
        return self._packings[declared]


def _holds_numbers(field: Field, cells: pl.Series) -> bool:
    """Codes count too, unless they were declared, have leading zeros, or are too long for a float."""
    if field.kind != "category" or not field.numeric or field.width or field.reason == "declared":
        return field.kind == "number"
    values = cells.cast(pl.Float64, strict=False)
    exact = values.null_count() == cells.null_count() and (values.abs() < 2**53).all()
    return bool(exact and not cells.str.contains("^0[0-9]").any())


@dataclass(frozen=True, eq=False)
class Naming:
    """Features by name: float64 numbers, datetime64 dates, and objects for the rest."""

    schema: Schema
    numbers: frozenset[str]

    def __call__(self, frame: pl.DataFrame) -> dict[str, np.ndarray]:
        found = {}
        for field in self.schema.fields:
            cells = frame[field.key]
            if field.name in self.numbers:
                cells = cells.cast(pl.Float64, strict=False)
            elif field.kind == "date":
                cells = (cells.fill_nan(None) * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms"))
            found[field.name] = cells.to_numpy()
        return found

    def plain_columns(self) -> tuple[Column, ...]:
        for field in self.schema.fields:
            if field.name not in self.numbers:
                raise BroadloomError(
                    f"Column {field.name!r} holds no numbers, so it cannot be packed plainly. Give pack a list of "
                    f"feature columns, such as bl.indicator(bl.vocabulary({field.name!r})), or ignore it."
                )
        return tuple(columns.numeric(field.name, "none") for field in self.schema.fields)


@dataclass(frozen=True, eq=False)
class Packing:
    """Fitted feature columns, which give one array in the order in which they were declared."""

    schema: Schema
    encoder: Encoder
    declared: tuple[Column, ...]

    @cached_property
    def order(self) -> np.ndarray:
        return self.encoder.declared_order()

    @property
    def width(self) -> int:
        return len(self.order)

    def initial_tables(self, rng: np.random.Generator) -> Params:
        return {name: group.initial(rng) for name, group in self.encoder.lookup_tables.items()}

    def __call__(self, frame: pl.DataFrame) -> "np.ndarray | Lookups":
        encoded = Lookups(self.encoder.encode(FrameInputs(frame)), self)
        if not self.encoder.lookup_tables:
            return np.ascontiguousarray(encoded.look_up({}))
        _register_lookups()
        return encoded


@dataclass(frozen=True)
class Lookups:
    """Packed rows whose embeddings the network's `Input` layer has yet to look up."""

    arrays: Mapping[str, Array]
    packing: Packing

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def take(self, index: np.ndarray, axis: int = 0) -> "Lookups":
        return Lookups({name: array.take(index, axis) for name, array in self.arrays.items()}, self.packing)

    def look_up(self, tables: Params) -> Array:
        encoder, encoded = self.packing.encoder, dict(self.arrays)
        spaces = [namespace(array) for array in (*tables.values(), *encoded.values())]
        xp = next((space for space in spaces if space is not np), np)
        encoded, tables = ({name: xp.asarray(array) for name, array in part.items()} for part in (encoded, tables))
        return xp.take(encoder.blocks(encoded, tables).deep(), self.packing.order, axis=1)


@cache
def _register_lookups() -> Any:
    import jax

    return jax.tree_util.register_dataclass(Lookups, ["arrays"], ["packing"])
