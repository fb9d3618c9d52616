"""Noticing that a whole table follows another convention than training's, as a German or an American export does.

Only an ambiguous cell raises the question, since any other means the same under each convention. The answer comes
from the table and not from the batch at hand, so it is the same however the table is cut up.
"""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from broadloom.errors import BroadloomError, notice
from broadloom.tables.parse import evidence, series
from broadloom.tables.parse.dates import DAY_FIRST, MONTH_FIRST
from broadloom.tables.parse.evidence import Evidence
from broadloom.tables.parse.numbers import OTHER_MARK, read_numbers
from broadloom.tables.schema import Field, FileLayout
from broadloom.tables.table import Table

_MIN_PROOFS_IN_MEMORY = 20
"""More than in a file, which one program wrote: a frame may have been put together from a few unrelated rows."""
_ENOUGH_PROOFS = 1000  # after these, the rest of a table is not searched
_SEARCH_BATCH_BYTES = 1 << 20  # small, so that a search can stop early
_MIN_MIXED_FRACTION = 0.05  # from this fraction of the proofs on, dates in the other order are no typos

_OTHER_ORDER = {DAY_FIRST: MONTH_FIRST, MONTH_FIRST: DAY_FIRST}
# The two conventions for a column of percentages.
_SAME_SCALE = "same"  # as in training
_LARGER_SCALE = "larger"  # a hundred times training's: 12 for 0.12

_Gather = Callable[[pl.Series], Evidence]


class Conventions:
    """Adapts a model's fields to one file or frame: to its decimal mark, date order, epoch unit and percent scale.

    Args:
        table: The file or frame.
        fields: The fields that may be adapted. Their columns also give the evidence.
        training: How the training table was laid out.
    """

    def __init__(self, table: Table, fields: Sequence[Field], training: FileLayout) -> None:
        self._table = table.quiet
        self._fields = fields
        self._separator = table.fragments[0].separator
        self._training = training
        self._min_proofs = evidence.MIN_PROOFS if table.paths else _MIN_PROOFS_IN_MEMORY
        self._unsettled = {field.key for field in fields}
        self._adapted: dict[str, Field] = {}
        self._searches: dict[tuple[_Gather, tuple[str, ...]], dict[str, Evidence]] = {}
        self._lock = threading.Lock()  # columns are cast in several threads

    def adapt(self, field: Field, cells: pl.Series) -> Field:
        """The field by which to read some of a column's raw cells."""
        if field.kind == "date":
            return self._adapt_dates(field, cells)
        if field.key in self._unsettled and _has_ambiguous_numbers(field, cells):
            with self._lock:
                adapted = field if field.declared else self._with_decimal(field, cells)
                self._settle(self._with_percent_scale(adapted) if _has_two_scales(adapted) else adapted)
        return self._adapted.get(field.key, field)

    def _adapt_dates(self, field: Field, cells: pl.Series) -> Field:
        if not _takes_any_date(field):
            return field
        distinct = series.unique(cells)
        if field.key in self._unsettled and evidence.order_evidence(distinct).ambiguous:
            with self._lock:
                self._settle(self._with_order(field, cells))
        field = self._adapted.get(field.key, field)
        if evidence.epoch_counts(distinct).is_empty():
            return field
        with self._lock:
            return self._with_epoch_unit(field)

    def _settle(self, adapted: Field) -> None:
        self._adapted[adapted.key] = adapted
        self._unsettled.remove(adapted.key)

    def _search(self, gather: _Gather, names: Sequence[str]) -> dict[str, Evidence]:
        """The evidence in some columns, by name, from the top of the table until there is enough."""
        names = tuple(dict.fromkeys(names))
        if (gather, names) not in self._searches:
            found = dict.fromkeys(names, Evidence())
            for batch in self._table.batches(names, (), _SEARCH_BATCH_BYTES):
                found = {name: earlier + gather(batch.columns[name]) for name, earlier in found.items()}
                if sum(column.proofs.total() for column in found.values()) >= _ENOUGH_PROOFS:
                    break
            self._searches[gather, names] = found
        return self._searches[gather, names]

    def _search_column(self, gather: _Gather, name: str) -> Evidence:
        return self._search(gather, [name])[name]

    # The decimal mark

    def _with_decimal(self, field: Field, cells: pl.Series) -> Field:
        same_mark_in_training = [
            other.name
            for other in self._fields
            if _has_decimals(other) and other.decimal == field.decimal and not other.declared
        ]
        columns = self._search(evidence.decimal_evidence, same_mark_in_training)
        own = columns[field.name]
        if not own.ambiguous:  # the search ended above these cells
            own = own + evidence.decimal_evidence(cells)
        if not own.ambiguous:
            return field
        ambiguous_mark = "," if "," in own.ambiguous_example else "."
        mark = self._decimal_mark(field, columns | {field.name: own}, ambiguous_mark)
        if mark is None:
            return self._keep_training(field, own, OTHER_MARK[field.decimal])
        adapted = replace(field, decimal=mark, grouping_points=mark == ",")
        if _groups_thousands(adapted, ambiguous_mark) == _groups_thousands(field, ambiguous_mark):
            return field
        return self._follow_table(adapted, own, f"{mark!r} as the decimal mark")

    def _decimal_mark(self, field: Field, columns: dict[str, Evidence], ambiguous_mark: str) -> str | None:
        """The mark that the table uses in a column: by its own cells, the other columns', or the separator."""
        own = columns[field.name]
        mark = (
            own.verdict(self._min_proofs)
            or evidence.consensus(columns.values(), self._min_proofs)
            or self._mark_by_separator(columns)
        )
        if field.whole and mark == ambiguous_mark and own.proofs[ambiguous_mark] < own.ambiguous:
            return None  # training's numbers were whole, so these are thousands, whatever stands beside them
        if mark is not None or self._separator != ";":
            return mark
        if field.decimal == "." and ambiguous_mark == "," and not field.whole:
            raise evidence.unknown_decimal_error(field.name, own, self._table.origin)
        return field.decimal

    def _mark_by_separator(self, columns: dict[str, Evidence]) -> str | None:
        """Semicolons go with decimal commas. So if the separator has changed since training, one proof is enough."""
        changed_separator = "," if self._training.semicolons else ";"
        if self._separator != changed_separator:
            return None
        mark = "," if self._separator == ";" else "."
        other_mark = OTHER_MARK[mark]
        if any(column.proofs[other_mark] for column in columns.values()):
            return None
        were_whole = (columns[field.name] for field in self._fields if field.whole and field.name in columns)
        other_marks_thousands = any(other_mark in column.ambiguous_example for column in were_whole)
        return mark if other_marks_thousands else evidence.consensus(columns.values(), min_proofs=1)

    # Dates

    def _with_epoch_unit(self, field: Field) -> Field:
        """Milliseconds near 1970 are as few as seconds, so counts have the unit that most of their column has."""
        own = self._search_column(evidence.unit_evidence, field.name)
        unit = max(own.proofs, key=lambda unit: own.proofs[unit], default="seconds")
        is_usual = own.proofs[unit] >= max(self._min_proofs, own.non_null / 2)
        if unit == "seconds" or not is_usual or self._table.independent_rows:  # small numbers may be day numbers
            return field
        return replace(field, format=unit)

    def _with_order(self, field: Field, cells: pl.Series) -> Field:
        own = self._search_column(evidence.order_evidence, field.name)
        if not own.ambiguous:  # the search ended above these cells
            own = own + evidence.order_evidence(cells)
        minority = min(own.proofs[DAY_FIRST], own.proofs[MONTH_FIRST])
        is_mixed = minority >= max(self._min_proofs, _MIN_MIXED_FRACTION * own.proofs.total())
        if is_mixed and not self._table.independent_rows:
            raise evidence.mixed_orders_error(field.name, own, self._table.origin)
        # Without an order from training there is nothing to overrule, so less proof will do.
        min_proofs = self._min_proofs if field.order else evidence.MIN_PROOFS
        order = own.verdict(min_proofs) or self._order_of_others(field, min_proofs)
        if not field.order:
            order = order or own.weak_verdict()
            if order is None or self._table.independent_rows:
                raise evidence.unknown_order_error(field.name, own, self._table.origin)
            return replace(field, order=order)
        if order is None or order == field.order:
            return self._keep_training(field, own, _OTHER_ORDER[field.order])
        return self._follow_table(replace(field, order=order), own, f"{order} dates")

    def _order_of_others(self, field: Field, min_proofs: int) -> str | None:
        """The order that is proved by the columns that had this one's order in training."""
        names = [other.name for other in self._fields if _takes_any_date(other) and other.order == field.order]
        return evidence.consensus((self._search_column(evidence.order_evidence, name) for name in names), min_proofs)

    # Percentages

    def _with_percent_scale(self, field: Field) -> Field:
        own = self._search_column(lambda cells: _percent_evidence(cells, field), field.name)
        # Where training had no percent signs the limit is close to its range, so a few cells may just be large.
        may_be_outliers = not field.points_limit and own.proofs[_LARGER_SCALE] < own.ambiguous
        if not own.ambiguous or may_be_outliers or own.verdict(self._min_proofs) != _LARGER_SCALE:
            return self._keep_training(field, own, _LARGER_SCALE)
        adapted = replace(field, percent_limit=0.0, points_limit=None if field.points_limit is None else 0.0)
        return self._follow_table(adapted, own, "numbers that are a hundred times larger")

    # The two outcomes

    def _keep_training(self, field: Field, own: Evidence, other_convention: str) -> Field:
        """Keep training's convention, and say so if some cells follow the other."""
        if own.proofs[other_convention] and own.ambiguous:
            notice(
                f"Column {field.name!r} of {self._table.origin}: {own.proof_examples[other_convention]!r} is not "
                f"written as in training. Cells that could be read in two ways, such as {own.ambiguous_example!r}, "
                "follow training."
            )
        return field

    def _follow_table(self, adapted: Field, own: Evidence, description: str) -> Field:
        """Follow the table's convention, unless each row must mean what it would alone."""
        if self._table.independent_rows:
            raise BroadloomError(
                f"Column {adapted.name!r} of {self._table.origin}: unlike training, many rows have {description}, so "
                f"{own.ambiguous_example!r} could be read in two ways. Write the values as in training."
            )
        return adapted


def _has_decimals(field: Field) -> bool:
    return field.kind == "number" or (field.kind == "category" and field.numeric)


def _takes_any_date(field: Field) -> bool:
    """Whether a field reads dates, and neither the user nor training fixed their format."""
    return field.kind == "date" and not (field.declared or field.format)


def _groups_thousands(field: Field, mark: str) -> bool:
    """Whether a field reads the mark in `1,234` or `1.234` as a thousands separator."""
    if mark == ",":
        return field.decimal == "."
    return field.decimal == "," and field.grouping_points


def _has_ambiguous_numbers(field: Field, cells: pl.Series) -> bool:
    if _has_two_scales(field) and _percent_evidence(cells, field).ambiguous:
        return True
    if cells.dtype != pl.String or field.declared or not _has_decimals(field):
        return False
    return bool(cells.str.contains(evidence.AMBIGUOUS_NUMBER).any())


def _has_two_scales(field: Field) -> bool:
    """Whether only its magnitude tells if a number must be divided by 100."""
    return bool(field.points_limit or field.percent_limit)


def _percent_evidence(cells: pl.Series, field: Field) -> Evidence:
    """The evidence for the scale of percentages.

    A cell that has or lacks the percent sign as in training proves training's scale. Of the others, a large one proves
    the larger scale, and a small one is ambiguous.
    """
    non_null = len(cells) - cells.null_count()
    unlike = _unlike_training(cells, had_percent_signs=bool(field.points_limit))
    if unlike.is_empty():
        return Evidence(non_null, proofs=Counter({_SAME_SCALE: non_null}))
    magnitudes = read_numbers(unlike, replace(field, percent_limit=None, points_limit=None)).abs()
    magnitudes = magnitudes.filter(magnitudes.is_finite() & (magnitudes > 0))
    limit = field.points_limit or field.percent_limit
    large = magnitudes.filter(magnitudes > limit)
    small = magnitudes.filter(magnitudes <= limit)
    n_like_training = non_null - (len(unlike) - unlike.null_count())
    return Evidence(
        non_null,
        ambiguous=len(small),
        proofs=Counter({_LARGER_SCALE: len(large), _SAME_SCALE: n_like_training}),
        proof_examples={_LARGER_SCALE: f"{large[0]:g}"} if len(large) else {},
        ambiguous_example=f"{small[0]:g}" if len(small) else "",
    )


def _unlike_training(cells: pl.Series, had_percent_signs: bool) -> pl.Series:
    """The cells that lack training's percent sign, or have one that training lacked."""
    if cells.dtype != pl.String:
        return cells if had_percent_signs else cells.clear()
    has_sign = cells.str.contains("%", literal=True)
    return cells.filter(~has_sign if had_percent_signs else has_sign)
