"""Flags made from the declared options, and errors in the words of all other bad input."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from broadloom.errors import BroadloomError, suggest
from broadloom.options import FIELDS


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = list(args or ())
        for word in words[: words.index("--")] if "--" in words else words:
            flag = word.partition("=")[0]
            if self._subparsers is None and flag.startswith("--") and flag not in self._option_string_actions:
                raise BroadloomError(f"There is no option {flag}. {suggest(flag, self._option_string_actions)}")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        raise BroadloomError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def add_command(commands: Any, run: Callable[[argparse.Namespace], int | None], *positionals: str) -> Parser:
    """A command named after the function that runs it, and described by that function's docstring."""
    parser: Parser = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
    meanings = {"model": "a model file", "data": "a CSV, Parquet, JSON Lines, Excel or TFRecord file, or a glob"}
    for name in positionals:
        parser.add_argument(
            f"{name}_path", metavar=name.upper(), help=meanings[name], nargs="+" if name == "data" else None
        )
    parser.set_defaults(run=run)
    return parser


def add_options(parser: Parser, *chosen: str) -> None:
    """Add the options with these names or in these groups."""
    groups: dict[str, Any] = {}
    for name, field in FIELDS.items():
        title, word = field.metadata["group"], field.metadata["word"]
        if title and (title in chosen or name in chosen):
            if title not in groups:
                groups[title] = parser.add_argument_group(title)
            kind: dict[str, Any] = {"metavar": word} if word else {"action": argparse.BooleanOptionalAction}
            groups[title].add_argument(f"--{name.replace('_', '-')}", help=field.metadata["help"], **kind)


def options_in(given: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as text, with the spec's path."""
    return {
        name: value for name, value in vars(given).items() if value is not None and (name in FIELDS or name == "spec")
    }


def layout_in(given: argparse.Namespace) -> dict[str, Any]:
    """How the data file is laid out, for a model's methods."""
    found = options_in(given).items()
    return {
        n: FIELDS[n].metadata["parse"](n, v) for n, v in found if n in FIELDS and FIELDS[n].metadata["group"] == "file"
    }


def check_output(path: str | None, inputs: Iterable[Any]) -> None:
    from broadloom import tables

    tables.check_output(path, inputs)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
