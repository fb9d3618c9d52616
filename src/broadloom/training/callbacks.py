"""What a run shows while it trains, and how it is told to stop."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np

from broadloom.errors import DivergedError, notice, progress
from broadloom.host import signals
from broadloom.options import Options

_LOG_SECONDS = 15.0
"""Between two lines of progress, where there is no terminal for a bar."""
_Result = TypeVar("_Result")


class _CarryOn(BaseException):
    """Training stopped to save a checkpoint for a signal, and then the host's handler did not end the program."""


def resuming(train: Callable[[], _Result]) -> _Result:
    """Call `train`, and again whenever it stopped for a signal that the host survived. It resumes its checkpoint."""
    while True:
        try:
            return train()
        except _CarryOn:
            continue


class Watch(ExitStack):
    """Shows progress, calls the callbacks, and says when Ctrl-C or SIGTERM asks training to stop.

    In the command line, training then ends with its best model so far. In any other program the signal takes its
    usual course: at once, or after the checkpoint is saved if there is one.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        self._graceful_stop = signals.current_graceful_stop()
        self._hold = self._graceful_stop or signals.Hold()
        self._started = False
        self._failed = False
        self._bar: Any = None
        self._status = ""
        self._logged = time.monotonic()

    @property
    def signal(self) -> int | None:
        """The number of the signal that asks training to stop."""
        return next(iter(self._hold.received), None)

    @property
    def interrupted(self) -> bool:
        """Whether training should stop as soon as it can. Any thread may ask."""
        return self._failed or self.signal is not None

    @contextmanager
    def running(self, gpu: Any) -> Iterator[None]:
        """Around each run of the loop, up to the saving of its results. Only then can a signal cost progress.

        Args:
            gpu: The device that trains, or None for the CPU.
        """
        if not self._started:
            self._started = True
            self._show(gpu)
        holds = self._graceful_stop or self._options.checkpoint_dir is not None
        try:
            if holds:
                self._hold.start()
            with nullcontext() if holds else signals.prompt_ctrl_c():
                yield
        except BaseException as error:
            # This stops the threads that are still training. A plan may recover from divergence.
            self._failed = not isinstance(error, DivergedError)
            if not self._graceful_stop:
                self._hold.release()
            raise
        self.saved()

    def saved(self) -> None:
        """The checkpoint is up to date, so the host gets any signal that was held back for it."""
        if self._graceful_stop:
            return
        self._hold.close()
        if self._hold.received:
            self._hold.release()
            raise _CarryOn

    def _show(self, gpu: Any) -> None:
        if gpu:
            notice(f"Training on the GPU ({gpu.device_kind}).")
        if self._options.progress and sys.stderr is not None and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

            parts = ("Training", BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
            # Redirecting would send what the host prints to standard output to the bar's standard error.
            bar = Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar = self.enter_context(bar)
            self._task = self._bar.add_task("compiling", total=None)

    def advance(self, epoch: float, by_steps: float, by_time: float) -> None:
        text = f"epoch {epoch:.1f}{self._status}"
        if self._bar:
            self._bar.update(self._task, description=text, total=1, completed=max(by_steps, by_time))
        elif self._options.progress and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            progress(f"Training: {text}")

    def epoch(self, entries: Sequence[dict[str, Any]]) -> bool:
        """Report the mean of the members' latest entries. True if a callback asks to stop."""
        entry = mean_entry(entries)
        self._status = "".join(f", {name} {entry[name]:.5g}" for name in ("loss", "valid_loss") if name in entry)
        answers = [callback(dict(entry)) for callback in self._options.callbacks]
        return any(map(_is_true, answers))


def _is_true(answer: Any) -> bool:
    """True of Python, NumPy or JAX. Other results, such as the count that `file.write` returns, are no request."""
    is_array = getattr(answer, "shape", None) == () and getattr(answer, "dtype", None) == np.bool_
    return answer is True or (is_array and bool(answer))


def mean_entry(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One entry of a history from those of several members at the same epoch."""
    if len(entries) == 1:
        return entries[0]
    names = dict.fromkeys(name for entry in entries for name in entry)
    values = {name: [entry[name] for entry in entries if entry.get(name) is not None] for name in names}
    return {name: sum(v) / len(v) if v else None for name, v in values.items()} | {"epoch": entries[0]["epoch"]}
