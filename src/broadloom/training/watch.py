"""What a run shows while it trains, and how it is told to stop."""

import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from broadloom.errors import notice
from broadloom.options import Options

_LOG_SECONDS = 15.0


class Watch(ExitStack):
    """Shows progress, calls the callbacks, and turns a first Ctrl-C or SIGTERM into a request to stop."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.signal: int | None = None
        self._options, self._started = options, False
        self._bar: Any = None
        self._status, self._logged = "", time.monotonic()

    @property
    def interrupted(self) -> bool:
        return self.signal is not None

    def device(self, gpu: Any) -> None:
        """Training is about to start. Until now there was nothing to save, so signals kept their meaning."""
        if self._started:
            return
        self._started = True
        if gpu:
            notice(f"Training on the GPU ({gpu.device_kind}).")
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.callback(signal.signal, number, signal.signal(number, self._stop) or signal.SIG_DFL)
        if self._options.progress and sys.stderr is not None and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

            parts = ("Training", BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
            self._bar = self.enter_context(Progress(*parts, console=Console(stderr=True), transient=True))
            self._task = self._bar.add_task("compiling", total=None)

    def _stop(self, number: int, frame: Any) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.signal = number

    def advance(self, epoch: float, by_steps: float, by_time: float) -> None:
        text = f"epoch {epoch:.1f}{self._status}"
        if self._bar:
            self._bar.update(self._task, description=text, total=1, completed=max(by_steps, by_time))
        elif self._options.progress and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            notice(f"Training: {text}")

    def epoch(self, entries: Sequence[dict[str, Any]]) -> bool:
        """Contents the mean of the members' latest entries. True if a callback asks to stop."""
        entry = mean_entry(entries)
        self._status = "".join(f", {name} {entry[name]:.5g}" for name in ("loss", "valid_loss") if name in entry)
        return any([callback(dict(entry)) is True for callback in self._options.callbacks])  # noqa: C419


def mean_entry(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One entry of a history from those of several members at the same epoch."""
    if len(entries) == 1:
        return entries[0]
    names = dict.fromkeys(name for entry in entries for name in entry)
    values = {name: [entry[name] for entry in entries if entry.get(name) is not None] for name in names}
    return {name: sum(v) / len(v) if v else None for name, v in values.items()} | {"epoch": entries[0]["epoch"]}
