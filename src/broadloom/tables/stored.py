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
    """A dataclass, or a value inside one, as dicts, lists and scalars.

    Example:
        >>> @dataclasses.dataclass(frozen=True)
        ... class Box:
        ...     sides: tuple[int, ...] = stored_as("size")
        ...     is_open: bool = stored_as("open", False)
        >>> to_plain(Box((2, 3)))
        {'size': [2, 3]}
        >>> from_plain(Box, {"size": [2, 3]})
        Box(sides=(2, 3), is_open=False)
    """
    if isinstance(value, tuple):
        return [to_plain(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    plain = {}
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        if item != field.default:
            plain[field.metadata["stored"]] = to_plain(item)
    return plain


def from_plain(annotation: Any, saved: Any) -> Any:
    """The inverse of `to_plain`.

    Args:
        annotation: The type of the result, such as a dataclass or `tuple[str, ...]`.
        saved: What `to_plain` gave.

    Raises:
        ValueError: If `saved` does not fit that type.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is types.UnionType:
        # Only the first member of a union may be a dataclass, as in `Field | None`.
        return saved if type(saved) in arguments else from_plain(arguments[0], saved)
    if origin is Literal and saved in arguments:
        return saved
    if origin is tuple and isinstance(saved, list | tuple):
        item_type, _ = arguments
        # A vocabulary is long, so its strings are spared a call each.
        return tuple(item if type(item) is item_type else from_plain(item_type, item) for item in saved)
    if origin is dict and isinstance(saved, Mapping):
        _, item_type = arguments
        return {key: from_plain(item_type, item) for key, item in saved.items()}
    if dataclasses.is_dataclass(annotation) and isinstance(saved, Mapping):
        return _build_dataclass(annotation, saved)
    if type(saved) is annotation or (annotation is float and type(saved) is int):
        return saved
    raise ValueError(f"{saved!r:.40} is out of place")


def _build_dataclass(cls: Any, saved: Mapping[str, Any]) -> Any:
    fields = {field.metadata["stored"]: field for field in dataclasses.fields(cls)}
    try:
        return cls(**{fields[name].name: from_plain(fields[name].type, item) for name, item in saved.items()})
    except (KeyError, TypeError) as error:  # an unknown name, or a missing one
        raise ValueError(error) from error
