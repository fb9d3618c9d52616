"""Target encoding: a category enters a network as the smoothed mean label of the other rows that have it.

What is averaged are the labels' *signals*: a few centred numbers for each row, which `TargetTransform` defines.
Encodings are out of fold, so no row's own label is in its encoding. `training.fixed_tables` computes them with
`sum_by_fold` and `out_of_fold_encodings`.
"""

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

_SMALL_CROSS = 4096
"""A cross with at most this many pairs has an id for each, even if the table has fewer rows."""
_LARGE_CROSS = 250_000
"""With more pairs, a lookup table of all of them would be mostly empty, and too large."""
_RECENCY_DECAY = 0.7
"""What a period's rows count for in the recent mean, one period later."""
_LOG_FLOOR = 0.01
"""The fraction of the typical label below which a logarithm flattens out, so that a mean of 0 has one."""
_LARGEST_SIGNAL = 50
"""In scaled labels. One wild label must not decide every mean that it is in."""
NO_PARENT = -1
"""Among the `parents` of `out_of_fold_encodings`."""


@stored("Combination", pair_codes="met")
@dataclass(frozen=True)
class ExactCross(Categorical):
    """An id for each pair of ids of two single-valued columns. Unlike in a hashed cross, pairs never collide.

    A pair's code is `first * radix + second + 1`, and that is its id. Where there are too many pairs for that, only
    those with enough rows in the sample of the stats get ids, and all others get the id 0.
    """

    sources: tuple[Categorical, Categorical]
    pair_codes: np.ndarray | None = field(default=None, compare=False, repr=False)
    """The sorted code of each id, with -1 for the id 0. None if the codes are the ids."""
    radix: int = 0
    size: int = 0
    """This and `radix` stay as they were fitted when the sources grow, so that no id changes."""

    @property
    def label(self) -> str:
        return " x ".join(source.label for source in self.sources)

    def fit(self, stats: DatasetStats) -> Self:
        first, second = self.sources
        complete = replace(self, pair_codes=None, radix=second.size, size=1 + first.size * second.size)
        if complete.size <= min(max(_SMALL_CROSS, stats.rows), _LARGE_CROSS):
            return complete
        codes, counts = np.unique(complete._codes(FrameInputs(stats.distinct_sample)), return_counts=True)
        frequent = codes[counts >= stats.min_count]
        return replace(complete, pair_codes=np.concatenate([[-1], frequent]), size=1 + len(frequent))

    def compute(self, inputs: Inputs) -> Array:
        codes = self._codes(inputs)
        if self.pair_codes is not None:
            return inputs.find(self.pair_codes, codes)
        return inputs.xp.where(codes < self.size, codes, 0) if self._sources_have_grown else codes

    def source_ids(self) -> tuple[np.ndarray, np.ndarray]:
        """For each id but 0, those of the two columns."""
        codes = np.arange(1, self.size) if self.pair_codes is None else self.pair_codes[1:]
        return np.divmod(codes - 1, self.radix)

    def describe(self, index: int) -> str:
        if not index:
            return f"{self.label} unknown"
        code = index if self.pair_codes is None else self.pair_codes[index]
        ids = divmod(int(code) - 1, self.radix)
        return " and ".join(source.describe(each) for source, each in zip(self.sources, ids, strict=True))

    def _codes(self, inputs: Inputs) -> Array:
        first, second = self.sources
        first_ids, second_ids = first.ids(inputs), second.ids(inputs)
        codes = first_ids * self.radix + second_ids + 1
        return inputs.xp.where(second_ids < self.radix, codes, 0) if self._sources_have_grown else codes

    @cached_property
    def _sources_have_grown(self) -> bool:
        """Whether a warm start has given them ids beyond those that this cross was fitted with."""
        first, second = self.sources
        first_has_grown = self.pair_codes is None and first.size * self.radix >= self.size
        return first_has_grown or second.size > self.radix


@stored("Frequent")
@dataclass(frozen=True)
class TopKOneHot(Indicator):
    """One input for each of the first `dim` ids after that of a missing value: a vocabulary's commonest values."""

    def fit(self, stats: DatasetStats) -> Self:
        return replace(self, dim=min(self.dim, self.source.size - 1))


@stored("Signals", class_proportions="shares", max_signals="most", by_time="backwards")
@dataclass(frozen=True)
class TargetTransform:
    """Turns encoded labels into signals: a few numbers for each row, with a mean of about 0, that can be averaged.

    A number gives one signal, and so do two classes. More classes give a centred one-hot vector.
    """

    class_proportions: tuple[float, ...] = ()
    """Empty for a number."""
    max_signals: int = 1
    """With more classes than this, random mixtures of the classes stand in for them."""
    level: float = 0.0
    """For a skewed amount, the distance from 0 to the typical label, once scaled. Otherwise 0."""
    offset: float = 0.0
    """The typical encoded label of a number."""
    by_time: bool = False
    """For a split by time: an encoding also has a mean that favours the latest periods."""

    @property
    def n_signals(self) -> int:
        return self._signals_by_class.shape[1] if self.class_proportions else 1

    @property
    def encoding_dim(self) -> int:
        """The width of a target encoding: the mean signals, perhaps the recent ones, and the number of rows."""
        n_means = 2 if self.by_time else 1
        return n_means * self.n_signals + 1

    def signals(self, labels: np.ndarray) -> np.ndarray:
        """(rows, n_signals), from encoded labels (rows,)."""
        if self.class_proportions:
            return self._signals_by_class[labels.astype(int)]
        return (labels - self.offset).clip(-_LARGEST_SIGNAL, _LARGEST_SIGNAL)[:, None]

    def log_if_skewed(self, signals: np.ndarray) -> np.ndarray:
        """For a skewed amount, the logarithm of its ratio to the typical one. Other signals stay as they are."""
        if not self.level:
            return signals
        return np.log(np.maximum(1 + signals / self.level, 0) + _LOG_FLOOR)

    @cached_property
    def _signals_by_class(self) -> np.ndarray:
        """(classes, n_signals)."""
        proportions = np.array(self.class_proportions)
        n_classes = len(proportions)
        if n_classes == 2:
            signals = np.array([[0.0], [1.0]])
        elif n_classes <= self.max_signals:
            signals = np.eye(n_classes)
        else:
            signals = np.random.default_rng(0).normal(size=(n_classes, self.max_signals))
        return signals - proportions @ signals


@stored("Statistic", transform="signals", is_padding="spare")
@dataclass(frozen=True)
class TargetEncoding(Lookup):
    """For each id: the smoothed mean signals of its rows, and how many rows there were."""

    transform: TargetTransform = TargetTransform()
    smoothing: float = 3.0
    """The mean is shrunk towards 0 as if the id had this many more rows, all typical."""
    relative: bool = False
    """For a cross: the mean is shrunk towards its first column's encoding, and given relative to it."""
    is_padding: bool = False
    """It only takes up room, so that tables with a cross more or less reuse one compilation. Networks ignore it."""

    role = "fixed"

    @property
    def pooled_ids(self) -> np.ndarray | slice:
        """The ids that stand for several unrelated values, and so get no encoding."""
        if isinstance(self.source, ExactCross):
            has_unknown = np.zeros(self.source.size - 1, bool)
            for source, ids in zip(self.source.sources, self.source.source_ids(), strict=True):
                has_unknown |= (ids >= 1) & (ids <= source.unknown)
            return np.flatnonzero(np.append(True, has_unknown))
        first = 0 if self.source.multi else 1  # in a list, the id 0 is an empty slot and not a missing value
        return slice(first, 1 + self.source.unknown)


def target_encoding(
    source: Categorical, transform: TargetTransform, smoothing: float, relative: bool = False
) -> TargetEncoding:
    return TargetEncoding(
        source, transform.encoding_dim, combiner="mean", transform=transform, smoothing=smoothing, relative=relative
    )


@dataclass(frozen=True)
class FoldSums:
    """What the training rows say about each id, by fold."""

    totals: np.ndarray
    """(ids, folds, n_signals + 1), as `sum_by_fold` gives them."""
    distinct_rows: np.ndarray
    """(ids, folds), counted up to `min_count` at least."""
    fold_fractions: np.ndarray
    """(folds,): each fold's fraction of all rows."""
    min_count: int


def sum_by_fold(
    ids: np.ndarray, folds: np.ndarray, signals: np.ndarray, weights: np.ndarray, *, n_ids: int, n_folds: int
) -> np.ndarray:
    """For each id and fold, the weighted sum of each signal, and last the sum of the weights.

    Args:
        ids: (rows, slots). A row counts for the id in each of its slots.
        folds: (rows,).
        signals: (rows, n_signals).
        weights: (rows,).
        n_ids: The size of the lookup table.
        n_folds: How many folds there are.

    Returns:
        (n_ids, n_folds, n_signals + 1).
    """
    shape = (n_ids, n_folds)
    cells = (ids.astype(np.int64) * n_folds + folds[:, None]).ravel()
    totals = np.empty((math.prod(shape), signals.shape[1] + 1), np.float32)
    for index, terms in enumerate([*(signals.T * weights), weights]):
        totals[:, index] = np.bincount(cells, np.repeat(terms, ids.shape[1]), len(totals))
    return totals.reshape(*shape, -1)


def visible_folds(n_folds: int, valid_fold: int | None, by_time: bool) -> np.ndarray:
    """(n_folds + 1, n_folds): the folds whose labels the rows of each fold, and last new rows, may draw on.

    Those are never a row's own fold or `valid_fold`. With `by_time`, they are only earlier ones.
    """
    lags = _lags(n_folds)
    allowed = lags > 0 if by_time else lags != 0
    return allowed & (np.arange(n_folds) != valid_fold)


def out_of_fold_encodings(
    sums: FoldSums,
    visible: np.ndarray,
    transform: TargetTransform,
    smoothing: np.ndarray,
    parents: np.ndarray | None = None,
) -> np.ndarray:
    """The lookup table of a target encoding, with a slice for the rows of each fold and a last one for new rows.

    An id with fewer than `min_count` distinct rows in the visible folds is encoded like one that has none.

    Args:
        sums: Of the training rows.
        visible: As `visible_folds` gives it.
        transform: What was summed.
        smoothing: (ids,): by how many typical rows each mean is shrunk.
        parents: (ids,): the id that each one is shrunk towards and given relative to, or `NO_PARENT`.

    Returns:
        float32 (ids, folds + 1, encoding_dim).
    """
    visible_rows = sums.distinct_rows.astype(np.float32) @ visible.T.astype(np.float32)
    has_enough = sums.min_count <= visible_rows.T  # (folds + 1, ids)

    def totals_over(fold_weights: np.ndarray) -> np.ndarray:
        """(folds + 1, ids, n_signals + 1), for weights shaped like `visible`."""
        return np.tensordot(fold_weights.astype(np.float32), sums.totals, (1, 1)) * has_enough[..., None]

    totals = totals_over(visible)
    rows = totals[..., -1:]
    credibility = rows / (rows + smoothing[:, None])
    means = _smoothed_means(totals, credibility, transform, parents)
    if transform.by_time:
        ages = np.maximum(_lags(visible.shape[1]) - 1, 0)
        recent_means = _smoothed_means(totals_over(visible * _RECENCY_DECAY**ages), credibility, transform, parents)
        # Counts only ever rise with time, so those of new rows would lie beyond all that training met.
        parts = [means, recent_means, credibility]
    else:
        # A training row sees six or seven folds and a new row all eight, so counts are scaled to the whole table.
        visible_fractions = np.maximum(visible @ sums.fold_fractions, 1e-9).astype(np.float32)
        parts = [means, np.log1p(rows / visible_fractions[:, None, None])]
    return np.ascontiguousarray(np.concatenate(parts, axis=-1).swapaxes(0, 1), np.float32)


def row_counts(encodings: np.ndarray, transform: TargetTransform, smoothing: np.ndarray) -> np.ndarray:
    """(ids,): how many rows the encodings (ids, encoding_dim) for new rows come from. Their last value tells."""
    last = encodings[:, -1].astype(np.float64)
    if transform.by_time:
        return smoothing * last / np.maximum(1 - last, 1e-7)
    return np.expm1(last)


def _smoothed_means(
    totals: np.ndarray, credibility: np.ndarray, transform: TargetTransform, parents: np.ndarray | None
) -> np.ndarray:
    """(folds + 1, ids, n_signals). `credibility` is the weight of an id's own mean against 0, or its parent's mean."""
    means = totals[..., :-1] / np.maximum(totals[..., -1:], 1e-12) * credibility
    encodings = transform.log_if_skewed(means)
    if parents is not None:
        children = np.flatnonzero(parents != NO_PARENT)
        blended = means[:, children] + means[:, parents[children]] * (1 - credibility[:, children])
        encodings[:, children] = transform.log_if_skewed(blended) - encodings[:, parents[children]]
    return encodings


def _lags(n_folds: int) -> np.ndarray:
    """(n_folds + 1, n_folds): by how many folds the reading fold comes after the one that is read."""
    return np.arange(n_folds + 1)[:, None] - np.arange(n_folds)
