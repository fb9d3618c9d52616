"""The commands `export`, `serve` and `tune`."""

import sys
from argparse import Namespace
from typing import Any

from broadloom.cli.parsing import add_command, add_options, check_output


def add_commands(commands: Any) -> None:
    parser = add_command(commands, export, "model")
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="the ONNX file to write")
    add_options(parser, "threshold")

    parser = add_command(commands, serve, "model")
    parser.add_argument("--host", metavar="H", default="127.0.0.1", help="the address to listen on (127.0.0.1)")
    parser.add_argument("--port", metavar="N", default=8501, type=int, help="the port (8501), or 0 for any free one")


def export(given: Namespace) -> None:
    """Write a model as an ONNX graph that takes raw columns."""
    from broadloom.cli import display
    from broadloom.deploy import exporting
    from broadloom.model import load

    check_output(given.out, [given.model_path])
    ports = exporting.export(load(given.model_path).using(threshold=given.threshold), given.out)
    lines = [f"Wrote {given.out}, which agrees with `predict`. Its inputs are:"]
    for port in ports:
        lines.append(f"  {port.name}: {'string' if port.textual else 'float64'} (rows,{' longest' * port.padded})")
    print(display.harmless("\n".join(lines)), file=sys.stderr)


def serve(given: Namespace) -> None:
    """Answer HTTP requests in TensorFlow Serving's protocol. BROADLOOM_TOKEN, if set, is the bearer token."""
    from broadloom.deploy import server

    server.serve(given.model_path, given.host, given.port)
