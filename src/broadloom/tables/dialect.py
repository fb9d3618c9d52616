"""How a text file parts its cells, and the general parser, which is slow but knows its line numbers."""

import codecs
import contextlib
import importlib.util
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables import cells, text
from broadloom.tables.layout import Row
from broadloom.tables.parts import Stored

_HEAD_ROWS = 200
_HEAD_BYTES = 1 << 16
_SEPARATORS = "\t;,|"  # where two fit equally well, the earlier is less likely to be part of a value


def _private_csv() -> Any:
    """A second instance of the standard library's CSV parser, since its limit on a cell's length is a global."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.MAX_CELL_BYTES)
    return module


csv = _private_csv()


class OpenQuoteError(BroadloomError):
    """The text ended inside a quoted cell, which may go on in the next block."""

    def __init__(self, origin: str, line: int) -> None:
        super().__init__(
            f"{origin}, line {line}: a quote opens and never closes. Close it, or check whether the file is cut off."
        )
        self.line = line

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return BroadloomError, (str(self),)


def first_lines(stored: Stored, encoding: str | None, skip: int) -> tuple[list[str], bool]:
    """The first lines after those to skip, and whether they are all there is."""
    lines: list[str] = []
    seen = size = 0
    for block in text.blocks(stored, encoding, _HEAD_BYTES):
        if not seen and block.count(b"\x00") > len(block) // 4:
            raise text.not_text(str(stored.path))
        new = decode(block if seen else block.removeprefix(codecs.BOM_UTF8), str(stored.path), seen + 1)
        lines += new[max(0, skip - seen) :]
        seen, size = seen + len(new), size + len(block)
        if len(lines) > _HEAD_ROWS or (len(lines) > 20 and size > 4 * _HEAD_BYTES):
            if sum(line.count('"') for line in lines[:_HEAD_ROWS]) % 2 == 0 or size > limits.MAX_CELL_BYTES:
                return lines[:_HEAD_ROWS], False
            return lines, False
    return lines, True


def decode(block: bytes, origin: str, line: int) -> list[str]:
    try:
        return io.StringIO(block.decode(), newline="\n").readlines()
    except UnicodeDecodeError as error:
        line += block.count(b"\n", 0, error.start)
        raise text.not_text(f"{origin}, line {line}") from error


def records(lines: Sequence[str], separator: str, origin: str, first_line: int) -> Iterator[Row]:
    padding = re.compile(rf'" +(?={re.escape(separator)}|\r?$)')
    if separator == " ":
        tidied = (line.strip() + "\n" for line in lines)
    else:
        tidied = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidied, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for row in reader:
            yield line, row
            line = first_line + reader.line_num
    except csv.Error as error:
        if "end of data" in str(error):
            raise OpenQuoteError(origin, line) from error
        if "field limit" in str(error):
            raise BroadloomError(
                f"{origin}, line {line}: a cell is longer than the limit of {limits.MAX_CELL_BYTES >> 20} MiB. "
                "Shorten it, or look for a quote that never closes."
            ) from error
        raise BroadloomError(
            f"{origin}, line {line}: a quoted cell does not end at its closing quote. "
            'Close every quote, and write a quote inside a cell twice ("").'
        ) from error


def separator_of(lines: list[str]) -> str:
    """The separator that cuts the most lines into the same number of cells, if any cuts most of them."""
    best, best_score = ",", (0.5, False)
    lines = [line for line in lines[:60] if line.strip()]
    for separator in _SEPARATORS + " ":
        if not any(separator in line for line in lines) or (separator == " " and best_score[0] > 0.5):
            continue
        rows: list[list[str]] = []
        with contextlib.suppress(BroadloomError):  # any trouble is reported later, if this separator wins
            rows.extend(row for _, row in islice(records(lines, separator, "", 1), 60))
        widths = Counter(len(row) for row in rows[len(rows) // 3 :] if len(row) > 1)
        if not widths:
            continue
        width = widths.most_common(1)[0][0]
        fits = sum(len(row) == width for row in rows) / len(rows)
        share = sum(len(row) > 1 for row in rows[len(rows) // 3 :]) / (len(rows) - len(rows) // 3)
        score = (0.5 * share + 0.5 * fits + 0.01, len(rows[0]) == width)
        if separator == " " and (fits < 1 or all(cells.number(cell) is None for cell in rows[-1])):
            continue
        if separator == "|" and len(rows[0]) == 1 and fits < 0.9:
            continue  # one column of multi-valued cells
        if score > best_score:
            best, best_score = separator, score
    return best
