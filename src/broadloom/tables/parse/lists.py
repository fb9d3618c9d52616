"""Cells that hold several categories."""

import json
import re
from typing import TYPE_CHECKING

import polars as pl

from broadloom.tables.parse import cells, series
from broadloom.tables.parse.categories import read_categories

if TYPE_CHECKING:
    from broadloom.tables.schema import Field

_SEPARATORS_IN_NA_TOKENS = ("/", ".", "-")  # with one of these as the separator, `n/a` must not be split
_ITEM = re.compile(
    r"""
    (?P<quote>['"]) (?P<quoted> (?: \\. | (?!(?P=quote))[^\\] )*+ ) (?P=quote) (?= \s*[,'"] | \s*$ )
    | (?P<bare> [^,\s] [^,]* )
    """,
    re.VERBOSE,
)
"""An item as Python, NumPy or PostgreSQL prints it: in quotes, or else up to the next comma."""
_ESCAPED = re.compile(r"""\\(['"\\])""")


def split_items(text: str, separator: str, splits_quoted: bool = False) -> list[str]:
    """The items of a cell, which are joined by `separator` or written as a list.

    `splits_quoted` is `Field.splits_quoted_items`.

    Example:
        >>> [split_items(text, "|") for text in ("a|b", '["a", "b"]', "['a' 'b']", "{a,b}")]
        [['a', 'b'], ['a', 'b'], ['a', 'b'], ['a', 'b']]
        >>> split_items("['Paris, TX', 'Lyon']", "|")
        ['Paris, TX', 'Lyon']
    """
    text = cells.clean(text)
    if separator in _SEPARATORS_IN_NA_TOKENS and cells.is_missing(text):
        return []
    is_bracketed = text[:1] + text[-1:] in ("[]", "{}")
    if not is_bracketed:
        return text.split(separator)
    try:
        return [cells.spell(item) for item in json.loads(text)]
    except (ValueError, RecursionError):
        return _printed_items(text[1:-1], splits_quoted)


def _printed_items(text: str, splits_quoted: bool) -> list[str]:
    """The items between the brackets of a list that is not JSON."""
    if splits_quoted:
        return [item.strip(" '\"") for item in text.replace("' '", ",").split(",")]
    items = []
    for match in _ITEM.finditer(text):
        if match["quote"]:
            items.append(_ESCAPED.sub(r"\1", match["quoted"]))
        else:
            items.append(match["bare"].strip(" '\""))
    return items


def split_lists(column: pl.Series, separator: str, splits_quoted: bool = False) -> pl.Series:
    """`split_items` for a column of any type."""
    if column.dtype == pl.List:
        return column
    column = series.as_text(column)
    if column.str.contains(r"[\[{]").any():
        return series.map_distinct(column, lambda text: split_items(text, separator, splits_quoted), series.STRINGS)
    if separator in _SEPARATORS_IN_NA_TOKENS:
        missing = column.str.contains(rf"^\s*{cells.NA_PATTERN}\s*$")
        column = column.set(missing.fill_null(False), None)
    return column.str.split(separator)


def read_lists(column: pl.Series, field: "Field") -> pl.Series:
    """The items of each cell in their canonical forms, without the missing ones."""
    lists = split_lists(column, field.separator, field.splits_quoted_items)
    rows = pl.DataFrame({"row": pl.int_range(len(lists), eager=True), "item": lists})
    items = rows.explode("item", empty_as_null=True, keep_nulls=True)
    items = items.with_columns(item=read_categories(items["item"], field))
    by_row = items.group_by(pl.col("row").set_sorted(), maintain_order=True)
    return by_row.agg(pl.col("item").drop_nulls())["item"]
