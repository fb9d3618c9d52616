"""The command line: parse, call the API, print. A command imports what it needs only when it runs."""

import argparse
import gc
import signal
import sys
from collections.abc import Sequence

from broadloom import __version__
from broadloom.cli import analysis, core, demo, deploy, streams
from broadloom.cli.parsing import Parser
from broadloom.cli.stopping import SIGNALLED
from broadloom.cli.wording import notices_with_flags, with_flags
from broadloom.errors import BroadloomError, is_out_of_memory
from broadloom.host import signals

_FAMILIES = (demo, core, analysis, deploy)
_FAILED = 2
_BROKEN_PIPE = SIGNALLED + 13
"""As if SIGPIPE had ended the command."""


def run() -> int:
    """`main` as a process of its own. Collecting the imported libraries' objects would cost half a second."""
    gc.set_threshold(100_000)
    streams.prepare()
    try:
        status = main()
    except signals.Terminated as terminated:
        signal.raise_signal(terminated.number)  # supervisors tell this end from a failure
        return SIGNALLED + terminated.number
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. `arguments` are those of the process unless they are given."""
    with streams.guarded():
        try:
            with signals.owned_by_command(), notices_with_flags():
                return _dispatch(arguments)
        except streams.ReaderLeftError:
            return _BROKEN_PIPE
        except KeyboardInterrupt:
            print("broadloom: interrupted.", file=sys.stderr)
            return SIGNALLED + signal.SIGINT
        except BaseException as error:  # a panic in Polars is no `Exception`
            if is_out_of_memory(error):
                message = "The memory ran out. Free some, or use fewer rows, a smaller model or a lower --memory-limit."
            elif isinstance(error, BroadloomError):
                message = with_flags(str(error))
            else:
                raise
        print(f"broadloom: {message}", file=sys.stderr)  # only now are the failed command's arrays freed
        return _FAILED


def _dispatch(arguments: Sequence[str] | None) -> int:
    parser = Parser(prog="broadloom", description="Neural networks for tables.")
    parser.add_argument("--version", action="version", version=f"broadloom {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for family in _FAMILIES:
        family.add_commands(commands)
    try:
        given: argparse.Namespace = parser.parse_args(arguments)
        if "run" not in given:
            parser.print_help()
            return 0
        return given.run(given) or 0
    finally:
        sys.stdout.flush()
