"""Batches of features and labels, for a loop that the user writes."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from broadloom import tables
from broadloom.columns import Column, DatasetStats, FittedColumns, flatten
from broadloom.columns.base import NestedColumns
from broadloom.errors import BroadloomError, check_count, check_number, suggest
from broadloom.loops import packing
from broadloom.loops.loaded_table import LoadedTable, RowSubset
from broadloom.loops.ordering import (
    BatchStep,
    DatasetStep,
    MapStep,
    RepeatStep,
    ShuffleStep,
    Steps,
    TakeStep,
    count_items,
    has_step,
    row_chunks,
)
from broadloom.loops.packing import NamedFeatures, PackedRows
from broadloom.nn import Sequential
from broadloom.options import Options, Trait, options_with
from broadloom.spec import request_of
from broadloom.tables import LABEL, WEIGHT
from broadloom.training.rows.source import open_rows

_Fetch = Callable[[Any], Any]
"""From a row's number, or from an array of a batch's numbers, to the item."""


@dataclass(frozen=True, eq=False)
class _Content:
    """All of a dataset but its steps. Datasets that differ only in those use one, and so make their arrays once.

    Attributes:
        rows: The rows that items are made of.
        fit_rows: The rows that settle the columns' meaning, scaling and vocabularies.
        columns: The feature columns, once the dataset is packed.
    """

    rows: RowSubset
    fit_rows: RowSubset
    columns: tuple[Column, ...] | None = None

    @property
    def target(self) -> tables.Target | None:
        return self.fit_rows.table.schema().target

    @property
    def transformer(self) -> NamedFeatures | FittedColumns:
        """What makes features of typed rows."""
        return self.fit_rows.named_features if self.columns is None else self.fit_rows.fitted(self.columns)

    @cached_property
    def n_rows(self) -> int:
        return self.rows.count(self.transformer.schema)

    @cached_property
    def fetch(self) -> _Fetch:
        """Gives items as they are before any `map`."""
        transformer = self.transformer
        frame = self.rows.frame(transformer.schema)
        labels_and_weights = []
        if LABEL in frame.columns:
            label_dtype = np.int32 if self.target and self.target.classes else np.float32
            labels_and_weights.append(frame[LABEL].to_numpy().astype(label_dtype))
        if WEIGHT in frame.columns:
            labels_and_weights.append(frame[WEIGHT].to_numpy().astype(np.float32))
        if isinstance(transformer, NamedFeatures):
            return _ItemArrays(transformer.arrays(frame), labels_and_weights).item
        return _ItemArrays(packing.pack(transformer, frame), labels_and_weights).item


@dataclass(frozen=True, eq=False)
class _ItemArrays:
    """The features of all rows, and whichever of their labels and weights there are."""

    features: dict[str, np.ndarray] | np.ndarray | PackedRows
    labels_and_weights: list[np.ndarray]

    def item(self, index: Any) -> Any:
        features: Any
        if isinstance(self.features, dict):
            features = {name: values[index] for name, values in self.features.items()}
        else:
            features = self.features.take(index, 0)
        if not self.labels_and_weights:
            return features
        return features, *[values[index] for values in self.labels_and_weights]


class Dataset:
    """A table in memory, as a series of items for a training loop of your own.

    An item is `(features, label)`, or `(features, label, weight)` if there is a `weight` column, or the features alone
    if there is no target. Features are NumPy values by name until `pack` makes them one array. A label is a float32
    number, or the int32 position of its class in `classes`. Rows without a label are left out.

    Each method returns a new dataset, and they apply in the order written. Iterating again starts a new pass.

    Args:
        data: The rows: a path, a frame, a dict of columns or a list of dicts.
        target: The column with the labels.
        like: The dataset of the training rows. These rows then get its target, classes and packing, which is what test
            rows need. They do not get its shuffling or batches.
        **options: Those of `train` that say how to read a table: `names`, `skip_rows`, `encoding`, `sheet`, `task`,
            `categorical`, `ignore`, `weight`, `class_names`, `positive_class`, `sample`, `seed`, `columns` and
            `min_count`. With `like`, only the first four, which describe the file.

    Example:
        >>> rows = {"area": [40.5, 55.0, 80.0, 120.5], "sold": ["no", "yes", "no", "yes"]}
        >>> train = bl.Dataset(rows, target="sold").pack([bl.numeric("area")]).shuffle(seed=0).batch(3)
        >>> [(x.shape, labels.shape) for x, labels in train]
        [((3, 1), (3,)), ((1, 1), (1,))]
        >>> x, labels = bl.Dataset({"area": [74.0], "sold": ["yes"]}, like=train).arrays()
        >>> x.tolist(), train.classes[labels[0]]
        ([[0.0]], 'yes')
    """

    def __init__(
        self, data: tables.Source, target: str | None = None, *, like: "Dataset | None" = None, **options: Any
    ) -> None:
        allowed = options_with(Trait.READS_TABLE if like is None else Trait.FILE_LAYOUT)
        unknown = [name for name in options if name not in allowed]
        if unknown:
            raise BroadloomError(f"This Dataset has no option {unknown[0]!r}. {suggest(unknown[0], allowed)}")
        parsed = Options.parse({"target": target, **options})
        content = _load(data, parsed) if like is None else _load_like(data, parsed, like)
        self._set_up(content, steps=())

    def _set_up(self, content: _Content, steps: Steps) -> None:
        self._content = content
        self._steps = steps
        self._pass_numbers = itertools.count()

    @property
    def target(self) -> tables.Target | None:
        """The target column, with its `name`, `task` and `classes`, or None if there is none."""
        return self._content.target

    @property
    def classes(self) -> list[Any]:
        """The class that each label stands for. It is empty for a numeric target."""
        return list(self.target.classes) if self.target else []

    @property
    def names(self) -> list[str]:
        """The features' names or, once they are packed, what each position of the array stands for."""
        return self._content.transformer.names

    @property
    def rows(self) -> int:
        """How many rows the items are drawn from. For the number of items, use `len`."""
        return self._content.n_rows

    def shuffle(self, seed: int = 0) -> "Dataset":
        """Give the rows in a new random order on each pass. After `batch`, whole batches move.

        Args:
            seed: One seed gives one series of orders.

        Returns:
            The shuffled dataset.

        Example:
            >>> shuffled = bl.Dataset({"x": [0.5, 1.5, 2.5, 3.5]}).shuffle(seed=0)
            >>> first, second = ([float(row["x"]) for row in shuffled] for _ in range(2))
            >>> first == second, sorted(first) == sorted(second)
            (False, True)
        """
        check_count("shuffle: seed", seed, 0)
        if self._is_batched and self._is_endless:
            raise BroadloomError("An endless series of batches cannot be shuffled. Call shuffle before repeat.")
        return self._then(ShuffleStep(seed))

    def batch(self, size: int, *, drop_remainder: bool = False) -> "Dataset":
        """Put the rows into batches, so that every array of an item gains a first axis.

        Args:
            size: The rows of a batch.
            drop_remainder: Whether to leave out the last batch if it is smaller.

        Returns:
            A dataset whose items are batches.

        Example:
            >>> [batch["x"].tolist() for batch in bl.Dataset({"x": [0.5, 1.5, 2.5]}).batch(2)]
            [[0.5, 1.5], [2.5]]
        """
        check_count("batch: size", size)
        if self._is_batched:
            raise BroadloomError("This Dataset is already in batches. Call batch once.")
        return self._then(BatchStep(size, drop_remainder))

    def repeat(self, count: int | None = None) -> "Dataset":
        """Make several passes, one after another.

        Args:
            count: The number of passes. By default they never end.

        Returns:
            The longer dataset. An earlier `shuffle` gives each pass another order.

        Example:
            >>> len(bl.Dataset({"x": [0.5, 1.5, 2.5]}).batch(2).repeat(10))
            20
        """
        if count is not None:
            check_count("repeat: count", count, 0)
        return self._then(RepeatStep(count))

    def take(self, count: int) -> "Dataset":
        """Keep the first items: rows or, after `batch`, batches.

        Args:
            count: The most items.

        Returns:
            The shorter dataset.

        Example:
            >>> [float(row["x"]) for row in bl.Dataset({"x": [0.5, 1.5]}).repeat().take(3)]
            [0.5, 1.5, 0.5]
        """
        check_count("take: count", count, 0)
        return self._then(TakeStep(count))

    def map(self, function: Callable[..., Any]) -> "Dataset":
        """Replace each item by the result of a function. After `batch` it gets whole batches, which is much quicker.

        Args:
            function: It takes the parts of an item, such as `(features, label)`, and returns the new item.

        Returns:
            The dataset of its results. It is called anew on each pass.

        Example:
            >>> rows = bl.Dataset({"x": [0.5, 1.5], "y": [10.5, 20.5]}, target="y").batch(2)
            >>> doubled, _ = rows.map(lambda features, labels: (2 * features["x"], labels)).arrays()
            >>> doubled.tolist()
            [1.0, 3.0]
        """
        if not callable(function):
            raise BroadloomError(f"map got {function!r:.60}. Give a function of the features and the label.")
        return self._then(MapStep(function))

    def split(self, fraction: float = 0.8, *, seed: int = 0, shuffle: bool = True) -> tuple["Dataset", "Dataset"]:
        """Divide the rows into two datasets that have none in common.

        Args:
            fraction: The first dataset's proportion of the rows.
            seed: Picks those rows.
            shuffle: If False, they are the top rows instead.

        Returns:
            Those rows, and the rest. Both keep the steps so far, and are packed by feature columns that are fitted on
            the larger part alone.

        Example:
            >>> train, test = bl.Dataset({"x": np.linspace(0, 1, 10)}).split(0.8)
            >>> len(train), len(test)
            (8, 2)
        """
        check_number("split: fraction", fraction, below=1)
        check_count("split: seed", seed, 0)
        rows = self._visited_rows()
        n_first = round(fraction * len(rows))
        if not 0 < n_first < len(rows):
            raise BroadloomError(f"A split of {len(rows)} rows at {fraction} leaves one part empty. Give more rows.")
        if shuffle:
            rows = np.random.default_rng(seed).permutation(rows)

        content = self._content
        first = content.rows.subset(np.sort(rows[:n_first]))
        second = content.rows.subset(np.sort(rows[n_first:]))
        fit_rows = content.fit_rows
        if fit_rows is content.rows:  # otherwise these are test rows already, and columns are fitted on others
            fit_rows = first if fraction >= 0.5 else second
        return (
            self._with_content(replace(content, rows=first, fit_rows=fit_rows)),
            self._with_content(replace(content, rows=second, fit_rows=fit_rows)),
        )

    def pack(self, columns: NestedColumns | Callable[..., Any] | None = None) -> "Dataset":
        """Give the features as one float32 array, (inputs,) for a row and (rows, inputs) for a batch.

        A missing number is packed as a typical value, and a column that has some gains an input that flags them.

        Args:
            columns: Feature columns, which are fitted on the training rows. Or a network, to pack for the columns of
                its `Input` layer: embeddings need that, because the network trains them. By default every feature is
                packed as the number that it is, unscaled.

        Returns:
            The packed dataset, whose `names` say what each position is.

        Example:
            >>> rows = bl.Dataset({"area": [50.5, 150.5], "city": ["Oslo", "Rome"]})
            >>> packed = rows.pack([bl.numeric("area"), bl.indicator(bl.vocabulary("city"))])
            >>> packed.names
            ['area', 'city unknown', 'city=Oslo', 'city=Rome']
            >>> packed.arrays().tolist()
            [[-1.0, 0.0, 1.0, 0.0], [1.0, 0.0, 0.0, 1.0]]
        """
        if self.is_mapped:
            if columns is not None or self.is_packed:
                raise BroadloomError("Feature columns read the table, not what map makes of it. Call pack before map.")
            return self.map(_stack_features)

        fit_rows = self._content.fit_rows
        given = getattr(columns, "columns", None) if callable(columns) else columns
        declared = fit_rows.named_features.unscaled_columns() if given is None else flatten(given)
        packed = self._with_content(replace(self._content, columns=declared))
        if not callable(columns):
            _check_no_embeddings(packed.packing_for(None))
        return packed

    def arrays(self) -> Any:
        """All rows as one batch, in the table's order. Each row comes once, whatever `shuffle` and `repeat` say.

        Returns:
            One item, such as `(features, labels)`, whose arrays have a first axis of rows.

        Example:
            >>> x, labels = bl.Dataset({"a": [0.5, 1.5], "y": [10.5, 20.5]}, target="y").pack().arrays()
            >>> x.tolist(), labels.tolist()
            ([[0.5], [1.5]], [10.5, 20.5])
        """
        rows = self._visited_rows()
        steps = self._steps if self._is_batched else (*self._steps, BatchStep(len(rows)))
        return _with_maps(self._content.fetch, steps)(rows)

    def __iter__(self) -> Iterator[Any]:
        chunks = row_chunks(self._steps, self.rows, pass_id=(next(self._pass_numbers),))
        indices = chunks if self._is_batched else itertools.chain.from_iterable(chunks)
        return map(_with_maps(self._content.fetch, self._steps), indices)

    def __len__(self) -> int:
        count = count_items(self._steps, self.rows)
        if count is None:
            raise TypeError("An endless Dataset has no length. Give repeat a count, or call take.")
        return count

    def __repr__(self) -> str:
        return f"<Dataset of {self.rows:,} rows: {', '.join(self.names):.200}>"

    # For `Sequential`, `Trainer` and `to_model`.

    @property
    def is_mapped(self) -> bool:
        """Whether `map` was called, so that the items are not what the columns give."""
        return has_step(self._steps, MapStep)

    @property
    def is_packed(self) -> bool:
        """Whether `pack` gave it feature columns."""
        return self._content.columns is not None

    @property
    def fitted_rows(self) -> RowSubset:
        """The rows that feature columns are fitted on."""
        return self._content.fit_rows

    @property
    def stats(self) -> DatasetStats:
        """Of the rows that feature columns are fitted on."""
        return self.fitted_rows.stats(self._content.columns or ())

    def packing_for(self, network: Sequential | None) -> FittedColumns:
        """The fitted columns that give a network its inputs.

        Args:
            network: If it starts with an `Input` layer, the dataset must not be packed by other columns.

        Returns:
            The columns of that layer, or else the dataset's own, or else every feature as an unscaled number.
        """
        own = self._content.columns
        networks = network.columns if network else None
        if networks is not None and own not in (None, networks):
            raise BroadloomError("The Dataset is packed by other columns than the Input layer's. Call pack(network).")
        return self.fitted_rows.fitted(networks or own or self.fitted_rows.named_features.unscaled_columns())

    @property
    def _is_batched(self) -> bool:
        return has_step(self._steps, BatchStep)

    @property
    def _is_endless(self) -> bool:
        return count_items(self._steps, self.rows) is None

    def _then(self, step: DatasetStep) -> "Dataset":
        return _dataset_of(self._content, (*self._steps, step))

    def _with_content(self, content: _Content) -> "Dataset":
        return _dataset_of(content, self._steps)

    def _visited_rows(self) -> np.ndarray:
        """The rising numbers of the rows that a first pass meets."""
        if not has_step(self._steps, TakeStep) or self._is_endless:
            return np.arange(self.rows)
        is_visited = np.zeros(self.rows, bool)
        for chunk in row_chunks(self._steps, self.rows, pass_id=(0,)):
            is_visited[chunk] = True
        return np.flatnonzero(is_visited)


def _dataset_of(content: _Content, steps: Steps) -> Dataset:
    """A dataset of rows that are loaded already, which the constructor would read again."""
    dataset = object.__new__(Dataset)
    dataset._set_up(content, steps)
    return dataset


def _load(data: tables.Source, options: Options) -> _Content:
    table = LoadedTable(open_rows(data, options), request_of(options), options.min_count)
    table.schema()  # read it at once, so that the constructor raises whatever is wrong with it
    rows = RowSubset(table)
    return _Content(rows, fit_rows=rows)


def _load_like(data: tables.Source, options: Options, like: Dataset) -> _Content:
    target = like.target.name if isinstance(like, Dataset) and like.target else None
    if not isinstance(like, Dataset) or options.target not in (None, target):
        raise BroadloomError("`like` takes the Dataset of the training rows, whose target it keeps. Give that.")
    table = open_rows(data, options, like.fitted_rows.table.schema())
    return replace(like._content, rows=RowSubset(LoadedTable(table, tables.Request(target))))


def _check_no_embeddings(fitted: FittedColumns) -> None:
    embeddings = [column for lookup in fitted.encoder.lookup_tables.values() for column in lookup.columns]
    if embeddings:
        raise BroadloomError(
            f"The embedding of {embeddings[0].label!r} is learnt, so it belongs to the network. Start the "
            "network with bl.nn.Input(columns) and call dataset.pack(network), or use bl.indicator."
        )


def _with_maps(fetch: _Fetch, steps: Steps) -> _Fetch:
    """`fetch`, followed by the functions of the map steps. Those before the batch step get one row at a time."""
    is_mapped = False
    for step in steps:
        if isinstance(step, MapStep):
            fetch = _mapped(fetch, step.function)
            is_mapped = True
        elif isinstance(step, BatchStep) and is_mapped:
            fetch = _row_by_row(fetch)
    return fetch


def _mapped(fetch: _Fetch, function: Callable[..., Any]) -> _Fetch:
    def fetch_mapped(index: Any) -> Any:
        item = fetch(index)
        return function(*item) if isinstance(item, tuple) else function(item)

    return fetch_mapped


def _row_by_row(fetch: _Fetch) -> _Fetch:
    return lambda rows: _collate([fetch(row) for row in rows])


def _collate(items: list[Any]) -> Any:
    """Items of one structure as a single item of that structure, whose arrays have a first axis of rows."""
    first = items[0]
    if isinstance(first, dict):
        return {name: _collate([item[name] for item in items]) for name in first}
    if isinstance(first, tuple):
        return tuple(_collate(list(parts)) for parts in zip(*items, strict=True))
    return np.array(items)


def _stack_features(features: dict[str, Any], *labels_and_weights: Any) -> Any:
    """What `pack` does after `map`, where the features are the user's own."""
    packed = np.stack(list(features.values()), axis=-1).astype(np.float32)
    return (packed, *labels_and_weights) if labels_and_weights else packed
