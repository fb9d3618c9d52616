"""Which of a sheet's first rows is the header, which are data, and which are neither.

The evidence is that data has values (numbers and dates) where a header has words, and that its words recur.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from broadloom.errors import BroadloomError, notice
from broadloom.tables.io.options import ReadOptions
from broadloom.tables.names import check_names, loose
from broadloom.tables.parse import cells
from broadloom.tables.parse.dates import parse_date
from broadloom.tables.parse.durations import parse_duration
from broadloom.tables.parse.numbers import parse_number
from broadloom.tables.schema import ROW_INDEX, Field, Schema

Row = tuple[int, list[str]]
"""A line number and the cells that start there."""

FIRST_ROWS = 200
"""A table is laid out from this many of its rows."""
_MAX_PREAMBLE = 40  # rows of titles and comments
_MAX_SECOND_HEADERS = 2  # rows of units, or of names in another language
_PROBED_ROWS = 8  # enough to see which columns hold values, and quick for thousands of columns
_MIN_ROWS_PER_CATEGORY = 5  # with fewer, a word that is new to a column is no surprise
_MAX_UNIT_LETTERS = 4  # on average; longer words are names
_YEARS = range(1900, 2101)
_SHOWN_LETTERS = 60
_GENERIC_NAME = re.compile(r"(?:[a-z]|col|column|var|field)[ _]?\d*", re.IGNORECASE)


class EmptyFileError(BroadloomError):
    """A file has neither names nor rows. Among several files, that is no fault."""

    def __init__(self, origin: str, skipped: int = 0) -> None:
        after = f" after its first {skipped} lines" if skipped else ""
        super().__init__(f"{origin} is empty{after}. Check that it was written in full.")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return BroadloomError, (str(self),)


@dataclass(frozen=True)
class Header:
    """The names of a sheet's columns, and where its data begins."""

    names: tuple[str, ...]
    cells: tuple[str, ...]
    """The header's row as it is written; empty if there is none."""
    first_line: int
    has_preamble: bool

    def is_repeated_by(self, row: Sequence[str]) -> bool:
        """Whether a row is the header again, as in files that were joined end to end."""
        if len(self.cells) < 2 or self.cells[0] not in row[0]:
            return False
        return tuple(map(cells.clean, row[: len(self.cells)])) == self.cells


def find_header(first_rows: list[Row], origin: str, unit: str, options: ReadOptions) -> Header:
    """Lay out a table, and give a notice for each row that is set aside.

    Args:
        first_rows: Its first rows, with clean cells.
        origin: What messages call the table.
        unit: What they call a row: "line" or "row".
        options: What the caller said about it.
    """
    rows = [(line, row) for line, row in first_rows if any(row)]
    if not rows:
        raise EmptyFileError(origin, options.skip_rows)
    ((width, _),) = Counter(len(row) for _, row in rows[len(rows) // 2 :]).most_common(1)
    shape = Shape([row for _, row in rows], width)
    is_headerless = bool(options.names) or options.training.headerless
    at = _known_header(rows, options.names or options.training.names, is_headerless)
    if at is None and is_headerless:
        return _without_header(rows, shape, origin, unit, options)
    if at is None:
        at = _choose_header(rows, shape, origin, unit)
    line, written = rows[at]
    shape.expect(written, options.like)
    start = at + 1
    while start < min(len(rows) - 1, at + 1 + _MAX_SECOND_HEADERS) and shape.is_second_header(rows[start][1]):
        start += 1
    _set_aside(rows[:at], origin, unit, f"the column names are on {unit} {line}")
    _set_aside(rows[at + 1 : start], origin, unit, "it holds units or further names, not data")
    written = list(written)
    while not written[-1] and _is_empty_from(rows[start:], len(written) - 1, len(written)):
        written.pop()  # a trailing separator
    names = [name or f"unnamed_{position}" for position, name in enumerate(written, 1)]
    last_line, last_row = rows[start - 1]
    # Rows of blanks above the first filled one teach nothing, but each is owed a prediction.
    below = (number for number, _ in (first_rows if options.like else rows) if number > last_line)
    first_line = next(below, last_line + 1 + "".join(last_row).count("\n"))
    has_preamble = at > 0 or options.skip_rows > 0
    return Header(check_names(names, f"{origin}, {unit} {line}"), tuple(written), first_line, has_preamble)


def expects_blank_rows(like: Schema | None) -> bool:
    """Whether a row of nothing but blanks could be one to predict, since training had blanks in every column."""
    return like is not None and bool(like.fields) and all(field.had_missing for field in like.fields)


def _without_header(rows: list[Row], shape: "Shape", origin: str, unit: str, options: ReadOptions) -> Header:
    lenient = options.training.preamble
    start = next((i for i, (_, row) in enumerate(rows) if not shape.is_preamble(row, lenient)), 0)
    width = shape.width
    while width > len(options.names or options.training.names) and _is_empty_from(rows[start:], width - 1):
        width -= 1  # a trailing separator
    names = positional_names(width, options, origin)
    shape.expect(names, options.like)
    start = next((i for i, (_, row) in enumerate(rows[:start]) if not shape.is_preamble(row, lenient)), start)
    _set_aside(rows[:start], origin, unit, "it does not look like the rows of data below it")
    return Header(names, (), rows[start][0], start > 0 or options.skip_rows > 0)


def _is_empty_from(rows: list[Row], start: int, stop: int | None = None) -> bool:
    return not any("".join(row[start:stop]) for _, row in rows)


def positional_names(width: int, options: ReadOptions, origin: str) -> tuple[str, ...]:
    """Name columns by position. Rows to predict may lack the target, the weight and a saved index."""
    known = list(options.names or options.training.names)
    choices = [known]
    if like := options.like:
        target = like.target and like.target.name
        indices = {name for name, reason in like.left_out.items() if reason == ROW_INDEX}
        absences = ({target}, {target, like.weight}, {target, *indices}, {target, like.weight, *indices})
        choices += [[name for name in known if name not in absent] for absent in absences]
    for choice in choices:
        if len(choice) == width:
            return check_names(choice, origin)
    given = "names were given" if options.names else "were named in training"
    raise BroadloomError(
        f"{origin} has {width} columns and no header, but {len(known)} {given} ({_shown(known)}). "
        "Give one name for each column with --names."
    )


def is_value(cell: str) -> bool:
    """Whether a clean cell is a number, a date or a time."""
    if cell.isdigit():
        return True
    if not any(map(str.isdigit, cell)):
        return False
    return parse_number(cell) is not None or parse_date(cell) is not None or parse_duration(cell) is not None


def _known_header(rows: list[Row], names: Sequence[str], is_headerless: bool) -> int | None:
    """The index of the early row that repeats most of the expected names, if one does."""
    if not names:
        return None
    expected = set(map(loose, names))
    has_numbers = not is_headerless and any(name[:1].isdigit() for name in names)
    nearly_all = min(len(expected), len(rows[-1][1])) - 1
    best, most = None, 0
    for index, (_, row) in enumerate(rows[:_MAX_PREAMBLE]):
        words = {loose(cell) for cell in row if cell and (cell[0] not in "0123456789-" or has_numbers)}
        matches = len(expected & (words or set(row)))
        # One word alone may be a cell of data, unless it is at the very top.
        if matches > most and 2 * matches > min(len(expected), len(row)) and (matches > 1 or index == 0):
            best, most = index, matches
            if matches >= nearly_all:
                break
    return best


def _choose_header(rows: list[Row], shape: "Shape", origin: str, unit: str) -> int:
    """The index of the header: among the rows above the data, the one with the most distinct names."""
    scores: list[tuple[int, bool]] = []
    for _, row in rows[:_MAX_PREAMBLE]:
        has_full_row = any(distinct > shape.width / 2 for distinct, _ in scores)
        if shape.begins_data(row, has_full_row):
            break
        filled = [cell for cell in row if cell]
        # Between two full rows the first wins, unless it is X1, X2, ... above what is too wordy to be units.
        outranks_first = len(scores) == 1 and _are_generic(rows[0][1]) and _are_wordy(filled, row)
        scores.append((len(set(filled)), outranks_first))
        if not shape.typed and len(filled) >= shape.usual_filled:
            break  # among words alone, nothing tells a second header from data
    best = max(range(len(scores)), key=scores.__getitem__, default=None)
    if best is None or not shape.could_name_columns(rows[best][1]):
        line, row = rows[min(len(scores), len(rows) - 1)]
        raise BroadloomError(
            f"{origin} has no header: {unit} {line} ({_shown(row)}) looks like data. "
            f"Name its {shape.width} columns with --names, or add a header line."
        )
    return best


def _are_generic(names: Sequence[str]) -> bool:
    return len(names) > 2 and all(map(_GENERIC_NAME.fullmatch, names))


def _are_wordy(filled: Sequence[str], row: Sequence[str]) -> bool:
    is_long = len("".join(filled)) > _MAX_UNIT_LETTERS * len(filled)
    return is_long and not _are_generic(filled) and row[-1][:1] not in "(["


class _Counts(NamedTuple):
    """What a row has where the data has values."""

    words: int
    values: int


class Shape:
    """What the rows of data look like, going by the later half of a table's first rows."""

    def __init__(self, rows: Sequence[list[str]], width: int) -> None:
        self.width = width
        self._values: dict[str, bool] = {}
        self.rows = [row for row in rows if len(row) >= width]
        later = self.rows[len(self.rows) // 2 :] if len(rows) > 1 else []
        self._probe = later[:: 1 + len(later) // _PROBED_ROWS]
        self.typed = [position for position in range(width) if self._holds_values(position)]
        """The positions of the columns of values."""
        self.textual = sorted(set(range(width)).difference(self.typed))
        self.usual_filled = min((sum(map(bool, row)) for row in self._probe), default=width)
        self._fields: dict[int, Field] = {}
        self._expects_blank_rows = False

    def _is_value(self, cell: str) -> bool:
        """Remembered, since a row is looked at several times and may have thousands of cells."""
        if cell not in self._values:
            self._values[cell] = is_value(cell)
        return self._values[cell]

    def _holds_values(self, position: int) -> bool:
        filled = [row[position] for row in self._probe if row[position].lower() not in cells.NA_TOKENS]
        return 2 * sum(map(self._is_value, filled)) > len(filled)

    def expect(self, names: Sequence[str], like: Schema | None) -> None:
        """Take a model's word for which columns may hold words, so that no row is set aside that it could predict."""
        if like is None:
            return
        for position, name in enumerate(names):
            for field in like.readings_of(name):
                if position not in self._fields or field.kind in ("number", "date"):
                    self._fields[position] = field
        self.typed = [position for position in self.typed if not self.takes_words(position)]
        self.textual = sorted(set(range(self.width)).difference(self.typed))
        self._expects_blank_rows = expects_blank_rows(like)

    def takes_words(self, position: int) -> bool:
        """Whether a word is data in a column: by the model's reading of it, or else by its first cells."""
        field = self._fields.get(position)
        if field is None:
            return position not in self.typed
        return field.kind not in ("number", "date") and not field.numeric

    def _filled(self, row: list[str], positions: Sequence[int]) -> list[int]:
        """Those of the positions at which a row is not blank."""
        present = (position for position in positions if position < len(row) and not cells.is_missing(row[position]))
        return [p for p in present if p not in self._fields or not self._fields[p].is_usual_stray(row[p])]

    def _count(self, row: list[str]) -> _Counts:
        filled = self._filled(row, self.typed)
        values = sum(self._is_value(row[position]) for position in filled)
        return _Counts(len(filled) - values, values)

    def _recurring(self, row: list[str], positions: Sequence[int] | None = None) -> int:
        """How many of a row's words come again in their columns."""
        others = [other for other in self.rows if other != row]
        filled = self._filled(row, self.textual if positions is None else positions)
        return sum(any(other[position] == row[position] for other in others) for position in filled)

    def _is_title(self, row: list[str]) -> bool:
        if len(row) >= self.width:
            return False
        is_short = 2 * len(row) <= self.width and not is_value(row[0])
        return sum(map(bool, row)) == 1 or row[0].startswith("#") or is_short

    def begins_data(self, row: list[str], has_header: bool) -> bool:
        """Whether a row is the first of the data, given whether a row above it would do as the header."""
        words, values = self._count(row)
        if has_header and (values or not words or self._recurring(row)):
            return True
        filled = sum(map(bool, row))
        is_sparse = 2 * filled <= self.width or filled < min(3, self.usual_filled)
        return not is_sparse and not self.could_name_columns(row) and not self._is_title(row)

    def is_preamble(self, row: list[str], lenient: bool) -> bool:
        """Whether a row at the top of a file without a header is something other than data."""
        if self._recurring(row):
            return False
        if len(row) != self.width:
            return self._is_title(row) and not is_value(row[0])
        words, values = self._count(row)
        return words >= max(1, values) if lenient else words > max(1, values)

    def is_second_header(self, row: list[str]) -> bool:
        """Whether a row below the header holds units or further names."""
        words, values = self._count(row)
        if values or not self.typed or self._recurring(row, range(self.width)):
            return False
        filled = [cell for cell in row if cell]
        if words > 1 or (words and all(cell[0] in "([" for cell in filled)):
            return True
        if worded := self._filled(row, self.textual):
            is_full = words == len(self.typed) and len(worded) == len(self.textual) > 1
            return is_full and all(map(self._has_few_categories, worded))
        if words:
            return self.width > 1
        # A dash says "no unit", unless it is how this table marks its blanks.
        is_only_dashes = set(filled) == {"-"} and sum("-" in other for other in self.rows) == 1
        return is_only_dashes and not self._expects_blank_rows

    def _has_few_categories(self, position: int) -> bool:
        return _MIN_ROWS_PER_CATEGORY * len({row[position] for row in self.rows}) <= len(self.rows)

    def could_name_columns(self, row: list[str]) -> bool:
        """Whether a row could be the header."""
        if self._is_title(row):
            return False
        words, values = self._count(row)
        if words and words >= values:
            return True
        if values:
            return self._are_numbered_names(row, words, values) and not self._recurring(row)
        if not self.typed and len(self.rows) == 1 and any(map(is_value, row)):
            return False
        return 2 * self._recurring(row) < max(1, sum(map(bool, row)))

    def _are_numbered_names(self, row: list[str], words: int, values: int) -> bool:
        """Values can be names: if they count up, are years or dates above other values, or are sorted among words."""
        whole = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 9]
        count_up = len(whole) == values and {b - a for a, b in pairwise(whole)} == {1}
        if count_up and (values > 2 or whole[0] in _YEARS):
            return True
        positions = [position for position in self._filled(row, self.typed) if is_value(row[position])]
        periods = {row[position] for position in positions if _is_period(row[position])}
        if len(periods) == values and self._are_unlike_periods(positions):
            return True
        numbers = [number for number in map(parse_number, row) if number is not None and number == number]
        return words > 0 and sorted(set(numbers)) in (numbers, numbers[::-1])

    def _are_unlike_periods(self, positions: Sequence[int]) -> bool:
        """Whether the data in these columns is such that a year or a date above each of them is no chance."""
        below = [row[position] for row in self._probe for position in positions]
        if len(positions) == 1:  # one amount in four digits easily looks like a year
            return bool(self.textual) and not any(_is_period(cell) or _is_near_years(cell) for cell in below)
        return 2 * sum(map(_is_period, below)) < len(below)


def _is_near_years(cell: str) -> bool:
    return cell.isdecimal() and len(cell) in (3, 4, 5)


def _is_period(cell: str) -> bool:
    is_year = len(cell) == 4 and cell.isdecimal() and int(cell) in _YEARS
    return is_year or parse_date(cell) is not None


def _set_aside(rows: list[Row], origin: str, unit: str, why: str) -> None:
    for line, row in rows:
        notice(f"{origin}, {unit} {line} ({_shown([cell for cell in row if cell])}) was set aside: {why}.")


def _shown(row: Sequence[str]) -> str:
    text = ", ".join(row)
    return repr(text if len(text) <= _SHOWN_LETTERS else text[: _SHOWN_LETTERS - 3] + "...")
