"""Parsing blocks of CSV.

Polars parses a block if its quoting is regular and every row has the right number of cells; it would pad or truncate
other rows in silence. The standard library parses any other block, and names the line of a fault.
"""

import re
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import polars as pl

from broadloom.errors import BroadloomError
from broadloom.tables.io import csv_dialect, csv_scan, text
from broadloom.tables.io.fragment import Batch, numbered
from broadloom.tables.io.header import Header, Row
from broadloom.tables.parse import cells, evidence

# No leading zeros, and few enough digits for a float to hold them all.
_PLAIN_NUMBERS = re.compile(r"(?:(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]+)?)?\n)*+")
_WITH_COMMA = re.compile(r"^[^A-Za-z,\n]*\d,\d[^,\n]*$", re.MULTILINE)


class Parsed(NamedTuple):
    batch: Batch
    lines: int
    """How many lines the rows took."""
    rest: bytes
    """The start of a row that goes on in the next block."""


def plain_number_types(names: Sequence[str], rows: Sequence[Row], separator: str) -> dict[str, Any]:
    """The Polars types of the columns whose first cells lose nothing by being parsed straight to numbers."""
    columns = ["\n".join(column) + "\n" for column in zip(*(row for _, row in rows), strict=False)]
    if any(_WITH_COMMA.search(column) for column in columns if "," in column):
        return {}  # the decimal mark may be a comma, so that 1.200 is not what it seems
    plain = {
        name: column
        for name, column in zip(names, columns, strict=False)
        if column.strip() and _PLAIN_NUMBERS.fullmatch(column)
    }
    types = {name: pl.Float64 if re.search("[.eE]", column) else pl.Int64 for name, column in plain.items()}
    written = (cell for column in plain.values() if "." in column for cell in column.split())
    if separator == "," or any(evidence.proves_decimal(cell, ".") for cell in written):
        return types
    return {name: dtype for name, dtype in types.items() if "." not in plain[name]}


class BlockParser:
    """Parses some columns of a file's blocks.

    Args:
        origin: What messages call the file.
        separator: What parts the cells.
        header: The file's header.
        width: The cells in a usual row: one more than the names if rows end with a separator.
        names: The columns to parse.
        number_types: The types of those that may be parsed straight to numbers.
        set_aside: Is told the number of each line that is not data, and why.
    """

    def __init__(
        self,
        origin: str,
        separator: str,
        header: Header,
        width: int,
        names: Sequence[str],
        number_types: dict[str, Any],
        set_aside: Callable[[int, str], None],
    ) -> None:
        self._origin = origin
        self._separator = separator
        self._header = header
        self._width = width
        self._set_aside = set_aside
        positions = {name: position for position, name in enumerate(header.names)}
        self._positions = {name: positions[name] for name in names}
        self._types = {positions[name]: dtype for name, dtype in number_types.items()}
        self._unnamed = range(len(header.names), width)
        self._wanted = sorted({*self._positions.values(), *self._unnamed}) or [0]

    def __call__(self, block: bytes, line: int) -> Parsed:
        """Parse a block that starts on this line."""
        return self._parse_regular(block, line) or self._parse_any(block, line)

    def _parse_regular(self, block: bytes, line: int) -> Parsed | None:
        if self._separator == " " or csv_scan.has_long_line(block):
            return None
        # Asked for every column, Polars refuses a long row, and a short one leaves a null in the last column.
        # So the rows need counting first only if there are quotes, or if some columns are skipped.
        rows, rest = None, b""
        if b'"' in block or len(self._wanted) < self._width:
            rows = csv_scan.regular_rows(block, self._separator, self._width)
            if rows is None:
                return None
            block, rest = block[: rows.end], block[rows.end :]
        with ThreadPoolExecutor(1) as pool:
            has_much_text = len(self._positions) > len(self._types) + 1
            tidy = pool.submit(csv_scan.is_tidy, block, self._separator) if has_much_text else None
            parsed = self._read_with_numbers(block)
        if parsed is None:
            return None
        if rows is None and parsed[self._width - 1].has_nulls():
            rows = csv_scan.regular_rows(block, self._separator, self._width)
            if rows is None:
                return None
        height = len(parsed[self._wanted[0]])
        if (rows and len(rows.lines) != height + 1) or self._needs_a_closer_look(parsed):
            return None
        used = int(rows.lines[-1]) if rows else height
        lines = line + rows.lines if rows and used > height else range(line, line + height)
        batch = Batch(
            {name: parsed[position] for name, position in self._positions.items()},
            height,
            numbered(self._origin, "line", lines),
            lengths_checked=True,
            tidy=bool(tidy and tidy.result()),
            has_points=b"." in block,
        )
        return Parsed(batch, used, rest)

    def _needs_a_closer_look(self, parsed: dict[int, pl.Series]) -> bool:
        """Whether some row has a cell beyond the last name, or may be the header again."""
        if any(parsed[position].null_count() < len(parsed[position]) for position in self._unnamed):
            return True
        first = self._wanted[0]
        if parsed[first].dtype != pl.String or first >= len(self._header.cells):
            return False
        return bool((parsed[first] == self._header.cells[first]).any())

    def _read_with_numbers(self, block: bytes) -> dict[int, pl.Series] | None:
        """Parse the columns of numbers straight to floats. One that holds anything else is text from then on."""
        parsed = self._read(block, self._types)
        if parsed is not None or not self._types:
            return parsed
        parsed = self._read(block, {})
        if parsed is None:
            return None
        for position in list(self._types):
            written = parsed[position]
            values = written.str.strip_chars_start(" ").cast(pl.Float64, strict=False)
            if values.null_count() == written.null_count() and self._points_are_decimal(position, written):
                parsed[position], self._types[position] = values, pl.Float64
            else:
                del self._types[position]
        return parsed

    def _points_are_decimal(self, position: int, written: pl.Series) -> bool:
        if self._separator == "," or self._types[position] == pl.Float64:
            return True
        return evidence.decimal_evidence(written).verdict(1) == "."

    def _read(self, block: bytes, types: dict[int, Any]) -> dict[int, pl.Series] | None:
        schema = {str(position): types.get(position, pl.String) for position in range(self._width)}
        try:
            scan = pl.scan_csv(block, has_header=False, separator=self._separator, schema=schema)
            # Whole numbers parse faster as such, even with the cast.
            frame = scan.select(pl.nth(self._wanted)).cast({pl.Int64: pl.Float64}).collect()
        except pl.exceptions.PolarsError:
            return None
        return {int(column.name): column.alias("") for column in frame}

    def _parse_any(self, block: bytes, line: int) -> Parsed:
        lines = text.decode_lines(block, self._origin, line)
        rows, numbers, used = [], [], len(lines)
        try:
            for number, row in csv_dialect.parse_rows(lines, self._separator, self._origin, line):
                if self._is_data(number, row):
                    rows.append(row or [""])
                    numbers.append(number)
        except csv_dialect.OpenQuoteError as error:
            used = error.line - line
        transposed: Sequence[Collection[str]] = list(zip(*rows, strict=False)) or [()] * self._width
        columns = {
            name: pl.Series(transposed[position], dtype=pl.String).replace("", None)
            for name, position in self._positions.items()
        }
        batch = Batch(columns, len(rows), numbered(self._origin, "line", numbers))
        return Parsed(batch, used, "".join(lines[used:]).encode())

    def _is_data(self, line: int, row: list[str]) -> bool:
        """Whether a row is neither empty nor the header again. One with the wrong number of cells is refused."""
        width = len(self._header.names)
        if len(row) <= 1 and not cells.clean("".join(row)):
            return width == 1  # in a table of one column, an empty line is a blank cell
        if len(row) < width or "".join(row[width:]).strip():
            if "".join(row).strip():
                raise self._ragged(line, len(row))
            return False
        if self._header.is_repeated_by(row):
            self._set_aside(line, "it repeats the header")
            return False
        return True

    def _ragged(self, line: int, found: int) -> BroadloomError:
        width = len(self._header.names)
        if found > width:
            remedy = f"Put quotes around any value that contains {self._separator!r}, or remove the extra cells."
        else:
            remedy = "Complete or remove that line, and check whether the file is cut off."
        counted = "1 cell" if found == 1 else f"{found} cells"
        return BroadloomError(f"{self._origin}, line {line} has {counted}, but the table has {width} columns. {remedy}")
