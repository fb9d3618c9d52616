"""Made-up click logs with a planted signal, so that the best possible loss is known."""

from pathlib import Path

import numpy as np
import polars as pl

NUMBERS = [f"n{i}" for i in range(13)]
IDS = [f"c{i}" for i in range(26)]
_SIZES = np.geomspace(4, 1_000_000, len(IDS)).astype(int)
_BLOCK = 250_000


def blocks(rows, seed):
    """Yield frames, each with its rows' true probabilities. Every seed draws from the same world."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    effects = [world.normal(0, 0.25, size) for size in _SIZES]
    names = [pl.Series(world.integers(16**7, 16**8, size).tolist()).cast(pl.String).str.slice(0, 8) for size in _SIZES]
    slopes = world.normal(0, 0.12, len(NUMBERS))
    for start in range(0, rows, _BLOCK):
        count = min(_BLOCK, rows - start)
        counts = np.floor(rng.lognormal(1, 1, (len(NUMBERS), count))).astype(np.int32)
        logits, columns = -1.3 + slopes @ (np.log1p(counts) - 1.25), dict(zip(NUMBERS, counts, strict=True))
        for name, size, effect, spelt in zip(IDS, _SIZES, effects, names, strict=True):
            ids = ((size + 1) ** rng.random(count)).astype(np.int64) - 1  # Zipf's law
            logits += effect[ids]
            columns[name] = ("x" + spelt.gather(ids)).str.slice(0, 8)
        truth = 1 / (1 + np.exp(-logits))
        yield pl.DataFrame({"click": (rng.random(count) < truth).astype(np.int8), **columns}), truth


def write(folder, rows, seed=0):
    """Write a CSV, unless it is there already. Returns its path and the log-loss of the true probabilities."""
    path = Path(folder) / f"clicks-{rows}-{seed}.csv"
    note = path.with_suffix(".best")
    if not note.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        total = 0.0
        with path.open("wb") as out:
            for number, (frame, truth) in enumerate(blocks(rows, seed)):
                frame.write_csv(out, include_header=number == 0)
                total -= np.log(np.where(frame["click"].to_numpy(), truth, 1 - truth)).sum()
        note.write_text(str(total / rows))
    return path, float(note.read_text())


def wide_deep_spec(buckets):
    """The spec of a wide-and-deep model with so many buckets for each of the ids."""
    hashed = [f'{{hashed = "{name}", buckets = {buckets}}}' for name in IDS]
    deep = [f'{{numeric = "{name}", scale = "log"}}' for name in NUMBERS] + [
        f"{{embedding = {h}, dim = 8}}" for h in hashed
    ]
    return (
        'target = "click"\nhidden = [128, 64]\nbatch_size = 256\nepochs = 1\n'
        'optimizer = "adagrad"\nlearning_rate = 0.02\n'
        f"wide = [{', '.join(hashed)}]\ndeep = [{', '.join(deep)}]\n"
    )


def linear_spec():
    """The spec of a hashed linear model with FTRL. The numbers go in as logarithms."""
    wide = [f'{{numeric = "{name}", scale = "log"}}' for name in NUMBERS]
    wide += [f'{{hashed = "{name}", buckets = 131072}}' for name in IDS]
    return f'target = "click"\nepochs = 1\nsplit = "none"\nlearning_rate = 0.05\nwide = [{", ".join(wide)}]\n'


def as_vowpal_wabbit(path):
    """The same rows in Vowpal Wabbit's format, with the same logarithms."""
    out = path.with_suffix(".vw")
    if not out.exists():
        numbers = [f"{name}:" + (pl.col(name).log1p() - 1.25).round(3).cast(pl.String) for name in NUMBERS]
        ids = [f"{name}=" + pl.col(name) for name in IDS]
        line = pl.concat_str((2 * pl.col("click") - 1).cast(pl.String), pl.lit("|"), *numbers, *ids, separator=" ")
        pl.scan_csv(path).select(line).sink_csv(out, include_header=False, quote_style="never")
    return out
