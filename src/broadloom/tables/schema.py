"""The schema: what inference decided about a table in training, and what a model replays on every later row.

A `Field` is one typed view of one column. Most columns have one, and some have two: store numbers may be read both as
categories and as numbers. A `Schema` holds all the fields, with the `Target` and the `FileLayout` of the training file.
"""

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
TaskName = Literal["regression", "binary", "multiclass"]
ClassName = str | int | float | bool
"""A class as the user knows it, and as predictions give it."""

# The columns of a typed frame beside those of the fields.
LABEL = "label"
"""The target: its number, or the index of its class. NaN if it is missing."""
WEIGHT = "weight"
"""The weight of each row."""
UNSEEN_CLASS = "unseen class"
"""Whether a row's label is none of the classes. Its `LABEL` is then NaN, as if it were missing."""

SERVES_AS: dict[Kind, tuple[Kind, ...]] = {"category": ("category", "list", "text"), "number": ("number", "list")}
"""The kinds of field that will do where one kind is needed. A list of numbers weighs the values of another list."""

# Why a column is left out.
IGNORED = "ignored"
IDENTIFIER = "identifier"
ROW_INDEX = "row index"
CONSTANT = "constant"
ALL_MISSING = "all blank"

MAX_CODE_WIDTH = 64
"""Longer runs of digits are not padded with zeros, so a damaged file cannot ask for huge strings."""


@dataclass(frozen=True)
class TargetType:
    """All that reading a table needs to know of a task."""

    kind: Literal["number", "category"]
    """Whether the target is read as numbers or as class labels."""
    is_binary: bool = False
    """There must be exactly two classes, and one of them is the positive class."""


TARGET_TYPES: dict[TaskName, TargetType] = {
    "regression": TargetType("number"),
    "binary": TargetType("category", is_binary=True),
    "multiclass": TargetType("category"),
}
"""How each task reads its target. Of tasks with the same type, the first is the one that inference chooses."""


@dataclass(frozen=True)
class Field:
    """One typed view of one column: its kind, and all that training settled about how its cells are written.

    Example:
        >>> from broadloom import tables
        >>> schema, _ = tables.load(tables.open_table({"mass": ["1,5 kg", "20,25 kg", "3 kg"]}), tables.Request())
        >>> field = schema.field("mass")
        >>> field.key, field.decimal, field.unit
        ('number:mass', ',', 'kg')
    """

    name: str = stored_as("name")
    """The column's name in the training table."""
    kind: Kind = stored_as("kind")
    reason: str = stored_as("reason", "")
    """Why the column is read as this kind, in words for the user."""
    inferred: bool = stored_as("inferred", True)
    """False if the field exists only because `Request.needs` asks for it."""
    had_missing: bool = stored_as("had_blanks", True)
    """Training had missing values here, so later ones deserve no notice."""
    declared: bool = stored_as("declared", False)
    """The user gave the decimal mark or the format, so no file overrules it."""

    # Numbers and dates
    unparsable_digests: tuple[str, ...] = stored_as("stray_digests", ())
    """The digests of unparsable values, such as `unknown`, that recurred in training and were read as missing."""
    unparsable_fraction: float = stored_as("stray_share", 0.0)
    """The fraction of training's cells that held other unparsable values, rounded up to a tenth."""

    # Numbers
    decimal: str = stored_as("decimal", ".")
    """The decimal mark, "." or ","."""
    grouping_points: bool = stored_as("grouping_points", False)
    """Beside a decimal comma, points group thousands. Otherwise `1.234` is a decimal too."""
    whole: bool = stored_as("whole", False)
    """Training had only whole numbers."""
    unit: str = stored_as("unit", "")
    """What follows the numbers, such as `kg`."""
    currency: str = stored_as("currency", "")
    """The symbol of training's one currency. An amount in another is not read."""
    seconds_per_unit: float = stored_as("seconds_per_unit", 0.0)
    """If it is not 0, durations and times of day are read too, in units of this many seconds."""
    bare_seconds: tuple[float, ...] = stored_as("bare_seconds", ())
    """Among durations, the range of magnitudes in which a number without a unit is taken for seconds."""
    percent_limit: float | None = stored_as("percent_limit", None)
    """A number with a percent sign is divided by 100 if its magnitude is above this. None stands for never."""
    points_limit: float | None = stored_as("points_limit", None)
    """The same for a number without the sign, in a column of percentages: 12 is too large to be a fraction."""
    markers: tuple[float, ...] = stored_as("markers", ())
    """The sentinels: numbers such as -9999 that stand for a missing value."""
    bare_markers_only: bool = stored_as("bare_markers_only", False)
    """A sentinel with a percent sign is a real value, as it was when models before format version 3 were trained."""
    widens_float32: bool = stored_as("widens_float32", False)
    """A float32 is taken bit for bit, and not as the decimal that it stands for."""

    # Dates
    format: str | None = stored_as("format", None)
    """A `strptime` format, or the unit of dates that are numbers. None accepts every usual format."""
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
    """What joins the items of a list."""
    splits_quoted_items: bool = stored_as("splits_quoted_items", False)
    """A comma ends an item even inside quotes, as it did when models before format version 3 learnt their items."""
    numeric: bool = stored_as("numeric", False)
    """The categories are numbers, so `1`, `1.0` and `1e+00` are one code."""
    width: int = stored_as("width", 0)
    """Codes have this many digits, with leading zeros that a spreadsheet may have dropped since."""
    truth: tuple[str, ...] = stored_as("truth", ())
    """If the column is boolean, its words for false and true. Any other word for either is read as that one."""
    real_na_tokens: tuple[str, ...] = stored_as("real_marks", ())
    """The NA tokens, in lower case, that name a real category here, as `NA` does among regions."""
    canonical_forms: tuple[str, ...] = stored_as("spellings", (), hash=False, repr=False)
    """The canonical form of each category; empty where letter case matters. Rare ones may be taken out."""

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
        """The name of this field's column in typed frames."""
        return f"{self.kind}:{self.name}"

    @cached_property
    def missing(self) -> frozenset[str]:
        """The NA tokens, in lower case, that mean a missing value in this column."""
        return cells.NA_TOKENS.difference(self.real_na_tokens)

    @cached_property
    def canonical_by_fold(self) -> dict[str, str]:
        """Each canonical form, by what `cells.fold` makes of it."""
        return {cells.fold(form): form for form in self.canonical_forms}

    @cached_property
    def _canonical_forms(self) -> frozenset[str]:
        return frozenset(self.canonical_forms)

    def is_known_unparsable(self, text: str) -> bool:
        """Whether this unparsable value recurred in training, where it was read as missing."""
        return cells.digest(cells.clean(text)) in self.unparsable_digests

    def canonical(self, value: object) -> str | None:
        """The form in which a category, list item or token appears in typed frames; None if it is missing."""
        if type(value) is str and value in self._canonical_forms:
            return value
        return read_category(value, self)


@dataclass(frozen=True)
class Target:
    """The column to predict."""

    name: str = stored_as("name")
    task: TaskName = stored_as("task")
    reason: str = stored_as("reason", "")
    """Why this is the task, in words for the user."""
    classes: tuple[ClassName, ...] = stored_as("classes", ())
    """The classes as the user knows them. A binary target's positive class comes last."""
    labels: tuple[str, ...] = stored_as("labels", ())
    """The canonical form of each class in the data. It differs from the class if the user gave `class_names`."""
    field: Field | None = stored_as("field", None)
    """How training's labels were written; None if they came from no table."""

    @property
    def is_numeric(self) -> bool:
        """Whether the target is read as numbers, and not as class labels."""
        return TARGET_TYPES[self.task].kind == "number"

    @cached_property
    def reading(self) -> Field:
        """The field by which the target's cells are read."""
        return self.field or Field(self.name, TARGET_TYPES[self.task].kind)


@dataclass(frozen=True)
class FileLayout:
    """A table's column names, and how its file is written. A model opens later files as it did its training table."""

    names: tuple[str, ...] = stored_as("names", ())
    headerless: bool = stored_as("headerless", False)
    """The file had no line of names."""
    preamble: bool = stored_as("preamble", False)
    """Lines above the data were skipped. Later files may have such lines too, but need not."""
    semicolons: bool = stored_as("semicolons", False)
    """Semicolons separated the cells."""
    encoding: str | None = stored_as("encoding", None)
    """The text encoding that the user named."""
    sheet: str | None = stored_as("sheet", None)
    """The sheet of a workbook that the user named."""


@dataclass(frozen=True)
class Schema:
    """The meaning of every column of a table. `load` infers one, and `read` parses other tables by it."""

    fields: tuple[Field, ...] = stored_as("fields")
    """The typed views of the feature columns, in the table's order."""
    left_out: dict[str, str] = stored_as("left_out", default_factory=dict, hash=False)
    """The reason for each column that has no field."""
    target: Target | None = stored_as("target", None)
    weight: str | None = stored_as("weight", None)
    """The name of the column of row weights."""
    layout: FileLayout = stored_as("layout", FileLayout())
    weight_field: Field | None = stored_as("weight_field", None)
    """How training's weights were written."""

    @cached_property
    def _names(self) -> Names:
        return Names(field.name for field in self.fields)

    @cached_property
    def _by_key(self) -> dict[str, Field]:
        return {field.key: field for field in self.fields}

    @cached_property
    def fields_by_column(self) -> dict[str, tuple[Field, ...]]:
        """The fields of each column, the main one first."""
        found: dict[str, tuple[Field, ...]] = {}
        for field in self.fields:
            found[field.name] = (*found.get(field.name, ()), field)
        return found

    def fields_of(self, name: str) -> tuple[Field, ...]:
        """The fields of the feature or target that a file calls `name`, if there is one."""
        if found := self._names.find(name):
            return self.fields_by_column[found]
        if self.target and Names([self.target.name]).find(name):
            return (self.target.reading,)
        return ()

    def field(self, name: str, kind: Kind | None = None) -> Field:
        """The field that reads a feature column as `kind`, or by default its main field.

        Raises:
            BroadloomError: If there is no such column, or it is not read as that kind.
        """
        found = self._names.find(name)
        if found is None:
            raise BroadloomError(f"There is no feature column {name!r}. {suggest(name, self.fields_by_column)}")
        if kind is None:
            return self.fields_by_column[found][0]
        for candidate in SERVES_AS.get(kind, (kind,)):
            if field := self._by_key.get(f"{candidate}:{found}"):
                return field
        raise BroadloomError(f"Column {name!r} was not read as a {kind}. Declare its kind in the spec.")

    def only(self, keys: Set[str]) -> "Schema":
        """This schema with just the fields that have these keys."""
        return dataclasses.replace(self, fields=tuple(field for field in self.fields if field.key in keys))

    @cached_property
    def never_missing_keys(self) -> tuple[str, ...]:
        """Of the numbers, dates and categories that had no missing values in training."""
        return tuple(field.key for field in self.fields if not field.had_missing and field.kind not in ("list", "text"))

    def with_missing(self, counts: Mapping[str, int]) -> "Schema":
        """This schema with `had_missing` set for the fields that have a count of missing values, by their keys."""
        fields = tuple(
            dataclasses.replace(field, had_missing=True) if counts.get(field.key) else field for field in self.fields
        )
        return dataclasses.replace(self, fields=fields)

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


def split_key(key: str) -> tuple[str, str]:
    """The kind and the column's name in a `Field.key`."""
    kind, _, name = key.partition(":")
    return kind, name
