"""How well a regression does on a report's rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from broadloom import formatting
from broadloom.plots.canvas import BLUE, GUIDE_LINE, Figure, Size, new_figure, show_as_percent
from broadloom.plots.checks import check_report, required

if TYPE_CHECKING:
    from broadloom.report.report import Report
    from broadloom.report.residuals import ResidualDiagnostics

_THIRD_OF_PAGE = Size(3.6, 2.8)
_CROWDED_POINTS = 200
"""More points overlap, and are drawn fainter."""


def predicted_actual(report: Report) -> Figure:
    """Draw actual against predicted values for a sample of the rows, with the line where a prediction is exact.

    Each point is the mean of `min_count` similar rows, so that none gives a row away.

    Args:
        report: A regression's report on labelled rows.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200.0)}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.predicted_actual(report).savefig("predicted_actual.png")
    """
    diagnostics = _diagnostics(report)
    made, axes = new_figure(_predicted_title(report), "actual", _THIRD_OF_PAGE)
    _scatter(axes, diagnostics.predicted, diagnostics.actual)
    ends = [min(diagnostics.predicted, default=0), max(diagnostics.predicted, default=0)]
    axes.plot(ends, ends, **GUIDE_LINE)
    return made


def residuals(report: Report) -> Figure:
    """Draw the residuals, actual less predicted, against the predictions, for the points of `predicted_actual`.

    Args:
        report: A regression's report on labelled rows.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200.0)}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.residuals(report).savefig("residuals.png")
    """
    diagnostics = _diagnostics(report)
    made, axes = new_figure(_predicted_title(report), "actual less predicted", _THIRD_OF_PAGE)
    _scatter(axes, diagnostics.predicted, np.subtract(diagnostics.actual, diagnostics.predicted))
    axes.axhline(0, **GUIDE_LINE)
    return made


def errors(report: Report) -> Figure:
    """Draw a histogram of actual less predicted. Its end bars hold the tails.

    Args:
        report: A regression's report on labelled rows.

    Returns:
        A Matplotlib figure.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200) % 70 + np.arange(200.0)}
        >>> report = bl.train(rows, "y", model="linear").report(rows)
        >>> bl.plots.errors(report).savefig("errors.png")
    """
    histogram = _diagnostics(report).errors
    made, axes = new_figure("actual less predicted", "fraction of rows", _THIRD_OF_PAGE)
    axes.stairs(histogram.fractions, histogram.edges, fill=True, color=BLUE)
    show_as_percent(axes.yaxis)
    return made


def _diagnostics(report: Report) -> ResidualDiagnostics:
    check_report(report)
    return required(report.regression, "a number")


def _predicted_title(report: Report) -> str:
    return f"predicted {formatting.short(report.target, 30)}"


def _scatter(axes: Axes, x: list[float], y: ArrayLike) -> None:
    opacity = 0.35 if len(x) > _CROWDED_POINTS else 0.8
    axes.plot(x, y, color=BLUE, alpha=opacity, linestyle="", marker="o", markersize=3, markeredgewidth=0)
