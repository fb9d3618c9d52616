"""Time a hand-written training loop in Broadloom, PyTorch and eager TensorFlow, on made-up rows.

    python benchmarks/own_loop.py [CASE ...]

Each loop shuffles, batches, steps, and keeps a running loss and accuracy. After a case's epochs, a further second of
them gives the mean step, and is left out of the whole script's time. PyTorch slices tensors instead of using a
DataLoader, and has its fused Adam. Ours counts at the better of two runs, and PyTorch at the best of two with one
thread and two with two.
"""

import json
import sys
import time

from harness import HERE, peer_python, print_table, timed

STEADY_SECONDS = 1
CASES = {
    "iris": {"rows": 120, "widths": [4, 10, 10, 3], "batch": 32, "optimizer": "sgd", "epochs": 200},
    "small": {"rows": 8192, "widths": [23, 32, 16, 3], "batch": 32, "optimizer": "adam", "epochs": 6},
    "medium": {"rows": 16384, "widths": [32, 64, 32, 3], "batch": 128, "optimizer": "adam", "epochs": 6},
    "large": {"rows": 16384, "widths": [32, 256, 256, 256, 3], "batch": 256, "optimizer": "adam", "epochs": 6},
}


def made_up(case):
    import numpy as np

    x = np.random.default_rng(0).standard_normal((case["rows"], case["widths"][0]), np.float32)
    return x, x[:, :3].argmax(axis=1)


def report(case, epoch):
    """Run `epoch`, which returns its loss and accuracy, and print the timings."""
    seconds = []
    for _ in range(case["epochs"]):
        start = time.perf_counter()
        _, accuracy = epoch()
        seconds.append(time.perf_counter() - start)
    start, epochs = time.perf_counter(), 0
    while (extra := time.perf_counter() - start) < STEADY_SECONDS:
        epoch()
        epochs += 1
    step = extra / epochs / -(-case["rows"] // case["batch"])
    print(json.dumps({"first": seconds[0], "step": step, "extra": extra, "accuracy": float(accuracy)}))


def ours(case):
    import broadloom as bl

    x, labels = made_up(case)
    table = {f"x{i}": column for i, column in enumerate(x.T)} | {"y": labels}
    batches = bl.Dataset(table, "y", task="multiclass").pack().shuffle().batch(case["batch"])
    network = bl.nn.Sequential([bl.nn.Dense(width, "relu") for width in case["widths"][1:-1]], bl.nn.Dense(3))
    trainer = bl.Trainer(network, batches, optimizer=case["optimizer"], learning_rate=0.01)

    def epoch():
        mean_loss, accuracy = bl.metrics.Mean(), bl.metrics.Accuracy()
        for x, labels in batches:
            loss, probabilities = trainer.step(x, labels)
            mean_loss.update(loss, len(labels))
            accuracy.update(probabilities, labels)
        return mean_loss.result(), accuracy.result()

    report(case, epoch)


def compare(name):
    case = json.dumps(CASES[name])

    def peer(library, *settings):
        script = HERE / "peers" / f"own_loop_{library}.py"
        return timed(peer_python(library), script, case, *settings, env={"PYTHONPATH": str(HERE)})

    def best(runs):
        return min(runs, key=lambda run: run.result["step"])

    torch = best(peer("torch", threads) for threads in (1, 2, 1, 2))
    own = best(timed(sys.executable, __file__, "--ours", case) for _ in range(2))
    for library, run in (("Broadloom", own), ("PyTorch", torch), ("tf.GradientTape", peer("tensorflow"))):
        found = run.result
        yield [
            f"{'-'.join(map(str, CASES[name]['widths']))}, {CASES[name]['optimizer']}, batch {CASES[name]['batch']}",
            library,
            f"{found['step'] * 1e6:,.0f}",
            f"{found['step'] / own.result['step']:.1f}x",
            f"{found['first']:.2f}",
            f"{run.seconds - found['extra']:.1f}",
            f"{found['accuracy']:.2f}",
        ]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ours"]:
        ours(json.loads(sys.argv[2]))
    else:
        header = ["network", "loop", "µs a step", "against ours", "first epoch, s", "whole script, s", "accuracy"]
        print_table(header, (row for name in sys.argv[1:] or CASES for row in compare(name)))
