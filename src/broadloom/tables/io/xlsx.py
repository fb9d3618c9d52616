"""What an .xlsx file says about a sheet beyond its values, which are all that calamine reports."""

import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from xml.etree import ElementTree

_CELL = re.compile(rb"<(?:\w+:)?c ([^>]*[^>/])>(.*?)</(?:\w+:)?c>", re.DOTALL)  # one with content
_PLACE = re.compile(rb'\br="([A-Z]{1,3})(\d{1,7})"')
_STYLE = re.compile(rb'\bs="(\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_VALUE = re.compile(rb"<(?:\w+:)?v[^>/]*>([^<]+)<")
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"')
_BUILT_IN_PERCENT_FORMATS = ("9", "10")
_STYLED_CELLS = 20_000  # the formats of a sheet's columns are judged by this many cells


class Archive:
    """The parts of a workbook. One that is not in the usual XML form says nothing."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def _elements(self, part: str, path: str) -> list[ElementTree.Element]:
        if part not in self._archive.namelist():
            return []
        return ElementTree.fromstring(self._archive.read(part)).findall(path)

    def _xml(self, sheet: str, size: int = -1) -> bytes:
        if sheet not in self._parts:
            return b""
        with self._archive.open(self._parts[sheet]) as part:
            return part.read(size)

    @cached_property
    def _parts(self) -> dict[str, str]:
        """The name of each sheet's part."""
        links = self._elements("xl/_rels/workbook.xml.rels", "{*}Relationship")
        targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")).lstrip("/") for link in links}
        found = {}
        for sheet in self._elements("xl/workbook.xml", "{*}sheets/{*}sheet"):
            link = next((value for name, value in sheet.items() if name.endswith("}id")), None)
            if targets.get(link) in self._archive.namelist():
                found[sheet.get("name", "")] = targets[link]
        return found

    def area(self, sheet: str, enough: int) -> int:
        """The cells from A1 to the last with a value, or any bound on that which is below `enough`."""
        corner = _DIMENSION.search(self._xml(sheet, 4096))
        if corner and (area := (_column(corner[1]) + 1) * int(corner[2])) < enough:
            return area
        # The stated range also covers cells that are merely formatted.
        places = [(row, column) for row, column, _, _ in _cells(self._xml(sheet))]
        return max((row + 1 for row, _ in places), default=0) * max((column + 1 for _, column in places), default=0)

    def percent_columns(self, sheet: str) -> set[int]:
        """The columns, counted from 0, whose numbers are mostly shown as percentages."""
        formats = self._elements("xl/styles.xml", "{*}numFmts/{*}numFmt")
        percent = {each.get("numFmtId") for each in formats if _is_percent(each.get("formatCode", ""))}
        percent.update(_BUILT_IN_PERCENT_FORMATS)
        styles = self._elements("xl/styles.xml", "{*}cellXfs/{*}xf")
        percent_styles = {index for index, style in enumerate(styles) if style.get("numFmtId") in percent}
        votes: Counter[int] = Counter()
        for _, column, attributes, _ in islice(_cells(self._xml(sheet)), _STYLED_CELLS) if percent_styles else ():
            if b't="' not in attributes or b't="n"' in attributes:
                style = _STYLE.search(attributes)
                votes[column] += 1 if style and int(style[1]) in percent_styles else -1
        return {column for column, lead in votes.items() if lead > 0}

    def uncalculated(self, sheet: str) -> dict[int, int]:
        """For each column with formulas that no spreadsheet has calculated, the row of the first, both from 0.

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
        for row, column, attributes, content in _cells(xml):
            if _FORMULA.search(content):
                value = _VALUE.search(content)
                if value is None and b't="str"' not in attributes:  # a formula may give the empty text
                    without_value.setdefault(column, row)
                elif value and value[1] == b"0" and awaits_calculation:
                    zeros.setdefault(column, row)
                else:
                    calculated.add(column)
        return {column: row for column, row in zeros.items() if column not in calculated} | without_value


def _cells(xml: bytes) -> Iterator[tuple[int, int, bytes, bytes]]:
    """The row, column, attributes and content of each cell that has content."""
    for cell in _CELL.finditer(xml):
        if cell[2] and (place := _PLACE.search(cell[1])):
            yield int(place[2]) - 1, _column(place[1]), cell[1], cell[2]


def _column(letters: bytes) -> int:
    """A is 0, Z is 25 and AA is 26."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _is_percent(format_code: str) -> bool:
    """A percent sign multiplies what is shown by 100, unless it is quoted or escaped."""
    return "%" in re.sub(r'"[^"]*"|\\.', "", format_code)
