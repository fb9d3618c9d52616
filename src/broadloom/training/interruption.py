"""Stopping training for Ctrl-C or SIGTERM.

In the command line, training then ends with its best model so far. In any other program the signal takes its usual
course: at once, or after the checkpoint is saved if there is one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from broadloom.errors import DivergedError
from broadloom.host import signals

_Result = TypeVar("_Result")


class _SurvivedSignal(BaseException):
    """Training stopped to save a checkpoint for a signal, and then the host's handler did not end the program."""


def resuming(train: Callable[[], _Result]) -> _Result:
    """Call `train`, and again whenever it stopped for a signal that the host survived. It resumes its checkpoint."""
    while True:
        try:
            return train()
        except _SurvivedSignal:
            continue


class Interruption:
    def __init__(self, has_checkpoint: bool) -> None:
        self._graceful_stop = signals.current_graceful_stop()
        self._holds_signals = bool(self._graceful_stop) or has_checkpoint
        self._hold = self._graceful_stop or signals.Hold()
        self._failed = False

    @property
    def signal(self) -> int | None:
        """The number of the signal that asks training to stop."""
        return next(iter(self._hold.received), None)

    @property
    def requested(self) -> bool:
        """Whether training should stop as soon as it can. Any thread may ask."""
        return self._failed or self.signal is not None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Around each run of the loop, up to the saving of its results. Only then can a signal cost progress."""
        try:
            if self._holds_signals:
                self._hold.start()
            with nullcontext() if self._holds_signals else signals.prompt_ctrl_c():
                yield
        except BaseException as error:
            # This stops the threads that are still training. A learner may recover from divergence.
            self._failed = not isinstance(error, DivergedError)
            if not self._graceful_stop:
                self._hold.release()
            raise
        self.pass_on()

    def pass_on(self) -> None:
        """The checkpoint is up to date, so the host gets any signal that was held back for it."""
        if self._graceful_stop:
            return
        self._hold.close()
        if self._hold.received:
            self._hold.release()
            raise _SurvivedSignal
