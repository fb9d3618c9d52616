"""How a column's categories are spelt: whether letter case matters, which words mean a blank, and the usual forms."""

import re
from collections import Counter
from dataclasses import replace

import polars as pl

from broadloom.tables.inference.name_hints import hint_in
from broadloom.tables.inference.stats import ColumnStats
from broadloom.tables.parse import cells
from broadloom.tables.schema import MAX_CODE_WIDTH, Field

MAX_SPELLINGS = 10_000
_MAX_COUNTED = 10 * MAX_SPELLINGS  # the commonest values, which are grouped in Python
_MANY_VALUES = 200  # beyond this, Polars is quicker than Python, and values with digits are ids
_MIN_ODD_IDS = 20  # with fewer values, odd capitals are more likely to be names such as `iPhone`
_MIN_VARIANT_SHARE = 0.2  # a spelling with less than this share of its word's rows is a slip
_SHORT_ID_LETTERS = 4
_INITIALS = set("ynmftu")  # yes, no, male, female, true, unknown: people type these in either case
_MAX_ANSWERS = 8  # false and true in every mixed form, or with a few other answers
_PLAIN_TRUTH = ({"false", "true"}, {"no", "yes"})  # these mean the same beside any other word
# Words that one column may mix, when it was filled from several sources. Y beside T is more likely another category.
_MIXED_TRUTH = ({"false", "true", "0", "1", "no", "yes", "n", "y"}, {"false", "true", "0", "1", "f", "t"})


def category_field(column: ColumnStats, reason: str, as_written: bool = False) -> Field:
    """The field that reads a column as categories. With `as_written`, times keep their spelling, as labels must."""
    if column.seconds_per_unit and column.is_numbers and not column.unit and not as_written:
        return Field(column.name, "category", reason, seconds_per_unit=1.0)
    is_time = column.seconds_per_unit and column.raw.dtype != pl.Duration
    if column.mostly_numbers and not (column.words or column.unit or is_time):
        return _code_field(column, reason)
    return replace(spelt_field(column.name, column.counts, column.hint.case_sensitive), reason=reason)


def _code_field(column: ColumnStats, reason: str) -> Field:
    values = column.counts["value"]
    lengths = values.filter(values.str.contains(r"^[0-9]+$")).str.len_bytes()
    is_padded = lengths.n_unique() == 1 and lengths[0] <= MAX_CODE_WIDTH and values.str.contains(r"^0[0-9]").any()
    is_flag = not is_padded and column.is_whole and 0 <= column.bounds[0] <= column.bounds[1] == 1
    return Field(
        column.name,
        "category",
        reason,
        had_missing=len(lengths) < len(values),
        numeric=True,
        decimal=column.decimal,
        grouping_points=column.decimal == ",",
        whole=column.is_whole,
        width=lengths[0] if is_padded else 0,
        truth=("0", "1") if is_flag else (),
    )


def spelt_field(name: str, counts: pl.DataFrame, case_sensitive: bool | None) -> Field:
    """The field for categories that are words.

    Args:
        name: The column's name.
        counts: Each distinct `value`, null included, with its `count`.
        case_sensitive: What the user said, if anything.
    """
    has_nulls = counts["value"].has_nulls()
    counts = counts.drop_nulls() if has_nulls else counts
    na_tokens = _na_tokens(counts["value"])
    real = tuple(sorted(na_tokens & cells.AMBIGUOUS_NA_TOKENS))
    field = Field(name, "category", had_missing=has_nulls or len(na_tokens) > len(real), real_marks=real)
    if case_sensitive or (case_sensitive is None and _are_ids(counts["value"])):
        return field
    groups: dict[str, Counter[str]] = {}
    for value, count in counts.sort("count", "value", descending=[True, False]).head(_MAX_COUNTED).iter_rows():
        if (spelling := field.canonical(value)) is not None:
            groups.setdefault(cells.fold(spelling), Counter())[spelling] += count
    truth = _truth({fold: group for fold, group in groups.items() if fold not in real})
    if truth:
        seen = {truth[side] for fold in groups if (side := cells.truth_of(fold)) is not None}
        others = (_usual(group) for fold, group in groups.items() if cells.truth_of(fold) is None)
        return replace(field, truth=truth, spellings=tuple(sorted([*seen, *others])))
    if case_sensitive is None and _case_matters(name, groups):
        return field
    with_variants_first = sorted(groups.values(), key=lambda group: len(group) == 1)
    return replace(field, spellings=tuple(sorted(map(_usual, with_variants_first[:MAX_SPELLINGS]))))


def _na_tokens(values: pl.Series) -> set[str]:
    if len(values) <= _MANY_VALUES:
        return {value.strip().lower() for value in values.to_list()} & cells.NA_TOKENS
    lowered = values.str.strip_chars().str.to_lowercase()
    return set(lowered.filter(lowered.is_in(list(cells.NA_TOKENS))))


def _usual(spellings: Counter[str]) -> str:
    """The commonest spelling. A tie goes to one without a final point, and then to one with capital initials."""
    return min(spellings, key=lambda text: (-spellings[text], text.endswith("."), not text.istitle(), text))


def _truth(groups: dict[str, Counter[str]]) -> tuple[str, ...]:
    """The usual spellings of false and of true, if a column holds those, and at most a few answers such as `maybe`."""
    if not groups or len(groups) > _MAX_ANSWERS:
        return ()
    truths = {fold: group for fold, group in groups.items() if cells.truth_of(fold) is not None}
    if truths.keys() in _PLAIN_TRUTH:
        groups = truths
    if not any(groups.keys() <= set(words) for words in (*cells.TRUTH_WORDS, *_MIXED_TRUTH)):
        return ()
    sides: tuple[Counter[str], Counter[str]] = (Counter(), Counter())
    for fold, group in groups.items():
        sides[bool(cells.truth_of(fold))].update(group)
    if all(sides):
        return _usual(sides[0]), _usual(sides[1])
    fold, *others = groups
    if others or (fold.isalpha() and len(fold) == 1):  # F alone may be "female"
        return ()
    pair = next(pair for pair in cells.TRUTH_WORDS if fold in pair)
    return tuple(_usual(groups[fold]) if word == fold else word for word in pair)


def _are_ids(values: pl.Series) -> bool:
    """Whether there are many values, and most are one word with a digit."""
    return len(values) > _MANY_VALUES and 2 * values.str.contains(r"^\s*\S*[0-9]\S*\s*$").sum() > len(values)


def _case_matters(name: str, groups: dict[str, Counter[str]]) -> bool:
    """Whether values that differ only by case are different ids, rather than one word typed in two ways."""
    clashes = [group for group in groups.values() if len(group) > 1]
    if not clashes:
        odd = sum(_is_oddly_cased(text) and " " not in text for group in groups.values() for text in group)
        return len(groups) > _MIN_ODD_IDS and 2 * odd > len(groups)
    if hint_in(name) == "code" and all(min(each.values()) >= _MIN_VARIANT_SHARE * each.total() for each in clashes):
        return True
    are_initials = groups.keys() <= _INITIALS
    return 2 * sum(_are_different_ids(group, are_initials) for group in clashes) >= len(clashes)


def _are_different_ids(spellings: Counter[str], are_initials: bool) -> bool:
    first = next(iter(spellings))
    if " " in first:
        return False
    odd = sum(map(_is_oddly_cased, spellings))
    if odd > 1:
        return True
    second_is_common = sorted(spellings.values())[-2] >= _MIN_VARIANT_SHARE * spellings.total()
    is_code = bool(re.fullmatch(r"[\w-]*\d[\w-]*", first)) or (len(first) == 1 and not are_initials)
    return second_is_common and (is_code or (odd > 0 and len(first) <= _SHORT_ID_LETTERS))


def _is_oddly_cased(text: str) -> bool:
    return text not in (text.lower(), text.upper(), text.title(), text.capitalize())
