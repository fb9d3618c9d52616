"""Users' own code as a layer: an Equinox module, a function of one row, or their own subclass of `Layer`.

JAX is imported inside the functions, because a model without such code must load and predict without it.
"""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from broadloom.arrays import Array, Params
from broadloom.errors import BroadloomError
from broadloom.host import forks
from broadloom.nn import module_spec
from broadloom.nn.layers import Layer
from broadloom.nn.training import MOVING_PREFIX, Training
from broadloom.storage import stored

_MIN_PADDED_ROWS = 16
"""Predictions pad their rows to a power of two, and to at least this many, because each shape is compiled anew."""
_KEY_WORDS = 2
"""A threefry random key is two uint32."""
_STATE_POSITION = 1
"""In the pair (module, state)."""


class _Leaf(NamedTuple):
    """Of the user's module as a JAX pytree."""

    path: tuple[Any, ...]
    value: Any


@stored("Foreign", spec="blueprint")
@dataclass(frozen=True, eq=False)
class UserModule(Layer):
    """Wraps the user's code, so that its weights are named arrays like those of any other layer.

    The code is no field, since a file cannot hold it. `of` sets it, and after loading, `attach` does.
    """

    name: str
    spec: str
    """The JSON text of `module_spec.describe`."""

    @classmethod
    def of(cls, code: Any) -> "UserModule":
        """From a module, a pair (module, state), a function of one row, or a `Layer`."""
        module, _ = _module_and_state(code)
        if isinstance(module, type):
            raise BroadloomError(f"{module.__name__} is a class. Make an object of it: {module.__name__}(...).")
        if not callable(module):
            raise BroadloomError(
                f"{module!r:.60} is no network. Give layers of bl.nn, an Equinox module or a function of one row."
            )
        name = getattr(module, "__name__", type(module).__name__)
        layer = cls(name, json.dumps(module_spec.describe(code)))
        vars(layer)["code"] = code
        return layer

    def attach(self, user_code: list[Any]) -> None:
        """After loading, build the code again from the classes, functions or modules that the user hands over."""
        vars(self)["code"] = module_spec.rebuild(json.loads(self.spec), user_code)

    @property
    def code(self) -> Any:
        """As `of` takes it. `runtime.user_code` reads it from the instance's dictionary, under this name."""
        return vars(self)["code"]

    @property
    def label(self) -> str:
        return self.name

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        """A module starts from its own weights."""
        if isinstance(self.code, Layer):
            return self.code.build(width, rng)
        params = {name: np.asarray(self._leaves[index].value, np.float32) for name, index in self._leaf_indices.items()}
        return params, self._output_width(params, width)

    def __call__(self, params: Params, x: Array, training: Training | None = None) -> Array:
        import jax

        if isinstance(self.code, Layer):
            return self.code(params, x, training)
        if not isinstance(x, np.ndarray | jax.Array):
            raise BroadloomError("it is JAX code")  # completes the message of a failed export to ONNX
        params_are_numpy = all(isinstance(array, np.ndarray) for array in params.values())
        if isinstance(x, np.ndarray) and params_are_numpy and not training:
            return self._predict_compiled(params, x)
        return self._apply_to_rows(params, x, training)

    def penalty(self, params: Params) -> Array:
        return self.code.penalty(params) if isinstance(self.code, Layer) else 0.0

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the cached properties, since a compiled function cannot be pickled."""
        return {name: vars(self)[name] for name in ("name", "spec", "code")}

    @cached_property
    def _leaves(self) -> list[_Leaf]:
        import jax

        leaves, _ = jax.tree.flatten_with_path(self.code)
        return [_Leaf(path, value) for path, value in leaves]

    @cached_property
    def _leaf_indices(self) -> dict[str, int]:
        """Where each parameter is among the leaves. The parameters are the module's floats, and all of its state."""
        import jax

        indices = {}
        for index, (path, value) in enumerate(self._leaves):
            if not isinstance(value, np.ndarray | jax.Array):
                continue
            if is_module_with_state(self.code) and path[0].idx == _STATE_POSITION:
                indices[f"{MOVING_PREFIX}{index}"] = index
            elif jax.dtypes.issubdtype(value.dtype, np.floating):
                indices[f"{index}{jax.tree_util.keystr(path)}"] = index
        return indices

    @cached_property
    def _compiled(self) -> Callable[[Params, Array], Array]:
        import jax

        return jax.jit(self._apply_to_rows)

    def _output_width(self, params: Params, width: int) -> int:
        import jax

        try:
            outputs = jax.eval_shape(self._apply_to_rows, params, np.zeros((2, width), np.float32))
        except BroadloomError:
            raise
        except Exception as error:  # whatever the user's code raises
            first_line, _, _ = str(error).strip().partition("\n")
            raise BroadloomError(
                f"It failed on one row of {width} inputs, an array of shape ({width},): "
                f"{first_line:.300} Give it that input size, and write it for one row."
            ) from error
        return outputs.shape[1]

    def _predict_compiled(self, params: Params, x: np.ndarray) -> np.ndarray:
        import jax

        forks.require("jax")
        rows, width = x.shape
        next_power_of_two = 2 ** (rows - 1).bit_length()
        padded = np.zeros((max(_MIN_PADDED_ROWS, next_power_of_two), width), np.float32)
        padded[:rows] = x
        with jax.default_matmul_precision("float32"):  # a GPU would round its products more coarsely
            return np.asarray(self._compiled(params, padded))[:rows]

    def _apply_to_rows(self, params: Params, x: Array, training: Training | None = None) -> Array:
        """Map the module, which is written for one row, over (rows, inputs). Returns (rows, outputs)."""
        import jax

        module, state = _module_and_state(self._with_params(params, inference=training is None))
        key_shape = (len(x), _KEY_WORDS)
        key_bits = training.bits(key_shape) if training else np.zeros(key_shape, np.uint32)

        def apply_to_row(row: Array, bits: Array) -> tuple[Array, Any]:
            keywords = {"key": jax.random.wrap_key_data(bits, impl="threefry2x32")} if _takes_key(module) else {}
            if state is None:
                return _as_row_output(module(row, **keywords)), None
            output, new_state = module(row, state, **keywords)
            return _as_row_output(output), new_state

        outputs, new_state = jax.vmap(apply_to_row, out_axes=(0, None), axis_name=_batch_axis_name(module))(x, key_bits)
        if training and state is not None:
            names = [name for name in self._leaf_indices if name.startswith(MOVING_PREFIX)]
            values = [jax.numpy.asarray(leaf, np.float32) for leaf in jax.tree.leaves(new_state)]
            training.move(**dict(zip(names, values, strict=True)))
        return outputs

    def _with_params(self, params: Params, inference: bool) -> Any:
        """A copy of `code` with these weights, and in Equinox's inference mode if that is asked for."""
        import jax

        values: list[Any] = [True if inference and _is_inference_flag(leaf) else leaf.value for leaf in self._leaves]
        for name, index in self._leaf_indices.items():
            dtype = jax.dtypes.canonicalize_dtype(values[index].dtype)
            values[index] = jax.numpy.asarray(params[name]).astype(dtype)
        return jax.tree.unflatten(jax.tree.structure(self.code), values)


def is_module_with_state(code: object) -> bool:
    """Whether this is a pair (module, state), as `eqx.nn.make_with_state` returns it."""
    return isinstance(code, tuple) and len(code) == 2 and type(code[_STATE_POSITION]).__name__ == "State"


def _module_and_state(code: Any) -> tuple[Any, Any]:
    """The state is None if the module has none."""
    return code if is_module_with_state(code) else (code, None)


def _as_row_output(output: object) -> Array:
    """float32 (outputs,) from what a module returns for one row."""
    import jax

    if not isinstance(output, jax.Array) or output.squeeze().ndim > 1:
        raise BroadloomError(f"It returns {output!r:.60} for a row. Return one number or one vector.")
    return output.reshape(-1).astype(np.float32)


def _is_inference_flag(leaf: _Leaf) -> bool:
    """Equinox's layers keep their mode in a field of this name."""
    return bool(leaf.path) and getattr(leaf.path[-1], "name", None) == "inference"


def _takes_key(module: Any) -> bool:
    function = module if inspect.isroutine(module) else type(module).__call__
    return "key" in inspect.signature(function).parameters


def _batch_axis_name(module: Any) -> Any:
    """The name by which a layer within the module, such as `eqx.nn.BatchNorm`, expects to find the axis of rows."""
    import jax

    for part in jax.tree.leaves(module, is_leaf=lambda part: hasattr(part, "axis_name")):
        if hasattr(part, "axis_name"):
            return part.axis_name
    return "batch"
