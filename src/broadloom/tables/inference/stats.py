"""The facts about a column's raw cells that inference goes by. Each is worked out once, and only if it is asked for."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from broadloom.tables.inference.name_hints import NameHint, hint_in
from broadloom.tables.io.fragment import Annotation
from broadloom.tables.parse import cells, evidence, series
from broadloom.tables.parse.dates import parse_date
from broadloom.tables.parse.durations import SECONDS_PER_UNIT, parse_duration
from broadloom.tables.parse.lists import split_lists
from broadloom.tables.parse.numbers import parse_number, read_numbers
from broadloom.tables.request import Hint, Request
from broadloom.tables.schema import Field
from broadloom.tables.table import Table

MIN_PUBLIC_ROWS = 3
"""A word in fewer rows may be private, so a schema holds no trace of it."""

_SAMPLE_CELLS = 120  # enough to tell a share to a tenth, and few enough to look at in Python
_FIRST_LOOK = 16  # values; if none of these has a shape, the rest of the sample is not tried
_COMMONEST = 4  # so many of the commonest values are among them in any case
_MAX_USUAL_STRAYS = 50

# A column is worth parsing as numbers if this share of it is; whether the rest are strays is decided afterwards.
_MIN_NUMBER_SHARE = 0.4
_MIN_DATE_SHARE = 0.6
_DATE_LETTERS = range(6, 61)  # from 4/3/24 to a date in words with its time and zone

# Words among numbers are strays, and not categories, if they are few (up to 3 with four numbers for each, or one in
# 50), or if the numbers are measurements and the words are a handful of markers or one cell in ten.
_FEW_STRAYS = 3
_NUMBERS_PER_FEW_STRAYS = 4
_NUMBERS_PER_STRAY = 50
_MAX_SCALE_VALUES = 20  # more distinct numbers than a rating scale has are measurements
_MAX_MARKER_WORDS = 5
_MEASUREMENTS_PER_STRAY = 10
_NUMBERS_PER_CODE = 2000  # a code such as V57 is no slip, so even a rare one makes the numbers codes too
_LETTER_DIGIT_CODE = re.compile(r"[A-Za-z]{1,3}-?\d[\w.]*|\d+[A-Za-z]\w*")

_MIN_UNIT_SHARE = 0.95  # of the values with a unit; the others are slips, and are not read
_KNOWN_UNIT = r"[kmc]?[gm]|km/h|mph|lbs?|ft|ml|m[²³23]|°[CF]?|m?s|h|kWh?|[kMG]B"
_WITH_UNIT = re.compile(rf"[^A-Za-z]*\d(?: ([^\d\s][^\s]{{0,11}})|({_KNOWN_UNIT}))")
_SPELT_LIST = r'^\[".*"\]$'
_MAY_PROVE_COMMA = r",|\.\d{3}\."
_USUAL_NA = sorted({spelt for word in cells.NA_TOKENS for spelt in (word, word.upper(), word.title())} | {"NaN"})


class TableStats:
    """The columns of a sample of a table, and the conventions on which they agree.

    Args:
        table: The table.
        request: What the user said, with the table's own spelling of each name.
        sample: The raw cells of some or all of its rows.
    """

    def __init__(self, table: Table, request: Request, sample: Mapping[str, pl.Series]) -> None:
        self.table = table
        self.request = request
        self.columns = {name: self.column(name, raw) for name, raw in sample.items()}

    def column(self, name: str, raw: pl.Series) -> "ColumnStats":
        """The facts about these cells of one of the table's columns."""
        # Lists among bare values, as a TFRecord has them, arrive as text.
        has_lists = self.table.typed and raw.dtype == pl.String and raw.str.starts_with('["').any()
        if has_lists and self.request.hint(name).implied_kind is None and raw.str.contains(_SPELT_LIST).any():
            raw = split_lists(raw, "|")
        return ColumnStats(name, raw, self)

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark that some columns prove, and none contradicts."""
        written = [column for column in self.columns.values() if column.raw.dtype == pl.String]
        numbers = [column for column in written if column.mostly_numbers]
        if not self.table.layout.semicolons and not any(column.may_prove_comma for column in numbers):
            return None
        return evidence.agreed((column.decimal_evidence for column in numbers), self._min_proofs)

    @cached_property
    def order(self) -> str | None:
        """The order of day and month that some columns prove, and none contradicts."""
        dates = (column for column in self.columns.values() if column.raw.dtype == pl.String and column.mostly_dates)
        return evidence.agreed((column.order_evidence for column in dates), self._min_proofs)

    @property
    def _min_proofs(self) -> int:
        """One cell never speaks for a table, unless the table has only a row or two."""
        rows = max((len(column.raw) for column in self.columns.values()), default=0)
        return 2 if rows > 2 else 1


class ColumnStats:
    """A column's raw cells, with what inference wants to know about them."""

    def __init__(self, name: str, raw: pl.Series, table: TableStats) -> None:
        self.name = name
        self.raw = raw
        self.table = table
        self.hint: Hint = table.request.hint(name)
        self.annotation: Annotation | None = table.table.annotations.get(name)
        self.notices: list[str] = []
        """What to tell the user, if the decision that is made on these cells stands."""

    @property
    def origin(self) -> str:
        return self.table.table.origin

    @property
    def filled(self) -> int:
        """The number of cells that are not null."""
        return len(self.raw) - self.raw.null_count()

    @cached_property
    def name_hint(self) -> NameHint:
        return hint_in(self.name)

    @cached_property
    def text(self) -> pl.Series:
        return series.as_text(self.raw)

    @cached_property
    def counts(self) -> pl.DataFrame:
        """Each distinct `value` of the text, null included, with its `count`."""
        return self.text.alias("value").value_counts()

    @cached_property
    def sample(self) -> Counter[str]:
        """Some clean cells that are not missing, evenly spread."""
        filled = self.raw.drop_nulls()
        if filled.dtype == pl.String and len(filled) > _SAMPLE_CELLS:
            some = filled.gather_every(len(filled) // _SAMPLE_CELLS)
            filled = filled.filter(~filled.str.strip_chars().is_in(_USUAL_NA)) if _mostly_missing(some) else some
        values = filled.gather_every(len(filled) // _SAMPLE_CELLS or 1).to_list()
        found: Counter[str] = Counter()
        for written, count in Counter(values if filled.dtype == pl.String else map(cells.spell, values)).items():
            text = cells.clean(written)
            if text.lower() not in cells.NA_TOKENS:
                found[text] += count
        return found

    def larger_sample(self, size: int) -> list[str]:
        """About `size` cells that are not missing, evenly spread."""
        filled = self.text.drop_nulls()
        return [text for text in filled.gather_every(len(filled) // size or 1).to_list() if not cells.is_missing(text)]

    @cached_property
    def first_look(self) -> list[str]:
        """The commonest values of the sample, and a few of the others."""
        values = [value for value, _ in self.sample.most_common()]
        return values[:_COMMONEST] + values[_COMMONEST :: 1 + len(values) // _FIRST_LOOK]

    def share(self, matches: Callable[[str], object]) -> float:
        """Roughly what share of the filled cells match; 0 if a first look finds none that does."""
        if not any(map(matches, self.first_look)):
            return 0.0
        return sum(count for text, count in self.sample.items() if matches(text)) / self.sample.total()

    def unread(self, values: pl.Series) -> dict[str, int]:
        """The cells for which `values` is null although they are not, commonest first, with their counts."""
        if values.null_count() == self.raw.null_count():
            return {}
        words = self.text.filter(values.is_null() & self.raw.is_not_null()).alias("word")
        found: Counter[str] = Counter()
        for word, count in words.value_counts().sort("count", "word", descending=[True, False]).iter_rows():
            found[cells.clean(word)] += count
        return found

    def with_strays(self, field: Field, strays: dict[str, int]) -> Field:
        """Note the words among numbers or dates without spelling any: digests of the usual, a share of the rest."""
        if not strays:
            return field
        usual = [word for word, count in strays.items() if count >= MIN_PUBLIC_ROWS][:_MAX_USUAL_STRAYS]
        others = sum(strays.values()) - sum(strays[word] for word in usual)
        tenths = math.ceil(10 * others / self.filled)
        return replace(field, stray_digests=tuple(sorted(map(cells.digest, usual))), stray_share=tenths / 10)

    # As dates

    @cached_property
    def mostly_dates(self) -> bool:
        return all(map(is_date, self.first_look or [""])) or self.share(is_date) >= _MIN_DATE_SHARE

    @cached_property
    def order_evidence(self) -> evidence.Evidence:
        return evidence.order_evidence(self.raw)

    # As numbers

    @cached_property
    def unit(self) -> str:
        """What follows nearly every number, if anything does."""
        if self.raw.dtype != pl.String or self.share(_unit_of) <= 0.5:
            return ""
        units = Counter(unit for unit in map(_unit_of, self.sample) if unit)
        ((unit, values),) = units.most_common(1)
        is_public = values >= MIN_PUBLIC_ROWS or re.fullmatch(_KNOWN_UNIT, unit)
        return unit if is_public and values >= _MIN_UNIT_SHARE * units.total() else ""

    @cached_property
    def seconds_per_unit(self) -> float:
        """What `Field.seconds_per_unit` should be: 0 unless the column holds durations or times of day."""
        if self.raw.dtype != pl.String:
            return 1.0 if self.raw.dtype in (pl.Duration, pl.Time) else 0.0
        if self.unit:
            return SECONDS_PER_UNIT.get(self.unit, 0.0)
        return 1.0 if self.share(lambda text: parse_duration(text) is not None) >= _MIN_DATE_SHARE else 0.0

    @cached_property
    def mostly_numbers(self) -> bool:
        if self.seconds_per_unit:
            return True
        if self.raw.dtype != pl.String:
            return self.raw.dtype.is_numeric()
        return self.share(lambda text: parse_number(text, unit=self.unit) is not None) >= _MIN_NUMBER_SHARE

    @cached_property
    def may_prove_comma(self) -> bool:
        """A quick test, without which `decimal_evidence` is not worth gathering."""
        return self.raw.dtype == pl.String and bool(self.raw.str.contains(_MAY_PROVE_COMMA).any())

    @cached_property
    def decimal_evidence(self) -> evidence.Evidence:
        return evidence.decimal_evidence(self.raw)

    @cached_property
    def decimal(self) -> str:
        """The decimal mark: by the column's own cells, or else the other columns', or else the separator."""
        if self.hint.decimal or self.raw.dtype != pl.String or not self.mostly_numbers:
            return self.hint.decimal or "."
        has_semicolons = self.table.table.layout.semicolons
        if not (self.may_prove_comma or has_semicolons or self.table.decimal == ","):
            return "."
        own = self.decimal_evidence
        if not own.ambiguous:  # no cell here depends on it, but a later one may
            shown = own.testimony(1) or self.table.decimal
            return shown or (own.leader if has_semicolons else None) or "."
        if mark := own.verdict() or self.table.decimal or own.weak_verdict():
            return mark
        commas_are_slips = not own.proofs[","] or own.are_slips(",")
        # Semicolons suggest a decimal comma, but do not prove one.
        if (has_semicolons and not own.proofs["."]) or not commas_are_slips:
            raise evidence.unknown_decimal(self.name, own, self.origin)
        return "."

    @cached_property
    def values(self) -> pl.Series:
        """The cells as numbers, before markers and percent signs are given their meaning."""
        field = Field(
            self.name,
            "number",
            decimal=self.decimal,
            grouping_points=True,
            unit=self.unit,
            seconds_per_unit=self.seconds_per_unit,
        )
        return read_numbers(self.raw, field)

    @cached_property
    def finite(self) -> np.ndarray:
        values = self.values.to_numpy()
        known = np.isfinite(values)
        return values if known.all() else values[known]

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest number; zeros if there is none."""
        return (float(self.finite.min()), float(self.finite.max())) if len(self.finite) else (0.0, 0.0)

    @cached_property
    def is_whole(self) -> bool:
        """Whether all the numbers are whole."""
        return not (self.finite[:_SAMPLE_CELLS] % 1).any() and bool((self.finite == np.floor(self.finite)).all())

    @cached_property
    def words(self) -> dict[str, int]:
        """The cells that are neither numbers nor blank, commonest first."""
        return self.unread(self.values)

    @cached_property
    def is_numbers(self) -> bool:
        """Whether it holds numbers, and any words among them are strays rather than categories."""
        if not self.mostly_numbers:
            return False
        if not self.words:
            return True
        strays, numbers = sum(self.words.values()), len(self.finite)
        codes = sum(count for word, count in self.words.items() if _LETTER_DIGIT_CODE.fullmatch(word))
        if codes > max(1, numbers // _NUMBERS_PER_CODE):
            return False
        few = max(min(_FEW_STRAYS, numbers // _NUMBERS_PER_FEW_STRAYS), numbers // _NUMBERS_PER_STRAY)
        if strays <= few or (strays == 1 and numbers > 1):
            return True
        are_measurements = not self.is_whole or len(np.unique(self.finite)) > _MAX_SCALE_VALUES
        are_markers = len(self.words) <= _MAX_MARKER_WORDS
        return are_measurements and (are_markers or strays <= numbers // _MEASUREMENTS_PER_STRAY)


def is_date(text: str) -> bool:
    """Whether a clean cell is a date under some order of day and month."""
    return len(text) in _DATE_LETTERS and not text.isalpha() and parse_date(text) is not None


def _mostly_missing(some: pl.Series) -> bool:
    counts = Counter(some.to_list())
    return 2 * sum(count for text, count in counts.items() if text.strip().lower() in cells.NA_TOKENS) > len(some)


def _unit_of(text: str) -> str:
    match = _WITH_UNIT.fullmatch(text)
    if match is None or parse_number(text) is not None:
        return ""
    unit = match[1] or match[2]
    return unit if parse_number(text, unit=unit) is not None else ""
