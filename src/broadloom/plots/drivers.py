"""The columns, and what each does to the predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D

from broadloom import formatting
from broadloom.errors import BroadloomError, suggest
from broadloom.plots.canvas import (
    BLUE,
    COLOURS,
    HALF_PAGE,
    INK,
    PALE_GREY,
    SMALL_FONT_SIZE,
    Figure,
    LegendEntry,
    Size,
    add_legend,
    new_figure,
    plain_text,
    show_as_percent,
)
from broadloom.plots.checks import check_report

if TYPE_CHECKING:
    from broadloom.explain.partial_dependence import Dependence
    from broadloom.report.report import Report

IMPORTANCE_BARS = 15
"""As many as fit beside the table of wide weights."""
_BAR_INCHES = 0.2
"""The room for a bar and its gap: one line of text."""
_BAR_THICKNESS = 0.7
"""As a fraction of that room."""
_DEPENDENCE_SIZE = Size(3.6, 2.4)
"""Three fit across the page."""
_MOST_OWN_TICKS = 6
"""So few whole numbers each get a tick."""
_SECONDS_FOR_DATES = 3 * 86_400
"""Over a longer span, ticks leave out the time of day."""


def importance(report: Report, most: int = IMPORTANCE_BARS) -> Figure:
    """Draw each column's importance: how far a prediction moves, on average, when it takes another row's value.

    Args:
        report: From `Model.report`.
        most: How many columns to show, from the most important.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200.0)}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.importance(report).savefig("importance.png")
    """
    check_report(report)
    names = list(report.importance)[: max(1, most)]
    values = [report.importance[name] for name in names]
    largest = max(values)
    size = Size(HALF_PAGE.width, height=0.6 + _BAR_INCHES * max(3, len(names)))

    made, axes = new_figure(f"mean change ({report.presentation.change_unit})", size=size)
    bars = axes.barh(range(len(names)), values, _BAR_THICKNESS, color=BLUE)
    labels = [report.presentation.format_importance(value, largest) for value in values]
    axes.bar_label(bars, labels, padding=3, fontsize=SMALL_FONT_SIZE, color=INK)
    axes.set(xlim=(0, 1.25 * largest or 1), xticks=[])  # with room for the longest bar's label
    axes.spines.bottom.set_visible(False)
    _name_rows(axes, names)
    return made


def dependence(report: Report, column: str | None = None) -> Figure:
    """Draw partial dependence: the mean prediction when all rows are given each value of one column.

    Args:
        report: From `Model.report`.
        column: One of the six most important, other than lists and texts. By default, the first.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200.0)}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.dependence(report, "x").savefig("dependence.png")
    """
    check_report(report)
    found = _find_dependence(report, column)
    output_title = report.presentation.output_title(found.labels)
    output_axis: Axis
    if found.kind == "category":
        made, axes = new_figure(output_title, "", _DEPENDENCE_SIZE)
        lines = _draw_categories(axes, found)
        output_axis = axes.xaxis
    else:
        made, axes = new_figure(found.column, output_title, _DEPENDENCE_SIZE)
        lines = _draw_amounts(axes, found)
        output_axis = axes.yaxis
    if report.presentation.outputs_are_fractions:
        show_as_percent(output_axis)
    if len(lines) > 1:
        names = [formatting.short(label, 14) for label in found.labels]
        add_legend(axes, list(map(LegendEntry, lines, names)), "above")
    return made


def distribution(report: Report, column: str | None = None) -> Figure:
    """Draw a column's histogram, or its commonest values.

    Args:
        report: From `Model.report`.
        column: One that the model uses. By default, the target.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200.0)}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.distribution(report, "x").savefig("distribution.png")
    """
    check_report(report)
    name = report.target if column is None else column
    known = {each.name: each for each in report.columns}
    if name not in known:
        raise BroadloomError(f"The report has no column {name!r}. {suggest(column, known)}")
    found = known[name]
    if found.edges:
        made, axes = new_figure(name, "fraction of rows")
        axes.stairs(found.fractions, found.edges, fill=True, color=BLUE)
        show_as_percent(axes.yaxis)
        if found.kind == "date":
            _set_date_ticks(axes, found.edges[0], found.edges[-1])
    else:
        made, axes = new_figure("fraction of rows", name)
        axes.barh(range(len(found.values)), found.fractions, _BAR_THICKNESS, color=BLUE)
        show_as_percent(axes.xaxis)
        _name_rows(axes, found.values)
    return made


def _find_dependence(report: Report, column: str | None) -> Dependence:
    for each in report.dependence:
        if column is None or each.column == column:
            return each
    known = [each.column for each in report.dependence]
    advice = suggest(column, known) if known else "No column moves its predictions."
    raise BroadloomError(f"The report has partial dependence for its most important columns only. {advice}")


def _draw_categories(axes: Axes, found: Dependence) -> list[Line2D]:
    """A row of dots for each category, in falling order of the first output."""
    means = np.array(found.means)  # (outputs, categories)
    order = np.argsort(means[0])[::-1]
    lines = []
    for of_output, colour in zip(means, COLOURS, strict=False):
        lines += axes.plot(of_output[order], range(len(order)), color=colour, marker="o", markersize=5, linestyle="")
    _name_rows(axes, [found.names[index] for index in order])
    axes.grid(axis="y", color=PALE_GREY)
    axes.locator_params("x", nbins=4)
    return lines


def _draw_amounts(axes: Axes, found: Dependence) -> list[Line2D]:
    """A line for each output, over numbers or dates."""
    lines = []
    for of_output, colour in zip(found.means, COLOURS, strict=False):
        lines += axes.plot(found.values, of_output, color=colour, marker="o", markersize=3)
    if found.kind == "date":
        _set_date_ticks(axes, found.values[0], found.values[-1])
    elif len(found.values) <= _MOST_OWN_TICKS and all(value.is_integer() for value in found.values):
        axes.set_xticks(found.values)
    return lines


def _name_rows(axes: Axes, names: list[str]) -> None:
    """Names down the side, the first at the top."""
    axes.set_yticks(range(len(names)), [plain_text(name, 20) for name in names])
    axes.set_ylim(max(1, len(names)) - 0.4, -0.6)
    axes.tick_params("y", length=0)


def _set_date_ticks(axes: Axes, first: float, last: float) -> None:
    """Dates are seconds since 1970."""
    ticks = np.linspace(first, last, 3).round()
    letters = len("2024-01-31") if last - first > _SECONDS_FOR_DATES else len("2024-01-31 12:00")
    axes.set_xticks(ticks, [formatting.cell(tick, "date")[:letters] for tick in ticks])
