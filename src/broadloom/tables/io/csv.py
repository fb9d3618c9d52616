"""CSV and its relatives: opening a file, reading it block by block, and cutting it into ranges."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from broadloom import limits
from broadloom.errors import BroadloomError, notice
from broadloom.tables.io import csv_dialect, csv_scan, decoding
from broadloom.tables.io.csv_parser import BlockParser, NumberTypes, plain_number_types
from broadloom.tables.io.decoding import TextFile
from broadloom.tables.io.footer import FooterFinder
from broadloom.tables.io.fragment import BATCH_BYTES, Batch, Fragment, prefetched
from broadloom.tables.io.header import FIRST_ROWS, Header, NumberedRow, find_header, usual_width
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.names import check_names
from broadloom.tables.parse import cells

_HEAD_BYTES = 1 << 16
"""The top of a file is read in blocks of this size, one of which usually holds all the rows to find a header in."""
_ENOUGH_HEAD_BYTES = 1 << 18
"""A file with long lines is read no further than this to find its header, so that it opens quickly."""
_MIN_HEAD_LINES = 20
"""However long the lines are, this many are needed to tell a header from data."""
_FOOTER_BYTES = 4096
"""A last block below this size joins the one before, so that a footer is lines_read whole."""
_STRETCH_BYTES = 1 << 17
"""The size of each range in a sample of a file: about a thousand rows."""
_MIN_BYTES_PER_SAMPLED_BYTE = 4
"""In a smaller file, sampling ranges would skip too little to pay."""
_TRIES_PER_CUT = 16
"""How many line ends are tried for each cut, since one may fall inside a quoted cell."""
_EMPTY_LINE = re.compile(rb"[ \r\n\x00\x1a]*+")


class _RowStart(NamedTuple):
    offset: int
    line: int


@dataclass(frozen=True, eq=False, kw_only=True)
class CsvFragment(Fragment):
    """A range of whole rows of a text file."""

    file: TextFile
    header: Header
    width: int
    """The cells in a usual row: one more than the names if rows end with a separator."""
    number_types: NumberTypes
    """The columns that can be parsed straight to numbers, going by the first rows."""
    footer: FooterFinder = dataclasses.field(repr=False)
    footer_lines: int | None = None
    """The lines to leave off at the end, if they need not be found."""
    start: int = 0
    """The offset of the range's first byte."""
    stop: int | None = None
    """The offset after its last byte, or None if it runs to the end of the file."""
    start_line: int = 1

    typed: ClassVar[bool] = False
    expansion: ClassVar[int] = 3  # a short cell takes 8 bytes as a float, and 16 as a string

    @classmethod
    def open(cls, file: TextFile, options: ReadOptions) -> Self:
        """Find a file's separator and header from its first lines."""
        origin = file.origin
        separator, rows = _first_rows(file, options.skip_rows)
        header = find_header(rows, origin, "line", options)
        body = header.data_among(rows)
        return cls(
            origin=origin,
            names=header.names,
            separator=separator,
            file=file,
            header=header,
            width=max(len(header.names), usual_width(body)),
            number_types=plain_number_types(header.names, [row.cells for row in body], separator),
            footer=FooterFinder(header.names, body, options.like),
        )

    @property
    def size(self) -> int:
        stop = self.file.source.size if self.stop is None else self.stop
        return stop - self.start

    def content(self) -> Iterator[bytes]:
        yield repr((self.start, self.stop, self.header.first_line)).encode()
        yield from self.file.source.stored_chunks()

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        types = {name: dtype for name, dtype in self.number_types.items() if name in numbers}
        parse = BlockParser(self.origin, self.separator, self.header, self.width, names, types, self._set_aside)
        line = self.start_line
        unfinished_row = b""  # a quoted cell with line ends may run on into the next block
        for block, is_last in self._blocks(batch_bytes):
            block = unfinished_row + block
            if line < self.header.first_line:  # skip the preamble and the header
                *skipped, block = block.split(b"\n", self.header.first_line - line)
                line += len(skipped)
            if is_last and self.stop is None:
                block = self._without_footer(block, line)
            if not block:
                continue
            batch, lines_parsed, unfinished_row = parse(block, line)
            line += lines_parsed
            if unfinished_row and (is_last or len(unfinished_row) > limits.MAX_ROW_BYTES):
                raise csv_dialect.OpenQuoteError(self.origin, line)
            if batch.height:
                yield batch

    def _blocks(self, size: int) -> Iterator[tuple[bytes, bool]]:
        """Each block, and whether it is the last."""
        blocks = self.file.blocks(size, self.start, self.stop)
        if self.size > size:
            blocks = prefetched(blocks)
        block = next(blocks, b"")
        for following in blocks:
            if len(following) < min(size // 2, _FOOTER_BYTES):
                block += following
            else:
                yield block, False
                block = following
        yield block, True

    def _without_footer(self, block: bytes, line: int) -> bytes:
        """The file's last block, which starts on `line`, up to its footer."""
        count = self.footer_lines
        if count is None:
            footer = self.footer.find(self._rows_from_the_end(block), self._rows_above)
            count = footer.length
            for from_end, message in footer.notices:
                self._notice(line + block.count(b"\n") - from_end, message)
        end = len(block)
        for _ in range(count):
            end = _start_of_line_before(block, end)
        return block[:end]

    def _rows_from_the_end(self, block: bytes) -> Iterator[list[str]]:
        """The cells of the last lines, bottom up, as far as each line is a row of its own. An empty line has none."""
        stop = len(block)
        while stop:
            start = _start_of_line_before(block, stop)
            written = block[start:stop]
            stop = start
            if _EMPTY_LINE.fullmatch(written):
                yield []
                continue
            if written.count(b'"') % 2 == 1 or len(written) > _FOOTER_BYTES + self.width:
                return
            try:
                lines = decoding.decode_lines(written, self.origin, 1)
                ((_, row),) = csv_dialect.parse_rows(lines, self.separator, self.origin, 1)
            except BroadloomError:  # the parser will say so, with the line's number
                return
            yield [cells.clean(cell) for cell in row]

    def _rows_above(self, lines: int) -> Iterator[Batch]:
        """All of the file but its last `lines`."""
        above = dataclasses.replace(self, start=0, start_line=1, footer_lines=lines, quiet=True)
        return above.batches(self.names, (), BATCH_BYTES)

    def _set_aside(self, line: int, why: str) -> None:
        self._notice(line, f"was set aside: {why}")

    def _notice(self, line: int, message: str) -> None:
        if not self.quiet:
            notice(f"{self.origin}, line {line} {message}.")

    def stretches(self, count: int) -> Sequence[Self]:
        """Their line numbers are unknown, and one may start inside a quoted cell, so reading them can fail."""
        if self.size < _MIN_BYTES_PER_SAMPLED_BYTE * count * _STRETCH_BYTES or not self.file.seekable:
            return [self]
        below_header = dataclasses.replace(self, start_line=self.header.first_line + 1)
        stretches = []
        with self.file.source.open() as stream:

            def next_line_start(offset: int) -> int:
                return stream.seek(offset) + len(stream.readline(_STRETCH_BYTES))

            for index in range(count):
                middle = self.start + self.size * (2 * index + 1) // (2 * count)  # of one of `count` equal ranges
                start = next_line_start(middle)
                stop = next_line_start(start + _STRETCH_BYTES)
                stretches.append(dataclasses.replace(below_header, start=start, stop=stop))
            last_start = next_line_start(self.start + self.size - _STRETCH_BYTES)
        return [*stretches, dataclasses.replace(below_header, start=last_start)]

    def split(self, count: int) -> Sequence[Self]:
        if count == 1 or not self.file.seekable:
            return [self]
        step = self.size // count + 1
        latest_cut = self.start + self.size - step // 2  # so that the last piece is not tiny
        cuts = [_RowStart(self.start, self.start_line)]
        for row in self._row_starts(spacing=min(BATCH_BYTES, step // _TRIES_PER_CUT + 1)):
            earliest_cut = self.start + step * len(cuts)
            if earliest_cut <= row.offset < latest_cut and row.line > self.header.first_line:
                cuts.append(row)
        stops = [*(cut.offset for cut in cuts[1:]), self.stop]
        return [
            dataclasses.replace(self, start=cut.offset, stop=stop, start_line=cut.line)
            for cut, stop in zip(cuts, stops, strict=True)
        ]

    def _row_starts(self, spacing: int) -> Iterator[_RowStart]:
        """Where some rows start, about `spacing` bytes apart."""
        offset = self.start
        line = self.start_line
        in_quotes = False
        for chunk in self.file.chunks(spacing, self.start, self.stop):
            if not chunk.endswith(b"\n"):
                return
            quotes = csv_scan.regular_quotes(b'"' + chunk if in_quotes else chunk, self.separator)
            if quotes is None:
                return  # past an irregular quote, only parsing can tell where a row starts
            offset += len(chunk)
            line += len(csv_scan.positions(chunk, "\n"))
            in_quotes = len(quotes) % 2 == 1
            if not in_quotes:
                yield _RowStart(offset, line)


def _start_of_line_before(block: bytes, end: int) -> int:
    """Where the line starts that ends, with its line feed, at the offset `end`."""
    return block.rfind(b"\n", 0, max(0, end - 1)) + 1


def _first_rows(file: TextFile, skip: int) -> tuple[str, list[NumberedRow]]:
    """The separator, and the first rows after `skip` lines."""
    origin = file.origin
    lines, is_whole_file = _first_lines(file, skip)
    first_line = skip + 1
    separator = csv_dialect.declared_separator(lines[0]) if lines else None
    if separator:
        del lines[0]
        first_line += 1
    else:
        separator = csv_dialect.sniff_separator(lines)
    rows: list[NumberedRow] = []
    try:
        for line, row in csv_dialect.parse_rows(lines, separator, origin, first_line):
            if len(row) > limits.MAX_COLUMNS:
                check_names(row, origin)  # it refuses so many, before any time is spent on them
            clean = [cell.strip() if cell.isascii() else cells.clean(cell) for cell in row]
            rows.append(NumberedRow(line, clean))
    except csv_dialect.OpenQuoteError:
        if is_whole_file or not rows:  # otherwise the cell goes on below the lines that were read
            raise
    return separator, rows


def _first_lines(file: TextFile, skip: int) -> tuple[list[str], bool]:
    """The first lines after those to skip, and whether they are all there is."""
    lines: list[str] = []
    lines_read = 0
    bytes_read = 0
    for block in file.blocks(_HEAD_BYTES):
        new = decoding.decode_lines(block, file.origin, lines_read + 1)
        lines += new[max(0, skip - lines_read) :]
        lines_read += len(new)
        bytes_read += len(block)
        if len(lines) > FIRST_ROWS or (len(lines) > _MIN_HEAD_LINES and bytes_read > _ENOUGH_HEAD_BYTES):
            ends_in_quotes = sum(line.count('"') for line in lines[:FIRST_ROWS]) % 2 == 1
            if ends_in_quotes and bytes_read <= limits.MAX_CELL_BYTES:
                return lines, False  # the further lines may close the quote
            return lines[:FIRST_ROWS], False
    return lines, True
