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
from typing import Any

import numpy as np

_LIBRARIES = sys.stdlib_module_names.union(
    ["broadloom", "equinox", "jax", "jaxlib", "numpy", "optax", "pandas", "polars", "scipy"]
)
"""Their code counts by its name alone, so that an upgrade does not invalidate checkpoints."""
_CALLED_IMPLICITLY = ("__call__", "__getitem__", "__getattr__")
"""Methods that run although no code spells their names."""
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SCALARS = (str, bytes, int, float, complex, type(None), enum.Enum)


def fingerprint(value: Any) -> str:
    """A hash of the user's code within a value, which is the same in every process.

    A function counts with its defaults and with the globals and enclosing variables that it reads. An object, class
    or module counts with those of its attributes that the code names, so that unrelated state changes nothing.

    Args:
        value: A function or an object, or any containers and dataclasses that hold some.

    Returns:
        Hexadecimal digits, or "" if the value holds none of the user's code.
    """
    walk = _Walk()
    walk.visit(value, counts=False)
    walk.visit_named_attributes()
    return walk.digest.hexdigest() if walk.found_code else ""


class _Walk:
    """Hashes the user's code and all that it reaches. What merely holds that code is searched, but not hashed."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.found_code = False
        # By id: each object's number, and the object, which is kept so that no other can take its id.
        self._searched: dict[int, tuple[int, Any]] = {}
        self._hashed: dict[int, tuple[int, Any]] = {}
        self._names = set(_CALLED_IMPLICITLY)
        self._unread: list[dict[str, Any]] = []
        """For each of the user's objects, classes and modules, the attributes that no code has named so far."""

    def visit(self, value: Any, counts: bool = True) -> None:
        if isinstance(value, _SCALARS) or _is_array(value):
            if counts:
                self._add(_array_digest(value) if _is_array(value) else value)
            return
        is_own = _is_own(value)
        self.found_code |= is_own
        counts |= is_own
        if counts:
            self._add(_name_of(value))
        if not isinstance(value, tuple | frozenset):  # whether equal constants are one object differs between runs
            seen = self._hashed if counts else self._searched
            if id(value) in seen:
                if counts:
                    self._add(seen[id(value)][0])
                return
            seen[id(value)] = len(seen), value
        for part in self._own_parts(value) if is_own else _parts(value, counts):
            self.visit(part, counts)

    def visit_named_attributes(self) -> None:
        """An attribute may be a method that names further attributes, so repeat until none is new."""
        while named := [(each, name) for each in self._unread for name in sorted(self._names & each.keys())]:
            for attributes, name in named:
                self.visit((name, attributes.pop(name)))

    def _own_parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, types.FunctionType):
            yield from (value.__defaults__, value.__kwdefaults__, closure(value))
            for code in _with_nested(value.__code__):
                constants = tuple(item for item in code.co_consts if not isinstance(item, types.CodeType))
                yield from (code.co_code, code.co_names, constants)
                yield tuple(value.__globals__.get(name) for name in _globals_read(code))
                self._names.update(code.co_names, (item for item in constants if isinstance(item, str)))
        elif isinstance(value, type):
            yield value.__bases__
            for base in value.__mro__:
                if not _is_own(base):  # a library calls the methods that its own class declares
                    self._names.update(name for name in vars(base) if not name.startswith("_"))
        elif not isinstance(value, types.ModuleType):
            yield type(value)
            yield from _items(value)
        self._unread.append(_attributes(value))

    def _add(self, item: Any) -> None:
        self.digest.update(f"{item!r} ".encode())


def _parts(value: Any, counts: bool) -> Iterable[Any]:
    """What a container, or a library's function or object, holds."""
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
    return (_ADDRESS.sub("", repr(value)), *wrapped) if counts else wrapped


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return (len(value), *value.items())
    if isinstance(value, Set):
        return (len(value), *sorted(value, key=repr))
    return (len(value), *value) if isinstance(value, list | tuple) else ()


def _attributes(value: Any) -> dict[str, Any]:
    """What is stored on an object, without running any of its properties."""
    found = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        for name in vars(cls).get("__slots__", ()):
            if not name.startswith("__"):
                found[name] = getattr(value, name, None)
    return found


def _is_own(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        module = value.__globals__.get("__name__", "")  # `functools.wraps` disguises `__module__`
    elif isinstance(value, types.ModuleType):
        module = value.__name__
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
    return str(module).partition(".")[0] not in _LIBRARIES


def _name_of(value: Any) -> str:
    named = value if isinstance(value, type | types.FunctionType | types.ModuleType) else type(value)
    return named.__name__


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "shape") and hasattr(type(value), "__array__")


def _array_digest(value: Any) -> str:
    try:
        array = np.asarray(value)
    except TypeError:  # JAX's random keys, which show their bits when printed
        return repr(value)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"{array.dtype}{array.shape}{hashlib.sha256(content).hexdigest()}"


def closure(function: types.FunctionType) -> tuple[Any, ...]:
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
