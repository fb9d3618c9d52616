"""A diagram of a model's wide and deep parts. Its lengths are in inches, from the top left corner."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, NamedTuple, cast

from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch

from broadloom import formatting
from broadloom.architectures.summary import LayerSummary
from broadloom.explain.structure import Structure, structure
from broadloom.plots.canvas import (
    BLUE,
    DPI,
    FONT_SIZE,
    GREY,
    HALF_PAGE,
    INK,
    ORANGE,
    SMALL_FONT_SIZE,
    Figure,
    plain_text,
)
from broadloom.plots.checks import check_report

if TYPE_CHECKING:
    from broadloom.model import Model
    from broadloom.report.report import Report

_WIDTH = HALF_PAGE.width
_FULL_BOX_WIDTH = 3.4
_HALF_BOX_WIDTH = 1.95
"""Two fit side by side."""
_TITLE_HEIGHT = 0.28
_LINE_HEIGHT = 0.155
_PADDING = 0.05
"""Above and below a box's text."""
_ARROW_LENGTH = 0.2
_LETTERS_AN_INCH = 15
"""At `SMALL_FONT_SIZE`."""
_MOST_BOXES = 14
"""Of one part. More would not fit on a screen."""


class _Part(NamedTuple):
    title: str
    layers: list[LayerSummary]
    colour: str


def architecture(source: Model | Report) -> Figure:
    """Draw a model's inputs and layers, with their shapes, activations and numbers of parameters.

    Of an ensemble, it shows the member with the most weight.

    Args:
        source: A model, or its report.

    Returns:
        A Matplotlib figure.

    Example:
        >>> model = bl.train({"x": np.arange(200.0), "y": np.arange(200.0) * 2.5}, "y", model="linear")
        >>> bl.plots.architecture(model).savefig("architecture.png")
    """
    found = _structure_of(source)
    parts = [_Part("wide part", found.wide, ORANGE), _Part("deep part", found.deep, BLUE)]
    parts = [part for part in parts if part.layers]
    box_width = _FULL_BOX_WIDTH if len(parts) == 1 else _HALF_BOX_WIDTH
    centres = [_WIDTH * (index + 0.5) / len(parts) for index in range(len(parts))]

    made = Figure(dpi=DPI)
    axes = made.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    bottoms = [_draw_part(axes, part, centre, box_width) for part, centre in zip(parts, centres, strict=True)]
    output_top = max(bottoms) + _ARROW_LENGTH
    for centre, bottom in zip(centres, bottoms, strict=True):
        _draw_arrow(axes, centre, bottom, output_top)
    height = _draw_box(axes, found.output, _WIDTH / 2, output_top, _FULL_BOX_WIDTH, GREY) + _PADDING
    axes.set(xlim=(0, _WIDTH), ylim=(height, 0))
    made.set_size_inches(_WIDTH, height)
    return made


def _structure_of(source: Model | Report) -> Structure:
    if hasattr(source, "predictor"):
        return structure(cast("Model", source))
    check_report(source)
    return source.structure


def _draw_part(axes: Axes, part: _Part, centre: float, width: float) -> float:
    """Draw a column of boxes, and return its bottom."""
    font = {"color": part.colour, "fontsize": FONT_SIZE, "weight": "bold"}
    axes.text(centre, _TITLE_HEIGHT / 2, part.title, font, ha="center", va="center")
    first, *others = _abridged(part.layers)
    bottom = _draw_box(axes, first, centre, _TITLE_HEIGHT, width, part.colour)
    for layer in others:
        top = bottom + _ARROW_LENGTH
        _draw_arrow(axes, centre, bottom, top)
        bottom = _draw_box(axes, layer, centre, top, width, part.colour)
    return bottom


def _abridged(layers: list[LayerSummary]) -> list[LayerSummary]:
    """Of too many layers, one box stands for those between the first ones and the last."""
    if len(layers) <= _MOST_BOXES:
        return layers
    n_first = _MOST_BOXES - 2
    *hidden, last = layers[n_first:]
    summary = LayerSummary(f"{len(hidden)} more", parameters=sum(layer.parameters for layer in hidden))
    return [*layers[:n_first], summary, last]


def _draw_box(axes: Axes, layer: LayerSummary, centre: float, top: float, width: float, colour: str) -> float:
    """Draw a layer, and return its bottom."""
    title = f"{layer.name}  (rows, {layer.width:,})" if layer.width else layer.name
    details = [layer.detail] if layer.detail else []
    if layer.parameters:
        details.append(formatting.count(layer.parameters, "parameter"))
    letters = int(_LETTERS_AN_INCH * width)
    lines = [title, *textwrap.wrap(", ".join(details), letters)]

    height = _LINE_HEIGHT * len(lines) + 2 * _PADDING
    outline = FancyBboxPatch((centre - width / 2, top), width, height, "round,pad=0,rounding_size=0.05")
    outline.set(edgecolor=colour, facecolor=(colour, 0.08))
    axes.add_artist(outline)
    for index, line in enumerate(lines):
        middle = top + _PADDING + _LINE_HEIGHT * (index + 0.5)
        font = {"color": INK, "fontsize": SMALL_FONT_SIZE, "weight": "bold" if index == 0 else "normal"}
        axes.text(centre, middle, plain_text(line, letters), font, ha="center", va="center")
    return top + height


def _draw_arrow(axes: Axes, x: float, start: float, end: float) -> None:
    ends = [start + 0.01, end - 0.04]  # clear of the boxes' outlines
    axes.plot([x, x], ends, color=GREY, linewidth=1, marker="v", markersize=4, markevery=[1])
