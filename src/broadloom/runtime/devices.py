"""Choosing a device, compiling a function for it, and laying out memory so that it runs fast."""

import ctypes
import math
import sys
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
import numpy.typing as npt

from broadloom.errors import BroadloomError
from broadloom.host import forks
from broadloom.host.shared_settings import native_variable
from broadloom.runtime import user_code
from broadloom.runtime.compiling import Executable

_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,  # it compiles a tenth sooner than the default, and the code is no slower
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # only matrix products are worth spreading over threads
}
_GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
"""Autotuning takes a GPU ten times as long as compiling, and gains little on matrix products this small."""

ALL_CORES_MULTIPLICATIONS = 25_000_000
"""From this many multiplications in a forward pass, one network is quicker on all cores than on one."""
_KEPT_PROGRAMS = 8
"""Compiled programs that stay in memory. One training needs up to four, and older ones load again from disk."""
_HUGE_PAGE_BYTES = 2 << 20
_MIN_HUGE_PAGES = 4
"""The small pages of a smaller array already fit the processor's cache of addresses (the TLB)."""
_MADV_COLLAPSE = 25
"""Linux's advice to move a range of memory into huge pages at once."""
_ALIGNMENT_BYTES = 64
"""XLA copies a host array unless its address is a multiple of this."""

_one_core_devices: list[jax.Device] = []
_one_core_lock = threading.Lock()


def gpu(choice: str) -> jax.Device | None:
    """The GPU that the `device` option ("auto", "cpu" or "gpu") stands for, or None for the CPU."""
    forks.require("jax")
    if choice != "cpu" and jax.default_backend() != "cpu":
        return jax.devices()[0]
    if choice == "gpu":
        raise BroadloomError(
            "JAX finds no GPU. Install a CUDA build (pip install 'jax[cuda]'), or choose `device=\"cpu\"`."
        )
    return None


def all_cores() -> jax.Device:
    """JAX's own CPU device, which spreads each matrix product over all cores."""
    forks.require("jax")
    return jax.devices("cpu")[0]


def one_core(number: int = 0) -> jax.Device:
    """A CPU device with one thread of its own, so that each core can run its own network.

    JAX's own device spreads every small product over a shared pool, which costs more than it gains.

    Args:
        number: Which of these devices. The same number always gives the same one.
    """
    from jaxlib.xla_client import make_cpu_client

    all_cores()  # JAX's own client must exist before the variable is set
    with _one_core_lock:
        while len(_one_core_devices) <= number:
            with native_variable("PJRT_NPROC", "1"):
                client: Any = make_cpu_client(asynchronous=False)
            _one_core_devices.append(client.devices()[0])
    return _one_core_devices[number]


def compiled(
    function: Callable[..., Any], static: Hashable, device: jax.Device, *args: Any, donate: bool = False
) -> Any:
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
    executable = _compile(function, static, user_code.fingerprint(static), device.platform, tree, shapes, donate)
    return executable.on(device)


def compiled_for_caller(function: Callable[..., Any], device: jax.Device, *args: Any, donate: bool = False) -> Any:
    """Like `compiled` for `function(*args)`, but only the caller keeps it, and so whatever `function` refers to."""
    return Executable(function, args, donate, _options(device.platform)).on(device)


@lru_cache(maxsize=_KEPT_PROGRAMS)
def _compile(
    function: Callable[..., Any],
    static: Hashable,
    fingerprint: str,
    platform: str,
    tree: jax.tree_util.PyTreeDef,
    shapes: tuple[tuple[tuple[int, ...], np.dtype], ...],
    donate: bool,
) -> Executable:
    """`fingerprint` is only part of the key: a user's function in `static` may read a value that has changed."""
    examples = tree.unflatten([jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in shapes])
    return Executable(partial(function, static), examples, donate, _options(platform))


def _options(platform: str) -> dict[str, Any]:
    return _CPU_OPTIONS if platform == "cpu" else _GPU_OPTIONS


def use_huge_pages(array: Any) -> None:
    """Ask Linux to keep a large lookup table in huge pages, or a gather mostly waits to find its page."""
    pages = array.nbytes // _HUGE_PAGE_BYTES
    if sys.platform != "linux" or pages < _MIN_HUGE_PAGES or array.device.platform != "cpu":
        return
    address = array.block_until_ready().unsafe_buffer_pointer()
    start = address + _distance_to_multiple(address, _HUGE_PAGE_BYTES)
    size = (pages - 1) * _HUGE_PAGE_BYTES  # moving the start may have cost a page
    # It is only advice: a kernel that declines leaves the array as it was.
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _MADV_COLLAPSE)


def aligned_zeros(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """Zeros at an address that lets a CPU device use them without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    padded = np.zeros(size + _ALIGNMENT_BYTES, np.uint8)
    start = _distance_to_multiple(padded.ctypes.data, _ALIGNMENT_BYTES)
    return padded[start : start + size].view(dtype).reshape(shape)


def _distance_to_multiple(address: int, alignment: int) -> int:
    return -address % alignment
