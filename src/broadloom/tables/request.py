"""What the user says about a training table, before inference decides the rest."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from broadloom.errors import BroadloomError, suggest
from broadloom.tables.parse import dates, zones
from broadloom.tables.parse.numbers import LARGEST_SAFE
from broadloom.tables.schema import ClassName, Kind, TaskName

_DECLARABLE_KINDS = (*get_args(Kind), "ignore")
_NAMED_FORMATS = (dates.DAY_FIRST, dates.MONTH_FIRST, dates.SERIAL, *dates.EPOCH_UNITS)


@dataclass(frozen=True)
class Hint:
    """What the user declares about one column, which overrides inference. None leaves a choice to inference.

    Args:
        kind: "number", "category", "date", "text", "list", or "ignore" to leave the column out.
        format: For dates: a `strptime` format, "day-first", "month-first", "spreadsheet" (day numbers), or "seconds",
            "milliseconds", "microseconds" or "nanoseconds" since 1970.
        separator: For lists: what joins the values in a cell.
        decimal: For numbers: the decimal mark, "." or ",".
        case_sensitive: For categories: whether `a` and `A` are different values.
        zone: For dates: the time zone of times that name none, such as "UTC", "Europe/Berlin" or "+05:30".
        markers: For numbers: the sentinels, such as -9999, that stand for a missing value. With an empty list, every
            number is a real value.

    Example:
        >>> from broadloom import tables
        >>> hints = {"depth": tables.Hint(decimal=",", markers=[-1])}
        >>> _, frame = tables.load(tables.open_table({"depth": ["1,250", "-1"]}), tables.Request(hints=hints))
        >>> frame["number:depth"].to_list()
        [1.25, nan]
    """

    kind: Kind | Literal["ignore"] | None = None
    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    case_sensitive: bool | None = None
    zone: str | None = None
    markers: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in _DECLARABLE_KINDS:
            advice = suggest(self.kind, _DECLARABLE_KINDS)
            raise BroadloomError(f"There is no kind of column called {self.kind!r}. {advice}")
        if self.format is not None and not _is_date_format(self.format):
            raise BroadloomError(
                f"{self.format!r} is not a date format. Write one like '%d/%m/%Y', "
                f"or one of {', '.join(_NAMED_FORMATS)}."
            )
        if self.separator is not None and not (isinstance(self.separator, str) and self.separator):
            raise BroadloomError(f"{self.separator!r} cannot separate a cell's values. Give a text such as '|'.")
        if self.decimal not in (None, ".", ","):
            raise BroadloomError(f"{self.decimal!r} is not a decimal mark. Give '.' or ','.")
        if not isinstance(self.case_sensitive, bool | None):
            raise BroadloomError(f"case_sensitive is {self.case_sensitive!r}. Give true or false.")
        if self.zone is not None and not (isinstance(self.zone, str) and zones.find_zone(self.zone)):
            raise BroadloomError(f"{self.zone!r} is not a time zone. Give one like 'UTC', 'Asia/Tokyo' or '+05:30'.")
        if self.markers is not None and not _is_list_of_numbers(self.markers):
            raise BroadloomError(f"markers is {self.markers!r}. Give a list of numbers, such as [-1, 9999].")

    @property
    def implied_kind(self) -> Kind | Literal["ignore"] | None:
        """The declared kind, or else the only kind for which the other settings make sense."""
        if self.kind:
            return self.kind
        if self.format or self.zone:
            return "date"
        if self.separator:
            return "list"
        return "number" if self.decimal else None


def _is_date_format(value: object) -> bool:
    return isinstance(value, str) and (value in _NAMED_FORMATS or "%" in value)


def _is_list_of_numbers(values: object) -> bool:
    if not isinstance(values, list | tuple):
        return False
    return all(type(value) in (int, float) and abs(value) < LARGEST_SAFE for value in values)


_NO_HINT = Hint()


@dataclass(frozen=True)
class Request:
    """The roles of a training table's columns, and what the user declares about them. `load` infers the rest.

    Column names are matched regardless of letter case, and of the choice among spaces, underscores and hyphens.

    Args:
        target: The column to predict. Without one, every column is a feature.
        task: "regression", "binary" or "multiclass". By default it is inferred from the target's values.
        weight: The column that holds each row's weight.
        class_names: A name for each class, in the order of the sorted labels.
        positive_class: The label or name of a binary target's positive class.
        hints: A `Hint` by column name, for the columns whose inference is to be overridden.
        needs: Pairs of a column's name and a kind. The column gets a field of that kind beside the inferred ones, as
            when a model embeds a column that inference takes for numbers.

    Example:
        >>> from broadloom import tables
        >>> table = tables.open_table({"floor": [1, 2, 2, 5], "sold": [0, 1, 1, 0]})
        >>> request = tables.Request("sold", class_names=["no", "yes"], hints={"floor": tables.Hint("category")})
        >>> schema, _ = tables.load(table, request)
        >>> schema.field("floor").kind, schema.target.task, schema.target.classes
        ('category', 'binary', ('no', 'yes'))
    """

    target: str | None = None
    task: TaskName | None = None
    weight: str | None = None
    class_names: Sequence[str] | None = None
    positive_class: ClassName | None = None
    hints: Mapping[str, Hint] = dataclasses.field(default_factory=dict)
    needs: tuple[tuple[str, Kind], ...] = ()

    def hint(self, name: str) -> Hint:
        """The hint for a column, which is empty if the user gave none."""
        return self.hints.get(name, _NO_HINT)
