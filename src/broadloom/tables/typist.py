"""Typing batches by their fields, with what only a whole file can settle, and telling the user what was odd."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError, notice
from broadloom.tables import cells, convert, dates
from broadloom.tables.parts import Batch
from broadloom.tables.schema import Field

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(function: Callable[[T], R], items: Sequence[T], rows: int) -> list[R]:
    """Map over columns, on every core if they are long enough to repay it. Polars releases the GIL."""
    if rows < 5000 or len(items) < 2 or pl.thread_pool_size() == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(function, items))


def proven_decimal(column: pl.Series) -> str | None:
    """The decimal mark that a column's own values prove, if they do."""
    if column.dtype != pl.String:
        return None
    column = column.filter(column.str.contains(r"^[^A-Za-z]*[.,]\d"))
    points, commas = (column.str.contains(cells.PROVES_DECIMAL[mark]).sum() for mark in ".,")
    return None if not points and not commas else "." if points >= commas else ","


def proven_decimals(columns: Mapping[str, pl.Series]) -> dict[str, str]:
    """The decimal mark of each column of numbers: its own, or else the one that the other columns agree on."""
    own = {name: proven_decimal(column) for name, column in columns.items()}
    marks = {mark for mark in own.values() if mark}
    shared = marks.pop() if len(marks) == 1 else None
    return {name: mark for name in own if (mark := own[name] or shared)}


def has_commas(column: pl.Series) -> bool:
    return column.dtype == pl.String and bool(column.str.contains(",", literal=True).any())


def proven_order(name: str, columns: Iterable[pl.Series], origin: str) -> tuple[str, str | None]:
    """The order of day and month that a column proves, if any, and a value that depends on it, if any."""
    found: dict[str, str] = {}
    for column in columns:
        if column.dtype == pl.String:
            column = column.filter(column.str.contains(dates.DAY_AND_MONTH))
            distinct = column.filter(column.str.slice(0, 16).is_first_distinct())
            found = dates.orders(distinct.to_list()) | found
    if dates.DAY_FIRST in found and dates.MONTH_FIRST in found:
        raise BroadloomError(
            f"Column {name!r} of {origin} has dates with the day first ({found[dates.DAY_FIRST]!r}) and with the "
            f"month first ({found[dates.MONTH_FIRST]!r}). Write them one way, best as 2024-12-31."
        )
    return next((order for order in found if order), ""), found.get("")


def agreed_order(columns: Mapping[str, Iterable[pl.Series]], origin: str) -> str:
    """The order that some of these date columns prove and none contradicts, if there is one."""
    orders = {proven_order(name, pieces, origin)[0] for name, pieces in columns.items()} - {""}
    return orders.pop() if len(orders) == 1 else ""


def unsettled_order(name: str, example: str, origin: str) -> BroadloomError:
    return BroadloomError(
        f"Column {name!r} of {origin}: nothing shows whether {example!r} has the day or the month first. Write dates "
        f'as 2024-12-31, or train with format = "day-first" or "month-first" under [columns.{_key(name)}] in the spec.'
    )


def unsettled_decimal(name: str, example: str, origin: str) -> BroadloomError:
    return BroadloomError(
        f"Column {name!r} of {origin}: nothing shows whether the comma in {example!r} marks decimals or thousands. "
        f'Write numbers without commas, or train with decimal = "," or "." under [columns.{_key(name)}] in the spec.'
    )


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else f'"{name}"'


def doubtful_comma(column: pl.Series) -> str | None:
    """A value such as `1,234`, which is a thousand times more under one reading than under the other."""
    if not has_commas(column):
        return None
    found = column.filter(column.str.contains(r"^\D*[1-9]\d{0,2},\d{3}\D*$"))
    return found[0] if len(found) else None


@dataclass
class Oddities:
    """Cells of one column that deserve a word: how many, and the first few with their places."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, column: pl.Series, odd: pl.Series, batch: Batch) -> None:
        rows = odd.arg_true()
        self.count += len(rows)
        for row in rows[: 5 - len(self.examples)]:
            self.examples.append(f"{cells.spell(column[row : row + 1].to_list()[0])[:40]!r} ({batch.place(row)})")

    def __str__(self) -> str:
        return ", ".join(self.examples) + (" and more" if self.count > len(self.examples) else "")


class Typist:
    """Types the batches of one file or frame.

    `whole` yields all of a column's raw cells, for the rare batch that cannot settle its own order of day and month.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        origin: str,
        whole: Callable[[str], Iterable[pl.Series]],
        semicolons: bool = False,
    ) -> None:
        self._fields, self._origin, self._whole, self._semicolons = fields, origin, whole, semicolons
        self._decimals: dict[str, str] = {}
        self._orders: dict[str, str] = {}
        self._strays = {field.key: Oddities() for field in fields}
        self._filled: Counter[str] = Counter()
        self._unexpected: Counter[str] = Counter()
        self.new_blanks: Counter[str] = Counter()

    def __call__(self, batch: Batch) -> dict[str, pl.Series]:
        numeric = {f.name: batch.columns[f.name] for f in self._fields if f.kind == "number" and not f.declared}
        if any(f.decimal == "," for f in self._fields) or any(map(has_commas, numeric.values())):
            self._decimals |= proven_decimals(numeric)
        if batch.canonical is None:
            batch = dataclasses.replace(batch, canonical=convert.already_canonical(batch, self._fields))
        laborious = [
            field
            for field in self._fields
            if field.key not in (batch.canonical or ()) and batch.columns[field.name].dtype != pl.Float64
        ]
        columns = in_parallel(lambda field: self._column(field, batch), laborious, batch.height)
        typed = {field.key: column for field, column in zip(laborious, columns, strict=True)}
        return {f.key: typed[f.key] if f.key in typed else self._column(f, batch) for f in self._fields}

    def report(self) -> None:
        for reading in self._fields:
            if (strays := self._strays[reading.key]).count:
                what = (
                    f"cell that is not a {reading.kind}" if strays.count == 1 else f"cells that are not {reading.kind}s"
                )
                notice(f"Column {reading.name!r} has {strays.count:,} {what}, read as blank: {strays}.")

    def _column(self, field: Field, batch: Batch) -> pl.Series:
        raw = batch.columns[field.name]
        self._check_length(field, raw, batch)
        if field.kind in ("number", "date"):
            if field.kind == "number":
                values = convert.numbers(raw, self._decimal(field, raw), field.unit)
            else:
                values = convert.seconds(raw, lambda cells: self._order(field, cells), field.format)
            self._check_readable(field, raw, values, batch)
            whole = not values.has_nulls() and math.isfinite(values.sum())
            typed = values if whole else convert.finite(values)
            blanks = 0 if whole or field.had_blanks else convert.count_blanks(typed)
        elif field.kind == "category":
            typed = raw if field.key in (batch.canonical or ()) else convert.categories(raw, field)
            blanks = 0 if field.had_blanks else typed.null_count()
        else:
            typed, blanks = convert.tokens(raw) if field.kind == "text" else convert.lists(raw, field), 0
            if field.kind == "list" and (too_many := typed.list.len() > limits.MAX_VALUES_PER_CELL).any():
                raise BroadloomError(
                    f"{batch.place(too_many.arg_true()[0])}: column {field.name!r} holds more than the limit of "
                    f"{limits.MAX_VALUES_PER_CELL:,} values in one cell. Keep fewer, or ignore the column."
                )
            if field.kind == "text":
                typed = typed.list.head(limits.MAX_VALUES_PER_CELL)
        self.new_blanks[field.key] += blanks
        return typed

    def _check_length(self, field: Field, raw: pl.Series, batch: Batch) -> None:
        if raw.dtype == pl.String and not batch.measured:
            too_long = raw.str.len_bytes() > limits.MAX_CELL_BYTES
            if too_long.any():
                raise BroadloomError(
                    f"{batch.place(too_long.arg_true()[0])}: a cell of column {field.name!r} is longer than the limit "
                    f"of {limits.MAX_CELL_BYTES >> 20} MiB. Shorten it, or ignore the column."
                )

    def _decimal(self, field: Field, raw: pl.Series) -> str:
        if field.name in self._decimals and not field.declared:
            return self._decimals[field.name]
        if self._semicolons and field.decimal == "." and not field.declared and (example := doubtful_comma(raw)):
            raise unsettled_decimal(field.name, example, self._origin)
        if field.decimal == "," and not (
            field.declared or field.grouping_points or self._semicolons or has_commas(raw)
        ):
            return "."
        return field.decimal

    def _order(self, field: Field, raw: pl.Series) -> str:
        if field.declared or field.format:
            return field.order
        order, doubtful = proven_order(field.name, [raw], self._origin)
        if field.name in self._orders:
            if order and order != self._orders[field.name]:
                proven_order(field.name, self._whole(field.name), self._origin)  # raises, naming both values
        elif order or doubtful:
            order = order or proven_order(field.name, self._whole(field.name), self._origin)[0]
            order = order or agreed_order(self._dates_like(field), self._origin) or field.order
            if not order:
                raise unsettled_order(field.name, str(doubtful), self._origin)
            self._orders[field.name] = order
        return self._orders.get(field.name, field.order)

    def _dates_like(self, field: Field) -> dict[str, Iterable[pl.Series]]:
        """The other date columns that had this one's order in training."""
        alike = (
            f for f in self._fields if f.kind == "date" and f.order == field.order and not (f.declared or f.format)
        )
        return {other.name: self._whole(other.name) for other in alike if other.name != field.name}

    def _check_readable(self, field: Field, raw: pl.Series, values: pl.Series, batch: Batch) -> None:
        """Count stray words, and refuse a column in which they are more than a few."""
        key = field.key
        self._filled[key] += len(raw) - raw.null_count()
        if values.null_count() == raw.null_count():
            return
        stray = values.is_null() & raw.is_not_null()
        self._strays[key].add(raw, stray, batch)
        usual = convert.each_distinct(convert.as_text(raw.filter(stray)), field.is_usual_stray, pl.Boolean)
        self._unexpected[key] += int((~usual).sum())
        unexpected, filled = self._unexpected[key], self._filled[key]
        too_many = unexpected > max(2, filled * (0.2 + field.stray_share))
        if too_many or (unexpected > filled / 2 and not field.stray_share):
            raise BroadloomError(
                f"Column {field.name!r} should hold {field.kind}s, but {unexpected:,} of {filled:,} values "
                f"cannot be read as such: {self._strays[key]}. Correct them, or leave them blank."
            )
