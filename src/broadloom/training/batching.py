"""Gathering a chunk's rows from a slab: on the host for a CPU, and on the device for a GPU."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from broadloom.arrays import Array
from broadloom.runtime import devices
from broadloom.training.encoded_rows import WEIGHT_AT
from broadloom.training.row_cache import Page


class Dealer:
    """Fills one buffer for each thread, which the device reads in place."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self.shape = shape
        """(steps, batch, width)."""
        self._local = threading.local()

    def __call__(self, page: Page, chosen: np.ndarray, real: int) -> Array:
        """The chosen rows as a chunk. Those after the first `real` get weight 0."""
        if not hasattr(self._local, "buffer"):
            self._local.buffer = devices.aligned(self.shape, np.int32)
        rows = self._local.buffer.reshape(-1, self.shape[-1])[: len(chosen)]
        page.rows.take(chosen, axis=0, out=rows, mode="clip")
        rows[real:, WEIGHT_AT] = 0
        return self._local.buffer


class DeviceDealer(Dealer):
    """Sends each slab once for all members, and keeps slabs on the device while they fill a quarter of it at most."""

    def __init__(self, shape: tuple[int, int, int], device: Any) -> None:
        super().__init__(shape)
        self._device, self._slabs = device, dict[int, Array]()
        self._room = (device.memory_stats() or {}).get("bytes_limit", 0) // 4

    def __call__(self, page: Page, chosen: np.ndarray, real: int) -> Array:
        if page.number not in self._slabs:
            if sum(rows.nbytes for rows in self._slabs.values()) > self._room:
                self._slabs.popitem()
            # A power of two of rows, so that tables of any length share a few compilations.
            padded = np.zeros((1 << (len(page.rows) - 1).bit_length(), self.shape[-1]), np.int32)
            padded[: len(page.rows)] = page.rows
            self._slabs[page.number] = jax.device_put(padded, self._device)
        order = np.zeros(self.shape[:2], np.int32)
        order.reshape(-1)[: len(chosen)] = chosen
        return _gather(self._slabs[page.number], order, np.int32(real))


@jax.jit
def _gather(rows: Array, order: Array, real: Array) -> Array:
    chunk = rows[order]
    return chunk.at[..., WEIGHT_AT].multiply(jnp.arange(order.size).reshape(order.shape) < real)
