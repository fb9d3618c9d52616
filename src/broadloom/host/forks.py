"""Telling whether Polars and JAX can run in this process.

A fork copies a library's thread pool without its threads, so work that is handed to the pool waits for ever.
Neither library can start its pool again. A process that was forked before the pool was started is fine.
"""

import os
import re
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from broadloom.errors import BroadloomError

_IMPORTED_IN = os.getpid()
_PROCESS = Path("/proc/self")
_FORKED_WITHOUT_EXEC = 0x40
"""Linux's PF_FORKNOEXEC, among the flags in a process's `stat`."""
_FLAGS_FIELD = 6
"""Where `stat` has the flags, counted from the end of the process's name."""
_NAMING_SECONDS = 0.5
"""How long a new thread may take to give itself its name, on a busy machine."""
_POLL_SECONDS = 0.005
_THREAD_NAMES = {"polars": r"polars-\d", "jax": "tf_XLA"}
"""How the name of a thread in each library's pool begins."""


def can_use(library: str) -> bool:
    """Whether "polars" or "jax" can run here."""
    return _can_use(library, os.getpid())


def require(library: str) -> None:
    """Refuse to go on where "polars" or "jax" would hang."""
    if not can_use(library):
        raise refusal(library)


def refusal(library: str) -> BroadloomError:
    """The error for work that needs a library which cannot run here."""
    return BroadloomError(
        f"This process was forked after {library} had started its threads, so {library} would hang here. "
        "Start workers with spawn: multiprocessing.get_context('spawn'), or joblib's default backend."
    )


@cache
def _can_use(library: str, process: int) -> bool:
    """`process` is only part of the cache's key, since a forked process inherits the cache."""
    if library not in sys.modules or not _is_forked():
        return True
    if not _PROCESS.exists():  # with no list of threads to look at, assume the worst
        return False
    # This starts the pool, unless the parent had done so. Only in that case do its threads not appear.
    if library == "polars":
        sys.modules[library].thread_pool_size()
    else:
        sys.modules[library].devices("cpu")
    deadline = time.monotonic() + _NAMING_SECONDS
    while not _has_thread(_THREAD_NAMES[library]):
        if len(_thread_names()) == 1 or time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _is_forked() -> bool:
    if os.getpid() != _IMPORTED_IN:
        return True
    try:  # Broadloom may have been imported only after the fork
        status = (_PROCESS / "stat").read_bytes()
    except OSError:
        return False
    _, _, after_name = status.rpartition(b")")
    flags = int(after_name.split()[_FLAGS_FIELD])
    return bool(flags & _FORKED_WITHOUT_EXEC)


def _has_thread(pattern: str) -> bool:
    return any(re.match(pattern, name) for name in _thread_names())


def _thread_names() -> list[str]:
    names = []
    for thread in (_PROCESS / "task").iterdir():
        with suppress(OSError):  # the thread has just ended
            names.append(os.fsdecode((thread / "comm").read_bytes()))
    return names
