"""Target statistics: what the labels of other rows say about a category, or about a combination of categories."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from broadloom.arrays import Array
from broadloom.columns.base import Categorical
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.embeddings import Indicator, Lookup
from broadloom.columns.inputs import FrameInputs, Inputs
from broadloom.storage import stored

_ALWAYS_LISTED, _MOST_LISTED = 4096, 250_000
_FADE = 0.7
"""What a period's rows count for in the recent mean, one period later."""
_FLOOR = 0.01
"""The share of the overall mean below which a logarithm flattens out."""


@stored("Combination")
@dataclass(frozen=True)
class ExactCross(Categorical):
    """An id for each pair of ids of two single-valued columns. Unlike a hashed cross, no two pairs share one.

    Where there are too many pairs to list, those with enough rows in the summary's sample get ids, and all others
    get the id 0.
    """

    sources: tuple[Categorical, Categorical]
    met: np.ndarray | None = field(default=None, compare=False, repr=False)
    radix: int = 0
    size: int = 0
    """This and `radix` stay as they were fitted when the sources grow, so that no id changes."""

    @property
    def label(self) -> str:
        return " x ".join(source.label for source in self.sources)

    def fit(self, stats: DatasetStats) -> Self:
        first, second = self.sources
        made = replace(self, met=None, radix=second.size, size=1 + first.size * second.size)
        if made.size <= min(max(_ALWAYS_LISTED, stats.rows), _MOST_LISTED):
            return made
        pairs, rows = np.unique(made._pairs(FrameInputs(stats.distinct_sample)), return_counts=True)
        met = pairs[rows >= stats.min_count]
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

    def source_ids(self) -> tuple[np.ndarray, np.ndarray]:
        """For each id but 0, those of the two columns."""
        return np.divmod((np.arange(1, self.size) if self.met is None else self.met[1:]) - 1, self.radix)

    def describe(self, index: int) -> str:
        if not index:
            return f"{self.label} unknown"
        ids = divmod(int(index if self.met is None else self.met[index]) - 1, self.radix)
        return " and ".join(source.describe(each) for source, each in zip(self.sources, ids, strict=True))


@stored("Frequent")
@dataclass(frozen=True)
class TopKOneHot(Indicator):
    """One input for each of the first `dim` ids after the blank: in a vocabulary, the commonest values."""

    def fit(self, stats: DatasetStats) -> Self:
        return replace(self, dim=min(self.dim, self.source.size - 1))


@stored("Signals")
@dataclass(frozen=True)
class TargetTransform:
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
    """For a split by time: there is also a mean that favours the latest periods."""

    @cached_property
    def codes(self) -> np.ndarray:
        """The signals of each class: (classes, count)."""
        shares = np.array(self.shares)
        if len(shares) == 2:
            codes = np.array([[0.0], [1.0]])
        elif len(shares) <= self.most:
            codes = np.eye(len(shares))
        else:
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
class TargetEncoding(Lookup):
    """For each id: the mean signals of its rows, shrunk by `smoothing` typical rows, and how many rows there were."""

    signals: TargetTransform = TargetTransform()
    smoothing: float = 3.0
    relative: bool = False
    """For a combination: the mean is shrunk towards that of its first column's statistic, and given relative to it."""
    spare: bool = False
    """It only takes up room, so that tables with a cross more or less share a compilation. Networks mute it."""

    role = "fixed"

    @property
    def ignored(self) -> np.ndarray | slice:
        """The ids that pool unrelated values, and so get no statistics."""
        if isinstance(self.source, ExactCross):
            pairs = zip(self.source.source_ids(), self.source.sources, strict=True)
            has_unknown = np.any([(ids >= 1) & (ids <= source.unknown) for ids, source in pairs], axis=0)
            return np.flatnonzero(np.append(True, has_unknown))
        return slice(0 if self.source.multi else 1, 1 + self.source.unknown)


def target_encoding(
    source: Categorical, signals: TargetTransform, smoothing: float, relative: bool = False
) -> TargetEncoding:
    return TargetEncoding(source, signals.dim, "mean", None, signals, smoothing, relative)


def sums(ids: np.ndarray, folds: np.ndarray, signals: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> Array:
    """The weighted sums of the signals, then of the weights: (ids, folds, count + 1), for ids (rows, slots)."""
    places = (ids.astype(np.int64) * shape[1] + folds[:, None]).ravel()
    found = np.empty((math.prod(shape), signals.shape[1] + 1), np.float32)
    for i, values in enumerate([*(signals.T * weights), weights]):
        found[:, i] = np.bincount(places, np.repeat(values, ids.shape[1]), len(found))
    return found.reshape(*shape, -1)


def visible_folds(folds: int, without: int | None, by_time: bool) -> np.ndarray:
    """Marks the folds whose labels the rows of each fold, and then new rows, may draw on: (folds + 1, folds).

    Those are never a row's own fold or the fold `without`. With `by_time`, they are only earlier ones.
    """
    gaps = _gaps(folds)
    return (gaps > 0 if by_time else gaps != 0) & (np.arange(folds) != without)


def _gaps(folds: int) -> np.ndarray:
    return np.arange(folds + 1)[:, None] - np.arange(folds)


@dataclass(frozen=True)
class Evidence:
    """What the training rows say about each id, by fold."""

    totals: np.ndarray
    """As `sums` gives them: (ids, folds, count + 1)."""
    distinct: np.ndarray
    """The distinct rows, counted up to `min_count` at least: (ids, folds)."""
    fold_shares: np.ndarray
    """Each fold's share of all rows."""
    min_count: int


def table(
    evidence: Evidence,
    visible: np.ndarray,
    signals: TargetTransform,
    smoothing: np.ndarray,
    parents: np.ndarray | None = None,
) -> np.ndarray:
    """The statistics for the rows of each fold and then for new rows: (ids, folds + 1, dim).

    An id with too few distinct rows in sight has the statistics of one that has none, in training as in prediction.

    Args:
        evidence: The sums of the training rows.
        visible: As `visible_folds` gives it.
        signals: What was summed.
        smoothing: For each id, how many typical rows its mean is shrunk by.
        parents: For each id, the id that it is shrunk towards and given relative to, or -1.
    """
    enough = evidence.min_count <= (evidence.distinct.astype(np.float32) @ visible.T.astype(np.float32)).T

    def pooled(fold_weights: np.ndarray) -> np.ndarray:
        """(folds + 1, ids, count + 1)."""
        return np.tensordot(fold_weights.astype(np.float32), evidence.totals, (1, 1)) * enough[..., None]

    overall = pooled(visible)
    rows = overall[..., -1:]
    trust = rows / (rows + smoothing[:, None])

    def shrunk(totals: np.ndarray) -> np.ndarray:
        means = totals[..., :-1] / np.maximum(totals[..., -1:], 1e-12) * trust
        shown = signals.shown(means)
        if parents is not None:
            own = np.flatnonzero(parents >= 0)
            blended = means[:, own] + means[:, parents[own]] * (1 - trust[:, own])
            shown[:, own] = signals.shown(blended) - shown[:, parents[own]]
        return shown

    if signals.backwards:
        recent = pooled(visible * _FADE ** np.maximum(_gaps(visible.shape[1]) - 1, 0))
        # Counts only ever rise with time, so those of new rows would lie beyond all that training met.
        parts = [shrunk(overall), shrunk(recent), trust]
    else:
        # A training row sees six or seven folds and a new row all eight, so counts are scaled to the whole table.
        shares = np.maximum(visible @ evidence.fold_shares, 1e-9).astype(np.float32)
        parts = [shrunk(overall), np.log1p(rows / shares[:, None, None])]
    return np.ascontiguousarray(np.concatenate(parts, axis=-1).swapaxes(0, 1), np.float32)


def rows_behind(statistics: np.ndarray, signals: TargetTransform, smoothing: np.ndarray) -> np.ndarray:
    """How many rows each id's statistics (ids, dim) for new rows come from, by their last value."""
    last = statistics[:, -1].astype(np.float64)
    return smoothing * last / np.maximum(1 - last, 1e-7) if signals.backwards else np.expm1(last)
