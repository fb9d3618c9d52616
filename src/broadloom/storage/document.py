"""Python values as a JSON document and its arrays, and back.

Scalars and lists stand in the document as they are. Everything else is an object with one of these forms:

    {"map": {...}}                                    a mapping
    {"array": NAME}                                   one of the arrays
    {"class": NAME, "number": N, "fields": {...}}     a stored dataclass
    {"same": N}                                       the dataclass with that number, again
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from broadloom.errors import BroadloomError
from broadloom.storage.classes import class_named, stored_class
from broadloom.storage.migrations import Instance

# Lists test for strings in place, because a vocabulary may have millions, and a call for each would be slow.


class Serializer:
    """Collects the arrays as it goes. What occurs twice, such as a vocabulary, is written once."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._numbers_by_id: dict[int, int] = {}
        self._array_names_by_id: dict[int, str] = {}

    def to_json(self, value: Any, path: str = "") -> Any:
        """`path` says where the value stands in the whole, and names its arrays."""
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray):
            return self._array(value, path)
        if isinstance(value, tuple | list):
            return [item if type(item) is str else self.to_json(item, f"{path}/{i}") for i, item in enumerate(value)]
        if isinstance(value, Mapping):
            return {"map": {key: self.to_json(item, f"{path}/{key}") for key, item in value.items()}}
        return self._dataclass(value, path)

    def _array(self, array: np.ndarray, path: str) -> Any:
        free_name = f"{path}#{len(self.arrays)}" if path in self.arrays else path
        name = self._array_names_by_id.setdefault(id(array), free_name)
        self.arrays[name] = np.asarray(array, order="C")
        return {"array": name}

    def _dataclass(self, value: Any, path: str) -> Any:
        names = stored_class(type(value))
        if names is None:
            raise BroadloomError(
                f"A {type(value).__name__} cannot be saved: a file holds no code. Use Broadloom's own parts."
            )
        if id(value) in self._numbers_by_id:
            return {"same": self._numbers_by_id[id(value)]}
        number = self._numbers_by_id[id(value)] = len(self._numbers_by_id)
        fields = {
            stored_name: self.to_json(getattr(value, python_name), f"{path}/{stored_name}")
            for python_name, stored_name in names.fields.items()
        }
        return {"class": names.name, "number": number, "fields": fields}


def parse(content: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """A document's content as dictionaries, lists, arrays and `Instance`s, which is the form that migrations edit."""
    by_number: dict[int, Instance] = {}

    def parsed(value: Any) -> Any:
        if isinstance(value, list):
            return [item if type(item) is str else parsed(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return arrays[value["array"]]
        if "map" in value:
            return {key: parsed(item) for key, item in value["map"].items()}
        if "same" in value:
            return by_number[value["same"]]
        instance = Instance(value["class"], {name: parsed(item) for name, item in value["fields"].items()})
        by_number[value["number"]] = instance
        return instance

    return parsed(content)


def build(content: Any) -> Any:
    """Turn instances into objects of today's classes, and lists into tuples. What occurs twice becomes one object."""
    objects: dict[Instance, Any] = {}

    def built(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(item if type(item) is str else built(item) for item in value)
        if isinstance(value, dict):
            return {key: built(item) for key, item in value.items()}
        if not isinstance(value, Instance):
            return value
        if value not in objects:
            names = class_named(value.name)
            python_names = {stored_name: python_name for python_name, stored_name in names.fields.items()}
            objects[value] = names.cls(**{python_names[name]: built(item) for name, item in value.fields.items()})
        return objects[value]

    return built(content)
