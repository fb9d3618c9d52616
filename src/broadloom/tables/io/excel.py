"""Excel workbooks. One sheet is read as cells, and its header and footer are found as a CSV file's are."""

import dataclasses
import datetime
import io
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple
from xml.etree.ElementTree import ParseError

import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError, notice, suggest
from broadloom.tables.io.byte_source import ByteSource, EmptyFileError
from broadloom.tables.io.data_pattern import expects_blank_rows
from broadloom.tables.io.footer import FooterFinder
from broadloom.tables.io.fragment import BATCH_BYTES, Batch
from broadloom.tables.io.frames import FrameFragment
from broadloom.tables.io.header import FIRST_ROWS, Header, NumberedRow, find_header
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.io.to_polars import to_series
from broadloom.tables.io.xlsx_metadata import XlsxMetadata
from broadloom.tables.names import Names
from broadloom.tables.parse import cells
from broadloom.tables.parse.categories import LARGEST_EXACT

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_CELL_BYTES = 8
"""The least memory that a cell within the used range takes, even an empty one."""
_MAX_ROWS = 1 << 20
"""Excel's limit for a sheet."""
_MIN_SHEET_FRACTION = 0.2
"""A sheet with less than this fraction of the largest one's cells is a cover or a note."""
_ZIP_SIGNATURE = b"PK"
_MIME_TYPE_BYTES = 100
"""An OpenDocument file names its type within this many bytes."""

_CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of the first and of the last cell, counted from 0."""


class _SheetRow(NamedTuple):
    number: int
    """As the spreadsheet shows it, counted from 1."""
    values: list[Any]
    """Python values, with the empty string for an empty cell."""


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
        readable = dataclasses.replace(self, uncalculated={})  # the model may ignore those columns
        return FrameFragment.content(readable)


@dataclass(frozen=True)
class _Sheet:
    """All that is known of a sheet. Columns are counted from 0, which is column A."""

    name: str
    rows: list[_SheetRow]
    """From the first row that is used to the last."""
    first_column: int
    """The one at which each row's values begin."""
    merged: Sequence[_CellRange]
    percent_columns: Collection[int]
    uncalculated: Mapping[int, int]
    """By column, the number of the first row with a formula that has no value."""


def open_workbook(source: ByteSource, options: ReadOptions) -> SheetFragment:
    """Read the table on one of a workbook's sheets."""
    origin = str(source.path)
    sheet = _load(source, options)
    # A title or a note is often merged across the table, so values are spread sideways only within the data.
    _fill_merged(sheet, sheet.rows, sideways=False)
    first_rows = _first_rows(sheet.rows, options.skip_rows)
    header = find_header(first_rows, origin, "row", options)

    body = [row for row in sheet.rows if row.number >= header.first_line]
    finder = FooterFinder(header.names, header.data_among(first_rows), options.like)
    body = _without_footer(body, finder, origin)
    _fill_merged(sheet, body, sideways=True)
    body = [row for row in body if _is_data(row, header, options, origin)]

    names = dict(enumerate(header.names, sheet.first_column))
    last_number = body[-1].number if body else _MAX_ROWS
    uncalculated = {
        names[column]: number
        for column, number in sheet.uncalculated.items()
        if column in names and header.first_line <= number <= last_number
    }
    return SheetFragment(
        origin=origin,
        names=header.names,
        annotations={names[column]: "percent" for column in sheet.percent_columns if column in names},
        columns=_columns(body, header.names),
        row_numbers=[row.number for row in body],
        sheet=sheet.name,
        header=header,
        uncalculated=uncalculated,
    )


def _load(source: ByteSource, options: ReadOptions) -> _Sheet:
    from python_calamine import CalamineError

    content = source.read(limits.MAX_WORKBOOK_BYTES + 1 if source.compression else -1)
    _check_size(len(content), source)
    try:
        return _parse_sheet(content, source, options)
    except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, RuntimeError, OSError) as error:
        raise BroadloomError(
            f"Cannot read {source.path} as a workbook ({error}). If it is a zip archive, unpack it; "
            "otherwise save it again without a password, or as CSV."
        ) from error


def _parse_sheet(content: bytes, source: ByteSource, options: ReadOptions) -> _Sheet:
    """Choose a sheet among those of a workbook's `content`, and read it."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    metadata = _metadata(content, source)
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    named = _named_sheet(book.sheet_names, options, source)
    candidates = [named] if named else visible
    for name in candidates:
        area = metadata.area(name, small_enough=limits.MAX_WORKBOOK_BYTES // _CELL_BYTES)
        _check_size(_CELL_BYTES * area, source)

    # calamine cannot report the merged cells of an OpenDocument file.
    is_ods = content.startswith(_ZIP_SIGNATURE) and b"opendocument" in content[:_MIME_TYPE_BYTES]
    sheet = _main_sheet([book.get_sheet_by_name(name, load_merged_cells=not is_ods) for name in candidates], source)
    assert sheet.start is not None
    first_row, first_column = sheet.start
    return _Sheet(
        name=sheet.name,
        rows=[_SheetRow(number, values) for number, values in enumerate(sheet.to_python(), first_row + 1)],
        first_column=first_column,
        merged=[] if is_ods else sheet.merged_cell_ranges or [],
        percent_columns=metadata.percent_columns(sheet.name),
        uncalculated=metadata.uncalculated(sheet.name),
    )


def _metadata(content: bytes, source: ByteSource) -> XlsxMetadata:
    if not content.startswith(_ZIP_SIGNATURE):  # the older, binary format, of which nothing more is known
        return XlsxMetadata(zipfile.ZipFile(io.BytesIO(), "w"))
    archive = zipfile.ZipFile(io.BytesIO(content))
    _check_size(sum(entry.file_size for entry in archive.infolist()), source)
    return XlsxMetadata(archive)


def _check_size(size: int, source: ByteSource) -> None:
    if size > limits.MAX_WORKBOOK_BYTES:
        raise BroadloomError(
            f"{source.path} unpacks to more than the limit of {limits.MAX_WORKBOOK_BYTES >> 30} GiB. "
            "Clear any cell far from the table, or save it as CSV."
        )


def _named_sheet(sheets: Sequence[str], options: ReadOptions, source: ByteSource) -> str | None:
    """The sheet that the user names or numbers, or else the one named for training, if this workbook has it."""
    if options.sheet is None:
        remembered = options.training.sheet
        return Names(sheets).find(remembered) if remembered else None
    if found := Names(sheets).find(options.sheet):
        return found
    if options.sheet.isdecimal() and 1 <= int(options.sheet) <= len(sheets):
        return sheets[int(options.sheet) - 1]
    raise BroadloomError(f"There is no sheet {options.sheet!r} in {source.path}. {suggest(options.sheet, sheets)}")


def _main_sheet(sheets: Sequence["CalamineSheet"], source: ByteSource) -> "CalamineSheet":
    """The first sheet that is not small beside the largest."""
    sheets = [sheet for sheet in sheets if sheet.start]  # an empty one has no start
    if not sheets:
        raise EmptyFileError(str(source.path))
    largest = max(sheet.height * sheet.width for sheet in sheets)
    main = next(sheet for sheet in sheets if sheet.height * sheet.width >= _MIN_SHEET_FRACTION * largest)
    if len(sheets) > 1:
        names = ", ".join(repr(sheet.name) for sheet in sheets)
        notice(f"{source.path} has {len(sheets)} sheets ({names}); reading {main.name!r}. `sheet` chooses another.")
    return main


def _fill_merged(sheet: _Sheet, rows: Sequence[_SheetRow], sideways: bool) -> None:
    """Within some consecutive rows, copy each merged cell's value down its first column, and across if `sideways`."""
    if not rows:
        return
    top = rows[0].number - 1
    width = len(rows[0].values)
    for (first_row, first_column), (last_row, last_column) in sheet.merged:
        start = first_column - sheet.first_column
        if not (0 <= first_row - top < len(rows) and 0 <= start < width):
            continue
        stop = min(width, last_column - sheet.first_column + 1) if sideways else start + 1
        value = rows[first_row - top].values[start]
        for row in rows[first_row - top : last_row - top + 1]:
            row.values[start:stop] = [value] * (stop - start)


def _as_text(values: Sequence[Any]) -> list[str]:
    """A row as a CSV file would hold it, to find the header and the footer in. An empty row has no cells."""
    if _is_empty(values):
        return []
    texts = (cells.clean(cells.spell(value)) for value in values)
    return [text.replace("\r", " ").replace("\n", " ") for text in texts]  # a name may be wrapped within its cell


def _is_empty(values: Sequence[Any]) -> bool:
    return all(value == "" for value in values)


def _first_rows(rows: Sequence[_SheetRow], skip: int) -> list[NumberedRow]:
    """The rows after those to skip, until enough of them are filled."""
    found: list[NumberedRow] = []
    filled = 0
    for row in rows:
        if row.number <= skip:
            continue
        texts = _as_text(row.values)
        found.append(NumberedRow(row.number, texts))
        if any(texts):
            filled += 1
        if filled == FIRST_ROWS:
            break
    return found


def _without_footer(body: list[_SheetRow], finder: FooterFinder, origin: str) -> list[_SheetRow]:
    def rows_above(count: int) -> Iterator[Batch]:
        above = FrameFragment.of(_columns(body[:-count], finder.names), origin)
        return above.batches(finder.names, (), BATCH_BYTES)

    footer = finder.find((_as_text(row.values) for row in reversed(body)), rows_above)
    for from_end, message in footer.notices:
        notice(f"{origin}, row {body[-from_end].number} {message}.")
    return body[: len(body) - footer.length]


def _is_data(row: _SheetRow, header: Header, options: ReadOptions, origin: str) -> bool:
    """Whether a row is neither a gap nor the header again. An empty row is data if the model could predict it."""
    number, values = row
    width = len(header.names)
    if _is_empty(values):
        is_data = width == 1 or expects_blank_rows(options.like)
        if options.like and not is_data:
            notice(f"{origin}, row {number} was set aside: it is empty.")
        return is_data
    if not _is_empty(values[width:]):
        raise BroadloomError(
            f"{origin}, row {number} has a cell to the right of the table's {width} columns. "
            "Name its column in the header, or clear it."
        )
    starts_like_header = bool(header.cells) and cells.spell(values[0]).strip() == header.cells[0]  # a quick check
    if starts_like_header and header.is_repeated_by(_as_text(values)):
        notice(f"{origin}, row {number} was set aside: it repeats the header.")
        return False
    return True


def _columns(rows: Sequence[_SheetRow], names: Sequence[str]) -> dict[str, pl.Series]:
    transposed = list(zip(*(row.values for row in rows), strict=True)) or [()] * len(names)
    return {name: _column(values) for name, values in zip(names, transposed, strict=False)}


def _column(values: Sequence[Any]) -> pl.Series:
    """One column as a series. A spreadsheet holds whole numbers as floats, so those become integers again."""
    filled = [None if value == "" else value for value in values]
    if set(map(type, filled)) - {type(None), datetime.date} == {datetime.datetime}:
        midnight = datetime.time()  # calamine gives a time at midnight as a date
        filled = [datetime.datetime.combine(day, midnight) if type(day) is datetime.date else day for day in filled]
    column = to_series(filled)
    if column.dtype == pl.Float64 and ((column % 1 == 0) & (column.abs() <= LARGEST_EXACT)).all():
        return column.cast(pl.Int64)
    return column
