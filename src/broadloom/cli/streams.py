"""Standard output and standard error, which may be closed, full, or read by a program that has left."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from broadloom.errors import BroadloomError

_STDERR_DESCRIPTOR = 2
"""The highest of the three standard streams' numbers."""


class ReaderLeftError(Exception):
    """The program that read the output, such as `head`, has all that it wants."""


def prepare() -> None:
    """For a process of its own: write UTF-8 whatever the locale, as files are written."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    # If a standard stream is closed, the next file to be opened takes its number, and gets what libraries write to it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR_DESCRIPTOR:
        pass
    os.close(descriptor)


@contextmanager
def guarded() -> Iterator[None]:
    """Turn a failure to write results into an error with a message. A notice that cannot be written is dropped."""
    results: Any = _GuardedStream(sys.stdout, required=True)
    notices: Any = _GuardedStream(sys.stderr, required=False)
    with redirect_stdout(results), redirect_stderr(notices):
        yield


class _GuardedStream:
    """Stands in for a standard stream. Python has None for one that is closed. Only a `required` one may fail."""

    def __init__(self, stream: TextIO | None, required: bool) -> None:
        self._stream = _Closed() if stream is None else stream
        self._required = required

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._failures():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._failures():
            self._stream.flush()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._discard_the_rest()
            if not self._required:
                return
            if isinstance(error, BrokenPipeError):
                raise ReaderLeftError from error
            raise BroadloomError(
                f"Cannot write to standard output: {error.strerror}. Send it to a file on a disk that has room."
            ) from error

    def _discard_the_rest(self) -> None:
        """Or Python would try to write it again as it exits, and print a traceback."""
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())


class _Closed(io.TextIOBase):
    def write(self, text: str) -> int:
        raise OSError(errno.EBADF, "it is closed")
