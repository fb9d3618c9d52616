"""Showing the options that a function takes as `**options` in its signature and its docstring.

That serves `help`, notebooks and the manual. Editors that do not run code read stubs, which `docs/generate_stubs.py`
writes from the same signatures.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from broadloom.options import OPTIONS

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PLACEHOLDER = re.compile(r"^    \*\*options: .*$", re.MULTILINE)
"""The line under `Args:` that the options replace."""
_DOCSTRING_WIDTH = 110
"""A stub indents a method's docstring by 8, and must fit in 120 columns."""


def shows_options(names: Iterable[str]) -> Callable[[_Function], _Function]:
    """Make a function present these options in place of its `**options`.

    The function itself is unchanged. It still gets only the options that its caller gave, so one that equals its
    default overrides a spec too. Its module needs `from __future__ import annotations`, which keeps types as written.
    """

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        added = [name for name in names if name not in signature.parameters]
        function.__signature__ = signature.replace(parameters=[*own, *map(_parameter, added)])  # type: ignore[attr-defined]
        function.__doc__ = docstring_with_options(function.__doc__, added)
        return function

    return decorate


def docstring_with_options(docstring: str | None, names: Iterable[str]) -> str:
    """A docstring with an entry for each option in place of its line `**options: ...`."""
    entries = [
        textwrap.fill(
            f"{name}: {OPTIONS[name].describe(for_python=True)}",
            _DOCSTRING_WIDTH,
            initial_indent="    ",
            subsequent_indent="        ",
            break_on_hyphens=False,
        )
        for name in names
    ]
    return _PLACEHOLDER.sub(lambda _: "\n".join(entries), inspect.cleandoc(docstring or ""))


def _parameter(name: str) -> inspect.Parameter:
    declared = OPTIONS[name]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=declared.default, annotation=declared.annotation
    )
