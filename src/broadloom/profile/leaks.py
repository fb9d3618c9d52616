"""Columns that give the target away: copies, recodings, and the terms of a formula for it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.profile.bins import Bins, explained, ranks, some
from broadloom.tables import LABEL, Schema

_ROWS, _LEAST_ROWS = 2048, 20
_ALONE, _TOGETHER = 0.995, 0.9999
"""The share of a number's variance that one column, or a formula of several, must explain."""
_ERRORS_LEFT = 0.05
"""The share of the commonest class's errors that one column may leave."""
_CANDIDATES, _TERMS = 100, 6


def leaks(schema: Schema, frame: pl.DataFrame) -> list[tuple[list[str], str]]:
    """The columns of each leak, with a sentence about it. `frame` holds typed, labelled rows."""
    assert schema.target is not None
    target, regression = schema.target.name, schema.target.task == "regression"
    labels = frame[LABEL].to_numpy()
    rows = some(len(labels), _ROWS) if regression else _balanced(labels.astype(np.intp))
    frame, labels = frame[rows], labels[rows].clip(-1e100, 1e100)
    if len(labels) < _LEAST_ROWS or labels.min() == labels.max():
        return []
    order = ranks(frame[LABEL])
    test = _gives_number if regression else _gives_class
    alone = [
        name
        for name, fields in schema.fields_by_column.items()
        if any(test(_whole(frame[field.key]), labels, order) for field in fields if field.kind != "text")
    ]
    found = [([name], f"{name!r} alone gives {target!r} almost exactly") for name in alone]
    if regression:
        numbers = {f.name: frame[f.key].to_numpy() for f in schema.fields if f.kind in ("number", "date")}
        numbers = {name: values.clip(-1e100, 1e100) for name, values in numbers.items() if name not in alone}
        found += _sum(numbers, labels, target) or _product(numbers, labels, target)
    return found


def _balanced(classes: np.ndarray) -> np.ndarray:
    """Rows of each class in about equal numbers, so that a rare class shows its leaks too."""
    counts = np.bincount(classes)
    share = max(4, _ROWS // np.count_nonzero(counts)) / np.maximum(counts, 1)
    return np.flatnonzero(np.random.default_rng(0).random(len(classes)) < share[classes])


def _whole(column: pl.Series) -> pl.Series:
    return column.list.join("\x1f") if column.dtype == pl.List else column


def _groups(column: pl.Series, codes: np.ndarray) -> np.ndarray:
    count = max(64, len(codes) // 16) if len(codes) > 256 else len(codes) // 4
    return codes if column.dtype == pl.String or codes.max() <= count else Bins.of(column, count)(column)


def _gives_number(column: pl.Series, labels: np.ndarray, order: np.ndarray) -> bool:
    codes = ranks(column)
    # A few huge values can hold nearly all the variance, so the labels' order must be explained as well.
    if column.dtype != pl.String and (given := codes > 0).sum() >= max(_LEAST_ROWS, len(codes) / 2):
        pairs = (codes[given], order[given]), (column.to_numpy()[given].clip(-1e100, 1e100), labels[given])
        if (by_order := _squared_correlation(*pairs[0])) >= _ALONE:
            return True
        if by_order >= 0.9 and _squared_correlation(*pairs[1]) >= _ALONE:
            return True
    groups = _groups(column, codes)
    return explained(groups, labels) >= _ALONE and explained(groups, order) >= 0.9


def _squared_correlation(x: np.ndarray, y: np.ndarray) -> float:
    x, y = x - x.mean(), y - y.mean()
    spread = np.sqrt((x * x).sum()) * np.sqrt((y * y).sum())
    return float(((x * y).sum() / spread) ** 2) if spread > 0 else 0.0


def _gives_class(column: pl.Series, labels: np.ndarray, classes: np.ndarray) -> bool:
    usual_errors, codes = len(classes) - np.bincount(classes).max(), ranks(column)
    if usual_errors < _LEAST_ROWS // 2:
        return False
    width = classes.max() + 1
    if column.dtype != pl.String:
        along = np.sort(codes * width + classes)
        changes = np.flatnonzero(np.diff(along % width))
        if len(changes) == width - 2 and (along[changes] // width < along[changes + 1] // width).all():
            return True  # each class has a range of its own
    # A row is right if its class leads in its group without it.
    cells, counts = np.unique(_groups(column, codes) * width + classes, return_counts=True)
    totals = np.bincount(cells // width, counts)[cells // width]
    errors = len(classes) - counts[2 * counts - 1 > totals].sum()
    return bool(errors == 0 or errors + 3 <= _ERRORS_LEFT * usual_errors)


def _sum(numbers: dict[str, np.ndarray], labels: np.ndarray, target: str) -> list[tuple[list[str], str]]:
    if not (terms := _terms(numbers, labels)):
        return []
    parts = [f"{'-' if w < 0 else '+'} {'' if f'{abs(w):.3g}' == '1' else f'{abs(w):.3g} * '}{n!r}" for n, w in terms]
    formula = " ".join(parts).removeprefix("+ ")
    rest = labels - sum(weight * numbers[name] for name, weight in terms)
    constant = "" if abs(np.nanmedian(rest)) < 0.01 * labels.std() else " plus a constant"
    return [([name for name, _ in terms], f"{formula}{constant} gives {target!r} almost exactly")]


def _product(numbers: dict[str, np.ndarray], labels: np.ndarray, target: str) -> list[tuple[list[str], str]]:
    def logarithm(values: np.ndarray) -> np.ndarray:
        return np.log(np.where(values > 0, values, np.nan))

    names = [name for name, _ in _terms({name: logarithm(x) for name, x in numbers.items()}, logarithm(labels))]
    factors = formatting.listed([repr(name) for name in names], _TERMS)
    return [(names, f"A product or ratio of {factors} gives {target!r} almost exactly")] if names else []


def _terms(numbers: dict[str, np.ndarray], labels: np.ndarray) -> list[tuple[str, float]]:
    """The few columns, with their factors, of which the labels are a linear function; none if there are none."""
    if (known := ~np.isnan(labels)).sum() < _LEAST_ROWS:
        return []
    # The fullest columns come first, and others join while most rows stay complete.
    names, complete = [], known
    for name in sorted(numbers, key=lambda name: np.isnan(numbers[name]).sum()):
        if (both := complete & ~np.isnan(numbers[name])).sum() >= max(_LEAST_ROWS, known.sum() / 2):
            names.append(name)
            complete = both
    table = np.array([values[complete] for values in (*(numbers[name] for name in names), labels)])
    table -= table.mean(axis=1, keepdims=True)
    spread = np.sqrt((table**2).sum(axis=1))
    table /= np.where(spread > 0, spread, 1)[:, None]
    kept = np.argsort(-np.abs(table[:-1] @ table[-1]), kind="stable")[: min(_CANDIDATES, complete.sum() // 4)]
    gram, cross = table[kept] @ table[kept].T, table[kept] @ table[-1]

    def solve(chosen: list[int]) -> np.ndarray:
        return np.linalg.solve(gram[np.ix_(chosen, chosen)] + 1e-11 * np.eye(len(chosen)), cross[chosen])

    def exact(chosen: list[int]) -> bool:
        return bool(solve(chosen) @ cross[chosen] >= _TOGETHER)

    chosen = list(range(len(kept)))
    if not exact(chosen):
        return []
    for weakest in np.argsort(np.abs(solve(chosen)), kind="stable"):
        if exact(fewer := [i for i in chosen if i != weakest]):
            chosen = fewer
    if len(chosen) > _TERMS:
        return []
    factors = solve(chosen) * spread[-1] / spread[kept[chosen]]
    terms = {names[kept[i]]: float(factor) for i, factor in zip(chosen, factors, strict=True)}
    return [(name, terms[name]) for name in numbers if name in terms]


def leak_remedy(columns: Sequence[str]) -> str:
    subject, them = ("it is", "it") if len(columns) == 1 else ("they are", "them")
    return f"If {subject} not known at the time of a prediction, the scores mislead: leave {them} out with `ignore`."
