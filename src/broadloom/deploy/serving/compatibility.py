"""Whether one model can take another's place without its clients noticing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from broadloom.tables import Field

if TYPE_CHECKING:
    from broadloom.model import Model

_STRICT_KINDS = ("number", "date", "list")
"""Fields of these kinds refuse some values or give them another meaning. The others take any text."""


def incompatibilities(old: "Model", new: "Model") -> list[str]:
    """Why requests for `old` would fail with `new`, or their replies would change meaning, as clauses about `new`."""
    old_purpose = f"{old.task} of {old.target.name!r}"
    new_purpose = f"{new.task} of {new.target.name!r}"
    if new_purpose != old_purpose:
        return [f"its task is {new_purpose}, not {old_purpose}"]

    reasons = []
    if repr(old.classes) != repr(new.classes):  # 1 equals True in Python, but not in JSON
        reasons.append(f"its classes are {new.classes!r:.200}, not {old.classes!r:.200}")
    return reasons + _input_incompatibilities(old, new)


def _input_incompatibilities(old: "Model", new: "Model") -> list[str]:
    old_types = _input_types(old)
    new_types = _input_types(new)
    reasons = []
    for name, new_type in new_types.items():
        if name not in old_types:
            reasons.append(f"it needs another input, {name!r}")
        elif new_type != old_types[name]:
            reasons.append(f"it takes the input {name!r} as {new_type}, not as {old_types[name]}")
    # Training may find no use for a column. But a table that lacked the column is probably the wrong table.
    seen_in_training = {*new_types, *new.schema.layout.names}
    return reasons + [f"it lacks the input {name!r}" for name in old_types if name not in seen_in_training]


def _input_types(model: "Model") -> dict[str, str]:
    return {name: _input_type(fields) for name, fields in model.schema.fields_by_column.items()}


def _input_type(fields: Sequence[Field]) -> str:
    """What a client must send for a column, in words. If the column has several fields, the strictest counts."""
    kinds = {field.kind for field in fields}
    for kind in _STRICT_KINDS:
        if kind in kinds:
            return f"a {kind}"
    return "text"
