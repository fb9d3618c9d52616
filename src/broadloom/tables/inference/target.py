"""The target: choosing the task, and ordering the classes."""

import math
import re
from dataclasses import replace

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError, suggest
from broadloom.tables.inference import thresholds
from broadloom.tables.inference.categories import category_field
from broadloom.tables.inference.column_stats import ColumnStats
from broadloom.tables.inference.numbers import measurements, number_field, sentinels_of
from broadloom.tables.inference.sentinels import find_sentinels, impossible_values
from broadloom.tables.parse import cells
from broadloom.tables.parse.bad_cells import MAX_QUOTED_LENGTH
from broadloom.tables.parse.categories import read_categories
from broadloom.tables.parse.labels import listed
from broadloom.tables.parse.numbers import parse_number
from broadloom.tables.request import Request
from broadloom.tables.schema import TARGET_TYPES, ClassName, Field, Target, TargetType, TaskName

_FIRST_LOOK_ROWS = 10_000  # if these have many distinct values, the others need not be counted
_MAX_INTEGER_DIGITS = 100  # Python refuses to convert much longer ones

_FEW_WHOLE_NUMBERS = "whole numbers with few distinct values"
_NUMERIC_CODES = "whole numbers under a name for a code"

# Labels that name the negative and the positive class. A negative one may go on, as in `not fraud`.
_NEGATIVE = re.compile(r"(?:no|not|non|n|false|f|neg|negative|nein|normal|benign|healthy|legit|ham)(?![^\W_])")
_POSITIVE = re.compile(r"yes|y|true|t|pos|positive|ja|oui|si|sí|wahr|vrai|verdadero")


def infer_target(column: ColumnStats, request: Request) -> Target:
    """Decide the task and the classes.

    Args:
        column: The target's cells, among which must be every distinct label.
        request: What the user said.

    Example:
        >>> def show(labels):
        ...     target = infer_target(ColumnStats.of("y", labels), Request())
        ...     print(target.task, target.classes)
        >>> show([1.5, 2.0, 7.25])
        regression ()
        >>> show([3, 1, 2] * 3)
        multiclass (1, 2, 3)

        The positive class comes last, however often it occurs:

        >>> show(["fraud", "not fraud", "fraud"])
        binary ('not fraud', 'fraud')
    """
    name, task = column.name, request.task
    if task is not None and task not in list(TARGET_TYPES):
        raise BroadloomError(f"There is no task called {task!r}. {suggest(task, TARGET_TYPES)}")
    if column.raw.dtype.is_nested():
        raise BroadloomError(f"Target {name!r} holds several values in a cell. Choose a column with one per row.")
    if not column.sample:
        raise BroadloomError(
            f"Target {name!r} is missing in every row of {column.origin}. Choose a column with values."
        )

    has_class_options = request.class_names is not None or request.positive_class is not None
    if task is not None:
        is_numeric, reason = TARGET_TYPES[task].kind == "number", "as asked"
    elif has_class_options or column.hint.kind == "category":
        is_numeric, reason = False, "as asked"
    else:
        is_numeric, reason = _guess_is_numeric(column)

    if not is_numeric:
        return _class_target(column, request, reason)
    if has_class_options:
        raise BroadloomError(f"Target {name!r} has no classes in regression. Drop the class options or the task.")
    return Target(name, task or _default_task(TargetType("number")), reason, field=_numeric_field(column, reason))


def _default_task(target_type: TargetType) -> TaskName:
    return next(task for task, its_type in TARGET_TYPES.items() if its_type == target_type)


def _guess_is_numeric(column: ColumnStats) -> tuple[bool, str]:
    """Whether the target is read as numbers rather than class labels, and why."""
    if column.hint.kind == "number":
        return True, "declared a number"
    if not column.holds_numbers or column.annotation in ("category", "ordered category"):
        return False, "labels"
    declared = column.hint.markers
    sentinels = find_sentinels(column.finite, *column.bounds) if declared is None else tuple(declared)
    values = measurements(column, sentinels)
    distinct = np.unique(values[:_FIRST_LOOK_ROWS])
    if len(distinct) <= thresholds.MAX_INTEGER_CLASSES or column.name_hint == "code":
        distinct = np.unique(values)
    if (distinct % 1).any() or column.mostly_percentages:
        return True, "numbers with decimals"
    recur = len(values) >= thresholds.MIN_ROWS_PER_CLASS * len(distinct)
    if len(distinct) <= 2 or (len(distinct) <= thresholds.MAX_INTEGER_CLASSES and recur):
        return False, _FEW_WHOLE_NUMBERS
    if column.name_hint == "code":
        return False, _NUMERIC_CODES
    column.notices.append(
        f"Target {column.name!r} has many distinct whole numbers, so the task is regression. "
        'If they are classes, give `task="multiclass"`.'
    )
    return True, "whole numbers with many distinct values"


def _numeric_field(column: ColumnStats, reason: str) -> Field:
    if not column.holds_numbers and column.unparsable:
        word = next(iter(column.unparsable))
        count = column.unparsable.total()
        raise BroadloomError(
            f"Target {column.name!r} holds text such as {word[:MAX_QUOTED_LENGTH]!r} in {count:,} rows. "
            "Regression needs numbers: correct those values, or choose classification."
        )
    field = number_field(column, reason)
    values = measurements(column, field.markers)
    if not len(values):
        raise BroadloomError(f"Target {column.name!r} has no finite value. Choose a column with values.")
    if column.hint.markers is None:  # one sentinel among the labels of a test file would swamp its score
        unseen = impossible_values(float(values.min()), float(values.max()))
        field = replace(field, markers=tuple(sorted({*field.markers, *unseen})))
    return field


def _class_target(column: ColumnStats, request: Request, reason: str) -> Target:
    n_values = column.raw.drop_nulls().n_unique()
    _check_class_limit(column.name, n_values)  # before the work on each distinct value
    field = _label_field(column)
    labels = _sorted_labels(column, field)
    task = request.task or _default_task(TargetType("category", is_binary=len(labels) == 2))
    is_binary = TARGET_TYPES[task].is_binary
    if is_binary and len(labels) > 2:
        raise BroadloomError(
            f"Target {column.name!r} has {len(labels)} classes ({listed(sorted(labels))}), but a binary task needs "
            'two. Correct the labels, or give `task="multiclass"`.'
        )
    if request.class_names is None:
        classes = _in_source_type(labels, column, field)
    else:
        classes = _names_in_label_order(labels, list(request.class_names), field)
    if request.positive_class is not None:
        if not is_binary:
            raise BroadloomError(
                f"Target {column.name!r} is not binary, so it has no positive class. Drop that option."
            )
        if _class_index(request.positive_class, labels, classes, field) == 0:
            labels.reverse()
            classes.reverse()
    if reason in (_FEW_WHOLE_NUMBERS, _NUMERIC_CODES) and not is_binary:
        column.notices.append(
            f"Target {column.name!r} has {len(classes)} distinct whole numbers, so they are taken as classes. "
            'If they are amounts, give `task="regression"`.'
        )
    return Target(column.name, task, reason, tuple(classes), tuple(labels), field)


def _sorted_labels(column: ColumnStats, field: Field) -> list[str]:
    """The canonical form of each class. There are at least two, and they recur."""
    categories = read_categories(column.text, field).drop_nulls()
    labels = categories.unique().to_list()
    if field.numeric:
        labels = [label for label in labels if _is_numeric_class(label, column, field)]
    n_rows = len(categories)
    if n_rows >= thresholds.MIN_IDENTIFIER_ROWS and len(labels) > thresholds.MAX_CLASSES_PER_ROW * n_rows:
        raise _identifier_error(column.name, len(labels), f"there are only {n_rows:,} rows")
    if len(labels) < 2:
        only = labels[0] if labels else ""
        raise BroadloomError(
            f"Target {column.name!r} has only one class ({only!r}) in {column.origin}. "
            "A model needs rows of at least two classes to learn from."
        )
    if field.numeric:
        return sorted(labels, key=_by_number)
    return sorted(labels, key=_positive_last if len(labels) == 2 else _alphabetical)


def _is_numeric_class(label: str, column: ColumnStats, field: Field) -> bool:
    """Among numbers, an unparsable value, an infinity or a sentinel is no class."""
    if label in column.unparsable:
        return False
    number = parse_number(label)
    return number is None or (math.isfinite(number) and number not in field.markers)


def _check_class_limit(name: str, n_values: int) -> None:
    if n_values > limits.MAX_CLASSES:
        raise _identifier_error(name, n_values, f"the limit is {limits.MAX_CLASSES:,} classes")


def _identifier_error(name: str, n_values: int, but: str) -> BroadloomError:
    return BroadloomError(
        f"Target {name!r} has {n_values:,} distinct values and {but}, so it looks like an identifier. "
        'Choose another target, or give `task="regression"` if these are amounts.'
    )


def _label_field(column: ColumnStats) -> Field:
    """The field that reads class labels. Unlike a feature's, its NA tokens are mostly missing, and not categories."""
    field = category_field(column, "labels", keep_times=True)
    if column.holds_numbers and not column.seconds_per_unit:
        max_typos = max(1, len(column.raw) // thresholds.ROWS_PER_UNPARSABLE_LABEL)
        if 0 < column.unparsable.total() <= max_typos:
            field = Field(column.name, "category", numeric=True, decimal=column.decimal)
    if field.numeric:  # 999 is often the code of a class, such as "other"
        return replace(field, markers=sentinels_of(column, negative_only=True))
    missing = set(field.real_na_tokens) - _na_tokens_that_are_classes(column)
    return replace(
        field,
        real_na_tokens=tuple(token for token in field.real_na_tokens if token not in missing),
        canonical_forms=tuple(form for form in field.canonical_forms if form.lower() not in missing),
    )


def _na_tokens_that_are_classes(column: ColumnStats) -> set[str]:
    """By the other labels: `NA` is a class beside `EU` and `AS`, but not beside `yes`."""
    others = [text for text in column.sample if not _is_yes_or_no(text)]
    tokens = {"none", "nil"} if others else set()
    if others and all(text.isupper() and len(text) in thresholds.ABBREVIATION_LENGTHS for text in others):
        tokens.add("na")
    if "+" in column.sample:
        tokens.add("-")
    return tokens


def _is_yes_or_no(label: str) -> bool:
    return bool(_NEGATIVE.fullmatch(label.lower()) or _POSITIVE.fullmatch(label.lower()))


def _by_number(label: str) -> tuple[float, str]:
    if label.isdecimal() and len(label) < _MAX_INTEGER_DIGITS:
        return int(label), label  # exact, where a float is not
    return parse_number(label) or 0, label


def _alphabetical(label: str) -> tuple[str, str]:
    return label.casefold(), label


def _positive_last(label: str) -> tuple[bool, bool, str, str]:
    word = label.casefold()
    is_positive = bool(_POSITIVE.fullmatch(word))
    is_negative = bool(_NEGATIVE.match(word))
    return is_positive, not is_negative, word, label


def _in_source_type(labels: list[str], column: ColumnStats, field: Field) -> list[ClassName]:
    """The labels as Python values of the type that the user had, which is what predictions give."""
    dtype = column.raw.dtype
    if dtype == pl.Boolean:
        return [label == "true" for label in labels]
    is_text_file = not column.table.typed
    if not field.numeric or not (dtype.is_numeric() or is_text_file):
        return list(labels)
    numbers = [number for number in map(parse_number, labels) if number is not None]
    if len(numbers) < len(labels):
        return list(labels)
    are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,30}", label) for label in labels)
    if are_integers and (is_text_file or not dtype.is_float()):
        return [int(label) for label in labels]
    has_leading_zeros = any(re.match(r"0[0-9]", label) for label in labels)
    return list(labels) if has_leading_zeros else list(numbers)


def _names_in_label_order(labels: list[str], names: list[ClassName], field: Field) -> list[ClassName]:
    """The user's names in the order of `labels`. If they are the labels themselves, their own order does not count."""
    if len(names) != len(labels) or len(set(names)) != len(names):
        raise BroadloomError(
            f"Target {field.name!r} has {len(labels)} classes ({listed(labels)}), but {len(set(names))} distinct "
            "class names were given. Give one name for each, in that order."
        )
    by_label = {field.canonical(name): name for name in names}
    return [by_label[label] for label in labels] if set(by_label) == set(labels) else names


def _class_index(wanted: ClassName, labels: list[str], classes: list[ClassName], field: Field) -> int:
    """The position of a class that the user gave by its name, or else by its label."""
    names = [cells.spell(name) for name in classes]
    if cells.spell(wanted) in names:
        return names.index(cells.spell(wanted))
    label = field.canonical(wanted)
    if label in labels:
        return labels.index(label)
    raise BroadloomError(f"Target {field.name!r} has no class {wanted!r}. {suggest(wanted, names)}")
