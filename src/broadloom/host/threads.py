"""Threads for work that releases the interpreter lock: NumPy, Polars and compiled functions."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numpy  # noqa: F401 (it loads the BLAS that `_BLAS` looks for)
from threadpoolctl import ThreadpoolController

from broadloom.host import resources
from broadloom.host.settings import SharedSetting

# Made once, before any thread of ours: its search can deadlock with a thread that imports an extension module.
_BLAS = ThreadpoolController().select(user_api="blas")
_In = TypeVar("_In")
_Out = TypeVar("_Out")


def cores() -> int:
    """How many threads can work at once."""
    return resources.cores()


def prediction_threads() -> int:
    """How many threads predict. More would only wait for the interpreter."""
    return min(cores(), 8)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For small products, and those of our own threads. BLAS's threads would spin, and could change last digits."""
    with _ONE_THREAD_IN_PROCESS:
        # Some builds, such as MKL, have a limit for each thread, which calls that overlap cannot mix up.
        unlimited = [library["filepath"] for library in _BLAS.info() if library["num_threads"] != 1]
        with _BLAS.select(filepath=unlimited).limit(limits=1):
            yield


@contextmanager
def _limit_blas_in_process() -> Iterator[None]:
    """Set and lift the limit from threads that end at once.

    The last call to leave may be in another thread than the first to enter, and threadpoolctl ignores every thread
    but the one that set a limit for as long as that lives.
    """
    limits = []
    try:
        _in_new_thread(lambda: limits.append(_BLAS.limit(limits=1)))
        yield
    finally:
        for limit in limits:
            _in_new_thread(limit.restore_original_limits)


_ONE_THREAD_IN_PROCESS = SharedSetting(_limit_blas_in_process)


def _in_new_thread(function: Callable[[], object]) -> None:
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def prefetch_map(function: Callable[[_In], _Out], items: Iterable[_In], workers: int) -> Iterator[_Out]:
    """Map in order, with `workers` threads and no more results than that waiting to be taken."""
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[_Out]] = deque()
        for item in items:
            running.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def batch_bytes(memory: int) -> int:
    """How much of a file to read at a time. Typing and encoding a batch takes several times its size."""
    return min(max(memory // 64, 1 << 18), 32 << 20)
