"""Target statistics: what the labels of other rows say about a category, or about a combination of categories."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from broadloom.arrays import Array
from broadloom.columns.base import Categorical
from broadloom.columns.dense import Indicator, Lookup
from broadloom.columns.inputs import FrameInputs, Inputs
from broadloom.columns.summary import Summary
from broadloom.storage import stored

_ALWAYS_LISTED, _MOST_LISTED = 4096, 250_000
_FADE = 0.7
"""What a period's rows count for in the recent mean, one period later."""
_FLOOR = 0.01
"""The share of the overall mean below which a logarithm flattens out."""


@stored("Combination")
@dataclass(frozen=True)
class Combination(Categorical):
    """An id for each pair of ids of two single-valued columns. Unlike a hashed cross, no two pairs share one.

    Where there are too many pairs to list, those in the summary's sample get ids and all others get the id 0.
    """

    sources: tuple[Categorical, Categorical]
    met: np.ndarray | None = field(default=None, compare=False, repr=False)
    radix: int = 0
    size: int = 0
    """This and `radix` stay as they were fitted when the sources grow, so that no id changes."""

    @property
    def label(self) -> str:
        return " x ".join(source.label for source in self.sources)

    def finish(self, summary: Summary) -> Self:
        first, second = self.sources
        made = replace(self, met=None, radix=second.size, size=1 + first.size * second.size)
        if made.size <= min(max(_ALWAYS_LISTED, summary.rows), _MOST_LISTED):
            return made
        met = np.unique(made._pairs(FrameInputs(summary.sample)))
        return replace(made, met=np.concatenate([[-1], met]), size=1 + len(met))

    def compute(self, inputs: Inputs) -> Array:
        xp, pairs = inputs.xp, self._pairs(inputs)
        if self.met is None:
            return xp.where(pairs < self.size, pairs, 0) if self._grown else pairs
        return inputs.find(self.met, pairs)

    def _pairs(self, inputs: Inputs) -> Array:
        first, second = self.sources[0].ids(inputs), self.sources[1].ids(inputs)
        pairs = first * self.radix + second + 1
        return inputs.xp.where(second < self.radix, pairs, 0) if self._grown else pairs

    @cached_property
    def _grown(self) -> bool:
        """Whether the sources have ids beyond those that it was fitted with."""
        first, second = self.sources
        return second.size > self.radix or (self.met is None and first.size * self.radix >= self.size)

    def first_ids(self) -> np.ndarray:
        """For each id but 0, that of the first column."""
        return ((np.arange(1, self.size) if self.met is None else self.met[1:]) - 1) // self.radix

    def describe(self, index: int) -> str:
        if not index:
            return f"{self.label} unknown"
        ids = divmod(int(index if self.met is None else self.met[index]) - 1, self.radix)
        return " and ".join(source.describe(each) for source, each in zip(self.sources, ids, strict=True))


@stored("Frequent")
@dataclass(frozen=True)
class Frequent(Indicator):
    """One input for each of the first `dim` ids after the blank: in a vocabulary, the commonest values."""

    def finish(self, summary: Summary) -> Self:
        return replace(self, dim=min(self.dim, self.source.size - 1))


@stored("Signals")
@dataclass(frozen=True)
class Signals:
    """What is averaged of the labels. It is 0 for a typical row."""

    shares: tuple[float, ...] = ()
    """Of each class. Empty for a number, whose scaled label is averaged."""
    most: int = 1
    """With more classes than this, random mixtures of the classes stand in for them."""
    level: float = 0.0
    """For a skewed amount, the distance from 0 to the typical value. Means are then given as logarithms."""
    offset: float = 0.0
    """The typical scaled label."""
    backwards: bool = False
    """Folds are periods. A row sees only earlier ones, and also gets a mean that favours the latest."""

    @cached_property
    def codes(self) -> np.ndarray:
        """The signals of each class: (classes, count)."""
        shares = np.array(self.shares)
        codes = np.eye(len(shares))[:, 1:] if len(shares) == 2 else np.eye(len(shares))
        if codes.shape[1] > self.most:
            codes = np.random.default_rng(0).normal(size=(len(shares), self.most))
        return codes - shares @ codes

    @property
    def count(self) -> int:
        return self.codes.shape[1] if self.shares else 1

    @property
    def dim(self) -> int:
        """The width of a statistic."""
        return self.count * (1 + self.backwards) + 1

    def of(self, labels: np.ndarray) -> np.ndarray:
        """(rows, count), from scaled labels."""
        return self.codes[labels.astype(int)] if self.shares else (labels - self.offset).clip(-50, 50)[:, None]

    def shown(self, means: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(1 + means / self.level, 0) + _FLOOR) if self.level else means


@stored("Statistic")
@dataclass(frozen=True)
class Statistic(Lookup):
    """For each id: the mean signals of its rows, shrunk by `smoothing` typical rows, and how many rows there were."""

    signals: Signals = Signals()
    smoothing: float = 3.0
    relative: bool = False
    """For a combination: the mean is shrunk towards that of its first column's statistic, and given relative to it."""
    spare: bool = False
    """It only takes up room, so that tables with a cross more or less share a compilation. Networks mute it."""

    role = "fixed"

    @property
    def ignored(self) -> slice:
        """The ids that pool unrelated values, and so get no statistics."""
        if isinstance(self.source, Combination):
            return slice(0, 1)
        return slice(0 if self.source.multi else 1, 1 + self.source.unknown)


def statistic(source: Categorical, signals: Signals, smoothing: float, relative: bool = False) -> Statistic:
    return Statistic(source, signals.dim, "mean", None, signals, smoothing, relative)


def sums(ids: np.ndarray, folds: np.ndarray, signals: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> Array:
    """The weighted sums of the signals, then of the weights: (ids, folds, count + 1), for ids (rows, slots)."""
    places = (ids.astype(np.int64) * shape[1] + folds[:, None]).ravel()
    found = np.empty((math.prod(shape), signals.shape[1] + 1), np.float32)
    for i, values in enumerate([*(signals.T * weights), weights]):
        found[:, i] = np.bincount(places, np.repeat(values, ids.shape[1]), len(found))
    return found.reshape(*shape, -1)


def table(
    totals: np.ndarray,
    signals: Signals,
    smoothing: np.ndarray,
    without: int | None = None,
    parents: np.ndarray | None = None,
) -> np.ndarray:
    """The statistics for the rows of each fold and then for new rows: (ids, folds + 1, dim).

    None comes from a row's own fold or from the fold `without`. `smoothing` has a value for each id, and `parents`
    the id that it is shrunk towards and given relative to, or -1.
    """
    folds = np.arange(totals.shape[1])
    gaps = np.arange(len(folds) + 1)[:, None] - folds
    seen = (gaps > 0 if signals.backwards else gaps != 0) & (folds != without)
    pooled = np.tensordot(seen.astype(np.float32), totals, (1, 1))  # (folds + 1, ids, count + 1)
    rows = pooled[..., -1:]
    trust = rows / (rows + smoothing[:, None])

    def shrunk(pooled: np.ndarray) -> np.ndarray:
        means = pooled[..., :-1] / np.maximum(pooled[..., -1:], 1e-12) * trust
        shown = signals.shown(means)
        if parents is not None:
            own = np.flatnonzero(parents >= 0)
            blended = means[:, own] + means[:, parents[own]] * (1 - trust[:, own])
            shown[:, own] = signals.shown(blended) - shown[:, parents[own]]
        return shown

    if signals.backwards:
        recent = np.tensordot((seen * _FADE ** np.maximum(gaps - 1, 0)).astype(np.float32), totals, (1, 1))
        # Counts only ever rise with time, so those of new rows would lie beyond all that training met.
        parts = [shrunk(pooled), shrunk(recent), trust]
    else:
        parts = [shrunk(pooled), np.log1p(rows)]
    return np.ascontiguousarray(np.concatenate(parts, axis=-1).swapaxes(0, 1), np.float32)
