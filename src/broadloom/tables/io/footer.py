"""What spreadsheets leave below a table: empty rows, totals and notes.

A row is set aside only if it cannot be data. A label alone does not show that, since `Average` is also a grade.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from broadloom.tables.io.fragment import Batch
from broadloom.tables.io.header import Row, Shape, expects_blank_rows, is_value
from broadloom.tables.parse import cells, series
from broadloom.tables.parse.numbers import parse_number, read_numbers
from broadloom.tables.schema import Field, Schema

_MAX_FILLED_ROWS = 20
_MIN_SUMMED_ROWS = 3  # with fewer, a sum or a mean can match by chance
_MIN_NOTE_WIDTH = 3  # in a narrower table, a row with one cell filled is ordinary
_ROUNDING = 0.005  # a total is often shown with fewer digits than it has
_SUM = re.compile(r"(?:grand |sub ?)?(?:totals?|sum|summe|gesamt|totale?|totaal|итого|合计|合計)\W*")
_MEAN = re.compile(r"average\W*")

RowsAbove = Callable[[int], Iterable[Batch]]
"""Yields every column of all of a table's rows but the given number at its end."""


class Footer(NamedTuple):
    length: int
    """The rows to leave off, with the empty ones."""
    notices: list[tuple[int, str]]
    """What to say about some rows. The last row is number 1, the one above it 2, and so on."""


@dataclass(frozen=True, eq=False)
class FooterFinder:
    """Finds the footer of a sheet with these `names` and `first_rows` of data, for training or for the model `like`."""

    names: Sequence[str]
    first_rows: Sequence[Row]
    like: Schema | None

    def find(self, last_rows: Iterator[list[str]], rows_above: RowsAbove) -> Footer:
        """Decide where the footer begins.

        Args:
            last_rows: The clean cells of the sheet's rows, from the bottom up. An empty line has none.
            rows_above: Reads the rest of the sheet, which is needed only to check a row's totals.
        """
        rows = self._candidates(last_rows)
        doubts: list[tuple[int, str]] = []
        for index, row in enumerate(rows):
            length = len(rows) - index
            if any(row):
                begins = _label_position(row) is not None and self._is_totals(rows[index:], rows_above)
            else:  # of a run of empty rows, only the first can begin a footer that the others cannot
                begins = (index == 0 or any(rows[index - 1]) or not row) and self._is_gap(rows[index:], rows_above)
            if begins:
                return Footer(length, doubts + self._notices(rows[index:]))
            if self.like and (position := _label_position(row)) is not None and not self._is_known(row, position):
                doubts.append((length, f"is read as data, since nothing shows that {row[position]!r} is a total"))
        return Footer(0, doubts)

    def _candidates(self, last_rows: Iterator[list[str]]) -> list[list[str]]:
        """The last rows that are empty, or look like totals or notes, from the top down."""
        rows: list[list[str]] = []
        filled = 0
        for row in last_rows:
            if any(row):
                filled += 1
                if filled > _MAX_FILLED_ROWS or not (self._is_note(row) or _label_position(row) is not None):
                    break
            rows.append(row)
        return rows[::-1]

    def _notices(self, rows: list[list[str]]) -> list[tuple[int, str]]:
        found = []
        for index, row in enumerate(rows):
            if any(row):
                why = "it is a note below the table" if self._is_note(row) else "it is a row of totals"
                found.append((len(rows) - index, f"was set aside: {why}"))
        if self.like and rows[0] and not any(rows[0]):
            found.insert(0, (len(rows), "ends the table, since it is empty"))
        return found

    @cached_property
    def _shape(self) -> Shape:
        shape = Shape([row for _, row in self.first_rows], len(self.names))
        shape.expect(self.names, self.like)
        return shape

    def _is_note(self, row: list[str]) -> bool:
        """Whether a row holds a sentence in its first cell, and nothing else."""
        is_sentence = " " in row[0] and not is_value(row[0])
        return len(self.names) >= _MIN_NOTE_WIDTH and is_sentence and not any(row[1:])

    def _is_gap(self, rows: list[list[str]], rows_above: RowsAbove) -> bool:
        """Whether the first of these last rows, which is empty, ends the table."""
        blanks_are_data = len(self.names) == 1 or not self.first_rows or expects_blank_rows(self.like)
        first_filled = next((index for index, row in enumerate(rows) if any(row)), None)
        if first_filled is None and len(self.names) == 1 and expects_blank_rows(self.like):
            return False  # in a table of one column, an empty line is a blank cell
        if first_filled is None:
            return not any(rows) if blanks_are_data else True
        below = rows[first_filled:]
        if _label_position(below[0]) is not None:
            return self._is_totals(below, rows_above)
        return not any(self._could_be_predicted(row) for row in below if any(row))

    def _could_be_predicted(self, row: list[str]) -> bool:
        """Whether a note could be a row for the model: with a text where it reads one, and blanks that it knows."""
        if self.like is None or len(row) < len(self.names):
            return False
        first = next(position for position, cell in enumerate(row) if cell)
        if not self._shape.takes_words(first):
            return False
        blank = (name for name, cell in zip(self.names, row, strict=False) if not cell)
        features = (field for name in blank for field in self.like.readings_of(name) if field in self.like.fields)
        return self._is_known(row, first) or all(field.had_missing for field in features)

    def _is_known(self, row: list[str], position: int) -> bool:
        """Whether the model has a cell as one of its column's categories or classes."""
        fields = self.like.readings_of(self.names[position]) if self.like and position < len(self.names) else ()
        return any(cells.fold(row[position]) in field.spellings_by_fold for field in fields)

    def _is_totals(self, rows: list[list[str]], rows_above: RowsAbove) -> bool:
        """Whether the first of these last rows, which has a label such as `Total`, sums up the rows above."""
        row = rows[0]
        position = _label_position(row)
        if position is None or position >= len(self.names) or not self.first_rows or self._is_known(row, position):
            return False
        if not self._shape.takes_words(position):
            return True
        label = cells.fold(row[position])
        if any(position < len(other) and cells.fold(other[position]) == label for other in rows[1:]):
            return False  # the last category of a sorted table
        above = _Summary(rows_above(len(rows)), self.names, position, row)
        if above.has_label or not above.rows:
            return False
        if self.like is not None:
            return bool(_SUM.fullmatch(label)) and above.is_matched(by_means=False)
        # To training, the one row of a category is no loss, whereas a total that is out of date does much harm.
        return bool(_SUM.fullmatch(label)) or above.is_matched(by_means=True)


def _label_position(row: Sequence[str]) -> int | None:
    """Where a row has a word such as `Total`, if that comes first and only numbers follow."""
    filled = [position for position, cell in enumerate(row) if not cells.is_missing(cell)]
    if len(filled) < 2:
        return None
    label = cells.fold(row[filled[0]])
    if not (_SUM.fullmatch(label) or _MEAN.fullmatch(label)):
        return None
    return filled[0] if all(parse_number(row[position]) is not None for position in filled[1:]) else None


class _Summary:
    """The sums of the rows above a labelled row, under either decimal mark, and whether they have its label."""

    def __init__(self, batches: Iterable[Batch], names: Sequence[str], position: int, row: list[str]) -> None:
        written = {name: cell for name, cell in zip(names, row, strict=False) if not cells.is_missing(cell)}
        label = cells.fold(written.pop(names[position]))
        self._written = written
        self._sums = {(name, mark): 0.0 for name in written for mark in ".,"}
        self._counts = dict.fromkeys(self._sums, 0)
        self.rows = 0
        self.has_label = False
        for batch in batches:
            self.rows += batch.height
            labels = series.as_text(batch.columns[names[position]]).str.strip_chars().str.to_lowercase()
            self.has_label |= bool((labels == label).any())
            for name, mark in self._sums:
                field = Field(name, "number", decimal=mark, grouping_points=True)
                values = read_numbers(batch.columns[name], field).drop_nulls().drop_nans()
                self._sums[name, mark] += float(values.sum())
                self._counts[name, mark] += len(values)

    def is_matched(self, by_means: bool) -> bool:
        """Whether half of the row's numbers are the sums, or the means, of their columns."""
        matched = set()
        for (name, mark), total in self._sums.items():
            count = self._counts[name, mark]
            expected = total / max(1, count) if by_means else total
            found = parse_number(self._written[name], mark) or 0.0
            if count >= _MIN_SUMMED_ROWS and found and math.isclose(found, expected, rel_tol=_ROUNDING):
                matched.add(name)
        return bool(matched) and 2 * len(matched) >= len(self._written)
