"""Counting the bad cells of a column, with examples for a message."""

from dataclasses import dataclass, field

import polars as pl

from broadloom.tables.io.fragment import Batch
from broadloom.tables.parse import cells

_MAX_EXAMPLES = 5  # enough to show a pattern
MAX_QUOTED_LENGTH = 40
"""A message quotes no more characters of a cell than this."""


@dataclass
class BadCells:
    """How many cells of a column are bad, and the first few with their places."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, column: pl.Series, is_bad: pl.Series, batch: Batch) -> None:
        """Count the cells of `column`, one of the columns of `batch`, at which `is_bad` holds."""
        rows = is_bad.arg_true()
        self.count += len(rows)
        for row in rows[: _MAX_EXAMPLES - len(self.examples)]:
            (value,) = column[row : row + 1].to_list()
            self.examples.append(f"{cells.spell(value)[:MAX_QUOTED_LENGTH]!r} ({batch.place(row)})")

    def __str__(self) -> str:
        return ", ".join(self.examples) + (" and more" if self.count > len(self.examples) else "")
