"""What drives the predictions: how far each column moves them, and in which direction."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.explain.sample import Rows, answer_each, mixed
from broadloom.profile.bins import Bins, explained, movable, pooled, some
from broadloom.tables import Field

if TYPE_CHECKING:
    from broadloom.model import Model

MOST_COLUMNS = 100
_AMOUNTS = ("number", "date")
_SHUFFLED_ANSWERS, _SHUFFLED_ROWS = 20_000, (200, 1000)
_DEPENDENCES, _DEPENDENCE_ROWS, _GRID, _CATEGORIES = 6, 100, 16, 10
CURVES = 6
"""More classes would crowd a figure."""


@dataclass(frozen=True)
class Dependence:
    """The mean prediction for rows that have all been given each of some values of one column."""

    column: str
    kind: str
    values: list[Any]
    names: list[str]
    labels: list[Any]
    """The classes that `means` has a line for; for regression, the target."""
    means: list[list[float]]


def importance(model: "Model", rows: Rows) -> dict[str, float]:
    """How far a prediction moves on average when a column takes another row's value; the largest first.

    That is in the target's units, or the probability that changes class. It needs no labels.
    """
    fields, rng = _candidates(model, rows), np.random.default_rng(0)
    count = int(np.clip(_SHUFFLED_ANSWERS // len(fields), *_SHUFFLED_ROWS))
    own = np.resize(rows.spread(count), max(_SHUFFLED_ROWS[0], min(count, 8 * rows.frame.height)))
    donors, places = rng.permutation(own), np.arange(len(fields) + 1)[:, None]
    owners = {field.key: len(fields) for field in model.schema.fields}
    owners |= {field.key: i for i, readings in enumerate(fields.values()) for field in readings}
    picks = (np.where(places == i, donors, own) for i in range(-1, len(fields)))
    answers = answer_each(model, mixed(rows.frame, picks, owners)).reshape(len(fields) + 1, len(own), -1)
    moves = np.abs(answers[1:] - answers[0]).sum(axis=2).mean(axis=1) / (2 if model.classes else 1)
    return dict(sorted(zip(fields, moves.tolist(), strict=True), key=lambda pair: -pair[1]))


def _candidates(model: "Model", rows: Rows) -> dict[str, tuple[Field, ...]]:
    """Of very many columns, those that go most with the predictions: shuffling them all would take quadratic time."""
    fields = movable(model)
    if len(fields) <= MOST_COLUMNS:
        return fields
    chosen = some(rows.frame.height, 2000)
    frame, answers = rows.frame[chosen], rows.answers[chosen].reshape(len(chosen), -1)
    answers = answers[:, np.argsort(-answers.var(axis=0))[:3]]

    def strength(name: str) -> float:
        groups = Bins.of(column := frame[fields[name][0].key], 8)(column)
        return max(explained(groups, each) for each in answers.T)

    return {name: fields[name] for name in sorted(fields, key=strength, reverse=True)[:MOST_COLUMNS]}


def dependences(model: "Model", rows: Rows, ranked: dict[str, float]) -> list[Dependence]:
    """Partial dependence on the most important columns that hold one value a row."""
    fields = movable(model)
    names = [name for name, move in ranked.items() if move > 0 and fields[name][0].kind not in ("list", "text")]
    found = (_dependence(model, rows, fields[name]) for name in names[:_DEPENDENCES])
    return [each for each in found if len(each.values) > 1]


def _dependence(model: "Model", rows: Rows, fields: tuple[Field, ...]) -> Dependence:
    main, own = fields[0], rows.spread(_DEPENDENCE_ROWS)
    min_count = model.record.min_count
    # Distinct rows give the column its values, and no number that they give is one row's own.
    numbers = (
        pl.Series(f.key, pooled(rows.distinct[f.key].to_numpy(), min_count)) for f in fields if f.kind in _AMOUNTS
    )
    source = rows.distinct.with_columns(numbers)
    donors = _grid(source[main.key], min_count)
    source, donors = pl.concat([rows.frame, source[donors]]), rows.frame.height + np.arange(len(donors))
    if len(donors) < 2:
        return Dependence(main.name, main.kind, [], [], [], [])
    owners = {field.key: int(field.name == main.name) for field in model.schema.fields}
    picks = [np.array([np.tile(own, len(donors)), np.repeat(donors, len(own))])]
    means = answer_each(model, mixed(source, picks, owners)).reshape(len(donors), len(own), -1).mean(axis=1).T
    lines = [1] if model.task == "binary" else np.sort(np.argsort(-np.ptp(means, axis=1), kind="stable")[:CURVES])
    labels = [model.classes[i] for i in lines] if model.classes else [model.target.name]
    values = source[main.key].gather(donors).to_list()
    names = [formatting.cell(value, main.kind) for value in values]
    return Dependence(main.name, main.kind, values, names, labels, means[lines].tolist())


def _grid(column: pl.Series, min_count: int) -> np.ndarray:
    """Rows that hold the commonest categories, or numbers spread over all but the outer hundredths."""
    if column.dtype == pl.String:
        bins = Bins.of(column, _CATEGORIES, min_count)
        groups, firsts = np.unique(bins(column), return_index=True)
        return firsts[groups < bins.size - 1]
    x = column.to_numpy()
    values, firsts, counts = np.unique(x, return_index=True, return_counts=True)
    values, firsts, counts = (each[~np.isnan(values)] for each in (values, firsts, counts))
    if len(values) <= _GRID:
        return firsts if len(values) else np.zeros(1, np.intp)
    by_share = np.searchsorted(np.cumsum(counts), np.linspace(0.01, 0.99, _GRID // 2) * counts.sum())
    by_size = np.searchsorted(values, np.linspace(values[by_share[0]], values[by_share[-1]], _GRID // 2 + 2)[1:-1])
    chosen = np.union1d(by_share, by_size)
    return firsts[chosen if len(chosen) > 1 else np.linspace(0, len(values) - 1, _GRID).astype(np.intp)]
