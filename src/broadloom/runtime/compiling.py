"""Compiling a function ahead of time, once for all devices of a kind, without changing JAX's settings."""

import hashlib
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import jax
import jaxlib.utils
import numpy as np
from jax._src.config import persistent_cache_min_compile_time_secs
from jax.experimental import serialize_executable
from jaxlib.xla_client import get_topology_for_devices

from broadloom.host import resources
from broadloom.host.shared_settings import SharedSetting
from broadloom.runtime import compilation_cache

_WARNING = 1
"""The log level at which JAX starts XLA."""
_FATAL = 3
"""The log level at which XLA reports only crashes."""
_NOT_SERIALIZABLE = (ValueError, TypeError, AttributeError, RuntimeError, pickle.PicklingError)
"""What serializing raises for a program that calls back into Python, as `jax.debug.print` does, or on a
device that cannot."""


class _Serialized(NamedTuple):
    """Machine code that any device of one kind can load, with the structures of its arguments and of its result."""

    code: bytes
    in_tree: jax.tree_util.PyTreeDef
    out_tree: jax.tree_util.PyTreeDef

    def load(self, device: jax.Device) -> jax.stages.Compiled:
        with _QUIET_XLA:
            return serialize_executable.deserialize_and_load(
                self.code, self.in_tree, self.out_tree, device.client, [device]
            )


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
        self._by_device: dict[jax.Device, jax.stages.Compiled] = {}
        self._serialized: _Serialized | None = None

    def on(self, device: jax.Device) -> jax.stages.Compiled:
        """The compiled function, to be called with arguments on this device."""
        with self._lock:
            if device not in self._by_device:
                if self._serialized:
                    self._by_device[device] = self._serialized.load(device)
                else:
                    self._by_device[device] = self._read_or_compile(device)
                    resources.return_freed_memory()
            return self._by_device[device]

    def _read_or_compile(self, device: jax.Device) -> jax.stages.Compiled:
        lowered = self._lower(device)
        key = self._cache_key(lowered, device)
        code = compilation_cache.read(key)
        if code is not None:
            cached = _Serialized(code, lowered.in_tree, lowered.out_tree)
            with suppress(Exception):  # whatever is wrong with the entry, a new one replaces it
                compiled = cached.load(device)
                self._serialized = cached
                return compiled
        return self._compile_and_cache(lowered, key)

    def _compile_and_cache(self, lowered: jax.stages.Lowered, key: str) -> jax.stages.Compiled:
        # This keeps the program out of JAX's own cache, which is for the host's programs. It affects only this thread.
        with persistent_cache_min_compile_time_secs(float("inf")):
            compiled = lowered.compile(self._options)
        try:
            self._serialized = _Serialized(*serialize_executable.serialize(compiled))
        except _NOT_SERIALIZABLE:
            return compiled
        compilation_cache.write(key, self._serialized.code)
        return compiled

    def _lower(self, device: jax.Device) -> jax.stages.Lowered:
        sharding = jax.sharding.make_single_device_sharding(device)
        args = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), self._examples
        )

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

    def _cache_key(self, lowered: jax.stages.Lowered, device: jax.Device) -> str:
        # From JAX 0.12, arrays that the function closes over are not in its text, yet they are stored with its code.
        constants = lowered._lowering.const_args
        instruction_sets = device.platform == "cpu" and get_topology_for_devices([device]).fingerprint()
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
            instruction_sets,
        )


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


_QUIET_XLA = SharedSetting(_quiet_xla)
