"""The columns of the automatic ensemble."""

from dataclasses import dataclass, replace

import numpy as np

from broadloom import columns
from broadloom.columns import Categorical, Cell, Column, Fitter, FrameInputs, Summary
from broadloom.columns.numbers import Numeric
from broadloom.columns.statistics import Frequent, Signals, statistic
from broadloom.models import choosing
from broadloom.models.auto.crosses import Key, Search
from broadloom.objective import Objective
from broadloom.tables import LABEL, Field

_RAMPS, _ALL_RAMPS = 12, 320
_FEW, _ALL_INDICATORS, _ALL_STATISTICS = 12, 512, 192
_TABLE_VALUES = 2_000_000
"""Of the categories' statistics for one fold, all together."""
_SEARCHED_ROWS, _SEARCHED_CELLS = 32_000, 2_000_000
_CROSSED_CLASSES = 3
"""With more, each cross is many noisy inputs, and they do more harm than good."""
_BINS, _EXACT = (32, 96), 1024
_TOKEN_BUCKETS = 1 << 15
_SKEWED = 1.0


@dataclass(frozen=True)
class Features:
    columns: tuple[Column, ...]
    ramps: tuple[int, ...]
    multiplies: bool


def choose(summary: Summary, objective: Objective, crosses: int) -> Features:
    crosses *= objective.outputs <= _CROSSED_CLASSES
    fields = [field for field in summary.schema.fields if field.inferred]
    numbers = [column for field in fields for column in _numbers(summary, field)]
    categories = [field for field in fields if field.kind in ("category", "list")]
    large = [field for field in categories if summary.counts(field.key).height > _FEW]
    signals = _signals(summary, objective, _ALL_STATISTICS // (len(large) + crosses + 1) - 1)
    most = _TABLE_VALUES // (signals.dim * max(len(large), 1))
    vocabularies = {f.key: columns.Vocabulary(Cell(f.name, f.kind), max_size=most) for f in categories}
    texts = [columns.Hashed(Cell(f.name, f.kind), _TOKEN_BUCKETS) for f in fields if f.kind == "text"]

    rows, search = _search(summary, objective, signals)
    fit, inputs = Fitter(rows), FrameInputs(rows.sample)

    def key(column: Categorical) -> Key:
        return Key(column, fit(column).ids(inputs), fit(column).size)

    counts = [len(np.unique(x[~np.isnan(x)])) for x in (column.values(inputs) for column in numbers)]
    plain = {field.key: key(vocabularies[field.key]) for field in categories if field.kind == "category"}
    crossable, fine = [[each] for each in plain.values()], []
    for column, count in zip(numbers, counts, strict=True):
        if crosses and count > 1 and not column.part and f"category:{column.cell.name}" not in plain:
            sizes = _BINS if count > _BINS[-1] else _BINS[-1:]
            crossable.append([key(columns.bucketized(column, quantiles=size)) for size in sizes])
            fine += [key(columns.bucketized(column, quantiles=_EXACT))] if count > _RAMPS + 1 else []
    seasons = [
        key(columns.date_part(field.name, "week" if part == "day_of_year" else part))
        for field in fields
        for part in (choosing.cycles(summary, field) if field.kind == "date" else ())
    ]

    found = search.find(crossable + [[season] for season in seasons], fine, crosses)
    entities = [each for each in (*plain.values(), *found) if all(c.kind == "category" for c in each.column.cells())]
    if summary.by_time and entities:
        # As a department's sales in this week last year: a sample holds too few such pairs of rows to show it.
        entity = search.strongest(entities)
        found += [entity * season for season in seasons[:3]]
    found = [plain[field.key] for field in large if field.key in plain] + found
    bags = [*(vocabularies[field.key] for field in large if field.kind == "list"), *texts]
    chosen = (
        *numbers,
        *(Frequent(vocabularies[f.key], 1 + _frequent(summary, f, len(categories))) for f in categories),
        *(columns.embedding(column) for column in texts),
        *(statistic(each.column, signals, search.smoothing(each)) for each in found),
        *(statistic(column, signals, 5.0) for column in bags),
    )
    each = min(_RAMPS, _ALL_RAMPS // max(sum(count > 2 for count in counts), 1), 2 + summary.rows // 100)
    ramps = tuple(min(each, count - 1) if count > 2 and each > 1 else 0 for count in counts)
    return Features(chosen, ramps, signals.level > 0 and objective.loss != "poisson")


def _numbers(summary: Summary, field: Field) -> list[Numeric]:
    if field.kind == "number":
        x = summary.values(field.key)
        return [columns.numeric(field.name, "minmax" if _is_flag(x) else "robust", clip=_is_flag(x))]
    if field.kind != "date":
        return []
    cell, cycles = Cell(field.name, "date"), choosing.cycles(summary, field)
    monthly = len(summary.values(field.key)) and np.ptp(summary.values(field.key)) > 90 * columns.DAY
    parts = [*cycles, *(["day"] if monthly else [])]
    return [Numeric(cell, "robust", True), *(Numeric(cell, "robust", False, part) for part in parts)]


def _is_flag(x: np.ndarray) -> bool:
    return bool(len(x) and ((x == x.min()) | (x == x.max())).all())


def _frequent(summary: Summary, field: Field, fields: int) -> int:
    """How many of a category's values get an input of their own."""
    counts = summary.counts(field.key)["count"]
    most = min(max(16, summary.rows // 2000, 64 * (field.kind == "list")), 128, max(4, 2 * _ALL_INDICATORS // fields))
    return min(most, int((counts >= np.clip(summary.rows // 200, 2, 20) * (counts.len() > _FEW)).sum()))


def _signals(summary: Summary, objective: Objective, most: int) -> Signals:
    if objective.task != "regression":
        return Signals(objective.baseline, int(np.clip(most, 1, 12)), backwards=summary.by_time)
    labels, typical = summary.labels, objective.baseline[0]
    scaled = objective.scale(labels)
    skew = np.mean((scaled - scaled.mean()) ** 3) / (scaled.std() ** 3 + 1e-30)
    amount = typical > 0 and summary.ranges[LABEL][0] > -typical and np.mean(labels < 0) < 0.01
    level = typical / objective.spread if amount and skew > _SKEWED and typical > 0.05 * labels.mean() else 0.0
    return Signals(level=float(level), offset=float(objective.scale(np.array(typical))), backwards=summary.by_time)


def _search(summary: Summary, objective: Objective, signals: Signals) -> tuple[Summary, Search]:
    """The rows to look for crosses in. Where rows are plenty, those that will validate are not among them."""
    sample, folds = summary.sample, summary.sample["fold"].to_numpy()
    usable = summary.weights > 0
    if sample.height > 4000 and (spare := usable & (folds != (folds.max() if summary.by_time else 0))).any():
        usable = spare
    most = min(_SEARCHED_ROWS * (3 if summary.by_time else 1), _SEARCHED_CELLS // sample.width)
    chosen = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(usable))[:most])
    chosen = chosen[np.argsort(folds[chosen], kind="stable")]
    rows = replace(summary, sample=sample[chosen])
    values = signals.shown(signals.of(objective.scale(rows.labels))).T
    values = values[np.argsort(-values.var(axis=1), kind="stable")[:_CROSSED_CLASSES]]
    periods = np.unique(folds[chosen], return_index=True)[1].tolist() if summary.by_time else None
    return rows, Search(np.ascontiguousarray(values), periods)
