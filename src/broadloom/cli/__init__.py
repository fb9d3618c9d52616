"""The command line: parse, call the API, print. A command imports what it needs only when it runs."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence

from broadloom import __version__
from broadloom.cli import analysis, core, demo, deploy
from broadloom.cli.parsing import Parser
from broadloom.cli.stopping import SIGNALLED
from broadloom.errors import BroadloomError
from broadloom.host import signals

_FAMILIES = (demo, core, analysis, deploy)


def run() -> int:
    """`main` as a process of its own. Collecting the imported libraries' objects would cost half a second."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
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
        with signals.owned_by_command():
            status = given.run(given) or 0
            sys.stdout.flush()
    except BroadloomError as error:
        print(f"broadloom: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print("broadloom: interrupted.", file=sys.stderr)
        return SIGNALLED + getattr(interrupt, "number", signal.SIGINT)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
