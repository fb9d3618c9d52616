"""The command line: parse, call the API, print. A command imports what it needs only when it runs.

- `demo`, `training`, `prediction`, `analysis`, `tuning`, `deploy`: the commands, each with its own flags.
- `parsing`: the parser, and flags made from the declared options.
- `summary`: what is printed after training.
- `wording`: the library's messages with flags in place of Python's names.
- `streams`, `stopping`: output that fails, and signals.
"""

import gc
import signal
import sys
from collections.abc import Sequence

from broadloom import __version__
from broadloom.cli import analysis, demo, deploy, prediction, streams, training, tuning
from broadloom.cli.parsing import Parser
from broadloom.cli.stopping import SIGNALLED
from broadloom.cli.wording import notices_with_flags, with_flags
from broadloom.errors import BroadloomError, is_out_of_memory
from broadloom.host import garbage, signals

_FAILED = 2
"""The exit status for bad input, as argparse has it."""
_BROKEN_PIPE = SIGNALLED + 13
"""As if SIGPIPE had ended the command. Windows has no name for that signal."""
_NO_MEMORY = "The memory ran out. Free some, or use fewer rows, a smaller model or a lower --memory-limit."


def run() -> int:
    """`main` as a process of its own."""
    gc.set_threshold(garbage.OBJECTS_BETWEEN_COLLECTIONS)
    streams.prepare()
    try:
        status = main()
    except signals.Terminated as terminated:
        signal.raise_signal(terminated.number)  # supervisors tell this end from a failure
        return SIGNALLED + terminated.number
    gc.freeze()  # or Python would collect once more as it exits
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. `arguments` are those of the process unless they are given."""
    words = sys.argv[1:] if arguments is None else arguments
    with streams.guarded():
        try:
            with signals.owned_by_command(), notices_with_flags(words):
                return _run_command(words)
        except streams.ReaderLeftError:
            return _BROKEN_PIPE
        except KeyboardInterrupt:
            print("broadloom: interrupted.", file=sys.stderr)
            return SIGNALLED + signal.SIGINT
        except BaseException as error:  # a panic in Polars is no `Exception`
            if is_out_of_memory(error):
                message = _NO_MEMORY
            elif isinstance(error, BroadloomError):
                message = with_flags(str(error), words)
            else:
                raise
        print(f"broadloom: {message}", file=sys.stderr)  # only here have the failed command's arrays been freed
        return _FAILED


def build_parser() -> Parser:
    """The parser of the whole command line. Its `commands`, and their `arguments`, list everything in `--help`."""
    parser = Parser(
        prog="broadloom",
        description="Neural networks for tables.",
        epilog="Start with `broadloom demo`, or see `broadloom COMMAND --help`.",
    )
    parser.add_argument("--version", action="version", version=f"broadloom {__version__}", help="Show the version.")
    for module in (demo, training, prediction, analysis, tuning, deploy):
        module.add_commands(parser)
    for command in parser.commands.values():
        command.shorten_usage()
    return parser


def _run_command(words: Sequence[str]) -> int:
    parser = build_parser()
    try:
        given = parser.parse_args(words)
        if "run" not in given:
            parser.print_help()
            return 0
        return given.run(given) or 0
    finally:
        sys.stdout.flush()
