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
from broadloom.tables.parse import evidence as proofs
from broadloom.tables.parse import series
from broadloom.tables.parse.dates import DAY_FIRST, MONTH_FIRST
from broadloom.tables.parse.evidence import Evidence
from broadloom.tables.parse.numbers import read_numbers
from broadloom.tables.schema import Field, Layout
from broadloom.tables.table import Table

# One program wrote a whole file, whereas a frame in memory may have been put together from a few unrelated rows.
_MIN_PROOFS_IN_MEMORY = 20
_ENOUGH_PROOFS = 1000  # after these, the rest of a table is not searched
_SEARCH_BYTES = 1 << 20
_MIN_MIXED_SHARE = 0.05  # from this share of the proofs on, dates in the other order are no slips
_OTHER = {".": ",", ",": ".", DAY_FIRST: MONTH_FIRST, MONTH_FIRST: DAY_FIRST}
_LARGER, _SAME = "larger", "same"  # the scale of a column of percentages, beside training's


class Conventions:
    """Adapts a model's fields to one file or frame.

    Args:
        table: The file or frame.
        fields: The fields that may be adapted. Their columns also give the evidence.
        training: How the training table was laid out.
    """

    def __init__(self, table: Table, fields: Sequence[Field], training: Layout) -> None:
        self._table = table.quiet
        self._fields = fields
        self._separator = table.parts[0].separator
        self._training = training
        self._min_proofs = proofs.MIN_PROOFS if table.paths else _MIN_PROOFS_IN_MEMORY
        self._unsettled = {field.key for field in fields}
        self._adapted: dict[str, Field] = {}
        self._evidence: dict[tuple[Callable[..., Evidence], tuple[str, ...]], dict[str, Evidence]] = {}
        self._lock = threading.Lock()  # columns are cast in several threads

    def adapt(self, field: Field, cells: pl.Series) -> Field:
        """The field to read some of a column's raw cells with."""
        if field.key in self._unsettled and _has_ambiguous(field, cells):
            with self._lock:
                self._adapted[field.key] = self._adapted_field(field, cells)
                self._unsettled.remove(field.key)
        field = self._adapted.get(field.key, field)
        if _has_order(field) and not proofs.epoch_counts(series.unique(cells)).is_empty():
            with self._lock:
                return self._with_unit(field)
        return field

    def _adapted_field(self, field: Field, cells: pl.Series) -> Field:
        if field.kind == "date":
            return self._with_order(field, cells)
        if not field.declared:
            field = self._with_decimal(field, cells)
        return self._with_percent_scale(field) if _has_two_scales(field) else field

    def _search(self, count: Callable[[pl.Series], Evidence], names: Sequence[str]) -> dict[str, Evidence]:
        """The evidence in some columns, from the top of the table until there is enough."""
        names = tuple(dict.fromkeys(names))
        if (count, names) not in self._evidence:
            found = dict.fromkeys(names, Evidence())
            for batch in self._table.batches(names, (), _SEARCH_BYTES):
                found = {name: earlier + count(batch.columns[name]) for name, earlier in found.items()}
                if sum(each.proofs.total() for each in found.values()) >= _ENOUGH_PROOFS:
                    break
            self._evidence[count, names] = found
        return self._evidence[count, names]

    def _with_decimal(self, field: Field, cells: pl.Series) -> Field:
        alike = [f.name for f in self._fields if _has_decimals(f) and f.decimal == field.decimal and not f.declared]
        columns = self._search(proofs.decimal_evidence, alike)
        own = columns[field.name]
        if not own.ambiguous:  # the search ended above these cells
            own = own + proofs.decimal_evidence(cells)
        if not own.ambiguous:
            return field
        written = "," if "," in own.examples[""] else "."  # the mark in the ambiguous cells
        mark = self._decimal_mark(field, columns | {field.name: own}, written)
        if mark is None:
            return self._as_in_training(field, own, _OTHER[field.decimal])
        adapted = replace(field, decimal=mark, grouping_points=mark == ",")
        if _groups_thousands(adapted, written) == _groups_thousands(field, written):
            return field
        return self._otherwise(adapted, own, f"{mark!r} as the decimal mark")

    def _decimal_mark(self, field: Field, columns: dict[str, Evidence], written: str) -> str | None:
        """The mark that the table uses in a column: by its own cells, the other columns', or the separator."""
        own = columns[field.name]
        mark = own.verdict(self._min_proofs) or proofs.agreed(columns.values(), self._min_proofs)
        mark = mark or self._mark_by_separator(columns)
        if field.whole and mark == written and own.proofs[written] < own.ambiguous:
            return None  # training's numbers were whole, so these are thousands, whatever stands beside them
        if mark is not None or self._separator != ";":
            return mark
        if field.decimal == "." and written == "," and not field.whole:
            raise proofs.unknown_decimal(field.name, own, self._table.origin)
        return field.decimal

    def _mark_by_separator(self, columns: dict[str, Evidence]) -> str | None:
        """Semicolons part the cells where the comma marks decimals, so after a change of separator one proof does."""
        if self._separator != ("," if self._training.semicolons else ";"):
            return None
        mark = "," if self._separator == ";" else "."
        other = _OTHER[mark]
        if any(column.proofs[other] for column in columns.values()):
            return None
        whole = (columns[field.name] for field in self._fields if field.whole and field.name in columns)
        would_be_fractions = any(other in column.examples.get("", "") for column in whole)
        return mark if would_be_fractions else proofs.agreed(columns.values(), 1)

    def _with_unit(self, field: Field) -> Field:
        """Milliseconds near 1970 are as few as seconds, so counts have the unit that most of their column has."""
        own = self._search(proofs.unit_evidence, [field.name])[field.name]
        unit = max(own.proofs, key=own.proofs.__getitem__, default="seconds")
        is_usual = own.proofs[unit] >= max(self._min_proofs, own.filled / 2)
        if unit == "seconds" or not is_usual or self._table.independent_rows:  # small numbers may be day numbers
            return field
        return replace(field, format=unit)

    def _with_order(self, field: Field, cells: pl.Series) -> Field:
        own = self._search(proofs.order_evidence, [field.name])[field.name]
        if not own.ambiguous:  # the search ended above these cells
            own = own + proofs.order_evidence(cells)
        fewer = min(own.proofs[DAY_FIRST], own.proofs[MONTH_FIRST])
        is_mixed = fewer >= max(self._min_proofs, _MIN_MIXED_SHARE * own.proofs.total())
        if is_mixed and not self._table.independent_rows:
            raise proofs.mixed_orders(field.name, own, self._table.origin)
        # Without an order from training there is nothing to overrule, so less proof will do.
        min_proofs = self._min_proofs if field.order else proofs.MIN_PROOFS
        order = own.verdict(min_proofs) or self._order_of_others(field, min_proofs)
        if not field.order:
            order = order or own.weak_verdict()
            if order is None or self._table.independent_rows:
                raise proofs.unknown_order(field.name, own, self._table.origin)
            return replace(field, order=order)
        if order is None or order == field.order:
            return self._as_in_training(field, own, _OTHER[field.order])
        return self._otherwise(replace(field, order=order), own, f"{order} dates")

    def _order_of_others(self, field: Field, min_proofs: int) -> str | None:
        """The order that the columns prove which had this one's order in training."""
        alike = [f.name for f in self._fields if _has_order(f) and f.order == field.order]
        return proofs.agreed((self._search(proofs.order_evidence, [name])[name] for name in alike), min_proofs)

    def _with_percent_scale(self, field: Field) -> Field:
        own = self._search(lambda cells: _percent_evidence(cells, field), [field.name])[field.name]
        # Where training had no percent signs the limit is close to its range, so a few cells may just be large.
        is_doubtful = not field.points_limit and own.proofs[_LARGER] < own.ambiguous
        if not own.ambiguous or is_doubtful or own.verdict(self._min_proofs) != _LARGER:
            return self._as_in_training(field, own, _LARGER)
        adapted = replace(field, percent_limit=0.0, points_limit=None if field.points_limit is None else 0.0)
        return self._otherwise(adapted, own, "numbers that are a hundred times larger")

    def _as_in_training(self, field: Field, own: Evidence, other: str) -> Field:
        """Keep training's convention, and say so if some cells follow the `other`."""
        if own.proofs[other] and own.ambiguous:
            notice(
                f"Column {field.name!r} of {self._table.origin}: {own.examples[other]!r} is not written as in "
                f"training. Cells that could be read in two ways, such as {own.examples['']!r}, follow training."
            )
        return field

    def _otherwise(self, adapted: Field, own: Evidence, convention: str) -> Field:
        """Follow the table's convention, unless each row must mean what it would alone."""
        if self._table.independent_rows:
            raise BroadloomError(
                f"Column {adapted.name!r} of {self._table.origin}: unlike training, many rows have {convention}, so "
                f"{own.examples['']!r} could be read in two ways. Write the values as in training."
            )
        return adapted


def _has_decimals(field: Field) -> bool:
    return field.kind == "number" or (field.kind == "category" and field.numeric)


def _has_order(field: Field) -> bool:
    return field.kind == "date" and not (field.declared or field.format)


def _groups_thousands(field: Field, mark: str) -> bool:
    """Whether a field reads the mark in `1,234` or `1.234` as grouping thousands."""
    return field.decimal == "." if mark == "," else field.decimal == "," and field.grouping_points


def _has_ambiguous(field: Field, cells: pl.Series) -> bool:
    if field.kind == "date":
        return _has_order(field) and proofs.order_evidence(series.unique(cells)).ambiguous > 0
    if _has_two_scales(field) and _percent_evidence(cells, field).ambiguous:
        return True
    if cells.dtype != pl.String or field.declared or not _has_decimals(field):
        return False
    return bool(cells.str.contains(proofs.AMBIGUOUS_NUMBER).any())


def _has_two_scales(field: Field) -> bool:
    """Whether only its size tells if a number must be divided by 100."""
    return bool(field.points_limit or field.percent_limit)


def _percent_evidence(cells: pl.Series, field: Field) -> Evidence:
    """Of the cells that lack training's percent sign, or have one that training lacked, a small one is ambiguous."""
    limit = field.points_limit or field.percent_limit
    if cells.dtype == pl.String:
        has_sign = cells.str.contains("%", literal=True)
        unlike = cells.filter(~has_sign if field.points_limit else has_sign)
    else:
        unlike = cells if field.points_limit else cells.clear()
    filled = len(cells) - cells.null_count()
    if unlike.is_empty():
        return Evidence(filled, proofs=Counter({_SAME: filled}))
    sizes = read_numbers(unlike, replace(field, percent_limit=None, points_limit=None)).abs()
    sizes = sizes.filter(sizes.is_finite() & (sizes > 0))
    found = {_LARGER: sizes.filter(sizes > limit), "": sizes.filter(sizes <= limit)}
    examples = {scale: f"{values[0]:g}" for scale, values in found.items() if len(values)}
    counts = +Counter({_LARGER: len(found[_LARGER]), _SAME: filled - (len(unlike) - unlike.null_count())})
    return Evidence(filled, len(found[""]), counts, examples)
