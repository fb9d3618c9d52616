"""The GPU check and benchmark: python benchmarks/gpu.py SCRATCH.

It needs CUDA builds of JAX and PyTorch in this environment, and exits with an error if a check fails.
"""

import json
import sys
from pathlib import Path

import clicks
from harness import HERE, print_table, timed

import broadloom as bl

COMMAND = [sys.executable, "-m", "broadloom"]


def speed(train, scratch):
    (spec := scratch / "gpu.toml").write_text(clicks.wide_deep_spec(100_000))
    for batch in (256, 4096):
        options = [
            "--spec",
            spec,
            "--batch-size",
            batch,
            "--epochs",
            3,
            "--device",
            "gpu",
            "--out",
            scratch / "gpu.blm",
        ]
        own = timed(sys.executable, HERE / "steady.py", train, *options).result["rate"]
        peer = timed(sys.executable, HERE / "peers/torch_wide_deep.py", batch).result["rate"]
        yield batch, f"{own:,.0f}", f"{peer:,.0f}", f"{own / peer:.1f}x"


def agreement(train, test, scratch):
    """A model's validation loss on the GPU beside its loss on the same rows on a CPU, and beside a CPU's model."""
    for name in ("wide-deep", "auto"):
        paths, seconds = {device: scratch / f"{device}.blm" for device in ("gpu", "cpu")}, {}
        for device, path in paths.items():
            options = ["--target", "click", "--model", name, "--valid", test, "--device", device, "--out", path]
            seconds[device] = timed(*COMMAND, "train", train, *options).seconds
        runs = (
            timed(*COMMAND, "evaluate", path, test, "--json", env={"JAX_PLATFORMS": "cpu"}) for path in paths.values()
        )
        moved, other = (json.loads(run.output)["metrics"]["log_loss"] for run in runs)
        there = bl.load(paths["gpu"]).validation.metrics["log_loss"]
        # The ensemble's validation score is that of its trials, so only a single network must match exactly.
        exact = name == "wide-deep"
        yield (
            name,
            f"{there:.7f}" if exact else "",
            f"{moved:.7f}",
            f"{other:.7f}",
            *(f"{s:.1f} s" for s in seconds.values()),
        )
        if (exact and abs(moved - there) > 1e-6) or abs(moved / other - 1) > 0.01:
            sys.exit(f"The {name} model differs between the GPU and the CPU.")


def main(scratch):
    scratch = Path(scratch)
    print_table(["batch", "rows/s", "PyTorch", "ratio"], speed(clicks.write(scratch, 10**6)[0], scratch))
    header = ["model", "loss on the GPU", "the same model on a CPU", "trained on a CPU", "GPU command", "CPU command"]
    print_table(header, agreement(clicks.write(scratch, 200_000)[0], clicks.write(scratch, 50_000, 1)[0], scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
