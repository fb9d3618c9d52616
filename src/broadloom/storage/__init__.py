"""Model files and checkpoints: a zip of one JSON document and its arrays in safetensors, without pickle."""

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.host.files import replacing
from broadloom.storage import migrations
from broadloom.storage.migrations import Instance

VERSION = 3
_DOCUMENT, _ARRAYS = "document.json", "arrays.safetensors"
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


def write(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Write JSON values, tuples, arrays and `stored` dataclasses atomically. Equal content gives equal bytes."""
    packer = _Packer()
    document = {"format": f"broadloom {kind}", "version": VERSION, "content": packer.pack(content, "")}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document), zipfile.ZIP_DEFLATED, 1)
        archive.writestr(zipfile.ZipInfo(_ARRAYS), safetensors.numpy.save(packer.arrays))


def read(path: str | os.PathLike[str], kind: str) -> Any:
    """Return what `write` stored, in today's form and with sequences as tuples."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            if (size := sum(entry.file_size for entry in archive.infolist())) > limits.MAX_MODEL_BYTES:
                raise BroadloomError(
                    f"{path} unpacks to {size:,} bytes, past the limit of {limits.MAX_MODEL_BYTES:,}. "
                    "Train with smaller tables."
                )
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] != f"broadloom {kind}":
                raise ValueError(f"it holds a {document['format']!r:.40}")
            if document["version"] > VERSION:
                raise BroadloomError(
                    f"{path} has format version {document['version']}, written by a newer Broadloom; "
                    f"this one reads up to version {VERSION}. Upgrade Broadloom."
                )
            arrays = safetensors.numpy.load(archive.read(_ARRAYS))
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise BroadloomError(f"Cannot read the {kind} {path}: {error.strerror}. Check the path.") from error
    except BroadloomError:
        raise
    except (*DAMAGE, OSError, EOFError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError) as error:
        raise damaged(path, kind, error) from error
    try:
        content = _unpack(document["content"], arrays, {})
        migrations.upgrade(kind, document["version"], content)
        return _build(content, {})
    except DAMAGE as error:
        raise damaged(path, kind, error) from error


DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, MemoryError)
"""What using the content of a damaged file can raise."""


def damaged(path: str | os.PathLike[str], kind: str, error: Exception) -> BroadloomError:
    return BroadloomError(
        f"{path} is damaged or is not a Broadloom {kind} ({error!s:.200}). Copy it again, or train again."
    )


class _Packer:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        # An object or array that occurs twice, such as a vocabulary, is written once.
        self._numbers: dict[int, int] = {}
        self._names: dict[int, str] = {}

    def pack(self, value: Any, place: str) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray):
            name = self._names.setdefault(id(value), f"{place}#{len(self.arrays)}" if place in self.arrays else place)
            self.arrays[name] = np.asarray(value, order="C")
            return {"array": name}
        if isinstance(value, tuple | list):
            return [item if type(item) is str else self.pack(item, f"{place}/{i}") for i, item in enumerate(value)]
        if isinstance(value, Mapping):
            return {"map": {key: self.pack(item, f"{place}/{key}") for key, item in value.items()}}
        names = stored_class(type(value))
        if names is None:
            raise BroadloomError(
                f"A {type(value).__name__} cannot be saved: a file holds no code. Use Broadloom's own parts."
            )
        if id(value) in self._numbers:
            return {"same": self._numbers[id(value)]}
        number = self._numbers[id(value)] = len(self._numbers)
        fields = {name: self.pack(getattr(value, own), f"{place}/{name}") for own, name in names.fields.items()}
        return {"class": names.name, "number": number, "fields": fields}


def _unpack(value: Any, arrays: Mapping[str, np.ndarray], objects: dict[int, Instance]) -> Any:
    """The document's JSON as dictionaries, lists, arrays and instances, which is the form that migrations edit."""
    if isinstance(value, list):
        return [item if type(item) is str else _unpack(item, arrays, objects) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "map" in value:
        return {key: _unpack(item, arrays, objects) for key, item in value["map"].items()}
    if "same" in value:
        return objects[value["same"]]
    fields = {name: _unpack(item, arrays, objects) for name, item in value["fields"].items()}
    objects[value["number"]] = Instance(value["class"], fields)
    return objects[value["number"]]


def _build(value: Any, built: dict[Instance, Any]) -> Any:
    """Turn instances into objects of today's classes. An instance that occurs twice becomes one object."""
    if isinstance(value, list):
        return tuple(item if type(item) is str else _build(item, built) for item in value)
    if isinstance(value, dict):
        return {key: _build(item, built) for key, item in value.items()}
    if not isinstance(value, Instance):
        return value
    if value not in built:
        names = _BY_NAME[value.name]
        python_names = {name: own for own, name in names.fields.items()}
        built[value] = names.cls(**{python_names[name]: _build(item, built) for name, item in value.fields.items()})
    return built[value]
