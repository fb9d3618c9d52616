"""What spreadsheets leave below a table: empty rows, totals and notes.

A row is set aside only if it cannot be data. A label alone does not show that, since `Average` is also a grade.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from broadloom.tables.io.data_pattern import DataPattern, expects_blank_rows, is_value
from broadloom.tables.io.fragment import Batch
from broadloom.tables.io.header import NumberedRow
from broadloom.tables.parse import cells, series
from broadloom.tables.parse.numbers import parse_number, read_numbers
from broadloom.tables.schema import Field, Schema

_MAX_FILLED_ROWS = 20
"""A longer run of rows that look like totals or notes is data."""
_MIN_SUMMED_ROWS = 3
"""With fewer, a sum or a mean can match by chance."""
_MIN_NOTE_WIDTH = 3
"""In a narrower table, a row with one cell filled is ordinary."""
_ROUNDING = 0.005
"""The relative error allowed in a total, which is often shown with fewer digits than it has."""
_DECIMAL_MARKS = ".,"
_SUM = re.compile(r"(?:grand |sub ?)?(?:totals?|sum|summe|gesamt|totale?|totaal|итого|合计|合計)\W*")
_MEAN = re.compile(r"average\W*")

RowsAbove = Callable[[int], Iterable[Batch]]
"""Yields every column of all of a table's rows but the given number at its end."""


class FooterNotice(NamedTuple):
    """What to say about one of a sheet's last rows."""

    from_end: int
    """The last row is number 1, the one above it 2, and so on."""
    message: str


class Footer(NamedTuple):
    """What `FooterFinder` found."""

    length: int
    """The number of rows to leave off, with the empty ones."""
    notices: list[FooterNotice]


@dataclass(frozen=True, eq=False)
class FooterFinder:
    """Finds the footer of a sheet.

    Attributes:
        names: The names of its columns.
        first_rows: Its first rows of data.
        like: The schema of the model that will predict its rows, or None in training.
    """

    names: Sequence[str]
    first_rows: Sequence[NumberedRow]
    like: Schema | None

    def find(self, last_rows: Iterator[list[str]], rows_above: RowsAbove) -> Footer:
        """Decide where the footer begins.

        Args:
            last_rows: The clean cells of the sheet's rows, from the bottom up. An empty line has none.
            rows_above: Reads the rest of the sheet, which is needed only to check a row's totals.
        """
        rows = self._candidates(last_rows)
        notices: list[FooterNotice] = []
        for index, row in enumerate(rows):
            from_end = len(rows) - index
            if self._begins_footer(rows, index, rows_above):
                return Footer(from_end, notices + self._notices(rows[index:]))
            position = _label_position(row)
            if self.like and position is not None and not self._is_known(row, position):
                message = f"is read as data, since nothing shows that {row[position]!r} is a total"
                notices.append(FooterNotice(from_end, message))
        return Footer(0, notices)

    def _candidates(self, last_rows: Iterator[list[str]]) -> list[list[str]]:
        """The last rows that are empty, or look like totals or notes, from the top down."""
        rows: list[list[str]] = []
        filled = 0
        for row in last_rows:
            if any(row):
                filled += 1
                could_be_footer = self._is_note(row) or _label_position(row) is not None
                if filled > _MAX_FILLED_ROWS or not could_be_footer:
                    break
            rows.append(row)
        return rows[::-1]

    def _begins_footer(self, rows: list[list[str]], index: int, rows_above: RowsAbove) -> bool:
        row = rows[index]
        if any(row):
            return self._is_totals(rows[index:], rows_above)
        follows_empty_row = index > 0 and not any(rows[index - 1])
        if row and follows_empty_row:  # it has empty cells, and would get the same verdict as the row above
            return False
        return self._is_gap(rows[index:], rows_above)

    def _notices(self, footer: list[list[str]]) -> list[FooterNotice]:
        notices = []
        first = footer[0]
        if self.like and first and not any(first):
            notices.append(FooterNotice(len(footer), "ends the table, since it is empty"))
        for index, row in enumerate(footer):
            if any(row):
                why = "it is a note below the table" if self._is_note(row) else "it is a row of totals"
                notices.append(FooterNotice(len(footer) - index, f"was set aside: {why}"))
        return notices

    @cached_property
    def _pattern(self) -> DataPattern:
        pattern = DataPattern([row.cells for row in self.first_rows], len(self.names))
        pattern.defer_to_model(self.names, self.like)
        return pattern

    def _is_note(self, row: list[str]) -> bool:
        """Whether a row holds a sentence in its first cell, and nothing else."""
        is_sentence = " " in row[0] and not is_value(row[0])
        return len(self.names) >= _MIN_NOTE_WIDTH and is_sentence and not any(row[1:])

    def _is_gap(self, rows: list[list[str]], rows_above: RowsAbove) -> bool:
        """Whether the first of these last rows, which is empty, ends the table."""
        first_filled = next((index for index, row in enumerate(rows) if any(row)), None)
        if first_filled is None:
            return self._are_padding(rows)
        below = rows[first_filled:]
        if _label_position(below[0]) is not None:
            return self._is_totals(below, rows_above)
        return not any(self._could_be_predicted(row) for row in below if any(row))

    def _are_padding(self, empty_rows: list[list[str]]) -> bool:
        """Whether the empty rows that end a sheet are no rows of missing values."""
        has_one_column = len(self.names) == 1
        if has_one_column and expects_blank_rows(self.like):
            return False  # in a table of one column, an empty line is a blank cell
        if has_one_column or not self.first_rows or expects_blank_rows(self.like):
            return all(row == [] for row in empty_rows)  # only lines without any cells
        return True

    def _could_be_predicted(self, row: list[str]) -> bool:
        """Whether a note could be a row for the model: it reads words there, and knows the others as missing."""
        if self.like is None or len(row) < len(self.names):
            return False
        first = next(position for position, cell in enumerate(row) if cell)
        if not self._pattern.takes_words(first):
            return False
        if self._is_known(row, first):
            return True
        for name, cell in zip(self.names, row, strict=False):
            features = [field for field in self.like.fields_of(name) if field in self.like.fields]
            if not cell and not all(field.had_missing for field in features):
                return False
        return True

    def _is_known(self, row: list[str], position: int) -> bool:
        """Whether the model has a cell as one of its column's categories or classes."""
        if self.like is None or position >= len(self.names):
            return False
        fields = self.like.fields_of(self.names[position])
        return any(cells.fold(row[position]) in field.canonical_by_fold for field in fields)

    def _is_totals(self, rows: list[list[str]], rows_above: RowsAbove) -> bool:
        """Whether the first of these last rows has a label such as `Total`, and sums up the rows above."""
        row = rows[0]
        position = _label_position(row)
        if position is None or position >= len(self.names) or not self.first_rows or self._is_known(row, position):
            return False
        if not self._pattern.takes_words(position):
            return True
        label = cells.fold(row[position])
        if any(position < len(other) and cells.fold(other[position]) == label for other in rows[1:]):
            return False  # the last category of a sorted table
        above = _ColumnSums(rows_above(len(rows)), self.names, position, row)
        if above.has_label or not above.rows:
            return False
        if self.like is not None:
            return bool(_SUM.fullmatch(label)) and above.match_row(as_means=False)
        # To training, the one row of a category is no loss, whereas a total that is out of date does much harm.
        return bool(_SUM.fullmatch(label)) or above.match_row(as_means=True)


def _label_position(row: Sequence[str]) -> int | None:
    """Where a row has a word such as `Total`, if that comes first and only numbers follow."""
    filled = [position for position, cell in enumerate(row) if not cells.is_missing(cell)]
    if len(filled) <= 1:
        return None
    first, *others = filled
    label = cells.fold(row[first])
    if not (_SUM.fullmatch(label) or _MEAN.fullmatch(label)):
        return None
    return first if all(parse_number(row[position]) is not None for position in others) else None


class _ColumnSums:
    """The sums of the columns above a labelled row. The decimal mark is not known yet, so both are tried.

    Args:
        batches: The rows above.
        names: The names of the columns.
        position: Where the row has its label.
        row: Its cells.
    """

    def __init__(self, batches: Iterable[Batch], names: Sequence[str], position: int, row: list[str]) -> None:
        self._totals = {name: cell for name, cell in zip(names, row, strict=False) if not cells.is_missing(cell)}
        label = cells.fold(self._totals.pop(names[position]))
        self._sums = {(name, decimal): 0.0 for name in self._totals for decimal in _DECIMAL_MARKS}
        self._counts = dict.fromkeys(self._sums, 0)
        self.rows = 0
        self.has_label = False
        """Some row above has the same label, which makes it a category."""
        for batch in batches:
            self.rows += batch.height
            labels = series.as_text(batch.columns[names[position]]).str.strip_chars().str.to_lowercase()
            if (labels == label).any():
                self.has_label = True
            self._add(batch)

    def _add(self, batch: Batch) -> None:
        for name, decimal in self._sums:
            field = Field(name, "number", decimal=decimal, grouping_points=True)
            values = read_numbers(batch.columns[name], field).drop_nulls().drop_nans()
            self._sums[name, decimal] += float(values.sum())
            self._counts[name, decimal] += len(values)

    def match_row(self, as_means: bool) -> bool:
        """Whether half of the row's numbers are the sums, or the means, of their columns."""
        matched = set()
        for (name, decimal), total in self._sums.items():
            count = self._counts[name, decimal]
            written = parse_number(self._totals[name], decimal)
            if count < _MIN_SUMMED_ROWS or not written:  # a total of 0 proves nothing
                continue
            expected = total / count if as_means else total
            if math.isclose(written, expected, rel_tol=_ROUNDING):
                matched.add(name)
        return bool(matched) and len(matched) >= len(self._totals) / 2
