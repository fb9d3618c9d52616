"""Atomic writes: a failure never damages the file that was there."""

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
_STANDARD_DESCRIPTORS = {"stdout": 1, "stderr": 2}
_ROOT_USER = 0


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` only if the block succeeds.

    A device, a pipe or a descriptor such as /dev/stdout is written to, and never replaced.
    """
    if _descriptor(path) is not None:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder, "output")
            yield scratch
            with scratch.open("rb") as written, writing(path) as file:
                shutil.copyfileobj(written, file)
        return
    destination = Path(path).expanduser()
    if os.path.isdir(destination):
        raise BroadloomError(f"Cannot write {path}: it is a folder. Name a file.")
    try:
        if destination.exists() and not destination.is_file():
            yield destination
        else:
            with _scratch_beside(destination) as scratch:
                yield scratch
    except OSError as error:
        raise BroadloomError(
            f"Cannot write {path}: {error.strerror or error}. Check that the folder exists, is writable and has room."
        ) from error


@contextmanager
def _scratch_beside(destination: Path) -> Iterator[Path]:
    """Yield a hidden file in the destination's folder, and then rename it, which is atomic within a folder."""
    final = Path(os.path.realpath(destination))  # a link stays, and the file behind it is replaced
    scratch = final.parent / f".{secrets.token_hex(4)}.partial{destination.suffix}"
    try:
        scratch.touch()
        if final.exists():
            shutil.copymode(final, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(final)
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
    return int(match["number"]) if match["number"] else _STANDARD_DESCRIPTORS[match["name"]]


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path on which `replacing` would fail, or a file that is marked as read-only."""
    try:
        problem = _why_unwritable(Path(path).expanduser())
    except OSError as error:  # such as a name that is too long, or a loop of links
        problem = error.strerror
    if problem:
        raise BroadloomError(f"Cannot write {path}: {problem}. Choose another path.")


def _why_unwritable(path: Path) -> str | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return _why_folder_refuses(path, owner=None)
    if stat.S_ISDIR(status.st_mode):
        return "it is a folder"
    if not (status.st_mode & _WRITE_BITS and os.access(path, os.W_OK)):  # root has access without the bits
        return "it is read-only"
    if not stat.S_ISREG(status.st_mode):  # a device or a pipe needs no scratch file
        return None
    return _why_folder_refuses(path, owner=status.st_uid)


def _why_folder_refuses(path: Path, owner: int | None) -> str | None:
    """Why no scratch file can take the place of `path`. `owner` is that of the file there, if there is one."""
    folder = Path(os.path.realpath(path)).parent
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return "its folder does not exist or is not writable"
    status = folder.stat()
    is_sticky = status.st_mode & stat.S_ISVTX  # as /tmp is
    if owner is not None and is_sticky and os.geteuid() not in (_ROOT_USER, owner, status.st_uid):
        return "in this shared folder only its owner may replace it"
    return None
