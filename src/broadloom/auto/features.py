"""The columns of the automatic ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from broadloom import columns
from broadloom.architectures import default_columns
from broadloom.columns import Categorical, Column, ColumnRef, DatasetStats, Fitter, FrameInputs, linear_scores
from broadloom.columns.cross_search import Key, Search
from broadloom.columns.dataset_stats import FOLD
from broadloom.columns.inputs import bounded_slices
from broadloom.columns.lookups import FusedLookup
from broadloom.columns.numbers import Numeric
from broadloom.columns.target_encoding import ExactCross, TargetTransform, TopKOneHot, target_encoding
from broadloom.tables import WEIGHT, Field
from broadloom.tasks import Task

_RAMPS, _MOST_RAMPED, _ALL_RAMPS = 12, 64, 320
_FEW, _ALL_INDICATORS, _ALL_STATISTICS = 12, 512, 192
_TABLE_VALUES = 2_000_000
"""Of the categories' statistics for one fold, all together."""
_SEARCHED_ROWS, _SEARCHED_CELLS = 32_000, 2_000_000
_CROSSED_CLASSES = 3
"""With more, each cross is many noisy inputs, and they do more harm than good."""
_BINS, _EXACT = (32, 96), 1024
_SCORE_SIGNALS = 32
"""The most outputs of a linear score. Each one costs a regression for every fold."""
_ROWS_TO_TRUST_A_PENALTY, _BOLDER = 2000, 6
"""A smaller table gets a second linear score, whose penalty is smaller by this factor."""
_PENALTY_ROWS, _PENALTY_VALUES = 6000, 500_000
"""Enough rows to choose the penalty of a linear score on, and the most values to encode at a time."""
_SEASONAL_SMOOTHING = 0.3


@dataclass(frozen=True)
class Features:
    columns: tuple[Column, ...]
    ramps: tuple[int, ...]
    multiplies: bool


def choose(stats: DatasetStats, task: Task, crosses: int) -> Features:
    """`crosses` is the most keys to add by search."""
    crosses *= task.n_outputs <= _CROSSED_CLASSES
    fields = [field for field in stats.schema.fields if field.inferred]
    numbers = [column for field in fields for column in _numbers(stats, field)]
    categories = [field for field in fields if field.kind in ("category", "list")]
    large = [field for field in categories if _learnt_values(stats, field) > _FEW]
    most_signals = int(np.clip(_ALL_STATISTICS // (len(large) + crosses + 1) - 1, 1, 12))
    signals = replace(task.transform_for_target_encoding(stats, most_signals), by_time=stats.by_time)
    most = _TABLE_VALUES // (signals.encoding_dim * max(len(large), 1))
    vocabularies = {f.key: columns.Vocabulary(ColumnRef(f.name, f.kind), max_size=most) for f in categories}
    texts = [columns.Vocabulary(ColumnRef(f.name, f.kind), max_size=most) for f in fields if f.kind == "text"]
    bags = [*(vocabularies[field.key] for field in large if field.kind == "list"), *texts]

    sample = _Sample(stats, task, signals)
    plain = {field.key: sample.key(vocabularies[field.key]) for field in categories if field.kind == "category"}
    counts = [sample.distinct(column) for column in numbers]
    searched = [(n, count) for n, count in zip(numbers, counts, strict=True) if f"category:{n.ref.name}" not in plain]
    seasons = [sample.key(part) for field in fields if field.kind == "date" for part in _seasons(stats, field)]
    found = sample.find([*plain.values(), *seasons], searched, crosses) if crosses else []
    spare = [min(found, key=lambda key: key.size)] * (-len(found) % (crosses // 2)) if found else []
    entities = [key for key in (*plain.values(), *found) if all(c.kind == "category" for c in key.column.refs())]
    found, seasonal = [plain[field.key] for field in large if field.key in plain] + found, []
    if stats.by_time and entities and seasons:
        # As a department's sales in this week last year: a sample holds too few such pairs of rows to show it.
        entity = max(entities, key=sample.search.worth)
        seasonal = [pair for season in seasons[:3] for pair in _seasonal(stats, sample, entity, season, plain)]
        parents = [key for key in (entity, *plain.values()) if any(key.column == pair.sources[0] for pair in seasonal)]
        found += [key for key in parents if key not in found]

    chosen = (
        *numbers,
        *(TopKOneHot(vocabularies[f.key], 1 + _frequent(stats, f, len(categories))) for f in categories),
        *(columns.embedding(column) for column in texts),
        *(target_encoding(key.column, signals, sample.search.smoothing(key)) for key in found),
        *(replace(target_encoding(key.column, signals, 1.0), is_padding=True) for key in spare),
        *(target_encoding(column, signals, _SEASONAL_SMOOTHING, relative=True) for column in seasonal),
        *(score for column in bags for score in sample.linear_scores(column, stats)),
    )
    ramped = [place for place, count in enumerate(counts) if count > 2]
    if len(ramped) > _MOST_RAMPED:
        ramped = sorted(ramped, key=lambda place: -sample.worth(numbers[place]))[:_MOST_RAMPED]
    each = min(_RAMPS, _ALL_RAMPS // max(len(ramped), 1), 2 + stats.distinct // 100)
    ramps = tuple(min(each, _rounded(count - 1)) if place in ramped else 0 for place, count in enumerate(counts))
    return Features(chosen, ramps, task.effects_multiply(stats))


def _seasonal(
    stats: DatasetStats, sample: "_Sample", entity: Key, season: Key, plain: Mapping[str, Key]
) -> list[ExactCross]:
    """The entity in each season. If that has too few rows to be kept, also the same in coarser cells."""
    pairs = [ExactCross((entity.column, season.column))]
    cells = len(np.unique(entity.ids)) * len(np.unique(season.ids))
    if stats.distinct / cells < 2 * stats.min_count and stats.min_count > 1:
        categories = [plain[cell.key] for cell in entity.column.refs()]
        if len(categories) > 1:
            pairs.append(ExactCross((max(categories, key=sample.search.worth).column, season.column)))
        if getattr(season.column, "part", None) == "week":
            pairs.append(ExactCross((entity.column, columns.date_part(season.column.refs()[0].name, "month"))))
    return pairs


class _Sample:
    """The rows that keys are judged on. Neither copies nor rows that will validate are among them."""

    def __init__(self, stats: DatasetStats, task: Task, signals: TargetTransform) -> None:
        stats = stats.for_choices()
        folds = stats.sample[FOLD].to_numpy().astype(np.intp)
        most = min(_SEARCHED_ROWS * (3 if stats.by_time else 1), _SEARCHED_CELLS // stats.cells_per_row)
        chosen = np.random.default_rng(0).permutation(len(folds))[:most]
        chosen = chosen[np.lexsort((chosen, folds[chosen]))]
        self._rows, self._folds = replace(stats, sample=stats.sample[chosen]), folds[chosen]
        self._labels, self._signals = task.encode_labels(self._rows.labels), signals
        self._weights = self._rows.weights / self._rows.weights.mean()
        self.search = Search(
            np.ascontiguousarray(signals.log_if_skewed(signals.signals(self._labels)).T[:_CROSSED_CLASSES]),
            self._weights if WEIGHT in stats.sample.columns else None,
            np.unique(self._folds, return_index=True)[1].tolist() if stats.by_time else None,
            self._folds if stats.by_group else None,
        )
        self._fit, self._inputs, self._by_time = Fitter(self._rows), FrameInputs(self._rows.sample), stats.by_time

    def linear_scores(self, column: Categorical, stats: DatasetStats) -> list[linear_scores.LinearScore]:
        """The score of a text or list column, tuned on these rows."""
        signals = replace(self._signals, max_signals=_SCORE_SIGNALS, by_time=False)
        score = linear_scores.LinearScore(
            column, signals.n_signals, default_columns.linear_combiner(stats, column), None, signals
        )
        rows = slice(None, None, -(-len(self._folds) // _PENALTY_ROWS))
        group, frame = FusedLookup("bag", [self._fit(score)]), self._rows.sample[rows]
        pieces = (group.encode(FrameInputs(piece)) for piece in bounded_slices(frame, _PENALTY_VALUES, frame.width))
        x = linear_scores.bag_matrix(((piece["bag/0"], piece["bag/0/weights"]) for piece in pieces), group.rows)
        tuned = score.tuned(x, self._labels[rows], self._weights[rows], self._folds[rows])
        # Half of a small table tends to ask for too much penalty, so the networks get a bolder score as well.
        is_small = stats.distinct < _ROWS_TO_TRUST_A_PENALTY
        return [tuned, replace(tuned, penalty=tuned.penalty / _BOLDER)] if is_small else [tuned]

    def key(self, column: Categorical) -> Key:
        fitted = self._fit(column)
        return Key(column, fitted.ids(self._inputs), fitted.size)

    def distinct(self, column: Numeric) -> int:
        """How many values a number has. One that drifts with time gets 0: bins of it would only tell periods apart."""
        if self._by_time and not column.part and self.search.drifts(self._binned(column, _BINS[0])):
            return 0
        x = column.values(self._inputs)
        return len(np.unique(x[~np.isnan(x)]))

    def worth(self, column: Numeric) -> float:
        return self.search.worth(self._binned(column, _RAMPS))

    def find(self, keys: Sequence[Key], numbers: Sequence[tuple[Numeric, int]], most: int) -> list[Key]:
        """Among crosses of the keys and the numbers' bins, and the numbers' exact values."""
        numbers = [(column, count) for column, count in numbers if count > 1 and not column.part]
        binned = [
            [self._binned(column, bins) for bins in (_BINS if count > _BINS[-1] else _BINS[-1:])]
            for column, count in numbers
        ]
        exact = [self._binned(column, _EXACT) for column, count in numbers if count > _RAMPS + 1]
        return self.search.find([[key] for key in keys] + binned, exact, most)

    def _binned(self, column: Numeric, bins: int) -> Key:
        return self.key(columns.bucketized(column, quantiles=bins))


def _seasons(stats: DatasetStats, field: Field) -> list[Categorical]:
    parts = ("week" if part == "day_of_year" else part for part in default_columns.cycles(stats, field))
    return [columns.date_part(field.name, part) for part in parts]


def _numbers(stats: DatasetStats, field: Field) -> list[Numeric]:
    if field.kind == "number":
        x = stats.values(field.key)
        return [columns.numeric(field.name, "minmax" if _is_flag(x) else "robust", clip=_is_flag(x))]
    if field.kind != "date":
        return []
    cell, cycles = ColumnRef(field.name, "date"), default_columns.cycles(stats, field)
    monthly = len(stats.values(field.key)) and np.ptp(stats.values(field.key)) > 90 * columns.DAY
    parts = [*cycles, *(["day"] if monthly else [])]
    return [Numeric(cell, "robust", True), *(Numeric(cell, "robust", False, part) for part in parts)]


def _is_flag(x: np.ndarray) -> bool:
    return bool(len(x) and ((x == x.min()) | (x == x.max())).all())


def _learnt_values(stats: DatasetStats, field: Field) -> int:
    return int((stats.counts(field.key)["count"] >= stats.min_count).sum())


def _frequent(stats: DatasetStats, field: Field, fields: int) -> int:
    """How many of a category's values get an input of their own."""
    counts, rows = stats.counts(field.key)["count"], stats.distinct
    most = min(max(16, rows // 2000, 64 * (field.kind == "list")), 128, max(4, _ALL_INDICATORS // fields))
    # Without a target statistic, an indicator is all that a value has.
    least = np.clip(rows // 200, 2, 20) if _learnt_values(stats, field) > _FEW else 0
    return min(most, _rounded(int((counts >= least).sum())))


def _rounded(count: int) -> int:
    """Up to a multiple of 4, unless it is smaller, so that a few more rows seldom change the number of inputs."""
    return count if count < 4 else count + -count % 4
