"""Columns that turn ids into vectors."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from broadloom import initializers
from broadloom.columns.base import Categorical, Column
from broadloom.columns.categorical import Vocabulary
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.errors import BroadloomError, check_choice, check_count
from broadloom.storage import stored

COMBINERS = ("sum", "mean", "sqrtn")


@dataclass(frozen=True)
class Lookup(Column):
    """A vector for each id; the vectors of a multi-valued cell are combined."""

    source: Categorical
    dim: int = 0
    combiner: str = "sum"
    shared: str | None = None
    """The name of a table that several columns use."""

    role = "deep"
    """Who trains the table: the `wide` or `deep` optimizer, or nobody (`fixed`). An `indicator` has no table."""

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def group(self) -> str:
        """The name of the array that holds its table, together with those of similar columns."""
        return "indicator" if self.role == "indicator" else f"{self.role}/{self.dim}"

    def initial(self, rng: np.random.Generator) -> np.ndarray | None:
        """The table before training, (size, dim); None for zeros."""
        return None


@stored("Wide")
@dataclass(frozen=True)
class Wide(Lookup):
    """A weight on each output for each id."""

    role = "wide"


@stored("Indicator")
@dataclass(frozen=True)
class Indicator(Lookup):
    """One input for each id but the blank."""

    role = "indicator"

    def fit(self, stats: DatasetStats) -> Self:
        return replace(self, dim=self.source.size - 1)

    def trim(self, stats: DatasetStats) -> Self:
        return self.fit(stats)


@stored("Embedding")
@dataclass(frozen=True)
class Embedding(Lookup):
    initializer: Any = None

    def initial(self, rng: np.random.Generator) -> np.ndarray | None:
        shape = (self.source.size, self.dim)
        if self.initializer is not None:
            return initializers.get(self.initializer)(shape, rng)
        if not self.source.unknown:
            return None  # most hash buckets are never trained, and must then say nothing
        table = initializers.Normal(0.1)(shape, rng)
        table[: 1 + self.source.unknown] = 0
        return table


def indicator(column: Categorical) -> Indicator:
    """A one-hot vector; for multi-valued cells, the count or total weight of each value."""
    return Indicator(_categorical(column, "indicator"))


def embedding(column: Categorical, dim: int = 8, *, combiner: str = "mean", initializer: Any = None) -> Embedding:
    """A learnt vector of `dim` numbers for each id, combined over a cell's values by "mean", "sum" or "sqrtn"."""
    check_count("dim", dim)
    check_choice("combiner", combiner, COMBINERS)
    start = None if initializer is None else initializers.get(initializer)
    return Embedding(_categorical(column, "embedding"), dim, combiner, None, start)


def shared_embedding(
    columns: Iterable[Categorical], dim: int = 8, *, combiner: str = "mean", initializer: Any = None
) -> list[Embedding]:
    """Embeddings of several columns in one table. Learnt vocabularies become one, learnt from all the columns."""
    sources = [_categorical(column, "shared_embedding") for column in columns]
    name = ", ".join(source.label for source in sources)
    cells = tuple(source.refs()[0] for source in sources)

    def share(column: Any) -> Categorical:
        if isinstance(column, Vocabulary):
            return column if column.listed else replace(column, shares=cells)
        inner = getattr(column, "source", None)
        return replace(column, source=share(inner)) if isinstance(inner, Categorical) else column

    made = (embedding(share(source), dim, combiner=combiner, initializer=initializer) for source in sources)
    return [replace(column, shared=name) for column in made]


def _categorical(column: Any, user: str) -> Categorical:
    if not isinstance(column, Categorical):
        raise BroadloomError(
            f"{user} takes a categorical column, not {getattr(column, 'label', column)!r:.60}. "
            "Make one with bl.vocabulary, bl.hashed or bl.bucketized."
        )
    return column
