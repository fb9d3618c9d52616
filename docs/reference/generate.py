"""Write the reference pages from the code: python docs/reference/generate.py. A test checks that they are current."""

import dataclasses
import importlib
import inspect
import re
import textwrap
from pathlib import Path

import broadloom as bl
from broadloom.cli import build_parser
from broadloom.cli.parsing import flag_of
from broadloom.columns import FittedColumns
from broadloom.options import OPTIONS
from broadloom.tables import Table

FOLDER = Path(__file__).parent
NOTE = "<!-- Written by generate.py from the code. Edit the docstrings and the declarations, and run it again. -->"

TOPICS = {
    "Training and models": ["train", "tune", "inspect", "load", "Model", "BroadloomError"],
    "Results": ["Evaluation", "Explanation", "Report"],
    "Kinds of model": ["Auto", "Linear", "DNN", "WideDeep", "Optimizer"],
    "Feature columns": [
        *("numeric", "date", "date_part", "bucketized", "vocabulary", "hashed", "identity", "crossed", "weighted"),
        *("indicator", "embedding", "shared_embedding", "fit_columns"),
    ],
    "Your own loop": ["Dataset", "Trainer", "to_model", "minimize"],
}
"""The names of `broadloom` itself. Any that is not listed here stands under the last topic."""
MODULES = {
    "broadloom.nn": "bl.nn",
    "broadloom.initializers": "bl.nn.initializers",
    "broadloom.losses": "bl.losses",
    "broadloom.metrics": "bl.metrics",
    "broadloom.plots": "bl.plots",
    "broadloom.sklearn": "broadloom.sklearn",
}
"""Modules whose `__all__` is public, with what users call them."""
OTHERS = {
    "broadloom.columns": ["FittedColumns"],
    "broadloom.nn.training": ["with_moved"],
    "broadloom.tables": ["open_table", "Table", "Request", "Hint", "load", "describe"],
}
"""Modules of which only some names are public."""
MADE_BY_BROADLOOM = (bl.Model, bl.Evaluation, bl.Explanation, bl.Report, FittedColumns, Table)
"""Users never call these classes, so their signatures are left out."""
SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Examples?):\n((?:(?:    .*)?(?:\n|$))+)", re.MULTILINE)
LONGEST_SIGNATURE = 110
"""A longer one is wrapped."""
FEWEST_LINKED_OPTIONS = 8
"""Fewer are quicker to read in place."""


def public_objects():
    """For each heading of the Python page, its objects by their full names."""
    own = {name: getattr(bl, name) for name in bl.__all__}
    listed = {name for names in TOPICS.values() for name in names}
    unlisted = [name for name, value in own.items() if name not in listed and not inspect.ismodule(value)]
    found = {topic: {f"bl.{name}": own[name] for name in names} for topic, names in TOPICS.items()}
    found[list(TOPICS)[-1]] |= {f"bl.{name}": own[name] for name in unlisted}
    for path in [*MODULES, *OTHERS]:
        module, shown = importlib.import_module(path), MODULES.get(path, path)
        objects = {f"{shown}.{name}": getattr(module, name) for name in OTHERS.get(path) or module.__all__}
        found[f"`{shown}`"] = {name: value for name, value in objects.items() if callable(value)}
    return found


def public_members(cls):
    """The documented methods and properties that a class has from Broadloom."""
    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("broadloom"):
            members |= {name: value for name, value in vars(base).items() if not name.startswith("_")}
    functions = {name: value.fget if isinstance(value, property) else value for name, value in members.items()}
    return {
        name: getattr(cls, name)
        for name, function in functions.items()
        if inspect.isfunction(function) and function.__doc__ and function.__module__.startswith("broadloom")
    }


def signature(name, value):
    """With the defaults, but without the annotations, which the arguments' descriptions replace."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # an exception has none
        return name
    shown = [
        parameter.replace(annotation=parameter.empty, default=default_of(parameter))
        for parameter in parameters
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    text = str(inspect.Signature(shown))
    if len(name + text) <= LONGEST_SIGNATURE:
        return name + text
    lines = textwrap.wrap(text[1:-1], LONGEST_SIGNATURE, break_long_words=False, break_on_hyphens=False)
    return f"{name}(\n" + textwrap.indent("\n".join(lines), "    ") + "\n)"


@dataclasses.dataclass(repr=False)
class Spelt:
    text: str

    def __repr__(self):
        return self.text


def default_of(parameter):
    """A default whose `repr` is the same in every process."""
    return Spelt("...") if " at 0x" in repr(parameter.default) else parameter.default


def markdown(docstring):
    """A Google-style docstring as Markdown."""

    def section(match):
        title, body = match[1], textwrap.dedent(match[2]).strip("\n")
        if title.startswith("Example"):
            return f"```pycon\n{body}\n```\n\n"
        if title in ("Args", "Attributes"):
            entries = (" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", body))
            items = "\n".join(f"- `{name}`: {text}" for name, _, text in entries)
            return f"{'Attributes:' if title == 'Attributes' else 'Arguments:'}\n\n{items}\n\n"
        return f"{title}: {body}\n\n"

    return SECTION.sub(section, docstring + "\n").strip()


def without_options(text):
    """The options of training have a page of their own, so an entry that takes many only links to it."""
    is_option = re.compile(rf"^- `({'|'.join(OPTIONS)})`: .*\n?", re.MULTILINE)
    shared = [match for match in is_option.finditer(text) if OPTIONS[match[1]].help.split(". ")[0] in match[0]]
    if len(shared) < FEWEST_LINKED_OPTIONS:
        return text
    for match in shared[:-1]:
        text = text.replace(match[0], "")
    return text.replace(shared[-1][0], "- The others are [options of training](options.md).\n")


def entry(name, value, level):
    parts = [f"{'#' * level} `{name}`"]
    if not isinstance(value, property) and value not in MADE_BY_BROADLOOM:
        parts.append(f"```\n{signature(name, value)}\n```")
    parts.append(without_options(markdown(inspect.getdoc(value))))
    if inspect.isclass(value):
        short = name.rpartition(".")[2]
        parts += [entry(f"{short}.{member}", each, level + 1) for member, each in public_members(value).items()]
    return "\n\n".join(parts)


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def python_page():
    topics = public_objects()
    contents = [
        f"- {topic}: " + ", ".join(f"[`{name.rpartition('.')[2]}`](#{anchor(name)})" for name in objects)
        for topic, objects in topics.items()
    ]
    parts = ["# Python reference", NOTE, "Examples assume `import broadloom as bl`, `numpy as np` and `polars as pl`."]
    parts.append("\n".join(contents))
    for topic, objects in topics.items():
        parts += [f"## {topic}", *(entry(name, value, 3) for name, value in objects.items())]
    return "\n\n".join(parts) + "\n"


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def usage_of(action):
    """An argument as it is typed, such as `--out FILE`."""
    words = [", ".join(action.option_strings), action.metavar or ""]
    return "`" + " ".join(filter(None, words)) + "`"


def command_section(name, command):
    own = [action for section, action in command.arguments if section is None and action.dest != "help"]
    options = [action.dest for section, action in command.arguments if section is not None]
    description = re.sub(
        r"(?:^  .*\n?)+",
        lambda lines: f"```\n{textwrap.dedent(lines[0]).strip()}\n```\n",
        command.description,
        flags=re.MULTILINE,
    )
    parts = [f"## `{name}`", f"```\n{command.usage % {'prog': command.prog}}\n```", description.strip()]
    if own:
        parts.append(table(["argument", "meaning"], [[usage_of(action), action.help] for action in own]))
    if options:
        links = ", ".join(f"[`{flag_of(option)}`](options.md#{anchor(OPTIONS[option].section)})" for option in options)
        parts.append(f"Options: {links}.")
    return "\n\n".join(parts)


def commands_page():
    commands = build_parser().commands
    summaries = [[f"[`{name}`](#{name})", each.description.partition("\n")[0]] for name, each in commands.items()]
    parts = ["# Command reference", NOTE, table(["command", "purpose"], summaries)]
    parts.append("`broadloom COMMAND --help` shows the same, and `broadloom --version` the version.")
    return "\n\n".join([*parts, *(command_section(name, each) for name, each in commands.items())]) + "\n"


def options_page():
    parts = [
        "# Options of training",
        NOTE,
        "Each option has one name: `min_count=` in Python, `--min-count` on the command line, and `min_count` in a\n"
        "[spec](../training.md).",
    ]
    sections = {}
    for name, option in OPTIONS.items():
        flag = f"`{flag_of(name)} {option.metavar}".strip() + "`" if option.has_flag else "none"
        sections.setdefault(option.section, []).append([f"`{name}`", flag, option.describe(for_python=True)])
    for section, rows in sections.items():
        parts += [f"## {section[0].upper()}{section[1:]}", table(["option", "flag", "meaning"], rows)]
    return "\n\n".join(parts) + "\n"


def pages():
    """The text of each page, by its file's name."""
    return {"python.md": python_page(), "commands.md": commands_page(), "options.md": options_page()}


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8")
