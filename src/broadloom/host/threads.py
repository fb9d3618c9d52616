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
from broadloom.host.shared_settings import SharedSetting

# Made once, before any thread of ours: its search can deadlock with a thread that imports an extension module.
_BLAS = ThreadpoolController().select(user_api="blas")

_MAX_PREDICTION_THREADS = 8
"""More would only wait for the interpreter lock."""
_MEMORY_PER_BATCH_BYTE = 64
"""Casting and encoding a batch takes several times its size, and several batches are in flight."""
_MIN_BATCH_BYTES = 256 << 10
"""In a smaller batch, the fixed cost of each call to Polars dominates."""
_MAX_BATCH_BYTES = 32 << 20
"""A larger batch is no faster."""

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def prediction_threads() -> int:
    """How many threads predict."""
    return min(resources.cores(), _MAX_PREDICTION_THREADS)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread, for small matrix products and for those that our own threads compute.

    There BLAS's threads would only spin, and could change the last digits of a result.
    """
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
    """Like `map`, but threads compute the next results while the caller works on this one.

    Args:
        function: Runs in other threads, with the caller's context variables.
        items: Its arguments, which are taken in the caller's thread.
        workers: The number of threads. No more results than this wait to be taken, which bounds the memory.

    Example:
        >>> list(prefetch_map(abs, [-1, 2, -3], workers=2))
        [1, 2, 3]
    """
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[_Out]] = deque()
        for item in items:
            running.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def batch_bytes(memory: int) -> int:
    """How many bytes of a file to read at a time, given the bytes of memory that may be used."""
    return min(max(memory // _MEMORY_PER_BATCH_BYTE, _MIN_BATCH_BYTES), _MAX_BATCH_BYTES)
