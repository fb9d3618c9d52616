"""Process-wide settings that Broadloom changes for the length of a call, and then puts back."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class SharedSetting:
    """A context manager for calls that overlap: the first to enter changes a setting, and the last restores it.

    If each call saved and restored the setting itself, a later one would save the changed value, and put that back.

    Args:
        change: Makes a context manager that changes the setting, and restores it on exit.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change = change
        self._restore = ExitStack()
        self._users = 0
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._restore.enter_context(self._change())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()

    def _renew_lock(self) -> None:
        """A forked process lacks the thread that may have held it."""
        self._lock = threading.Lock()


@contextmanager
def native_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable for native libraries to read. `os.environ` never shows it."""
    os.putenv(name, value)
    try:
        yield
    finally:
        if name in os.environ:
            os.putenv(name, os.environ[name])
        else:
            os.unsetenv(name)
