"""The report beside YDF's `analyze`, what `train` spends on it, and the coverage of prediction intervals.

python benchmarks/report.py speed SUITE [--tables adult,diamonds] [--repeats 3] [--work FOLDER]
python benchmarks/report.py intervals SUITE [--walmart FOLDER] [--seed N]

SUITE has suite.json, and a folder for each table with train.csv.gz and test.csv.gz. WALMART has joined_train.csv.gz
and joined_test.csv.gz. `speed` reports on the training rows, which are the larger part, and keeps its models in --work.
"""

import argparse
import json
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import polars as pl
from harness import BROADLOOM, HERE, peer_python, print_table, timed

import broadloom as bl
from broadloom.api.training import run_training
from broadloom.model.assembly import assemble_model
from broadloom.options import Options


def options(about):
    return {name: about[name] for name in ("target", "task", "categorical")}


def speed(name, about, data, work, repeats):
    ydf = [peer_python("ydf"), HERE / "peers" / "ydf_report.py"]
    ours, theirs, page = work / f"{name}.blm", work / f"{name}.ydf", work / f"{name}.html"
    if not theirs.exists():
        timed(*ydf, "train", theirs, data, about["target"], about["task"], ",".join(about["categorical"]))
    fitted = run_training(data, Options.parse(options(about)), time.time())
    fitted.model.save(ours)
    result = fitted.result
    parts = result.schema, result.predictor, result.info, result.stats, result.held_out
    in_train = min(timeit.repeat(lambda: assemble_model(*parts), number=1))
    runs = [
        (timed(BROADLOOM, "report", ours, data, "--out", page), timed(*ydf, "analyze", theirs, data, work / "ydf.html"))
        for _ in range(repeats)
    ]
    own, peer = (np.median([pair[side].seconds for pair in runs]) for side in (0, 1))
    call = np.median([pair[1].result["seconds"] for pair in runs])
    times = (f"{seconds:.1f} s" for seconds in (own, peer, call))
    size = f"{page.stat().st_size / 1e6:.2f} MB"
    return name, f"{about['train_rows']:,}", *times, f"{peer / own:.1f}x", size, f"{1000 * in_train:.0f} ms"


def coverage(name, about, train, test, seed):
    model, actual = bl.train(train, **options(about), seed=seed), pl.read_csv(test, columns=[about["target"]])
    actual, (lower, upper) = actual.to_series().to_numpy(), model.predict_interval(test, 0.9).T
    inside, (narrow, *_, wide) = (lower <= actual) & (actual <= upper), np.array_split(np.argsort(upper - lower), 5)
    shares = (f"{inside[rows].mean():.1%}" for rows in (slice(None), narrow, wide))
    return name, f"{len(actual):,}", *shares, f"{(upper - lower)[wide].mean() / (upper - lower)[narrow].mean():.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["speed", "intervals"])
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tables", default="adult,diamonds,diabetes_130")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--walmart", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    suite = json.loads((given.suite / "suite.json").read_text())
    if given.job == "speed":
        header = ["table", "rows", "Broadloom", "YDF", "its `analyze` alone", "ratio", "our page", "added to `train`"]
        with tempfile.TemporaryDirectory() as scratch:
            work, names = given.work or Path(scratch), given.tables.split(",")
            print_table(
                header, (speed(n, suite[n], given.suite / n / "train.csv.gz", work, given.repeats) for n in names)
            )
        return
    jobs = [
        (name, about, given.suite / name / "train.csv.gz", given.suite / name / "test.csv.gz")
        for name, about in suite.items()
        if about["task"] == "regression"
    ]
    if given.walmart:
        about = {"target": "Weekly_Sales", "task": "regression", "categorical": ["Store", "Dept"]}
        jobs.append(("walmart", about, given.walmart / "joined_train.csv.gz", given.walmart / "joined_test.csv.gz"))
    header = ["table", "test rows", "covered", "of the narrowest fifth", "of the widest fifth", "widest to narrowest"]
    print_table(header, (coverage(*job, given.seed) for job in jobs))


if __name__ == "__main__":
    main()
