"""Users' own code as a layer: an Equinox module, a function of one row, or their own kind of `Layer`."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from broadloom.arrays import Array, Params
from broadloom.errors import BroadloomError
from broadloom.host import forks
from broadloom.nn import module_spec
from broadloom.nn.layers import Layer
from broadloom.nn.training import Training
from broadloom.storage import stored

_LEAST_ROWS = 16


@stored("Foreign")
@dataclass(frozen=True, eq=False)
class UserModule(Layer):
    """A file holds the name and the blueprint. The `code` is there only where the user has handed it over."""

    name: str
    blueprint: str

    @classmethod
    def of(cls, code: Any) -> "UserModule":
        module = code[0] if cls.is_module_with_state(code) else code
        if isinstance(module, type):
            raise BroadloomError(f"{module.__name__} is a class. Make an object of it: {module.__name__}(...).")
        if not callable(module):
            raise BroadloomError(
                f"{module!r:.60} is no network. Give layers of bl.nn, an Equinox module or a function of one row."
            )
        made = cls(getattr(module, "__name__", type(module).__name__), json.dumps(module_spec.describe(code)))
        vars(made)["code"] = code
        return made

    @staticmethod
    def is_module_with_state(given: Any) -> bool:
        """Whether this is a pair as `eqx.nn.make_with_state` returns it."""
        return isinstance(given, tuple) and len(given) == 2 and type(given[1]).__name__ == "State"

    def attach(self, handed: list[Any]) -> None:
        """After loading, build the code again from the classes or objects that the user hands over."""
        vars(self)["code"] = module_spec.rebuild(json.loads(self.blueprint), handed)

    @property
    def code(self) -> Any:
        return vars(self)["code"]

    @property
    def label(self) -> str:
        return self.name

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        import jax

        if isinstance(self.code, Layer):
            return self.code.build(width, rng)
        params = {name: np.asarray(self._leaves[i][1], np.float32) for name, i in self._slots.items()}
        try:
            shape = jax.eval_shape(self._rows, params, np.zeros((2, width), np.float32)).shape
        except BroadloomError:
            raise
        except Exception as error:  # whatever the user's code raises
            raise BroadloomError(
                f"It failed on one row of {width} inputs, an array of shape ({width},): "
                f"{str(error).strip().partition(chr(10))[0]:.300} Give it that input size, and write it for one row."
            ) from error
        return params, shape[1]

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        import jax

        if isinstance(self.code, Layer):
            return self.code(params, x, training)
        if not isinstance(x, np.ndarray | jax.Array):
            raise BroadloomError("it is JAX code")
        if training or not all(isinstance(array, np.ndarray) for array in (x, *params.values())):
            return self._rows(params, x, training)
        forks.require("jax")
        # Few shapes mean few compilations.
        padded = np.zeros((max(_LEAST_ROWS, 1 << (len(x) - 1).bit_length()), x.shape[1]), np.float32)
        padded[: len(x)] = x
        with jax.default_matmul_precision("float32"):
            return np.asarray(self._compiled(params, padded))[: len(x)]

    def penalty(self, params: Params) -> Array:
        return self.code.penalty(params) if isinstance(self.code, Layer) else 0.0

    def with_params(self, params: Params, inference: bool = True) -> Any:
        """The user's module with these weights."""
        import jax

        values: list[Any] = [True if inference and _is_switch(path) else leaf for path, leaf in self._leaves]
        for name, i in self._slots.items():
            values[i] = jax.numpy.asarray(params[name]).astype(jax.dtypes.canonicalize_dtype(values[i].dtype))
        return jax.tree.unflatten(jax.tree.structure(self.code), values)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("name", "blueprint", "code")}

    @cached_property
    def _leaves(self) -> list[tuple[Any, Any]]:
        import jax

        return jax.tree.flatten_with_path(self.code)[0]

    @cached_property
    def _slots(self) -> dict[str, int]:
        """The position among the leaves of each parameter: the module's floats, and all of its state."""
        import jax

        slots = {}
        for i, (path, leaf) in enumerate(self._leaves):
            if isinstance(leaf, np.ndarray | jax.Array):
                if self.is_module_with_state(self.code) and path[0].idx == 1:
                    slots[f"moving_{i}"] = i
                elif jax.dtypes.issubdtype(leaf.dtype, np.floating):
                    slots[f"{i}{jax.tree_util.keystr(path)}"] = i
        return slots

    @cached_property
    def _compiled(self) -> Callable[..., Array]:
        import jax

        return jax.jit(self._rows)

    def _rows(self, params: Params, x: Array, training: Training | None = None) -> Array:
        import jax

        code, stateful = self.with_params(params, inference=not training), self.is_module_with_state(self.code)
        module, *state = code if stateful else (code,)
        bits = training.bits((len(x), 2)) if training else np.zeros((len(x), 2), np.uint32)
        keyed = _takes_key(module)

        def one(row: Array, bits: Array) -> tuple[Array, Any]:
            key = {"key": jax.random.wrap_key_data(bits, impl="threefry2x32")} if keyed else {}
            found = module(row, *state, **key)
            output, after = found if stateful else (found, None)
            if not isinstance(output, jax.Array) or sum(size > 1 for size in output.shape) > 1:
                raise BroadloomError(f"It returns {output!r:.60} for a row. Return one number or one vector.")
            return output.reshape(-1).astype(np.float32), after

        parts = jax.tree.leaves(module, is_leaf=lambda part: hasattr(part, "axis_name"))
        axis = next((part.axis_name for part in parts if hasattr(part, "axis_name")), "batch")
        outputs, after = jax.vmap(one, out_axes=(0, None), axis_name=axis)(x, bits)
        if training and stateful:
            names = [name for name in self._slots if name.startswith("moving_")]
            values = (jax.numpy.asarray(leaf, np.float32) for leaf in jax.tree.leaves(after))
            training.move(**dict(zip(names, values, strict=True)))
        return outputs


def _is_switch(path: tuple[Any, ...]) -> bool:
    """Equinox's layers keep their mode in a field of this name."""
    return bool(path) and getattr(path[-1], "name", None) == "inference"


def _takes_key(module: Any) -> bool:
    return "key" in inspect.signature(module if inspect.isroutine(module) else type(module).__call__).parameters
