"""Batches of features and labels, for a loop that the user writes."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from broadloom import tables
from broadloom.columns import Column, DatasetStats, flatten
from broadloom.errors import BroadloomError, check_count, check_number, suggest
from broadloom.loops.ordering import Step, order
from broadloom.loops.packing import Naming, Origin, Packing, Rows
from broadloom.nn import Sequential
from broadloom.options import Options
from broadloom.spec import request_of
from broadloom.tables import LABEL, WEIGHT
from broadloom.training.rows.source import open_rows

_OPTIONS = (
    "names", "skip_rows", "encoding", "sheet", "task", "categorical", "ignore", "weight", "class_names",
    "positive_class", "sample", "seed", "columns", "min_count",
)  # fmt: skip


@dataclass(frozen=True)
class _Recipe:
    rows: Rows
    teacher: Rows
    """The rows that settle the columns' meaning, scaling and vocabularies."""
    columns: tuple[Column, ...] | None = None
    steps: tuple[Step, ...] = ()


class Dataset:
    """A table in memory, whose items are (features by name, label), or (features, label, weight).

    A label is a float32 number, or the int32 position of its class in `classes`. Methods return a new dataset.
    The options are those of `train` that say how to read a table. With `like`, the rows are read and packed
    as that dataset's are, which is what test rows need.
    """

    _recipe: _Recipe

    def __init__(
        self, data: tables.Source, target: str | None = None, *, like: "Dataset | None" = None, **options: Any
    ) -> None:
        allowed = _OPTIONS if like is None else _OPTIONS[:3]
        for name in options.keys() - set(allowed):
            raise BroadloomError(f"This Dataset has no option {name!r}. {suggest(name, allowed)}")
        given = Options.parse({"target": target, **options})
        if like is None:
            rows = Rows(Origin(open_rows(data, given), request_of(given), given.min_count))
            recipe = _Recipe(rows, rows)
            rows.origin.schema()
        else:
            if not isinstance(like, Dataset) or target not in (None, like.target and like.target.name):
                raise BroadloomError("like takes the Dataset of the training rows, whose target it keeps. Give that.")
            table = open_rows(data, given, like._recipe.teacher.origin.schema())
            request = tables.Request(like.target.name if like.target else None)
            recipe = replace(like._recipe, rows=Rows(Origin(table, request)), steps=())
        self._recipe, self._passes = recipe, itertools.count()

    @property
    def target(self) -> tables.Target | None:
        return self._recipe.teacher.origin.schema().target

    @property
    def classes(self) -> list[Any]:
        """The labels that the class indices stand for."""
        return list(self.target.classes) if self.target else []

    @property
    def names(self) -> list[str]:
        """The features' names or, once they are packed, what each position of the array stands for."""
        if isinstance(form := self._form, Naming):
            return [field.name for field in form.schema.fields]
        inputs = form.encoder.inputs_of("deep")
        return [inputs[i][1] for i in form.order]

    @cached_property
    def rows(self) -> int:
        """How many rows the items are drawn from."""
        return self._recipe.rows.count(self._form.schema)

    def shuffle(self, seed: int = 0) -> "Dataset":
        """A new random order on each pass; one seed gives one series of orders. After `batch`, whole batches move."""
        check_count("shuffle: seed", seed, 0)
        if self._has("batch") and self._count() is None:
            raise BroadloomError("An endless series of batches cannot be shuffled. Call shuffle before repeat.")
        return self._then("shuffle", seed)

    def batch(self, size: int, *, drop_remainder: bool = False) -> "Dataset":
        """Items of `size` rows each. The last is smaller, unless it is dropped."""
        check_count("batch: size", size)
        if self._has("batch"):
            raise BroadloomError("This Dataset is already in batches. Call batch once.")
        return self._then("batch", (size, drop_remainder))

    def repeat(self, count: int | None = None) -> "Dataset":
        """`count` passes one after another, or passes without end."""
        if count is not None:
            check_count("repeat: count", count, 0)
        return self._then("repeat", count)

    def take(self, count: int) -> "Dataset":
        """The first `count` items: rows, or batches after `batch`."""
        check_count("take: count", count, 0)
        return self._then("take", count)

    def map(self, function: Callable[..., Any]) -> "Dataset":
        """Replace each item by `function(features, label)`. After `batch` it takes whole batches, which is quicker."""
        if not callable(function):
            raise BroadloomError(f"map got {function!r:.60}. Give a function of the features and the label.")
        return self._then("map", function)

    def split(self, fraction: float = 0.8, *, seed: int = 0, shuffle: bool = True) -> tuple["Dataset", "Dataset"]:
        """Two datasets without a row in common: `fraction` of the rows, at random or from the top, and the rest.

        Both are packed by columns that were fitted on the larger part alone.
        """
        check_number("split: fraction", fraction, below=1)
        check_count("split: seed", seed, 0)
        recipe, index = self._recipe, self._visited()
        if not 0 < (size := round(fraction * len(index))) < len(index):
            raise BroadloomError(f"A split of {len(index)} rows at {fraction} leaves one part empty. Give more rows.")
        index = np.random.default_rng(seed).permutation(index) if shuffle else index
        parts = [recipe.rows.subset(np.sort(part)) for part in (index[:size], index[size:])]
        teacher = parts[fraction < 0.5] if recipe.teacher is recipe.rows else recipe.teacher
        return self._with(rows=parts[0], teacher=teacher), self._with(rows=parts[1], teacher=teacher)

    def pack(self, columns: Any = None) -> "Dataset":
        """Features as one float32 array (rows, inputs): every number as it is, or through feature columns.

        Given a network, it packs for that network's `Input` layer, whose embeddings are then trained.
        """
        if self._has("map"):
            if columns is not None or self._recipe.columns is not None:
                raise BroadloomError("Feature columns read the table, not what map makes of it. Call pack before map.")
            return self.map(_stack_features)
        is_network = callable(columns)
        declared = getattr(columns, "columns", None) if is_network else columns
        made = self._with(
            columns=self._recipe.teacher.naming.plain_columns() if declared is None else flatten(declared)
        )
        for group in made.packing_for(None).encoder.lookup_tables.values() if not is_network else ():
            raise BroadloomError(
                f"The embedding of {group.columns[0].label!r} is learnt, so it belongs to the network. Start the "
                "network with bl.nn.Input(columns) and call dataset.pack(network), or use bl.indicator."
            )
        return made

    def packing_for(self, network: Sequential | None) -> Packing:
        """The fitted columns that give a network its inputs."""
        recipe, declared = self._recipe, network.columns if network else None
        if declared is not None and recipe.columns not in (None, declared):
            raise BroadloomError("The Dataset is packed by other columns than the Input layer's. Call pack(network).")
        return recipe.teacher.packing(declared or recipe.columns or recipe.teacher.naming.plain_columns())

    @property
    def is_mapped(self) -> bool:
        return self._has("map")

    @property
    def is_packed(self) -> bool:
        return self._recipe.columns is not None

    @property
    def stats(self) -> DatasetStats:
        """Of the rows that columns are fitted on."""
        return self._recipe.teacher.stats(self._recipe.columns or ())

    @property
    def fitted_rows(self) -> Rows:
        """The rows that columns are fitted on."""
        return self._recipe.teacher

    def arrays(self) -> Any:
        """All rows as one batch, in the table's order."""
        steps = tuple(step for step in self._recipe.steps if step[0] == "map")
        before = sum(kind == "map" for kind, _ in itertools.takewhile(lambda s: s[0] != "batch", self._recipe.steps))
        before = before if self._has("batch") else len(steps)
        return self._fetcher((*steps[:before], ("batch", None), *steps[before:]))(self._visited())

    def __iter__(self) -> Iterator[Any]:
        steps = self._recipe.steps
        blocks = order(steps, self.rows, (next(self._passes),))
        return map(self._fetcher(steps), blocks if self._has("batch") else itertools.chain.from_iterable(blocks))

    def __len__(self) -> int:
        if (count := self._count()) is None:
            raise TypeError("An endless Dataset has no length. Give repeat a count, or call take.")
        return count

    def __repr__(self) -> str:
        return f"<Dataset of {self.rows:,} rows: {', '.join(self.names):.200}>"

    def _has(self, kind: str) -> bool:
        return any(step[0] == kind for step in self._recipe.steps)

    def _with(self, **changes: Any) -> "Dataset":
        made = object.__new__(Dataset)
        made._recipe, made._passes = replace(self._recipe, **changes), itertools.count()
        if changes.keys() == {"steps"}:
            made._shared = self._shared
        return made

    def _then(self, kind: str, value: Any) -> "Dataset":
        return self._with(steps=(*self._recipe.steps, (kind, value)))

    @cached_property
    def _shared(self) -> list[Any]:
        """The features, labels and weights once they are made, for all datasets that differ only in their steps."""
        return []

    @property
    def _form(self) -> Naming | Packing:
        recipe = self._recipe
        return recipe.teacher.naming if recipe.columns is None else recipe.teacher.packing(recipe.columns)

    def _count(self) -> int | None:
        count: Any = self.rows
        for kind, value in self._recipe.steps:
            if kind == "take":
                count = min(count, value)
            elif kind == "repeat" and count:
                count = np.inf if value is None else value and count * value
            elif kind == "batch" and count < np.inf:
                count = (count + (0 if value[1] else value[0] - 1)) // value[0]
        return None if count == np.inf else int(count)

    def _visited(self) -> np.ndarray:
        """The rows that a first pass meets."""
        if not self._has("take") or self._count() is None:
            return np.arange(self.rows)
        met = np.zeros(self.rows, bool)
        for block in order(self._recipe.steps, self.rows, (0,)):
            met[block] = True
        return np.flatnonzero(met)

    def _fetcher(self, steps: tuple[Step, ...]) -> Callable[[Any], Any]:
        """A function from a row's number, or a batch's numbers, to its item."""
        if not self._shared:
            frame, kind = self._recipe.rows.frame(self._form.schema), np.int32 if self.classes else np.float32
            others = [(key, dtype) for key, dtype in ((LABEL, kind), (WEIGHT, np.float32)) if key in frame.columns]
            self._shared.extend([self._form(frame), *(frame[key].to_numpy().astype(dtype) for key, dtype in others)])
        features, *rest = parts = self._shared

        def fetch(index: Any) -> Any:
            if type(features) is dict:
                item = ({name: values[index] for name, values in features.items()}, *(part[index] for part in rest))
            else:
                item = tuple([part.take(index, 0) for part in parts])
            return item if rest else item[0]

        for position, (kind_of_step, value) in enumerate(steps):
            if kind_of_step == "map":
                fetch = _mapped(fetch, value)
            elif kind_of_step == "batch" and any(step[0] == "map" for step in steps[:position]):
                fetch = _row_by_row(fetch)
        return fetch


def _mapped(fetch: Callable[[Any], Any], function: Callable[..., Any]) -> Any:
    return lambda index: function(*item) if isinstance(item := fetch(index), tuple) else function(item)


def _row_by_row(fetch: Callable[[Any], Any]) -> Any:
    return lambda index: _collate([fetch(row) for row in index])


def _collate(items: list[Any]) -> Any:
    if isinstance(items[0], dict):
        return {name: _collate([item[name] for item in items]) for name in items[0]}
    if isinstance(items[0], tuple):
        return tuple(_collate(list(part)) for part in zip(*items, strict=True))
    return np.array(items)


def _stack_features(features: dict[str, Any], *rest: Any) -> Any:
    packed = np.stack(list(features.values()), axis=-1).astype(np.float32)
    return (packed, *rest) if rest else packed
