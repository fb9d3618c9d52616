"""The target and the row weights: choosing the task, ordering the classes, and reading labels."""

import dataclasses
import math
import re
from typing import Any, get_args

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError, notice, suggest
from broadloom.tables import cells, convert
from broadloom.tables.column import Column
from broadloom.tables.infer import reading
from broadloom.tables.names import suggests
from broadloom.tables.parts import Batch
from broadloom.tables.schema import Field, Request, Target, Task
from broadloom.tables.typist import Oddities

_MAX_INTEGER_CLASSES = 20
_NEGATIVE = re.compile(r"(?:no|not|non|n|false|f|neg|negative|nein|normal|benign|healthy|legit|ham)(?![^\W_])")
_POSITIVE = re.compile(r"yes|y|true|t|pos|positive|ja|oui|si|sí")


def choose_target(column: Column, request: Request, textual: bool) -> Target:
    """Decide the task and the classes from every value of the target."""
    name, task = column.name, request.task
    if task is not None and task not in get_args(Task):
        raise BroadloomError(f"There is no task called {task!r}. {suggest(task, get_args(Task))}")
    if column.raw.dtype.is_nested():
        raise BroadloomError(f"Target {name!r} holds several values in a cell. Choose a column with one per row.")
    if not column.probe:
        raise BroadloomError(f"Target {name!r} is blank in every row of {column.origin}. Choose a column with values.")
    named = request.class_names is not None or request.positive_class is not None
    reason = "as asked"
    if task is None and not named and column.hint.kind != "category":
        task, reason = ("regression", "declared a number") if column.hint.kind == "number" else _guess(column)
    if task == "regression":
        if named:
            raise BroadloomError(f"Target {name!r} has no classes in regression. Drop the class options or the task.")
        return _regression(column, reason)
    target = _classification(column, request, textual, reason)
    if reason.startswith("whole") and target.task == "multiclass":
        notice(
            f"Target {name!r} has {len(target.classes)} distinct whole numbers, so they are taken as classes. "
            "If they are amounts, give --task regression."
        )
    return target


def _guess(column: Column) -> tuple[Task | None, str]:
    if not column.is_numbers:
        return None, "labels"
    values = column.finite
    distinct = np.unique(values[:10_000])
    if len(distinct) <= _MAX_INTEGER_CLASSES or suggests(column.name) == "code":
        distinct = np.unique(values)
    if (distinct % 1).any():
        return "regression", "numbers with decimals"
    if len(distinct) <= 2 or (len(distinct) <= _MAX_INTEGER_CLASSES and len(values) >= 3 * len(distinct)):
        return None, "whole numbers with few distinct values"
    if suggests(column.name) == "code":
        return None, "whole numbers under a name for a code"
    notice(
        f"Target {column.name!r} has many distinct whole numbers, so the task is regression. "
        "If they are classes, give --task multiclass."
    )
    return "regression", "whole numbers with many distinct values"


def _regression(column: Column, reason: str) -> Target:
    if not column.is_numbers and column.words:
        word, count = next(iter(column.words)), sum(column.words.values())
        raise BroadloomError(
            f"Target {column.name!r} holds text such as {word[:40]!r} in {count:,} rows. "
            "Regression needs numbers: correct those values, or choose classification."
        )
    if not len(column.finite):
        raise BroadloomError(f"Target {column.name!r} has no finite value. Choose a column with values.")
    return Target(column.name, "regression", reason, field=reading(column, "number", reason))


def _classification(column: Column, request: Request, textual: bool, reason: str) -> Target:
    name = column.name
    check_class_count(name, column.raw.n_unique() - column.raw.has_nulls(), None)
    field = _label_field(column)
    counts = convert.categories(column.text, field).drop_nulls().alias("label").value_counts()
    labels = counts["label"].to_list()
    if field.numeric:
        labels = [label for label in labels if math.isfinite(cells.number(label) or 0) and label not in column.words]
    check_class_count(name, len(labels), int(counts["count"].sum()))
    if len(labels) < 2:
        raise BroadloomError(
            f"Target {name!r} has only one class ({(labels or [''])[0]!r}) in {column.origin}. "
            "A model needs rows of at least two classes to learn from."
        )
    if request.task == "binary" and len(labels) > 2:
        raise BroadloomError(
            f"Target {name!r} has {len(labels)} classes ({_listed(sorted(labels))}), but a binary task needs two. "
            "Correct the labels, or give --task multiclass."
        )
    labels.sort(key=_number_order if field.numeric else _binary_order if len(labels) == 2 else _word_order)
    classes = _natural(labels, column, field, textual)
    if request.class_names is not None:
        classes = _named(labels, list(request.class_names), field)
    task: Task = request.task or ("binary" if len(labels) == 2 else "multiclass")
    if request.positive_class is not None and _positive(request.positive_class, labels, classes, field, task) == 0:
        labels, classes = labels[::-1], classes[::-1]
    return Target(name, task, reason, tuple(classes), tuple(labels), field)


def check_class_count(name: str, classes: int, rows: int | None) -> None:
    if classes > limits.MAX_CLASSES or (rows is not None and rows >= 20 and classes > 0.8 * rows):
        limit = f"the limit is {limits.MAX_CLASSES:,} classes" if rows is None else f"there are only {rows:,} rows"
        raise BroadloomError(
            f"Target {name!r} has {classes:,} distinct values and {limit}, so it looks like an identifier. "
            "Choose another target, or give --task regression if these are amounts."
        )


def _label_field(column: Column) -> Field:
    field = reading(column, "category", "labels")
    if column.is_numbers and column.words and sum(column.words.values()) <= max(1, len(column.raw) // 50):
        return Field(column.name, "category", numeric=True, decimal=column.decimal)
    # Among labels, NA is a class only in the company of other abbreviations, such as EU and AS.
    others = [
        value
        for value in column.probe
        if not (_NEGATIVE.fullmatch(value.lower()) or _POSITIVE.fullmatch(value.lower()))
    ]
    abbreviations = bool(others) and all(value.isupper() and 2 <= len(value) <= 5 for value in others)
    real = {"none", "nil"} if others else set()
    real |= {"na"} if abbreviations else set()
    real |= {"-"} if "+" in column.probe else set()
    kept = tuple(mark for mark in field.real_marks if mark in real)
    spellings = tuple(s for s in field.spellings if s.lower() not in field.real_marks or s.lower() in kept)
    return dataclasses.replace(field, real_marks=kept, spellings=spellings)


def _number_order(label: str) -> tuple[Any, ...]:
    return int(label) if label.isdecimal() and len(label) < 100 else cells.number(label) or 0, label


def _word_order(label: str) -> tuple[Any, ...]:
    return label.casefold(), label


def _binary_order(label: str) -> tuple[Any, ...]:
    word = label.casefold()
    return bool(_POSITIVE.fullmatch(word)), not _NEGATIVE.match(word), word, label


def _natural(labels: list[str], column: Column, field: Field, textual: bool) -> list[Any]:
    """The labels as the Python values that the user had."""
    dtype = column.raw.dtype
    if dtype == pl.Boolean:
        return [label == "true" for label in labels]
    if field.numeric and (dtype.is_numeric() or textual):
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,30}", label) for label in labels)
        if whole and (textual or not dtype.is_float()):
            return [int(label) for label in labels]
        if not any(re.match(r"0[0-9]", label) for label in labels):
            return [cells.number(label) for label in labels]
    return list(labels)


def _named(labels: list[str], names: list[Any], field: Field) -> list[Any]:
    if len(names) != len(labels) or len(set(names)) != len(names):
        raise BroadloomError(
            f"Target {field.name!r} has {len(labels)} classes ({_listed(labels)}), but {len(set(names))} distinct "
            "class names were given. Give one name for each, in that order."
        )
    spelt = {field.canonical(name): name for name in names}
    return [spelt[label] for label in labels] if set(spelt) == set(labels) else names


def _positive(wanted: Any, labels: list[str], classes: list[Any], field: Field, task: Task) -> int:
    if task != "binary":
        raise BroadloomError(f"Target {field.name!r} is not binary, so it has no positive class. Drop that option.")
    names = [cells.spell(name) for name in classes]
    for spellings, spelt in ((names, cells.spell(wanted)), (labels, field.canonical(wanted))):
        if spelt in spellings:
            return spellings.index(spelt)
    raise BroadloomError(f"Target {field.name!r} has no class {wanted!r}. {suggest(wanted, names)}")


def _listed(labels: list[str]) -> str:
    return ", ".join(map(repr, labels[:8])) + (", ..." if len(labels) > 8 else "")


class Labeller:
    """Turns labels into class indices, and keeps count of those it had to map or could not place."""

    def __init__(self, target: Target) -> None:
        self._target = target
        names = {cells.spell(name): index for index, name in enumerate(target.classes)}
        self._exact = names | {label: index for index, label in enumerate(target.labels)}
        folded = [(cells.fold(label), index) for label, index in self._exact.items()]
        self._folded = dict(folded) if len(dict(folded)) == len(set(folded)) else {}
        self._mapped: dict[str, Any] = {}
        self._unknown = Oddities()
        self._known = 0

    def __call__(self, batch: Batch) -> tuple[pl.Series, pl.Series]:
        """The class index of each row, or NaN; and whether the row has a label that is none of the classes."""
        raw = batch.columns[self._target.name]
        indices = convert.each_distinct(
            raw if raw.dtype == pl.Float64 else convert.as_text(raw), self._index, pl.Float64
        )
        unseen = indices.is_null() & raw.is_not_null()
        if unseen.any():
            self._unknown.add(raw, unseen, batch)
        indices = convert.finite(indices)
        self._known += len(indices) - convert.count_blanks(indices)
        return indices, unseen

    def _index(self, value: str | float) -> float | None:
        text = cells.clean(cells.spell(value))
        if text in self._exact:
            return self._exact[text]
        label = self._target.reading.canonical(text)
        if label is None:
            return math.nan
        if self._target.reading.numeric:
            label = {"true": "1", "false": "0"}.get(label.lower(), label)
        index = self._exact.get(label, self._folded.get(cells.fold(label)))
        if index is not None and cells.number(text) is None:
            self._mapped[text] = self._target.classes[index]
        return index

    def report(self) -> None:
        name, unknown = self._target.name, self._unknown
        if self._mapped:
            pairs = ", ".join(f"{text!r} as {label!r}" for text, label in sorted(self._mapped.items())[:8])
            notice(f"Target {name!r}: read {pairs}.")
        if unknown.count:
            classes = _listed([cells.spell(label) for label in self._target.classes])
            found = f"Target {name!r} has a label that is none of the classes ({classes}) in {unknown.count:,} rows"
            if unknown.count >= self._known:
                raise BroadloomError(f"{found}: {unknown}. Spell the labels as in training.")
            notice(f"{found}: {unknown}. They count as wrong, and nothing is learnt from them.")


def weights(name: str, batch: Batch, decimal: str) -> pl.Series:
    raw = batch.columns[name]
    values = convert.finite(convert.numbers(raw, decimal))
    bad = values.is_nan() | (values < 0)
    if bad.any():
        found = Oddities()
        found.add(raw, bad, batch)
        raise BroadloomError(
            f"Weight column {name!r} is blank, negative or not a number in {found.count:,} rows: {found}. "
            "Give every row a weight of 0 or more."
        )
    return values
