"""The model that a file holds now."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from broadloom.deploy.serving import compatibility, monitoring
from broadloom.errors import BroadloomError
from broadloom.model import load

if TYPE_CHECKING:
    from broadloom.model import Model

_SECONDS_BETWEEN_LOOKS = 0.2
_VERSION_BYTES = 6
"""Of the file's hash. The number then fits TensorFlow Serving's int64, and JavaScript's numbers too."""
_DIFFERENCES_SHOWN = 5


class Served(NamedTuple):
    model: "Model"
    version: int
    """A number made from the file's content, so that it names the same model in every process."""
    counts: monitoring.Counts
    problem: str = ""
    """Why the file's present content is not being served, as clients may be told."""
    detail: str = ""
    """More on that for the log, which may name paths."""


class ModelFile:
    """`served` changes in one assignment, so a request sees either the old model or the new one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._seen = self._stamp()
        self.served = self._load()

    def refresh(self) -> bool:
        """Look at the file, and return whether that changed what is served, or the reason why the file is not."""
        stamp = self._stamp()  # taken first, so that a change during loading is seen next time
        if stamp == self._seen:
            return False
        self._seen = stamp
        before = self.served
        self.served = self._successor(before._replace(problem="", detail=""))
        return self.served != before

    def _successor(self, current: Served) -> Served:
        try:
            if self._version() == current.version:
                return current
            new = self._load()
        except Exception as error:  # whatever is wrong with the file, the next one must still be picked up
            problem = "The model file has changed and cannot be loaded."
            return current._replace(problem=problem, detail=str(error) or repr(error))
        if found := compatibility.differences(current.model, new.model):
            return current._replace(
                problem=f"The model file has changed to one that does not suit this model's clients: "
                f"{'; '.join(found[:_DIFFERENCES_SHOWN])}. Restart the server to serve it."
            )
        return new

    def _load(self) -> Served:
        while True:
            stamp = self._stamp()
            model, version = load(self.path), self._version()
            if self._stamp() == stamp:  # or the version might be another file's
                counts = monitoring.Counts()
                return Served(monitoring.counting(model, counts), version, counts)

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            found = self.path.stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def _version(self) -> int:
        try:
            with self.path.open("rb") as file:
                return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:_VERSION_BYTES])
        except OSError as error:
            raise BroadloomError(f"Cannot read the model {self.path}: {error.strerror}. Check the path.") from error

    @contextmanager
    def watched(self, say: Callable[[str], None]) -> Iterator[None]:
        """Follow the file in a thread. `say` gets the lines for the log."""
        stop = threading.Event()
        threading.Thread(target=self._watch, args=(stop, say), daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _watch(self, stop: threading.Event, say: Callable[[str], None]) -> None:
        reported: set[str] = set()
        while not stop.wait(_SECONDS_BETWEEN_LOOKS):
            _, unseen = self.served.counts.totals()
            for column in sorted(unseen.keys() - reported):
                say(f"Requests have unseen values in {column!r} ({unseen[column]:,} so far). /metrics counts them.")
                reported.add(column)
            if self.refresh():
                served = self.served
                if served.problem:
                    say(f"Still serving version {served.version}. {served.problem} {served.detail}".rstrip())
                else:
                    say(f"Serving version {served.version}.")
                    reported.clear()
