"""The rows behind a `Dataset`: a table in memory, subsets of it, and the feature columns fitted on those."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from broadloom import columns, tables
from broadloom.columns import Column, ColumnRef, DatasetStats, FittedColumns, feature_keys, request_for
from broadloom.columns.copies import with_copy_ids
from broadloom.columns.fitted import fit_on_stats
from broadloom.errors import BroadloomError, notice
from broadloom.host import forks
from broadloom.loops.packing import NamedFeatures
from broadloom.tables import LABEL, Field, Schema
from broadloom.tables.schema import SERVES_AS


class _TypedCopy(NamedTuple):
    schema: Schema
    frame: pl.DataFrame


class LoadedTable:
    """A table's labelled rows, typed and kept in memory.

    Feature columns may need a column read in another way than inference chose, such as a number as a category. The
    table is then read again, and both results are kept.

    Args:
        table: The rows.
        request: What the user said about their columns.
        min_count: The user's, if any. Without one, columns keep every value until a model is made of them.
    """

    def __init__(self, table: tables.Table, request: tables.Request, min_count: int | None = None) -> None:
        self.min_count = min_count
        self._table = table
        self._request = request
        self._typed: list[_TypedCopy] = []

    def schema(self, declared: tuple[Column, ...] = ()) -> Schema:
        """An inferred schema that has every field that these feature columns read."""
        refs = [ref for column in declared for ref in column.refs()]
        for typed in self._typed:
            if _serves(typed.schema, refs):
                return typed.schema
        forks.require("polars")
        table = self._table.quiet if self._typed else self._table  # notices are given once
        schema, frame = tables.load(table, request_for(declared, self._request))
        self._keep(schema, frame)
        return schema

    def frame(self, schema: Schema) -> pl.DataFrame:
        """The rows, typed by a schema that may come from another table."""
        for typed in self._typed:
            if set(schema.fields) <= set(typed.schema.fields):
                return typed.frame
        forks.require("polars")
        has_labels = schema.target is not None and self._table.has(schema.target.name)
        frames = list(tables.read(self._table, schema, labels=has_labels))
        if not frames:
            raise BroadloomError(f"{self._table.origin} has no rows. Give a table with some.")
        return self._keep(schema, pl.concat(frames))

    def _keep(self, schema: Schema, frame: pl.DataFrame) -> pl.DataFrame:
        """Remember and return the rows that have a label, or all if there are no labels."""
        n_unlabelled = frame[LABEL].is_nan().sum() if LABEL in frame.columns else 0
        if n_unlabelled:
            if not self._typed:
                notice(f"Left out {n_unlabelled:,} rows without a value of {self._request.target!r}.")
            frame = frame.filter(frame[LABEL].is_not_nan())
        self._typed.append(_TypedCopy(schema, frame))
        return frame


def _serves(schema: Schema, refs: Sequence[ColumnRef]) -> bool:
    """Whether a schema has the fields for these references. One with a separator always asks for a new schema."""
    keys = {field.key for field in schema.fields}
    for ref in refs:
        kinds = SERVES_AS.get(ref.kind, [ref.kind])
        if ref.hint or not any(f"{kind}:{ref.name}" in keys for kind in kinds):
            return False
    return True


class RowSubset:
    """Some rows of a loaded table. It caches their stats, and the columns that are fitted on them.

    Args:
        table: The table.
        positions: Of the rows in it; by default, all.
    """

    def __init__(self, table: LoadedTable, positions: np.ndarray | None = None) -> None:
        self.table = table
        self._positions = positions
        self._stats: dict[tuple[Column, ...], DatasetStats] = {}
        self._fitted: dict[tuple[Column, ...], FittedColumns] = {}

    @property
    def min_count(self) -> int | None:
        """The user's, if any."""
        return self.table.min_count

    def frame(self, schema: Schema) -> pl.DataFrame:
        """The rows, typed by this schema."""
        forks.require("polars")
        frame = self.table.frame(schema)
        return frame if self._positions is None else frame[self._positions]

    def count(self, schema: Schema) -> int:
        """The number of rows. The table may have to be read for that, by this schema."""
        return self.table.frame(schema).height if self._positions is None else len(self._positions)

    def subset(self, positions: np.ndarray) -> "RowSubset":
        """The rows at these positions among its own."""
        return RowSubset(self.table, positions if self._positions is None else self._positions[positions])

    @cached_property
    def named_features(self) -> NamedFeatures:
        """Every column that the user did not ignore, including those that a model would leave out, such as ids."""
        forks.require("polars")
        left_out = self.table.schema().left_out
        restored = [name for name, reason in left_out.items() if not reason.startswith(("ignored", "nested"))]
        schema = self.table.schema(tuple(map(columns.vocabulary, restored)))
        by_name: dict[str, Field] = {}
        for field in schema.fields:
            is_feature = field.inferred or field.name in restored
            # Of a column that is read in several ways, the number is preferred.
            if is_feature and (field.name not in by_name or field.kind == "number"):
                by_name[field.name] = field
        return NamedFeatures.of(replace(schema, fields=tuple(by_name.values())), self.table.frame(schema))

    def stats(self, declared: tuple[Column, ...]) -> DatasetStats:
        """For fitting these feature columns."""
        if declared not in self._stats:
            schema = self.table.schema(declared)
            frame = with_copy_ids(self.frame(schema), feature_keys(schema, declared, inferred=not declared))
            self._stats[declared] = DatasetStats.of(schema, frame, min_count=self.min_count or 1)
        return self._stats[declared]

    def fitted(self, declared: tuple[Column, ...]) -> FittedColumns:
        """These feature columns, fitted on the rows. Equal columns give the same object."""
        if declared not in self._fitted:
            forks.require("polars")
            self._fitted[declared] = fit_on_stats(declared, self.stats(declared))
        return self._fitted[declared]
