"""The facts about a column's raw cells that inference goes by."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import polars as pl

from broadloom.tables import cells, convert
from broadloom.tables.schema import Hint

_PROBE = 120
_USUAL_MARKS = sorted({spelt for mark in cells.MARKS for spelt in (mark, mark.upper(), mark.title())} | {"NaN"})
_LETTER_DIGIT_CODE = re.compile(r"[A-Za-z]{1,3}-?\d[\w.]*|\d+[A-Za-z]\w*")
_MIN_UNIT_VALUES = 3
_KNOWN_UNIT = r"[kmc]?[gm]|km/h|mph|lbs?|ft|ml|m[²³23]|°[CF]?|m?s|h|kWh?|[kMG]B"
_WITH_UNIT = re.compile(rf"[^A-Za-z]*\d(?: ([^\d\s][^\s]{{0,11}})|({_KNOWN_UNIT}))")


class Column:
    """A column's raw cells, with what inference wants to know about them worked out once."""

    def __init__(self, name: str, raw: pl.Series, hint: Hint, origin: str, beside: Mapping[str, pl.Series]) -> None:
        self.name, self.raw, self.hint, self.origin = name, raw, hint, origin
        self.beside = beside
        """The raw cells of the table's columns, by name."""
        self.decimal = hint.decimal or "."

    @cached_property
    def text(self) -> pl.Series:
        return convert.as_text(self.raw)

    @cached_property
    def counts(self) -> pl.DataFrame:
        """Each distinct `value` of the text, null included, with its `count`."""
        return self.text.alias("value").value_counts()

    @cached_property
    def probe(self) -> Counter[str]:
        """Some filled cells, evenly spread."""
        filled = self.raw.drop_nulls()
        if filled.dtype == pl.String and len(filled) > _PROBE:
            some = filled.gather_every(len(filled) // _PROBE)
            filled = filled.filter(~filled.str.strip_chars().is_in(_USUAL_MARKS)) if _mostly_marks(some) else some
        found: Counter[str] = Counter()
        for value, count in Counter(
            map(cells.spell, filled.gather_every(len(filled) // _PROBE or 1).to_list())
        ).items():
            if not cells.is_mark(value):
                found[cells.clean(value)] += count
        return found

    def spread(self, n: int) -> list[str]:
        """About `n` filled cells as text, evenly spread."""
        filled = self.text.drop_nulls()
        return [text for text in filled.gather_every(len(filled) // n or 1).to_list() if not cells.is_mark(text)]

    def share(self, matches: Callable[[str], object]) -> float:
        """Roughly what share of the filled cells match; 0 if a first look finds none that does."""
        values = [value for value, _ in self.probe.most_common()]
        if not any(map(matches, values[:4] + values[4 :: 1 + len(values) // 16])):
            return 0.0
        return sum(self.probe[value] for value in values if matches(value)) / self.probe.total()

    @cached_property
    def unit(self) -> str:
        """What follows nearly every number, if anything does."""
        if self.raw.dtype != pl.String or self.share(_unit_of) <= 0.5:
            return ""
        units = [unit for unit in map(_unit_of, self.probe) if unit]
        # A model stores the unit, so a word that is no known unit must follow several numbers.
        is_public = len(units) >= _MIN_UNIT_VALUES or re.fullmatch(_KNOWN_UNIT, units[0])
        return units[0] if len(set(units)) == 1 and is_public else ""

    @cached_property
    def mostly_numbers(self) -> bool:
        if self.raw.dtype != pl.String:
            return self.raw.dtype.is_numeric() or self.raw.dtype == pl.Duration
        return self.share(lambda value: cells.number(value, unit=self.unit) is not None) >= 0.4

    @cached_property
    def values(self) -> pl.Series:
        return convert.numbers(self.raw, self.decimal, self.unit)

    @cached_property
    def finite(self) -> np.ndarray:
        values = self.values.to_numpy()
        known = np.isfinite(values)
        return values if known.all() else values[known]

    @cached_property
    def words(self) -> dict[str, int]:
        """The cells that are neither numbers nor blank, commonest first."""
        return self.unread(self.values)

    def unread(self, values: pl.Series) -> dict[str, int]:
        if values.null_count() == self.raw.null_count():
            return {}
        words = self.text.filter(values.is_null() & self.raw.is_not_null()).alias("word")
        found: Counter[str] = Counter()
        for word, count in words.value_counts().sort("count", "word", descending=[True, False]).iter_rows():
            found[cells.clean(word)] += count
        return found

    @cached_property
    def is_numbers(self) -> bool:
        """Whether it holds numbers, and any words among them are strays rather than categories."""
        if not self.mostly_numbers:
            return False
        if not self.words:
            return True
        n_words, n_numbers = sum(self.words.values()), len(self.finite)
        codes = sum(count for word, count in self.words.items() if _LETTER_DIGIT_CODE.fullmatch(word))
        if codes > max(1, n_numbers // 2000):
            return False
        if n_words <= max(min(3, n_numbers // 4), n_numbers // 50) or (n_words == 1 and n_numbers > 1):
            return True
        many_values = len(np.unique(self.finite)) > 20 or (self.finite % 1 != 0).any()
        return bool(many_values and (len(self.words) <= 5 or n_words <= n_numbers // 10))


def _mostly_marks(some: pl.Series) -> bool:
    return 2 * sum(value.strip().lower() in cells.MARKS for value in some.to_list()) > len(some)


def _unit_of(value: str) -> str:
    if (match := _WITH_UNIT.fullmatch(value)) is None or cells.number(value) is not None:
        return ""
    unit = match[1] or match[2]
    return unit if cells.number(value, unit=unit) is not None else ""
