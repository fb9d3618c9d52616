"""Results as text for a terminal."""

import shutil
import sys
import textwrap
from typing import Any

from broadloom.model import Model


def harmless(text: str) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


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


def training(model: Model, path: str, seconds: float) -> None:
    record = model.record
    lines = [f"Trained the {record.model} model ({model.task}) on {record.rows:,} rows in {seconds:.1f} s."]
    if record.history:
        lines.append(f"Kept the weights of epoch {record.epoch:g} of {record.history[-1]['epoch']:g}.")
    if left_out := model.schema.left_out:
        lines.append(textwrap.shorten(f"Left out: {', '.join(left_out)}.", 300, placeholder=" ..."))
    lines += [f"{name.capitalize()}: {_listed(value)}." for name, value in record.choices.items() if value]
    print(harmless("\n".join(lines)), file=sys.stderr)
    if model.validation:
        print(harmless(f"Validation of {model.validation}"), flush=True)
        if record.refitted:
            print("The saved model has learnt from those rows too.", file=sys.stderr)
    print(f"Saved {path}.", file=sys.stderr)


def _listed(value: Any) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return textwrap.shorten(text, 300, placeholder=" ...")
