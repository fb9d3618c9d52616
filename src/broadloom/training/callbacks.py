"""What happens after each epoch besides training: the user's callbacks, and the progress bar."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from broadloom.errors import notice, progress

HistoryEntry = dict[str, Any]
"""`epoch`, `loss` and the metrics, and the same with `valid_` before them."""

_LOG_SECONDS = 15.0
"""Between two lines of progress, where there is no terminal for a bar."""


class Callbacks:
    """Functions that get each epoch's entry of the history. One that returns True stops training."""

    def __init__(self, functions: Sequence[Callable[[HistoryEntry], Any]] = ()) -> None:
        self._functions = functions
        self.stop_requested = False

    def on_epoch_end(self, entry: HistoryEntry) -> bool:
        """Call them all, and say whether one has just asked to stop."""
        results = [function(dict(entry)) for function in self._functions]
        asks_to_stop = any(map(_is_true, results))
        self.stop_requested |= asks_to_stop
        return asks_to_stop


class ProgressBar(ExitStack):
    """A bar on a terminal, and otherwise a line now and then. Unless it is `enabled`, it only names the GPU."""

    def __init__(self, enabled: bool) -> None:
        super().__init__()
        self._enabled = enabled
        self._started = False
        self._bar: Any = None
        self._losses = ""
        self._last_line = time.monotonic()

    def start(self, gpu: Any) -> None:
        """Show it, the first time that this is called. `gpu` is the device that trains, or None for the CPU."""
        if self._started:
            return
        self._started = True
        if gpu:
            notice(f"Training on the GPU ({gpu.device_kind}).")
        if self._enabled and sys.stderr is not None and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

            parts = ("Training", BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
            # Redirecting would send what the host prints to standard output to the bar's standard error.
            bar = Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar = self.enter_context(bar)
            self._bar_id = self._bar.add_task("compiling", total=None)

    def update(self, epoch: float, fraction_done: float) -> None:
        text = f"epoch {epoch:.1f}{self._losses}"
        if self._bar:
            self._bar.update(self._bar_id, description=text, total=1, completed=fraction_done)
        elif self._enabled and time.monotonic() - self._last_line > _LOG_SECONDS:
            self._last_line = time.monotonic()
            progress(f"Training: {text}")

    def on_epoch_end(self, entry: HistoryEntry) -> None:
        self._losses = "".join(f", {name} {entry[name]:.5g}" for name in ("loss", "valid_loss") if name in entry)


def mean_entry(entries: Sequence[HistoryEntry]) -> HistoryEntry:
    """One entry from those of several members at the same epoch."""
    if len(entries) == 1:
        return entries[0]
    mean: HistoryEntry = {}
    for name in dict.fromkeys(name for entry in entries for name in entry):
        values = [entry[name] for entry in entries if entry.get(name) is not None]
        mean[name] = sum(values) / len(values) if values else None
    return mean | {"epoch": entries[0]["epoch"]}


def _is_true(result: Any) -> bool:
    """True of Python, NumPy or JAX. Other results, such as the count that `file.write` returns, are no request."""
    is_boolean_array = getattr(result, "shape", None) == () and getattr(result, "dtype", None) == np.bool_
    return result is True or (is_boolean_array and bool(result))
