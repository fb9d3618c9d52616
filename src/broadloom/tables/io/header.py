"""Which of a sheet's first rows is the header, which are data, and which are neither.

The sheet may be a workbook's or a CSV file. Titles and comments above the header are its *preamble*.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from broadloom.errors import BroadloomError, notice
from broadloom.tables.io.byte_source import EmptyFileError
from broadloom.tables.io.data_pattern import UNIT_BRACKETS, DataPattern, count_filled
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.names import check_names, loose
from broadloom.tables.parse import cells
from broadloom.tables.schema import ROW_INDEX, Schema

FIRST_ROWS = 200
"""The header is found from this many rows, so that most of them are data even below a long preamble."""
_MAX_PREAMBLE = 40
"""The header is looked for in this many rows."""
_MAX_SECOND_HEADERS = 2
"""One row of units, and one of names in another language."""
_MAX_UNIT_LETTERS = 4
"""On average. Longer words are names."""
_MIN_GENERIC_NAMES = 3
"""Fewer, such as `x` and `y`, may be the real names."""
_SHOWN_LETTERS = 60
"""Enough of a row for a reader of a message to recognise it."""
_GENERIC_NAME = re.compile(r"(?:[a-z]|col|column|var|field)[ _]?\d*", re.IGNORECASE)


class NumberedRow(NamedTuple):
    """A row's clean cells, and the number of the line on which it starts, counted from 1."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Header:
    """The names of a sheet's columns, and where its data begins."""

    names: tuple[str, ...]
    cells: tuple[str, ...]
    """The header's row as it is written; empty if there is none."""
    first_line: int
    """The number of the first line of data."""
    has_preamble: bool

    def is_repeated_by(self, row: Sequence[str]) -> bool:
        """Whether a row is the header again, as in files that were joined end to end."""
        if len(self.cells) <= 1 or self.cells[0] not in row[0]:  # one cell alone may be data
            return False
        return tuple(map(cells.clean, row[: len(self.cells)])) == self.cells

    def data_among(self, rows: Sequence[NumberedRow]) -> list[NumberedRow]:
        """Those of the sheet's rows that lie below the header, and are not empty."""
        return [row for row in rows if row.line >= self.first_line and any(row.cells)]


def find_header(first_rows: list[NumberedRow], origin: str, unit: str, options: ReadOptions) -> Header:
    """Find a table's header, and give a notice for each row that is set aside.

    Args:
        first_rows: Its first rows, with the empty ones.
        origin: What messages call the table.
        unit: What they call a row: "line" or "row".
        options: What the caller said about it.
    """
    return _HeaderFinder(first_rows, origin, unit, options).find()


def usual_width(rows: Sequence[NumberedRow]) -> int:
    """The commonest number of cells in a row; 0 if there are no rows."""
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=widths.__getitem__, default=0)


class _HeaderRank(NamedTuple):
    """Among the rows above the data, the first with the highest rank is the header."""

    distinct_names: int
    improves_on_first: bool
    """It is the second row, and has real names below generic ones such as X1, X2, X3."""


class _HeaderFinder:
    """The steps of `find_header`. An *index* counts the rows that are not empty, from 0."""

    def __init__(self, first_rows: list[NumberedRow], origin: str, unit: str, options: ReadOptions) -> None:
        self._first_rows = first_rows
        self._origin = origin
        self._unit = unit
        self._options = options
        self._rows = [row for row in first_rows if any(row.cells)]
        if not self._rows:
            raise EmptyFileError(origin, options.skip_rows)
        later_half = self._rows[len(self._rows) // 2 :]
        self._pattern = DataPattern([row.cells for row in self._rows], usual_width(later_half))
        self._is_headerless = bool(options.names) or options.training.headerless

    def find(self) -> Header:
        index = self._index_by_expected_names()
        if index is not None:
            return self._header_at(index)
        if self._is_headerless:
            return self._header_by_position()
        return self._header_at(self._index_by_pattern())

    def _index_by_expected_names(self) -> int | None:
        """The early row that repeats most of the names that the user or the model gives, if one does."""
        names = self._options.expected_names
        if not names:
            return None
        expected = set(map(loose, names))
        numbers_are_names = not self._is_headerless and any(name[:1].isdigit() for name in names)
        nearly_all = min(len(expected), len(self._rows[-1].cells)) - 1
        best_index, best_matches = None, 0
        for index, (_, row) in enumerate(self._rows[:_MAX_PREAMBLE]):
            words = {loose(cell) for cell in row if cell and (numbers_are_names or cell[0] not in "0123456789-")}
            matches = len(expected & (words or set(row)))
            is_majority = matches > min(len(expected), len(row)) / 2
            could_be_data = matches <= 1 and index > 0  # one word alone counts only at the very top
            if matches > best_matches and is_majority and not could_be_data:
                best_index, best_matches = index, matches
                if matches >= nearly_all:
                    break
        return best_index

    def _index_by_pattern(self) -> int:
        """Among the rows above the data, the one with the most distinct names."""
        ranks = self._rank_rows_above_data()
        best = ranks.index(max(ranks)) if ranks else None
        if best is None or not self._pattern.could_be_header(self._rows[best].cells):
            data = self._rows[min(len(ranks), len(self._rows) - 1)]
            raise BroadloomError(
                f"{self._origin} has no header: {self._unit} {data.line} ({_shown(data.cells)}) looks like data. "
                f"Name its {self._pattern.width} columns with `names`, or add a header line."
            )
        return best

    def _rank_rows_above_data(self) -> list[_HeaderRank]:
        pattern = self._pattern
        ranks: list[_HeaderRank] = []
        for index, (_, row) in enumerate(self._rows[:_MAX_PREAMBLE]):
            has_header = any(rank.distinct_names > pattern.width / 2 for rank in ranks)
            if pattern.begins_data(row, has_header):
                break
            improves_on_first = index == 1 and _are_generic(self._rows[0].cells) and _are_real_names(row)
            ranks.append(_HeaderRank(len(set(row) - {""}), improves_on_first))
            if not pattern.value_columns and count_filled(row) >= pattern.fewest_filled:
                break  # among words alone, nothing tells a second header from data
        return ranks

    def _header_at(self, index: int) -> Header:
        line, written = self._rows[index]
        self._pattern.defer_to_model(written, self._options.like)
        data_start = self._skip_second_headers(index + 1)
        self._set_aside(self._rows[:index], f"the column names are on {self._unit} {line}")
        self._set_aside(self._rows[index + 1 : data_start], "it holds units or further names, not data")

        written = list(written)
        while not written[-1] and _are_empty(self._rows[data_start:], slice(len(written) - 1, len(written))):
            written.pop()  # a trailing separator
        names = [name or f"unnamed_{position}" for position, name in enumerate(written, 1)]
        return Header(
            names=check_names(names, f"{self._origin}, {self._unit} {line}"),
            cells=tuple(written),
            first_line=self._line_below(self._rows[data_start - 1]),
            has_preamble=index > 0 or self._options.skip_rows > 0,
        )

    def _skip_second_headers(self, index: int) -> int:
        """The first row from `index` on that holds neither units nor further names. The last row always is data."""
        stop = min(len(self._rows) - 1, index + _MAX_SECOND_HEADERS)
        while index < stop and self._pattern.is_second_header(self._rows[index].cells):
            index += 1
        return index

    def _line_below(self, above: NumberedRow) -> int:
        """Where the data begins. Empty rows at its top teach nothing, but each is owed a prediction."""
        candidates = self._first_rows if self._options.like else self._rows
        lines_taken = 1 + "".join(above.cells).count("\n")
        return next((row.line for row in candidates if row.line > above.line), above.line + lines_taken)

    def _header_by_position(self) -> Header:
        """For a table that has no header row."""
        options = self._options
        data_start = self._skip_preamble(self._rows) or 0
        width = self._pattern.width
        while width > len(options.expected_names) and _are_empty(self._rows[data_start:], slice(width - 1, None)):
            width -= 1  # a trailing separator
        names = positional_names(width, options, self._origin)

        # With the columns named, the model may accept a row that looked like a preamble.
        self._pattern.defer_to_model(names, options.like)
        earlier_start = self._skip_preamble(self._rows[:data_start])
        if earlier_start is not None:
            data_start = earlier_start
        self._set_aside(self._rows[:data_start], "it does not look like the rows of data below it")
        has_preamble = data_start > 0 or options.skip_rows > 0
        return Header(names, cells=(), first_line=self._rows[data_start].line, has_preamble=has_preamble)

    def _skip_preamble(self, rows: Sequence[NumberedRow]) -> int | None:
        """The index of the first of these rows that looks like data, if one does."""
        for index, row in enumerate(rows):
            if not self._pattern.is_preamble(row.cells, self._options.training.preamble):
                return index
        return None

    def _set_aside(self, rows: Sequence[NumberedRow], why: str) -> None:
        for row in rows:
            shown = _shown([cell for cell in row.cells if cell])
            notice(f"{self._origin}, {self._unit} {row.line} ({shown}) was set aside: {why}.")


def positional_names(width: int, options: ReadOptions, origin: str) -> tuple[str, ...]:
    """Name `width` columns by their positions, as the user or the training table did."""
    expected = options.expected_names
    for omitted in _omissions(options.like):
        names = [name for name in expected if name not in omitted]
        if len(names) == width:
            return check_names(names, origin)
    given = "names were given" if options.names else "were named in training"
    raise BroadloomError(
        f"{origin} has {width} columns and no header, but {len(expected)} {given} ({_shown(expected)}). "
        "Give one name for each column with `names`."
    )


def _omissions(like: Schema | None) -> list[set[str | None]]:
    """The sets of columns that rows to predict may lack: the target, and with it the weight or a saved index."""
    if like is None:
        return [set()]
    target = like.target.name if like.target else None
    indices = {name for name, reason in like.left_out.items() if reason == ROW_INDEX}
    return [set(), {target}, {target, like.weight}, {target, *indices}, {target, like.weight, *indices}]


def _are_empty(rows: Sequence[NumberedRow], columns: slice) -> bool:
    return not any(any(row.cells[columns]) for row in rows)


def _are_generic(names: Sequence[str]) -> bool:
    return len(names) >= _MIN_GENERIC_NAMES and all(map(_GENERIC_NAME.fullmatch, names))


def _are_real_names(row: Sequence[str]) -> bool:
    """Whether a row's words are neither generic nor units."""
    filled = [cell for cell in row if cell]
    is_long = len("".join(filled)) > _MAX_UNIT_LETTERS * len(filled)
    ends_with_name = bool(row[-1]) and row[-1][0] not in UNIT_BRACKETS
    return is_long and ends_with_name and not _are_generic(filled)


def _shown(row: Sequence[str]) -> str:
    text = ", ".join(row)
    if len(text) > _SHOWN_LETTERS:
        text = text[: _SHOWN_LETTERS - len("...")] + "..."
    return repr(text)
