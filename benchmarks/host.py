"""What Broadloom costs the program that it runs in: start-up with and without its cache, and memory over many fits.

Usage: python benchmarks/host.py [--trainings 100] [--model auto]
"""

import argparse
import json
import os
import resource
import sys
import tempfile

from harness import print_table, timed

FIRST_FIT = """
import numpy as np, broadloom as bl
x = np.random.default_rng(0).normal(size=(1000, 8))
bl.train({f"x{i}": x[:, i] for i in range(8)} | {"y": x[:, 0] * x[:, 1]}, "y", model=%r)
"""
REPEATS = 5


def cpu_seconds(code, cache):
    """Of one process, over all its threads. Unlike the time on the clock, this barely grows on a busy machine."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed(sys.executable, "-c", code, cache=cache)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_up(model):
    """The least CPU time of a script that trains once, with an empty cache and with a warm one."""
    code = FIRST_FIT % model
    cold = min(cpu_seconds(code, None) for _ in range(REPEATS))
    with tempfile.TemporaryDirectory() as cache:
        cpu_seconds(code, cache)
        warm = min(cpu_seconds(code, cache) for _ in range(REPEATS))
    return model, f"{cold:.2f}", f"{warm:.2f}"


def train_many(count, model):
    """Train on tables that each have another number of columns, and print the resident megabytes after each."""
    import numpy as np
    import psutil

    import broadloom as bl

    resident = []
    for columns in np.random.default_rng(0).permutation(count) + 2:
        x = np.random.default_rng(columns).normal(size=(200, columns))
        table = {f"x{i}": x[:, i] for i in range(columns)} | {"y": x[:, 0] + x[:, 1]}
        bl.train(table, "y", model=model, **({"effort": "fast"} if model == "auto" else {"epochs": 2}))
        resident.append(psutil.Process(os.getpid()).memory_info().rss >> 20)
    print(json.dumps(resident))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainings", type=int, default=100)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        train_many(given.trainings, given.model)
        return
    print_table(["model", "CPU seconds, empty cache", "warm cache"], [start_up(given.model)])
    print()
    resident = timed(sys.executable, __file__, *sys.argv[1:], "--child").result
    shown = sorted({1, *range(10, len(resident) + 1, 10), len(resident)})
    print_table(["trainings", *map(str, shown)], [["resident MB", *(resident[count - 1] for count in shown)]])


if __name__ == "__main__":
    main()
