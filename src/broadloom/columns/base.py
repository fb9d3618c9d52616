"""What every feature column is: declared by the user, fitted on the stats of the training rows, and then applied."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Self, TypeAlias, TypeVar, cast

from broadloom.arrays import Array
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.inputs import Inputs
from broadloom.errors import BroadloomError
from broadloom.storage import stored
from broadloom.tables import Hint, Kind

_Column = TypeVar("_Column", bound="Column")


class Column(ABC):
    """A feature column. Subclasses are frozen dataclasses, so fitting returns a copy.

    A field may hold another column or a tuple of them, as a cross holds its sources. `Fitter` fits those first, so
    `fit`, `extend` and `trim` deal only with what the column itself learns.
    """

    @property
    @abstractmethod
    def label(self) -> str:
        """A name for people."""

    def fit(self, stats: DatasetStats) -> Self:
        """A copy that holds what this column learns from the training rows."""
        return self

    def extend(self, stats: DatasetStats) -> Self:
        """A fitted column that covers new rows too, for a warm start. Every id that it had stays the same."""
        return self

    def trim(self, stats: DatasetStats) -> Self:
        """A fitted column without the values that are too rare to save. Every other id stays the same."""
        return self

    def children(self) -> dict[str, "Column | tuple[Column, ...]"]:
        """The fields that hold columns, by name."""
        children = {}
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            first = value[0] if isinstance(value, tuple) and value else value
            if isinstance(first, Column):
                children[field.name] = value
        return children

    def walk(self) -> Iterator["Column"]:
        """This column and all that it is made from."""
        yield self
        for child in self.children().values():
            for column in child if isinstance(child, tuple) else (child,):
                yield from column.walk()

    def refs(self) -> list["ColumnRef"]:
        """The table's columns that this one reads."""
        return [column for column in self.walk() if isinstance(column, ColumnRef)]


NestedColumns: TypeAlias = Column | Iterable["NestedColumns"]
"""A column, or a list of columns that may hold further lists, as `date` and `shared_embedding` return them."""


@stored("Cell")
@dataclasses.dataclass(frozen=True)
class ColumnRef(Column):
    """A column of the table, read as one kind of value. With a `separator`, each cell holds a list."""

    name: str
    kind: Kind
    separator: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise BroadloomError(f"A feature column needs the name of a column of the table, not {self.name!r:.60}.")

    @property
    def label(self) -> str:
        return self.name

    @cached_property
    def key(self) -> str:
        """The key of its field in the schema, which is also the name of its column in typed rows."""
        return f"{self.kind}:{self.name}"

    @property
    def hint(self) -> Hint | None:
        """What schema inference must be told in order to read the column this way."""
        return None if self.separator is None else Hint("list", separator=self.separator)

    def fit(self, stats: DatasetStats) -> Self:
        """Take the name and kind from the schema, where a declared category may turn out to be a list or a text."""
        field = stats.schema.field(self.name, self.kind)
        return dataclasses.replace(self, name=field.name, kind=field.kind)


class Categorical(Column):
    """A column of ids in `range(size)`. Id 0 is the missing value, and pads multi-valued cells."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of ids, id 0 included."""

    @abstractmethod
    def compute(self, inputs: Inputs) -> Array:
        """int64 ids: (rows,), or (rows, longest) if `multi`. Callers use `ids`, which remembers them."""

    @abstractmethod
    def describe(self, index: int) -> str:
        """What an id stands for, such as `city=Paris`."""

    @property
    def multi(self) -> bool:
        """Whether a row may have several ids."""
        return False

    @property
    def unknown(self) -> int:
        """How many ids, from id 1 on, stand for values that training did not meet."""
        return 0

    def longest(self, stats: DatasetStats) -> int:
        """The most ids that one of these rows has."""
        return 1

    def weights(self, inputs: Inputs) -> Array | None:
        """float64 weights that broadcast to the ids, or None if they are all 1."""
        return None

    def ids(self, inputs: Inputs) -> Array:
        """The result of `compute`, which runs once however many crosses and lookups use this column."""
        if id(self) not in inputs.cached_ids:
            inputs.cached_ids[id(self)] = self.compute(inputs)
        return inputs.cached_ids[id(self)]


class _Rewriter(ABC):
    """Applies one method of `Column` to a column's children and then to the column itself.

    Equal columns give one and the same object, so that their ids are computed once and files hold them once.
    """

    def __init__(self, stats: DatasetStats) -> None:
        self._stats = stats
        self._results: dict[Column, Column] = {}

    @abstractmethod
    def _rewrite(self, column: Column) -> Column: ...

    def __call__(self, column: _Column) -> _Column:
        if column not in self._results:
            self._results[column] = self._rewrite(self._with_rewritten_children(column))
        return cast(_Column, self._results[column])

    def _with_rewritten_children(self, column: Column) -> Column:
        children = {
            name: tuple(map(self, child)) if isinstance(child, tuple) else self(child)
            for name, child in column.children().items()
        }
        return dataclasses.replace(column, **children) if children else column  # type: ignore[type-var]


class Fitter(_Rewriter):
    """`Fitter(stats)(column)` fits a column and all that it is made from."""

    def _rewrite(self, column: Column) -> Column:
        return column.fit(self._stats)


class Extender(_Rewriter):
    """As `Fitter`, for `Column.extend`."""

    def _rewrite(self, column: Column) -> Column:
        return column.extend(self._stats)


class Trimmer(_Rewriter):
    """As `Fitter`, for `Column.trim`."""

    def _rewrite(self, column: Column) -> Column:
        return column.trim(self._stats)


def flatten(columns: NestedColumns) -> tuple[Column, ...]:
    """The columns of nested lists, in order."""
    if isinstance(columns, Column):
        return (columns,)
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        raise BroadloomError(
            f"{columns!r:.60} is not a feature column. Make one, for example with bl.numeric or bl.vocabulary."
        )
    return tuple(column for item in columns for column in flatten(item))
