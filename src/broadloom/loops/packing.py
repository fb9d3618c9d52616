"""The two forms that a `Dataset` gives features in: arrays by name, or packed through feature columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from broadloom import columns
from broadloom.arrays import Array, Params, namespace
from broadloom.columns import Column, FittedColumns, FrameInputs
from broadloom.errors import BroadloomError
from broadloom.tables import Field, Schema

_EXACT_WHOLE_NUMBERS = 2**53
"""From here on, float64 skips some."""
_MILLISECONDS_PER_SECOND = 1000


@dataclass(frozen=True, eq=False)
class NamedFeatures:
    """Gives features by name: numbers as float64, dates as datetime64, and the rest as objects.

    Attributes:
        schema: With one field for each name.
        numbers: The names of the features that are given as numbers.
    """

    schema: Schema
    numbers: frozenset[str]

    @classmethod
    def of(cls, schema: Schema, frame: pl.DataFrame) -> "NamedFeatures":
        """For these fields, from all the typed rows."""
        return cls(schema, frozenset(field.name for field in schema.fields if _holds_numbers(field, frame[field.key])))

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.schema.fields]

    def arrays(self, frame: pl.DataFrame) -> dict[str, np.ndarray]:
        """An array (rows,) for each feature of some typed rows."""
        arrays = {}
        for field in self.schema.fields:
            cells = frame[field.key]
            if field.name in self.numbers:
                cells = cells.cast(pl.Float64, strict=False)
            elif field.kind == "date":
                milliseconds = (cells.fill_nan(None) * _MILLISECONDS_PER_SECOND).round()
                cells = milliseconds.cast(pl.Int64).cast(pl.Datetime("ms"))
            arrays[field.name] = cells.to_numpy()
        return arrays

    def unscaled_columns(self) -> tuple[Column, ...]:
        """Feature columns that pack every feature as the number that it is."""
        others = [name for name in self.names if name not in self.numbers]
        if others:
            raise BroadloomError(
                f"Column {others[0]!r} holds no numbers, so it cannot be packed plainly. Give pack a list of "
                f"feature columns, such as bl.indicator(bl.vocabulary({others[0]!r})), or ignore it."
            )
        return tuple(columns.numeric(name, "none") for name in self.names)


def _holds_numbers(field: Field, cells: pl.Series) -> bool:
    """Numeric codes count too, unless they were declared, have leading zeros, or are too long for a float."""
    if field.kind == "number":
        return True
    is_inferred_code = field.kind == "category" and field.numeric and not field.width and field.reason != "declared"
    if not is_inferred_code:
        return False
    values = cells.cast(pl.Float64, strict=False)
    are_exact = values.null_count() == cells.null_count() and (values.abs() < _EXACT_WHOLE_NUMBERS).all()
    return bool(are_exact and not cells.str.contains("^0[0-9]").any())


@dataclass(frozen=True)
class PackedRows:
    """Packed rows whose embeddings the network's `Input` layer has yet to look up. It is a JAX pytree.

    Attributes:
        arrays: The encoded rows.
        packing: The columns that encoded them.
    """

    arrays: Mapping[str, Array]
    packing: FittedColumns

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def take(self, index: np.ndarray, axis: int = 0) -> "PackedRows":
        """Some of the rows, as `np.ndarray.take` gives them."""
        return PackedRows({name: array.take(index, axis) for name, array in self.arrays.items()}, self.packing)

    def look_up(self, tables: Params) -> Array:
        """The inputs (rows, width), with these lookup tables. They are JAX's if the rows or the tables are."""
        libraries = [namespace(array) for array in (*tables.values(), *self.arrays.values())]
        xp = next((library for library in libraries if library is not np), np)
        return self.packing.vectors(
            {name: xp.asarray(array) for name, array in self.arrays.items()},
            {name: xp.asarray(table) for name, table in tables.items()},
        )


def pack(fitted: FittedColumns, frame: pl.DataFrame) -> np.ndarray | PackedRows:
    """Typed rows as a float32 array (rows, inputs), or as `PackedRows` if the columns have embeddings."""
    encoded = fitted.encoder.encode(FrameInputs(frame))
    if not fitted.encoder.lookup_tables:
        return np.ascontiguousarray(fitted.vectors(encoded, {}))
    _register_as_pytree()
    return PackedRows(encoded, fitted)


@cache
def _register_as_pytree() -> None:
    import jax  # a dataset without embeddings does not load it

    jax.tree_util.register_dataclass(PackedRows, data_fields=["arrays"], meta_fields=["packing"])
