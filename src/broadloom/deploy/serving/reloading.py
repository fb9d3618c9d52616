"""Following a model file, so that a new model is served without a restart."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from broadloom.deploy.serving import monitoring
from broadloom.deploy.serving.compatibility import incompatibilities
from broadloom.errors import BroadloomError
from broadloom.model import load

if TYPE_CHECKING:
    from broadloom.model import Model

Log = Callable[[str], None]

_POLL_SECONDS = 0.2
"""Between looks at the file. A look is one `stat`, so they can be frequent."""
_VERSION_BYTES = 6
"""Of the file's hash. The number then fits TensorFlow Serving's int64, and JavaScript's numbers too."""
_MAX_REASONS_SHOWN = 5
"""A model of another table would have one for each column."""


class LoadedModel(NamedTuple):
    """One version of the model, as it is being served."""

    model: "Model"
    version: int
    """A number made from the file's content, so that it names the same model in every process."""
    counters: monitoring.Counters
    reload_error: str = ""
    """Why the file's present content is not being served in its place, as clients may be told."""
    reload_error_detail: str = ""
    """More on that, only for the log, since it may name paths."""


class _FileState(NamedTuple):
    """What changes when a file is written or replaced."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int


class ModelFile:
    """A model file, and the model from it that is being served."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.name = self.path.stem
        """What the routes call the model."""
        self._last_state = self._state()
        self.current = self._load()
        """It changes in one assignment, so a request sees either the old model or the new one."""

    def refresh(self) -> bool:
        """Look at the file, and return whether that changed `current`: its model or its `reload_error`."""
        state = self._state()  # taken before loading, so that a change meanwhile is seen next time
        if state == self._last_state:
            return False
        self._last_state = state
        before = self.current
        self.current = self._reload()
        return self.current != before

    @contextmanager
    def watch(self, log: Log) -> Iterator[None]:
        """Keep refreshing in a thread, which gives `log` a line for each change and each column with unseen values."""
        stop = threading.Event()
        threading.Thread(target=self._poll, args=(stop, log), daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _reload(self) -> LoadedModel:
        """The file's model if that can be served. Otherwise the current one, with the reason."""
        old = self.current._replace(reload_error="", reload_error_detail="")
        try:
            if self._version() == old.version:
                return old
            new = self._load()
        except Exception as error:  # whatever is wrong with this file, the next one must still be picked up
            return old._replace(
                reload_error="The model file has changed and cannot be loaded.",
                reload_error_detail=str(error) or repr(error),
            )
        reasons = incompatibilities(old.model, new.model)
        if reasons:
            return old._replace(
                reload_error="The model file has changed to one that does not suit this model's clients: "
                f"{'; '.join(reasons[:_MAX_REASONS_SHOWN])}. Restart the server to serve it."
            )
        return new

    def _load(self) -> LoadedModel:
        while True:
            state = self._state()
            model = load(self.path)
            version = self._version()
            if self._state() == state:  # otherwise the model and the version may come from different files
                counters = monitoring.Counters()
                return LoadedModel(monitoring.with_counters(model, counters), version, counters)

    def _state(self) -> _FileState | None:
        try:
            stat = self.path.stat()
        except OSError:
            return None
        return _FileState(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def _version(self) -> int:
        try:
            with self.path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise BroadloomError(f"Cannot read the model {self.path}: {error.strerror}. Check the path.") from error
        return int.from_bytes(digest[:_VERSION_BYTES])

    def _poll(self, stop: threading.Event, log: Log) -> None:
        logged_columns: set[str] = set()
        while not stop.wait(_POLL_SECONDS):
            unseen = self.current.counters.totals().unseen_by_column
            for column in sorted(unseen.keys() - logged_columns):
                log(f"Requests have unseen values in {column!r} ({unseen[column]:,} so far). /metrics counts them.")
                logged_columns.add(column)

            if not self.refresh():
                continue
            current = self.current
            if current.reload_error:
                reason = f"{current.reload_error} {current.reload_error_detail}".rstrip()
                log(f"Still serving version {current.version}. {reason}")
            else:
                log(f"Serving version {current.version}.")
                logged_columns.clear()
