"""Compiled programs on disk, for later processes.

JAX has such a cache, but only one for the whole process, so using it would change the settings of the program
that Broadloom runs in. It also never replaces an entry that is damaged.
"""

import hashlib
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path

import jax

from broadloom.errors import BroadloomError
from broadloom.host.files import replacing

_SUFFIX = ".xla"
_MAX_BYTES = 32 << 20
"""Room for the programs of about a hundred tables."""
_ABANDONED_SECONDS = 3600
"""An unfinished entry of this age was left by a process that was killed."""


def read(key: str) -> bytes | None:
    """The program that was stored under `key`, or None if there is none or it is damaged."""
    folder = _folder()
    if folder is None:
        return None
    path = folder / f"{key}{_SUFFIX}"
    try:
        entry = zlib.decompress(path.read_bytes())  # this checks the length and a checksum
    except (OSError, zlib.error):
        return None
    if not entry.startswith(key.encode()):
        return None
    with suppress(OSError):  # a folder that is read-only still serves
        os.utime(path)
    return entry[len(key) :]


def write(key: str, program: bytes) -> None:
    """Store a program, and make room by removing those that have gone unused for longest."""
    folder = _folder()
    if folder is None:
        return
    with suppress(OSError, BroadloomError):  # without a folder to write to, every process compiles
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(folder / f"{key}{_SUFFIX}") as scratch:
            scratch.write_bytes(zlib.compress(key.encode() + program, level=1))
        _evict(folder)


def key_of(*parts: object) -> str:
    """The key for everything that a compiled program depends on."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _folder() -> Path | None:
    """Where programs are kept, or None if the user has turned JAX's own cache off.

    It is the folder of JAX's cache if the user has chosen a local one, and otherwise one in the user's cache folder.
    """
    chosen = jax.config.values["jax_compilation_cache_dir"]
    if chosen == "" or not jax.config.values["jax_enable_compilation_cache"]:
        return None
    if chosen is not None and "://" not in str(chosen):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "broadloom")


def _evict(folder: Path) -> None:
    """Remove the least recently used entries that do not fit, and those that were never finished."""
    statuses: dict[Path, os.stat_result] = {}
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # another process is evicting too
            statuses[path] = path.stat()
    total = 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True):
        status = statuses[path]
        total += status.st_size
        is_unfinished = path.name.startswith(".")  # a scratch file of `replacing`
        is_abandoned = is_unfinished and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if total > _MAX_BYTES or is_abandoned:
            path.unlink(missing_ok=True)
