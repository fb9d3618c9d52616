"""The two ends of the range, start-up and wide networks, beside peers: python benchmarks/ends.py SCRATCH."""

import sys
import time
from pathlib import Path

import numpy as np
import shapes
from harness import BROADLOOM, HERE, peer_python, print_table, timed

CATBOOST = "import catboost, pandas; rows = pandas.read_csv({data!r}); labels = rows.pop('y'); model = catboost.CatBoostClassifier(verbose=0, allow_writing_files=False); "  # noqa: E501


def best(*command):
    """The quickest of three runs, each with an empty compilation cache."""
    runs = [timed(*command) for _ in range(3)]
    return min(run.seconds - (run.result["testing"] if "keras" in str(command[0]) else 0) for run in runs)


def start_up(scratch):
    data, saved, trees = scratch / "150.csv", scratch / "150.blm", str(scratch / "150.cbm")
    shapes.mixed(np.random.default_rng(0), 150, 4, 1, 3).drop("c0").write_csv(data)
    yield "`--help`", f"{best(BROADLOOM, '--help'):.2f} s", "", ""
    yield "`inspect`", f"{best(BROADLOOM, 'inspect', data):.2f} s", "", ""
    train = [BROADLOOM, "train", data, "--target", "y", "--out", saved]
    keras = best(peer_python("keras"), HERE / "peers/keras_dnn.py", data, data, "y", 100)
    same = ["--model", "dnn", "--hidden", "32,16", "--dropout", 0.25, "--epochs", 100]
    for name, options in (("`train`, 32-16, 100 epochs", same), ("`train`, the default model", [])):
        own = best(*train, *options)
        yield name, f"{own:.2f} s", f"Keras, 32-16: {keras:.2f} s", f"{keras / own:.1f}x"
    script = CATBOOST.format(data=str(data))
    timed(peer_python("trees"), "-c", f"{script}model.fit(rows, labels).save_model({trees!r})")
    peer = best(peer_python("trees"), "-c", f"{script}print(model.load_model({trees!r}).predict_proba(rows))")
    own = best(BROADLOOM, "predict", saved, data)
    yield "`predict`, the default model", f"{own:.2f} s", f"CatBoost: {peer:.2f} s", f"{peer / own:.1f}x"


def matrix_speed(rows=2048, size=2048):
    """Floating-point operations a second in float32 products of (rows, size) with (size, size), on all cores."""
    import jax

    repeats, seconds = 2048**3 // (rows * size**2), []
    products = jax.jit(lambda x, kernel: jax.lax.fori_loop(0, repeats, lambda _, x: x @ kernel, x))
    operands = jax.numpy.ones((rows, size)), jax.numpy.eye(size)
    for _ in range(8):
        start = time.perf_counter()
        products(*operands).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(seconds)


def wide(scratch, inputs=32):
    data, peak = scratch / "numbers.csv", matrix_speed()
    shapes.mixed(np.random.default_rng(0), 100_000, inputs, 1).drop("c0").write_csv(data)
    for width, batch in ((256, 256), (256, 1024), (512, 512)):
        options = ["--model", "dnn", "--hidden", f"{width},{width},{width}", "--batch-size", batch, "--epochs", 3]
        own = timed(
            sys.executable, HERE / "steady.py", data, "--target", "y", "--out", scratch / "wide.blm", *options
        ).result["rate"]
        peer = timed(peer_python("torch"), HERE / "peers/torch_wide.py", inputs, width, batch).result["rate"]
        operations = 4 * inputs * width + 6 * (2 * width + 1) * width  # the inputs need no gradient
        share = f"{own * operations / peak:.0%} of {peak / 1e9:.0f} GFLOP/s"
        alone = f"{matrix_speed(batch, width) / peak:.0%}"
        yield f"3 x {width}, batch {batch}", f"{own:,.0f}", share, alone, f"{peer:,.0f}", f"{own / peer:.1f}x"


def main(scratch, *parts):
    scratch = Path(scratch)
    scratch.mkdir(parents=True, exist_ok=True)
    if "wide" not in parts:
        print_table(["on 150 rows", "whole command", "peer", "ratio"], start_up(scratch))
    if "start" not in parts:
        print_table(
            ["network", "rows/s", "of the matrix speed", "one product alone", "PyTorch", "ratio"], wide(scratch)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
