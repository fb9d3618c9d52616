"""What the cells of a column show about its convention: the decimal mark, the order of day and month, or a unit.

`2,5` proves a decimal comma, and `84,300` is ambiguous. Training settles a convention from such evidence, and
prediction asks it whether a whole file follows another. In both, a few unusual cells decide nothing.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from broadloom.errors import BroadloomError
from broadloom.tables.parse.dates import COMPACT_DATE, DAY_FIRST, MONTH_FIRST, epoch_unit
from broadloom.tables.parse.numbers import OTHER_MARK

MIN_PROOFS = 3
"""One or two cells can be typos."""
_MIN_PROOF_FRACTION = 0.05
"""Numbers with three decimals are ambiguous, but a tenth of them lose a final zero, and so prove their decimal mark.
Half of that fraction is asked for."""
_MIN_LEAD = 5  # the proofs of one convention must outnumber those of the other by this factor
_AMBIGUOUS_PER_PROOF = 3  # in a tiny column, each proof may settle this many ambiguous cells
_MAX_TYPO_FRACTION = 0.001  # in a long column, this fraction of the cells can be typos

# By decimal mark, the numbers that only this mark explains.
_PROVES_DECIMAL = {
    mark: "|".join(
        (
            rf"[{mark}](?:\d{{1,2}}|\d{{4,}})(?:$|[^\d.,][^.,]*$)",  # not three digits after it
            rf"[{mark}]\d+[eE][+-]?\d",  # an exponent
            rf"(?:^|[^\d.,])0?[{mark}]\d",  # nothing or a zero before it
            rf"\d{{4}}[{mark}]\d",  # too many digits before it
            rf"\d[{group}\s']\d{{3}}[{mark}]\d",  # thousands before it
            rf"\d[{group}]\d{{3}}[{group}]\d{{3}}",  # the other mark twice
        )
    )
    for mark, group in OTHER_MARK.items()
}
_NUMBER_WITH_MARK = r"^\s*(?:[A-Za-z]{1,3} ?)?[^A-Za-z]*[.,]\d"
AMBIGUOUS_NUMBER = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}(?:$|[^\d.,eE]|[eE][A-Za-z])"
"""A number that is a thousand times more under one decimal mark than under the other."""
# The two leading numbers of a date that ends in its year.
_DAY_AND_MONTH = r"^\W*(?:[A-Za-z]+,? )?(?P<first>[0-9][0-9]?)[-/.](?P<other>[0-9][0-9]?)[-/.][0-9][0-9]"


@dataclass
class Evidence:
    """Counts of the cells of a column that prove each convention, and of those that depend on it.

    Example:
        >>> found = decimal_evidence(pl.Series(["2,5", "0,75", "13,1", "84,300", "7"]))
        >>> found.proofs, found.ambiguous, found.verdict()
        (Counter({',': 3}), 1, ',')
    """

    non_null: int = 0
    ambiguous: int = 0
    """The cells whose meaning depends on the convention."""
    proofs: Counter[str] = field(default_factory=Counter)
    """For each convention, the cells that no other explains."""
    proof_examples: dict[str, str] = field(default_factory=dict)
    ambiguous_example: str = ""

    @classmethod
    def of(cls, column: pl.Series, proofs: dict[str, pl.Series], ambiguous: pl.Series) -> "Evidence":
        """The evidence in a column, from those of its cells that prove each convention and those that are ambiguous."""
        proofs = {convention: cells for convention, cells in proofs.items() if len(cells)}
        return cls(
            non_null=len(column) - column.null_count(),
            ambiguous=len(ambiguous),
            proofs=Counter({convention: len(cells) for convention, cells in proofs.items()}),
            proof_examples={convention: cells[0] for convention, cells in proofs.items()},
            ambiguous_example=ambiguous[0] if len(ambiguous) else "",
        )

    def __add__(self, later: "Evidence") -> "Evidence":
        return Evidence(
            non_null=self.non_null + later.non_null,
            ambiguous=self.ambiguous + later.ambiguous,
            proofs=self.proofs + later.proofs,
            proof_examples=later.proof_examples | self.proof_examples,
            ambiguous_example=self.ambiguous_example or later.ambiguous_example,
        )

    @property
    def leader(self) -> str | None:
        """The convention that has nearly all the proofs, however few they are."""
        for convention, count in self.proofs.items():
            if count and count >= _MIN_LEAD * (self.proofs.total() - count):
                return convention
        return None

    def verdict(self, min_proofs: int = MIN_PROOFS) -> str | None:
        """The convention that the column as a whole follows, if enough cells prove one."""
        leader = self.leader
        needed = max(min_proofs, _MIN_PROOF_FRACTION * self.ambiguous)
        return leader if leader and self.proofs[leader] >= needed else None

    def weak_verdict(self) -> str | None:
        """The convention of a column that has too few cells for a `verdict`."""
        leader = self.leader
        return leader if leader and _AMBIGUOUS_PER_PROOF * self.proofs[leader] >= self.ambiguous else None

    def strong_verdict(self, min_proofs: int) -> str | None:
        """A `verdict` that is sure enough to hold for other columns: it must show in a fair part of all the cells."""
        verdict = self.verdict(min_proofs)
        return verdict if verdict and self.proofs[verdict] >= _MIN_PROOF_FRACTION * self.non_null else None

    def are_typos(self, convention: str) -> bool:
        """Whether the cells that prove a convention are so few that they are mistakes."""
        count = self.proofs[convention]
        others = self.ambiguous + self.proofs.total() - count
        is_rare = count < MIN_PROOFS or count <= _MAX_TYPO_FRACTION * self.non_null
        return is_rare and _MIN_LEAD * count <= others


def consensus(columns: Iterable[Evidence], min_proofs: int) -> str | None:
    """The convention that is the strong verdict of some columns, if no column has another."""
    conventions = {column.strong_verdict(min_proofs) for column in columns} - {None}
    return conventions.pop() if len(conventions) == 1 else None


def proves_decimal(text: str, mark: str) -> bool:
    """Whether only this decimal mark explains a number."""
    return bool(re.search(_PROVES_DECIMAL[mark], text))


def possible_orders(text: str) -> set[str]:
    """The orders of day and month that explain a date; none if it is written in a way that needs no order."""
    match = re.match(_DAY_AND_MONTH, text)
    if match is None or int(match["first"]) == int(match["other"]):
        return set()
    month_by_order = {DAY_FIRST: int(match["other"]), MONTH_FIRST: int(match["first"])}
    return {order for order, month in month_by_order.items() if month <= 12}


def decimal_evidence(column: pl.Series) -> Evidence:
    """The evidence for "." and for "," as the decimal mark."""
    if column.dtype != pl.String:
        return Evidence()
    numbers = column.filter(column.str.contains(_NUMBER_WITH_MARK))
    proofs = {mark: numbers.filter(numbers.str.contains(pattern)) for mark, pattern in _PROVES_DECIMAL.items()}
    return Evidence.of(column, proofs, ambiguous=numbers.filter(numbers.str.contains(AMBIGUOUS_NUMBER)))


def order_evidence(column: pl.Series) -> Evidence:
    """The evidence for `DAY_FIRST` and for `MONTH_FIRST`."""
    if column.dtype != pl.String:
        return Evidence()
    dates = column.filter(column.str.contains(_DAY_AND_MONTH))
    if dates.is_empty():
        return Evidence(non_null=len(column) - column.null_count())
    first, other = (part.cast(pl.Int8) for part in dates.str.extract_groups(_DAY_AND_MONTH).struct.unnest())
    fits_day_first = first.is_between(1, 31) & other.is_between(1, 12)
    fits_month_first = first.is_between(1, 12) & other.is_between(1, 31)
    proofs = {
        DAY_FIRST: dates.filter(fits_day_first & ~fits_month_first),
        MONTH_FIRST: dates.filter(fits_month_first & ~fits_day_first),
    }
    return Evidence.of(column, proofs, ambiguous=dates.filter(fits_day_first & fits_month_first & (first != other)))


def epoch_counts(column: pl.Series) -> pl.Series:
    """The numbers among a column's cells that could be counts since 1970."""
    if column.dtype != pl.String:
        column = column.cast(pl.String) if column.dtype.is_numeric() else pl.Series(dtype=pl.String)
    numbers = column.filter(column.cast(pl.Float64, strict=False).is_not_null())  # most columns of dates have none
    return numbers.filter(~numbers.str.contains(COMPACT_DATE.pattern)).cast(pl.Float64).drop_nans()


def unit_evidence(column: pl.Series) -> Evidence:
    """The evidence for each unit of counts since 1970: how many of the cells it is the likeliest for."""
    units = Counter(filter(None, map(epoch_unit, epoch_counts(column))))
    return Evidence(non_null=len(column) - column.null_count(), proofs=units)


def unknown_decimal_error(name: str, evidence: Evidence, origin: str) -> BroadloomError:
    example = evidence.ambiguous_example
    mark = "comma" if "," in example else "point"
    return BroadloomError(
        f"Column {name!r} of {origin}: nothing settles whether the {mark} in {example!r} marks decimals or thousands. "
        f'Write numbers like 1234.5, or train with decimal = "," or "." under {_spec_table(name)} in the spec.'
    )


def unknown_order_error(name: str, evidence: Evidence, origin: str) -> BroadloomError:
    return BroadloomError(
        f"Column {name!r} of {origin}: nothing settles whether {evidence.ambiguous_example!r} has the day or the month "
        f'first. Write dates as 2024-12-31, or train with format = "day-first" or "month-first" under '
        f"{_spec_table(name)} in the spec."
    )


def mixed_orders_error(name: str, evidence: Evidence, origin: str) -> BroadloomError:
    examples = evidence.proof_examples
    return BroadloomError(
        f"Column {name!r} of {origin} has dates with the day first ({examples[DAY_FIRST]!r}) and with the "
        f"month first ({examples[MONTH_FIRST]!r}). Write them one way, best as 2024-12-31."
    )


def _spec_table(name: str) -> str:
    return f"[columns.{name}]" if re.fullmatch(r"[A-Za-z0-9_-]+", name) else f'[columns."{name}"]'
