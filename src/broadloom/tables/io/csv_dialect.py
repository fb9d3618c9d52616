"""Finding a text file's separator, and the general parser, which is slow but knows its line numbers."""

import contextlib
import importlib.util
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables.parse.numbers import parse_number

_SEPARATORS = "\t;,|"
"""Where two fit equally well, the earlier wins, as it is less likely to be part of a value."""
_SNIFFED_LINES = 60
"""Enough for the data to outnumber most preambles."""
_MIN_FIT = 0.49
"""A separator must explain about half of the lines."""
_MIN_FIT_OF_BARS = 0.9
"""Below a header of one name, bars in a smaller fraction of the lines join the values of one column."""
_DECLARED = re.compile(r'"?sep=([ -~\t])"?\s*', re.IGNORECASE)


def _private_csv() -> ModuleType:
    """A second instance of the standard library's CSV parser, since its limit on a cell's length is a global."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.MAX_CELL_BYTES)
    return module


_csv = _private_csv()


class OpenQuoteError(BroadloomError):
    """The text ended inside a quoted cell, which may go on in the next block."""

    def __init__(self, origin: str, line: int) -> None:
        super().__init__(
            f"{origin}, line {line}: a quote opens and never closes. Close it, or check whether the file is cut off."
        )
        self.line = line

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return BroadloomError, (str(self),)  # pickle would pass the whole message to `__init__` as the origin


def parse_rows(lines: Sequence[str], separator: str, origin: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """For each row in some lines, the number of the line on which it starts, and its cells."""
    if separator == " ":
        trimmed = (line.strip() + "\n" for line in lines)
    else:
        padded_quote = _padded_closing_quote(separator)
        trimmed = (padded_quote.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = _csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except _csv.Error as error:
        raise _explained(error, origin, line) from error


def _padded_closing_quote(separator: str) -> re.Pattern[str]:
    """Finds the spaces between a cell's closing quote and its end, which the strict parser would refuse."""
    separator = re.escape(separator)
    closing_quote = r'(?<!")(?:"")*"'  # after any doubled ones, which are part of the cell
    cell_of_quotes = rf'(?:^|{separator}) *(?:"")+'
    return re.compile(rf"({closing_quote}|{cell_of_quotes}) +(?={separator}|\r?$)")


def _explained(error: Exception, origin: str, line: int) -> BroadloomError:
    if "end of data" in str(error):
        return OpenQuoteError(origin, line)
    if "field limit" in str(error):
        return BroadloomError(
            f"{origin}, line {line}: a cell is longer than the limit of {limits.MAX_CELL_BYTES >> 20} MiB. "
            "Shorten it, or look for a quote that never closes."
        )
    return BroadloomError(
        f"{origin}, line {line}: a quoted cell does not end at its closing quote. "
        'Close every quote, and write a quote inside a cell twice ("").'
    )


def declared_separator(line: str) -> str | None:
    """The separator that a first line such as `sep=;` names, as Excel understands it."""
    match = _DECLARED.fullmatch(line)
    return match[1] if match else None


def sniff_separator(lines: Sequence[str]) -> str:
    """The separator that cuts the most lines into the same number of cells. A comma if none cuts most of them."""
    lines = [line for line in lines[:_SNIFFED_LINES] if line.strip()]
    fits = {separator: _fit(lines, separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    if fits[best].score > _MIN_FIT:
        return best
    return " " if _fit(lines, " ").score > _MIN_FIT else ","


class _Fit(NamedTuple):
    """How well a separator fits some lines."""

    score: float
    """From 0 to 1."""
    fits_first_line: bool
    """This breaks a tie."""


_NO_FIT = _Fit(0.0, False)


def _fit(lines: Sequence[str], separator: str) -> _Fit:
    if not any(separator in line for line in lines):
        return _NO_FIT
    rows = []
    with contextlib.suppress(BroadloomError):  # any trouble is reported later, if this separator wins
        for _, cells in parse_rows(lines, separator, origin="", first_line=1):
            rows.append(cells)
    later_rows = rows[len(rows) // 3 :]  # the first third may be titles
    widths = Counter(len(row) for row in later_rows if len(row) > 1)
    if not widths:
        return _NO_FIT
    width = max(widths, key=widths.__getitem__)
    fraction_cut = widths.total() / len(later_rows)
    fraction_regular = sum(len(row) == width for row in rows) / len(rows)
    if separator == " " and (fraction_regular < 1 or all(parse_number(cell) is None for cell in rows[-1])):
        return _NO_FIT  # one column of phrases
    if separator == "|" and len(rows[0]) == 1 and fraction_regular < _MIN_FIT_OF_BARS:
        return _NO_FIT  # one column of lists
    return _Fit(score=(fraction_cut + fraction_regular) / 2, fits_first_line=len(rows[0]) == width)
