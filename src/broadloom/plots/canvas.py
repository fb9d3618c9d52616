"""One look for every figure, set on the figure itself so that nobody's Matplotlib settings change."""

import io
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib import figure, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from broadloom import formatting

BLUE = "#2166ac"
ORANGE = "#d95f02"
GREY = "#8a939e"
PALE_GREY = "#e6e9ed"
INK = "#1f2933"
COLOURS = (BLUE, ORANGE, "#1b9e77", "#7b52ab", "#c51b7d", "#8c6d1f")
"""One for each line of a figure."""
GUIDE_LINE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
"""The style of a line to compare with, such as a diagonal."""
FONT_SIZE = 9
"""In points. On the page, that is a little under the size of the text."""
SMALL_FONT_SIZE = 8
DPI = 150
"""For files of pixels."""

_LETTERS_AN_INCH = 13
"""Of an axis's title, with room to spare."""
_SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "broadloom"}
"""Text stays text, and the same figure gives the same bytes."""
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))
_SVG_LOCK = threading.Lock()
"""Matplotlib takes `_SVG_SETTINGS` only from its global settings, and the warning filters are global too. Two threads
that changed and restored them at once would leave them changed."""


class Size(NamedTuple):
    """In inches."""

    width: float
    height: float


HALF_PAGE = Size(4.2, 2.9)


class LegendEntry(NamedTuple):
    artist: Artist
    name: str


class Figure(figure.Figure):
    """A Matplotlib figure that shows in a notebook without pyplot. `savefig` writes PNG, SVG or PDF."""

    def to_svg(self) -> str:
        """An `<svg>` element, to stand in an HTML page."""
        out = io.StringIO()
        with _SVG_LOCK, matplotlib.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently")  # the browser draws the text
            self.savefig(out, format="svg", metadata=_NO_METADATA)
        document = out.getvalue()
        return document[document.index("<svg") :]

    def _repr_svg_(self) -> str:
        return self.to_svg()


def plain_text(text: object, most_letters: int) -> str:
    """Users' text, which Matplotlib would read as mathematics between dollar signs."""
    return formatting.short(text, most_letters).replace("$", r"\$")


def new_figure(x_title: str = "", y_title: str = "", size: Size = HALF_PAGE) -> tuple[Figure, Axes]:
    made = Figure(size, dpi=DPI, layout="tight")
    axes = made.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=SMALL_FONT_SIZE, color=GREY, labelcolor=INK, length=3)
    axes.set_xlabel(plain_text(x_title, int(_LETTERS_AN_INCH * size.width)), fontsize=FONT_SIZE, color=INK)
    axes.set_ylabel(plain_text(y_title, int(_LETTERS_AN_INCH * size.height)), fontsize=FONT_SIZE, color=INK)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(lambda value, _: _short_number(value))
    return made, axes


def show_as_percent(axis: Axis) -> None:
    axis.set_major_formatter(lambda value, _: f"{100 * value:z.4g}%")


def add_legend(axes: Axes, entries: Sequence[LegendEntry], where: str = "best") -> None:
    """`where` is one of Matplotlib's locations, or "above" the axes."""
    position: dict[str, Any] = {"loc": where}
    if where == "above":
        position = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 3, "borderpad": 0}
    axes.legend(
        [entry.artist for entry in entries],
        [plain_text(entry.name, 30) for entry in entries],
        fontsize=SMALL_FONT_SIZE,
        edgecolor="none",
        handlelength=1.2,
        columnspacing=1,
        **position,
    )


def _short_number(value: float) -> str:
    size = abs(value)
    if size >= 1e12:
        return f"{value:.6g}"
    if size >= 1e9:
        return f"{value / 1e9:.8g}B"
    if size >= 1e6:
        return f"{value / 1e6:.8g}M"
    if size >= 1e4:  # four digits may be a year
        return f"{value / 1e3:.8g}k"
    return f"{value:z.7g}"
