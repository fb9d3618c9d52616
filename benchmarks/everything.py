"""Time every command and public function on tables of awkward shapes: python benchmarks/everything.py SCRATCH.

Each cell gives seconds and peak memory. "Cold" has an empty compilation cache. The floor imports Polars and reads
the file. The server has a benchmark of its own, serving.py.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from harness import BROADLOOM, HERE, print_table, timed

SHAPES = ("tiny", "usual", "long", "columns", "classes", "ids", "cells")
MODELS = ("auto", "linear", "dnn", "wide-deep")


def cell(run):
    return f"{run.seconds:.1f} s, {run.peak_mb:,.0f} MB"


def commands(data, model, scratch, quick):
    saved, few = scratch / "model.blm", scratch / "few.csv"
    with data.open() as lines:
        few.write_text("".join(line for line, _ in zip(lines, range(21), strict=False)))
    with tempfile.TemporaryDirectory() as cache:
        train = ["train", data, "--target", "y", "--model", model, "--out", saved]
        later = [
            ["evaluate", saved, data],
            ["predict", saved, data, "--out", scratch / "out.csv"],
            ["explain", saved, few, "--out", scratch / "out.csv"],
            ["report", saved, data, "--out", scratch / "out.html"],
            ["export", saved, "--out", scratch / "out.onnx"],
        ]
        yield cell(timed(BROADLOOM, *train, cache=cache))
        yield "" if quick else cell(timed(BROADLOOM, *train, cache=cache))
        yield from (cell(timed(BROADLOOM, *words, cache=cache)) for words in later)


def command_rows(options):
    for shape in options.shapes:
        data = written(options, shape)
        floor = timed(sys.executable, "-c", f"import polars; polars.read_csv({str(data)!r})")
        inspect = timed(BROADLOOM, "inspect", data)
        for model in options.models:
            yield (
                f"{shape}, {model}",
                cell(floor),
                cell(inspect),
                *commands(data, model, options.scratch, options.quick),
            )


def written(options, shape):
    """Made in another process, since a child's peak memory starts from its parent's."""
    return Path(timed(sys.executable, HERE / "shapes.py", options.scratch, shape, options.times).output.strip())


def functions(data, name, scratch):
    """In a process of its own: the first and the second call of each function, in milliseconds."""
    import polars as pl

    import broadloom as bl

    frame, found, saved = pl.read_csv(data), {}, Path(scratch, "model.blm")

    def twice(label, call):
        found[label] = []
        for _ in range(2):
            start = time.perf_counter()
            result = call()
            found[label].append(1000 * (time.perf_counter() - start))
        return result

    twice("inspect", lambda: bl.inspect(frame, "y"))
    model = twice("train", lambda: bl.train(frame, "y", model=name))
    twice("save", lambda: model.save(saved))
    model = twice("load", lambda: bl.load(saved))
    twice("predict, one row", lambda row=frame.row(0, named=True): model.predict(row))  # noqa: B008
    twice("predict", lambda: model.predict(frame))
    twice("evaluate", lambda: model.evaluate(frame))
    twice("explain, 20 rows", lambda: model.explain(frame.head(20)))
    twice("report", lambda: model.report(frame).save(Path(scratch, "out.html")))
    twice("export", lambda: model.export(Path(scratch, "out.onnx")))
    twice(
        "fit_columns and transform",
        lambda: bl.fit_columns([bl.numeric("x0"), bl.vocabulary("c0")], frame).transform(frame),
    )
    twice("Dataset, one epoch", lambda: sum(1 for _ in bl.Dataset(frame, "y").shuffle(seed=0).batch(256)))
    twice("minimize", lambda: bl.minimize(sum_of_squares, bounds=[(-5, 5)] * 2))
    twice("tune, 3 trials", lambda: bl.tune(frame, "y", model=name, trials=3))
    print(json.dumps(found))


def sum_of_squares(x):
    return (x * x).sum()


def function_rows(options):
    for shape in options.shapes:
        for model in options.models:
            run = timed(sys.executable, __file__, "--functions", written(options, shape), model, options.scratch)
            yield from (
                (f"{shape}, {model}: {name}", *(f"{ms:,.1f}" for ms in both)) for name, both in run.result.items()
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--times", type=int, default=1, help="make each shape so many times as large")
    parser.add_argument("--quick", action="store_true", help="skip the warm training and the Python functions")
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    header = [
        "table",
        "floor",
        "inspect",
        "train, cold",
        "train, warm",
        "evaluate",
        "predict",
        "explain",
        "report",
        "export",
    ]
    print_table(header, command_rows(options))
    if not options.quick:
        print_table(["function", "first call, ms", "second call, ms"], function_rows(options))


if __name__ == "__main__":
    functions(*sys.argv[2:]) if sys.argv[1:2] == ["--functions"] else main()
