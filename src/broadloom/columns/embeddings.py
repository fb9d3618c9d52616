"""Columns that turn ids into vectors: indicators, embeddings, and the weights of the wide part."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from broadloom import initializers
from broadloom.columns.base import Categorical, Column, ColumnRef
from broadloom.columns.categorical import Vocabulary
from broadloom.columns.crosses import Weighted
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.errors import BroadloomError, check_choice, check_count
from broadloom.initializers import Initializer
from broadloom.storage import stored

COMBINERS = ("sum", "mean", "sqrtn")
_INITIAL_DEVIATION = 0.1
"""Of an embedding's first values: small beside standardised numbers, but enough to tell the ids apart."""


@dataclass(frozen=True)
class Lookup(Column):
    """A vector for each id of a categorical column.

    Attributes:
        source: The categorical column.
        dim: The length of a vector.
        combiner: How the vectors of a multi-valued cell become one: one of `COMBINERS`.
        shared: The name of a lookup table that several columns use.
    """

    source: Categorical
    dim: int = 0
    combiner: str = "sum"
    shared: str | None = None

    role = "deep"
    """Who trains the lookup table: the `wide` or `deep` optimizer, or nobody (`fixed`). An `indicator` has none."""

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def fused_name(self) -> str:
        """The name of the `FusedLookup` that it is part of, together with the columns of the same role and width."""
        return "indicator" if self.role == "indicator" else f"{self.role}/{self.dim}"

    def initial(self, rng: np.random.Generator) -> np.ndarray | None:
        """The lookup table before training: (ids, dim), or None for zeros."""
        return None


@stored("Wide")
@dataclass(frozen=True)
class Wide(Lookup):
    """For each id, a weight on each logit: a linear model's coefficients."""

    role = "wide"


@stored("Indicator")
@dataclass(frozen=True)
class Indicator(Lookup):
    """A one-hot vector, with an input for each id but the missing value's."""

    role = "indicator"

    def fit(self, stats: DatasetStats) -> Self:
        return replace(self, dim=self.source.size - 1)

    def trim(self, stats: DatasetStats) -> Self:
        return self.fit(stats)


@stored("Embedding")
@dataclass(frozen=True)
class Embedding(Lookup):
    """A vector for each id, which the network trains."""

    initializer: Initializer | None = None

    def initial(self, rng: np.random.Generator) -> np.ndarray | None:
        shape = (self.source.size, self.dim)
        if self.initializer is not None:
            return initializers.get(self.initializer)(shape, rng)
        if not self.source.unknown:
            return None  # most hash buckets are never trained, and must then have no effect
        table = initializers.Normal(_INITIAL_DEVIATION)(shape, rng)
        table[: 1 + self.source.unknown] = 0  # the missing and unknown values
        return table


def indicator(column: Categorical) -> Indicator:
    """A categorical column as a one-hot vector. A missing value gives all zeros.

    Args:
        column: The categorical column. If its cells hold several values, the vector has the count of each, or its
            total weight.

    Returns:
        A column for a model's deep part, with one input for each id. Unknown values come first.

    Example:
        >>> rows = {"size": ["S", "L", None]}
        >>> fitted = bl.fit_columns([bl.indicator(bl.vocabulary("size", ["S", "L"]))], rows)
        >>> fitted.names
        ['size unknown', 'size=S', 'size=L']
        >>> fitted.transform(rows).tolist()
        [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0], [0.0, 0.0, 0.0]]
    """
    return Indicator(_checked_categorical(column, "indicator"))


def embedding(
    column: Categorical, dim: int = 8, *, combiner: str = "mean", initializer: Initializer | str | None = None
) -> Embedding:
    """A categorical column as a learnt vector for each id.

    Args:
        column: The categorical column.
        dim: The length of a vector.
        combiner: How the vectors of a cell with several values become one: "sum", "mean" (divided by the total weight)
            or "sqrtn" (divided by the root of the summed squared weights). An empty cell gives zeros.
        initializer: A name or an object from `bl.nn.initializers`. By default the vectors of a vocabulary or an
            identity start small and random, and all others at 0, so that an untrained bucket has no effect.

    Returns:
        A column for a model's deep part, with `dim` inputs.

    Example:
        >>> tags = bl.embedding(bl.vocabulary("tags", separator="|"), dim=4)
        >>> rows = {"tags": ["new", "cheap", "new|cheap"]}
        >>> new, cheap, both = bl.fit_columns([tags], rows).transform(rows)
        >>> both.shape, np.allclose(both, (new + cheap) / 2)
        ((4,), True)
    """
    check_count("dim", dim)
    check_choice("combiner", combiner, COMBINERS)
    chosen = None if initializer is None else initializers.get(initializer)
    return Embedding(_checked_categorical(column, "embedding"), dim, combiner, initializer=chosen)


def shared_embedding(
    columns: Iterable[Categorical],
    dim: int = 8,
    *,
    combiner: str = "mean",
    initializer: Initializer | str | None = None,
) -> list[Embedding]:
    """Embeddings of several columns in one lookup table, so that a value has the same vector in each of them.

    Args:
        columns: Categorical columns with the same number of ids. Vocabularies that are learnt become one, which is
            learnt from all the columns.
        dim: The length of a vector.
        combiner: As for `embedding`.
        initializer: As for `embedding`.

    Returns:
        An embedding for each column. The list can stand among other columns as it is.

    Example:
        >>> airports = bl.shared_embedding([bl.vocabulary("from"), bl.vocabulary("to")], dim=2)
        >>> rows = {"from": ["OSL", "FCO"], "to": ["FCO", "OSL"]}
        >>> outward, home = bl.fit_columns(airports, rows).transform(rows)
        >>> np.array_equal(outward[:2], home[2:])
        True
    """
    sources = [_checked_categorical(column, "shared_embedding") for column in columns]
    table_name = ", ".join(source.label for source in sources)
    refs = tuple(source.refs()[0] for source in sources)
    embeddings = []
    for source in sources:
        own = embedding(_learning_from(source, refs), dim, combiner=combiner, initializer=initializer)
        embeddings.append(replace(own, shared=table_name))
    return embeddings


def _learning_from(column: Categorical, refs: tuple[ColumnRef, ...]) -> Categorical:
    """The column with its vocabulary, if it learns one, to be learnt from all these columns of the table."""
    if isinstance(column, Vocabulary) and not column.listed:
        return replace(column, learnt_from=refs)
    if isinstance(column, Weighted):
        return replace(column, source=_learning_from(column.source, refs))
    return column


def _checked_categorical(column: object, function_name: str) -> Categorical:
    if not isinstance(column, Categorical):
        raise BroadloomError(
            f"{function_name} takes a categorical column, not {getattr(column, 'label', column)!r:.60}. "
            "Make one with bl.vocabulary, bl.hashed or bl.bucketized."
        )
    return column
