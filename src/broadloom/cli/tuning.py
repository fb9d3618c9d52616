"""The command `tune`."""

import sys
import time
from argparse import Namespace

from broadloom.cli.parsing import Parser, options_in
from broadloom.cli.stopping import destination, exit_status
from broadloom.cli.training import VERBOSE_HELP
from broadloom.host import signals
from broadloom.options import OPTIONS


def add_commands(parser: Parser) -> None:
    command = parser.add_command(tune, "data")
    command.add_argument(
        "--out", metavar="MODEL", required=True, help="The model file to write. Its spec NAME.best.toml goes beside it."
    )
    command.add_argument(
        "--trials",
        metavar="N",
        type=int,
        help="How many models to try. Default: 20, or as many as --time-limit allows.",
    )
    command.add_argument(
        "--space",
        metavar="FILE.toml",
        help="The options to search, with their choices or ranges. Default: a few that suit the model.",
    )
    command.add_argument(
        "--metric", metavar="NAME", help="The validation metric to choose by. Default: the one that suits the loss."
    )
    command.add_argument("--spec", metavar="FILE.toml", help="Read fixed options from this spec. Flags override it.")
    command.add_argument("--verbose", action="store_true", help=VERBOSE_HELP)
    command.add_options([name for name in OPTIONS if name != "log_dir"])


def tune(given: Namespace) -> int:
    """Search for the best options; save that model and its spec.

    An option that is given holds for every trial, and --time-limit bounds the
    whole search. For example:

      broadloom tune train.csv --target price --model dnn --out price.blm
    """
    started = time.time()
    from broadloom.cli.summary import print_summary
    from broadloom.formatting import printable
    from broadloom.tuning.entry import check_outputs, find_best, spec_beside

    arguments = options_in(given)
    check_outputs(given.out, given.data_path, given.space, arguments)
    with signals.graceful_stop() as stop:
        best = find_best(given.data_path, given.trials, given.space, given.metric, arguments)
        path = destination(given.out, best.model)
        best.save(path)
    print(printable(best.summary()), file=sys.stderr)
    print_summary(best.model, f"{path} and {spec_beside(path)}", time.time() - started, verbose=given.verbose)
    return exit_status(stop)
