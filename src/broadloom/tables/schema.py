"""The decisions about a table that training makes and a model replays."""

import dataclasses
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from broadloom.errors import BroadloomError, suggest
from broadloom.tables.names import Names
from broadloom.tables.parse import cells, dates, zones
from broadloom.tables.parse.categories import read_category
from broadloom.tables.stored import from_plain, stored_as, to_plain

Kind = Literal["number", "category", "date", "text", "list"]
Task = Literal["regression", "binary", "multiclass"]

LABEL = "label"
WEIGHT = "weight"
UNSEEN_CLASS = "unseen class"
"""For a classifier: marks the rows whose label is none of the classes. Their `LABEL` is NaN, as for a blank."""
SERVES_AS: dict[Kind, tuple[Kind, ...]] = {"category": ("category", "list", "text"), "number": ("number", "list")}
"""The readings that can meet a need. A list meets one for numbers as the weights of another list's values."""

# Why a column is left out.
IGNORED = "ignored"
IDENTIFIER = "identifier"
ROW_INDEX = "row index"
CONSTANT = "constant"
ALL_BLANK = "all blank"

MAX_CODE_WIDTH = 64
"""Longer runs of digits are not padded with zeros."""


@dataclass(frozen=True)
class Field:
    """One reading of one column: its kind, and all that training settled about how its cells are written."""

    name: str = stored_as("name")
    kind: Kind = stored_as("kind")
    reason: str = stored_as("reason", "")
    inferred: bool = stored_as("inferred", True)
    """False if the reading exists only because the request needs it."""
    had_missing: bool = stored_as("had_blanks", True)
    declared: bool = stored_as("declared", False)
    """The user gave the decimal mark or the format, so no file overrules it."""

    # Numbers and dates
    stray_digests: tuple[str, ...] = stored_as("stray_digests", ())
    """The digests of the words, such as `unknown`, that recurred among training's values and were read as blanks."""
    stray_share: float = stored_as("stray_share", 0.0)
    """The share of training's cells that held other such words, rounded up to a tenth."""

    # Numbers
    decimal: str = stored_as("decimal", ".")
    grouping_points: bool = stored_as("grouping_points", False)
    """Beside a decimal comma, points group thousands. Otherwise `1.234` is a decimal too."""
    whole: bool = stored_as("whole", False)
    """Training had only whole numbers."""
    unit: str = stored_as("unit", "")
    """What follows the numbers, such as `kg`."""
    currency: str = stored_as("currency", "")
    """The symbol of training's one currency. An amount in another is not read."""
    seconds_per_unit: float = stored_as("seconds_per_unit", 0.0)
    """If it is not 0, durations and times of day are read, and this many seconds make 1."""
    bare_seconds: tuple[float, ...] = stored_as("bare_seconds", ())
    """Among durations, the least and the greatest size at which a number without a unit is taken for seconds."""
    percent_limit: float | None = stored_as("percent_limit", None)
    """A number with a percent sign is divided by 100 if its size is beyond this. None stands for never."""
    points_limit: float | None = stored_as("points_limit", None)
    """The same for a number without the sign, in a column of percentages: 12 is too large to be a fraction."""
    markers: tuple[float, ...] = stored_as("markers", ())
    """Numbers such as -9999 that stand for a blank."""
    widens_float32: bool = stored_as("widens_float32", False)
    """A float32 is taken bit for bit, and not as the decimal that it stands for."""

    # Dates
    format: str | None = stored_as("format", None)
    order: str = stored_as("order", "")
    """Whether dates are day-first or month-first, if training settled that."""
    zone: str = stored_as("zone", zones.WALL_CLOCK)
    """The time zone of a time that names none."""
    last_year: int = stored_as("last_year", dates.POSIX_LAST_YEAR)
    """The latest year that two digits can stand for."""
    monthly: bool = stored_as("monthly", False)
    """Training's dates were months, so `Mar-24` is one."""

    # Categories and lists
    separator: str = stored_as("separator", "|")
    numeric: bool = stored_as("numeric", False)
    """The categories are numbers, so every spelling of a number is one code."""
    width: int = stored_as("width", 0)
    """Codes have this many digits, with leading zeros that a spreadsheet may have dropped since."""
    truth: tuple[str, ...] = stored_as("truth", ())
    """If the column holds false and true, how it spells them. Any other word for either is then the same."""
    real_marks: tuple[str, ...] = stored_as("real_marks", ())
    """Words for a missing value, in lower case, that name a real category here."""
    spellings: tuple[str, ...] = stored_as("spellings", (), hash=False, repr=False)
    """The usual spelling of each category; empty where letter case matters. Rare ones may be taken out."""

    def __post_init__(self) -> None:
        is_valid = (
            self.decimal in (".", ",")
            and self.separator
            and 0 <= self.width <= MAX_CODE_WIDTH
            and len(self.truth) in (0, 2)
            and len(self.bare_seconds) in (0, 2)
            and (self.format in (None, dates.SERIAL, *dates.EPOCH_UNITS) or "%" in str(self.format))
        )
        if not is_valid:
            raise ValueError(f"column {self.name!r} has an impossible setting")

    @cached_property
    def key(self) -> str:
        """The name of this reading in typed frames."""
        return f"{self.kind}:{self.name}"

    @cached_property
    def missing(self) -> frozenset[str]:
        """The words, in lower case, that mean a blank."""
        return cells.NA_TOKENS.difference(self.real_marks)

    @cached_property
    def spellings_by_fold(self) -> dict[str, str]:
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
        return read_category(value, self)


@dataclass(frozen=True)
class Target:
    """The column to predict. A binary target's positive class comes last."""

    name: str = stored_as("name")
    task: Task = stored_as("task")
    reason: str = stored_as("reason", "")
    classes: tuple[str | int | float | bool, ...] = stored_as("classes", ())
    labels: tuple[str, ...] = stored_as("labels", ())
    """How the data spells each class."""
    field: Field | None = stored_as("field", None)

    @cached_property
    def reading(self) -> Field:
        """How the target's cells are read."""
        return self.field or Field(self.name, "number" if self.task == "regression" else "category")


@dataclass(frozen=True)
class Layout:
    """How a table is laid out. A model opens later files as its training table was."""

    names: tuple[str, ...] = stored_as("names", ())
    headerless: bool = stored_as("headerless", False)
    preamble: bool = stored_as("preamble", False)
    """Lines above the data were skipped. Later files may have such lines too, but need not."""
    semicolons: bool = stored_as("semicolons", False)
    """Semicolons parted the cells."""
    encoding: str | None = stored_as("encoding", None)
    """The text encoding that the user named."""
    sheet: str | None = stored_as("sheet", None)
    """The sheet of a workbook that the user named."""


@dataclass(frozen=True)
class Schema:
    """The meaning of every column of a table."""

    fields: tuple[Field, ...] = stored_as("fields")
    left_out: dict[str, str] = stored_as("left_out", default_factory=dict, hash=False)
    """The reason for each column that has no field."""
    target: Target | None = stored_as("target", None)
    weight: str | None = stored_as("weight", None)
    layout: Layout = stored_as("layout", Layout())
    weight_field: Field | None = stored_as("weight_field", None)
    """How training's weights were written."""

    @cached_property
    def _names(self) -> Names:
        return Names(field.name for field in self.fields)

    @cached_property
    def _by_key(self) -> dict[str, Field]:
        return {field.key: field for field in self.fields}

    @cached_property
    def readings(self) -> dict[str, tuple[Field, ...]]:
        """The fields of each column, the main one first."""
        found: dict[str, tuple[Field, ...]] = {}
        for field in self.fields:
            found[field.name] = (*found.get(field.name, ()), field)
        return found

    def readings_of(self, name: str) -> tuple[Field, ...]:
        """The fields of the feature or target that a file calls `name`, if there is one."""
        if found := self._names.find(name):
            return self.readings[found]
        is_target = self.target is not None and Names([self.target.name]).find(name)
        return (self.target.reading,) if self.target and is_target else ()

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
        """This schema with just the fields that have these keys."""
        return dataclasses.replace(self, fields=tuple(field for field in self.fields if field.key in keys))

    def with_missing(self, counts: Mapping[str, int]) -> "Schema":
        """Add the blanks that a pass over all training rows counted, by field key. `survey` sees only a sample."""
        fields = (dataclasses.replace(f, had_missing=True) if counts.get(f.key) else f for f in self.fields)
        return dataclasses.replace(self, fields=tuple(fields))

    def to_dict(self) -> dict[str, Any]:
        """The schema as JSON values, for a model's file."""
        return to_plain(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Schema":
        """The inverse of `to_dict`."""
        try:
            return from_plain(cls, saved)
        except ValueError as error:
            raise BroadloomError(
                f"The saved description of the columns is damaged ({error}). Train the model again."
            ) from error
