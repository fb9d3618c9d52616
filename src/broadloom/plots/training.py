"""How training went."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import ticker

from broadloom.errors import BroadloomError, suggest
from broadloom.metrics import NAMED
from broadloom.plots.canvas import BLUE, GUIDE_LINE, ORANGE, Figure, LegendEntry, add_legend, new_figure

if TYPE_CHECKING:
    from broadloom.model import Model
    from broadloom.report.report import Report

History = Sequence[Mapping[str, float | None]]

_MOST_MARKERS = 20
"""More would run together."""


def history(source: Model | Report | History, metric: str = "loss", *, epoch: float | None = None) -> Figure:
    """Draw the learning curves: a metric on the training and the validation rows, by epoch.

    Args:
        source: A model, a report, or a list with a dict for each epoch, such as
            `{"epoch": 1, "loss": 0.9, "valid_loss": 1.0}`. Without "epoch", the entries count from 1.
        metric: The key of the training curve. That of the validation curve has "valid_" before it.
        epoch: Where to draw a line for the weights that were kept. A model or a report knows its own.

    Returns:
        A Matplotlib figure.

    Example:
        >>> epochs = [{"loss": 0.9, "valid_loss": 1.0}, {"loss": 0.5, "valid_loss": 0.7}]
        >>> bl.plots.history(epochs).savefig("loss.png")
    """
    entries = _entries(source, metric)
    if epoch is None and hasattr(source, "record"):
        epoch = source.record.epoch or None

    made, axes = new_figure("epoch", NAMED[metric].title if metric in NAMED else metric)
    epochs = np.array([entry.get("epoch", number) for number, entry in enumerate(entries, 1)], float)
    legend = []
    for key, name, colour in ((metric, "training", BLUE), (f"valid_{metric}", "validation", ORANGE)):
        values = np.array([entry.get(key) for entry in entries], float)
        is_known = np.isfinite(values)
        if is_known.any():
            marker = "o" if is_known.sum() <= _MOST_MARKERS else ""
            (line,) = axes.plot(epochs[is_known], values[is_known], color=colour, marker=marker, markersize=3)
            legend.append(LegendEntry(line, name))
    if epoch is not None:
        legend.append(LegendEntry(axes.axvline(epoch, **GUIDE_LINE), f"kept: epoch {epoch:g}"))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    if legend:
        add_legend(axes, legend)
    return made


def _entries(source: object, metric: str) -> History:
    """The source's history, which must have the metric."""
    entries = getattr(source, "history", source)
    if not isinstance(entries, Sequence) or not entries or not all(isinstance(each, Mapping) for each in entries):
        raise BroadloomError("There is no history to plot. Give a trained model, or a list with a dict for each epoch.")
    known = dict.fromkeys(name for entry in entries for name in entry if name != "epoch")
    if metric not in known and f"valid_{metric}" not in known:
        raise BroadloomError(f"The history has no {metric!r}. {suggest(metric, known)}")
    return entries
