"""Results as text for a terminal."""

import shutil
import sys
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom.formatting import figure, harmless

if TYPE_CHECKING:
    from broadloom.model import Model

_BLOCKS, _CURVE_WIDTH = "▁▂▃▄▅▆▇█", 40


def inspection(found: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    figures = (Column(name, justify="right") for name in ("blanks", "distinct"))
    table = Table(Column("column", overflow="fold"), "meaning", *figures, "examples", "why", box=None, pad_edge=False)
    for column in found["columns"]:
        counts = ("" if column[name] is None else f"{column[name]:,}" for name in ("blanks", "distinct"))
        examples = textwrap.shorten(", ".join(str(value)[:30] for value in column["examples"]), 40, placeholder=" ...")
        table.add_row(
            *(Text(harmless(cell)) for cell in (column["name"], column["kind"], *counts, examples, column["reason"]))
        )
    print(f"{'A sample of ' if found['sampled'] else ''}{found['rows']:,} rows, {len(found['columns']):,} columns")
    Console(width=shutil.get_terminal_size((200, 24)).columns).print(table)


def training(model: "Model", path: str, seconds: float) -> None:
    record = model.record
    lines = [f"Trained the {record.model} model ({model.task}) on {record.rows:,} rows in {seconds:.1f} s."]
    if record.history:
        lines.append(f"Kept the weights of epoch {record.epoch:g} of {record.history[-1]['epoch']:g}.")
    if left_out := model.schema.left_out:
        lines.append(textwrap.shorten(f"Left out: {', '.join(left_out)}.", 300, placeholder=" ..."))
    lines += [f"{name.capitalize()}: {_listed(value)}." for name, value in record.choices.items() if value]
    print(harmless("\n".join([*lines, *loss_curves(model.history)])), file=sys.stderr)
    if model.validation:
        print(harmless(f"Validation of {model.validation}"), flush=True)
        if record.refitted:
            print("The saved model has learnt from those rows too.", file=sys.stderr)
    print(f"Saved {path}.", file=sys.stderr)


def loss_curves(history: list[dict[str, Any]]) -> list[str]:
    """A line of bars for the training loss and one for the validation loss, on one scale."""
    shown = [history[i] for i in np.linspace(0, len(history) - 1, min(len(history), _CURVE_WIDTH)).round().astype(int)]
    curves = {
        name: [entry[key] for entry in shown]
        for key, name in (("loss", "Training loss"), ("valid_loss", "Validation loss"))
        if len(shown) > 1 and all(entry.get(key) is not None and np.isfinite(entry[key]) for entry in shown)
    }
    if not curves:
        return []
    values = np.array(list(curves.values()))
    values = np.log(values) if values.min() > 0 else values  # or the first epoch would flatten all others
    heights = ((values - values.min()) / (np.ptp(values) or 1) * (len(_BLOCKS) - 1)).round().astype(int)
    width = max(len(figure(curve[0])) for curve in curves.values())
    return [
        f"{name:16}{figure(curve[0]):>{width}} {''.join(_BLOCKS[height] for height in row)} {figure(curve[-1])}"
        for (name, curve), row in zip(curves.items(), heights, strict=True)
    ]


def _listed(value: Any) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return textwrap.shorten(text, 300, placeholder=" ...")
