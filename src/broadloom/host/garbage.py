"""Collecting cyclic garbage less often while work is done that makes many objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from broadloom.host.shared_settings import SharedSetting

OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""At Python's default, importing and tracing with JAX sets off full collections that cost up to half a second."""


@contextmanager
def _raise_threshold() -> Iterator[None]:
    youngest, *older = gc.get_threshold()
    if youngest:  # zero turns collection off, and it stays off
        gc.set_threshold(max(youngest, OBJECTS_BETWEEN_COLLECTIONS), *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


RARE_COLLECTIONS = SharedSetting(_raise_threshold)
