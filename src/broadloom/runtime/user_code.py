"""A fingerprint of the user's own code, such as a loss function, and of the values that this code reads.

One function object can mean something else after a global or an attribute has changed. A checkpoint or a compiled
program that was made with it is then out of date.
"""

import argparse
import dataclasses
import dis
import enum
import hashlib
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import partial

import numpy as np

_LIBRARIES = sys.stdlib_module_names.union(
    ["broadloom", "equinox", "jax", "jaxlib", "numpy", "optax", "pandas", "polars", "scipy"]
)
"""Their code counts by its name alone, so that an upgrade does not invalidate checkpoints."""
_CALLED_IMPLICITLY = ("__call__", "__getitem__", "__getattr__")
"""Methods that run although no code spells their names."""
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SCALARS = (str, bytes, int, float, complex, type(None), enum.Enum)


def stable_repr(value: object) -> str:
    """`repr` without the addresses of objects, which differ from process to process."""
    return _ADDRESS.sub("", repr(value))


def fingerprint(value: object) -> str:
    """A hash of the user's code within a value, which is the same in every process.

    A function counts with its defaults and with the globals and enclosing variables that it reads. An object, class
    or module counts with those of its attributes that the code names, so that unrelated state changes nothing.

    Args:
        value: A function or an object, or any containers and dataclasses that hold some.

    Returns:
        Hexadecimal digits, or "" if the value holds none of the user's code.
    """
    hasher = _CodeHasher()
    hasher.search(value)
    hasher.add_named_attributes()
    return hasher.digest.hexdigest() if hasher.found_code else ""


class _CodeHasher:
    """Hashes the user's code and all that it reaches. What merely holds that code is searched, but not hashed."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.found_code = False
        self._searched: set[int] = set()
        """The ids of the objects that were searched."""
        self._hashed: dict[int, int] = {}
        """By id, the order in which objects were hashed. An object that comes again is hashed as this number."""
        self._kept_alive: list[object] = []
        """Those objects themselves, so that no other can take the id of one."""
        self._names = set(_CALLED_IMPLICITLY)
        """The names that the user's code spells, any of which may be an attribute that it reads."""
        self._unnamed_attributes: list[dict[str, object]] = []
        """For each of the user's objects, classes and modules, the attributes that no code has named so far."""

    def search(self, value: object) -> None:
        """Look for the user's code within a value, and hash what is found."""
        if isinstance(value, _SCALARS) or _is_array(value):
            return
        if _is_users(value):
            self.add(value)
        elif id(value) not in self._searched:
            self._searched.add(id(value))
            self._kept_alive.append(value)
            for part in _library_parts(value, with_repr=False):
                self.search(part)

    def add(self, value: object) -> None:
        """Hash a value, and all that it reaches."""
        if isinstance(value, _SCALARS) or _is_array(value):
            self._update(_array_digest(value) if _is_array(value) else value)
            return
        self._update(_name_of(value))
        if not isinstance(value, tuple | frozenset):  # whether equal constants are one object differs between runs
            if id(value) in self._hashed:
                self._update(self._hashed[id(value)])
                return
            self._hashed[id(value)] = len(self._hashed)
            self._kept_alive.append(value)
        if _is_users(value):
            self.found_code = True
            parts = self._users_parts(value)
        else:
            parts = _library_parts(value, with_repr=True)
        for part in parts:
            self.add(part)

    def add_named_attributes(self) -> None:
        """Hash the attributes that the code names. One may be a method that names others, so this repeats."""
        while named := self._newly_named():
            for attributes, name in named:
                self.add((name, attributes.pop(name)))

    def _newly_named(self) -> list[tuple[dict[str, object], str]]:
        named = []
        for attributes in self._unnamed_attributes:
            named += [(attributes, name) for name in sorted(self._names & attributes.keys())]
        return named

    def _users_parts(self, value: object) -> Iterable[object]:
        """What one of the user's functions, classes, modules or objects holds, apart from its attributes."""
        if isinstance(value, types.FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, type):
            yield value.__bases__
            for base in value.__mro__:
                if not _is_users(base):  # a library calls the methods that its own class declares
                    self._names.update(name for name in vars(base) if not name.startswith("_"))
        elif not isinstance(value, types.ModuleType):
            yield type(value)
            yield from _items(value)
        self._unnamed_attributes.append(_attributes(value))

    def _function_parts(self, function: types.FunctionType) -> Iterator[object]:
        yield from (function.__defaults__, function.__kwdefaults__, closure(function))
        for code in _with_nested(function.__code__):
            constants = tuple(item for item in code.co_consts if not isinstance(item, types.CodeType))
            yield from (code.co_code, code.co_names, constants)
            yield tuple(function.__globals__.get(name) for name in _globals_read(code))
            self._names.update(code.co_names)
            self._names.update(item for item in constants if isinstance(item, str))  # as in `getattr(config, "k")`

    def _update(self, item: object) -> None:
        self.digest.update(f"{item!r} ".encode())


def _library_parts(value: object, with_repr: bool) -> Iterable[object]:
    """What a container, or a library's function or object, holds. An opaque object is known by its `repr`."""
    if isinstance(value, type | types.ModuleType):
        return ()
    if isinstance(value, Mapping | Set | list | tuple):
        return _items(value)
    if isinstance(value, types.FunctionType):
        return closure(value)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return vars(value).items()
    # Decorators such as `jax.jit` and `jax.custom_vjp` keep the functions that they wrap as attributes.
    attributes = _attributes(value)
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        return *fields, attributes.get("code")  # `nn.Foreign` holds the user's module outside its stored fields
    wrapped = [item for item in attributes.values() if callable(item)]
    return (stable_repr(value), *wrapped) if with_repr else wrapped


def _items(value: object) -> Iterable[object]:
    if isinstance(value, Mapping):
        return (len(value), *value.items())
    if isinstance(value, Set):
        return (len(value), *sorted(value, key=repr))
    return (len(value), *value) if isinstance(value, list | tuple) else ()


def _attributes(value: object) -> dict[str, object]:
    """What is stored on an object, without running any of its properties."""
    found = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        slots = vars(cls).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__"):
                found[name] = getattr(value, name, None)
    return found


def _is_users(value: object) -> bool:
    """Whether a function, module, class or object comes from outside `_LIBRARIES`."""
    if isinstance(value, types.FunctionType):
        module = value.__globals__.get("__name__", "")  # `functools.wraps` disguises `__module__`
    elif isinstance(value, types.ModuleType):
        module = value.__name__
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
    package, _, _ = str(module).partition(".")
    return package not in _LIBRARIES


def _name_of(value: object) -> str:
    named = value if isinstance(value, type | types.FunctionType | types.ModuleType) else type(value)
    return named.__name__


def _is_array(value: object) -> bool:
    return hasattr(type(value), "shape") and hasattr(type(value), "__array__")


def _array_digest(value: object) -> str:
    try:
        array = np.asarray(value)
    except TypeError:  # JAX's random keys, which show their bits when printed
        return repr(value)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"{array.dtype}{array.shape}{hashlib.sha256(content).hexdigest()}"


def closure(function: types.FunctionType) -> tuple[object, ...]:
    """The values of the enclosing variables that a function uses."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            values.append(cell.cell_contents)
    return tuple(values)


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


def _globals_read(code: types.CodeType) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
