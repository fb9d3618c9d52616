"""How well a classifier does on a report's rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from broadloom import formatting
from broadloom.plots.canvas import (
    BLUE,
    COLOURS,
    FONT_SIZE,
    GUIDE_LINE,
    HALF_PAGE,
    INK,
    Figure,
    LegendEntry,
    Size,
    add_legend,
    new_figure,
    plain_text,
    show_as_percent,
)
from broadloom.plots.checks import check_report, required

if TYPE_CHECKING:
    from broadloom.report.class_diagnostics import ClassDiagnostics
    from broadloom.report.report import Report

SMALL_MATRIX_CLASSES = 7
"""A confusion matrix of more classes takes the page's whole width."""
_LARGE_MATRIX = Size(7.5, 6.5)
_LEVEL_LETTERS_AN_INCH = 9
"""The names under a confusion matrix are slanted if they need more."""
_SHADE_POWER = 0.6
"""Darkens small fractions, so that mistakes show."""
_MARGIN = 0.02
"""Around the unit square, so that a line along its side shows."""
_LOGARITHMIC_RATIO = 10
"""Rates that span this factor are drawn on logarithmic axes."""


def confusion(report: Report) -> Figure:
    """Draw the confusion matrix: the rows by actual and predicted class, shaded by their fraction of the actual class.

    Args:
        report: A classifier's report on labelled rows.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200) > 130}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.confusion(report).savefig("confusion.png")
    """
    diagnostics = _diagnostics(report)
    matrix = np.array(diagnostics.confusion)
    fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    n_classes = len(matrix)
    is_small = n_classes <= SMALL_MATRIX_CLASSES
    size = HALF_PAGE if is_small else _LARGE_MATRIX

    made, axes = new_figure("predicted", "actual", size)
    positions = np.arange(n_classes)
    axes.pcolormesh(positions, positions, fractions**_SHADE_POWER, cmap="Blues", vmin=0, vmax=1.1)
    axes.invert_yaxis()
    names = [plain_text(label, 16) for label in diagnostics.labels]
    axes.set_yticks(positions, names)
    if n_classes * max(map(len, names)) > _LEVEL_LETTERS_AN_INCH * size.width:
        axes.set_xticks(positions, names, rotation=40, ha="right")
    else:
        axes.set_xticks(positions, names)

    font_size = FONT_SIZE if n_classes <= 4 else FONT_SIZE - 2
    for (row, column), weight in np.ndenumerate(matrix):
        if weight or is_small:
            text = f"{weight:,.0f}" if weight.is_integer() else formatting.figure(weight)
            colour = "white" if fractions[row, column] > 0.5 else INK
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=font_size, in_layout=False)
    return made


def roc(report: Report) -> Figure:
    """Draw the ROC curve, with its AUC.

    Of two classes it shows the positive one, unless the other is rare. Of more, it sets each of up to six against the
    rest.

    Args:
        report: A classifier's report on labelled rows.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200) > 130}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.roc(report).savefig("roc.png")
    """
    curves = _diagnostics(report).curves
    made, axes = new_figure("false positive rate", "recall (true positive rate)")
    entries = []
    for curve, colour in zip(curves, COLOURS, strict=False):
        (line,) = axes.plot(curve.false_positive_rate, curve.recall, color=colour)
        entries.append(LegendEntry(line, f"{formatting.short(curve.label, 16)} (AUC {curve.auc:.3f})"))
    (diagonal,) = axes.plot([0, 1], [0, 1], **GUIDE_LINE)
    add_legend(axes, [*entries, LegendEntry(diagonal, "guessing")], "lower right")
    _show_rates(axes, 0, 1)
    return made


def precision_recall(report: Report) -> Figure:
    """Draw precision against recall, with the average precision (AP), for the classes that `roc` shows.

    Args:
        report: A classifier's report on labelled rows.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200) > 130}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.precision_recall(report).savefig("precision_recall.png")
    """
    curves = _diagnostics(report).curves
    made, axes = new_figure("recall", "precision")
    _show_rates(axes, 0, 1)
    if not curves:
        return made
    entries = []
    for curve, colour in zip(curves, COLOURS, strict=False):
        (line,) = axes.plot(curve.recall, curve.precision, color=colour)
        entries.append(LegendEntry(line, f"{formatting.short(curve.label, 16)} (AP {curve.average_precision:.3f})"))
    first, *others = curves
    if not others:
        entries.append(LegendEntry(axes.axhline(first.base_rate, **GUIDE_LINE), "guessing"))
    add_legend(axes, entries, "lower left" if first.average_precision > 0.5 else "best")
    return made


def calibration(report: Report) -> Figure:
    """Draw how often a class was right, against the probability that the model gave it.

    Where a class is rare, the axes fit the points, and are logarithmic if those span a factor of ten.

    Args:
        report: A classifier's report on labelled rows.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200) > 130}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.calibration(report).savefig("calibration.png")
    """
    diagnostics = _diagnostics(report)
    if diagnostics.focus_class is None:
        made, axes = new_figure("probability of the predicted class", "how often it was right")
    else:
        name = formatting.short(diagnostics.focus_class, 24)
        made, axes = new_figure(f"predicted probability of {name}", "how often it was")

    points = np.array(diagnostics.calibration)  # (bins, 2)
    ends = _fit_axes(axes, points.min(), points.max()) if diagnostics.rare_class else _show_rates(axes, 0, 1)
    (diagonal,) = axes.plot(ends, ends, **GUIDE_LINE)
    (line,) = axes.plot(*points.T, color=BLUE, marker="o", markersize=4)
    add_legend(axes, [LegendEntry(line, "this model"), LegendEntry(diagonal, "perfect")], "upper left")
    return made


def _diagnostics(report: Report) -> ClassDiagnostics:
    check_report(report)
    return required(report.classification, "classes")


def _show_rates(axes: Axes, low: float, high: float) -> tuple[float, float]:
    """Give both axes this range, in percent, and return it."""
    margin = _MARGIN * (high - low)
    limits = (low - margin, high + margin)
    axes.set(xlim=limits, ylim=limits)
    show_as_percent(axes.xaxis)
    show_as_percent(axes.yaxis)
    return low, high


def _fit_axes(axes: Axes, least: float, greatest: float) -> tuple[float, float]:
    """Give both axes a range that holds these rates with room to spare, and return it."""
    if least == 0 or greatest < _LOGARITHMIC_RATIO * least:
        room = (greatest - least) / 10 or _MARGIN
        return _show_rates(axes, max(0, least - room), min(1, greatest + room))
    limits = (least / 1.5, min(greatest * 1.5, 1.2))
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits)
    ticks_a_decade = (1.0, 3.0) if greatest < 1000 * least else (1.0,)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.LogLocator(subs=ticks_a_decade))
        axis.set_minor_locator(ticker.NullLocator())
        show_as_percent(axis)
    return limits
