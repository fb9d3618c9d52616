"""The columns that a linear, deep or wide-and-deep model picks when the user gives none."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from broadloom import columns
from broadloom.columns import Categorical, Column, DatasetStats, Fitter, FrameInputs
from broadloom.columns.dataset_stats import FOLD
from broadloom.columns.embeddings import Wide
from broadloom.tables import Field

_FEW, _LONG_CELL = 16, 32
_TOKEN_BUCKETS = 1 << 16
_HEAVY_TAIL = 6.0  # deviations from the mean to the farthest value


def linear(stats: DatasetStats) -> tuple[Column, ...]:
    chosen: list[Column] = [columns.numeric(field.name) for field in _fields(stats, "number")]
    for field in _fields(stats, "date"):
        chosen += columns.date(field.name)
    return (*chosen, *_wide_categories(stats))


def deep(stats: DatasetStats, crosses: Sequence[Categorical] = ()) -> tuple[Column, ...]:
    chosen: list[Column] = []
    for field in _fields(stats, "number"):
        x = stats.values(field.key).clip(-1e150, 1e150)
        heavy = len(x) > 0 and np.abs(x - x.mean()).max() > _HEAVY_TAIL * x.std()
        chosen.append(columns.numeric(field.name, "robust" if heavy else "auto"))
    for field in _fields(stats, "date"):
        chosen += columns.date(field.name, ["trend", *cycles(stats, field)], clip=True)
    # The encoder makes a categorical column an indicator if it is small, and an embedding otherwise.
    return (*chosen, *_categories(stats), *_date_parts(stats), *crosses)


def wide(stats: DatasetStats, crosses: Sequence[Categorical]) -> tuple[Column, ...]:
    count = int(np.clip(stats.rows // 200, 4, 32))
    buckets = [columns.bucketized(field.name, quantiles=count) for field in _fields(stats, "number")]
    return (*buckets, *_wide_categories(stats), *_date_parts(stats), *crosses)


def crosses(stats: DatasetStats, most: int = 3) -> list[Categorical]:
    """The pairs of categories that best explain what the categories cannot explain one by one."""
    fit, stats = Fitter(stats), stats.for_choices()
    inputs, weights = FrameInputs(stats.sample), stats.weights / stats.weights.mean()
    # Rows of one group agree whatever the pair, so under a split by group only rows of different folds count.
    folds = stats.sample[FOLD].to_numpy().astype(np.intp) if stats.by_group else np.arange(len(weights))
    plain = [column for column in _categories(stats) if not fit(column).multi]
    plain = sorted(plain, key=lambda column: -fit(column).size)
    plain = [column for column in plain if fit(column).size < stats.sample.height / 10][:8] + _date_parts(stats)[:3]
    ids = [fit(column).ids(inputs) for column in plain]
    labels, target = stats.labels, stats.schema.target
    if target and len(target.classes) > 2:
        labels = 1.0 * (labels == np.bincount(labels.astype(int)).argmax())
    residual = labels - np.average(labels, weights=weights)
    for values in ids * 2:
        residual = residual - (np.bincount(values, weights * residual) / (np.bincount(values, weights) + 1))[values]
    total, found = weights @ residual**2, []
    for a, b in combinations(range(len(plain)), 2):
        cells = np.unique(ids[a] * (ids[b].max() + 1) + ids[b], return_inverse=True)[1]
        gain, noise = _agreement(cells, folds, weights, residual)
        if gain > max(5 * noise, 0.01 * total):
            found.append((-gain, a, b, int(cells.max()) + 1))
    return [columns.crossed([plain[a], plain[b]], 32 * cells) for _, a, b, cells in sorted(found)[:most]]


def _agreement(cells: np.ndarray, folds: np.ndarray, weights: np.ndarray, residual: np.ndarray) -> tuple[float, float]:
    """The shrunk sum of products of residuals from different folds in one cell, and its deviation by chance.

    Such products have a mean of 0 unless the cells matter.
    """
    parts, part_of_row = np.unique(cells * (folds.max() + 1) + folds, return_inverse=True)
    sums, cell_of_part = np.bincount(part_of_row, weights * residual), parts // (folds.max() + 1)
    squares, sizes = np.bincount(cell_of_part, sums**2), np.bincount(cells, weights) + 2
    gain = ((np.bincount(cell_of_part, sums) ** 2 - squares) / sizes).sum()
    return gain, np.sqrt(2 * ((squares**2 - np.bincount(cell_of_part, sums**4)).clip(0) / sizes**2).sum())


def _fields(stats: DatasetStats, *kinds: str) -> list[Field]:
    return [field for field in stats.schema.fields if field.inferred and field.kind in kinds]


def _categories(stats: DatasetStats) -> list[Categorical]:
    chosen: list[Categorical] = []
    for field in _fields(stats, "category", "list"):
        # Values met once are better spent on teaching the unknown entry.
        least = 2 if stats.min_count == 1 and stats.counts(field.key).height > 4 * _FEW else None
        chosen.append(columns.Vocabulary(columns.ColumnRef(field.name, field.kind), min_count=least))
    return chosen + [columns.Hashed(columns.ColumnRef(f.name, f.kind), _TOKEN_BUCKETS) for f in _fields(stats, "text")]


def _wide_categories(stats: DatasetStats) -> list[Column]:
    return [Wide(column, combiner=linear_combiner(stats, column)) for column in _categories(stats)]


def linear_combiner(stats: DatasetStats, column: Categorical) -> str:
    """The summed weights of a long cell would make every step overshoot, so those are scaled down by its length."""
    return "sqrtn" if column.longest(stats) > _LONG_CELL else "sum"


def cycles(stats: DatasetStats, field: Field) -> list[str]:
    """The cycles that the dates vary in, and run through at least once."""
    seconds = stats.values(field.key)
    days = np.ptp(seconds) / columns.DAY if len(seconds) else 0
    lengths = {"time_of_day": 0.9, "weekday": 6, "day_of_year": 350}
    return [part for part, least in lengths.items() if days >= least and np.ptp(columns.PARTS[part].compute(seconds))]


def _date_parts(stats: DatasetStats) -> list[Categorical]:
    parts = [(field.name, part) for field in _fields(stats, "date") for part in cycles(stats, field)]
    made = [columns.date_part(name, "week" if part == "day_of_year" else part) for name, part in parts]
    return [column for column in made if stats.rows >= 50 * column.buckets]
