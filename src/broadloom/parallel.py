"""Threads for work that releases the interpreter lock: NumPy, Polars and compiled functions."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

import numpy  # noqa: F401 (it loads the BLAS that `_POOLS` looks for)
from threadpoolctl import ThreadpoolController

# Made once, before any thread of ours: its search can deadlock with a thread that imports an extension module.
_POOLS = ThreadpoolController()
_In = TypeVar("_In")
_Out = TypeVar("_Out")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lanes() -> int:
    """How many threads predict. More would only wait for the interpreter."""
    return min(cores(), 8)


def one_blas_thread() -> AbstractContextManager[object]:
    """For small products, and those of our own threads. BLAS's threads would spin, and could change last digits."""
    return _POOLS.limit(limits=1, user_api="blas")


def ahead(function: Callable[[_In], _Out], items: Iterable[_In], workers: int) -> Iterator[_Out]:
    """Map in order, with `workers` threads and no more results than that waiting to be taken."""
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[_Out]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def batch_bytes(memory: int) -> int:
    """How much of a file to read at a time. Typing and encoding a batch takes several times its size."""
    return min(max(memory // 64, 1 << 18), 32 << 20)
