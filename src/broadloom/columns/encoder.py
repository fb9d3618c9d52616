"""All of a model's fitted columns, as two steps: from cells to encoded arrays, and from those to blocks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from broadloom import limits
from broadloom.arrays import Array, join
from broadloom.columns.base import Categorical, Column, ColumnRef, Extender, Fitter, Trimmer
from broadloom.columns.blocks import BlockLayout, Blocks, Span
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.embeddings import Embedding, Indicator, Lookup, Wide
from broadloom.columns.inputs import Inputs
from broadloom.columns.lookups import Encoded, FusedLookup, LookupSpec, Take, gather, take_rows
from broadloom.columns.numbers import Numeric, Scaler
from broadloom.columns.privacy import schema_without_rare_values
from broadloom.errors import BroadloomError
from broadloom.storage import stored
from broadloom.tables import Schema

_MOST_IDS_FOR_AN_INDICATOR = 16
"""A bare categorical column in the deep part is one-hot up to here, where an embedding would save few inputs."""
_DEFAULT_EMBEDDING_DIM = 8
"""For a bare categorical column with more ids. It is the default of `embedding` too."""
_MOST_TABLE_ROWS = 2**31 - 1
"""Encoded ids are int32."""
_BYTES_PER_WEIGHT = np.dtype(np.float32).itemsize
_BLOCK_OF_ROLE = {"indicator": "indicators", "deep": "embeddings", "fixed": "fixed"}
"""Where the vectors of each kind of deep lookup go."""


class NamedInput(NamedTuple):
    """One input of a network: the feature column behind it, and what it stands for."""

    column: Column
    name: str


@stored("Encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """The fitted feature columns of a model. Each is a `Numeric` or a `Lookup`.

    `encode` does the work that needs no trained weights, so training does it once and caches the result. `blocks`
    then looks the ids up in the lookup tables, which training does in every step.

    Attributes:
        deep: The columns that feed the network's layers.
        wide: The columns of the linear part.
    """

    deep: tuple[Column, ...] = ()
    wide: tuple[Column, ...] = ()

    @classmethod
    def fit(
        cls, stats: DatasetStats, deep: Iterable[Column], wide: Iterable[Column] = (), outputs: int = 1
    ) -> "Encoder":
        """Fit declared columns, and wrap each bare categorical one in a lookup.

        Args:
            stats: Of the training rows.
            deep: The columns of the deep part.
            wide: The columns of the linear part.
            outputs: The number of logits, for each of which a wide id has a weight.
        """
        fit = Fitter(stats)
        encoder = cls(
            deep=tuple(_as_deep(fit(column)) for column in deep),
            wide=tuple(_as_wide(fit(column), outputs) for column in wide),
        )
        if not encoder.deep and not encoder.wide:
            raise BroadloomError("There are no feature columns to learn from. See `bl.inspect` for why.")
        encoder.check_size()
        return encoder

    def extend(self, stats: DatasetStats, outputs: int) -> "Encoder":
        """Extend the vocabularies, and the ranges of clipped numbers, to new rows.

        Indicators and fixed tables cannot grow, so their columns get wide weights where they have new values.
        """
        extend = Extender(stats)
        deep = tuple(extend(column) if isinstance(column, Embedding | Numeric) else column for column in self.deep)
        wide = tuple(map(extend, self.wide))
        covered = {column.source.label for column in deep + wide if isinstance(column, Embedding | Wide)}
        for column in deep:
            if isinstance(column, Lookup) and column.source.unknown and column.source.label not in covered:
                covered.add(column.source.label)
                source = extend(column.source)
                if source.size > column.source.size:
                    wide += (Wide(source, outputs),)
        encoder = Encoder(deep, wide)
        encoder.check_size()
        return encoder

    def trim(self, stats: DatasetStats) -> "Encoder":
        """Without the values that fewer than `stats.min_count` distinct rows hold."""
        trim = Trimmer(stats)
        return Encoder(tuple(map(trim, self.deep)), tuple(map(trim, self.wide)))

    def check_size(self) -> None:
        """Refuse indicators and lookup tables that are past the limits."""
        for name, lookup in self.lookups.items():
            if lookup.role == "indicator":
                _check_indicator_width(lookup)
            else:
                _check_table_size(name, lookup)

    def narrow(self, schema: Schema) -> Schema:
        """The schema with only the fields that these columns read."""
        return schema.only({part.key for part in self.parts if isinstance(part, ColumnRef)})

    def publishable(self, schema: Schema, stats: DatasetStats) -> Schema:
        """The schema as a saved model may hold it, without traces of rare values."""
        return schema_without_rare_values(schema, self.parts, stats)

    @cached_property
    def parts(self) -> list[Column]:
        """Every column once, with all those that it is made from."""
        by_identity = {id(part): part for column in self.deep + self.wide for part in column.walk()}
        return list(by_identity.values())

    @cached_property
    def lookups(self) -> dict[str, FusedLookup]:
        """The lookup columns, fused by role and width under names such as `deep/8`."""
        by_name: dict[str, list[Lookup]] = {}
        for column in self.deep + self.wide:
            if isinstance(column, Lookup):
                by_name.setdefault(column.fused_name, []).append(column)
        return {name: FusedLookup(name, columns) for name, columns in sorted(by_name.items())}

    @cached_property
    def specs(self) -> tuple[LookupSpec, ...]:
        """What compiled code needs to know of `lookups`."""
        return tuple(lookup.spec for lookup in self.lookups.values())

    @cached_property
    def lookup_tables(self) -> dict[str, FusedLookup]:
        """The lookups that have a table, which is all but the indicators."""
        return {name: lookup for name, lookup in self.lookups.items() if lookup.role != "indicator"}

    @cached_property
    def trained_tables(self) -> dict[str, FusedLookup]:
        """The lookups whose tables learn by gradient descent."""
        return {name: lookup for name, lookup in self.lookup_tables.items() if lookup.role != "fixed"}

    @cached_property
    def fixed_tables(self) -> dict[str, FusedLookup]:
        """The lookups whose tables are computed from the labels, fold by fold."""
        return {name: lookup for name, lookup in self.lookup_tables.items() if lookup.role == "fixed"}

    def encode(self, inputs: Inputs) -> Encoded:
        """float32 and int32 arrays (rows, width) by name: the blocks of numbers, and the ids of each lookup."""
        encoded = {}
        if self._deep_scaler.columns:
            encoded["numbers"], flags = self._deep_scaler(inputs)
            if flags is not None:
                encoded["flags"] = flags
        if self._wide_scaler.columns:
            encoded["wide_numbers"] = join(self._wide_scaler(inputs))
        for lookup in self.lookups.values():
            encoded |= lookup.encode(inputs)
        return encoded

    def blocks(self, encoded: Encoded, tables: Mapping[str, Array], take: Take = take_rows) -> Blocks:
        """A network's inputs.

        Args:
            encoded: The result of `encode`.
            tables: An array (ids, dim) for each of `lookup_tables`.
            take: Gives the rows of a lookup table for some ids.
        """
        return assemble(self.specs, encoded, gather(self.specs, tables, encoded, take), self.block_layout)

    @cached_property
    def block_layout(self) -> BlockLayout:
        """Which column each span of each block comes from."""
        deep, wide = self._deep_scaler, self._wide_scaler
        spans = [
            *_number_spans("numbers", deep.columns),
            *_number_spans("flags", deep.flagged_columns, are_flags=True),
            *_number_spans("wide_numbers", wide.columns),
            *_number_spans("wide_numbers", wide.flagged_columns, start=len(wide.columns), are_flags=True),
        ]
        for role, block in _BLOCK_OF_ROLE.items():
            start = 0
            for column in self._lookup_columns(role):
                spans.append(Span(block, column, start, start + column.dim))
                start += column.dim
        spans += [Span("wide", column, 0, column.dim) for column in self._lookup_columns("wide")]
        return BlockLayout(tuple(spans))

    def inputs_of(self, part: str) -> list[NamedInput]:
        """Each input of `Blocks.deep()` if `part` is "deep", or of `Blocks.wide_numbers` if it is "wide"."""
        spans = self.block_layout.of_deep() if part == "deep" else self.block_layout.of("wide_numbers")
        return [NamedInput(span.column, name) for span in spans for name in span.input_names()]

    def declared_order(self) -> np.ndarray:
        """The positions in `Blocks.deep()` that put its inputs in the order in which the columns were given."""
        rank = {id(column): position for position, column in enumerate(self.deep)}
        spans = sorted(self.block_layout.of_deep(), key=lambda span: rank[id(span.column)])
        return np.array([position for span in spans for position in range(span.start, span.stop)], np.intp)

    @cached_property
    def _deep_scaler(self) -> Scaler:
        return Scaler([column for column in self.deep if isinstance(column, Numeric)])

    @cached_property
    def _wide_scaler(self) -> Scaler:
        return Scaler([column for column in self.wide if isinstance(column, Numeric)])

    def _lookup_columns(self, role: str) -> Iterator[Lookup]:
        """In the order in which `assemble` puts their vectors side by side."""
        for lookup in self.lookups.values():
            if lookup.role == role:
                yield from lookup.columns


def assemble(
    specs: Sequence[LookupSpec], encoded: Encoded, gathered: Mapping[str, Array], layout: BlockLayout | None = None
) -> Blocks:
    """Blocks from encoded rows. It needs no `Encoder`, so compiled code can call it.

    Args:
        specs: `Encoder.specs`.
        encoded: The result of `Encoder.encode`.
        gathered: The rows of the lookup tables, as `gather` gives them.
        layout: For the blocks to carry. Compiled code leaves it out.
    """
    by_role: dict[str, list[Array]] = {"indicator": [], "deep": [], "fixed": [], "wide": []}
    for spec in specs:
        by_role[spec.role] += spec.combine(encoded, gathered.get(spec.name))
    wide = by_role["wide"]
    return Blocks(
        numbers=encoded.get("numbers"),
        flags=encoded.get("flags"),
        indicators=join(by_role["indicator"]),
        embeddings=join(by_role["deep"]),
        fixed=join(by_role["fixed"]),
        wide_numbers=encoded.get("wide_numbers"),
        wide=sum(wide[1:], start=wide[0]) if wide else None,
        layout=layout,
    )


def _number_spans(block: str, columns: Sequence[Numeric], start: int = 0, are_flags: bool = False) -> list[Span]:
    return [Span(block, column, at, at + 1, are_flags) for at, column in enumerate(columns, start)]


def _as_deep(column: Column) -> Column:
    if not isinstance(column, Categorical):
        return column
    if column.size <= _MOST_IDS_FOR_AN_INDICATOR:
        return Indicator(column, dim=column.size - 1)
    return Embedding(column, _DEFAULT_EMBEDDING_DIM, combiner="mean")


def _as_wide(column: Column, outputs: int) -> Column:
    if isinstance(column, Wide):
        return replace(column, dim=outputs)
    if isinstance(column, Categorical):
        return Wide(column, outputs)
    if isinstance(column, Indicator):
        return Wide(column.source, outputs)
    if isinstance(column, Lookup):
        raise BroadloomError(
            f"The embedding of {column.label!r} cannot be part of a linear model. "
            "Give the wide part its categorical column, or move the embedding to the deep part."
        )
    return column


def _check_indicator_width(lookup: FusedLookup) -> None:
    if lookup.width > limits.MAX_INDICATOR_WIDTH:
        raise BroadloomError(
            f"The indicator columns are {lookup.width:,} inputs wide, past the limit of "
            f"{limits.MAX_INDICATOR_WIDTH:,}. Use bl.embedding for the large ones."
        )


def _check_table_size(name: str, lookup: FusedLookup) -> None:
    n_bytes = lookup.rows * lookup.dim * _BYTES_PER_WEIGHT
    if n_bytes > limits.MAX_EMBEDDING_BYTES or lookup.rows > _MOST_TABLE_ROWS:
        raise BroadloomError(
            f"The {name} tables need {lookup.rows:,} rows of {lookup.dim} numbers, past the limit of "
            f"{limits.MAX_EMBEDDING_BYTES // 2**30} GB or 2 billion rows. Use fewer buckets or a smaller `dim`."
        )
