"""The columns, and what each does to the predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from broadloom import formatting
from broadloom.errors import BroadloomError, suggest
from broadloom.plots.canvas import BLUE, COLOURS, INK, SIZE, Figure, as_percent, canvas, legend, text
from broadloom.plots.evaluation import checked

if TYPE_CHECKING:
    from broadloom.report.report import Report


def importance(report: Report, most: int = 15) -> Figure:
    """How far a prediction moves, on average, when a column takes another row's value."""
    names, moves = zip(*list(checked(report).importance.items())[: max(1, most)], strict=True)
    unit = "points of probability" if report.classes else formatting.short(report.target, 18)
    made, axes = canvas(f"mean change ({unit})", height=0.6 + 0.2 * max(3, len(names)))
    sizes = np.array(moves) * (100 if report.classes else 1)
    labels = [f"{size:.1f}" if report.classes else formatting.beside(size, sizes[0], False) for size in sizes]
    axes.bar_label(
        axes.barh(range(len(names)), sizes, 0.7, color=BLUE), labels, padding=3, fontsize=SIZE - 1, color=INK
    )
    axes.set(xlim=(0, 1.25 * sizes[0] or 1), xticks=[])
    axes.spines.bottom.set_visible(False)
    _list(axes, list(names))
    return made


def dependence(report: Report, column: str | None = None) -> Figure:
    """The mean prediction when all rows are given each value of an important column; by default, the first."""
    known = {each.column: each for each in checked(report).dependence}
    if (found := known.get(next(iter(known), "") if column is None else column)) is None:
        advice = suggest(column, known) if known else "No column moves its predictions."
        raise BroadloomError(f"The report has partial dependence for its most important columns only. {advice}")
    outcome = f"probability of {formatting.short(found.labels[0], 16)}" if report.task == "binary" else "probability"
    outcome = outcome if report.classes else "prediction"
    listed = found.kind == "category"
    made, axes = canvas(*((outcome, "") if listed else (found.column, outcome)), 2.4, 3.6)
    order = np.argsort(found.means[0])[::-1] if listed else np.arange(len(found.values))
    shown = []
    for label, means, colour in zip(found.labels, np.array(found.means)[:, order], COLOURS, strict=False):
        points = (means, range(len(means))) if listed else (found.values, means)
        line = axes.plot(*points, color=colour, marker="o", markersize=5 if listed else 3, ls="" if listed else "-")
        shown.append((*line, formatting.short(label, 14)))
    if listed:
        _list(axes, [found.names[i] for i in order])
        axes.grid(axis="y", color="#e6e9ed")
        axes.locator_params("x", nbins=4)
    elif found.kind == "date":
        _date_ticks(axes, found.values[0], found.values[-1])
    elif len(found.values) <= 6 and all(value.is_integer() for value in found.values):
        axes.set_xticks(found.values)
    if report.classes:
        as_percent(axes.xaxis if listed else axes.yaxis)
    if len(shown) > 1:
        legend(axes, shown, above=True)
    return made


def distribution(report: Report, column: str | None = None) -> Figure:
    """A column's histogram or commonest values; by default, the target's."""
    known = {each.name: each for each in checked(report).columns}
    if (found := known.get(report.target if column is None else column)) is None:
        raise BroadloomError(f"The report has no column {column or report.target!r}. {suggest(column, known)}")
    if found.edges:
        made, axes = canvas(found.name, "share of rows")
        axes.stairs(found.shares, found.edges, fill=True, color=BLUE)
        if found.kind == "date":
            _date_ticks(axes, found.edges[0], found.edges[-1])
    else:
        made, axes = canvas("share of rows", found.name)
        axes.barh(range(len(found.values)), found.shares, 0.7, color=BLUE)
        _list(axes, found.values)
    as_percent(axes.yaxis if found.edges else axes.xaxis)
    return made


def _list(axes: Axes, names: list[str]) -> None:
    """Names down the side, the first at the top."""
    axes.set_yticks(range(len(names)), [text(name, 20) for name in names])
    axes.set_ylim(max(1, len(names)) - 0.4, -0.6)
    axes.tick_params("y", length=0)


def _date_ticks(axes: Axes, first: float, last: float) -> None:
    places = np.linspace(first, last, 3).round()
    axes.set_xticks(
        places, [formatting.cell(place, "date")[: 10 if last - first > 3 * 86_400 else 16] for place in places]
    )
