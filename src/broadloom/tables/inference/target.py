"""The target: choosing the task, and ordering the classes."""

import math
import re
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError, suggest
from broadloom.tables.inference.categories import category_field
from broadloom.tables.inference.markers import find_markers, impossible_values
from broadloom.tables.inference.numbers import markers_of, measurements, number_field
from broadloom.tables.inference.stats import ColumnStats
from broadloom.tables.parse import cells
from broadloom.tables.parse.categories import read_categories
from broadloom.tables.parse.labels import listed
from broadloom.tables.parse.numbers import parse_number
from broadloom.tables.request import Request
from broadloom.tables.schema import Field, Target, Task

_MAX_INTEGER_CLASSES = 20  # ratings and grades have no more
_MIN_ROWS_PER_CLASS = 3  # on average
_FIRST_LOOK = 10_000  # rows; if these have many values, the others need not be counted
_MAX_CLASS_SHARE = 0.8  # with more classes than this for each row, the target is an identifier
_MIN_IDENTIFIER_ROWS = 20
_LABELS_PER_STRAY = 50
_ABBREVIATION_LETTERS = range(2, 6)
_MAX_INTEGER_DIGITS = 100  # Python refuses to convert much longer ones

_FEW_WHOLE_NUMBERS = "whole numbers with few distinct values"
_NEGATIVE = re.compile(r"(?:no|not|non|n|false|f|neg|negative|nein|normal|benign|healthy|legit|ham)(?![^\W_])")
_POSITIVE = re.compile(r"yes|y|true|t|pos|positive|ja|oui|si|sí|wahr|vrai|verdadero")


def infer_target(column: ColumnStats, request: Request) -> Target:
    """Decide the task and the classes. `column` must have every distinct label."""
    name, task = column.name, request.task
    if task is not None and task not in get_args(Task):
        raise BroadloomError(f"There is no task called {task!r}. {suggest(task, get_args(Task))}")
    if column.raw.dtype.is_nested():
        raise BroadloomError(f"Target {name!r} holds several values in a cell. Choose a column with one per row.")
    if not column.sample:
        raise BroadloomError(f"Target {name!r} is blank in every row of {column.origin}. Choose a column with values.")
    names_classes = request.class_names is not None or request.positive_class is not None
    is_regression, reason = task == "regression", "as asked"
    if task is None and not names_classes and column.hint.kind != "category":
        is_regression, reason = _guess(column)
    if is_regression:
        if names_classes:
            raise BroadloomError(f"Target {name!r} has no classes in regression. Drop the class options or the task.")
        return _regression(column, reason)
    target = _classification(column, request, reason)
    if reason.startswith("whole") and target.task == "multiclass":
        column.notices.append(
            f"Target {name!r} has {len(target.classes)} distinct whole numbers, so they are taken as classes. "
            "If they are amounts, give --task regression."
        )
    return target


def _guess(column: ColumnStats) -> tuple[bool, str]:
    """Whether the task is regression, and why."""
    if column.hint.kind == "number":
        return True, "declared a number"
    if not column.is_numbers or column.annotation in ("category", "ordered category"):
        return False, "labels"
    values = measurements(column, find_markers(column.finite, *column.bounds))
    distinct = np.unique(values[:_FIRST_LOOK])
    if len(distinct) <= _MAX_INTEGER_CLASSES or column.name_hint == "code":
        distinct = np.unique(values)
    if (distinct % 1).any() or column.share(lambda text: "%" in text) >= 0.5:
        return True, "numbers with decimals"
    recur = len(values) >= _MIN_ROWS_PER_CLASS * len(distinct)
    if len(distinct) <= 2 or (len(distinct) <= _MAX_INTEGER_CLASSES and recur):
        return False, _FEW_WHOLE_NUMBERS
    if column.name_hint == "code":
        return False, "whole numbers under a name for a code"
    column.notices.append(
        f"Target {column.name!r} has many distinct whole numbers, so the task is regression. "
        "If they are classes, give --task multiclass."
    )
    return True, "whole numbers with many distinct values"


def _regression(column: ColumnStats, reason: str) -> Target:
    if not column.is_numbers and column.words:
        word, count = next(iter(column.words)), sum(column.words.values())
        raise BroadloomError(
            f"Target {column.name!r} holds text such as {word[:40]!r} in {count:,} rows. "
            "Regression needs numbers: correct those values, or choose classification."
        )
    field = number_field(column, reason)
    values = measurements(column, field.markers)
    if not len(values):
        raise BroadloomError(f"Target {column.name!r} has no finite value. Choose a column with values.")
    if column.hint.markers is None:  # one marker among the labels of a test file would swamp its score
        unseen = impossible_values(float(values.min()), float(values.max()))
        field = replace(field, markers=tuple(sorted({*field.markers, *unseen})))
    return Target(column.name, "regression", reason, field=field)


def _classification(column: ColumnStats, request: Request, reason: str) -> Target:
    name = column.name
    _check_class_count(name, column.raw.n_unique() - column.raw.has_nulls(), None)
    field = _label_field(column)
    counts = read_categories(column.text, field).drop_nulls().alias("label").value_counts()
    labels = [label for label in counts["label"].to_list() if not field.numeric or _is_class(label, column, field)]
    _check_class_count(name, len(labels), int(counts["count"].sum()))
    if len(labels) < 2:
        raise BroadloomError(
            f"Target {name!r} has only one class ({(labels or [''])[0]!r}) in {column.origin}. "
            "A model needs rows of at least two classes to learn from."
        )
    if request.task == "binary" and len(labels) > 2:
        raise BroadloomError(
            f"Target {name!r} has {len(labels)} classes ({listed(sorted(labels))}), but a binary task needs two. "
            "Correct the labels, or give --task multiclass."
        )
    if field.numeric:
        labels.sort(key=_number_order)
    else:
        labels.sort(key=_binary_order if len(labels) == 2 else _word_order)
    classes = _as_the_user_had_them(labels, column, field)
    if request.class_names is not None:
        classes = _named(labels, list(request.class_names), field)
    task: Task = request.task or ("binary" if len(labels) == 2 else "multiclass")
    if request.positive_class is not None and _index_of(request.positive_class, labels, classes, field, task) == 0:
        labels, classes = labels[::-1], classes[::-1]
    return Target(name, task, reason, tuple(classes), tuple(labels), field)


def _is_class(label: str, column: ColumnStats, field: Field) -> bool:
    """Among numbers, a stray word, an infinity or a marker is none."""
    number = parse_number(label)
    return label not in column.words and (number is None or (math.isfinite(number) and number not in field.markers))


def _check_class_count(name: str, classes: int, rows: int | None) -> None:
    hardly_recur = rows is not None and rows >= _MIN_IDENTIFIER_ROWS and classes > _MAX_CLASS_SHARE * rows
    if classes > limits.MAX_CLASSES or hardly_recur:
        limit = f"the limit is {limits.MAX_CLASSES:,} classes" if rows is None else f"there are only {rows:,} rows"
        raise BroadloomError(
            f"Target {name!r} has {classes:,} distinct values and {limit}, so it looks like an identifier. "
            "Choose another target, or give --task regression if these are amounts."
        )


def _label_field(column: ColumnStats) -> Field:
    field = category_field(column, "labels", as_written=True)
    has_few_strays = column.is_numbers and sum(column.words.values()) <= max(1, len(column.raw) // _LABELS_PER_STRAY)
    if has_few_strays and column.words and not column.seconds_per_unit:
        field = Field(column.name, "category", numeric=True, decimal=column.decimal)
    if field.numeric:  # 999 is often the code of a class, such as "other"
        return replace(field, markers=markers_of(column, negative_only=True))
    real = _real_na_tokens(column)
    spellings = tuple(text for text in field.spellings if text.lower() in real or text.lower() not in field.real_marks)
    return replace(field, real_marks=tuple(token for token in field.real_marks if token in real), spellings=spellings)


def _real_na_tokens(column: ColumnStats) -> set[str]:
    """The words for a missing value that are classes in this company: NA beside EU and AS, but not beside yes."""
    answers = (_NEGATIVE, _POSITIVE)
    others = [text for text in column.sample if not any(answer.fullmatch(text.lower()) for answer in answers)]
    real = {"none", "nil"} if others else set()
    if others and all(text.isupper() and len(text) in _ABBREVIATION_LETTERS for text in others):
        real.add("na")
    if "+" in column.sample:
        real.add("-")
    return real


def _number_order(label: str) -> tuple[Any, ...]:
    is_integer = label.isdecimal() and len(label) < _MAX_INTEGER_DIGITS
    return int(label) if is_integer else parse_number(label) or 0, label


def _word_order(label: str) -> tuple[Any, ...]:
    return label.casefold(), label


def _binary_order(label: str) -> tuple[Any, ...]:
    """The positive class comes last."""
    word = label.casefold()
    return bool(_POSITIVE.fullmatch(word)), not _NEGATIVE.match(word), word, label


def _as_the_user_had_them(labels: list[str], column: ColumnStats, field: Field) -> list[Any]:
    """The labels as Python values of the source's type."""
    dtype, untyped = column.raw.dtype, not column.table.table.typed
    if dtype == pl.Boolean:
        return [label == "true" for label in labels]
    if field.numeric and (dtype.is_numeric() or untyped) and all(parse_number(label) is not None for label in labels):
        are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,30}", label) for label in labels)
        if are_whole and (untyped or not dtype.is_float()):
            return [int(label) for label in labels]
        if not any(re.match(r"0[0-9]", label) for label in labels):
            return [parse_number(label) for label in labels]
    return list(labels)


def _named(labels: list[str], names: list[Any], field: Field) -> list[Any]:
    """The user's names in the order of `labels`. If they are the labels themselves, their own order does not count."""
    if len(names) != len(labels) or len(set(names)) != len(names):
        raise BroadloomError(
            f"Target {field.name!r} has {len(labels)} classes ({listed(labels)}), but {len(set(names))} distinct "
            "class names were given. Give one name for each, in that order."
        )
    by_label = {field.canonical(name): name for name in names}
    return [by_label[label] for label in labels] if set(by_label) == set(labels) else names


def _index_of(positive: Any, labels: list[str], classes: list[Any], field: Field, task: Task) -> int:
    if task != "binary":
        raise BroadloomError(f"Target {field.name!r} is not binary, so it has no positive class. Drop that option.")
    names = [cells.spell(name) for name in classes]
    for spellings, spelt in ((names, cells.spell(positive)), (labels, field.canonical(positive))):
        if spelt in spellings:
            return spellings.index(spelt)
    raise BroadloomError(f"Target {field.name!r} has no class {positive!r}. {suggest(positive, names)}")
