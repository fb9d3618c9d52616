"""Keeping text in a CSV file from running as a formula when a spreadsheet opens it."""

import re

import polars as pl

_SIGNS = r"=+\-@\uff1d\uff0b\uff0d\uff20"
"""What a formula starts with. Spreadsheets in East Asia accept the full-width forms too."""
_FORMULA = rf'[\s\x00"]*[{_SIGNS}]'
_HARMLESS = r" *(?:[+-]?(?:[0-9][0-9.,]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?%?|[+-]+) *"
"""A number, or signs alone."""
_SEPARATORS = ",;\t"
"""Where a spreadsheet may cut a line, depending on its language and settings."""


def escaped(cells: pl.Series, separator: str) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run.

    A spreadsheet that expects another separator than the file's ignores the quotes around a cell, and cuts it at its
    own separator and at line ends. So each such piece is escaped too: `a;=1+1` becomes `a;'=1+1`.

    Args:
        cells: Texts, or nulls.
        separator: The one between the file's columns.
    """
    cuts = _SEPARATORS.replace(separator, "") + "\r\n"
    if not cells.str.contains(rf"^[\t\r]|(?:^|[{cuts}]){_FORMULA}").any():
        return cells
    starts_formula = cells.str.contains(rf"^(?:[\t\r]|{_FORMULA})") & ~cells.str.contains(f"^{_HARMLESS}$")
    cells = ("'" + cells).zip_with(starts_formula.fill_null(False), cells)

    # Python's patterns can look ahead, and Polars' cannot. Few cells get this far.
    rows = cells.str.contains(f"[{cuts}]{_FORMULA}").arg_true()
    if rows.is_empty():
        return cells
    cut = re.compile(
        rf"(?!(?<=^')\t)([{cuts}])"  # a tab that starts the cell is dealt with by `needs_quotes`
        rf'(?=(?:(?![{cuts}])[\s\x00"])*[{_SIGNS}])'  # the piece after the cut starts like a formula
        rf"(?!{_HARMLESS}(?:\1|[\r\n]|\Z))"  # and is not just a number
    )
    return cells.scatter(rows, [cut.sub(r"\1'", cell) for cell in cells.gather(rows)])


def needs_quotes(cells: pl.Series) -> bool:
    """Whether, without quotes, a spreadsheet that also cuts at tabs would part an escaped cell from its apostrophe."""
    return cells.str.starts_with("'\t").any()
