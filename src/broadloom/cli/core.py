"""The commands `inspect`, `train`, `evaluate` and `predict`."""

import json
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from broadloom.cli.parsing import add_command, add_options, check_output, layout_in, names, options_in
from broadloom.cli.stopping import destination, exit_status
from broadloom.errors import BroadloomError
from broadloom.host import signals
from broadloom.options import FIELDS
from broadloom.options.input_files import files_read


def add_commands(commands: Any) -> None:
    parser = add_command(commands, inspect, "data")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--out", metavar="FILE.toml", help="write a spec to edit, for `train --spec`")
    parser.add_argument("--spec", metavar="FILE.toml", help="read options from this spec")
    add_options(parser, "file", "data", "seed", "memory_limit")

    parser = add_command(commands, train, "data")
    parser.add_argument("--out", metavar="MODEL", required=True, help="the model file to write")
    parser.add_argument("--spec", metavar="FILE.toml", help="read options from this spec; flags override it")
    parser.add_argument("--report", metavar="FILE.html", help="also write a report on the validation rows")
    add_options(parser, *FIELDS)

    parser = add_command(commands, evaluate, "model", "data")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_options(parser, "file", "threshold", "memory_limit")

    parser = add_command(commands, predict, "model", "data")
    parser.add_argument("--out", metavar="FILE", help="a .csv, .parquet or .jsonl file, instead of standard output")
    parser.add_argument("--keep", metavar="A,B", default="", type=names, help="input columns to copy to the output")
    parser.add_argument(
        "--interval", metavar="P", type=float, help="add lower and upper, which hold this share of rows"
    )
    add_options(parser, "file", "threshold", "memory_limit")


def inspect(given: Namespace) -> None:
    """Show what each column of a table is taken for, and why."""
    from broadloom import spec
    from broadloom.api.inspection import inspect_with
    from broadloom.cli import display

    options = spec.options_from(options_in(given))
    check_output(given.out, [*files_read(given.data_path, options, given.spec), options.warm_start])
    schema, found = inspect_with(given.data_path, options)
    if given.json:
        print(json.dumps(found, indent=2))
    else:
        display.inspection(found)
    if given.out:
        spec.write_spec(given.out, options, schema)
        print(f"Wrote the spec {given.out}.", file=sys.stderr)


def train(given: Namespace) -> int:
    """Train a model and save it."""
    started = time.time()
    from broadloom import spec
    from broadloom.api.training import run_training
    from broadloom.cli import display

    options = spec.options_from(options_in(given))
    for path in (given.out, given.report):
        check_output(path, files_read(given.data_path, options, given.spec))
    if given.report and Path(given.report).expanduser().resolve() == Path(given.out).expanduser().resolve():
        raise BroadloomError(f"--report and --out both name {given.out}. Give each a file of its own.")
    check_output(given.report, [options.warm_start])
    with signals.graceful_stop() as stop:
        fitted = run_training(given.data_path, options, started)
        out = destination(given.out, fitted.model)
        fitted.model.save(out)
    display.training(fitted.model, out, time.time() - started)
    if given.report:
        report = destination(given.report, fitted.model)
        fitted.report(options.memory_limit).save(report)
        print(f"Wrote {report}.", file=sys.stderr)
    return exit_status(stop)


def evaluate(given: Namespace) -> None:
    """Score a model on labelled rows, beside a trivial baseline."""
    from broadloom.cli import display

    evaluation = _model(given).evaluate(given.data_path, **layout_in(given))
    print(json.dumps(evaluation.to_dict(), indent=2) if given.json else display.harmless(str(evaluation)))


def predict(given: Namespace) -> None:
    """Write a prediction for each row, in order."""
    from broadloom.prediction.batches import open_rows
    from broadloom.prediction.frames import prediction_frames
    from broadloom.tables import write_table

    check_output(given.out, [given.model_path, *given.data_path])
    model = _model(given)
    table = open_rows(model, given.data_path, **layout_in(given))
    write_table(prediction_frames(model, table, given.keep, given.interval), given.out)


def _model(given: Namespace) -> Any:
    from broadloom.model import load

    return load(given.model_path).using(threshold=given.threshold, memory_limit=given.memory_limit)
