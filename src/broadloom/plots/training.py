"""How training went."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker

from broadloom.errors import BroadloomError, suggest
from broadloom.metrics import NAMED
from broadloom.plots.canvas import BLUE, GREY, ORANGE, Figure, canvas, legend


def history(source: Any, metric: str = "loss", *, epoch: float | None = None) -> Figure:
    """The training and validation `metric` of each epoch, with a line at the `epoch` that was kept.

    `source` is a `Model`, a `Report`, or a list with a dict for each epoch, such as
    `{"epoch": 1, "loss": 0.9, "valid_loss": 1.0}`. Without `epoch` in them, entries count from 1.
    """
    entries: Sequence[Mapping[str, Any]] = getattr(source, "history", source)
    if not isinstance(entries, Sequence) or not entries or not all(isinstance(e, Mapping) for e in entries):
        raise BroadloomError("There is no history to plot. Give a trained model, or a list with a dict for each epoch.")
    known = dict.fromkeys(name for entry in entries for name in entry if name != "epoch")
    if metric not in known and f"valid_{metric}" not in known:
        raise BroadloomError(f"The history has no {metric!r}. {suggest(metric, known)}")
    if epoch is None and hasattr(source, "record"):
        epoch = source.record.epoch or None

    made, axes = canvas("epoch", NAMED[metric].title if metric in NAMED else metric)
    shown: list[Any] = []
    epochs = np.array([entry.get("epoch", i + 1) for i, entry in enumerate(entries)], float)
    for key, name, colour in ((metric, "training", BLUE), (f"valid_{metric}", "validation", ORANGE)):
        values = np.array([entry.get(key) for entry in entries], float)
        if (seen := np.isfinite(values)).any():
            marker = "o" if seen.sum() <= 20 else ""
            shown.append((*axes.plot(epochs[seen], values[seen], color=colour, marker=marker, markersize=3), name))
    if epoch is not None:
        shown.append((axes.axvline(epoch, color=GREY, linestyle="--", linewidth=1), f"kept: epoch {epoch:g}"))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    if shown:
        legend(axes, shown)
    return made
