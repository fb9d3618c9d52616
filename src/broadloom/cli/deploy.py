"""The commands `export`, `serve` and `tune`."""

import sys
import time
from argparse import Namespace
from typing import Any

from broadloom.cli.parsing import add_command, add_options, check_output, options_in
from broadloom.cli.stopping import destination, exit_status
from broadloom.host import signals
from broadloom.options import FIELDS


def add_commands(commands: Any) -> None:
    parser = add_command(commands, export, "model")
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="the ONNX file to write")
    add_options(parser, "threshold")

    parser = add_command(commands, serve, "model")
    parser.add_argument("--host", metavar="H", default="127.0.0.1", help="the address to listen on (127.0.0.1)")
    parser.add_argument("--port", metavar="N", default=8501, type=int, help="the port (8501), or 0 for any free one")

    parser = add_command(commands, tune, "data")
    parser.add_argument("--out", metavar="MODEL", required=True, help="the model file; NAME.best.toml goes beside it")
    parser.add_argument("--trials", metavar="N", type=int, help="how many models to try (20, without a time limit)")
    parser.add_argument("--space", metavar="FILE.toml", help="the options to search, with their choices or ranges")
    parser.add_argument("--metric", metavar="NAME", help="the validation metric to choose by")
    parser.add_argument("--spec", metavar="FILE.toml", help="read fixed options from this spec; flags override it")
    add_options(parser, *(name for name in FIELDS if name != "log_dir"))


def export(given: Namespace) -> None:
    """Write a model as an ONNX graph that takes raw columns."""
    from broadloom.cli import display
    from broadloom.deploy.onnx.export import export as export_graph
    from broadloom.model import load

    check_output(given.out, [given.model_path])
    ports = export_graph(load(given.model_path).using(threshold=given.threshold), given.out)
    lines = [f"Wrote {given.out}, which agrees with `predict`. Its inputs are:"]
    for port in ports:
        lines.append(f"  {port.name}: {'string' if port.textual else 'float64'} (rows,{' longest' * port.padded})")
    print(display.harmless("\n".join(lines)), file=sys.stderr)


def serve(given: Namespace) -> None:
    """Answer HTTP requests in TensorFlow Serving's protocol. BROADLOOM_TOKEN, if set, is the bearer token."""
    from broadloom.deploy.serving import server

    server.serve(given.model_path, given.host, given.port)


def tune(given: Namespace) -> int:
    """Search for the best options; save that model, and a spec that trains it again."""
    started = time.time()
    from broadloom.cli import display
    from broadloom.tuning import search, specs

    search.check_outputs(given.out, given.data_path, given.space, options_in(given))
    with signals.graceful_stop() as stop:
        best = search.find_best(given.data_path, given.trials, given.space, given.metric, options_in(given))
        out = destination(given.out, best.model)
        best.save(out)
    print(display.harmless(search.summary(best.model)), file=sys.stderr)
    display.training(best.model, f"{out} and {specs.path_beside(out)}", time.time() - started)
    return exit_status(stop)
