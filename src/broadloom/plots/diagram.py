"""A diagram of a model's wide and deep parts."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch

from broadloom import formatting
from broadloom.explain.structure import Step, structure
from broadloom.plots.canvas import BLUE, GREY, INK, ORANGE, SIZE, Figure, text
from broadloom.plots.evaluation import checked

_WIDTH, _LINE, _GAP, _MOST_STEPS = 4.2, 0.155, 0.2, 14  # inches


def architecture(source: Any) -> Figure:
    """The inputs and layers of a `Model` or a `Report`, with their shapes, activations and parameter counts."""
    found = structure(source) if hasattr(source, "predictor") else checked(source).structure
    parts = [part for part in (("wide", found.wide, ORANGE), ("deep", found.deep, BLUE)) if part[1]]
    made = Figure(dpi=150)
    axes = made.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    width, ends = (_WIDTH / 2 - 0.15 if len(parts) == 2 else 3.4), []
    for i, (name, steps, colour) in enumerate(parts):
        x, y = _WIDTH * (i + 0.5) / len(parts), 0.28
        axes.text(x, 0.14, f"{name} part", ha="center", va="center", color=colour, fontsize=SIZE, weight="bold")
        for j, step in enumerate(_fewer(steps)):
            if j:
                _arrow(axes, x, y, y := y + _GAP)
            y = _box(axes, step, x, y, width, colour)
        ends.append((x, y))
    top = max(y for _, y in ends) + _GAP
    for x, y in ends:
        _arrow(axes, x, y, top)
    height = _box(axes, found.output, _WIDTH / 2, top, 3.4, GREY) + 0.05
    axes.set(xlim=(0, _WIDTH), ylim=(height, 0))
    made.set_size_inches(_WIDTH, height)
    return made


def _fewer(steps: list[Step]) -> list[Step]:
    if len(steps) <= _MOST_STEPS:
        return steps
    hidden = steps[_MOST_STEPS - 2 : -1]
    more = Step(f"{len(hidden)} more", "", None, sum(step.parameters for step in hidden))
    return [*steps[: _MOST_STEPS - 2], more, steps[-1]]


def _box(axes: Axes, step: Step, x: float, top: float, width: float, colour: str) -> float:
    """Draw a step, and return where it ends."""
    letters = int(15 * width)
    detail = ", ".join(
        filter(None, [step.detail, formatting.count(step.parameters, "parameter") if step.parameters else ""])
    )
    lines = [step.name + (f"  (rows, {step.width:,})" if step.width else ""), *textwrap.wrap(detail, letters)]
    height = _LINE * len(lines) + 0.1
    outline = FancyBboxPatch((x - width / 2, top), width, height, "round,pad=0,rounding_size=0.05")
    outline.set(edgecolor=colour, facecolor=(colour, 0.08))
    axes.add_artist(outline)
    for i, line in enumerate(lines):
        font: Any = {"fontsize": SIZE - 1, "weight": "normal" if i else "bold", "color": INK}
        axes.text(x, top + 0.055 + _LINE * (i + 0.5), text(line, letters), ha="center", va="center", **font)
    return top + height


def _arrow(axes: Axes, x: float, start: float, end: float) -> None:
    axes.plot([x, x], [start + 0.01, end - 0.04], color=GREY, linewidth=1, marker="v", markersize=4, markevery=[1])
