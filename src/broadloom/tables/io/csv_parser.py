"""Parsing blocks of CSV.

Polars parses a block if its quoting is regular and every row has the right number of cells; it would pad or truncate
other rows in silence. The standard library parses any other block, and names the line of a fault.
"""

import re
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import polars as pl

from broadloom.errors import BroadloomError
from broadloom.tables.io import csv_dialect, csv_scan, decoding
from broadloom.tables.io.fragment import Batch, numbered
from broadloom.tables.io.header import Header
from broadloom.tables.parse import cells, evidence

NumberTypes: TypeAlias = dict[str, type[pl.DataType]]
"""By name, `pl.Int64` or `pl.Float64` for the columns that can be parsed straight to numbers."""
_Columns: TypeAlias = dict[int, pl.Series]
"""Parsed columns, by their positions in the file."""

_PLAIN_NUMBERS = re.compile(r"(?:(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]+)?)?\n)*+")
"""Lines that are empty, or hold a number without leading zeros and with few enough digits for a float."""
_NUMBER_WITH_COMMA = re.compile(r"^[^A-Za-z,\n]*\d,\d[^,\n]*$", re.MULTILINE)


class ParsedBlock(NamedTuple):
    """What `BlockParser` makes of a block."""

    batch: Batch
    lines: int
    """How many lines the rows took."""
    unfinished_row: bytes
    """The start of a row that goes on in the next block."""


def plain_number_types(names: Sequence[str], rows: Sequence[list[str]], separator: str) -> NumberTypes:
    """Find the columns whose first `rows` lose nothing by being parsed straight to numbers."""
    # With a column as one text, a cell on each line, one search covers all its cells.
    columns = ["\n".join(column) + "\n" for column in zip(*rows, strict=False)]
    if any(_NUMBER_WITH_COMMA.search(column) for column in columns if "," in column):
        return {}  # the decimal mark may be a comma, so that 1.200 is not what it seems
    plain = {
        name: column
        for name, column in zip(names, columns, strict=False)
        if column.strip() and _PLAIN_NUMBERS.fullmatch(column)
    }
    if separator != "," and not any(map(_proves_decimal_point, plain.values())):
        plain = {name: column for name, column in plain.items() if "." not in column}  # a point may group thousands
    return {name: pl.Float64 if re.search("[.eE]", column) else pl.Int64 for name, column in plain.items()}


def _proves_decimal_point(column: str) -> bool:
    return "." in column and any(evidence.proves_decimal(cell, ".") for cell in column.split())


class BlockParser:
    """Parses some columns of a file's blocks.

    Args:
        origin: What messages call the file.
        separator: The character between cells.
        header: The file's header.
        width: The cells in a usual row: one more than the names if rows end with a separator.
        names: The columns to parse.
        number_types: The types of those that may be parsed straight to numbers.
        set_aside: Called with the number of each line that is not data, and why.
    """

    def __init__(
        self,
        origin: str,
        separator: str,
        header: Header,
        width: int,
        names: Sequence[str],
        number_types: NumberTypes,
        set_aside: Callable[[int, str], None],
    ) -> None:
        self._origin = origin
        self._separator = separator
        self._header = header
        self._width = width
        self._set_aside = set_aside
        positions = {name: position for position, name in enumerate(header.names)}
        self._positions = {name: positions[name] for name in names}
        self._number_types = {positions[name]: dtype for name, dtype in number_types.items()}
        self._unnamed_positions = range(len(header.names), width)
        self._parsed_positions = sorted({*self._positions.values(), *self._unnamed_positions}) or [
            0
        ]  # to count the rows

    def __call__(self, block: bytes, line: int) -> ParsedBlock:
        """Parse a block that starts on this line."""
        return self._parse_with_polars(block, line) or self._parse_with_stdlib(block, line)

    def _parse_with_polars(self, block: bytes, line: int) -> ParsedBlock | None:
        """The quick way. It gives None for a block with anything irregular in it."""
        if self._separator == " " or csv_scan.has_long_line(block):
            return None
        # Asked for every column, Polars refuses a long row, and a short one leaves a null in the last column.
        # So the cells need counting first only if there are quotes, or if some columns are skipped.
        rows = None
        unfinished_row = b""
        if b'"' in block or len(self._parsed_positions) < self._width:
            rows = csv_scan.regular_rows(block, self._separator, self._width)
            if rows is None:
                return None
            block, unfinished_row = block[: rows.end], block[rows.end :]
        parsed, is_tidy = self._read_and_check_tidy(block)
        if parsed is None:
            return None
        if rows is None and parsed[self._width - 1].has_nulls():
            rows = csv_scan.regular_rows(block, self._separator, self._width)
            if rows is None:
                return None

        height = len(parsed[self._parsed_positions[0]])
        if (rows and rows.height != height) or self._needs_a_closer_look(parsed):
            return None
        line_count = rows.line_count if rows else height
        has_multiline_cells = line_count > height
        row_lines = line + rows.first_lines if rows and has_multiline_cells else range(line, line + height)
        batch = Batch(
            {name: parsed[position] for name, position in self._positions.items()},
            height,
            numbered(self._origin, "line", row_lines),
            lengths_checked=True,
            is_trimmed_ascii=is_tidy,
            has_points=b"." in block,
        )
        return ParsedBlock(batch, line_count, unfinished_row)

    def _read_and_check_tidy(self, block: bytes) -> tuple[_Columns | None, bool]:
        """With several columns of text, one check of the whole block, in another thread, saves a check of each."""
        text_columns = len(self._positions) - len(self._number_types)
        if text_columns <= 1:
            return self._read_with_numbers(block), False
        with ThreadPoolExecutor(1) as pool:
            is_tidy = pool.submit(csv_scan.is_tidy, block, self._separator)
            return self._read_with_numbers(block), is_tidy.result()

    def _needs_a_closer_look(self, parsed: _Columns) -> bool:
        """Whether some row has a cell beyond the last name, or may be the header again."""
        if any(parsed[position].null_count() < len(parsed[position]) for position in self._unnamed_positions):
            return True
        first = self._parsed_positions[0]
        if parsed[first].dtype != pl.String or first >= len(self._header.cells):
            return False
        return bool((parsed[first] == self._header.cells[first]).any())

    def _read_with_numbers(self, block: bytes) -> _Columns | None:
        """Parse the columns of numbers straight to floats. One that holds anything else is text from then on."""
        parsed = self._read(block, self._number_types)
        if parsed is not None or not self._number_types:
            return parsed
        parsed = self._read(block, {})
        if parsed is None:
            return None
        for position in list(self._number_types):
            written = parsed[position]
            values = written.str.strip_chars_start(" ").cast(pl.Float64, strict=False)
            if values.null_count() == written.null_count() and self._points_are_decimal(position, written):
                parsed[position] = values
                self._number_types[position] = pl.Float64
            else:
                del self._number_types[position]
        return parsed

    def _points_are_decimal(self, position: int, written: pl.Series) -> bool:
        if self._separator == "," or self._number_types[position] == pl.Float64:
            return True
        return evidence.decimal_evidence(written).verdict(1) == "."

    def _read(self, block: bytes, types: dict[int, type[pl.DataType]]) -> _Columns | None:
        schema = {str(position): types.get(position, pl.String) for position in range(self._width)}
        try:
            scan = pl.scan_csv(block, has_header=False, separator=self._separator, schema=schema)
            # Whole numbers parse faster as such, even with the cast.
            frame = scan.select(pl.nth(self._parsed_positions)).cast({pl.Int64: pl.Float64}).collect()
        except pl.exceptions.PolarsError:
            return None
        return {int(column.name): column.alias("") for column in frame}

    def _parse_with_stdlib(self, block: bytes, line: int) -> ParsedBlock:
        """The slow way, which takes any block, and refuses a fault by its line."""
        lines = decoding.decode_lines(block, self._origin, line)
        rows = []
        row_lines = []
        line_count = len(lines)
        try:
            for row_line, row in csv_dialect.parse_rows(lines, self._separator, self._origin, line):
                if self._is_data(row_line, row):
                    rows.append(row or [""])
                    row_lines.append(row_line)
        except csv_dialect.OpenQuoteError as error:
            line_count = error.line - line
        transposed: Sequence[Collection[str]] = list(zip(*rows, strict=False)) or [()] * self._width
        columns = {
            name: pl.Series(transposed[position], dtype=pl.String).replace("", None)
            for name, position in self._positions.items()
        }
        batch = Batch(columns, len(rows), numbered(self._origin, "line", row_lines))
        return ParsedBlock(batch, line_count, unfinished_row="".join(lines[line_count:]).encode())

    def _is_data(self, line: int, row: list[str]) -> bool:
        """Whether a row is neither empty nor the header again. One with the wrong number of cells is refused."""
        width = len(self._header.names)
        if len(row) <= 1 and not cells.clean("".join(row)):
            return width == 1  # in a table of one column, an empty line is a blank cell
        if len(row) < width or "".join(row[width:]).strip():
            if "".join(row).strip():
                raise self._wrong_width(line, len(row))
            return False
        if self._header.is_repeated_by(row):
            self._set_aside(line, "it repeats the header")
            return False
        return True

    def _wrong_width(self, line: int, found: int) -> BroadloomError:
        width = len(self._header.names)
        if found > width:
            remedy = f"Put quotes around any value that contains {self._separator!r}, or remove the extra cells."
        else:
            remedy = "Complete or remove that line, and check whether the file is cut off."
        counted = "1 cell" if found == 1 else f"{found} cells"
        return BroadloomError(f"{self._origin}, line {line} has {counted}, but the table has {width} columns. {remedy}")
