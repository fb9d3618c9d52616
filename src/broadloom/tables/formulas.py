"""Guarding against CSV injection: text in a cell must not run as a formula when a spreadsheet opens the file."""

import re

import polars as pl

_SIGNS = r"=+\-@\uff1d\uff0b\uff0d\uff20"
"""What a formula starts with. Spreadsheets in East Asia accept the full-width forms too."""
_FORMULA = rf'[\s\x00"]*[{_SIGNS}]'
"""The start of a formula, after anything that a spreadsheet would skip."""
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

    Example:
        >>> escaped(pl.Series(["=1+1", "-5", "a;=1+1"]), ",").to_list()
        ["'=1+1", '-5', "a;'=1+1"]
    """
    cuts = _SEPARATORS.replace(separator, "") + "\r\n"
    could_hold_formula = cells.str.contains(rf"^[\t\r]|(?:^|[{cuts}]){_FORMULA}")
    if not could_hold_formula.any():
        return cells
    return _escaped_after_cuts(_escaped_at_start(cells), cuts)


def _escaped_at_start(cells: pl.Series) -> pl.Series:
    starts_formula = cells.str.contains(rf"^(?:[\t\r]|{_FORMULA})")
    is_harmless = cells.str.contains(f"^{_HARMLESS}$")
    return ("'" + cells).zip_with((starts_formula & ~is_harmless).fill_null(False), cells)


def _escaped_after_cuts(cells: pl.Series, cuts: str) -> pl.Series:
    """This uses Python's patterns, which can look ahead where Polars' cannot. Few cells get this far."""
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
