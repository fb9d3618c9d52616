"""Whether the cells of a column hold several values, and what joins them."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from broadloom.tables.inference.categories import spelt_field
from broadloom.tables.inference.stats import ColumnStats
from broadloom.tables.parse import series
from broadloom.tables.parse.lists import split_lists
from broadloom.tables.schema import Field

_SEPARATORS = "|;,"  # from the least to the most likely to be part of a value
_BRACKETED = re.compile(r"""\[(['"].*['"]|)\]|\[[\d, ]+\]""")
_MIN_BRACKETED_SHARE = 0.9
_MIN_JOINED_SHARE = 0.1  # most cells of a list column may hold one value
_MAX_ITEM_SPACES = 2  # on average; longer items are phrases
_MAX_PHRASES = 30  # so few phrases are the answers to a multiple-choice question
_ITEMS_PER_CELL = 4  # a bar is rare in prose, so items need not recur much if their number varies


def list_field(column: ColumnStats, reason: str) -> Field:
    """The field that reads a column as lists."""
    separator = column.hint.separator or _any_separator(column) or "|"
    lists = split_lists(column.raw, separator)
    items = series.as_text(series.flatten(lists))
    field = spelt_field(column.name, items.alias("value").value_counts(), column.hint.case_sensitive)
    had_missing = field.had_missing or bool((lists.list.len().fill_null(0) == 0).any())
    return replace(field, kind="list", reason=reason, had_missing=had_missing, separator=separator, truth=())


def _is_bracketed(column: ColumnStats) -> bool:
    return column.share(_BRACKETED.fullmatch) > _MIN_BRACKETED_SHARE


def _any_separator(column: ColumnStats) -> str | None:
    """The separator of a column that is known to hold lists."""
    if column.raw.dtype != pl.String:
        return None
    if _is_bracketed(column):
        return ","
    return next((separator for separator in _SEPARATORS if any(separator in text for text in column.sample)), None)


def find_separator(column: ColumnStats) -> str | None:
    """The separator that cuts a column's cells into items that recur far more than the cells do, if there is one."""
    if column.raw.dtype != pl.String:
        return None
    if _is_bracketed(column):
        return ","
    for separator in _SEPARATORS:
        joined = sum(count for text, count in column.sample.items() if separator in text)
        if joined and joined >= _MIN_JOINED_SHARE * column.sample.total() and _joins_items(column.raw, separator):
            return separator
    return None


def _joins_items(raw: pl.Series, separator: str) -> bool:
    whole = raw.drop_nulls().unique()
    lists = whole.str.split(separator)
    items = series.flatten(lists).str.strip_chars().unique()
    are_phrases = float(np.mean(items.str.count_matches(" ").to_numpy())) > _MAX_ITEM_SPACES
    if are_phrases and len(items) > max(_MAX_PHRASES, len(whole) / 2):
        return False  # sentences that happen to hold the mark, as in `Headline | Publisher`
    lengths_vary = lists.list.len().n_unique() > 1
    if separator == "|" and len(items) <= len(whole) * (_ITEMS_PER_CELL if lengths_vary else 1):
        return True
    # In `Paris, France` each place has its own words. In a list, an item can stand anywhere.
    later = series.flatten(lists.list.slice(1)).str.strip_chars()
    are_interchangeable = 2 * lists.list.first().is_in(later.implode()).sum() > len(whole)
    return are_interchangeable and not are_phrases and len(items) <= len(whole)
