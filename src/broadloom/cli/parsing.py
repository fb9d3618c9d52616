"""The parser: flags made from the declared options, and errors in the same form as all other bad input."""

import argparse
import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from broadloom.errors import BroadloomError, suggest
from broadloom.options import OPTIONS, Options, Trait, parsers

_POSITIONAL_HELP = {
    "model": "A model file, from `broadloom train`.",
    "data": "One or more CSV, Parquet, JSON Lines, Excel or TFRecord files, or a glob.",
}


class Argument(NamedTuple):
    section: str | None
    """The heading of an option of training. A command's own arguments have none."""
    action: argparse.Action


class Parser(argparse.ArgumentParser):
    """A parser that raises `BroadloomError`, suggests the closest flag, and lists what it holds.

    Attributes:
        commands: The parser of each command, by name. A command has none itself.
        arguments: Its positional arguments and flags, in the order of `--help`.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(
            allow_abbrev=False, add_help=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )
        self.commands: dict[str, Parser] = {}
        self.arguments: list[Argument] = []
        self._add_parser: Callable[..., Parser] | None = None
        self.add_argument("-h", "--help", action="help", help="Show this help.")

    def add_argument(self, *names: str, **settings: Any) -> argparse.Action:
        action = super().add_argument(*names, **settings)
        self.arguments.append(Argument(None, action))
        return action

    def add_command(self, run: Callable[[argparse.Namespace], int | None], *positionals: str) -> "Parser":
        """Add a command that is named after the function that runs it, and described by that function's docstring.

        The docstring is shown as it is written, so its lines should fit a terminal.

        Args:
            run: Takes the parsed arguments, and returns the exit status or None.
            *positionals: "model" and "data", which are parsed into `model_path` and the list `data_path`.
        """
        if self._add_parser is None:
            self._add_parser = self.add_subparsers(title="commands", metavar="COMMAND").add_parser
        name = run.__name__
        description = inspect.getdoc(run) or ""
        command = self._add_parser(name, prog=f"{self.prog} {name}", help=description.partition("\n")[0])
        command.description = description
        command.set_defaults(run=run)
        for positional in positionals:
            command.add_argument(
                f"{positional}_path",
                metavar=positional.upper(),
                nargs="+" if positional == "data" else None,
                help=_POSITIONAL_HELP[positional],
            )
        self.commands[name] = command
        return command

    def add_options(self, names: Collection[str]) -> None:
        """Add a flag for each of these options of training that has one, under the heading of its section."""
        sections = {}
        for name, declared in OPTIONS.items():
            if name not in names or not declared.has_flag:
                continue
            if declared.section not in sections:
                sections[declared.section] = self.add_argument_group(declared.section)
            section = sections[declared.section]
            if isinstance(declared.parser, parsers.Switch):
                action = section.add_argument(flag_of(name), action=argparse.BooleanOptionalAction)
            else:
                action = section.add_argument(flag_of(name), metavar=declared.metavar)
            action.help = declared.describe(for_python=False)
            self.arguments.append(Argument(declared.section, action))

    def shorten_usage(self) -> None:
        """Name only the required arguments in the usage line. All the flags of `train` would fill the screen."""
        words = ["%(prog)s"]
        for _, action in self.arguments:
            if not action.option_strings:
                words.append(f"{action.metavar}..." if action.nargs == "+" else str(action.metavar))
            elif action.required:
                words.append(f"{action.option_strings[0]} {action.metavar}")
        self.usage = " ".join([*words, "[options]"])

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if not self.commands:
            self._refuse_unknown_flags(args or ())
        return super().parse_known_args(args, namespace)

    def _refuse_unknown_flags(self, words: Sequence[str]) -> None:
        """Before argparse does, which would suggest nothing, or complain that the misspelt flag is missing."""
        known = [flag for argument in self.arguments for flag in argument.action.option_strings]
        for word in words:
            if word == "--":  # only positional arguments follow
                break
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in known:
                raise BroadloomError(f"There is no option {flag}. {suggest(flag, known)}")

    def error(self, message: str) -> NoReturn:
        raise BroadloomError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def flag_of(name: str) -> str:
    """--time-limit for `time_limit`."""
    return "--" + name.replace("_", "-")


def options_in(given: argparse.Namespace) -> dict[str, Any]:
    """The options that were given as flags, not yet checked, and the path of the spec."""
    names = {*OPTIONS, "spec"}
    return {name: value for name, value in vars(given).items() if name in names and value is not None}


def file_options_in(given: argparse.Namespace) -> dict[str, Any]:
    """How the data file is laid out, as keyword arguments for a model's methods."""
    return Options.parse(options_in(given)).given(Trait.FILE_LAYOUT)


def check_output(path: str | None, inputs: Iterable[Any]) -> None:
    """`tables.check_output`, imported only once a command runs."""
    from broadloom import tables

    tables.check_output(path, inputs)
