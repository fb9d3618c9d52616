"""The commands `inspect` and `train`."""

import json
import shutil
import sys
import time
from argparse import Namespace
from pathlib import Path

from broadloom.cli.parsing import Parser, check_output, options_in
from broadloom.cli.stopping import destination, exit_status
from broadloom.errors import BroadloomError
from broadloom.host import signals
from broadloom.options import OPTIONS, Options, Trait, options_with

VERBOSE_HELP = "Also show the loss curves, and what the model chose for itself."
_SIZE_WITHOUT_TERMINAL = (200, 24)
"""Columns and lines. It is wide, so that each column's line stays one line for `grep`."""


def add_commands(parser: Parser) -> None:
    command = parser.add_command(inspect, "data")
    command.add_argument("--json", action="store_true", help="Print JSON instead of a table.")
    command.add_argument("--out", metavar="FILE.toml", help="Also write a spec to edit, for `train --spec`.")
    command.add_argument("--spec", metavar="FILE.toml", help="Read options from this spec. Flags override it.")
    command.add_options([*options_with(Trait.READS_TABLE), "memory_limit"])

    command = parser.add_command(train, "data")
    command.add_argument("--out", metavar="MODEL", required=True, help="The model file to write, such as model.blm.")
    command.add_argument("--spec", metavar="FILE.toml", help="Read options from this spec. Flags override it.")
    command.add_argument("--report", metavar="FILE.html", help="Also write a report on the validation rows.")
    command.add_argument("--verbose", action="store_true", help=VERBOSE_HELP)
    command.add_options(OPTIONS)


def inspect(given: Namespace) -> None:
    """Show what each column of a table is taken for, and why.

    Training reads the table in the same way. For example:

      broadloom inspect train.csv --target price
    """
    from broadloom import spec
    from broadloom.api.inspection import inspect_with

    options = spec.options_from(options_in(given))
    check_output(given.out, [*spec.files_read(given.data_path, options, given.spec), options.warm_start])
    schema, inspection = inspect_with(given.data_path, options)
    if given.json:
        print(json.dumps(inspection, indent=2))
    else:
        print(inspection.to_text(shutil.get_terminal_size(_SIZE_WITHOUT_TERMINAL).columns))
    if given.out:
        heading = "A Broadloom spec. Any option of `broadloom train` may stand here."
        spec.write_spec(given.out, options, heading=heading, source=given.spec, schema=schema)
        print(f"Wrote the spec {given.out}.", file=sys.stderr)


def train(given: Namespace) -> int:
    """Train a model and save it.

    It prints the model's scores on validation rows, beside a baseline's.
    Most tables need no options beyond these:

      broadloom train train.csv --target price --out price.blm
    """
    started = time.time()
    from broadloom import spec
    from broadloom.api.training import run_training
    from broadloom.cli.summary import print_summary

    options = spec.options_from(options_in(given))
    _check_outputs(given, options)
    with signals.graceful_stop() as stop:
        run = run_training(given.data_path, options, started)
        model_path = destination(given.out, run.model)
        run.model.save(model_path)
    print_summary(run.model, model_path, time.time() - started, verbose=given.verbose)
    if given.report:
        report_path = destination(given.report, run.model)
        run.report(options.memory_limit).save(report_path)
        print(f"Wrote {report_path}.", file=sys.stderr)
    return exit_status(stop)


def _check_outputs(given: Namespace, options: Options) -> None:
    """Refuse outputs that would replace an input or each other. The model alone may replace its warm start."""
    from broadloom import spec

    inputs = spec.files_read(given.data_path, options, given.spec)
    check_output(given.out, inputs)
    if not given.report:
        return
    check_output(given.report, [*inputs, options.warm_start])
    if Path(given.report).expanduser().resolve() == Path(given.out).expanduser().resolve():
        raise BroadloomError(f"--report and --out both name {given.out}. Give each a file of its own.")
