"""Writing files so that a failure never damages what was there."""

import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from broadloom.errors import BroadloomError

_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_DESCRIPTOR = re.compile(r"/dev/(?P<name>stdout|stderr)|/(?:dev|proc/self)/fd/(?P<number>[0-9]{1,9})")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix; it replaces `path` only if the block succeeds."""
    named = Path(path).expanduser()
    if _descriptor(path) is not None:
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, "output"))
            with scratch.open("rb") as written, writing(path) as file:
                shutil.copyfileobj(written, file)
        return
    if os.path.isdir(named):
        raise BroadloomError(f"Cannot write {path}: it is a folder. Name a file.")
    final = Path(os.path.realpath(named))
    scratch = final.parent / f".{secrets.token_hex(4)}.partial{named.suffix}"
    try:
        if named.exists() and not named.is_file():  # a device or a pipe is written to, never replaced
            yield named
            return
        scratch.touch()
        if final.exists():
            shutil.copymode(final, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(final)
    except OSError as error:
        raise BroadloomError(
            f"Cannot write {path}: {error.strerror or error}. Check that the folder exists, is writable and has room."
        ) from error
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """As `replacing`, but yield an open file. What goes to a descriptor such as /dev/stdout is not held back."""
    descriptor = _descriptor(path)
    if descriptor is None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            yield file
        return
    try:
        with open(descriptor, "wb", closefd=False) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BroadloomError(f"Cannot write {path}: {error.strerror or error}. Check where it leads.") from error


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """The open file that a path such as /dev/stdout names. The shell may be appending, so it is never replaced."""
    match = _DESCRIPTOR.fullmatch(os.path.abspath(path))
    if match is None:
        return None
    return int(match["number"]) if match["number"] else {"stdout": 1, "stderr": 2}[match["name"]]


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path on which `replacing` would fail, or a file that is marked as read-only."""
    try:
        problem = _why_unwritable(Path(path).expanduser())
    except OSError as error:  # such as a name that is too long, or a loop of links
        problem = error.strerror
    if problem:
        raise BroadloomError(f"Cannot write {path}: {problem}. Choose another path.")


def _why_unwritable(named: Path) -> str | None:
    try:
        file = named.stat()
    except (FileNotFoundError, NotADirectoryError):
        file = None
    if file and stat.S_ISDIR(file.st_mode):
        return "it is a folder"
    if file and not (file.st_mode & _WRITE_BITS and os.access(named, os.W_OK)):  # root has access without the bits
        return "it is read-only"
    if file and not stat.S_ISREG(file.st_mode):
        return None
    folder = Path(os.path.realpath(named)).parent
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return "its folder does not exist or is not writable"
    parent = folder.stat()
    if file and parent.st_mode & stat.S_ISVTX and os.geteuid() not in (0, file.st_uid, parent.st_uid):
        return "in this shared folder only its owner may replace it"
    return None
