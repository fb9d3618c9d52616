"""Everything that trained weights depend on, as texts for a checkpoint to compare."""

import dataclasses
import hashlib
import json
import types
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from broadloom import storage, tables
from broadloom.arrays import leaves
from broadloom.columns import Encoder, Vocabulary
from broadloom.options import Options
from broadloom.runtime import user_code
from broadloom.storage import migrations

_OBJECT_OPTIONS = ("model", "columns", "loss", "optimizer", "wide_optimizer", "initializer", "warm_start")
"""Those that may hold Python objects. Stored fingerprints depend on this order, so a new one goes at the end."""
OWN_CODE = "the fingerprint of your own code and the values that it reads"
_BROADLOOMS = "an object of Broadloom's"
"""How the text for a loaded model starts, and that for a value that holds one of Broadloom's functions."""
_TABLE_DIGITS = 16
_OBJECT_DIGITS = 12
"""So much of a hash is kept: short enough for a message, and long enough never to match by chance."""


def run_fingerprint(data: Any, table: tables.Table, options: Options, reading: str) -> dict[str, str]:
    """What a run depends on, by names that a message can use. Without a checkpoint it is not needed, and is empty.

    Checkpoints hold these names and texts, so both must stay the same from release to release.

    Args:
        data: The training rows, as the user gave them.
        table: The same rows, opened.
        options: The run's options.
        reading: How the rows are cut into batches and shards, which decides their order.
    """
    if options.checkpoint_dir is None:
        return {}
    found = {name: repr(value) for name, value in options.plain().items() if name != "time_limit"}
    found["the data's fingerprint"] = table.fingerprint()[:_TABLE_DIGITS]
    found["the way that rows are read (by memory_limit and cluster)"] = reading
    if hasattr(data, "npartitions"):
        found["the Dask DataFrame"] = data._name
    if options.valid is not None:
        valid = tables.open_table(options.valid, like=tables.Schema((), layout=table.layout))
        found["the validation data's fingerprint"] = valid.fingerprint()[:_TABLE_DIGITS]

    objects = {name: getattr(options, name) for name in _OBJECT_OPTIONS}
    for name, value in objects.items():
        if name not in found and value is not None:
            found[name] = _described(name, value)
    code = user_code.fingerprint(list(objects.values()))
    if code:
        found[OWN_CODE] = code[:_OBJECT_DIGITS]
    return found


def _described(option: str, value: Any) -> str:
    content: Any
    if option == "warm_start" and isinstance(value, str | Path):
        what, content = "one", Path(value).expanduser().read_bytes()
    elif option == "warm_start":
        members = value.predictor.members
        what, content = _BROADLOOMS, [(leaves(member.params), leaves(dict(member.lookup_tables))) for member in members]
    elif isinstance(value, str):
        return value
    else:
        what, content = _BROADLOOMS if _holds_broadloom_function(value) else "one", value
    return f"{what} with the fingerprint {_digest(content)[:_OBJECT_DIGITS]}"


def differences(saved: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    """How a run differs from the one that a checkpoint is from, in words."""
    names = saved.keys() | current.keys()
    if OWN_CODE not in saved:  # a checkpoint of format version 1 knows only the outermost code, under the option's name
        names.discard(OWN_CODE)
    if migrations.HASHED_BROADLOOM in saved:  # such a hash changed with every release, and so tells nothing
        names.discard(migrations.HASHED_BROADLOOM)
        names -= {name for name in saved if current.get(name, "").startswith(_BROADLOOMS)}
    return [
        f"{name} was {saved.get(name, 'not set')} and is now {current.get(name, 'not set')}"
        for name in sorted(names)
        if saved.get(name) != current.get(name)
    ]


def inputs_fingerprint(encoder: Encoder) -> str:
    """What each weight stands for, without the fitted numbers, whose last digits differ between machines."""
    columns = [(column.label, getattr(column, "size", 0)) for column in encoder.parts]
    listed = [part.known.items for part in encoder.parts if isinstance(part, Vocabulary)]
    return hashlib.sha256(json.dumps([columns, listed]).encode()).hexdigest()[:_OBJECT_DIGITS]


def _digest(value: Any, within: tuple[int, ...] = ()) -> str:
    """A hash of a value's content. Checkpoints hold it, so it must stay the same from release to release.

    `within` has the ids of the values that contain this one, to end cycles.
    """
    if id(value) in within:
        return ""
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    parts = _parts(value)
    if parts is None:
        return type(value).__name__ if " at 0x" in repr(value) else repr(value)
    return _digest(" ".join(_digest(part, (*within, id(value))) for part in parts).encode())


def _parts(value: Any) -> Iterable[Any] | None:
    """What a value is made of, or None if it is simple. What a function reads besides is `user_code`'s concern."""
    if isinstance(value, type):
        return None
    if hasattr(value, "shape") and hasattr(value, "__array__"):
        return [np.asarray(value).tobytes()]
    if _is_broadloom_function(value):
        return [value.__name__]  # its code changes from release to release
    if isinstance(value, types.FunctionType):
        return [value.__code__, value.__defaults__, user_code.closure(value)]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if dataclasses.is_dataclass(value):
        return _named_fields(value)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, frozenset | set):
        return sorted(value, key=repr)
    return value if isinstance(value, tuple | list) else None


def _is_broadloom_function(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and value.__globals__.get("__name__", "").startswith("broadloom.")


def _holds_broadloom_function(value: Any, within: tuple[int, ...] = ()) -> bool:
    if id(value) in within:
        return False
    parts = _parts(value) or ()
    return _is_broadloom_function(value) or any(_holds_broadloom_function(part, (*within, id(value))) for part in parts)


def _named_fields(instance: Any) -> Iterator[Any]:
    """A dataclass's name and then its fields, by the names that files use, which outlast those of the code."""
    stored = storage.stored_class(type(instance))
    yield stored.name if stored else type(instance).__name__
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        # Without the defaults, a field that a later release adds leaves earlier checkpoints valid.
        is_default = isinstance(value, str | int | float | None) and value == field.default
        if not is_default:
            yield stored.fields[field.name] if stored else field.name, value
