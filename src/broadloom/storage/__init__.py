"""Model files and checkpoints: a zip of one JSON `document` and its arrays in safetensors, without pickle.

A file may hold only the dataclasses that are marked as `stored`, under names that stay when the code's change.
`migrations` brings an older file's content up to today's form.
"""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import safetensors.numpy

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.host.files import replacing
from broadloom.storage import document, migrations
from broadloom.storage.classes import stored, stored_class

__all__ = ["DAMAGE", "VERSION", "damaged", "read", "stored", "stored_class", "write"]

VERSION = 3
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, MemoryError)
"""What using the content of a damaged file can raise."""
_DAMAGED_CONTAINER = (*DAMAGE, OSError, EOFError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError)
_WRONG_PATH = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_DOCUMENT = "document.json"
_ARRAYS = "arrays.safetensors"


def write(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Write a "model" or a "checkpoint" atomically. Equal content gives equal bytes.

    The content is made of JSON values, tuples, arrays and `stored` dataclasses.
    """
    serializer = document.Serializer()
    whole = {"format": f"broadloom {kind}", "version": VERSION, "content": serializer.to_json(content)}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(whole), zipfile.ZIP_DEFLATED, compresslevel=1)
        archive.writestr(zipfile.ZipInfo(_ARRAYS), safetensors.numpy.save(serializer.arrays))  # weights hardly compress


def read(path: str | os.PathLike[str], kind: str) -> Any:
    """Return what `write` stored, in today's form and with sequences as tuples."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            _check_size(archive, path)
            whole = json.loads(archive.read(_DOCUMENT))
            _check_format(whole, kind, path)
            arrays = safetensors.numpy.load(archive.read(_ARRAYS))
    except _WRONG_PATH as error:
        raise BroadloomError(f"Cannot read the {kind} {path}: {error.strerror}. Check the path.") from error
    except BroadloomError:
        raise
    except _DAMAGED_CONTAINER as error:
        raise damaged(path, kind, error) from error
    try:
        content = document.parse(whole["content"], arrays)
        migrations.upgrade(kind, whole["version"], content)
        return document.build(content)
    except DAMAGE as error:
        raise damaged(path, kind, error) from error


def damaged(path: str | os.PathLike[str], kind: str, error: Exception) -> BroadloomError:
    """The error for a file whose content raised another."""
    return BroadloomError(
        f"{path} is damaged or is not a Broadloom {kind} ({error!s:.200}). Copy it again, or train again."
    )


def _check_size(archive: zipfile.ZipFile, path: str | os.PathLike[str]) -> None:
    size = sum(entry.file_size for entry in archive.infolist())
    if size > limits.MAX_MODEL_BYTES:
        raise BroadloomError(
            f"{path} unpacks to {size:,} bytes, past the limit of {limits.MAX_MODEL_BYTES:,}. "
            "Train with smaller tables."
        )


def _check_format(whole: dict[str, Any], kind: str, path: str | os.PathLike[str]) -> None:
    if whole["format"] != f"broadloom {kind}":
        raise ValueError(f"it holds a {whole['format']!r:.40}")
    if whole["version"] > VERSION:
        raise BroadloomError(
            f"{path} has format version {whole['version']}, written by a newer Broadloom; "
            f"this one reads up to version {VERSION}. Upgrade Broadloom."
        )
