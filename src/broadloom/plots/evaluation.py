"""How well a model does on a report's rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from broadloom import formatting
from broadloom.errors import BroadloomError
from broadloom.plots.canvas import BLUE, COLOURS, GREY, INK, SIZE, Figure, as_percent, canvas, legend, text

if TYPE_CHECKING:
    from broadloom.report.curves import Classification, Regression
    from broadloom.report.report import Report

_Part = TypeVar("_Part")
_GUIDE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
_DOTS: dict[str, Any] = {"color": BLUE, "linestyle": "", "marker": "o", "markersize": 3, "markeredgewidth": 0}
_UNIT, _SMALL = (-0.02, 1.02), (2.8, 3.6)


def checked(report: Any) -> Report:
    if not hasattr(report, "findings"):
        raise BroadloomError(f"This figure is drawn from a report, not from {report!r:.60}. Give model.report(data).")
    return report


def _part(part: _Part | None, target: str) -> _Part:
    if part is None:
        raise BroadloomError(f"This figure needs a report on labelled rows, from a model that predicts {target}.")
    return part


def _classes(report: Report) -> Classification:
    return _part(checked(report).classification, "classes")


def _numbers(report: Report) -> Regression:
    return _part(checked(report).regression, "a number")


def confusion(report: Report) -> Figure:
    """Rows by actual and predicted class, shaded by their share of the actual class."""
    part = _classes(report)
    matrix, count = np.array(part.confusion), len(part.labels)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)
    made, axes = canvas("predicted", "actual", *((2.9, 4.2) if count <= 7 else (6.5, 7.5)))
    axes.pcolormesh(np.arange(count), np.arange(count), shares**0.6, cmap="Blues", vmin=0, vmax=1.1)
    axes.invert_yaxis()
    names = [text(label, 16) for label in part.labels]
    slanted: Any = {"rotation": 40, "ha": "right"} if count * max(map(len, names)) > (36 if count <= 7 else 70) else {}
    axes.set_xticks(range(count), names, **slanted)
    axes.set_yticks(range(count), names)
    for (row, column), amount in np.ndenumerate(matrix):
        if amount or count <= 7:
            label = f"{amount:,.0f}" if amount.is_integer() else formatting.figure(amount)
            colour = "white" if shares[row, column] > 0.5 else INK
            size = SIZE if count <= 4 else SIZE - 2
            axes.text(column, row, label, ha="center", va="center", color=colour, fontsize=size, in_layout=False)
    return made


def roc(report: Report) -> Figure:
    """The ROC curve of the positive class, or of each of the commonest classes against the rest."""
    made, axes = canvas("false positive rate", "recall (true positive rate)")
    shown = [
        (*axes.plot(curve.false_positive_rate, curve.recall, color=colour), _named(curve.label, "AUC", curve.auc))
        for curve, colour in zip(_classes(report).curves, COLOURS, strict=False)
    ]
    legend(axes, [*shown, (*axes.plot([0, 1], [0, 1], **_GUIDE), "guessing")], "lower right")
    return _unit_square(made)


def precision_recall(report: Report) -> Figure:
    """Precision against recall, with each class's average precision."""
    made, axes = canvas("recall", "precision")
    curves = _classes(report).curves
    shown = [
        (*axes.plot(curve.recall, curve.precision, color=colour), _named(curve.label, "AP", curve.average_precision))
        for curve, colour in zip(curves, COLOURS, strict=False)
    ]
    if len(curves) == 1:
        shown.append((axes.axhline(curves[0].share, **_GUIDE), "guessing"))
    if shown:
        legend(axes, shown, "lower left" if curves[0].average_precision > 0.5 else "best")
    return _unit_square(made)


def calibration(report: Report) -> Figure:
    """How often a class was right, against the probability that the model gave it."""
    points = np.array(_classes(report).calibration)
    if report.task == "binary":
        made, axes = canvas(f"predicted probability of {formatting.short(report.classes[1], 24)}", "how often it was")
    else:
        made, axes = canvas("probability of the predicted class", "how often it was right")
    guide = axes.plot([0, 1], [0, 1], **_GUIDE)
    own = axes.plot(*points.T, color=BLUE, marker="o", markersize=4)
    legend(axes, [(*own, "this model"), (*guide, "perfect")], "upper left")
    return _unit_square(made)


def predicted_actual(report: Report) -> Figure:
    """A sample of the rows, with the line where a prediction is exact."""
    part = _numbers(report)
    made, axes = canvas(f"predicted {formatting.short(report.target, 30)}", "actual", *_SMALL)
    axes.plot(part.predicted, part.actual, alpha=_opacity(part), **_DOTS)
    axes.plot(*[[min(part.predicted, default=0), max(part.predicted, default=0)]] * 2, **_GUIDE)
    return made


def residuals(report: Report) -> Figure:
    """Actual less predicted, against the prediction, for a sample of the rows."""
    part = _numbers(report)
    made, axes = canvas(f"predicted {formatting.short(report.target, 30)}", "actual less predicted", *_SMALL)
    axes.plot(part.predicted, np.subtract(part.actual, part.predicted), alpha=_opacity(part), **_DOTS)
    axes.axhline(0, **_GUIDE)
    return made


def errors(report: Report) -> Figure:
    """A histogram of actual less predicted. Its end bars hold the tails."""
    edges, shares = _numbers(report).errors
    made, axes = canvas("actual less predicted", "share of rows", *_SMALL)
    axes.stairs(shares, edges, fill=True, color=BLUE)
    as_percent(axes.yaxis)
    return made


def _named(label: Any, measure: str, value: float) -> str:
    return f"{formatting.short(label, 16)} ({measure} {value:.3f})"


def _opacity(part: Regression) -> float:
    return 0.35 if len(part.actual) > 200 else 0.8


def _unit_square(made: Figure) -> Figure:
    (axes,) = made.axes
    axes.set(xlim=_UNIT, ylim=_UNIT)
    as_percent(axes.xaxis, axes.yaxis)
    return made
