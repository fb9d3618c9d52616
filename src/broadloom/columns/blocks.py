"""Blocks, the named input arrays of a network, and which feature column each part of a block comes from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from broadloom.arrays import Array, join
from broadloom.columns.base import Column
from broadloom.columns.embeddings import Indicator, Lookup

DEEP_BLOCKS = ("numbers", "flags", "indicators", "embeddings", "fixed")
"""The blocks that `Blocks.deep()` puts side by side, in their order."""


class Span(NamedTuple):
    """The inputs `block[:, start:stop]`, all of which come from one feature column.

    Attributes:
        block: The name of a field of `Blocks`.
        column: The fitted feature column. `column.refs()` lists the table's columns that it reads.
        start: The first input.
        stop: One past the last input.
        is_missing_flag: The input says whether the column's value is missing, instead of giving the value.
    """

    block: str
    column: Column
    start: int
    stop: int
    is_missing_flag: bool = False

    @property
    def width(self) -> int:
        return self.stop - self.start

    def input_names(self) -> list[str]:
        """What each input stands for, such as `area`, `city=Paris` or `tags [0]`."""
        column = self.column
        if self.is_missing_flag:
            return [f"{column.refs()[0].name} blank"]
        if isinstance(column, Indicator):
            return [column.source.describe(index) for index in range(1, self.width + 1)]
        if isinstance(column, Lookup):
            return [f"{column.label} [{position}]" for position in range(self.width)]
        return [column.label]


@dataclass(frozen=True, eq=False)
class BlockLayout:
    """Which feature column each span of each block comes from.

    `Network.init` finds it as `sample.layout`. `Architecture.design` can get it from
    `Encoder.fit(stats, deep, wide).block_layout`. The forward pass must not use it. A network keeps the positions that
    it needs in its fields or parameters, so that tables whose columns have other names share one compiled program.
    """

    spans: tuple[Span, ...]

    def of(self, block: str) -> list[Span]:
        """The spans of one block, from left to right. Those of `wide` all cover the whole block, which is their sum."""
        return [span for span in self.spans if span.block == block]

    def of_deep(self) -> list[Span]:
        """The spans of the deep blocks, with `start` and `stop` as positions in `Blocks.deep()`."""
        shifted = []
        start = 0
        for block in DEEP_BLOCKS:
            for span in self.of(block):
                shifted.append(span._replace(start=start, stop=start + span.width))
                start += span.width
        return shifted

    def reading(self, name: str) -> list[Span]:
        """Every span that depends on the table's column of this name, through buckets and crosses too."""
        return [span for span in self.spans if any(ref.name == name for ref in span.column.refs())]


@dataclass(slots=True, eq=False)
class Blocks:
    """What a network receives: float32 arrays of shape (rows, width), each None if no column feeds it.

    Attributes:
        numbers: The scaled numeric columns of the deep part.
        flags: 1 where one of those is missing, for the columns that had missing values in training.
        indicators: One-hot vectors.
        embeddings: Rows of the lookup tables that are trained.
        fixed: Rows of the lookup tables that are computed from the labels, such as target encodings.
        wide_numbers: The scaled numeric columns of the wide part, and then their flags.
        wide: The sum of the wide lookup tables' rows: (rows, outputs).
        layout: The column behind each input. It is None inside compiled code.
    """

    numbers: Array = None
    flags: Array = None
    indicators: Array = None
    embeddings: Array = None
    fixed: Array = None
    wide_numbers: Array = None
    wide: Array = None
    layout: BlockLayout | None = None

    def deep_blocks(self, *, with_fixed: bool = True) -> list[Array]:
        """The deep blocks that are present, in the order of `DEEP_BLOCKS`, optionally without the last."""
        fixed = self.fixed if with_fixed else None
        blocks = (self.numbers, self.flags, self.indicators, self.embeddings, fixed)
        return [block for block in blocks if block is not None]

    def deep(self) -> Array:
        """The deep blocks side by side: (rows, inputs)."""
        return join((self.numbers, self.flags, self.indicators, self.embeddings, self.fixed))

    def deep_and_wide_numbers(self) -> Array:
        """`deep()` and `wide_numbers` side by side, which is all that a network multiplies by weights."""
        return join((*self.deep_blocks(), self.wide_numbers))

    def without_wide(self) -> "Blocks":
        return replace(self, wide=None)
