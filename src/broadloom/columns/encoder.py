"""Fitted columns as one function from cells to arrays, and from those arrays to the blocks that networks take."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from broadloom import limits
from broadloom.arrays import Array, join
from broadloom.columns.base import Categorical, Column, ColumnRef, Fitter
from broadloom.columns.categorical import Vocabulary
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.embeddings import Embedding, Indicator, Lookup, Wide
from broadloom.columns.inputs import Inputs, holds_lists
from broadloom.columns.lookups import Encoded, FusedLookup, LookupSpec, Take, gather, take_rows
from broadloom.columns.numbers import Numeric, Scaler
from broadloom.errors import BroadloomError
from broadloom.options import MIN_COUNT
from broadloom.storage import stored
from broadloom.tables import Field, Schema

_SMALL, _COMMON = 16, 20


class Blocks(NamedTuple):
    """What a network receives: float32 arrays of shape (rows, width), each None if no column feeds it."""

    numbers: Array = None
    flags: Array = None
    indicators: Array = None
    embeddings: Array = None
    fixed: Array = None
    wide_numbers: Array = None
    wide: Array = None
    """The sum of the wide tables' rows: (rows, outputs)."""

    def deep(self) -> Array:
        return join(self[:5])


@stored("Encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    deep: tuple[Column, ...] = ()
    wide: tuple[Column, ...] = ()

    @classmethod
    def fit(
        cls, stats: DatasetStats, deep: Iterable[Column], wide: Iterable[Column] = (), outputs: int = 1
    ) -> "Encoder":
        fit = Fitter(stats)
        made = cls(
            tuple(_as_deep(fit(column)) for column in deep), tuple(_as_wide(fit(column), outputs) for column in wide)
        )
        if not made.deep and not made.wide:
            raise BroadloomError("There are no feature columns to learn from. See `broadloom inspect` for why.")
        made.check_size()
        return made

    def extend(self, stats: DatasetStats, outputs: int) -> "Encoder":
        """Extend the vocabularies, and the ranges of clipped numbers, to new rows.

        Indicators and fixed tables cannot grow, so their columns get wide weights where they have new values.
        """
        grow = Fitter(stats, "grow")
        deep = tuple(grow(column) if isinstance(column, Embedding | Numeric) else column for column in self.deep)
        wide = tuple(map(grow, self.wide))
        growing = {c.source.label for c in deep + wide if isinstance(c, Embedding | Wide)}
        for column in deep:
            if isinstance(column, Lookup) and column.source.unknown and column.source.label not in growing:
                growing.add(column.source.label)
                if grow(column.source).size > column.source.size:
                    wide += (Wide(grow(column.source), outputs),)
        made = Encoder(deep, wide)
        made.check_size()
        return made

    def check_size(self) -> None:
        for name, group in self.lookups.items():
            if group.role == "indicator" and group.width > limits.MAX_INDICATOR_WIDTH:
                raise BroadloomError(
                    f"The indicator columns are {group.width:,} inputs wide, past the limit of "
                    f"{limits.MAX_INDICATOR_WIDTH:,}. Use bl.embedding for the large ones."
                )
            if group.role != "indicator" and (
                group.rows * group.dim * 4 > limits.MAX_EMBEDDING_BYTES or group.rows >> 31
            ):
                raise BroadloomError(
                    f"The {name} tables need {group.rows:,} rows of {group.dim} numbers, past the limit of "
                    f"{limits.MAX_EMBEDDING_BYTES >> 30} GB or 2 billion rows. Use fewer buckets or a smaller dim."
                )

    def narrow(self, schema: Schema) -> Schema:
        """The schema with only the fields that these columns read."""
        return schema.only({part.key for part in self.parts if isinstance(part, ColumnRef)})

    def publishable(self, schema: Schema, stats: DatasetStats) -> Schema:
        """The schema without traces of rare values: spellings that no vocabulary holds, and digests of stray words."""
        held: dict[str, set[str]] = {}
        for column in self.parts:
            if isinstance(column, Vocabulary) and schema.field(column.ref.name, column.ref.kind).canonical_forms:
                held.setdefault(column.ref.key, set()).update(column.known.items)

        def trimmed(field: Field) -> Field:
            kept = held.get(field.key)
            if kept is None:
                cells = stats.distinct_sample[field.key].alias("value")
                counts = (cells.list.unique().explode() if holds_lists(field.key) else cells).value_counts()
                kept = set(counts["value"].filter(counts["count"] >= max(_COMMON, stats.min_count)))
            return replace(field, canonical_forms=tuple(text for text in field.canonical_forms if text in kept))

        fields = (_without_rare_strays(field, stats) for field in schema.fields)
        return replace(schema, fields=tuple(trimmed(field) if field.canonical_forms else field for field in fields))

    @cached_property
    def parts(self) -> list[Column]:
        """Every column once, with all those that it is made from."""
        return list({id(part): part for column in self.deep + self.wide for part in column.walk()}.values())

    @cached_property
    def lookups(self) -> dict[str, FusedLookup]:
        """Look-ups by who trains them and by width, such as `deep/8`."""
        found: dict[str, list[Lookup]] = {}
        for column in self.deep + self.wide:
            if isinstance(column, Lookup):
                found.setdefault(column.group, []).append(column)
        return {name: FusedLookup(name, columns) for name, columns in sorted(found.items())}

    @cached_property
    def specs(self) -> tuple[LookupSpec, ...]:
        return tuple(group.spec for group in self.lookups.values())

    @cached_property
    def lookup_tables(self) -> dict[str, FusedLookup]:
        return {name: group for name, group in self.lookups.items() if group.role != "indicator"}

    @cached_property
    def trained_tables(self) -> dict[str, FusedLookup]:
        """The lookups whose tables learn by gradient descent."""
        return {name: lookup for name, lookup in self.lookup_tables.items() if lookup.role != "fixed"}

    @cached_property
    def fixed_tables(self) -> dict[str, FusedLookup]:
        """The lookups whose tables are computed from the labels, fold by fold."""
        return {name: lookup for name, lookup in self.lookup_tables.items() if lookup.role == "fixed"}

    @cached_property
    def _numerics(self) -> tuple[list[Numeric], list[Numeric]]:
        deep, wide = ([column for column in part if isinstance(column, Numeric)] for part in (self.deep, self.wide))
        return deep, wide

    @cached_property
    def _scalers(self) -> list[Scaler | None]:
        return [Scaler(columns) if columns else None for columns in self._numerics]

    def encode(self, inputs: Inputs) -> Encoded:
        """Two-dimensional float32 and int32 arrays by name. Nothing in them depends on trained weights."""
        encoded = {}
        deep, wide = self._scalers
        if deep:
            encoded["numbers"], flags = deep(inputs)
            if flags is not None:
                encoded["flags"] = flags
        if wide:
            encoded["wide_numbers"] = join(wide(inputs))
        for group in self.lookups.values():
            encoded |= group.encode(inputs)
        return encoded

    def blocks(self, encoded: Encoded, tables: Mapping[str, Array], take: Take = take_rows) -> Blocks:
        return assemble(self.specs, encoded, gather(self.specs, tables, encoded, take))

    def inputs_of(self, part: str) -> list[tuple[Column, str]]:
        """The column behind each input of `Blocks.deep()`, or of `Blocks.wide_numbers`, and the input's name."""
        numerics, scaler = self._numerics[part == "wide"], self._scalers[part == "wide"]
        found: list[tuple[Column, str]] = [(column, column.label) for column in numerics]
        found += [(numerics[i], f"{numerics[i].ref.name} blank") for i in (scaler.flagged if scaler else ())]
        for role in ("indicator", "deep", "fixed") if part == "deep" else ():
            for column in (c for group in self.lookups.values() if group.role == role for c in group.columns):
                name = column.source.describe if role == "indicator" else lambda i, c=column: f"{c.label} [{i - 1}]"
                found += [(column, name(i + 1)) for i in range(column.dim)]
        return found

    def declared_order(self) -> np.ndarray:
        """The positions in `Blocks.deep()` that put its inputs in the order in which the columns were given."""
        rank = {id(column): i for i, column in enumerate(self.deep)}
        return np.argsort([rank[id(column)] for column, _ in self.inputs_of("deep")], kind="stable")


def assemble(shapes: Sequence[LookupSpec], encoded: Encoded, gathered: Mapping[str, Array]) -> Blocks:
    """Blocks from encoded rows and the table rows gathered for them."""
    parts: dict[str, list[Array]] = {"indicator": [], "deep": [], "fixed": [], "wide": []}
    for shape in shapes:
        parts[shape.role] += shape.combine(encoded, gathered.get(shape.name))
    wide = parts["wide"]
    return Blocks(
        encoded.get("numbers"),
        encoded.get("flags"),
        join(parts["indicator"]),
        join(parts["deep"]),
        join(parts["fixed"]),
        encoded.get("wide_numbers"),
        sum(wide[1:], wide[0]) if wide else None,
    )


def _without_rare_strays(field: Field, stats: DatasetStats) -> Field:
    """Inference remembers a stray word by its rows, copies included. Where that is too few, only their share stays."""
    if not field.unparsable_digests or (stats.distinct == stats.rows and stats.min_count <= MIN_COUNT):
        return field
    blanks = np.isnan(stats.sample[field.key].to_numpy()).mean()
    return replace(
        field,
        unparsable_digests=(),
        unparsable_fraction=max(field.unparsable_fraction, math.ceil(10 * blanks) / 10, 0.1),
    )


def _as_deep(column: Column) -> Column:
    if not isinstance(column, Categorical):
        return column
    return Indicator(column, column.size - 1) if column.size <= _SMALL else Embedding(column, 8, "mean")


def _as_wide(column: Column, outputs: int) -> Column:
    if isinstance(column, Wide):
        return replace(column, dim=outputs)
    if isinstance(column, Categorical | Indicator):
        return Wide(column.source if isinstance(column, Indicator) else column, outputs)
    if isinstance(column, Lookup):
        raise BroadloomError(
            f"The embedding of {column.label!r} cannot be part of a linear model. "
            "Give the wide part its categorical column, or move the embedding to the deep part."
        )
    return column
