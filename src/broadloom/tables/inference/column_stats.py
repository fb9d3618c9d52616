"""The facts about a column's raw cells that inference goes by. Each is worked out once, and only if it is asked for."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from broadloom.tables.inference import thresholds
from broadloom.tables.inference.name_hints import NameHint, hint_in
from broadloom.tables.io.fragment import Annotation
from broadloom.tables.opening import open_table
from broadloom.tables.parse import cells, evidence, series
from broadloom.tables.parse.dates import parse_date
from broadloom.tables.parse.durations import SECONDS_PER_UNIT, parse_duration
from broadloom.tables.parse.lists import split_lists
from broadloom.tables.parse.numbers import parse_number, read_numbers
from broadloom.tables.request import Hint, Request
from broadloom.tables.schema import Field
from broadloom.tables.table import Table

_SAMPLE_CELLS = 120  # enough to tell a fraction to a tenth, and few enough to look at in Python
_FIRST_LOOK_VALUES = 16  # if none of so many values matches a pattern, the rest of the sample is not tried
_FIRST_LOOK_COMMONEST = 4  # so many of the commonest values are tried in any case

_DATE_LENGTHS = range(6, 61)  # from 4/3/24 to a date in words with its time and zone
_LETTER_CODE = re.compile(r"[A-Za-z]{1,3}-?\d[\w.]*|\d+[A-Za-z]\w*")  # V57, 12B
_KNOWN_UNIT = r"[kmc]?[gm]|km/h|mph|lbs?|ft|ml|m[²³23]|°[CF]?|m?s|h|kWh?|[kMG]B"
_WITH_UNIT = re.compile(rf"[^A-Za-z]*\d(?: (?P<after_space>[^\d\s][^\s]{{0,11}})|(?P<attached>{_KNOWN_UNIT}))")
_JSON_LIST = r'^\[".*"\]$'
_MAY_PROVE_COMMA = r",|\.\d{3}\."
_NA_TOKENS_AS_WRITTEN = [form for token in cells.NA_TOKENS for form in (token, token.upper(), token.title())] + ["NaN"]


class TableStats:
    """The columns of a sample of a table, and the conventions on which they agree.

    Args:
        table: The table.
        request: What the user said, with each column's name as the table has it.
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
        if has_lists and self.request.hint(name).implied_kind is None and raw.str.contains(_JSON_LIST).any():
            raw = split_lists(raw, "|")
        return ColumnStats(name, raw, self)

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark that some columns prove, and none contradicts."""
        written = [column for column in self.columns.values() if column.raw.dtype == pl.String]
        numbers = [column for column in written if column.mostly_numbers]
        if not self.table.layout.semicolons and not any(column.may_prove_comma for column in numbers):
            return None
        return evidence.consensus((column.decimal_evidence for column in numbers), self._min_proofs)

    @cached_property
    def order(self) -> str | None:
        """The order of day and month that some columns prove, and none contradicts."""
        dates = (column for column in self.columns.values() if column.raw.dtype == pl.String and column.mostly_dates)
        return evidence.consensus((column.order_evidence for column in dates), self._min_proofs)

    @property
    def _min_proofs(self) -> int:
        """One cell never speaks for a table, unless the table has only a row or two."""
        rows = max((len(column.raw) for column in self.columns.values()), default=0)
        return 2 if rows > 2 else 1


class ColumnStats:
    """A column's raw cells, with what inference wants to know about them.

    Args:
        name: The column's name.
        raw: Its cells, or a sample of them.
        table_stats: The other columns, which settle what this one leaves open.
    """

    def __init__(self, name: str, raw: pl.Series, table_stats: TableStats) -> None:
        self.name = name
        self.raw = raw
        self.table_stats = table_stats
        self.table = table_stats.table
        self.request = table_stats.request
        self.hint: Hint = self.request.hint(name)
        self.annotation: Annotation | None = self.table.annotations.get(name)
        self.notices: list[str] = []
        """What to tell the user, if the decision that is made on these cells stands."""

    @classmethod
    def of(cls, name: str, values: Iterable[object]) -> "ColumnStats":
        """The only column of a table of these values, for trying out a step of inference."""
        table = open_table({name: list(values)})
        (batch,) = table.batches([name])
        return TableStats(table, Request(), batch.columns).columns[name]

    @property
    def origin(self) -> str:
        """What messages call the table."""
        return self.table.origin

    @property
    def non_null(self) -> int:
        """The number of cells that are not null. NA tokens count among them."""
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
        """The counts of some clean cells that are not missing, evenly spread."""
        column = self.raw.drop_nulls()
        if column.dtype == pl.String and len(column) > _SAMPLE_CELLS:
            spread = _evenly_spread(column, _SAMPLE_CELLS)
            # Where most cells are NA tokens, those go first, or too few others would be drawn.
            is_sparse = _mostly_missing(spread)
            column = column.filter(~column.str.strip_chars().is_in(_NA_TOKENS_AS_WRITTEN)) if is_sparse else spread
        values = _evenly_spread(column, _SAMPLE_CELLS).to_list()
        texts = values if column.dtype == pl.String else map(cells.spell, values)
        counts: Counter[str] = Counter()
        for written, count in Counter(texts).items():
            text = cells.clean(written)
            if text.lower() not in cells.NA_TOKENS:
                counts[text] += count
        return counts

    def larger_sample(self, size: int) -> list[str]:
        """About `size` cells that are not missing, evenly spread."""
        texts = _evenly_spread(self.text.drop_nulls(), size).to_list()
        return [text for text in texts if not cells.is_missing(text)]

    @cached_property
    def _first_look(self) -> list[str]:
        """The commonest values of the sample, and a few of the others."""
        values = [value for value, _ in self.sample.most_common()]
        step = 1 + len(values) // _FIRST_LOOK_VALUES
        return values[:_FIRST_LOOK_COMMONEST] + values[_FIRST_LOOK_COMMONEST::step]

    def fraction(self, matches: Callable[[str], object]) -> float:
        """Roughly what fraction of the values that are not missing match; 0 if a first look finds none that does."""
        if not any(map(matches, self._first_look)):
            return 0.0
        return sum(count for text, count in self.sample.items() if matches(text)) / self.sample.total()

    def mostly(self, matches: Callable[[str], object]) -> bool:
        """Whether at least half of the values that are not missing match."""
        return self.fraction(matches) >= 0.5

    @property
    def mostly_percentages(self) -> bool:
        return self.mostly(lambda text: "%" in text)

    def unparsable_in(self, parsed: pl.Series) -> Counter[str]:
        """The counts of the cells that became null in `parsed`, commonest first."""
        counts: Counter[str] = Counter()
        if parsed.null_count() > self.raw.null_count():
            texts = self.text.filter(parsed.is_null() & self.raw.is_not_null()).alias("text")
            for text, count in texts.value_counts().sort("count", "text", descending=[True, False]).iter_rows():
                counts[cells.clean(text)] += count
        return counts

    def with_unparsable(self, field: Field, unparsable: Counter[str]) -> Field:
        """Record unparsable values without storing any: digests of those that recur, and the fraction of the rest."""
        if not unparsable:
            return field
        recurring = [text for text, count in unparsable.items() if count >= thresholds.MIN_PUBLIC_ROWS]
        recurring = recurring[: thresholds.MAX_UNPARSABLE_DIGESTS]
        n_others = unparsable.total() - sum(unparsable[text] for text in recurring)
        tenths = math.ceil(10 * n_others / self.non_null)
        return replace(
            field, unparsable_digests=tuple(sorted(map(cells.digest, recurring))), unparsable_fraction=tenths / 10
        )

    # As dates

    @cached_property
    def mostly_dates(self) -> bool:
        starts_with_dates = bool(self._first_look) and all(map(is_date, self._first_look))
        return starts_with_dates or self.fraction(is_date) >= thresholds.MIN_DATE_FRACTION

    @cached_property
    def order_evidence(self) -> evidence.Evidence:
        return evidence.order_evidence(self.raw)

    # As numbers

    @cached_property
    def unit(self) -> str:
        """What follows nearly every number, if anything does."""
        if self.raw.dtype != pl.String or self.fraction(_unit_of) <= 0.5:
            return ""
        units = Counter(unit for unit in map(_unit_of, self.sample) if unit)
        ((unit, n_values),) = units.most_common(1)
        is_public = n_values >= thresholds.MIN_PUBLIC_ROWS or re.fullmatch(_KNOWN_UNIT, unit)
        return unit if is_public and n_values >= thresholds.MIN_UNIT_FRACTION * units.total() else ""

    @cached_property
    def seconds_per_unit(self) -> float:
        """What `Field.seconds_per_unit` should be: 0 unless the column holds durations or times of day."""
        if self.raw.dtype != pl.String:
            return 1.0 if self.raw.dtype in (pl.Duration, pl.Time) else 0.0
        if self.unit:
            return SECONDS_PER_UNIT.get(self.unit, 0.0)
        return (
            1.0 if self.fraction(lambda text: parse_duration(text) is not None) >= thresholds.MIN_DATE_FRACTION else 0.0
        )

    @cached_property
    def mostly_numbers(self) -> bool:
        """A quick test on the sample, without which the column is not worth parsing as numbers."""
        if self.seconds_per_unit:
            return True
        if self.raw.dtype != pl.String:
            return self.raw.dtype.is_numeric()
        return (
            self.fraction(lambda text: parse_number(text, unit=self.unit) is not None) >= thresholds.MIN_NUMBER_FRACTION
        )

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
        has_semicolons = self.table.layout.semicolons
        if not (self.may_prove_comma or has_semicolons or self.table_stats.decimal == ","):
            return "."
        own = self.decimal_evidence
        if not own.ambiguous:  # no cell here depends on it, but a later one may
            mark = own.strong_verdict(min_proofs=1) or self.table_stats.decimal
            if mark is None and has_semicolons:
                mark = own.leader
            return mark or "."
        if mark := own.verdict() or self.table_stats.decimal or own.weak_verdict():
            return mark
        commas_are_typos = not own.proofs[","] or own.are_typos(",")
        # Semicolons suggest a decimal comma, but do not prove one.
        if (has_semicolons and not own.proofs["."]) or not commas_are_typos:
            raise evidence.unknown_decimal_error(self.name, own, self.origin)
        return "."

    @cached_property
    def values(self) -> pl.Series:
        """The cells as numbers, before sentinels and percent signs are given their meaning."""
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
        """The numbers that are not missing."""
        values = self.values.to_numpy()
        is_finite = np.isfinite(values)
        return values if is_finite.all() else values[is_finite]

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest number; zeros if there is none."""
        return (float(self.finite.min()), float(self.finite.max())) if len(self.finite) else (0.0, 0.0)

    @cached_property
    def is_whole(self) -> bool:
        """Whether all the numbers are whole."""
        if (self.finite[:_SAMPLE_CELLS] % 1).any():  # spares most columns of floats a full pass
            return False
        return bool((self.finite == np.floor(self.finite)).all())

    @cached_property
    def unparsable(self) -> Counter[str]:
        """The counts of the cells that are neither numbers nor missing, commonest first."""
        return self.unparsable_in(self.values)

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether it is a column of numbers, in which any words are unparsable values and not categories.

        Example:
            Words beside measurements stand for missing ones:

            >>> ColumnStats.of("x", ["1.5", "2.25", "3.75", "unknown", "unknown"]).holds_numbers
            True

            A word that recurs beside a few whole numbers is one more level, and a code makes the numbers codes too:

            >>> ColumnStats.of("x", ["0", "1", "2", "3+"] * 10).holds_numbers
            False
            >>> ColumnStats.of("x", ["250.83", "428", "414", "V57", "E909"]).holds_numbers
            False
        """
        if not self.mostly_numbers:
            return False
        if not self.unparsable:
            return True
        n_numbers = len(self.finite)
        n_unparsable = self.unparsable.total()
        n_codes = sum(count for text, count in self.unparsable.items() if _LETTER_CODE.fullmatch(text))
        if n_codes > max(1, n_numbers // thresholds.NUMBERS_PER_LETTER_CODE):
            return False
        if _are_few_unparsable(n_unparsable, n_numbers):
            return True
        are_measurements = not self.is_whole or len(np.unique(self.finite)) > thresholds.MAX_SCALE_VALUES
        are_placeholders = len(self.unparsable) <= thresholds.MAX_PLACEHOLDER_WORDS
        are_rare = n_unparsable <= n_numbers // thresholds.MEASUREMENTS_PER_UNPARSABLE
        return are_measurements and (are_placeholders or are_rare)


def _are_few_unparsable(n_unparsable: int, n_numbers: int) -> bool:
    if n_unparsable == 1:
        return n_numbers > 1
    allowed_if_short = min(thresholds.FEW_UNPARSABLE, n_numbers // thresholds.NUMBERS_PER_FEW_UNPARSABLE)
    allowed_if_long = n_numbers // thresholds.NUMBERS_PER_UNPARSABLE
    return n_unparsable <= max(allowed_if_short, allowed_if_long)


def is_date(text: str) -> bool:
    """Whether a clean cell is a date under some order of day and month."""
    return len(text) in _DATE_LENGTHS and not text.isalpha() and parse_date(text) is not None


def _evenly_spread(column: pl.Series, size: int) -> pl.Series:
    """At least `size` cells if there are so many, and fewer than twice that."""
    return column.gather_every(max(1, len(column) // size))


def _mostly_missing(texts: pl.Series) -> bool:
    counts = Counter(texts.to_list())
    n_missing = sum(count for text, count in counts.items() if text.strip().lower() in cells.NA_TOKENS)
    return n_missing > len(texts) / 2


def _unit_of(text: str) -> str:
    """The unit after a number, or the empty string. A currency or a percent sign is none."""
    match = _WITH_UNIT.fullmatch(text)
    if match is None or parse_number(text) is not None:
        return ""
    unit = match["after_space"] or match["attached"]
    return unit if parse_number(text, unit=unit) is not None else ""
