"""What every feature column is: declared, then fitted on a summary of training rows, then replayed."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self, TypeVar

from broadloom.arrays import Array
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.inputs import Inputs
from broadloom.errors import BroadloomError
from broadloom.storage import stored
from broadloom.tables import Hint, Kind

_Column = TypeVar("_Column", bound="Column")


class Column(ABC):
    """A frozen dataclass. Fields that hold other columns are fitted first, without any code of its own."""

    @property
    @abstractmethod
    def label(self) -> str:
        """A name for people."""

    def finish(self, stats: DatasetStats) -> Self:
        """Return a copy that holds what this column learns from the rows."""
        return self

    def grow(self, stats: DatasetStats) -> Self:
        """Return a fitted column extended to new rows, with every id that it had unchanged."""
        return self

    def trim(self, stats: DatasetStats) -> Self:
        """Return a fitted column without the values that are too rare to save, with every other id unchanged."""
        return self

    def children(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        return {
            name: value
            for name, value in values.items()
            if isinstance(value[0] if isinstance(value, tuple) and value else value, Column)
        }

    def walk(self) -> Iterator["Column"]:
        """This column and all that it is made from."""
        yield self
        for child in self.children().values():
            for column in child if isinstance(child, tuple) else (child,):
                yield from column.walk()

    def refs(self) -> list["ColumnRef"]:
        """The readings of the table that this column uses."""
        return [column for column in self.walk() if isinstance(column, ColumnRef)]


@stored("Cell")
@dataclasses.dataclass(frozen=True)
class ColumnRef(Column):
    """One reading of one column of the table."""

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
        return f"{self.kind}:{self.name}"

    @property
    def hint(self) -> Hint | None:
        return None if self.separator is None else Hint("list", separator=self.separator)

    def finish(self, stats: DatasetStats) -> Self:
        field = stats.schema.field(self.name, self.kind)
        return dataclasses.replace(self, name=field.name, kind=field.kind)


class Categorical(Column):
    """A column of ids in `range(size)`. Id 0 is the blank, and the padding of multi-valued cells."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def compute(self, inputs: Inputs) -> Array:
        """int64 ids: (rows,), or (rows, longest) if `multi`."""

    @abstractmethod
    def describe(self, index: int) -> str:
        """What an id stands for, such as `city=Paris`."""

    @property
    def multi(self) -> bool:
        return False

    @property
    def unknown(self) -> int:
        """How many ids, from id 1 on, stand for values that training did not meet."""
        return 0

    def longest(self, stats: DatasetStats) -> int:
        """The most ids that one of these rows has."""
        return 1

    def weights(self, inputs: Inputs) -> Array | None:
        """float64 weights shaped like the ids, if they are not all 1."""
        return None

    def ids(self, inputs: Inputs) -> Array:
        if id(self) not in inputs.known:
            inputs.known[id(self)] = self.compute(inputs)
        return inputs.known[id(self)]


class Fitter:
    """Fits columns on one summary. Equal columns are fitted once and stay one object."""

    def __init__(self, stats: DatasetStats, step: str = "finish") -> None:
        self._summary, self._step = stats, step
        self._done: dict[Column, Any] = {}

    def __call__(self, column: _Column) -> _Column:
        if column not in self._done:
            children = {
                name: tuple(map(self, child)) if isinstance(child, tuple) else self(child)
                for name, child in column.children().items()
            }
            made = dataclasses.replace(column, **children) if children else column  # type: ignore[type-var]
            self._done[column] = getattr(made, self._step)(self._summary)
        return self._done[column]


def flatten(columns: "Column | Iterable[Any]") -> tuple[Column, ...]:
    """Columns from a list that may hold lists, as `date` and `shared_embedding` return them."""
    if isinstance(columns, Column):
        return (columns,)
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        raise BroadloomError(
            f"{columns!r:.60} is not a feature column. Make one, for example with bl.numeric or bl.vocabulary."
        )
    return tuple(column for item in columns for column in flatten(item))
