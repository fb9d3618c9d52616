"""A report as one HTML page, with its figures inline. Jinja escapes all else."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from broadloom import __version__, formatting, metrics, plots
from broadloom.explain.importance import MOST_COLUMNS
from broadloom.report.report import Report


def page(report: Report) -> str:
    def plot(name: str, *arguments: Any) -> Markup:
        return Markup(getattr(plots, name)(report, *arguments)._repr_svg_())  # Matplotlib escapes its own text

    return _template().render(r=report, plot=plot, version=__version__, most_columns=MOST_COLUMNS)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: formatting.harmless(value) if type(value) is str else value,
    )
    environment.filters |= {
        name: getattr(formatting, name) for name in ("figure", "percent", "short", "listed", "beside")
    }
    environment.filters |= {
        "number": "{:,}".format,
        "counted": formatting.count,
        "named": lambda key, names: names[key],
    }
    environment.globals |= {"score": formatting.score, "metrics": metrics.NAMED}
    return environment.get_template("report.html")
