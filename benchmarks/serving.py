"""`broadloom serve` under one-row requests on 32 connections: beside CatBoost behind FastAPI, or for a long time.

    python benchmarks/serving.py SUITE_DIR {speed,soak} [--work DIR] [--seconds N] [--tables A,B]

The soak replaces the model file every two seconds, each fifth time with a damaged one, and checks every reply.
"""

import asyncio
import itertools
import json
import socket
import subprocess
import tempfile
import time
from array import array
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import uvloop
from harness import BROADLOOM, HERE, peer_python, print_table, timed
from predicting import arguments, prepared

CONNECTIONS = 32


class Load:
    """Each connection sends its next request as soon as it has the reply to the last."""

    def __init__(self, port, rows, check=lambda row, body: True):
        head = b"POST /v1/models/model:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        bodies = [json.dumps({"instances": [row]}).encode() for row in rows]
        self._requests = itertools.cycle(enumerate(head % len(body) + body for body in bodies))
        self._port, self._check, self.latencies, self.failures = port, check, array("f"), 0

    async def _client(self, timer):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        while not timer.done():
            start = time.perf_counter()
            row, request = next(self._requests)
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")  # a dropped connection ends the benchmark here
            body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
            self.latencies.append(time.perf_counter() - start)
            self.failures += not (head.startswith(b"HTTP/1.1 200") and self._check(row, body))
        writer.close()

    def run(self, during):
        async def together():
            timer = asyncio.create_task(during)
            await asyncio.gather(timer, *(self._client(timer) for _ in range(CONNECTIONS)))

        uvloop.run(together())
        return self


@contextmanager
def running(*command):
    """A server, whose last argument is a free port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*map(str, command), str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None:
                    raise RuntimeError(f"{command} ended at once")
                time.sleep(0.05)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def speed(table, folder, seconds):
    rows, found = json.loads((folder / "rows.json").read_text()), []
    peer = (peer_python("trees"), HERE / "peers" / "catboost_server.py", folder / "model.cbm")
    for command in ((BROADLOOM, "serve", folder / "model.blm", "--port"), peer):
        with running(*command) as (port, _):
            Load(port, rows).run(asyncio.sleep(0.5))
            load = Load(port, rows).run(asyncio.sleep(seconds))
        if load.failures:
            raise RuntimeError(f"{command} failed {load.failures} requests")
        found.append((len(load.latencies) / seconds, 1000 * np.quantile(load.latencies, 0.99)))
    (own, own_p99), (other, other_p99) = found
    return table, f"{own:,.0f}", f"{other:,.0f}", f"{own / other:.1f}x", f"{own_p99:.1f}", f"{other_p99:.1f}"


def soak(table, folder, seconds, suite):
    import broadloom as bl

    rows, first = json.loads((folder / "rows.json").read_text()), bl.load(folder / "model.blm")
    second = folder / "second.blm"
    timed(
        BROADLOOM, "train", suite / table / "train.csv.gz", "--target", first.target.name, "--seed", 1, "--out", second
    )
    expected = np.array([model.predict_proba(rows)[:, 1] for model in (first, bl.load(second))]).T.tolist()
    good = [(folder / "model.blm").read_bytes(), second.read_bytes()]
    contents, by_model, memory = itertools.cycle([*good, *good, good[0][:-1000]]), [0, 0], []

    def check(row, body):
        probability = json.loads(body)["predictions"][0]["probabilities"][1]
        gaps = [abs(probability - each) for each in expected[row]]
        by_model[gaps[1] < gaps[0]] += 1
        return min(gaps) < 1e-5

    async def swap():
        for _ in range(int(seconds / 2)):
            served.with_suffix(".new").write_bytes(next(contents))
            served.with_suffix(".new").replace(served)
            await asyncio.sleep(2)
            memory.append(process.memory_info().rss / 2**20)

    served = Path(tempfile.mkdtemp(dir=folder), "model.blm")
    served.write_bytes(good[0])
    with running(BROADLOOM, "serve", served, "--port") as (port, process):
        load = Load(port, rows, check).run(swap())
    tenths = ", ".join(f"{part.max():.0f}" for part in np.array_split(np.array(memory), min(10, len(memory))))
    return table, f"{len(load.latencies):,}", load.failures, len(memory), f"{by_model[0]:,} / {by_model[1]:,}", tenths


def main():
    parser = arguments(__doc__, "speed", "soak")
    parser.add_argument("--seconds", type=float)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ready = {name: prepared(given.suite, name, given.work or Path(scratch))[0] for name in given.tables.split(",")}
        if given.part == "speed":
            header = ["table", "Broadloom, requests/s", "CatBoost", "ratio", "Broadloom, p99 ms", "CatBoost"]
            print_table(header, (speed(name, ready[name], given.seconds or 8) for name in ready))
        else:
            header = ["table", "requests", "failed", "swaps", "replies by model", "MB in each tenth of the time"]
            print_table(header, (soak(name, ready[name], given.seconds or 600, given.suite) for name in ready))


if __name__ == "__main__":
    main()
