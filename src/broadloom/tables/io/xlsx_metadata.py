"""What an .xlsx file says about a sheet beyond its values, which are all that calamine reports."""

import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple
from xml.etree import ElementTree

# A sheet's XML is searched with patterns, since parsing it would take longer than calamine takes to read its values.
_CELL = re.compile(rb"<(?:\w+:)?c (?P<attributes>[^>]*[^>/])>(?P<content>.*?)</(?:\w+:)?c>", re.DOTALL)
_ADDRESS = re.compile(rb'\br="(?P<letters>[A-Z]{1,3})(?P<row>\d{1,7})"')
_STYLE = re.compile(rb'\bs="(\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_VALUE = re.compile(rb"<(?:\w+:)?v[^>/]*>([^<]+)<")
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:(?P<letters>[A-Z]{1,3})(?P<row>\d{1,7})"')
_DIMENSION_BYTES = 4096
"""A sheet states its range within this many bytes of its top."""
_BUILT_IN_PERCENT_FORMATS = ("9", "10")
"""The ids of `0%` and `0.00%`."""
_STYLED_CELLS = 20_000
"""The formats of a sheet's columns are judged by this many cells."""


class _XmlCell(NamedTuple):
    row: int
    """Counted from 1."""
    column: int
    """Counted from 0."""
    attributes: bytes
    content: bytes


class XlsxMetadata:
    """The ranges, number formats and formulas of a workbook. An archive in any other form has none."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def _elements(self, part: str, path: str) -> list[ElementTree.Element]:
        if part not in self._archive.namelist():
            return []
        return ElementTree.fromstring(self._archive.read(part)).findall(path)

    def _xml(self, sheet: str, size: int = -1) -> bytes:
        if sheet not in self._sheet_paths:
            return b""
        with self._archive.open(self._sheet_paths[sheet]) as part:
            return part.read(size)

    @cached_property
    def _sheet_paths(self) -> dict[str, str]:
        """By a sheet's name, the path of its XML in the archive."""
        links = self._elements("xl/_rels/workbook.xml.rels", "{*}Relationship")
        targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")).lstrip("/") for link in links}
        found = {}
        for sheet in self._elements("xl/workbook.xml", "{*}sheets/{*}sheet"):
            link = next((value for name, value in sheet.items() if name.endswith("}id")), None)
            if targets.get(link) in self._archive.namelist():
                found[sheet.get("name", "")] = targets[link]
        return found

    def area(self, sheet: str, small_enough: int) -> int:
        """The number of cells from A1 to the last with a value, or any bound on it that is below `small_enough`."""
        corner = _DIMENSION.search(self._xml(sheet, _DIMENSION_BYTES))
        if corner:
            stated = int(corner["row"]) * (_column_index(corner["letters"]) + 1)
            if stated < small_enough:
                return stated
        # The stated range also covers cells that are merely formatted.
        height = 0
        width = 0
        for cell in _cells(self._xml(sheet)):
            height = max(height, cell.row)
            width = max(width, cell.column + 1)
        return height * width

    def percent_columns(self, sheet: str) -> set[int]:
        """The columns, counted from 0, whose numbers are mostly shown as percentages."""
        percent_styles = self._percent_styles()
        if not percent_styles:
            return set()
        votes: Counter[int] = Counter()
        for cell in islice(_cells(self._xml(sheet)), _STYLED_CELLS):
            is_number = b't="' not in cell.attributes or b't="n"' in cell.attributes
            if is_number:
                style = _STYLE.search(cell.attributes)
                votes[cell.column] += 1 if style and int(style[1]) in percent_styles else -1
        return {column for column, lead in votes.items() if lead > 0}

    def _percent_styles(self) -> set[int]:
        formats = self._elements("xl/styles.xml", "{*}numFmts/{*}numFmt")
        percent_formats = {each.get("numFmtId") for each in formats if _is_percent(each.get("formatCode", ""))}
        percent_formats.update(_BUILT_IN_PERCENT_FORMATS)
        styles = self._elements("xl/styles.xml", "{*}cellXfs/{*}xf")
        return {index for index, style in enumerate(styles) if style.get("numFmtId") in percent_formats}

    def uncalculated(self, sheet: str) -> dict[int, int]:
        """For each column (from 0) with formulas that no spreadsheet has calculated, the row (from 1) of the first.

        Some libraries that write workbooks leave a formula's value out. Others write 0, and ask for a recalculation.
        """
        xml = self._xml(sheet)
        if not _FORMULA.search(xml):
            return {}
        settings = self._elements("xl/workbook.xml", "{*}calcPr")
        awaits_calculation = any(each.get("fullCalcOnLoad") in ("1", "true") for each in settings)
        without_value: dict[int, int] = {}
        zeros: dict[int, int] = {}
        calculated = set()
        for cell in _cells(xml):
            if not _FORMULA.search(cell.content):
                continue
            value = _VALUE.search(cell.content)
            if value is None and b't="str"' not in cell.attributes:  # a formula may give the empty text
                without_value.setdefault(cell.column, cell.row)
            elif value and value[1] == b"0" and awaits_calculation:
                zeros.setdefault(cell.column, cell.row)
            else:
                calculated.add(cell.column)
        only_zeros = {column: row for column, row in zeros.items() if column not in calculated}
        return only_zeros | without_value


def _cells(xml: bytes) -> Iterator[_XmlCell]:
    """The cells that have content."""
    for match in _CELL.finditer(xml):
        attributes, content = match.groups()
        if content and (address := _ADDRESS.search(attributes)):
            yield _XmlCell(int(address["row"]), _column_index(address["letters"]), attributes, content)


def _column_index(letters: bytes) -> int:
    """A is 0, Z is 25 and AA is 26."""
    number = 0
    for letter in letters:
        number = 26 * number + (letter - ord("A") + 1)
    return number - 1


def _is_percent(format_code: str) -> bool:
    """A percent sign multiplies what is shown by 100, unless it is quoted or escaped."""
    return "%" in re.sub(r'"[^"]*"|\\.', "", format_code)
