"""Which of a sheet's first lines is the header, which are data, and which are neither."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from broadloom.errors import BroadloomError, notice
from broadloom.tables import cells, dates
from broadloom.tables.names import loose
from broadloom.tables.parts import check_names
from broadloom.tables.schema import Schema

Row = tuple[int, list[str]]
"""A line number and the cells that start there."""

_MAX_PREAMBLE = 40
_GENERIC_NAME = re.compile(r"(?:[a-z]|col|column|var|field)[ _]?\d*", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand |sub ?)?(?:totals?|sum|summe|gesamt|totale?|totaal|average|итого|合计|合計)\W*")


@dataclass(frozen=True)
class Heading:
    names: tuple[str, ...]
    header: tuple[str, ...]
    """The cells of the header line; empty without one."""
    first_line: int
    preamble: bool


def find_heading(rows: list[Row], origin: str, names: Sequence[str] | None, like: Schema | None) -> Heading:
    """Lay out a table from its first non-empty rows."""
    width = Counter(len(row) for _, row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    shape = _Shape([row for _, row in rows], width)
    known = names or (like.layout.names if like else ())
    at = _known_header(rows, known)
    if at is None and (names or (like and like.layout.headerless)):
        lenient = bool(like and like.layout.preamble)
        start = next((i for i, (_, row) in enumerate(rows) if not shape.is_preamble(row, lenient)), 0)
        while width > len(known) and not any("".join(row[width - 1 :]) for _, row in rows[start:]):
            width -= 1  # a trailing separator
        _set_aside(rows[:start], origin, "it does not look like the rows of data below it")
        return Heading(positional_names(width, names, like, origin), (), rows[start][0], start > 0)
    if at is None:
        at = shape.header(origin, rows)
    line, header = rows[at]
    start = at + 1
    while start < min(len(rows) - 1, at + 3) and shape.is_second_header(rows[start][1]):
        start += 1
    _set_aside(rows[:at], origin, f"the column names are on line {line}")
    _set_aside(rows[at + 1 : start], origin, "it holds units or further names, not data")
    header = list(header)
    while not header[-1] and not any("".join(row[len(header) - 1 : len(header)]) for _, row in rows[start:]):
        header.pop()
    found = [name or f"unnamed_{position}" for position, name in enumerate(header, 1)]
    first_line = rows[start][0] if start < len(rows) else line + 1 + "".join(header).count("\n")
    return Heading(check_names(found, f"{origin}, line {line}"), tuple(header), first_line, at > 0)


def positional_names(width: int, names: Sequence[str] | None, like: Schema | None, origin: str) -> tuple[str, ...]:
    """Name columns by position. Rows to predict may lack the target, and the weight too."""
    choices = [list(names or (like.layout.names if like else ()))]
    if like:
        target = like.target and like.target.name
        for absent in ({target}, {target, like.weight}):
            choices.append([name for name in choices[0] if name not in absent])
    for choice in choices:
        if len(choice) == width:
            return check_names(choice, origin)
    given = "names were given" if names else "were named in training"
    raise BroadloomError(
        f"{origin} has {width} columns and no header, but {len(choices[0])} {given} ({_shown(choices[0])}). "
        "Give one name for each column with --names."
    )


def is_totals(row: Sequence[str], above: Sequence[Sequence[str]]) -> bool:
    """Whether a last row sums up the rows above it: a word such as `Total`, new to its column, and then numbers."""
    filled = [(position, cell) for position, cell in enumerate(row) if not cells.is_mark(cell)]
    if len(filled) < 2 or not above or not _TOTAL.fullmatch(cells.fold(filled[0][1])):
        return False
    position, word = filled[0]
    is_new = all(word not in other[position : position + 1] for other in above)
    return is_new and all(cells.number(cell) is not None for _, cell in filled[1:])


def is_note(row: Sequence[str]) -> bool:
    """Whether a row holds a sentence in its first cell, and nothing else."""
    return bool(row) and " " in row[0].strip() and not "".join(row[1:]).strip() and not _is_value(row[0])


def _known_header(rows: list[Row], names: Sequence[str]) -> int | None:
    """The early row that repeats most of the expected names, if one does."""
    if not names:
        return None
    expected = set(map(loose, names))
    best, most = None, 0
    for index, (_, row) in enumerate(rows[:_MAX_PREAMBLE]):
        filled = {loose(cell) for cell in row if cell and cell[0] not in "0123456789-"} or set(row)
        matches = len(expected & filled)
        if matches > most and 2 * matches > min(len(expected), len(row)) and (matches > 1 or index == 0):
            best, most = index, matches
            if matches >= min(len(expected), len(rows[-1][1])) - 1:
                break
    return best


def _are_generic(names: Sequence[str]) -> bool:
    return len(names) > 2 and all(map(_GENERIC_NAME.fullmatch, names))


def _is_value(cell: str) -> bool:
    if cell.isdigit():
        return True
    return any(map(str.isdigit, cell)) and (cells.number(cell) is not None or dates.seconds(cell) is not None)


class _Shape:
    """What the rows of data look like, going by the later of the first rows."""

    def __init__(self, rows: list[list[str]], width: int) -> None:
        self.width = width
        self.rows = [row for row in rows if len(row) >= width]
        later = self.rows[len(self.rows) // 2 :] if len(rows) > 1 else []
        probe = later[:: 1 + len(later) // 8]
        self.typed = []  # the positions of numbers and dates
        for position in range(width):
            filled = [row[position] for row in probe if row[position].lower() not in cells.MARKS]
            if 2 * sum(map(_is_value, filled)) > len(filled):
                self.typed.append(position)
        self.textual = sorted(set(range(width)).difference(self.typed))
        self.usual_filled = min((sum(map(bool, row)) for row in probe), default=width)

    def _count(self, row: list[str]) -> tuple[int, int]:
        """How many words, and how many values, a row has where the data has values."""
        filled = [row[position] for position in self.typed if position < len(row) and not cells.is_mark(row[position])]
        values = sum(map(_is_value, filled))
        return len(filled) - values, values

    def _recurring(self, row: list[str]) -> int:
        """How many of a row's words come again in their columns."""
        others = [other for other in self.rows if other != row]
        return sum(
            any(other[position] == row[position] for other in others)
            for position in self.textual
            if position < len(row) and not cells.is_mark(row[position])
        )

    def _is_title(self, row: list[str]) -> bool:
        filled = [cell for cell in row if cell]
        if len(row) < self.width:
            return len(filled) == 1 or row[0].startswith("#") or (2 * len(row) <= self.width and not _is_value(row[0]))
        return False

    def is_preamble(self, row: list[str], lenient: bool) -> bool:
        """Whether a line at the top of a file without a header is something other than data."""
        words, values = self._count(row)
        if len(row) != self.width:
            return self._is_title(row) and not self._recurring(row) and not _is_value(row[0])
        return not self._recurring(row) and (words > max(1, values) or (lenient and words >= max(1, values)))

    def is_second_header(self, row: list[str]) -> bool:
        words, values = self._count(row)
        if values or not self.typed or self._recurring(row):
            return False
        filled = [cell for cell in row if cell]
        if words > 1 or (words and all(cell[0] in "([" for cell in filled)):
            return True
        if worded := [
            position for position in self.textual if position < len(row) and not cells.is_mark(row[position])
        ]:
            # A word that is new to a column of few categories is another name, not a category.
            few = all(5 * len({other[position] for other in self.rows}) <= len(self.rows) for position in worded)
            return few and words == len(self.typed) and len(worded) == len(self.textual) > 1
        if words:
            return self.width > 1
        # A dash says "no unit", unless it is how this table marks its blanks.
        return set(filled) == {"-"} and sum("-" in other for other in self.rows) == 1

    def header(self, origin: str, rows: list[Row]) -> int:
        """Choose the header among the rows above the first row of data."""
        scores: list[tuple[int, bool]] = []
        for _, row in rows[:_MAX_PREAMBLE]:
            words, values = self._count(row)
            filled = [cell for cell in row if cell]
            sparse = 2 * len(filled) <= self.width or len(filled) < min(3, self.usual_filled)
            complete = any(score > self.width / 2 for score, _ in scores)
            if complete and (values or not words or self._recurring(row)):
                break
            if not sparse and not self._names_columns(row, words, values) and not self._is_title(row):
                break
            # Between two full rows the first wins, unless it is X1, X2, ... above what is too wordy to be units.
            wordy = not _are_generic(filled) and len("".join(filled)) > 4 * len(filled) and row[-1][:1] not in "(["
            scores.append((len(set(filled)), wordy and len(scores) == 1 and _are_generic(rows[0][1])))
            if not self.typed and len(filled) >= self.usual_filled:
                break
        best = max(range(len(scores)), key=scores.__getitem__, default=None)
        if best is None or not self._names_columns(rows[best][1], *self._count(rows[best][1])):
            line, row = rows[min(len(scores), len(rows) - 1)]
            raise BroadloomError(
                f"{origin} has no header: line {line} ({_shown(row)}) looks like data. "
                f"Name its {self.width} columns with --names, or add a header line."
            )
        return best

    def _names_columns(self, row: list[str], words: int, values: int) -> bool:
        if self._is_title(row):
            return False
        if words and words >= values:
            return True
        if values:  # numbers can be names, if they count up: 0, 1, 2 or 2019, 2020
            counted = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 9]
            steps = {b - a for a, b in pairwise(counted)}
            counts_up = len(counted) == values and steps == {1} and (values > 2 or counted[0] > 1900)
            numbers = [number for cell in row if (number := cells.number(cell)) is not None and number == number]
            in_order = sorted(set(numbers)) in (numbers, numbers[::-1])
            return (counts_up or (words > 0 and in_order)) and not self._recurring(row)
        if not self.typed and any(map(_is_value, row)) and len(self.rows) == 1:
            return False
        return 2 * self._recurring(row) < max(1, sum(map(bool, row)))


def _set_aside(rows: list[Row], origin: str, why: str) -> None:
    for line, row in rows:
        notice(f"{origin}, line {line} ({_shown([cell for cell in row if cell])}) was set aside: {why}.")


def _shown(row: Sequence[str]) -> str:
    text = ", ".join(row)
    return repr(text if len(text) <= 60 else text[:57] + "...")
