"""Whether one model can take another's place without its clients noticing."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from broadloom.model import Model


def differences(old: "Model", new: "Model") -> list[str]:
    """Why the requests that `old` answers would fail with `new`, or their replies would mean something else."""
    if (old.task, old.target.name) != (new.task, new.target.name):
        return [f"its task is {new.task} of {new.target.name!r}, not {old.task} of {old.target.name!r}"]
    found = []
    if repr(old.classes) != repr(new.classes):  # 1 equals True in Python, but not in JSON
        found.append(f"its classes are {new.classes!r:.200}, not {old.classes!r:.200}")
    before, after = _inputs(old), _inputs(new)
    for name, kind in after.items():
        if name not in before:
            found.append(f"it needs another input, {name!r}")
        elif kind != before[name]:
            found.append(f"it takes the input {name!r} as {kind}, not as {before[name]}")
    # Training may find no use for a column. But a table that lacked the column is probably the wrong table.
    known = {*after, *new.schema.layout.names}
    found += [f"it lacks the input {name!r}" for name in before if name not in known]
    return found


def _inputs(model: "Model") -> dict[str, str]:
    """What a client must send for each column. Of a column that is read in two ways, the stricter reading counts."""
    kinds: dict[str, set[str]] = {}
    for field in model.schema.fields:
        kinds.setdefault(field.name, set()).add(field.kind)
    strict = ("number", "date", "list")
    return {name: next((f"a {kind}" for kind in strict if kind in found), "text") for name, found in kinds.items()}
