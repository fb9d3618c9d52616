"""How fast the default model predicts, beside CatBoost: one row, and a file of a million rows.

    python benchmarks/predicting.py SUITE_DIR {row,file} [--work DIR] [--rows N] [--tables A,B]

SUITE_DIR holds suite.json and a folder for each table. With --work, models and files are kept there for the next run.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path

import polars as pl
from harness import BROADLOOM, HERE, microseconds, peer_python, print_table, timed

PEER = HERE / "peers" / "catboost_predict.py"


def arguments(description, *parts):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("suite", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--tables", default="adult,telco_churn")
    return parser


def prepared(suite, table, work):
    """A folder with both models, and 500 test rows as JSON."""
    folder = work / table
    folder.mkdir(parents=True, exist_ok=True)
    train, target = suite / table / "train.csv.gz", json.loads((suite / "suite.json").read_text())[table]["target"]
    if not (folder / "model.blm").exists():
        timed(BROADLOOM, "train", train, "--target", target, "--out", folder / "model.blm")
    if not (folder / "model.cbm").exists():
        timed(peer_python("trees"), PEER, "train", train, target, folder / "model.cbm")
    rows = pl.read_csv(suite / table / "test.csv.gz", null_values=" ", infer_schema_length=None).drop(target)
    rows.head(500).write_json(folder / "rows.json")
    return folder, rows


def one_row(table, folder):
    import numpy as np

    import broadloom as bl

    model, rows = bl.load(folder / "model.blm"), json.loads((folder / "rows.json").read_text())
    model.export(folder / "model.onnx")
    import onnxruntime  # after Broadloom has turned its telemetry off

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    textual = {port.name: port.type == "tensor(string)" for port in session.get_inputs()}
    feeds = [
        {n: np.array([str(row[n] or "")], object) if text else np.array([row[n]], float) for n, text in textual.items()}
        for row in rows
    ]
    rounds = []
    for _ in range(7):
        own = [microseconds(model.predict, rows), microseconds(lambda feed: session.run(None, feed), feeds)]
        peer = timed(peer_python("trees"), PEER, "rows", folder / "model.cbm", folder / "rows.json").result
        rounds.append([own[0], peer["frame"], own[1], peer["list"]])
    pairs = np.median(rounds, axis=0).reshape(2, 2)
    return table, *(text for own, peer in pairs for text in (f"{own:.0f}", f"{peer:.0f}", f"{peer / own:.1f}x"))


def whole_file(table, folder, rows, count):
    data, out = folder / f"{count}.csv", folder / "out.csv"
    if not data.exists():
        piece = rows.sample(min(count, 100_000), with_replacement=True, seed=0)
        with data.open("wb") as file:  # in pieces, for a child's peak memory counts from its parent's
            for start in range(0, count, piece.height):
                piece.head(count - start).write_csv(file, include_header=not start)
    own = timed(BROADLOOM, "predict", folder / "model.blm", data, "--out", out)
    peer = timed(peer_python("trees"), PEER, "file", folder / "model.cbm", data, out)
    figures = f"{own.seconds:.2f}", f"{peer.seconds:.2f}", f"{peer.seconds / own.seconds:.1f}x"
    return table, f"{count:,}", *figures, f"{own.peak_mb:.0f}", f"{peer.peak_mb:.0f}"


def main():
    parser = arguments(__doc__, "row", "file")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 4_000_000])
    given = parser.parse_args()
    logging.getLogger("broadloom").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        ready = {name: prepared(given.suite, name, given.work or Path(scratch)) for name in given.tables.split(",")}
        if given.part == "row":
            header = ["table", "`predict`, µs", "CatBoost, frame", "ratio", "ONNX, µs", "CatBoost, list", "ratio"]
            print_table(header, (one_row(name, folder) for name, (folder, _) in ready.items()))
        else:
            header = ["table", "rows", "Broadloom, s", "CatBoost, s", "ratio", "Broadloom, MB", "CatBoost, MB"]
            print_table(header, (whole_file(name, *ready[name], count) for name in ready for count in given.rows))


if __name__ == "__main__":
    main()
