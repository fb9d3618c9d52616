"""Reading and typing a clean CSV, beside `polars.read_csv`. All data here is made up.

python benchmarks/reading.py FOLDER [--megabytes 1000] [--shapes mixed,clicks] [--repeats 3]
"""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np
import polars as pl
from harness import print_table, timed

from broadloom import tables

JOBS = {
    "polars.read_csv": "rows = pl.read_csv(path).height",
    "load": "rows = tables.load(tables.open_table(path), request)[1].height",
    "read": "rows = sum(frame.height for frame in tables.read(tables.open_table(path), schema, labels=True))",
}
SCRIPT = """
import sys, time, polars as pl
from broadloom import tables
path, request = sys.argv[1], tables.Request("y")
schema, _ = tables.load(tables.open_table(pl.read_csv(path, n_rows=50_000)), request)
start = time.perf_counter()
{job}
print([time.perf_counter() - start, rows])
"""


def mixed(rng, n):
    """Eight decimals, four whole numbers, five categories and a date."""
    words = pl.Series([f"{a}{b}" for a in ("North", "South", "East", "West") for b in ("gate", "field", "wick", "ton")])
    columns = {f"x{i}": rng.normal(100, 30, n).round(4) for i in range(8)}
    columns |= {f"n{i}": rng.poisson(10**i, n) for i in range(4)}
    columns |= {f"c{i}": words.gather(rng.integers(0, len(words), n)) for i in range(5)}
    columns["day"] = pl.Series(rng.integers(18_000, 20_000, n)).cast(pl.Date)
    return pl.DataFrame({"y": rng.integers(0, 2, n)} | columns)


def clicks(rng, n):
    """Thirteen counts and 26 hexadecimal ids, of 10 to a million distinct values."""
    ids = pl.Series([f"{value:08x}" for value in np.random.default_rng(0).integers(0, 2**32, 10**6)])
    columns = {f"n{i}": rng.geometric(0.05, n) for i in range(13)}
    columns |= {f"c{i}": ids.gather((rng.zipf(1.1, n) - 1) % 10 ** (1 + i % 6)) for i in range(26)}
    return pl.DataFrame({"y": rng.integers(0, 2, n)} | columns)


def write(path, shape, megabytes):
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            shape(rng, min(250_000, 1000 * megabytes)).write_csv(file, include_header=file.tell() == 0)


def large(path, repeats):
    runs = {name: [] for name in JOBS}
    for _ in range(repeats):
        for name, job in JOBS.items():
            runs[name].append(timed(sys.executable, "-c", SCRIPT.format(job=job), path))
    assert len({run.result[1] for group in runs.values() for run in group}) == 1, "the readers disagree on the rows"
    best = {name: min(run.result[0] for run in group) for name, group in runs.items()}
    for name, seconds in best.items():
        peak = max(run.peak_mb for run in runs[name])
        yield f"{path.stem}: {name}", f"{seconds:.2f}", f"{seconds / best['polars.read_csv']:.2f}x", f"{peak:,.0f}"


def small(folder):
    rng = np.random.default_rng(0)
    for rows, copies in ((30_000, 4), (1000, 53)):
        path = folder / "small.csv"
        parts = [mixed(rng, rows).select(pl.all().name.suffix(f"_{i}")) for i in range(copies)]
        frame = pl.concat(parts, how="horizontal")
        frame.write_csv(path)
        job = lambda path=path: tables.load(tables.open_table(path), tables.Request("y_0"))  # noqa: E731
        yield (
            f"load {rows:,} rows of {frame.width:,} columns",
            f"{min(timeit.repeat(job, number=1, repeat=3)) * 1e3:.0f} ms",
        )
    frame = mixed(rng, 1000).drop("x0", "x1", "x2", "day")
    schema, _ = tables.load(tables.open_table(frame), tables.Request("y"))
    row = [frame.row(0, named=True)]
    seconds = min(timeit.repeat(lambda: tables.read_rows(row, schema), number=1000, repeat=5)) / 1000
    yield f"read_rows, one row of {len(schema.fields)} columns", f"{seconds * 1e6:.1f} µs"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the made-up files are written, and kept for the next run")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--shapes", default="mixed,clicks")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    paths = {name: options.folder / f"{name}-{options.megabytes}MB.csv" for name in options.shapes.split(",")}
    for name, path in paths.items():
        if not path.exists():
            write(path, {"mixed": mixed, "clicks": clicks}[name], options.megabytes)
    rows = (row for path in paths.values() for row in large(path, options.repeats))
    print_table(["file and reader", "seconds", "beside Polars", "peak MB"], rows)
    print()
    print_table(["small job", "time"], small(options.folder))


if __name__ == "__main__":
    main()
