"""CSV and its relatives.

Polars parses a block if its quoting is regular and every row has the right number of cells; it would pad or
truncate other rows in silence. The `csv` module parses any other block.
"""

import codecs
import dataclasses
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError, notice
from broadloom.tables import cells, dialect, text
from broadloom.tables.layout import Heading, Row, find_heading, is_note, is_totals
from broadloom.tables.parts import BATCH_BYTES, Batch, Stored, check_names, numbered, prefetched
from broadloom.tables.schema import Schema

_Parsed = tuple[Batch, int, bytes]  # with the number of lines used, and the start of an unfinished row
_MAX_FOOTER = 20
_PLAIN_NUMBERS = re.compile(r"(?:(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]+)?)?\n)*+")


@dataclass(frozen=True)
class DelimitedPart:
    """A range of whole rows of a text file."""

    stored: Stored
    encoding: str | None
    separator: str
    heading: Heading
    width: int
    """The cells in a usual row: one more than the names if rows end with a separator."""
    plain_numbers: dict[str, Any]
    """The columns whose first cells lose nothing by being parsed straight to numbers, with their types."""
    first_rows: tuple[Row, ...] = dataclasses.field(repr=False)
    start: int = 0
    stop: int | None = None
    start_line: int = 1
    quiet: bool = False

    @classmethod
    def open(
        cls, stored: Stored, encoding: str | None, names: Sequence[str] | None, skip_rows: int, like: Schema | None
    ) -> "DelimitedPart":
        origin = str(stored.path)
        lines, whole = dialect.first_lines(stored, encoding, skip_rows)
        first_line = skip_rows + 1
        if lines and (declared := re.fullmatch(r'"?sep=([ -~\t])"?\s*', lines[0], re.IGNORECASE)):
            separator, lines, first_line = declared[1], lines[1:], first_line + 1
        else:
            separator = dialect.separator_of(lines)
        rows: list[Row] = []
        try:
            for line, row in dialect.records(lines, separator, origin, first_line):
                if len(row) > limits.MAX_COLUMNS:
                    check_names(row, origin)
                rows.append((line, [cell.strip() if cell.isascii() else cells.clean(cell) for cell in row]))
        except dialect.OpenQuoteError:
            if whole or not rows:
                raise
        filled = [(line, row) for line, row in rows if any(row)]
        if not filled:
            after = f" after its first {skip_rows} lines" if skip_rows else ""
            raise BroadloomError(f"{origin} is empty{after}. Check that it was written in full.")
        heading = find_heading(filled, origin, names, like)
        heading = dataclasses.replace(heading, preamble=heading.preamble or skip_rows > 0)
        body = [(line, row) for line, row in filled if line >= heading.first_line]
        widths = Counter(len(row) for _, row in body).most_common(1)
        width = max(len(heading.names), widths[0][0] if widths else 0)
        return cls(stored, encoding, separator, heading, width, _plain_numbers(heading.names, body), tuple(body))

    @property
    def origin(self) -> str:
        return str(self.stored.path)

    @property
    def names(self) -> tuple[str, ...]:
        return self.heading.names

    @property
    def size(self) -> int:
        return (self.stored.size if self.stop is None else self.stop) - self.start

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        dtypes = {name: dtype for name, dtype in self.plain_numbers.items() if name in numbers}
        line, rest = self.start_line, b""
        blocks = text.blocks(self.stored, self.encoding, batch_bytes, self.start, self.stop)
        for block, following in pairwise(chain(prefetched(blocks) if self.size > batch_bytes else blocks, [b""])):
            block = rest + block
            if line == 1:
                block = block.removeprefix(codecs.BOM_UTF8)
            if line < self.heading.first_line:
                *skipped, block = block.split(b"\n", self.heading.first_line - line)
                line += len(skipped)
            if not following and self.stop is None:
                block = self._without_footer(block, line)
            if not block:
                continue
            batch, used, rest = self._parse(block, line, names, dtypes) or self._parse_slowly(block, line, names)
            line += used
            if rest and (not following or len(rest) > limits.MAX_ROW_BYTES):
                raise dialect.OpenQuoteError(self.origin, line)
            if batch.height:
                yield batch

    def _without_footer(self, block: bytes, line: int) -> bytes:
        """Remove what spreadsheets leave below a table: empty rows, totals and notes."""
        empty = re.compile(rb'(?:[\s\x00\x1a%s]|"")*+' % re.escape(self.separator.encode()))
        end = start = len(block)
        pending: list[tuple[int, str]] = []
        footer: list[tuple[int, str]] = []
        while start and len(pending) + len(footer) < _MAX_FOOTER:
            stop, start = start, block.rfind(b"\n", 0, start - 1) + 1
            last = block[start:stop]
            if not empty.fullmatch(last):
                written = last[:4096].decode(errors="replace").strip("\r\n")
                row = next(dialect.csv.reader([written], delimiter=self.separator))
                if last.count(b'"') % 2:
                    break
                if self.width > 2 and is_note(row):
                    pending.append((start, "it is a note below the table"))
                    continue  # it counts as a note only below an empty row or totals
                if not is_totals(row, [[]]):
                    break
                number = line + block.count(b"\n", 0, start)
                if not is_totals(row, [row for at, row in self.first_rows if at < number]):
                    break
                pending.append((start, "it is a row of totals"))
            elif last.strip(b" \r\n\x00\x1a") and (not self.first_rows or self.width == 1):
                break  # these rows of blanks are data
            end, footer, pending = start, footer + pending, []
        for start, why in reversed(footer):
            self._set_aside(line + block.count(b"\n", 0, start), why)
        return block[:end]

    def _parse(self, block: bytes, line: int, names: Sequence[str], dtypes: dict[str, Any]) -> _Parsed | None:
        """Parse with Polars, or give up if the block is irregular."""
        position = {name: i for i, name in enumerate(self.names)}
        unnamed = range(len(self.names), self.width)
        wanted = sorted({position[name] for name in names}.union(unnamed)) or [0]
        if self.separator == " " or text.has_long_line(block):
            return None
        # Asked for every column, Polars refuses a long row, and a short one leaves a null in the last column.
        rows, rest = None, b""
        if b'"' in block or len(wanted) < self.width:
            if (rows := text.regular_rows(block, self.separator, self.width)) is None:
                return None
            block, rest = block[: rows[1]], block[rows[1] :]
        with ThreadPoolExecutor(1) as pool:
            tidy = pool.submit(text.is_tidy, block, self.separator) if len(names) > len(dtypes) + 1 else None
            parsed = self._read_numbers(block, wanted, position, dtypes)
        if parsed is None:
            return None
        height = len(first := parsed[wanted[0]])
        if rows is None and parsed[self.width - 1].has_nulls():
            rows = text.regular_rows(block, self.separator, self.width)
            if rows is None:
                return None
        if (rows and len(rows[0]) != height + 1) or any(parsed[i].null_count() < height for i in unnamed):
            return None
        header = self.heading.header
        if first.dtype == pl.String and wanted[0] < len(header) and (first == header[wanted[0]]).any():
            return None  # perhaps the header again
        used = int(rows[0][-1]) if rows else height
        lines = line + rows[0] if rows and used > height else range(line, line + height)
        place = numbered(self.origin, "line", lines)
        columns = {name: parsed[position[name]] for name in names}
        return Batch(columns, height, place, True, bool(tidy and tidy.result()), b"." in block), used, rest

    def _read_numbers(
        self, block: bytes, wanted: list[int], position: dict[str, int], dtypes: dict[str, Any]
    ) -> dict[int, pl.Series] | None:
        """Parse the columns in `dtypes` straight to floats. Those that hold anything else lose their entries there."""
        parsed = self._read_csv(block, wanted, {position[name]: dtype for name, dtype in dtypes.items()})
        if parsed is None and dtypes and (parsed := self._read_csv(block, wanted, {})):
            for name in list(dtypes):
                cells = parsed[position[name]]
                values = cells.str.strip_chars_start(" ").cast(pl.Float64, strict=False)
                if values.null_count() == cells.null_count():
                    parsed[position[name]], dtypes[name] = values, pl.Float64
                else:
                    del dtypes[name]
        return parsed

    def _read_csv(self, block: bytes, wanted: list[int], dtypes: dict[int, Any]) -> dict[int, pl.Series] | None:
        schema = {str(i): dtypes.get(i, pl.String) for i in range(self.width)}
        try:
            scan = pl.scan_csv(block, has_header=False, separator=self.separator, schema=schema)
            # Whole numbers parse faster as such, even with the cast.
            frame = scan.select(pl.nth(wanted)).cast({pl.Int64: pl.Float64}).collect()
        except pl.exceptions.PolarsError:
            return None
        return {int(column.name): column.alias("") for column in frame}

    def _parse_slowly(self, block: bytes, line: int, names: Sequence[str]) -> _Parsed:
        lines = dialect.decode(block, self.origin, line)
        width, header = len(self.names), list(self.heading.header)
        position = {name: i for i, name in enumerate(self.names)}
        rows, numbers, used = [], [], len(lines)
        try:
            for number, row in dialect.records(lines, self.separator, self.origin, line):
                if len(row) <= 1 and not cells.clean("".join(row)):
                    if width > 1:
                        continue
                    row = [""]  # in a table of one column, an empty line is a blank cell
                if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                    if not "".join(row).strip():
                        continue
                    raise self._ragged(number, len(row))
                if width > 1 and header and header[0] in row[0] and list(map(cells.clean, row[:width])) == header:
                    self._set_aside(number, "it repeats the header")
                    continue
                rows.append(row)
                numbers.append(number)
        except dialect.OpenQuoteError as error:
            used = error.line - line
        transposed = list(zip(*rows, strict=False)) or [()] * width
        columns = {name: pl.Series(transposed[position[name]], dtype=pl.String).replace("", None) for name in names}
        return Batch(columns, len(rows), numbered(self.origin, "line", numbers)), used, "".join(lines[used:]).encode()

    def _set_aside(self, line: int, why: str) -> None:
        if not self.quiet:
            notice(f"{self.origin}, line {line} was set aside: {why}.")

    def _ragged(self, line: int, found: int) -> BroadloomError:
        remedy = (
            f"Put quotes around any value that contains {self.separator!r}, or remove the extra cells."
            if found > len(self.names)
            else "Complete or remove that line, and check whether the file is cut off."
        )
        return BroadloomError(
            f"{self.origin}, line {line} has {found} cell{'s' * (found != 1)}, "
            f"but the table has {len(self.names)} columns. {remedy}"
        )

    @property
    def seekable(self) -> bool:
        """Whether a row can be found from an offset in the file, which rules out gzip and UTF-16."""
        return not self.stored.packed and b"\x00" not in self.stored.read(4096)

    def stretches(self, n: int, size: int) -> list["DelimitedPart"]:
        """About `size` bytes from each of `n` evenly spaced places. Their line numbers are unknown."""
        if self.size < 4 * n * size or not self.seekable:
            return [self]
        found = []
        with self.stored.open() as stream:
            for index in range(n):
                stream.seek(self.start + self.size * (2 * index + 1) // (2 * n))
                start = stream.tell() + len(stream.readline(size))
                stop = stream.seek(size, io.SEEK_CUR) + len(stream.readline(size))
                found.append(dataclasses.replace(self, start=start, stop=stop, start_line=self.heading.first_line + 1))
        return found

    def split(self, n: int) -> list["DelimitedPart"]:
        if n == 1 or not self.seekable:
            return [self]
        step = self.size // n + 1
        cuts = [(self.start, self.start_line)]
        offset, line, n_quotes = self.start, self.start_line, 0
        for block in text.blocks(self.stored, "utf-8", min(BATCH_BYTES, step // 16 + 1), self.start, self.stop):
            quotes = text.regular_quotes(b'"' * (n_quotes % 2) + block, self.separator)
            if quotes is None:
                break  # past a stray quote, only parsing can tell where a row starts
            offset, line, n_quotes = offset + len(block), line + len(text.positions(block, "\n")), len(quotes)
            is_due = self.start + step * len(cuts) <= offset < self.start + self.size - step // 2
            if is_due and n_quotes % 2 == 0 and line > self.heading.first_line:
                cuts.append((offset, line))
        stops = [*(start for start, _ in cuts[1:]), self.stop]
        return [
            dataclasses.replace(self, start=start, stop=stop, start_line=line)
            for (start, line), stop in zip(cuts, stops, strict=True)
        ]


def _plain_numbers(names: Sequence[str], body: list[Row]) -> dict[str, Any]:
    columns = ["\n".join(column) + "\n" for column in zip(*(row for _, row in body), strict=False)]
    if any(re.search(r"^[^A-Za-z,\n]*\d,\d[^,\n]*$", column, re.MULTILINE) for column in columns if "," in column):
        return {}  # the decimal mark may be a comma, so that 1.200 is not what it seems
    return {
        name: pl.Float64 if "." in column or "e" in column.lower() else pl.Int64
        for name, column in zip(names, columns, strict=False)
        if column.strip() and _PLAIN_NUMBERS.fullmatch(column)
    }
