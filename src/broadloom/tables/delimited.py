"""CSV and its relatives.

Polars parses a block once we have checked that its quoting is regular and that every row has the right number of
cells, since it would pad or truncate the others in silence. The `csv` module parses any other block.
"""

import codecs
import csv
import dataclasses
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError, notice
from broadloom.tables import cells, text
from broadloom.tables.layout import Heading, Row, find_heading, is_totals
from broadloom.tables.parts import BATCH_BYTES, Batch, Stored, check_names, numbered
from broadloom.tables.schema import Schema

_HEAD_ROWS = 200
_HEAD_BYTES = 1 << 16
_SEPARATORS = "\t;,|"  # where two fit equally well, the earlier is less likely to be part of a value
_PLAIN_NUMBERS = re.compile(r"(?:(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]+)?)?\n)*+")


class _OpenQuoteError(BroadloomError):
    """The text ended inside a quoted cell, which may go on in the next block."""

    def __init__(self, origin: str, line: int) -> None:
        super().__init__(
            f"{origin}, line {line}: a quote opens and never closes. Close it, or check whether the file is cut off."
        )
        self.line = line

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return BroadloomError, (str(self),)


@dataclass(frozen=True)
class DelimitedPart:
    """A range of whole rows of a text file."""

    stored: Stored
    encoding: str | None
    separator: str
    heading: Heading
    width: int
    """The cells in a usual row: one more than the names if rows end with a separator."""
    plain_numbers: frozenset[str]
    """The columns whose first cells lose nothing by being parsed straight to floats."""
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
        lines, whole = _first_lines(stored, encoding, skip_rows)
        first_line = skip_rows + 1
        if lines and (declared := re.fullmatch(r'"?sep=([ -~\t])"?\s*', lines[0], re.IGNORECASE)):
            separator, lines, first_line = declared[1], lines[1:], first_line + 1
        else:
            separator = _separator_of(lines)
        rows: list[Row] = []
        try:
            for line, row in _records(lines, separator, origin, first_line):
                if len(row) > limits.MAX_COLUMNS:
                    check_names(row, origin)
                rows.append((line, [cell.strip() if cell.isascii() else cells.clean(cell) for cell in row]))
        except _OpenQuoteError:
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
        floats = set(self.plain_numbers.intersection(numbers))
        line, rest = self.start_line, b""
        blocks = text.blocks(self.stored, self.encoding, batch_bytes, self.start, self.stop)
        for block, following in pairwise(chain(blocks, [None])):
            assert block is not None
            block = rest + block
            if line == 1:
                block = block.removeprefix(codecs.BOM_UTF8)
            if line < self.heading.first_line:
                *skipped, block = block.split(b"\n", self.heading.first_line - line)
                line += len(skipped)
            if following is None and self.stop is None:
                block = self._without_footer(block, line)
            if not block:
                continue
            batch, lines, rest = self._parse(block, line, names, floats) or self._parse_slowly(block, line, names)
            line += lines
            if rest and (following is None or len(rest) > limits.MAX_ROW_BYTES):
                raise _OpenQuoteError(self.origin, line)
            if batch.height:
                yield batch

    def _without_footer(self, block: bytes, line: int) -> bytes:
        """Remove the empty rows that spreadsheets leave below a table, and a totals row."""
        end, found_totals = len(block), False
        empty = re.compile(rb'(?:[\s\x00\x1a%s]|"")*' % re.escape(self.separator.encode()))
        while end:
            start = block.rfind(b"\n", 0, end - 1) + 1
            last = block[start:end]
            if empty.fullmatch(last):
                if last.strip(b" \r\n\x00\x1a") and (not self.first_rows or self.width == 1):
                    break  # these rows of blanks are all the data there is
            else:
                number = line + len(text.positions(block[:start], "\n"))
                above = [row for at, row in self.first_rows if at < number]
                last = last[: 1 << 16]
                row = next(csv.reader([last.decode(errors="replace").strip("\r\n")], delimiter=self.separator))
                if found_totals or not is_totals(row, above):
                    break
                self._set_aside(number, "it is a row of totals")
                found_totals = True
            end = start
        return block[:end]

    def _parse(
        self, block: bytes, line: int, names: Sequence[str], floats: set[str]
    ) -> tuple[Batch, int, bytes] | None:
        """Return a batch, the number of lines used and the bytes left over, or None if the block is irregular."""
        quotes = text.regular_quotes(block, self.separator)
        if quotes is None or self.separator == " " or self.width == 1:
            return None
        feeds = text.positions(block, "\n")
        row_ends = np.flatnonzero(np.searchsorted(quotes, feeds) % 2 == 0) if len(quotes) else np.arange(len(feeds))
        if not len(row_ends):
            return None
        ends = feeds[row_ends]
        counted = text.occurrences_before(block, self.separator, np.concatenate([ends, quotes]))
        separators, at_quotes = counted[: len(ends)], counted[len(ends) :]
        if len(quotes):
            quoted = np.cumsum(np.concatenate([[0], at_quotes[1::2] - at_quotes[:-1:2]]))
            separators = separators - quoted[np.searchsorted(quotes, ends) // 2]
        if (np.diff(separators, prepend=0) != self.width - 1).any():
            return None
        if np.diff(ends, prepend=0).max() > limits.MAX_CELL_BYTES:
            return None
        columns = self._columns(block[: ends[-1] + 1], names, floats)
        if columns is None or any(len(column) != len(ends) for column in columns.values()):
            return None
        lines = line + np.concatenate([[0], row_ends[:-1] + 1])
        batch = Batch(columns, len(ends), numbered(self.origin, "line", lines), measured=True)
        return batch, int(row_ends[-1]) + 1, block[ends[-1] + 1 :]

    def _columns(self, block: bytes, names: Sequence[str], floats: set[str]) -> dict[str, pl.Series] | None:
        """Parse regular rows. Columns that prove to hold more than plain numbers are taken out of `floats`."""
        position = {name: i for i, name in enumerate(self.names)}
        unnamed = range(len(self.names), self.width)
        wanted = sorted({position[name] for name in names}.union(unnamed)) or [0]
        for numeric in ({position[name] for name in floats}, set()) if floats else (set(),):
            schema = {str(i): pl.Float64 if i in numeric else pl.String for i in range(self.width)}
            try:
                frame = pl.read_csv(block, has_header=False, separator=self.separator, schema=schema, columns=wanted)
                break
            except pl.exceptions.PolarsError:
                continue
        else:
            return None
        parsed = {int(column.name): column.alias("") for column in frame}
        if any(parsed[i].null_count() < frame.height for i in unnamed):
            return None
        first, header = parsed[wanted[0]], self.heading.header
        if header and first.dtype == pl.String and wanted[0] < len(header) and (first == header[wanted[0]]).any():
            return None  # perhaps the header again
        columns = {name: parsed[position[name]] for name in names}
        for name in floats.intersection(names) if not numeric else ():
            values = columns[name].cast(pl.Float64, strict=False)
            if values.null_count() == columns[name].null_count():
                columns[name] = values
            else:
                floats.remove(name)
        return columns

    def _parse_slowly(self, block: bytes, line: int, names: Sequence[str]) -> tuple[Batch, int, bytes]:
        lines = _decode(block, self.origin, line)
        width, header = len(self.names), list(self.heading.header)
        position = {name: i for i, name in enumerate(self.names)}
        rows, numbers, used = [], [], len(lines)
        try:
            for number, row in _records(lines, self.separator, self.origin, line):
                if len(row) <= 1 and not cells.clean("".join(row)):
                    if width > 1:
                        continue
                    row = [""]  # in a table of one column, an empty line is a blank cell
                if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                    if not "".join(row).strip():
                        continue
                    raise self._ragged(number, len(row))
                if width > 1 and header and row[0].strip("\ufeff ") == header[0]:
                    if [cells.clean(cell) for cell in row[:width]] == header:
                        self._set_aside(number, "it repeats the header")
                        continue
                rows.append(row)
                numbers.append(number)
        except _OpenQuoteError as error:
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


def _first_lines(stored: Stored, encoding: str | None, skip: int) -> tuple[list[str], bool]:
    """The first lines after those to skip, and whether they are all there is."""
    lines: list[str] = []
    seen = size = 0
    for block in text.blocks(stored, encoding, _HEAD_BYTES):
        if not seen and block.count(b"\x00") > len(block) // 4:
            raise text.not_text(str(stored.path))
        new = _decode(block if seen else block.removeprefix(codecs.BOM_UTF8), str(stored.path), seen + 1)
        lines += new[max(0, skip - seen) :]
        seen, size = seen + len(new), size + len(block)
        if len(lines) > _HEAD_ROWS or (len(lines) > 20 and size > 4 * _HEAD_BYTES):
            if sum(line.count('"') for line in lines[:_HEAD_ROWS]) % 2 == 0 or size > limits.MAX_CELL_BYTES:
                return lines[:_HEAD_ROWS], False
            return lines, False
    return lines, True


def _decode(block: bytes, origin: str, line: int) -> list[str]:
    try:
        return io.StringIO(block.decode(), newline="\n").readlines()
    except UnicodeDecodeError as error:
        line += block.count(b"\n", 0, error.start)
        raise text.not_text(f"{origin}, line {line}") from error


def _records(lines: Sequence[str], separator: str, origin: str, first_line: int) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_BYTES))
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
            raise _OpenQuoteError(origin, line) from error
        if "field limit" in str(error):
            raise BroadloomError(
                f"{origin}, line {line}: a cell is longer than the limit of {limits.MAX_CELL_BYTES >> 20} MiB. "
                "Shorten it, or look for a quote that never closes."
            ) from error
        raise BroadloomError(
            f"{origin}, line {line}: a quoted cell does not end at its closing quote. "
            'Close every quote, and write a quote inside a cell twice ("").'
        ) from error


def _separator_of(lines: list[str]) -> str:
    """The separator that cuts the most lines into the same number of cells, if any cuts most of them."""
    best, best_score = ",", (0.5, False)
    lines = [line for line in lines[:60] if line.strip()]
    for separator in _SEPARATORS + " ":
        if not any(separator in line for line in lines) or (separator == " " and best_score[0] > 0.5):
            continue
        rows: list[list[str]] = []
        try:
            rows.extend(row for _, row in islice(_records(lines, separator, "", 1), 60))
        except BroadloomError:
            pass  # judge by the rows before the trouble, which is reported later if this separator wins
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


def _plain_numbers(names: Sequence[str], body: list[Row]) -> frozenset[str]:
    columns = ["\n".join(column) + "\n" for column in zip(*(row for _, row in body), strict=False)]
    if any(re.search(r"^[^A-Za-z,\n]*\d,\d[^,\n]*$", column, re.MULTILINE) for column in columns if "," in column):
        return frozenset()  # the decimal mark may be a comma, so that 1.200 is not what it seems
    pairs = zip(names, columns, strict=False)
    return frozenset(name for name, column in pairs if column.strip() and _PLAIN_NUMBERS.fullmatch(column))
