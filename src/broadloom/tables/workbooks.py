"""Excel workbooks. A sheet is rewritten as CSV in memory, line for row, and then read like any other."""

import csv
import io
import re
import zipfile
import zlib
from typing import Any

from broadloom import limits
from broadloom.errors import BroadloomError, notice
from broadloom.tables import cells
from broadloom.tables.parts import Stored


def first_sheet(stored: Stored) -> Stored:
    """The first visible sheet, passing over covers and notes that are small beside the largest sheet."""
    import python_calamine as calamine

    content = stored.read(limits.MAX_WORKBOOK_BYTES + 1 if stored.packed else -1)
    try:
        _check_size(len(content), stored)
        if content.startswith(b"PK"):
            _check_size(_unpacked_size(zipfile.ZipFile(io.BytesIO(content))), stored)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
        sheets = [sheet for name in names if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).start]
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, OSError) as error:
        raise BroadloomError(
            f"Cannot read {stored.path} as a workbook ({error}). If it is a zip archive, unpack it; "
            "otherwise save it again without a password, or as CSV."
        ) from error
    if not sheets:
        raise BroadloomError(f"{stored.path} is empty. Check that it was saved in full.")
    largest = max(sheet.height * sheet.width for sheet in sheets)
    sheet = next(sheet for sheet in sheets if 5 * sheet.height * sheet.width >= largest)
    if len(sheets) > 1:
        notice(f"{stored.path} has {len(sheets)} sheets; reading {sheet.name!r}.")
    assert sheet.start is not None
    out = io.StringIO()
    out.write("\n" * sheet.start[0])
    writer = csv.writer(out, lineterminator="\n")
    for row in sheet.to_python():
        spelt = [_spell(value) for value in row]
        writer.writerow(spelt if any(spelt) else ())
    return Stored(stored.path, out.getvalue().encode())


def _spell(value: Any) -> str:
    if isinstance(value, str):
        return value.replace("\r", " ").replace("\n", " ")
    text = cells.spell(value)
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text  # not thousands


def _unpacked_size(archive: zipfile.ZipFile) -> int:
    """The parts' bytes or, if that is more, 8 for each cell of a sheet's range: the empty ones take memory too."""
    size = sum(entry.file_size for entry in archive.infolist())
    for name in archive.namelist():
        with archive.open(name) as part:
            if corner := re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', part.read(4096)):
                columns = sum((letter - 64) * 26**power for power, letter in enumerate(corner[1][::-1]))
                size = max(size, 8 * columns * int(corner[2]))
    return size


def _check_size(size: int, stored: Stored) -> None:
    if size > limits.MAX_WORKBOOK_BYTES:
        raise BroadloomError(
            f"{stored.path} unpacks to more than the limit of {limits.MAX_WORKBOOK_BYTES >> 30} GiB. "
            "Clear any stray cell far from the table, or save it as CSV."
        )
