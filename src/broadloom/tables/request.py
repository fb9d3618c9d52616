"""What the user says about a training table."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from broadloom.errors import BroadloomError, suggest
from broadloom.tables.parse import dates, zones
from broadloom.tables.schema import Kind, Task


@dataclass(frozen=True)
class Hint:
    """What the user declared about a column. None leaves a choice to inference."""

    kind: Kind | Literal["ignore"] | None = None
    format: str | None = None
    """A `strptime` format, "day-first", "month-first", "spreadsheet", or "seconds" (and so on) since 1970."""
    separator: str | None = None
    """What joins the values in a cell."""
    decimal: str | None = None
    case_sensitive: bool | None = None
    zone: str | None = None
    """The time zone of times that name none, such as "UTC", "Europe/Berlin" or "+05:30"."""
    markers: Sequence[float] | None = None
    """The numbers that stand for a blank. An empty list makes every number a measurement."""

    def __post_init__(self) -> None:
        kinds = (*get_args(Kind), "ignore")
        if self.kind is not None and self.kind not in kinds:
            raise BroadloomError(f"There is no kind of column called {self.kind!r}. {suggest(self.kind, kinds)}")
        words = (dates.DAY_FIRST, dates.MONTH_FIRST, dates.SERIAL, *dates.EPOCH_UNITS)
        if self.format not in (None, *words) and not (isinstance(self.format, str) and "%" in self.format):
            raise BroadloomError(
                f"{self.format!r} is not a date format. Write one like '%d/%m/%Y', or one of {', '.join(words)}."
            )
        if self.separator is not None and not (isinstance(self.separator, str) and self.separator):
            raise BroadloomError(f"{self.separator!r} cannot separate a cell's values. Give a text such as '|'.")
        if self.decimal not in (None, ".", ","):
            raise BroadloomError(f"{self.decimal!r} is not a decimal mark. Give '.' or ','.")
        if not isinstance(self.case_sensitive, bool | None):
            raise BroadloomError(f"case_sensitive is {self.case_sensitive!r}. Give true or false.")
        if self.zone is not None and not (isinstance(self.zone, str) and zones.find_zone(self.zone)):
            raise BroadloomError(f"{self.zone!r} is not a time zone. Give one like 'UTC', 'Asia/Tokyo' or '+05:30'.")
        if self.markers is not None and not _are_numbers(self.markers):
            raise BroadloomError(f"markers is {self.markers!r}. Give a list of numbers, such as [-1, 9999].")

    @property
    def implied_kind(self) -> Kind | Literal["ignore"] | None:
        """The declared kind, or the one that the other settings make sense for."""
        if self.kind:
            return self.kind
        if self.format or self.zone:
            return "date"
        if self.separator:
            return "list"
        return "number" if self.decimal else None


def _are_numbers(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(type(each) in (int, float) and abs(each) < 1e300 for each in values)


@dataclass(frozen=True)
class Request:
    """The roles of a training table's columns, and what the user declared about them."""

    target: str | None = None
    task: Task | None = None
    weight: str | None = None
    class_names: Sequence[str] | None = None
    positive_class: Any = None
    hints: Mapping[str, Hint] = dataclasses.field(default_factory=dict)
    needs: tuple[tuple[str, Kind], ...] = ()
    """Readings that feature columns or the split require, whatever inference makes of those columns."""

    def hint(self, name: str) -> Hint:
        return self.hints.get(name, _NO_HINT)


_NO_HINT = Hint()
