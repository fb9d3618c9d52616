"""Write the stubs from which editors and type checkers learn the options of `train`, `tune` and the estimators.

Those take their signatures and docstrings from `broadloom.options` as they are imported, which a tool that only reads
code cannot see. Run this after changing an option or one of those docstrings. A test fails while a stub is out of date.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from pathlib import Path

from broadloom import api, tuning
from broadloom.sklearn import parameters

PACKAGE = Path(__file__).parent.parent / "src" / "broadloom"
HEADING = "# Written by docs/generate_stubs.py from the declarations in broadloom/options. Do not edit."
IMPORTS = [
    {
        "os": "import os",
        "Callable": "from collections.abc import Callable, Mapping, Sequence",
        "Any": "from typing import Any, Literal",
    },
    {
        "np": "import numpy as np",
        "optax": "import optax",
    },
    {
        "Inspection": "from broadloom.api.inspection import Inspection",
        "Architecture": "from broadloom.architectures import Architecture",
        "Auto": "from broadloom.auto.architecture import Auto",
        "Model": "from broadloom.model import Model",
        "Optimizer": "from broadloom.optimizers.settings import Optimizer",
        "Source": "from broadloom.tables import Source",
    },
]
"""In groups, each import under a name that shows that a stub needs it."""


def stubs() -> dict[Path, str]:
    """The text of each stub, by its path."""
    return {
        PACKAGE / "api/__init__.pyi": module(function("train", api.train), function("inspect", api.inspect)),
        PACKAGE / "tuning/__init__.pyi": module(function("tune", tuning.tune)),
        PACKAGE / "sklearn/parameters.pyi": module(
            "OPTION_NAMES: list[str]",
            parameter_class(parameters.RegressorParameters),
            parameter_class(parameters.ClassifierParameters),
            "def add_args_to_docstring(estimator: type) -> None: ...",
        ),
    }


def module(*definitions: str) -> str:
    body = "\n\n".join(definitions)
    names = set(re.findall(r"\w+", re.sub(r'""".*?"""', "", body, flags=re.DOTALL)))
    groups = ["\n".join(line for name, line in group.items() if name in names) for group in IMPORTS]
    return "\n\n".join([HEADING, *groups, body]) + "\n"


def parameter_class(cls: type) -> str:
    """Each parameter is also an attribute."""
    attributes = "\n".join(f"{name}: {annotation}" for name, annotation in cls.__annotations__.items())
    body = f"{attributes}\n\n{function('__init__', cls.__init__)}"
    return f"class {cls.__name__}:\n{textwrap.indent(body, '    ')}"


def function(name: str, implementation: Callable[..., object]) -> str:
    """A definition with one parameter a line, and a docstring for its body. The annotations are source text."""
    signature = inspect.signature(implementation)
    lines = []
    for parameter in signature.parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY and "*," not in lines:
            lines.append("*,")
        annotation = "" if parameter.annotation is parameter.empty else f": {parameter.annotation}"
        default = "" if parameter.default is parameter.empty else " = " + repr(parameter.default).replace("'", '"')
        lines.append(f"{parameter.name}{annotation}{default},")
    listed = textwrap.indent("\n".join(lines), "    ")
    docstring = textwrap.indent(f'"""{inspect.getdoc(implementation)}\n"""', "    ")
    return f"def {name}(\n{listed}\n) -> {signature.return_annotation}:\n{docstring}"


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, "utf-8")
