"""What the user asks of a table, and the decisions about it that a model replays."""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from broadloom.errors import BroadloomError, suggest
from broadloom.tables import cells, dates
from broadloom.tables.names import Names

Kind = Literal["number", "category", "date", "text", "list"]
Task = Literal["regression", "binary", "multiclass"]

LABEL = "label"
WEIGHT = "weight"
UNSEEN_CLASS = "unseen class"
"""For a classifier: marks the rows whose label is none of the classes. Their `LABEL` is NaN, as for a blank."""
# The readings that can meet a need. A list meets one for numbers as the weights of another list's values.
SERVES_AS: dict[Kind, tuple[Kind, ...]] = {"category": ("category", "list", "text"), "number": ("number", "list")}


@dataclass(frozen=True)
class Field:
    """One reading of one column."""

    name: str
    kind: Kind
    reason: str = ""
    inferred: bool = True
    """False if the reading exists only because the request needs it."""
    had_blanks: bool = True
    decimal: str = "."
    grouping_points: bool = False
    """Training wrote thousands with points, so `1.234` alone is not a decimal."""
    unit: str = ""
    """What follows every number, such as `kg`."""
    stray_digests: tuple[str, ...] = ()
    """The digests of the words, such as `unknown`, that recurred among training's numbers or dates as blanks."""
    stray_share: float = 0.0
    """The share of training's cells that held other such words, rounded up to a tenth."""
    format: str | None = None
    order: str = ""
    """Whether dates are day-first or month-first, if training settled that."""
    declared: bool = False
    """The user gave the decimal mark or the order, so a file's own values do not overrule it."""
    separator: str = "|"
    numeric: bool = False
    """The categories are numbers, so every spelling of a number is one code."""
    width: int = 0
    """Codes have this many digits, with leading zeros that a spreadsheet may have dropped since."""
    real_marks: tuple[str, ...] = ()
    """Missing marks (in lower case) that name a real category here."""
    spellings: tuple[str, ...] = dataclasses.field(default=(), hash=False, repr=False)
    """The usual spelling of each category; empty where letter case matters."""

    @cached_property
    def key(self) -> str:
        return f"{self.kind}:{self.name}"

    @cached_property
    def missing(self) -> frozenset[str]:
        """The marks, in lower case, that mean a blank."""
        return cells.MARKS.difference(self.real_marks)

    @cached_property
    def _usual(self) -> dict[str, str]:
        return {cells.fold(spelling): spelling for spelling in self.spellings}

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.spellings)

    def is_usual_stray(self, text: str) -> bool:
        """Whether training took this word for a blank, often enough to remember it."""
        return cells.digest(cells.clean(text)) in self.stray_digests

    def canonical(self, value: Any) -> str | None:
        """The spelling under which a category, list item or token appears in typed frames; None for a blank."""
        if type(value) is str and value in self._known:
            return value
        text = cells.clean(cells.spell(value))
        if self.kind == "text":
            return " ".join(cells.tokens(text)) or None
        if text.lower() in self.missing:
            return None
        text = cells.code(text, self.numeric, self.decimal if isinstance(value, str) else ".")
        if self.width and text.isascii() and text.isdigit():
            return text.zfill(self.width)
        return self._usual.get(cells.fold(text), text) if self.spellings else text


@dataclass(frozen=True)
class Hint:
    """What the user declared about a column."""

    kind: Kind | Literal["ignore"] | None = None
    format: str | None = None
    """A `strptime` format, "day-first", "month-first", "spreadsheet", or "seconds" (and so on) since 1970."""
    separator: str | None = None
    decimal: str | None = None
    case_sensitive: bool | None = None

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


@dataclass(frozen=True)
class Target:
    """The column to predict. A binary target's positive class comes last."""

    name: str
    task: Task
    reason: str = ""
    classes: tuple[Any, ...] = ()
    labels: tuple[str, ...] = ()
    """How the data spells each class."""
    field: Field | None = None

    @cached_property
    def reading(self) -> Field:
        return self.field or Field(self.name, "number" if self.task == "regression" else "category")


@dataclass(frozen=True)
class Layout:
    """How the training table was laid out."""

    names: tuple[str, ...] = ()
    headerless: bool = False
    preamble: bool = False
    """Lines above the data were skipped. Later files may have such lines too, but need not."""


@dataclass(frozen=True)
class Schema:
    """The meaning of every column of a table."""

    fields: tuple[Field, ...]
    left_out: dict[str, str] = dataclasses.field(default_factory=dict, hash=False)
    target: Target | None = None
    weight: str | None = None
    layout: Layout = Layout()

    @cached_property
    def _names(self) -> Names:
        return Names(field.name for field in self.fields)

    @cached_property
    def _by_key(self) -> dict[str, Field]:
        return {field.key: field for field in self.fields}

    def field(self, name: str, kind: Kind | None = None) -> Field:
        """The reading of a column as `kind`, or its first reading."""
        found = self._names.find(name)
        if found is None:
            raise BroadloomError(f"There is no feature column {name!r}. {suggest(name, self.readings)}")
        if kind is None:
            return self.readings[found][0]
        for candidate in SERVES_AS.get(kind, (kind,)):
            if field := self._by_key.get(f"{candidate}:{found}"):
                return field
        raise BroadloomError(f"Column {name!r} was not read as a {kind}. Declare its kind in the spec.")

    def only(self, keys: Set[str]) -> "Schema":
        return dataclasses.replace(self, fields=tuple(field for field in self.fields if field.key in keys))

    @cached_property
    def readings(self) -> dict[str, tuple[Field, ...]]:
        """The fields of each column, the main one first."""
        found: dict[str, tuple[Field, ...]] = {}
        for field in self.fields:
            found[field.name] = (*found.get(field.name, ()), field)
        return found

    def with_blanks(self, counts: Mapping[str, int]) -> "Schema":
        """Add the blanks that a pass over all training rows counted, by field key. `survey` sees only a sample."""
        fields = (dataclasses.replace(f, had_blanks=True) if counts.get(f.key) else f for f in self.fields)
        return dataclasses.replace(self, fields=tuple(fields))

    def to_dict(self) -> dict[str, Any]:
        return _plain(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Schema":
        try:
            target = saved.get("target")
            if target is not None:
                reading = target.get("field")
                target = _restore(Target, {**target, "field": reading and _restore(Field, reading)})
            fields = tuple(_restore(Field, field) for field in saved["fields"])
            layout = _restore(Layout, saved.get("layout", {}))
            return cls(fields, dict(saved.get("left_out", {})), target, saved.get("weight"), layout)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise BroadloomError(
                f"The saved description of the columns is damaged ({error}). Train the model again."
            ) from error


@dataclass(frozen=True)
class Request:
    """What the user said about a training table."""

    target: str | None = None
    task: Task | None = None
    weight: str | None = None
    class_names: Sequence[str] | None = None
    positive_class: Any = None
    hints: Mapping[str, Hint] = dataclasses.field(default_factory=dict)
    needs: tuple[tuple[str, Kind], ...] = ()
    """Readings that feature columns or the split require, whatever inference makes of those columns."""


def _plain(value: Any) -> Any:
    """Dataclasses and tuples as JSON values, without the attributes that have their defaults."""
    if dataclasses.is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: _plain(item) for field, item in pairs if item != field.default}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _restore(cls: Any, saved: Mapping[str, Any]) -> Any:
    if "strays" in saved:  # as version 1 spelt them
        saved = dict(saved, stray_digests=sorted(map(cells.digest, saved["strays"])))
        del saved["strays"]
    made = cls(**{name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()})
    for field in dataclasses.fields(made):
        value = getattr(made, field.name)
        if field.name in ("kind", "task"):
            valid = value in get_args(field.type)
        elif field.type == tuple[str, ...]:
            valid = isinstance(value, tuple) and all(isinstance(item, str) for item in value)
        elif field.name == "classes":
            valid = isinstance(value, tuple) and all(isinstance(item, str | int | float) for item in value)
        else:
            valid = isinstance(value, field.type)  # type: ignore[arg-type]
        if not valid or (field.name == "decimal" and value not in (".", ",")):
            raise ValueError(f"{field.name} is {value!r:.40}")
    if getattr(made, "separator", "|") == "" or not 0 <= getattr(made, "width", 0) <= 64:
        raise ValueError(f"column {made.name!r}")
    return made
