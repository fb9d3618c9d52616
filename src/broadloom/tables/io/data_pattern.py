"""What a sheet's rows of data look like, to tell them from titles, headers, units and totals.

Here a *value* is a cell that holds a number, a date or a time, and a *word* is any other cell that is not missing.
Data has values in columns where a header has words, and the words of data recur in their columns.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from broadloom.tables.parse import cells
from broadloom.tables.parse.dates import parse_date
from broadloom.tables.parse.durations import parse_duration
from broadloom.tables.parse.numbers import parse_number
from broadloom.tables.schema import Field, Schema

_SAMPLED_ROWS = 8
"""Enough to see which columns hold values, and quick for thousands of columns."""
_MIN_ROWS_PER_CATEGORY = 5
"""With fewer, a word that is new to a column is no surprise."""
_MIN_FILLED_CELLS = 3
"""A row with fewer may be a caption such as `Date:,2024-01-31`, unless the data has as few."""
_MIN_COUNTED_NAMES = 3
"""Fewer numbers can count up by chance."""
_MAX_COUNTED_DIGITS = 8
"""A longer number is no column's name."""
_YEARS = range(1900, 2101)
_NEAR_YEAR_DIGITS = (3, 4, 5)
"""Among amounts of these lengths, one can look like a year by chance."""
_VALUE_KINDS = ("number", "date")

UNIT_BRACKETS = "(["
"""A cell that begins with one of these, such as `(kg)`, holds a unit."""


def is_value(cell: str) -> bool:
    """Whether a clean cell is a number, a date or a time."""
    if cell.isdigit():
        return True
    if not any(map(str.isdigit, cell)):
        return False
    return parse_number(cell) is not None or parse_date(cell) is not None or parse_duration(cell) is not None


def count_filled(row: Sequence[str]) -> int:
    """How many cells of a row are not empty."""
    return len(row) - row.count("")


def expects_blank_rows(like: Schema | None) -> bool:
    """Whether a row of empty cells could be one to predict, since training had missing values in every column."""
    return like is not None and bool(like.fields) and all(field.had_missing for field in like.fields)


class _CellCounts(NamedTuple):
    """What a row has in the columns where the data has values."""

    words: int
    values: int


class DataPattern:
    """What the rows of data look like, going by the later half of a table's first rows.

    Args:
        rows: The clean cells of the table's first rows, with any titles and headers.
        width: The number of columns.
    """

    def __init__(self, rows: Sequence[list[str]], width: int) -> None:
        self.width = width
        self._full_rows = [row for row in rows if len(row) >= width]
        later_half = self._full_rows[len(self._full_rows) // 2 :] if len(rows) > 1 else []
        self._sample = later_half[:: 1 + len(later_half) // _SAMPLED_ROWS]
        self._is_value_by_cell: dict[str, bool] = {}
        self._model_fields: dict[int, Field] = {}
        """By position, how a model reads each column."""
        self._expects_blank_rows = False
        self.fewest_filled = min(map(count_filled, self._sample), default=width)
        """The fewest cells that a row of data has filled."""
        self._set_value_columns([position for position in range(width) if self._holds_values(position)])

    def _set_value_columns(self, positions: list[int]) -> None:
        self.value_columns = positions
        self._word_columns = sorted(set(range(self.width)).difference(positions))

    def defer_to_model(self, names: Sequence[str], like: Schema | None) -> None:
        """Let a model say which columns may hold words, so that no row is set aside that it could predict.

        Args:
            names: The names of the table's columns, in order.
            like: The model's schema. In training there is none, and nothing changes.
        """
        if like is None:
            return
        for position, name in enumerate(names):
            for field in like.fields_of(name):
                if position not in self._model_fields or field.kind in _VALUE_KINDS:
                    self._model_fields[position] = field
        self._set_value_columns([position for position in self.value_columns if not self.takes_words(position)])
        self._expects_blank_rows = expects_blank_rows(like)

    def takes_words(self, position: int) -> bool:
        """Whether a word is data in a column: by the model's reading of it, or else by its first cells."""
        field = self._model_fields.get(position)
        if field is None:
            return position not in self.value_columns
        return field.kind not in _VALUE_KINDS and not field.numeric

    def begins_data(self, row: list[str], has_header: bool) -> bool:
        """Whether a row is the first of the data, given whether a row above it would do as the header."""
        words, values = self._count(row)
        if has_header and (values or not words or self._count_recurring(row)):
            return True
        filled = count_filled(row)
        is_sparse = filled <= self.width / 2 or filled < min(_MIN_FILLED_CELLS, self.fewest_filled)
        return not is_sparse and not self.could_be_header(row) and not self._is_title(row)

    def could_be_header(self, row: list[str]) -> bool:
        """Whether a row could hold the names of the columns."""
        if self._is_title(row):
            return False
        words, values = self._count(row)
        if words and words >= values:
            return True
        if values:
            return self._values_are_names(row) and not self._count_recurring(row)
        is_only_row = not self.value_columns and len(self._full_rows) == 1
        if is_only_row and any(map(is_value, row)):
            return False
        return self._count_recurring(row) < max(1, count_filled(row)) / 2

    def is_second_header(self, row: list[str]) -> bool:
        """Whether a row below the header holds units or further names."""
        words, values = self._count(row)
        if values or not self.value_columns or self._count_recurring(row, range(self.width)):
            return False
        filled = [cell for cell in row if cell]
        is_all_units = all(cell[0] in UNIT_BRACKETS for cell in filled)
        if words > 1 or (words and is_all_units):
            return True
        among_words = self._present(row, self._word_columns)
        if among_words:
            # One odd word where a value belongs may be data, unless every category of the row is a surprise too.
            is_full = words == len(self.value_columns) and len(among_words) == len(self._word_columns)
            return is_full and len(among_words) > 1 and all(map(self._has_few_categories, among_words))
        if words:
            return self.width > 1
        # A dash says "no unit", unless it is this table's NA token.
        rows_with_dashes = sum("-" in other for other in self._full_rows)
        return set(filled) == {"-"} and rows_with_dashes == 1 and not self._expects_blank_rows

    def is_preamble(self, row: list[str], expects_preamble: bool) -> bool:
        """Whether a row at the top of a file without a header is something other than data.

        Args:
            row: Its clean cells.
            expects_preamble: Training's file had such rows, so a tie between words and values counts as one.
        """
        if self._count_recurring(row):
            return False
        if len(row) != self.width:
            return self._is_title(row) and not is_value(row[0])
        words, values = self._count(row)
        tie = max(1, values)
        return words >= tie if expects_preamble else words > tie

    def _is_title(self, row: list[str]) -> bool:
        """Whether a row is too short for the table, and looks like a title or a comment."""
        if len(row) >= self.width:
            return False
        is_short = len(row) <= self.width / 2 and not is_value(row[0])
        return count_filled(row) == 1 or row[0].startswith("#") or is_short

    def _values_are_names(self, row: list[str]) -> bool:
        """Values can be names: if they count up, are years or dates above other values, or are sorted among words."""
        words, values = self._count(row)
        return _counts_up(row, values) or self._are_period_names(row, values) or (words > 0 and _is_sorted(row))

    def _are_period_names(self, row: list[str], values: int) -> bool:
        """Whether a row's values are distinct years or dates, above data that holds something else."""
        positions = [position for position in self._present(row, self.value_columns) if is_value(row[position])]
        periods = {row[position] for position in positions if _is_period(row[position])}
        if len(periods) != values:
            return False
        below = [other[position] for other in self._sample for position in positions]
        if len(positions) == 1:  # one amount in four digits easily looks like a year
            return bool(self._word_columns) and not any(_is_period(cell) or _is_near_years(cell) for cell in below)
        return sum(map(_is_period, below)) < len(below) / 2

    def _holds_values(self, position: int) -> bool:
        present = [row[position] for row in self._sample if row[position].lower() not in cells.NA_TOKENS]
        return sum(map(self._is_value, present)) > len(present) / 2

    def _has_few_categories(self, position: int) -> bool:
        categories = {row[position] for row in self._full_rows}
        return _MIN_ROWS_PER_CATEGORY * len(categories) <= len(self._full_rows)

    def _count(self, row: list[str]) -> _CellCounts:
        present = self._present(row, self.value_columns)
        values = sum(self._is_value(row[position]) for position in present)
        return _CellCounts(words=len(present) - values, values=values)

    def _count_recurring(self, row: list[str], positions: Sequence[int] | None = None) -> int:
        """How many of a row's cells come again in their columns: those at `positions`, or else the columns of words."""
        others = [other for other in self._full_rows if other != row]
        present = self._present(row, self._word_columns if positions is None else positions)
        return sum(any(other[position] == row[position] for other in others) for position in present)

    def _present(self, row: list[str], positions: Sequence[int]) -> list[int]:
        """Those of the positions at which a row has a cell that is not a missing value."""
        return [position for position in positions if position < len(row) and not self._is_missing(row, position)]

    def _is_missing(self, row: list[str], position: int) -> bool:
        field = self._model_fields.get(position)
        return cells.is_missing(row[position]) or (field is not None and field.is_known_unparsable(row[position]))

    def _is_value(self, cell: str) -> bool:
        """`is_value` with a cache, since a row is looked at several times and may have thousands of cells."""
        if cell not in self._is_value_by_cell:
            self._is_value_by_cell[cell] = is_value(cell)
        return self._is_value_by_cell[cell]


def _counts_up(row: list[str], values: int) -> bool:
    """Whether all the `values` of a row run 0, 1, 2 or 2023, 2024."""
    whole = [int(cell) for cell in row if cell.isdecimal() and len(cell) <= _MAX_COUNTED_DIGITS]
    steps = {later - earlier for earlier, later in pairwise(whole)}
    return len(whole) == values and steps == {1} and (values >= _MIN_COUNTED_NAMES or whole[0] in _YEARS)


def _is_sorted(row: list[str]) -> bool:
    """Whether a row's numbers strictly rise or fall, as wavelengths or quantiles do."""
    numbers = [number for number in map(parse_number, row) if number is not None and not math.isnan(number)]
    return sorted(set(numbers)) in (numbers, numbers[::-1])


def _is_near_years(cell: str) -> bool:
    return cell.isdecimal() and len(cell) in _NEAR_YEAR_DIGITS


def _is_period(cell: str) -> bool:
    is_year = len(cell) == len("YYYY") and cell.isdecimal() and int(cell) in _YEARS
    return is_year or parse_date(cell) is not None
