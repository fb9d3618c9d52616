"""How a column's categories are written: their canonical forms, whether case matters, and which NA tokens are real."""

import re
from collections import Counter
from dataclasses import replace

import polars as pl

from broadloom.tables.inference import thresholds
from broadloom.tables.inference.column_stats import ColumnStats
from broadloom.tables.inference.name_hints import hint_in
from broadloom.tables.parse import cells
from broadloom.tables.schema import MAX_CODE_WIDTH, Field

_Variants = Counter[str]
"""The ways in which one value is written, such as `Paris` and `PARIS`, with the rows that each has."""

_MAX_FOLDED_VALUES = 100_000  # only the commonest values are compared, since that is done in Python
_FEW_VALUES = 200  # up to here, Python is quicker than Polars

_INITIALS = set("ynmftu")  # yes, no, male, female, true, unknown: people type these in either case
_PLAIN_BOOLEANS = ({"false", "true"}, {"no", "yes"})  # these mean the same beside any other word
# Words that one column may mix, when it was filled from several sources. Y beside T is more likely another category.
_MIXED_BOOLEANS = ({"false", "true", "0", "1", "no", "yes", "n", "y"}, {"false", "true", "0", "1", "f", "t"})


def category_field(column: ColumnStats, reason: str, *, keep_times: bool = False) -> Field:
    """The field that reads a column as categories.

    Args:
        column: The column.
        reason: Why it is read so.
        keep_times: Whether durations and times of day stay as they are written, as class labels must.

    Example:
        The commonest variant of each value is its canonical form, unless the variants look like different ids:

        >>> category_field(ColumnStats.of("x", ["Paris", "PARIS", "Paris", "lyon"]), "").canonical_forms
        ('Paris', 'lyon')
        >>> category_field(ColumnStats.of("x", ["aB3x", "Ab3X"]), "").canonical_forms
        ()
    """
    if column.seconds_per_unit and column.holds_numbers and not column.unit and not keep_times:
        return Field(column.name, "category", reason, seconds_per_unit=1.0)
    is_written_time = column.seconds_per_unit and column.raw.dtype != pl.Duration
    if column.mostly_numbers and not (column.unparsable or column.unit or is_written_time):
        return _code_field(column, reason)
    return replace(word_field(column.name, column.counts, column.hint.case_sensitive), reason=reason)


def _code_field(column: ColumnStats, reason: str) -> Field:
    """The field for categories that are numbers."""
    values = column.counts["value"]
    lengths = values.filter(values.str.contains(r"^[0-9]+$")).str.len_bytes()
    is_padded = lengths.n_unique() == 1 and lengths[0] <= MAX_CODE_WIDTH and values.str.contains(r"^0[0-9]").any()
    low, high = column.bounds
    is_flag = not is_padded and column.is_whole and low >= 0 and high == 1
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


def word_field(name: str, counts: pl.DataFrame, case_sensitive: bool | None) -> Field:
    """The field for categories that are words.

    Args:
        name: The column's name.
        counts: Each distinct `value`, null included, with its `count`.
        case_sensitive: What the user said, if anything.
    """
    has_nulls = counts["value"].has_nulls()
    counts = counts.drop_nulls() if has_nulls else counts
    na_tokens = _na_tokens_among(counts["value"])
    real_tokens = na_tokens & cells.AMBIGUOUS_NA_TOKENS  # as a category, it loses nothing even if it is missing
    had_missing = has_nulls or bool(na_tokens - real_tokens)
    case_sensitive_field = Field(name, "category", had_missing=had_missing, real_na_tokens=tuple(sorted(real_tokens)))
    if case_sensitive or (case_sensitive is None and _are_ids(counts["value"])):
        return case_sensitive_field

    by_fold = _variants_by_fold(counts, case_sensitive_field)
    truth = _boolean_forms({fold: variants for fold, variants in by_fold.items() if fold not in real_tokens})
    if truth:
        forms = {_form_in_boolean_column(fold, variants, truth) for fold, variants in by_fold.items()}
        return replace(case_sensitive_field, truth=truth, canonical_forms=tuple(sorted(forms)))
    if case_sensitive is None and _case_matters(name, by_fold):
        return case_sensitive_field
    with_variants_first = sorted(by_fold.values(), key=lambda variants: len(variants) == 1)
    kept = with_variants_first[: thresholds.MAX_CANONICAL_FORMS]
    return replace(case_sensitive_field, canonical_forms=tuple(sorted(map(_canonical_form, kept))))


def _na_tokens_among(values: pl.Series) -> set[str]:
    if len(values) <= _FEW_VALUES:
        return {value.strip().lower() for value in values.to_list()} & cells.NA_TOKENS
    lowered = values.str.strip_chars().str.to_lowercase()
    return set(lowered.filter(lowered.is_in(list(cells.NA_TOKENS))))


def _variants_by_fold(counts: pl.DataFrame, field: Field) -> dict[str, _Variants]:
    """The values that are not missing, gathered by `cells.fold`, commonest first."""
    by_fold: dict[str, _Variants] = {}
    commonest = counts.sort("count", "value", descending=[True, False]).head(_MAX_FOLDED_VALUES)
    for value, count in commonest.iter_rows():
        text = field.canonical(value)
        if text is not None:
            by_fold.setdefault(cells.fold(text), Counter())[text] += count
    return by_fold


def _canonical_form(variants: _Variants) -> str:
    """The commonest variant. A tie goes to one without a final point, and then to one with capital initials."""
    return min(variants, key=lambda text: (-variants[text], text.endswith("."), not text.istitle(), text))


def _boolean_forms(by_fold: dict[str, _Variants]) -> tuple[str, ...]:
    """The canonical forms of false and of true, if a column holds those and at most a few values such as `maybe`."""
    if not by_fold or len(by_fold) > thresholds.MAX_BOOLEAN_VALUES:
        return ()
    booleans = {fold: variants for fold, variants in by_fold.items() if cells.truth_of(fold) is not None}
    if booleans.keys() in _PLAIN_BOOLEANS:
        by_fold = booleans
    if not any(by_fold.keys() <= set(words) for words in (*cells.TRUTH_WORDS, *_MIXED_BOOLEANS)):
        return ()
    falses: _Variants = Counter()
    trues: _Variants = Counter()
    for fold, variants in by_fold.items():
        (trues if cells.truth_of(fold) else falses).update(variants)
    if falses and trues:
        return _canonical_form(falses), _canonical_form(trues)
    # Only one of the two occurs, so the other gets the word that goes with it.
    fold, *others = by_fold
    if others or (fold.isalpha() and len(fold) == 1):  # F alone may be "female"
        return ()
    pair = next(pair for pair in cells.TRUTH_WORDS if fold in pair)
    return tuple(_canonical_form(by_fold[fold]) if word == fold else word for word in pair)


def _form_in_boolean_column(fold: str, variants: _Variants, truth: tuple[str, ...]) -> str:
    is_true = cells.truth_of(fold)
    if is_true is None:
        return _canonical_form(variants)
    false, true = truth
    return true if is_true else false


def _are_ids(values: pl.Series) -> bool:
    """Whether there are many values, and most are one word with a digit."""
    return len(values) > thresholds.MANY_IDS and values.str.contains(r"^\s*\S*[0-9]\S*\s*$").sum() > len(values) / 2


def _case_matters(name: str, by_fold: dict[str, _Variants]) -> bool:
    """Whether values that differ only by case are different ids, rather than one word typed in two ways."""
    clashes = [variants for variants in by_fold.values() if len(variants) > 1]
    if not clashes:  # later rows may still clash, if the values look like random ids
        n_odd = sum(_is_oddly_cased(text) and " " not in text for (text,) in by_fold.values())
        return len(by_fold) > thresholds.MIN_ODDLY_CASED_IDS and n_odd > len(by_fold) / 2
    if hint_in(name) == "code" and all(_is_common(min(variants.values()), variants) for variants in clashes):
        return True
    are_initials = by_fold.keys() <= _INITIALS
    return sum(_are_different_ids(variants, are_initials) for variants in clashes) >= len(clashes) / 2


def _is_common(count: int, variants: _Variants) -> bool:
    """Whether a variant with this count is too common to be a typo."""
    return count >= thresholds.MIN_VARIANT_FRACTION * variants.total()


def _are_different_ids(variants: _Variants, are_initials: bool) -> bool:
    first = next(iter(variants))
    if " " in first:
        return False
    n_odd = sum(map(_is_oddly_cased, variants))
    if n_odd > 1:
        return True
    _, (_, runner_up_count) = variants.most_common(2)
    has_digit = bool(re.fullmatch(r"[\w-]*\d[\w-]*", first))
    is_letter_code = len(first) == 1 and not are_initials
    is_short_id = n_odd > 0 and len(first) <= thresholds.SHORT_ID_LENGTH
    return _is_common(runner_up_count, variants) and (has_digit or is_letter_code or is_short_id)


def _is_oddly_cased(text: str) -> bool:
    return text not in (text.lower(), text.upper(), text.title(), text.capitalize())
