"""Made-up tables of awkward shapes, which no default was tuned to. The target is `y`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl


def mixed(rng, rows, numbers=10, categories=4, classes=0):
    x = rng.normal(size=(numbers, rows)).round(3)
    codes = rng.integers(30, size=(categories, rows))
    signal = x[0] * x[1] + np.sin(2 * x[2]) + codes[0] % 3 + rng.normal(0, 0.3, rows)
    columns = {f"x{i}": values for i, values in enumerate(x)}
    columns |= {f"c{i}": "k" + pl.Series(values).cast(pl.String) for i, values in enumerate(codes)}
    labels = "class" + pl.Series(signal.argsort().argsort() * classes // rows).cast(pl.String)
    return pl.DataFrame(columns | {"y": labels if classes else signal.round(3)})


def many_ids(rng, ids):
    users = rng.permutation(np.r_[np.arange(ids), rng.integers(ids // 10, size=ids)])
    return mixed(rng, len(users), 3, 1, 2).with_columns(user="u" + pl.Series(users).cast(pl.String))


def long_cells(rng, usual):
    lengths = rng.lognormal(np.log(usual), 0.6, 20_000).astype(int).clip(1, 9000)
    items = pl.DataFrame(
        {"row": np.repeat(np.arange(len(lengths)), lengths), "item": rng.zipf(1.3, lengths.sum()) % 20_000}
    )
    cells = items.group_by("row", maintain_order=True).agg(item=("i" + pl.col("item").cast(pl.String)).str.join("|"))
    return mixed(rng, len(lengths), 3, 1).with_columns(items=cells["item"])


SHAPES = {
    "tiny": lambda rng, times: mixed(rng, 150 * times, 4, 1, 3),
    "usual": lambda rng, times: mixed(rng, 50_000 * times, classes=2),
    "long": lambda rng, times: mixed(rng, 2_000_000 * times),
    "columns": lambda rng, times: mixed(rng, 5000, 900 * times, 100 * times),
    "classes": lambda rng, times: mixed(rng, 50_000, classes=100 * times),
    "ids": lambda rng, times: many_ids(rng, 1_000_000 * times),
    "cells": lambda rng, times: long_cells(rng, 100 * times),
}


def write(folder, name, times=1):
    path = folder / f"{name}-{times}.csv"
    if not path.exists():
        SHAPES[name](np.random.default_rng(0), times).write_csv(path)
    return path


if __name__ == "__main__":
    print(write(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
