"""CSV and its relatives."""

import dataclasses
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from broadloom import limits
from broadloom.errors import BroadloomError, notice
from broadloom.tables.io import csv_dialect, csv_scan, text
from broadloom.tables.io.csv_parser import BlockParser, plain_number_types
from broadloom.tables.io.footer import FooterFinder
from broadloom.tables.io.fragment import BATCH_BYTES, Batch, Fragment, prefetched
from broadloom.tables.io.header import FIRST_ROWS, Header, Row, find_header
from broadloom.tables.io.options import ReadOptions
from broadloom.tables.io.text import TextFile
from broadloom.tables.names import check_names
from broadloom.tables.parse import cells

_HEAD_BYTES = 1 << 16
# Of a file with very long lines, fewer are read to lay it out.
_MIN_FIRST_LINES = 20
_ENOUGH_HEAD_BYTES = 1 << 18
_FOOTER_BYTES = 4096  # a last block below this size joins the one before, so that a footer is seen whole
_STRETCH_BYTES = 1 << 17
_CUTS_PER_PIECE = 16  # places to try for each cut, since one may fall inside a quoted cell


@dataclass(frozen=True, eq=False, kw_only=True)
class CsvFragment(Fragment):
    """A range of whole rows of a text file."""

    file: TextFile
    header: Header
    width: int
    """The cells in a usual row: one more than the names if rows end with a separator."""
    number_types: dict[str, Any]
    footer: FooterFinder = dataclasses.field(repr=False)
    footer_lines: int | None = None
    """The lines to leave off at the end, if they need not be found."""
    start: int = 0
    stop: int | None = None
    start_line: int = 1

    typed: ClassVar[bool] = False
    expansion: ClassVar[int] = 3

    @classmethod
    def open(cls, file: TextFile, options: ReadOptions) -> Self:
        """Lay a file out from its first lines."""
        origin = str(file.source.path)
        separator, rows = _first_rows(file, options.skip_rows)
        header = find_header(rows, origin, "line", options)
        body = [(line, row) for line, row in rows if line >= header.first_line and any(row)]
        usual_widths = [width for width, _ in Counter(len(row) for _, row in body).most_common(1)]
        return cls(
            origin=origin,
            names=header.names,
            separator=separator,
            file=file,
            header=header,
            width=max([len(header.names), *usual_widths]),
            number_types=plain_number_types(header.names, body, separator),
            footer=FooterFinder(header.names, body, options.like),
        )

    @property
    def size(self) -> int:
        return (self.file.source.size if self.stop is None else self.stop) - self.start

    def content(self) -> Iterator[bytes]:
        yield repr((self.start, self.stop, self.header.first_line)).encode()
        yield from self.file.source.stored_chunks()

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        types = {name: dtype for name, dtype in self.number_types.items() if name in numbers}
        parse = BlockParser(self.origin, self.separator, self.header, self.width, names, types, self._set_aside)
        line, rest = self.start_line, b""
        for block, is_last in self._blocks(batch_bytes):
            block = rest + block
            if line < self.header.first_line:
                *skipped, block = block.split(b"\n", self.header.first_line - line)
                line += len(skipped)
            if is_last and self.stop is None:
                block = self._without_footer(block, line)
            if not block:
                continue
            batch, used, rest = parse(block, line)
            line += used
            if rest and (is_last or len(rest) > limits.MAX_ROW_BYTES):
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
        count = self.footer_lines
        if count is None:
            footer = self.footer.find(self._rows_from_the_end(block), self._rows_above)
            count = footer.length
            for from_end, message in footer.notices:
                self._tell(line + block.count(b"\n") - from_end, message)
        end = len(block)
        for _ in range(count):
            end = block.rfind(b"\n", 0, max(0, end - 1)) + 1
        return block[:end]

    def _rows_from_the_end(self, block: bytes) -> Iterator[list[str]]:
        """The cells of the last lines, bottom up, as far as each line is a row of its own. An empty line has none."""
        empty = re.compile(rb"[ \r\n\x00\x1a]*+")
        stop = len(block)
        while stop:
            start = block.rfind(b"\n", 0, stop - 1) + 1
            written, stop = block[start:stop], start
            if empty.fullmatch(written):
                yield []
                continue
            if written.count(b'"') % 2 or len(written) > _FOOTER_BYTES + self.width:
                return
            try:
                lines = text.decode_lines(written, self.origin, 1)
                ((_, row),) = csv_dialect.parse_rows(lines, self.separator, self.origin, 1)
            except BroadloomError:  # the parser will say so, with the line's number
                return
            yield [cells.clean(cell) for cell in row]

    def _rows_above(self, lines: int) -> Iterator[Batch]:
        """All of the file but its last `lines`."""
        above = dataclasses.replace(self, start=0, start_line=1, footer_lines=lines, quiet=True)
        return above.batches(self.names, (), BATCH_BYTES)

    def _set_aside(self, line: int, why: str) -> None:
        self._tell(line, f"was set aside: {why}")

    def _tell(self, line: int, message: str) -> None:
        if not self.quiet:
            notice(f"{self.origin}, line {line} {message}.")

    def stretches(self, count: int) -> Sequence[Self]:
        """Their line numbers are unknown, and one may start inside a quoted cell, so reading them can fail."""
        if self.size < 4 * count * _STRETCH_BYTES or not self.file.seekable:  # too little would be skipped
            return [self]
        middles = [self.start + self.size * (2 * index + 1) // (2 * count) for index in range(count)]
        ranges: list[tuple[int, int | None]] = []
        with self.file.source.open() as stream:
            for offset in middles:
                start = stream.seek(offset) + len(stream.readline(_STRETCH_BYTES))
                stop = stream.seek(_STRETCH_BYTES, io.SEEK_CUR) + len(stream.readline(_STRETCH_BYTES))
                ranges.append((start, stop))
            start = stream.seek(self.start + self.size - _STRETCH_BYTES) + len(stream.readline(_STRETCH_BYTES))
            ranges.append((start, self.stop))
        below_header = self.header.first_line + 1
        return [dataclasses.replace(self, start=start, stop=stop, start_line=below_header) for start, stop in ranges]

    def split(self, count: int) -> Sequence[Self]:
        if count == 1 or not self.file.seekable:
            return [self]
        step = self.size // count + 1
        last_cut = self.start + self.size - step // 2
        cuts = [(self.start, self.start_line)]
        for offset, line in self._row_starts(min(BATCH_BYTES, step // _CUTS_PER_PIECE + 1)):
            if self.start + step * len(cuts) <= offset < last_cut and line > self.header.first_line:
                cuts.append((offset, line))
        stops = [*(start for start, _ in cuts[1:]), self.stop]
        return [
            dataclasses.replace(self, start=start, stop=stop, start_line=line)
            for (start, line), stop in zip(cuts, stops, strict=True)
        ]

    def _row_starts(self, spacing: int) -> Iterator[tuple[int, int]]:
        """The offsets and line numbers of some rows, about `spacing` bytes apart."""
        offset, line, in_quotes = self.start, self.start_line, False
        for chunk in self.file.chunks(spacing, self.start, self.stop):
            if not chunk.endswith(b"\n"):
                return
            quotes = csv_scan.regular_quotes(b'"' + chunk if in_quotes else chunk, self.separator)
            if quotes is None:
                return  # past a stray quote, only parsing can tell where a row starts
            offset += len(chunk)
            line += len(csv_scan.positions(chunk, "\n"))
            in_quotes = len(quotes) % 2 == 1
            if not in_quotes:
                yield offset, line


def _first_rows(file: TextFile, skip: int) -> tuple[str, list[Row]]:
    """The separator, and the first rows after `skip` lines."""
    origin = str(file.source.path)
    lines, is_whole_file = _first_lines(file, skip)
    first_line = skip + 1
    separator = csv_dialect.declared_separator(lines[0]) if lines else None
    if separator:
        lines, first_line = lines[1:], first_line + 1
    separator = separator or csv_dialect.sniff_separator(lines)
    rows: list[Row] = []
    try:
        for line, row in csv_dialect.parse_rows(lines, separator, origin, first_line):
            if len(row) > limits.MAX_COLUMNS:
                check_names(row, origin)
            rows.append((line, [cell.strip() if cell.isascii() else cells.clean(cell) for cell in row]))
    except csv_dialect.OpenQuoteError:
        if is_whole_file or not rows:
            raise
    return separator, rows


def _first_lines(file: TextFile, skip: int) -> tuple[list[str], bool]:
    """The first lines after those to skip, and whether they are all there is."""
    lines: list[str] = []
    seen = size = 0
    for block in file.blocks(_HEAD_BYTES):
        new = text.decode_lines(block, str(file.source.path), seen + 1)
        lines += new[max(0, skip - seen) :]
        seen += len(new)
        size += len(block)
        if len(lines) > FIRST_ROWS or (len(lines) > _MIN_FIRST_LINES and size > _ENOUGH_HEAD_BYTES):
            ends_in_quotes = sum(line.count('"') for line in lines[:FIRST_ROWS]) % 2 == 1
            return (lines if ends_in_quotes and size <= limits.MAX_CELL_BYTES else lines[:FIRST_ROWS]), False
    return lines, True
