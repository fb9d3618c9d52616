"""Free text as lower-case words."""

import re
import unicodedata

import polars as pl

from broadloom import limits
from broadloom.tables.parse import cells, series

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"  # Japanese kana, and Chinese characters
TOKEN = f"[{_IDEOGRAPHS}]|[^\\x00-/:-@\\[-`{{-\xbf\u2000-\u206f\u3000-\u303f\ufeff{_IDEOGRAPHS}]+"
"""A word. Python and Polars disagree about `\\w`, so it is spelt out as "neither space nor punctuation"."""
_TOKEN = re.compile(TOKEN)


def tokenize(text: str) -> list[str]:
    """The lower-case words of a cell. Chinese and Japanese, which have no spaces, give a token for each character.

    Example:
        >>> tokenize("Sunny flat, near 東京!"), tokenize("n/a")
        (['sunny', 'flat', 'near', '東', '京'], [])
    """
    if cells.is_missing(text):
        return []
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).lower())[: limits.MAX_VALUES_PER_CELL]


def read_tokens(column: pl.Series) -> pl.Series:
    """`tokenize` for a column of any type."""
    column = series.as_text(column).fill_null("")
    needs_python = column.str.contains(rf"[^ -~]|^ *{cells.NA_PATTERN} *$")  # not ASCII, or an NA token
    column = series.map_where(needs_python, column, lambda text: " ".join(tokenize(text)), into=column)
    return column.str.to_lowercase().str.extract_all(TOKEN).list.head(limits.MAX_VALUES_PER_CELL)
