"""The commands `export` and `serve`."""

import sys
from argparse import Namespace

from broadloom.cli.parsing import Parser, check_output
from broadloom.cli.prediction import load_model

_DEFAULT_PORT = 8501
"""TensorFlow Serving's, so that its clients need no change."""


def add_commands(parser: Parser) -> None:
    command = parser.add_command(export, "model")
    command.add_argument("--out", metavar="FILE.onnx", required=True, help="The ONNX file to write.")
    command.add_options(["threshold"])

    command = parser.add_command(serve, "model")
    command.add_argument(
        "--host", metavar="ADDRESS", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1."
    )
    command.add_argument(
        "--port",
        metavar="N",
        type=int,
        default=_DEFAULT_PORT,
        help=f"The port, or 0 for any free one. Default: {_DEFAULT_PORT}.",
    )


def export(given: Namespace) -> None:
    """Write a model as an ONNX graph that takes raw columns.

    The graph is checked against `predict` first. For example:

      broadloom export price.blm --out price.onnx
    """
    from broadloom.deploy.onnx.export import export as export_graph
    from broadloom.formatting import printable

    check_output(given.out, [given.model_path])
    graph_inputs = export_graph(load_model(given), given.out)
    lines = [f"Wrote {given.out}, which agrees with `predict`. Its inputs are:"]
    for graph_input in graph_inputs:
        dtype = "string" if graph_input.textual else "float64"
        shape = "(rows, longest)" if graph_input.padded else "(rows,)"
        lines.append(f"  {graph_input.name}: {dtype} {shape}")
    print(printable("\n".join(lines)), file=sys.stderr)


def serve(given: Namespace) -> None:
    """Serve predictions over HTTP, in TensorFlow Serving's protocol.

    If the environment variable BROADLOOM_TOKEN is set, requests must carry it
    as their bearer token.
    """
    from broadloom.deploy.serving import server

    server.serve(given.model_path, given.host, given.port)
