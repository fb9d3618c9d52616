"""What `train` and `tune` say about the model that they saved."""

import sys
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom import formatting

if TYPE_CHECKING:
    from broadloom.model import Model

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 40
"""With its title and its two figures, a curve then fits in 80 columns."""
_CURVE_TITLES = {"loss": "Training loss", "valid_loss": "Validation loss"}
"""By the key of the history."""
_MOST_LINE_CHARACTERS = 300
"""A wide table may have thousands of columns to list."""


def print_summary(model: "Model", saved: str, seconds: float, *, verbose: bool) -> None:
    """Print the validation scores to standard output, since they are the result, and the rest to standard error.

    Args:
        model: The trained model.
        saved: The files that were written, in words.
        seconds: How long the command took.
        verbose: Whether to add the model's own choices and its loss curves.
    """
    lines = _overview(model, seconds)
    if verbose:
        lines += _details(model)
    print(formatting.printable("\n".join(lines)), file=sys.stderr)
    if model.validation:
        print(formatting.printable(f"Validation of {model.validation}"), flush=True)
        if model.record.refitted:
            print("The saved model has learnt from those rows too.", file=sys.stderr)
    print(f"Saved {saved}.", file=sys.stderr)


def _overview(model: "Model", seconds: float) -> list[str]:
    """What was trained on what, and which columns were left out."""
    rows = formatting.count(model.record.rows, "row")
    columns = formatting.count(len(model.schema.fields_by_column), "column")
    lines = [
        f"Trained the {model.record.model} model to predict {model.target.name} ({model.task}) "
        f"from {columns} and {rows}, in {seconds:.1f} s."
    ]
    left_out = [f"{name} ({reason})" for name, reason in model.schema.left_out.items()]
    if left_out:
        lines.append(f"Left out: {_listed(left_out)}.")
    return lines


def _details(model: "Model") -> list[str]:
    record = model.record
    lines = []
    if record.history:
        lines.append(f"Kept the weights of epoch {record.epoch:g} of {record.history[-1]['epoch']:g}.")
    lines += [f"{name.capitalize()}: {_listed(choice)}." for name, choice in record.choices.items() if choice]
    return lines + _loss_curves(model.history)


def _listed(value: Any) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return textwrap.shorten(text, _MOST_LINE_CHARACTERS, placeholder=" ...")


def _loss_curves(history: Sequence[dict[str, Any]]) -> list[str]:
    """A line of bars for the training loss and one for the validation loss, each between its first and last value."""
    if len(history) < 2:
        return []
    shown = np.linspace(0, len(history) - 1, min(len(history), _MOST_BARS)).round().astype(int)
    curves = {}
    for key, title in _CURVE_TITLES.items():
        losses = np.array([history[index].get(key) for index in shown], float)  # a missing loss becomes NaN
        if np.isfinite(losses).all():
            curves[title] = losses
    if not curves:
        return []

    bars = _bars_on_one_scale(np.stack(list(curves.values())))
    width = max(len(formatting.figure(losses[0])) for losses in curves.values())
    return [
        f"{title:16}{formatting.figure(losses[0]):>{width}} {line} {formatting.figure(losses[-1])}"
        for (title, losses), line in zip(curves.items(), bars, strict=True)
    ]


def _bars_on_one_scale(losses: np.ndarray) -> list[str]:
    """A line of bars for each row of (curves, epochs). On a linear scale, the first epoch would flatten all others."""
    values = np.log(losses) if losses.min() > 0 else losses
    fractions = (values - values.min()) / (np.ptp(values) or 1)
    heights = (fractions * (len(_BARS) - 1)).round().astype(int)
    return ["".join(_BARS[height] for height in curve) for curve in heights]
