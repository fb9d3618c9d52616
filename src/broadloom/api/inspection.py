"""`inspect`: what training would make of a table."""

from __future__ import annotations

import html
import io
import os
import textwrap
from typing import Any

from broadloom import formatting, tables
from broadloom.options import Options, Trait, options_with
from broadloom.options.signatures import shows_options
from broadloom.spec import options_from, request_of
from broadloom.tables import Source
from broadloom.training.rows import source

_SAMPLED_ROWS = 200_000
"""Of a table that does not fit in memory, this many are inspected."""
_HEADINGS = ("column", "meaning", "missing", "distinct", "examples", "why")
_NUMERIC_HEADINGS = ("missing", "distinct")
_EXAMPLE_WIDTH = 30
"""In characters. A longer value is cut, to leave room for a second example."""
_EXAMPLES_WIDTH = 40
"""All the examples of a column share so many characters, which leaves room for the reason."""
_REPR_WIDTH = 120
"""A `repr` cannot know the width of what shows it."""


@shows_options([*options_with(Trait.READS_TABLE), "memory_limit"])
def inspect(
    data: Source, target: str | None = None, *, spec: str | os.PathLike[str] | None = None, **options: Any
) -> Inspection:
    """Show what `train` would take each column of a table for, and why, without training.

    Args:
        data: The rows, from any source that `train` takes.
        target: The column to predict. Without one, every column counts as a feature.
        spec: A TOML file of options. The options that are given here override it.
        **options: Those of `train` that say how to read a table.

    Returns:
        A dict of JSON values, which prints and shows in a notebook as a table. Its keys are `rows`, `sampled` (whether
        those are a sample), `target`, `task`, `classes` and `columns`. Each of the columns is a dict of `name`, `kind`,
        `reason`, `blanks` (the number of missing values), `distinct` and `examples`.

    Example:
        >>> found = bl.inspect({"area": [52.5, None, 80.0], "sold": ["no", "yes", "no"]}, "sold")
        >>> found
        3 rows, 2 columns
        column  meaning  missing  distinct  examples  why
        area    number         1         2  52.5, 80  numbers
        sold    target         0         2  no, yes   binary: labels
        >>> found["task"], found["columns"][0]["kind"]
        ('binary', 'number')
    """
    _, inspection = inspect_with(data, options_from({"target": target, "spec": spec, **options}))
    return inspection


def inspect_with(data: Source, options: Options) -> tuple[tables.Schema, Inspection]:
    """`inspect` for checked options, which also gives the inferred schema."""
    table = source.open_rows(data, options)
    is_too_large = not source.fits_in_memory(table, options)
    if is_too_large:
        table = table.sample(_SAMPLED_ROWS, options.seed)
    schema, frame = tables.load(table, request_of(options))
    target = schema.target
    return schema, Inspection(
        rows=frame.height,
        sampled=is_too_large or options.sample is not None,
        target=target.name if target else None,
        task=target.task if target else None,
        classes=list(target.classes) if target else [],
        columns=tables.describe(schema, frame),
    )


class Inspection(dict[str, Any]):
    """What `inspect` found: a dict that displays as a table."""

    def __repr__(self) -> str:
        return self.to_text(_REPR_WIDTH)

    def to_text(self, width: int) -> str:
        """The table as plain text, with long cells wrapped so that it is at most `width` characters wide."""
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False)
        for heading in _HEADINGS:
            table.add_column(heading, justify="right" if heading in _NUMERIC_HEADINGS else "left", overflow="fold")
        for row in self._rows():
            table.add_row(*map(Text, row))  # as `Text`, a cell is never read as markup
        text = io.StringIO()
        Console(file=text, width=width, color_system=None, force_jupyter=False).print(table)
        return "\n".join([self._title(), *(line.rstrip() for line in text.getvalue().splitlines())])

    def _repr_html_(self) -> str:
        header = _html_row("th", _HEADINGS)
        body = "".join(_html_row("td", row) for row in self._rows())
        return f"<table><caption>{self._title()}</caption><thead>{header}</thead><tbody>{body}</tbody></table>"

    def _title(self) -> str:
        size = f"{formatting.count(self['rows'], 'row')}, {formatting.count(len(self['columns']), 'column')}"
        return f"A sample of {size}" if self["sampled"] else size

    def _rows(self) -> list[tuple[str, ...]]:
        return [_cells(column) for column in self["columns"]]


def _cells(column: dict[str, Any]) -> tuple[str, ...]:
    """A column's line of the table, in the order of the headings."""
    examples = ", ".join(str(value)[:_EXAMPLE_WIDTH] for value in column["examples"])
    cells = (
        column["name"],
        column["kind"],
        _count(column["blanks"]),
        _count(column["distinct"]),
        textwrap.shorten(examples, _EXAMPLES_WIDTH, placeholder=" ..."),
        column["reason"],
    )
    return tuple(map(formatting.printable, cells))


def _count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _html_row(tag: str, cells: tuple[str, ...]) -> str:
    parts = []
    for heading, cell in zip(_HEADINGS, cells, strict=True):
        side = "right" if heading in _NUMERIC_HEADINGS else "left"
        parts.append(f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>')
    return f"<tr>{''.join(parts)}</tr>"
