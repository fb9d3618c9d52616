"""Ctrl-C and SIGTERM. The library holds them back only to save a checkpoint; the command line owns them."""

import ctypes
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TypeAlias

_Handler: TypeAlias = Callable[[int, FrameType | None], object] | int | None
"""A function, `SIG_DFL` or `SIG_IGN`. None stands for a handler that was not set from Python."""

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CLEAN_UP_SECONDS = 1.0
"""After a signal has raised, another one is dropped for this long, or it would cut the cleaning up short."""
_RESEND_SECONDS = 0.05
"""Long enough for a finalizer to end."""
_SIGACTION_BYTES = 512
"""More than C's `struct sigaction` takes on any system. It is only copied, never read."""


class Terminated(BaseException):
    """SIGTERM or SIGHUP ends a command. Like `KeyboardInterrupt` it unwinds the stack, which removes partial files."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def exception_for(number: int) -> BaseException:
    """What a signal raises in the command line."""
    return KeyboardInterrupt() if number == signal.SIGINT else Terminated(number)


class Hold(ExitStack):
    """From `start` until it is closed, Ctrl-C and SIGTERM are noted in `received` and have no other effect.

    A second Ctrl-C is not held back. A second SIGTERM is, because `timeout` and some supervisors send two.
    """

    def __init__(self) -> None:
        super().__init__()
        self.received: list[int] = []
        self._handlers: dict[int, _Handler] = {}
        """The handlers that were replaced, by signal."""

    def start(self) -> None:
        """Begin to hold signals back. Those that the process ignores, or handles outside Python, are left alone."""
        for number in _STOP_SIGNALS:
            handler = signal.getsignal(number)
            if handler not in (None, signal.SIG_IGN, self._receive):
                self._handlers[number] = handler
                self.enter_context(_handled_by(number, self._receive))

    def release(self) -> None:
        """Put the handlers back, and give them the signals that were received."""
        self.close()
        received, self.received = self.received, []
        with ExitStack() as deliveries:  # a handler that raises must not cost the next one its signal
            for number in reversed(received):
                deliveries.callback(self._deliver, number)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if number not in self.received:
            self.received.append(number)
        elif number == signal.SIGINT:
            self.received.remove(number)
            self._deliver(number)

    def _deliver(self, number: int) -> None:
        handler = self._handlers[number]
        if callable(handler):
            handler(number, sys._getframe())  # raising the signal again would wake an event loop twice
        else:
            self.close()
            signal.raise_signal(number)


_GRACEFUL_STOP: ContextVar[Hold | None] = ContextVar("graceful_stop", default=None)


@contextmanager
def graceful_stop() -> Iterator[Hold]:
    """For the command line: once training has begun, a signal makes it return its best model so far."""
    with Hold() as hold:
        token = _GRACEFUL_STOP.set(hold)
        try:
            yield hold
        finally:
            _GRACEFUL_STOP.reset(token)


def current_graceful_stop() -> Hold | None:
    """The hold of the enclosing `graceful_stop`. There is none when Broadloom is a library in another program."""
    return _GRACEFUL_STOP.get()


@contextmanager
def owned_by_command() -> Iterator[None]:
    """For the command line: a signal that would end the process raises an exception instead."""
    interrupter = _Interrupter()
    numbers = list(_STOP_SIGNALS)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # `nohup` ignores it
        numbers.append(signal.SIGHUP)
    with ExitStack() as stack:
        stack.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = interrupter.on_unraisable
        for number in numbers:
            stack.enter_context(_handled_by(number, interrupter))
        yield


class _Interrupter:
    """The command line's signal handler, which raises `exception_for` the signal."""

    def __init__(self) -> None:
        self._raised_at = -math.inf
        self._usual_hook = sys.unraisablehook

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() - self._raised_at > _CLEAN_UP_SECONDS:
            self._raised_at = time.monotonic()
            raise exception_for(number)

    def on_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception in a finalizer, or in JAX's hook for garbage collection. So signal again."""
        error = unraisable.exc_value
        if isinstance(error, KeyboardInterrupt | Terminated):
            self._raised_at = -math.inf
            number = error.number if isinstance(error, Terminated) else signal.SIGINT
            threading.Timer(_RESEND_SECONDS, signal.raise_signal, [number]).start()
        else:
            self._usual_hook(unraisable)


@contextmanager
def prompt_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C reach its handler while the main thread waits for other threads.

    Importing Polars wraps the handler so that such a wait carries on to its end. Setting it again unwraps it.
    """
    with _handled_by(signal.SIGINT, signal.getsignal(signal.SIGINT)):
        yield


@contextmanager
def _handled_by(number: int, handler: _Handler) -> Iterator[None]:
    """Replace a signal's handler for a while. Python allows that only in the main thread."""
    previous = signal.getsignal(number)
    if previous is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    native = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, new=None, old=native)
    signal.signal(number, handler)
    try:
        yield
    finally:
        if signal.getsignal(number) == handler:  # a handler that a callback has set since then stays
            signal.signal(number, previous)
            _sigaction(number, new=native, old=None)


def _sigaction(number: int, new: ctypes.Array[ctypes.c_char] | None, old: ctypes.Array[ctypes.c_char] | None) -> None:
    """Save or restore what `signal.signal` overwrites unseen: the hooks of Polars, `faulthandler` and the like."""
    if os.name == "posix":
        ctypes.CDLL(None).sigaction(int(number), new, old)
