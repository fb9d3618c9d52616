"""Gathering the batches of a chunk from a page: on the host for a CPU, and on the device for a GPU."""

import math
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from broadloom.arrays import Array
from broadloom.runtime import devices
from broadloom.training.rows.cache import Page
from broadloom.training.rows.encoding import WEIGHT_AT

_DEVICE_MEMORY_FOR_PAGES = 0.25
"""The fraction of a GPU's memory that pages may stay in. The rest is for the members."""


class Batcher:
    """Fills one buffer for each thread, which a CPU device reads in place."""

    def __init__(self, steps: int, batch_size: int, width: int) -> None:
        self.steps = steps
        self.batch_size = batch_size
        self.shape = (steps, batch_size, width)
        self._width = width
        self._local = threading.local()

    def __call__(self, page: Page, chosen: np.ndarray, real_rows: int) -> Array:
        """The chosen rows of a page, as (steps, batch, width). Those after the first `real_rows` get weight 0."""
        if not hasattr(self._local, "buffer"):
            self._local.buffer = devices.aligned_zeros(self.shape, np.int32)
        rows = self._local.buffer.reshape(-1, self._width)[: len(chosen)]
        page.rows.take(chosen, axis=0, out=rows, mode="clip")  # with "raise", NumPy would buffer the output
        rows[real_rows:, WEIGHT_AT] = 0
        return self._local.buffer


class DeviceBatcher(Batcher):
    """Sends each page to a GPU once for all members, and keeps as many there as it has room for."""

    def __init__(self, steps: int, batch_size: int, width: int, device: Any) -> None:
        super().__init__(steps, batch_size, width)
        self._device = device
        self._pages: dict[int, Array] = {}
        self._room = _DEVICE_MEMORY_FOR_PAGES * (device.memory_stats() or {}).get("bytes_limit", 0)

    def __call__(self, page: Page, chosen: np.ndarray, real_rows: int) -> Array:
        if page.number not in self._pages:
            self._send(page)
        order = np.zeros((self.steps, self.batch_size), np.int32)
        order.reshape(-1)[: len(chosen)] = chosen
        return _gather(self._pages[page.number], order, np.int32(real_rows))

    def _send(self, page: Page) -> None:
        if sum(rows.nbytes for rows in self._pages.values()) > self._room:
            self._pages.popitem()
        # A power of two of rows, so that tables of any length share a few compilations.
        padded = np.zeros((2 ** math.ceil(math.log2(len(page.rows))), self._width), np.int32)
        padded[: len(page.rows)] = page.rows
        self._pages[page.number] = jax.device_put(padded, self._device)


@jax.jit
def _gather(rows: Array, order: Array, real_rows: Array) -> Array:
    is_real = jnp.arange(order.size).reshape(order.shape) < real_rows
    return rows[order].at[..., WEIGHT_AT].multiply(is_real)
