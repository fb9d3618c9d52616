"""A module spec: the structure and settings of a user's module as JSON values, from which the module can be rebuilt.

Model files hold these forms, so they must not change:

    null, true, 3, 0.5, "text"              itself
    {"array": [1, 2], "dtype": "int32"}     an array of integers or booleans
    {"shape": [8, 4]}                       an array of floats, whose values are stored with the other weights
    {"list": [...]}, {"tuple": [...]}       a sequence
    {"dict": [[key, value], ...]}           a dictionary
    {"object": name, "fields": {...}}       an object that consists of its fields, such as an Equinox module
    {"code": name}                          a function, or any other object

A name, such as "class Net", "own swish" or "jax relu", is never imported. It chooses among the classes and functions
that the user hands over, Broadloom's and Equinox's layers, and JAX's activations.
"""

import dataclasses
import inspect
import sys
from typing import Any

import numpy as np

from broadloom import initializers, storage
from broadloom.errors import BroadloomError
from broadloom.nn.layers import Layer

_JAX_FUNCTIONS = (
    "celu", "elu", "gelu", "glu", "hard_sigmoid", "hard_silu", "hard_tanh", "identity", "leaky_relu", "log_sigmoid",
    "log_softmax", "mish", "relu", "relu6", "selu", "sigmoid", "silu", "soft_sign", "softmax", "softplus", "tanh",
)  # fmt: skip
"""Those of `jax.nn` that a spec may name."""


class MissingCodeError(BroadloomError):
    """The user has not handed over a class or function that a spec names."""


def describe(module: object) -> Any:
    """The spec of a module or function."""
    return _Describer().describe(module)


def rebuild(spec: Any, user_code: list[Any]) -> Any:
    """The module that a spec describes, with zeros for its weights.

    Args:
        spec: The result of `describe`.
        user_code: Classes, functions and modules. A module stands for all the classes and functions within it.
    """
    code_by_name = _library_code()
    for item in user_code:
        describer = _Describer()
        describer.describe(item)
        code_by_name |= describer.code_by_name
        if isinstance(item, type):
            code_by_name[_class_name(item)] = item
    return _build(spec, code_by_name)


class _Describer:
    """Writes specs, and collects the classes and functions that they name."""

    def __init__(self) -> None:
        self.code_by_name: dict[str, Any] = {}
        self._library_names = {id(code): name for name, code in _library_code().items()}

    def describe(self, value: Any, path: str = "") -> Any:
        """`path` says where the value is within the module, such as ".layers[0].activation"."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return value.item()
        if _is_array(value):
            return _describe_array(value)
        if type(value) in (list, tuple):
            items = [self.describe(item, f"{path}[{index}]") for index, item in enumerate(value)]
            return {type(value).__name__: items}
        if type(value) is dict:
            pairs = [[self.describe(key, path), self.describe(item, f"{path}[{key}]")] for key, item in value.items()]
            return {"dict": pairs}
        fields = _fields(value)
        if fields is None:
            return self._describe_code(value, path)
        return self._describe_object(type(value), fields, path)

    def _describe_object(self, cls: type, fields: dict[str, Any], path: str) -> dict[str, Any]:
        name = self._library_names.get(id(cls)) or _class_name(cls)
        self.code_by_name[name] = cls
        return {"object": name, "fields": {key: self.describe(item, f"{path}.{key}") for key, item in fields.items()}}

    def _describe_code(self, code: object, path: str) -> dict[str, str]:
        name = self._library_names.get(id(code)) or _user_code_name(code, path)
        self.code_by_name[name] = code
        return {"code": name}


def _is_array(value: object) -> bool:
    """Of NumPy or JAX. A random key is none, since its dtype is not NumPy's."""
    has_numpy_dtype = isinstance(getattr(value, "dtype", None), np.dtype)
    return has_numpy_dtype and hasattr(value, "shape") and not isinstance(value, type)


def _describe_array(array: np.ndarray) -> dict[str, Any]:
    if array.dtype.kind in "biu":
        return {"array": np.asarray(array).tolist(), "dtype": array.dtype.name}
    return {"shape": list(array.shape)}


def _fields(value: Any) -> dict[str, Any] | None:
    """The attributes of an object that consists of nothing else, or None for any other value."""
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    is_equinox_state = type(value).__name__ == "State" and type(value).__module__.startswith("equinox")
    if isinstance(value, Layer) or is_equinox_state:
        return dict(vars(value))
    return None


def _class_name(cls: type) -> str:
    return f"class {cls.__name__}"


def _user_code_name(code: object, path: str) -> str:
    """Lambdas, and objects that are no functions, have no names of their own, so their path tells them apart."""
    name = getattr(code, "__name__", type(code).__name__)
    is_named_function = inspect.isroutine(code) and name.isidentifier()
    return f"own {name}" if is_named_function or not path else f"own {name} at {path}"


def _library_code() -> dict[str, Any]:
    """By name, the classes and functions that need no handing over."""
    import jax

    jax_functions = {f"jax {name}": getattr(jax.nn, name) for name in _JAX_FUNCTIONS}
    return jax_functions | _broadloom_classes() | _equinox_code()


def _broadloom_classes() -> dict[str, type]:
    """The layers and initializers, under the names that files know them by."""
    layers = [layer for layer in Layer.__subclasses__() if layer.__module__.startswith("broadloom.")]
    initializer_classes = [item for item in vars(initializers).values() if isinstance(item, type)]
    stored = map(storage.stored_class, layers + initializer_classes)
    return {f"class bl.{names.name}": names.cls for names in stored if names}


def _equinox_code() -> dict[str, Any]:
    """Equinox's layers, if the user has imported it."""
    equinox = sys.modules.get("equinox")
    if equinox is None:
        return {}
    code: dict[str, Any] = {}
    for item in [*vars(equinox.nn).values(), *equinox.Module.__subclasses__()]:
        if isinstance(item, type) and item.__module__.startswith("equinox"):
            code[f"class eqx.{item.__name__}"] = item
    # An MLP's default final activation is a private function, which only its signature gives away.
    code["eqx identity"] = inspect.signature(equinox.nn.MLP.__init__).parameters["final_activation"].default
    return code


def _build(spec: Any, code_by_name: dict[str, Any]) -> Any:
    if not isinstance(spec, dict):
        return spec
    if "array" in spec:
        return np.array(spec["array"], spec["dtype"])
    if "shape" in spec:
        return np.broadcast_to(np.float32(0), spec["shape"])  # takes no memory, whatever a file claims
    if "list" in spec:
        return [_build(item, code_by_name) for item in spec["list"]]
    if "tuple" in spec:
        return tuple(_build(item, code_by_name) for item in spec["tuple"])
    if "dict" in spec:
        return {_build(key, code_by_name): _build(item, code_by_name) for key, item in spec["dict"]}
    if "code" in spec:
        return _named_code(spec["code"], code_by_name)
    instance = object.__new__(_named_code(spec["object"], code_by_name))  # its constructor's arguments are unknown
    vars(instance).update({key: _build(item, code_by_name) for key, item in spec["fields"].items()})
    return instance


def _named_code(name: str, code_by_name: dict[str, Any]) -> Any:
    if name not in code_by_name:
        kind, _, short_name = name.partition(" ")
        raise MissingCodeError(f"the class {short_name}" if kind == "class" else f"the function {short_name}")
    return code_by_name[name]
