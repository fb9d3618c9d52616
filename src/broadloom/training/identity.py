"""Everything that trained weights depend on, as texts for a checkpoint to compare."""

import dataclasses
import hashlib
import json
import types
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from broadloom import tables
from broadloom.columns import Encoder, Vocabulary
from broadloom.options import Options

_OBJECTS = ("model", "columns", "loss", "optimizer", "wide_optimizer", "initializer", "warm_start")


def identity(data: Any, table: tables.Table, options: Options, reading: str) -> dict[str, str]:
    if options.checkpoint_dir is None:
        return {}
    found = {name: repr(value) for name, value in options.plain().items() if name != "time_limit"}
    found["the data's fingerprint"] = table.fingerprint()[:16]
    found["the way that rows are read (by memory_limit and cluster)"] = reading
    if hasattr(data, "npartitions"):
        found["the Dask DataFrame"] = data._name
    if options.valid is not None:
        valid = tables.open_table(options.valid, like=tables.Schema((), layout=table.layout))
        found["the validation data's fingerprint"] = valid.fingerprint()[:16]
    for name in _OBJECTS:
        if name not in found and (value := getattr(options, name)) is not None:
            if name == "warm_start" and isinstance(value, str | Path):
                value = Path(value).expanduser().read_bytes()
            found[name] = value if isinstance(value, str) else f"one with the fingerprint {_digest(value, ())[:12]}"
    return found


def of_inputs(encoder: Encoder) -> str:
    """What each weight stands for, without the fitted numbers, whose last digits differ between machines."""
    columns = [(column.label, getattr(column, "size", 0)) for column in encoder.parts]
    listed = [part.known.items for part in encoder.parts if isinstance(part, Vocabulary)]
    return hashlib.sha256(json.dumps([columns, listed]).encode()).hexdigest()[:12]


def _is_default(value: Any, default: Any) -> bool:
    return isinstance(value, str | int | float | None) and value == default


def _digest(value: Any, within: tuple[int, ...]) -> str:
    """A hash of a value's content. A function counts as its code and the values that it closes over."""
    if id(value) in within:
        return ""
    parts: Any
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if hasattr(value, "shape") and hasattr(value, "__array__") and not isinstance(value, type):
        parts = [np.asarray(value).tobytes()]
    elif isinstance(value, types.FunctionType):
        parts = [value.__code__, value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
    elif isinstance(value, types.CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        # Without the defaults, a field that a later release adds leaves earlier checkpoints valid.
        pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        parts = [type(value).__name__, *((f.name, item) for f, item in pairs if not _is_default(item, f.default))]
    elif isinstance(value, Mapping | tuple | list | frozenset):
        parts = (
            value.items()
            if isinstance(value, Mapping)
            else sorted(value, key=repr)
            if isinstance(value, frozenset)
            else value
        )
    else:
        return repr(value) if " at 0x" not in repr(value) else type(value).__name__
    return _digest(" ".join(_digest(part, (*within, id(value))) for part in parts).encode(), ())
