"""A report as one HTML page, with its figures inline. Jinja escapes all else."""

import re
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from broadloom import __version__, formatting, metrics, plots
from broadloom.explain.importance import MAX_COLUMNS
from broadloom.plots.classification import SMALL_MATRIX_CLASSES
from broadloom.plots.drivers import IMPORTANCE_BARS
from broadloom.report.report import Report

_OPTION = re.compile(r"`([a-z][a-z_0-9]*(?:=[^`]+)?)`")
"""As messages name one: `ignore`, or `group_column='patient'`."""


def page(report: Report) -> str:
    def plot(name: str, *arguments: str) -> Markup:
        figure = getattr(plots, name)(report, *arguments)
        return Markup(figure.to_svg())  # Matplotlib escapes its own text

    return _template().render(report=report, presentation=report.presentation, plot=plot)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_without_control_characters,
    )
    environment.filters |= {
        "figure": formatting.figure,
        "percent": formatting.percent,
        "short": formatting.short,
        "listed": formatting.listed,
        "counted": formatting.count,
        "number": "{:,}".format,
        "look_up": lambda key, mapping: mapping[key],
        "options_as_code": _options_as_code,
    }
    environment.globals |= {
        "metrics": metrics.NAMED,
        "version": __version__,
        "most_measured_columns": MAX_COLUMNS,
        "importance_bars": IMPORTANCE_BARS,
        "small_matrix_classes": SMALL_MATRIX_CLASSES,
    }
    return environment.get_template("report.html")


def _without_control_characters(value: object) -> object:
    return formatting.printable(value) if type(value) is str else value  # Markup is a subclass, and stays as it is


def _options_as_code(message: str) -> Markup:
    escaped = str(escape(formatting.printable(message)))
    return Markup(_OPTION.sub(r"<code>\1</code>", escaped))
