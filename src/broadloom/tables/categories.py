"""Learning how a column's categories are spelt."""

import re
from collections import Counter

import polars as pl

from broadloom.tables import cells
from broadloom.tables.names import suggests
from broadloom.tables.schema import Field

MAX_SPELLINGS = 10_000
_MANY_IDS = 200
_INITIALS = set("ynmftu")


def category_field(
    name: str, counts: pl.DataFrame, case_sensitive: bool | None, numeric: bool = False, decimal: str = "."
) -> Field:
    """Decide whether letter case matters, which marks are real values, and each value's usual spelling.

    `counts` has each distinct `value`, null included, with its `count`.
    """
    text = counts["value"]
    if numeric:
        lengths = text.filter(text.str.contains(r"^[0-9]+$")).str.len_bytes()
        padded = lengths.n_unique() == 1 and text.str.contains(r"^0[0-9]").any() and lengths[0] <= 64
        blanks = text.has_nulls() or len(lengths) < len(text)
        return Field(
            name, "category", had_blanks=blanks, numeric=True, decimal=decimal, width=lengths[0] if padded else 0
        )
    counts = counts.drop_nulls() if text.has_nulls() else counts
    if len(counts) > _MANY_IDS:
        marked = counts["value"].str.strip_chars().str.to_lowercase()
        marks = set(marked.filter(marked.is_in(list(cells.MARKS))))
    else:  # for a few values, Python is quicker than three queries
        marks = {value.strip().lower() for value in counts["value"].to_list()} & cells.MARKS
    real = tuple(sorted(marks & cells.DOUBTFUL_MARKS))
    field = Field(name, "category", had_blanks=text.has_nulls() or len(marks) > len(real), real_marks=real)
    if case_sensitive or (case_sensitive is None and len(counts) > _MANY_IDS and _are_ids(counts["value"])):
        return field
    groups: dict[str, Counter[str]] = {}
    commonest = counts.sort("count", "value", descending=[True, False]).head(10 * MAX_SPELLINGS)
    for value, count in commonest.iter_rows():
        if (spelling := field.canonical(value)) is not None:
            groups.setdefault(cells.fold(spelling), Counter())[spelling] += count
    if case_sensitive is None and _case_matters(name, groups):
        return field
    ranked = sorted(groups.values(), key=lambda group: len(group) == 1)[:MAX_SPELLINGS]
    spellings = sorted(min(group, key=lambda s: (-group[s], s.endswith("."), not s.istitle(), s)) for group in ranked)
    return Field(name, "category", had_blanks=field.had_blanks, real_marks=real, spellings=tuple(spellings))


def _are_ids(values: pl.Series) -> bool:
    return 2 * values.str.contains(r"^\s*\S*[0-9]\S*\s*$").sum() > len(values)


def _case_matters(name: str, groups: dict[str, Counter[str]]) -> bool:
    """Whether values that differ only by case are different ids rather than one word typed in two ways."""
    clashes = [group for group in groups.values() if len(group) > 1]
    if not clashes:
        odd = sum(_is_oddly_cased(spelling) and " " not in spelling for group in groups.values() for spelling in group)
        return len(groups) > 20 and 2 * odd > len(groups)
    if suggests(name) == "code" and all(min(group.values()) >= 0.2 * group.total() for group in clashes):
        return True
    votes = 0
    for group in clashes:
        first = next(iter(group))
        is_common = sorted(group.values())[-2] >= 0.2 * group.total()
        is_code = bool(re.fullmatch(r"[\w-]*\d[\w-]*", first)) or (len(first) == 1 and not set(groups) <= _INITIALS)
        n_odd = sum(map(_is_oddly_cased, group))
        votes += " " not in first and (n_odd > 1 or (is_common and (is_code or (n_odd > 0 and len(first) < 5))))
    return 2 * votes >= len(clashes)


def _is_oddly_cased(text: str) -> bool:
    return text not in (text.lower(), text.upper(), text.title(), text.capitalize())
