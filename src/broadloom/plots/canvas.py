"""One look for every figure, set on the figure itself so that nobody's Matplotlib settings change."""

import io
import warnings
from typing import Any

import matplotlib
from matplotlib import figure, ticker
from matplotlib.axes import Axes

from broadloom import formatting

BLUE, ORANGE, GREY, INK = "#2166ac", "#d95f02", "#8a939e", "#1f2933"
COLOURS = (BLUE, ORANGE, "#1b9e77", "#7b52ab", "#c51b7d", "#8c6d1f")
SIZE = 9
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "broadloom"}


class Figure(figure.Figure):
    """A Matplotlib figure that shows in a notebook without pyplot. `savefig` writes PNG, SVG or PDF."""

    def _repr_svg_(self) -> str:
        out = io.StringIO()
        with matplotlib.rc_context(_SVG), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently")  # the browser draws the text
            self.savefig(out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return out.getvalue()[out.getvalue().index("<svg") :]


def text(label: Any, most: int = 40) -> str:
    """Users' text, which Matplotlib would read as mathematics between dollar signs."""
    return formatting.short(label, most).replace("$", r"\$")


def canvas(x: str = "", y: str = "", height: float = 2.9, width: float = 4.2) -> tuple[Figure, Axes]:
    made = Figure((width, height), dpi=150, layout="tight")
    axes = made.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=SIZE - 1, color=GREY, labelcolor=INK, length=3)
    axes.set_xlabel(text(x, 56), fontsize=SIZE, color=INK)
    axes.set_ylabel(text(y, int(13 * height)), fontsize=SIZE, color=INK)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(_tick)
    return made, axes


def as_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(lambda value, _: f"{100 * value + 0.0:.4g}%")


def legend(axes: Axes, entries: list[Any], place: Any = "best", above: bool = False) -> None:
    """`entries` are artists with their names."""
    artists, names = zip(*entries, strict=True)
    shown = [text(name, 30) for name in names]
    where = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 3, "borderpad": 0} if above else {"loc": place}
    axes.legend(artists, shown, fontsize=SIZE - 1, edgecolor="none", handlelength=1.2, columnspacing=1, **where)


def _tick(value: float, position: Any) -> str:
    for size, letter in ((1e12, ""), (1e9, "B"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if letter == 'k' else size):.8g}{letter}" if letter else f"{value:.6g}"
    return f"{value + 0.0:.7g}"
