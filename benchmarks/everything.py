"""Time every command and public function on tables of awkward shapes: python benchmarks/everything.py SCRATCH.

A cell has the seconds of a first run, which starts with an empty compilation cache, then those of a second run, and
the peak memory. A command's floor imports the libraries that it cannot do without and reads its file. The server's
rates have a benchmark of their own, serving.py.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BROADLOOM, HERE, peer_python, print_table, timed

SHAPES = ("tiny", "usual", "long", "columns", "classes", "ids", "cells")
MODELS = ("auto", "linear", "dnn", "wide-deep")
FLOORS = {
    "inspect": "polars.read_csv({data!r})",
    "train": "import jax; jax.jit(jax.numpy.sum)(polars.read_csv({data!r})['x0'].to_numpy())",
    "evaluate": "polars.read_csv({data!r})",
    "predict": "polars.read_csv({data!r})['x0'].to_frame().write_csv({out!r})",
    "explain": "polars.read_csv({data!r}, n_rows=20)",
    "report": "import jinja2, matplotlib.figure; polars.read_csv({data!r})",
    "export": "import ndonnx, onnxruntime",
    "serve": "import uvicorn",
}
PEER_PATIENCE = 3
"""CatBoost is stopped once it has taken so many times as long as the default model."""


def cell(runs):
    return f"{' / '.join(f'{run.seconds:.1f}' for run in runs)} s, {max(run.peak_mb for run in runs):,.0f} MB"


def until_serving(model):
    start = time.perf_counter()
    with subprocess.Popen([BROADLOOM, "serve", model, "--port", "0"], stderr=subprocess.PIPE) as server:
        assert server.stderr.readline().startswith(b"Serving")
        seconds = time.perf_counter() - start
        server.kill()
    return f"{seconds:.1f} s"


def commands(data, model, scratch, runs):
    """The runs of each command of FLOORS but the last."""
    saved, few = scratch / "model.blm", scratch / "few.csv"
    with data.open() as lines:
        few.write_text("".join(line for line, _ in zip(lines, range(21), strict=False)))
    for words in (
        ["inspect", data, "--target", "y"],
        ["train", data, "--target", "y", "--model", model, "--out", saved],
        ["evaluate", saved, data],
        ["predict", saved, data, "--out", scratch / "out.csv"],
        ["explain", saved, few, "--out", scratch / "out.csv"],
        ["report", saved, data, "--out", scratch / "out.html"],
        ["export", saved, "--out", scratch / "out.onnx"],
    ):
        with tempfile.TemporaryDirectory() as cache:
            yield [timed(BROADLOOM, *words, cache=cache) for _ in range(runs)]


def command_rows(options):
    for shape in options.shapes:
        data, out = written(options, shape), str(options.scratch / "out.csv")
        scripts = (f"import polars; {floor.format(data=str(data), out=out)}" for floor in FLOORS.values())
        yield f"{shape}: floor", *(cell([timed(sys.executable, "-c", script)]) for script in scripts)
        for model in options.models:
            runs = list(commands(data, model, options.scratch, options.runs))
            yield f"{shape}: {model}", *map(cell, runs), until_serving(options.scratch / "model.blm")
            if model == "auto" and options.catboost:
                most = PEER_PATIENCE * runs[1][0].seconds
                run = timed(peer_python("trees"), HERE / "peers/catboost_shapes.py", data, most=most)
                yield f"{shape}: CatBoost", "", cell([run]) if run else f"over {most:.0f} s", *[""] * (len(FLOORS) - 2)


def written(options, shape):
    """Made in another process, since a child's peak memory starts from its parent's."""
    return Path(timed(sys.executable, HERE / "shapes.py", options.scratch, shape, options.times).output.strip())


def function_rows(options):
    for shape in options.shapes:
        data, script = written(options, shape), HERE / "functions.py"
        found = [timed(sys.executable, script, data, model, options.scratch).result for model in options.models]
        for name in found[0]:
            cells = ("{:,.1f} / {:,.1f} ms, {:,.0f} MB".format(*each[name]) for each in found)
            yield f"{shape}: {name}", *cells


def once_rows(options):
    data, out = written(options, "tiny"), options.scratch / "model.blm"
    for words in (
        ["--help"],
        ["demo", "--dir", options.scratch / "demo"],
        ["tune", data, "--target", "y", "--trials", 3, "--out", out],
    ):
        with tempfile.TemporaryDirectory() as cache:
            yield words[0], cell([timed(BROADLOOM, *words, cache=cache) for _ in range(options.runs)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--parts", nargs="+", choices=("commands", "functions", "others"))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--times", type=int, default=1, help="make each shape so many times as large")
    parser.add_argument("--runs", type=int, default=2, help="of each command; 1 leaves out the warm run")
    parser.add_argument("--catboost", action="store_true", help="also train CatBoost at its defaults")
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    for part, header, rows in (
        ("commands", ["table", *FLOORS], command_rows),
        ("functions", ["function", *options.models], function_rows),
        ("others", ["command", "time"], once_rows),
    ):
        if part in (options.parts or [part]):
            print_table(header, rows(options))


if __name__ == "__main__":
    main()
