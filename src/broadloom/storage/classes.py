"""The dataclasses that files may hold, and the names under which files know them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)


@dataclasses.dataclass(frozen=True)
class StoredClass:
    """The names under which files know a dataclass and its fields. They stay when the code's names change."""

    cls: type
    name: str
    fields: Mapping[str, str]
    """The stored name of each field, by its name in Python."""


_BY_NAME: dict[str, StoredClass] = {}
_BY_CLASS: dict[type, StoredClass] = {}


def stored(name: str, **renamed: str) -> Callable[[_Class], _Class]:
    """Allow a dataclass in files. Reading builds these classes and no others.

    Args:
        name: What files call the class.
        renamed: For each field that files call something else, `python_name="stored_name"`.
    """

    def register(cls: _Class) -> _Class:
        fields = {field.name: renamed.get(field.name, field.name) for field in dataclasses.fields(cls)}
        _BY_NAME[name] = _BY_CLASS[cls] = StoredClass(cls, name, fields)
        return cls

    return register


def stored_class(cls: type) -> StoredClass | None:
    """How files name a class and its fields, or None if it cannot be stored."""
    return _BY_CLASS.get(cls)


def class_named(name: str) -> StoredClass:
    """The class that files call by this name."""
    return _BY_NAME[name]
