"""Frozen dataclasses as JSON values, under names that do not follow Python's.

An attribute at its default is left out, so the defaults are part of the file format too.
"""

import dataclasses
import types
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin


def stored_as(name: str, default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Declare a dataclass field with the name that it has in files. `options` go to `dataclasses.field`."""
    return dataclasses.field(default=default, metadata={"stored": name}, **options)


def to_plain(value: Any) -> Any:
    """A dataclass, or a value inside one, as dicts, lists and scalars."""
    if isinstance(value, tuple):
        return [to_plain(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    items = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {field.metadata["stored"]: to_plain(item) for field, item in items if item != field.default}


def from_plain(kind: Any, saved: Any) -> Any:
    """The inverse of `to_plain`, for a value of the type `kind`. Raises ValueError if `saved` is none."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        return _from_union(arguments, saved)
    if origin is Literal and saved in arguments:
        return saved
    if origin is tuple and isinstance(saved, list | tuple):
        return tuple(item if type(item) is arguments[0] else from_plain(arguments[0], item) for item in saved)
    if origin is dict and isinstance(saved, Mapping):
        return {key: from_plain(arguments[1], item) for key, item in saved.items()}
    if dataclasses.is_dataclass(kind) and isinstance(saved, Mapping):
        return _from_fields(kind, saved)
    if type(saved) is kind or (kind is float and type(saved) is int):
        return saved
    raise ValueError(f"{saved!r:.40} is out of place")


def _from_union(kinds: tuple[Any, ...], saved: Any) -> Any:
    return saved if type(saved) in kinds else from_plain(kinds[0], saved)


def _from_fields(kind: Any, saved: Mapping[str, Any]) -> Any:
    fields = {field.metadata["stored"]: field for field in dataclasses.fields(kind)}
    try:
        return kind(**{fields[name].name: from_plain(fields[name].type, item) for name, item in saved.items()})
    except (KeyError, TypeError) as error:  # an unknown name, or a missing one
        raise ValueError(error) from error
