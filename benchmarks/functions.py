"""Call each public function twice, for everything.py: python functions.py DATA MODEL SCRATCH.

It prints the milliseconds of both calls and the process's peak memory during them, which needs Linux.
"""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

import broadloom as bl

TUNED_ROWS = 5000
FOUND = {}


def twice(label, call):
    Path("/proc/self/clear_refs").write_text("5")
    FOUND[label] = []
    for _ in range(2):
        start = time.perf_counter()
        result = call()
        FOUND[label].append(1000 * (time.perf_counter() - start))
    FOUND[label].append(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024)
    return result


def of_a_model(frame, name, scratch):
    model = twice("train", lambda: bl.train(frame, "y", model=name))
    twice("save", lambda: model.save(scratch / "model.blm"))
    model, row = twice("load", lambda: bl.load(scratch / "model.blm")), frame.row(0, named=True)
    twice("predict, one row", lambda: model.predict(row))
    twice("predict", lambda: model.predict(frame))
    side = round(model.predictor.cost**0.5)
    weights = np.ones((side, side), np.float32)
    inputs = np.ones((min(frame.height, 4096), side), np.float32)
    twice("floor: its products alone", lambda: sum((inputs @ weights).size for _ in range(0, frame.height, 4096)))
    twice(
        "predict_proba or _interval", lambda: (model.predict_proba if model.classes else model.predict_interval)(frame)
    )
    twice("evaluate", lambda: model.evaluate(frame))
    twice("explain, 20 rows", lambda: model.explain(frame.head(20)))
    report = twice("report", lambda: model.report(frame))
    twice("Report.save", lambda: report.save(scratch / "out.html"))
    twice("a plot", lambda: bl.plots.importance(report).savefig(scratch / "out.png"))
    twice("export", lambda: model.export(scratch / "out.onnx"))
    some = frame.head(TUNED_ROWS * 15 // max(15, frame.width))
    twice("tune, 3 trials on the first rows", lambda: bl.tune(some, "y", model=name, trials=3))
    estimator = (bl.sklearn.Classifier if model.classes else bl.sklearn.Regressor)(model=name)
    twice("sklearn fit, on the first rows", lambda: estimator.fit(some.drop("y"), some["y"]))
    twice("sklearn predict", lambda: estimator.predict(frame.drop("y")))


def of_own_loops(frame):
    columns = [bl.numeric("x0"), bl.indicator(bl.vocabulary("c0"))]
    features = twice("fit_columns", lambda: bl.fit_columns(columns, frame))
    twice("transform", lambda: features.transform(frame))
    dataset = twice("Dataset", lambda: bl.Dataset(frame, "y").pack(columns).shuffle().batch(256))
    twice("Dataset, one pass", lambda: sum(1 for _ in dataset))
    network = bl.nn.Sequential([bl.nn.Dense(32, "relu"), bl.nn.Dense(len(dataset.classes) or 1)])
    trainer = twice("Trainer", lambda: bl.Trainer(network, dataset))
    twice("Trainer.step, one pass", lambda: sum(trainer.step(*batch)[0] for batch in dataset))
    twice("to_model", trainer.to_model)
    twice("minimize", lambda: bl.minimize(lambda x: (x * x).sum(), bounds=[(-5, 5)] * 2))


def main(data, model, scratch):
    frame = twice("floor: polars.read_csv", lambda: pl.read_csv(data))
    twice("inspect", lambda: bl.inspect(frame, "y"))
    of_a_model(frame, model, Path(scratch))
    of_own_loops(frame)
    print(json.dumps(FOUND))


if __name__ == "__main__":
    main(*sys.argv[1:])
