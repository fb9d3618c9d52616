"""Counting the cells that a message will tell of."""

from dataclasses import dataclass, field

import polars as pl

from broadloom.tables.io.fragment import Batch
from broadloom.tables.parse import cells

_MAX_EXAMPLES = 5
_MAX_LETTERS = 40


@dataclass
class BadCells:
    """How many cells of a column are bad, and the first few with their places."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, column: pl.Series, is_bad: pl.Series, batch: Batch) -> None:
        rows = is_bad.arg_true()
        self.count += len(rows)
        for row in rows[: _MAX_EXAMPLES - len(self.examples)]:
            (value,) = column[row : row + 1].to_list()
            self.examples.append(f"{cells.spell(value)[:_MAX_LETTERS]!r} ({batch.place(row)})")

    def __str__(self) -> str:
        return ", ".join(self.examples) + (" and more" if self.count > len(self.examples) else "")
