"""The model that a file holds now."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from broadloom.trained import Trained

_SECONDS_BETWEEN_LOOKS = 0.2


class Served(NamedTuple):
    model: Trained
    version: int
    """1 for the model that the server started with, and one more for each replacement."""
    problem: str = ""
    """Why the file's present content is not being served."""


class ModelFile:
    """`served` changes in one assignment, so a request sees either the old model or the new one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._seen = self._stamp()
        self.served = Served(Trained.load(self.path), 1)

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            found = self.path.stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    def refresh(self) -> bool:
        """Load the file if it has changed. Its stamp is taken first, so a change during loading is seen next time."""
        if (stamp := self._stamp()) == self._seen:
            return False
        self._seen = stamp
        try:
            self.served = Served(Trained.load(self.path), self.served.version + 1)
        except Exception as error:  # whatever is wrong with the file, the next one must still be picked up
            self.served = self.served._replace(problem=str(error) or repr(error))
        return True

    @contextmanager
    def watched(self, say: Callable[[str], None]) -> Iterator[None]:
        def watch() -> None:
            while not stop.wait(_SECONDS_BETWEEN_LOOKS):
                if self.refresh():
                    _, version, problem = self.served
                    say(f"Still serving version {version}. {problem}" if problem else f"Serving version {version}.")

        stop = threading.Event()
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stop.set()
