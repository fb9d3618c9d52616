"""Whether the cells of a column hold several values, and what joins them."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from broadloom.tables.inference import thresholds
from broadloom.tables.inference.categories import word_field
from broadloom.tables.inference.column_stats import ColumnStats
from broadloom.tables.parse import series
from broadloom.tables.parse.lists import split_lists
from broadloom.tables.schema import Field

_SEPARATORS = "|;,"  # from the least to the most likely to be part of a value
_BRACKETED = re.compile(r"""\[(['"].*['"]|)\]|\[[\d, ]+\]""")


def list_field(column: ColumnStats, reason: str) -> Field:
    """The field that reads a column as lists."""
    separator = column.hint.separator or _any_separator(column) or "|"
    lists = split_lists(column.raw, separator)
    items = series.as_text(series.flatten(lists))
    field = word_field(column.name, items.alias("value").value_counts(), column.hint.case_sensitive)
    had_missing = field.had_missing or bool((lists.list.len().fill_null(0) == 0).any())
    return replace(field, kind="list", reason=reason, had_missing=had_missing, separator=separator, truth=())


def _is_bracketed(column: ColumnStats) -> bool:
    return column.fraction(_BRACKETED.fullmatch) > thresholds.MIN_BRACKETED_FRACTION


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
        n_joined = sum(count for text, count in column.sample.items() if separator in text)
        is_common = n_joined > 0 and n_joined >= thresholds.MIN_JOINED_FRACTION * column.sample.total()
        if is_common and _joins_items(column.raw, separator):
            return separator
    return None


def _joins_items(raw: pl.Series, separator: str) -> bool:
    """Whether a character that many cells have joins the items of lists, and is not just punctuation."""
    lists = raw.drop_nulls().unique().str.split(separator)
    items = series.flatten(lists).str.strip_chars().unique()
    are_phrases = float(np.mean(items.str.count_matches(" ").to_numpy())) > thresholds.MAX_ITEM_SPACES
    if are_phrases and len(items) > max(thresholds.MAX_PHRASE_ITEMS, len(lists) / 2):
        return False  # sentences that happen to hold the separator, as in `Headline | Publisher`
    if separator == "|":
        lengths_vary = lists.list.len().n_unique() > 1
        items_per_list = thresholds.ITEMS_PER_BAR_LIST if lengths_vary else 1
        if len(items) <= items_per_list * len(lists):
            return True
    # In `Paris, France` each position has its own words. In a list, an item can stand anywhere.
    later_items = series.flatten(lists.list.slice(1)).str.strip_chars()
    are_interchangeable = lists.list.first().is_in(later_items.implode()).sum() > len(lists) / 2
    return are_interchangeable and not are_phrases and len(items) <= len(lists)
