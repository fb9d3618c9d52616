"""Excel workbooks. One sheet is read as cells, and laid out as a CSV file would be."""

import dataclasses
import datetime
import io
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar
from xml.etree.ElementTree import ParseError

import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError, notice, suggest
from broadloom.tables.io.columns import to_series
from broadloom.tables.io.footer import FooterFinder
from broadloom.tables.io.fragment import BATCH_BYTES, Batch
from broadloom.tables.io.frames import FrameFragment
from broadloom.tables.io.header import FIRST_ROWS, EmptyFileError, Header, Row, expects_blank_rows, find_header
from broadloom.tables.io.options import ReadOptions
from broadloom.tables.io.source import ByteSource
from broadloom.tables.io.xlsx import Archive
from broadloom.tables.names import Names
from broadloom.tables.parse import cells
from broadloom.tables.parse.categories import LARGEST_EXACT

_CELL_BYTES = 8  # the least memory that a cell within the used range takes, even an empty one
_MAX_ROWS = 1 << 20  # of a sheet
_MIN_SHEET_SHARE = 0.2  # a sheet with less than this share of the largest one's cells is a cover or a note

_Cells = list[list[Any]]
"""Python values row by row, with the empty string for an empty cell."""
_Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of the first and of the last cell, counted from 0."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SheetFragment(FrameFragment):
    """The table on one sheet."""

    sheet: str
    header: Header
    uncalculated: Mapping[str, int]
    """For each column with formulas that have no values, the number of the first such row."""

    typed: ClassVar[bool] = False

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        for name in names:
            if name in self.uncalculated:
                raise BroadloomError(
                    f"{self.origin}, row {self.uncalculated[name]}: column {name!r} holds formulas that were never "
                    "calculated. Open the workbook in a spreadsheet and save it, or ignore the column."
                )
        return super().batches(names, numbers, batch_bytes)

    def content(self) -> Iterator[bytes]:
        return FrameFragment.content(dataclasses.replace(self, uncalculated={}))


@dataclass(frozen=True)
class _Sheet:
    """All that is known of a sheet. Rows and columns are counted from 0, and `cells` begins at `corner`."""

    name: str
    cells: _Cells
    corner: tuple[int, int]
    merged: Sequence[_Range]
    percent_columns: Collection[int]
    uncalculated: Mapping[int, int]


def open_workbook(source: ByteSource, options: ReadOptions) -> SheetFragment:
    """Read the table on one of a workbook's sheets."""
    origin = str(source.path)
    sheet = _load(source, options)
    top, left = sheet.corner
    # A title or a note is often merged across the table, so values are spread sideways only within the data.
    _fill_merged(sheet, range(len(sheet.cells)), sideways=False)
    numbered = list(enumerate(sheet.cells, top + 1))
    first_rows = _first_rows(numbered, options.skip_rows)
    header = find_header(first_rows, origin, "row", options)
    body = numbered[max(0, header.first_line - top - 1) :]
    first_data = [(number, row) for number, row in first_rows if number >= header.first_line and any(row)]
    finder = FooterFinder(header.names, first_data, options.like)
    body = _without_footer(body, header, finder, origin)
    if body:
        _fill_merged(sheet, range(body[0][0] - top - 1, body[-1][0] - top), sideways=True)
    body = [(number, row) for number, row in body if _is_data(number, row, header, options, origin)]
    names = dict(enumerate(header.names, left))
    rows = range(header.first_line - 1, body[-1][0] if body else _MAX_ROWS)
    return SheetFragment(
        origin=origin,
        names=header.names,
        annotations={names[column]: "percent" for column in sheet.percent_columns if column in names},
        columns=_columns(body, header.names),
        row_numbers=[number for number, _ in body],
        sheet=sheet.name,
        header=header,
        uncalculated={names[c]: row + 1 for c, row in sheet.uncalculated.items() if c in names and row in rows},
    )


def _load(source: ByteSource, options: ReadOptions) -> _Sheet:
    import python_calamine as calamine

    content = source.read(limits.MAX_WORKBOOK_BYTES + 1 if source.compression else -1)
    _check_size(len(content), source)
    try:
        archive = _archive(content, source)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
        names = _named_sheet(book.sheet_names, options, source) or visible
        for name in names:
            _check_size(_CELL_BYTES * archive.area(name, limits.MAX_WORKBOOK_BYTES // _CELL_BYTES), source)
        has_merges = not content.startswith(b"PK") or b"opendocument" not in content[:100]  # calamine has none for ODS
        sheet = _main_sheet([book.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names], source)
        return _Sheet(
            sheet.name,
            sheet.to_python(),
            sheet.start,
            sheet.merged_cell_ranges if has_merges else [],
            archive.percent_columns(sheet.name),
            archive.uncalculated(sheet.name),
        )
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, ParseError, RuntimeError, OSError) as error:
        raise BroadloomError(
            f"Cannot read {source.path} as a workbook ({error}). If it is a zip archive, unpack it; "
            "otherwise save it again without a password, or as CSV."
        ) from error


def _archive(content: bytes, source: ByteSource) -> Archive:
    if not content.startswith(b"PK"):  # the older, binary format
        return Archive(zipfile.ZipFile(io.BytesIO(), "w"))
    archive = zipfile.ZipFile(io.BytesIO(content))
    _check_size(sum(entry.file_size for entry in archive.infolist()), source)
    return Archive(archive)


def _check_size(size: int, source: ByteSource) -> None:
    if size > limits.MAX_WORKBOOK_BYTES:
        raise BroadloomError(
            f"{source.path} unpacks to more than the limit of {limits.MAX_WORKBOOK_BYTES >> 30} GiB. "
            "Clear any stray cell far from the table, or save it as CSV."
        )


def _named_sheet(sheets: Sequence[str], options: ReadOptions, source: ByteSource) -> list[str]:
    """The sheet that the user names or numbers now, or did for training if there is one of that name."""
    if options.sheet is None:
        remembered = options.training.sheet and Names(sheets).find(options.training.sheet)
        return [remembered] if remembered else []
    if found := Names(sheets).find(options.sheet):
        return [found]
    if options.sheet.isdecimal() and 1 <= int(options.sheet) <= len(sheets):
        return [sheets[int(options.sheet) - 1]]
    raise BroadloomError(f"There is no sheet {options.sheet!r} in {source.path}. {suggest(options.sheet, sheets)}")


def _main_sheet(sheets: Sequence[Any], source: ByteSource) -> Any:
    """The first sheet that is not small beside the largest."""
    sheets = [sheet for sheet in sheets if sheet.start]
    if not sheets:
        raise EmptyFileError(str(source.path))
    largest = max(sheet.height * sheet.width for sheet in sheets)
    main = next(sheet for sheet in sheets if sheet.height * sheet.width >= _MIN_SHEET_SHARE * largest)
    if len(sheets) > 1:
        names = ", ".join(repr(sheet.name) for sheet in sheets)
        notice(f"{source.path} has {len(sheets)} sheets ({names}); reading {main.name!r}. --sheet chooses another.")
    return main


def _fill_merged(sheet: _Sheet, rows: range, sideways: bool) -> None:
    """Copy each merged cell's value down its first column, and across if asked, within these rows of `sheet.cells`."""
    top, left = sheet.corner
    width = len(sheet.cells[0])
    for (first_row, first_column), (last_row, last_column) in sheet.merged:
        if first_row - top not in rows or not 0 <= first_column - left < width:
            continue
        value = sheet.cells[first_row - top][first_column - left]
        columns = range(first_column - left, min(width, (last_column if sideways else first_column) - left + 1))
        for row in range(first_row - top, min(rows.stop, last_row - top + 1)):
            for column in columns:
                sheet.cells[row][column] = value


def _spelt(row: Sequence[Any]) -> list[str]:
    """A row as the header and the footer are looked for in it. A name may be wrapped within its cell."""
    return [cells.clean(cells.spell(value)).replace("\r", " ").replace("\n", " ") for value in row]


def _is_empty(row: Sequence[Any]) -> bool:
    return all(value == "" for value in row)


def _first_rows(rows: Sequence[tuple[int, list[Any]]], skip: int) -> list[Row]:
    """The rows after those to skip, until enough of them are filled."""
    found: list[Row] = []
    filled = 0
    for number, row in rows:
        if number > skip and filled < FIRST_ROWS:
            found.append((number, [] if _is_empty(row) else _spelt(row)))
            filled += any(found[-1][1])
    return found


def _without_footer(
    body: list[tuple[int, list[Any]]], header: Header, finder: FooterFinder, origin: str
) -> list[tuple[int, list[Any]]]:
    def rows_above(count: int) -> Iterator[Batch]:
        above = FrameFragment.of(_columns(body[:-count], header.names), origin)
        return above.batches(header.names, (), BATCH_BYTES)

    footer = finder.find(([] if _is_empty(row) else _spelt(row) for _, row in reversed(body)), rows_above)
    for from_end, message in footer.notices:
        notice(f"{origin}, row {body[-from_end][0]} {message}.")
    return body[: len(body) - footer.length]


def _is_data(number: int, row: list[Any], header: Header, options: ReadOptions, origin: str) -> bool:
    """An empty row is a gap, unless it could be a row of blanks to predict."""
    width = len(header.names)
    if _is_empty(row):
        is_data = width == 1 or expects_blank_rows(options.like)
        if options.like and not is_data:
            notice(f"{origin}, row {number} was set aside: it is empty.")
        return is_data
    if not _is_empty(row[width:]):
        raise BroadloomError(
            f"{origin}, row {number} has a cell to the right of the table's {width} columns. "
            "Name its column in the header, or clear it."
        )
    if header.cells and cells.spell(row[0]).strip() == header.cells[0] and header.is_repeated_by(_spelt(row)):
        notice(f"{origin}, row {number} was set aside: it repeats the header.")
        return False
    return True


def _columns(rows: Sequence[tuple[int, list[Any]]], names: Sequence[str]) -> dict[str, pl.Series]:
    transposed = list(zip(*(row for _, row in rows), strict=True)) or [()] * len(names)
    return {name: _column(values) for name, values in zip(names, transposed, strict=False)}


def _column(values: Sequence[Any]) -> pl.Series:
    """A spreadsheet has one type for all numbers, and calamine gives a time at midnight as a date."""
    filled = [None if value == "" else value for value in values]
    if set(map(type, filled)) - {type(None), datetime.date} == {datetime.datetime}:
        midnight = datetime.time()
        filled = [datetime.datetime.combine(day, midnight) if type(day) is datetime.date else day for day in filled]
    column = to_series(filled)
    if column.dtype == pl.Float64 and ((column % 1 == 0) & (column.abs() <= LARGEST_EXACT)).all():
        return column.cast(pl.Int64)
    return column
