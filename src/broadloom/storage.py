"""Model files and checkpoints: a zip of one JSON document and its arrays in safetensors, without pickle."""

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.files import replacing

VERSION = 1
_DOCUMENT, _ARRAYS = "document.json", "arrays.safetensors"
_CLASSES: dict[str, type] = {}
_Class = TypeVar("_Class", bound=type)


def stored(cls: _Class) -> _Class:
    """Allow a dataclass in files, under its own name. Reading builds these classes and no others."""
    _CLASSES[cls.__name__] = cls
    return cls


def write(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Write JSON values, tuples, arrays and `stored` dataclasses atomically. Equal content gives equal bytes."""
    packer = _Packer()
    document = {"format": f"broadloom {kind}", "version": VERSION, "content": packer.pack(content, "")}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document), zipfile.ZIP_DEFLATED, 1)
        archive.writestr(zipfile.ZipInfo(_ARRAYS), safetensors.numpy.save(packer.arrays))


def read(path: str | os.PathLike[str], kind: str) -> Any:
    """Return what `write` stored, with sequences as tuples."""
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
        return _unpack(document["content"], arrays, {})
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
        name = type(value).__name__
        if _CLASSES.get(name) is not type(value) or not dataclasses.is_dataclass(value):
            raise BroadloomError(f"A {name} cannot be saved: a file holds no code. Use Broadloom's own parts.")
        if id(value) in self._numbers:
            return {"same": self._numbers[id(value)]}
        number = self._numbers[id(value)] = len(self._numbers)
        fields = {f.name: self.pack(getattr(value, f.name), f"{place}/{f.name}") for f in dataclasses.fields(value)}
        return {"class": name, "number": number, "fields": fields}


def _unpack(value: Any, arrays: Mapping[str, np.ndarray], objects: dict[int, Any]) -> Any:
    if isinstance(value, list):
        return tuple(item if type(item) is str else _unpack(item, arrays, objects) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "map" in value:
        return {key: _unpack(item, arrays, objects) for key, item in value["map"].items()}
    if "same" in value:
        return objects[value["same"]]
    fields = {name: _unpack(item, arrays, objects) for name, item in value["fields"].items()}
    objects[value["number"]] = _CLASSES[value["class"]](**fields)
    return objects[value["number"]]
