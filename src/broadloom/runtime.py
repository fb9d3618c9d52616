"""Where compiled code runs, and how it is compiled."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jax
import jaxlib.utils
import numpy as np

from broadloom.errors import BroadloomError

# Level 1 compiles a tenth sooner, and the code is no slower. Only matrix products are worth sharing among threads.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# Trying kernels out takes a GPU ten times as long as compiling, and gains little on products this small.
_GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
SHARED_PRODUCTS = 25_000_000
"""From this many multiplications in a forward pass, one network is quicker on all cores than on one."""
_HUGE_PAGE, _MADV_COLLAPSE = 2 << 20, 25
_LOCK = threading.Lock()
_CORES: list[Any] = []


def gpu(choice: str) -> Any:
    """The GPU that the `device` option stands for, or None for the CPU."""
    found = None if choice == "cpu" or jax.default_backend() == "cpu" else jax.devices()[0]
    if choice == "gpu" and found is None:
        raise BroadloomError("JAX finds no GPU. Install a CUDA build (pip install 'jax[cuda]'), or choose device cpu.")
    return found


def all_cores() -> Any:
    return jax.devices("cpu")[0]


def one_core(number: int = 0) -> Any:
    """A CPU device with one thread of its own, so that each core can run its own network.

    JAX's own device spreads every small product over a shared pool, which costs more than it gains.
    """
    from jaxlib.xla_client import make_cpu_client

    with _LOCK:
        all_cores()  # JAX's own client must exist before the variable is set
        while len(_CORES) <= number:
            before = os.environ.get("PJRT_NPROC")
            os.environ["PJRT_NPROC"] = "1"
            try:
                client: Any = make_cpu_client(asynchronous=False)
            finally:
                os.environ.pop("PJRT_NPROC")
                os.environ.update({} if before is None else {"PJRT_NPROC": before})
            _CORES.append(client.devices()[0])
    return _CORES[number]


def compiled(function: Callable[..., Any], static: Hashable, device: Any, *args: Any, donate: bool = False) -> Any:
    """`function(static, *args)` compiled for arguments of these shapes, and kept for later calls and processes."""
    values, tree = jax.tree.flatten(args)
    return _compile(function, static, device, tree, tuple((v.shape, v.dtype) for v in values), donate)


@lru_cache(maxsize=256)
def _compile(function: Any, static: Any, device: Any, tree: Any, shapes: tuple[Any, ...], donate: bool) -> Any:
    _keep_compilations()
    place = jax.sharding.make_single_device_sharding(device)
    args = tree.unflatten([jax.ShapeDtypeStruct(shape, dtype, sharding=place) for shape, dtype in shapes])
    # GPUs would otherwise multiply in TF32, and predict differently from a CPU. The rest overrules a user's strictness.
    precision = nullcontext() if device.platform == "cpu" else jax.default_matmul_precision("float32")
    with precision, jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        lowered = jax.jit(function, static_argnums=0, donate_argnums=(1,) if donate else ()).lower(static, *args)
    return lowered.compile(_CPU_OPTIONS if device.platform == "cpu" else _GPU_OPTIONS)


@cache
def _keep_compilations() -> None:
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "1":  # JAX's default
        # On many Intel CPUs, XLA logs a long false alarm for each compilation that it loads (jax-ml/jax#38445).
        jaxlib.utils.absl_set_min_log_level(3)
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "broadloom")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # without a home to write to, every process compiles
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", 32 << 20)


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
