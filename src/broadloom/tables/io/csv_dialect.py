"""How a text file parts its cells, and the general parser, which is slow but knows its line numbers."""

import contextlib
import importlib.util
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables.io.header import Row
from broadloom.tables.parse.numbers import parse_number

_SEPARATORS = "\t;,|"  # where two fit equally well, the earlier is less likely to be part of a value
_SNIFFED_LINES = 60
_MIN_FIT = 0.49  # a separator must explain about half of the lines
_MIN_FIT_OF_BARS = 0.9  # below one name, bars in fewer lines than this join the values of one column
_DECLARED = re.compile(r'"?sep=([ -~\t])"?\s*', re.IGNORECASE)


def _private_csv() -> Any:
    """A second instance of the standard library's CSV parser, since its limit on a cell's length is a global."""
    spec: Any = importlib.util.find_spec("_csv")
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
        return BroadloomError, (str(self),)


def parse_rows(lines: Sequence[str], separator: str, origin: str, first_line: int) -> Iterator[Row]:
    """The rows in some lines, each with the number of the line on which it starts."""
    if separator == " ":
        tidied = (line.strip() + "\n" for line in lines)
    else:
        padded_quote = re.compile(rf'" +(?={re.escape(separator)}|\r?$)')
        tidied = (padded_quote.sub('"', line) if '" ' in line else line for line in lines)
    reader = _csv.reader(tidied, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except _csv.Error as error:
        raise _explained(error, origin, line) from error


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
    scores = {separator: _score(lines, separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best][0] > _MIN_FIT:
        return best
    return " " if _score(lines, " ")[0] > _MIN_FIT else ","


def _score(lines: Sequence[str], separator: str) -> tuple[float, bool]:
    """How well a separator fits, from 0 to 1, and whether it fits the first line, which breaks a tie."""
    if not any(separator in line for line in lines):
        return 0.0, False
    rows: list[list[str]] = []
    with contextlib.suppress(BroadloomError):  # any trouble is reported later, if this separator wins
        rows.extend(cells for _, cells in parse_rows(lines, separator, "", 1))
    later = rows[len(rows) // 3 :]  # the first rows may be titles
    widths = Counter(len(row) for row in later if len(row) > 1)
    if not widths:
        return 0.0, False
    ((width, _),) = widths.most_common(1)
    regular = sum(len(row) == width for row in rows) / len(rows)
    if separator == " " and (regular < 1 or all(parse_number(cell) is None for cell in rows[-1])):
        return 0.0, False  # one column of phrases
    if separator == "|" and len(rows[0]) == 1 and regular < _MIN_FIT_OF_BARS:
        return 0.0, False
    return (widths.total() / len(later) + regular) / 2, len(rows[0]) == width
