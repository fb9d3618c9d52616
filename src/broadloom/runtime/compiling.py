"""Compiling a function ahead of time, once for all devices of a kind, without changing JAX's settings."""

import hashlib
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import jaxlib.utils
import numpy as np
from jax._src.config import persistent_cache_min_compile_time_secs
from jax.experimental import serialize_executable
from jaxlib.xla_client import get_topology_for_devices

from broadloom.host import resources
from broadloom.host.settings import SharedSetting
from broadloom.runtime import compilation_cache

_WARNING, _FATAL = 1, 3
"""Two of XLA's log levels. JAX starts it at the first."""
_NOT_SERIALIZABLE = (ValueError, TypeError, AttributeError, RuntimeError, pickle.PicklingError)
"""What serializing raises for a program that calls back into Python, as `jax.debug.print` does, or on a
device that cannot."""


class Executable:
    """A function for arguments of fixed shapes. It is compiled, or read from disk, when a device first needs it.

    Args:
        function: What to compile.
        examples: Its arguments, as trees whose leaves have a `shape` and a `dtype`.
        donate: Whether the function may write over its first argument.
        options: For XLA's compiler.
    """

    def __init__(self, function: Callable[..., Any], examples: Any, donate: bool, options: Mapping[str, Any]) -> None:
        self._function = function
        self._examples = examples
        self._donate = donate
        self._options = dict(options)
        self._lock = threading.Lock()
        self._by_device: dict[Any, jax.stages.Compiled] = {}
        self._serialized: tuple[bytes, Any, Any] | None = None
        """The machine code, with the structures of the arguments and of the result."""

    def on(self, device: Any) -> jax.stages.Compiled:
        """The compiled function, to be called with arguments on this device."""
        with self._lock:
            if device not in self._by_device:
                if self._serialized:
                    self._by_device[device] = _load(*self._serialized, device)
                else:
                    self._by_device[device] = self._build(device)
                    resources.return_freed_memory()
            return self._by_device[device]

    def _build(self, device: Any) -> jax.stages.Compiled:
        lowered = self._lower(device)
        key = self._key(lowered, device)
        if (code := compilation_cache.read(key)) is not None:
            stored = (code, lowered.in_tree, lowered.out_tree)
            try:
                compiled = _load(*stored, device)
            except Exception:  # whatever is wrong with the entry, a new one replaces it below
                pass
            else:
                self._serialized = stored
                return compiled

        # For this thread only: if JAX's own cache is in use, it is for the host's programs.
        with persistent_cache_min_compile_time_secs(float("inf")):
            compiled = lowered.compile(self._options)
        try:
            self._serialized = serialize_executable.serialize(compiled)
        except _NOT_SERIALIZABLE:
            return compiled
        compilation_cache.write(key, self._serialized[0])
        return compiled

    def _lower(self, device: Any) -> jax.stages.Lowered:
        place = jax.sharding.make_single_device_sharding(device)
        args = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place), self._examples)

        # JAX keeps a function's traces for as long as the function lives, so it gets one that dies with this call.
        # Its name matches no entry of JAX's own cache: a program from there loses its code when it is serialized.
        def broadloom_program(*args: Any) -> Any:
            return self._function(*args)

        # If unused arguments were dropped, two functions that use different ones could have the same text.
        jitted = jax.jit(broadloom_program, donate_argnums=(0,) if self._donate else (), keep_unused=True)
        # GPUs would otherwise multiply in TF32, and predict differently from a CPU.
        precision = nullcontext() if device.platform == "cpu" else jax.default_matmul_precision("float32")
        with precision, jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return jitted.lower(*args)

    def _key(self, lowered: jax.stages.Lowered, device: Any) -> str:
        # From JAX 0.12, arrays that the function closes over are not in its text, yet they are stored with its code.
        constants = lowered._lowering.const_args
        return compilation_cache.key_of(
            lowered.as_text(),
            [hashlib.sha256(np.asarray(constant).tobytes()).digest() for constant in constants],
            jax.tree.leaves(lowered.out_info),
            self._options,
            os.environ.get("XLA_FLAGS"),
            jax.config.values.get("jax_disable_most_optimizations"),
            jax.__version__,
            jaxlib.__version__,
            device.client.platform_version,
            device.device_kind,
            device.id,
            device.platform == "cpu" and get_topology_for_devices([device]).fingerprint(),  # its instruction sets
        )


def _load(code: bytes, in_tree: Any, out_tree: Any, device: Any) -> jax.stages.Compiled:
    with _NO_FALSE_ALARM:
        return serialize_executable.deserialize_and_load(code, in_tree, out_tree, device.client, [device])


@contextmanager
def _quiet_xla() -> Iterator[None]:
    """On many Intel CPUs, XLA logs a long false alarm for each program that it loads (jax-ml/jax#38445).

    XLA's level cannot be read, so it is changed only while the settings that choose it have their defaults.
    """
    chosen_in_jax = jax.config.values["jax_logging_level"] not in (None, "NOTSET")
    if chosen_in_jax or os.environ.get("TF_CPP_MIN_LOG_LEVEL") != str(_WARNING):
        yield
        return
    jaxlib.utils.absl_set_min_log_level(_FATAL)
    try:
        yield
    finally:
        jaxlib.utils.absl_set_min_log_level(_WARNING)


_NO_FALSE_ALARM = SharedSetting(_quiet_xla)
