"""Nested objects as flat columns with names such as `address.city`."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import polars as pl


def flatten_row(row: Mapping[Any, Any], objects: set[str]) -> Mapping[Any, Any]:
    """A row without nested objects. The names that held one are added to `objects`."""
    while dict in map(type, row.values()):
        flat: dict[Any, Any] = {}
        for name, value in row.items():
            if type(value) is dict:
                objects.add(str(name))
                flat |= {f"{name}.{key}": item for key, item in value.items()}
            else:
                flat[name] = value
        row = flat
    return row


def flatten_column(name: str, column: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    """A column itself, or the fields of a column of structs."""
    if column.dtype == pl.Struct:
        for field in column.struct.unnest():
            yield from flatten_column(f"{name}.{field.name}", field)
    else:
        yield name, column


def inside(names: Iterable[str], parents: set[str]) -> list[str]:
    """Those of `names` that lie in one of the objects called `parents`.

    Example:
        >>> inside(["address.city", "age", "owner.age"], {"address"})
        ['address.city']
    """
    return [name for name in names if not parents.isdisjoint(_enclosing(name))]


def _enclosing(name: str) -> Iterator[str]:
    """For `a.b.c`, `a` and `a.b`."""
    return (name[:position] for position, letter in enumerate(name) if letter == ".")


def omitted(needed: Iterable[str], parents: set[str], present: Container[str]) -> dict[str, None]:
    """The needed columns that the objects called `parents` leave out, as constants: they hold missing values."""
    return {name: None for name in inside(needed, parents) if name not in present}


class NameCollector:
    """Gathers the columns of rows that need not all name the same ones."""

    def __init__(self) -> None:
        self._names: dict[Any, None] = {}
        self._filled: set[Any] = set()
        """The names that have held something other than null."""
        self._objects: set[str] = set()

    def add(self, row: Mapping[Any, Any]) -> None:
        """Take note of a row's names."""
        row = flatten_row(row, self._objects)
        if not self._filled.issuperset(row):
            self._names.update(dict.fromkeys(row))
            self._filled.update(name for name, value in row.items() if value is not None)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def names(self) -> list[Any]:
        """The columns in the order in which they were met. An object that is null in some rows is no column."""
        return [name for name in self._names if name in self._filled or name not in self._objects]

    @property
    def parents(self) -> set[str]:
        """The names that held objects or nothing but null. What lies in these may be omitted."""
        return self._objects | {str(name) for name in self._names if name not in self._filled}
