"""Where compiled code runs, and how it is compiled."""

import ctypes
import sys
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from broadloom.errors import BroadloomError
from broadloom.host import forks
from broadloom.host.settings import native_variable
from broadloom.runtime import user_code
from broadloom.runtime.compiling import Executable

# Level 1 compiles a tenth sooner, and the code is no slower. Only matrix products are worth sharing among threads.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# Trying kernels out takes a GPU ten times as long as compiling, and gains little on products this small.
_GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
SHARED_PRODUCTS = 25_000_000
"""From this many multiplications in a forward pass, one network is quicker on all cores than on one."""
_KEPT_PROGRAMS = 8
"""Compiled programs that stay in memory. One training needs up to four, and older ones load again from disk."""
_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE = 25
_LOCK = threading.Lock()
_CORES: list[Any] = []


def gpu(choice: str) -> Any:
    """The GPU that the `device` option stands for, or None for the CPU."""
    forks.require("jax")
    found = None if choice == "cpu" or jax.default_backend() == "cpu" else jax.devices()[0]
    if choice == "gpu" and found is None:
        raise BroadloomError("JAX finds no GPU. Install a CUDA build (pip install 'jax[cuda]'), or choose device cpu.")
    return found


def all_cores() -> Any:
    """JAX's own CPU device, which shares each product among all cores."""
    forks.require("jax")
    return jax.devices("cpu")[0]


def one_core(number: int = 0) -> Any:
    """A CPU device with one thread of its own, so that each core can run its own network.

    JAX's own device spreads every small product over a shared pool, which costs more than it gains.
    """
    from jaxlib.xla_client import make_cpu_client

    all_cores()  # JAX's own client must exist before the variable is set
    with _LOCK:
        while len(_CORES) <= number:
            with native_variable("PJRT_NPROC", "1"):
                client: Any = make_cpu_client(asynchronous=False)
            _CORES.append(client.devices()[0])
    return _CORES[number]


def compiled(function: Callable[..., Any], static: Hashable, device: Any, *args: Any, donate: bool = False) -> Any:
    """`function(static, *args)` compiled for arguments of these shapes, and kept for later calls and processes.

    Args:
        function: What to compile.
        static: Its first argument, whose value shapes the compiled code.
        device: Where it will run.
        *args: Examples of the other arguments. The result takes these alone.
        donate: Whether the function may write over the first of `args`.
    """
    leaves, tree = jax.tree.flatten(args)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    return _compile(function, static, user_code.fingerprint(static), device.platform, tree, shapes, donate).on(device)


def compiled_for_caller(function: Callable[..., Any], device: Any, *args: Any, donate: bool = False) -> Any:
    """Like `compiled` for `function(*args)`, but only the caller keeps it, and so whatever `function` refers to."""
    return Executable(function, args, donate, _options(device.platform)).on(device)


@lru_cache(maxsize=_KEPT_PROGRAMS)
def _compile(
    function: Any, static: Any, code: str, platform: str, tree: Any, shapes: tuple[Any, ...], donate: bool
) -> Executable:
    """`code` is only part of the key: a user's function within `static` may read a value that has changed."""
    examples = tree.unflatten([jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in shapes])
    return Executable(partial(function, static), examples, donate, _options(platform))


def _options(platform: str) -> dict[str, Any]:
    return _CPU_OPTIONS if platform == "cpu" else _GPU_OPTIONS


def in_huge_pages(array: Any) -> None:
    """Ask Linux to keep a large table in huge pages. With small ones, most of a gather is spent finding the page."""
    if sys.platform == "linux" and array.nbytes >= 4 * _HUGE_PAGE and array.device.platform == "cpu":
        start = -(-array.block_until_ready().unsafe_buffer_pointer() // _HUGE_PAGE) * _HUGE_PAGE
        size = (array.nbytes // _HUGE_PAGE - 1) * _HUGE_PAGE
        # It is only advice: a kernel that declines leaves the table as it was.
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _MADV_COLLAPSE)


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros at an address that lets a CPU device use them without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
