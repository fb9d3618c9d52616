"""Streaming, resuming and clusters on made-up click logs: python benchmarks/scale.py SCRATCH [CHECK ...].

SCRATCH needs 10 GB. The checks are growth, streaming, wabbit, cluster and kills.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import clicks
from harness import BROADLOOM, HERE, peer_python, print_table, timed


class Bench:
    def __init__(self, scratch):
        self.scratch, self.model = scratch, scratch / "scale.blm"
        self.test, self.best = clicks.write(scratch, 200_000, seed=1)

    def arguments(self, rows, spec):
        (path := self.scratch / "scale.toml").write_text(spec)
        return [clicks.write(self.scratch, rows)[0], "--spec", path, "--out", self.model]

    def loss(self):
        return json.loads(timed(BROADLOOM, "evaluate", self.model, self.test, "--json").output)["metrics"]["log_loss"]

    def wide_deep(self, rows, *options):
        run = timed(sys.executable, HERE / "steady.py", *self.arguments(rows, clicks.wide_deep_spec(100_000)), *options)
        return f"{run.seconds:.1f} s", f"{run.result['rate']:,.0f}", f"{run.peak_mb:,.0f} MB", f"{self.loss():.4f}"

    def growth(self):
        rows = ((f"{n:,}", *self.wide_deep(n, "--memory-limit", "1GB")) for n in (2_000_000, 20_000_000))
        print_table(["rows", "whole command", "rows/s", "peak memory", "test loss"], rows)

    def streaming(self):
        rows = ((limit, *self.wide_deep(2_000_000, "--memory-limit", limit)) for limit in ("20GB", "500MB"))
        print_table(["memory limit", "whole command", "rows/s", "peak memory", "test loss"], rows)

    def wabbit(self, rows=5_000_000):
        arguments = self.arguments(rows, clicks.linear_spec())
        train, test = map(clicks.as_vowpal_wabbit, (arguments[0], self.test))
        peer, saved = [peer_python("vowpalwabbit"), HERE / "peers/wabbit.py"], self.scratch / "scale.vw.model"
        runs = [
            ("Broadloom", timed(BROADLOOM, "train", *arguments), self.loss()),
            ("Vowpal Wabbit", timed(*peer, "train", train, saved), timed(*peer, "test", test, saved).result),
        ]
        lines = ((name, f"{run.seconds:.1f} s", f"{run.peak_mb:,.0f} MB", f"{loss:.4f}") for name, run, loss in runs)
        print_table(["", "whole command", "peak memory", "test loss"], lines)

    def cluster(self):
        print_table(["workers", "whole command", "test loss", "bytes a step"], map(self.on_workers, (1, 2)))

    def on_workers(self, count, rows=2_000_000, epochs=6):
        import distributed

        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
        arguments, cores = self.arguments(rows, clicks.wide_deep_spec(10_000)), sorted(os.sched_getaffinity(0))
        with (
            tempfile.TemporaryDirectory() as cache,
            distributed.LocalCluster(
                n_workers=count, threads_per_worker=1, env={"JAX_COMPILATION_CACHE_DIR": cache}, **local
            ) as made,
            distributed.Client(made) as client,
        ):
            for core, worker in zip(cores, client.nthreads(), strict=False):
                client.run(pin, core, workers=[worker])
            before = loopback_bytes()
            run = timed(BROADLOOM, "train", *arguments, "--epochs", epochs, "--cluster", made.scheduler_address)
            traffic = (loopback_bytes() - before) / (epochs * rows / 256)
        return count, f"{run.seconds:.1f} s", f"{self.loss():.4f}", f"{traffic:,.0f}"

    def kills(self, times=20):
        """Each run is killed once, at a random moment after its first checkpoint, and then run again."""
        arguments = [*self.arguments(30_000, clicks.wide_deep_spec(1000)), "--epochs", 25, "--no-progress"]
        rng, same, killed = random.Random(0), 0, 0
        with tempfile.TemporaryDirectory() as cache:
            timed(BROADLOOM, "train", *arguments, cache=cache)
            seconds, expected = timed(BROADLOOM, "train", *arguments, cache=cache).seconds, self.model.read_bytes()
            while killed < times:
                with tempfile.TemporaryDirectory() as folder:
                    command = [str(word) for word in (BROADLOOM, "train", *arguments, "--checkpoint-dir", folder)]
                    self.model.unlink(missing_ok=True)
                    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                    process = subprocess.Popen(command, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, **quiet)
                    while process.poll() is None and not any(Path(folder).glob("*.blc")):
                        time.sleep(0.001)
                    time.sleep(rng.uniform(0, 0.7 * seconds))
                    process.kill()
                    if process.wait():
                        timed(*command, cache=cache)
                        killed, same = killed + 1, same + (self.model.read_bytes() == expected)
        print(f"{killed} kills at random moments: {same} final models identical, byte for byte, to the unbroken one")


def pin(core):
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


def loopback_bytes():
    import psutil

    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def main(scratch, *checks):
    bench = Bench(Path(scratch).resolve())
    print(f"The true probabilities give a test loss of {bench.best:.4f}.")
    for check in checks or ("growth", "streaming", "wabbit", "cluster", "kills"):
        getattr(bench, check)()


if __name__ == "__main__":
    main(*sys.argv[1:])
