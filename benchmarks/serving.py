"""`broadloom serve` under one-row requests on 32 connections.

    python benchmarks/serving.py SUITE_DIR {speed,soak} [--work DIR] [--seconds N] [--tables A,B]

`speed` compares it with CatBoost behind FastAPI. `soak` runs for a long time and checks every reply, while it replaces
the model file every two seconds, each fifth time with a damaged one.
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
from typing import NamedTuple

import numpy as np
import psutil
import uvloop
from harness import BROADLOOM, HERE, peer_python, print_table, timed
from predicting import arguments, prepared

CONNECTIONS = 32
"""Enough to keep the server busy at all times."""
SPEED_SECONDS = 8
"""The default. It gives even the slower server some 25,000 requests, enough for a steady 99th percentile."""
SOAK_SECONDS = 600
"""The default. It gives 300 replacements, over which a leak of memory would show."""
WARM_UP_SECONDS = 0.5
"""The first requests fill caches, and are not measured."""
REPLACEMENT_SECONDS = 2
"""Long enough for the server to notice a file, load it and serve from it."""
TOLERANCE = 1e-5
"""A row's probability differs by float32 rounding between batches of different sizes."""
REQUEST_HEAD = b"POST /v1/models/model:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


class Load:
    """Clients that each send their next request as soon as they have the reply to the last.

    They speak HTTP by hand, because they run on the server's cores, and a library would take more time than it does.

    Args:
        port: The server's, on 127.0.0.1.
        rows: Each is sent as a request of its own, in turn and again and again.
        is_right: Judges a reply, from the index of its row and its body. By default only the status counts.
    """

    def __init__(self, port, rows, is_right=lambda index, body: True):
        bodies = [json.dumps({"instances": [row]}).encode() for row in rows]
        requests = [REQUEST_HEAD % len(body) + body for body in bodies]
        self._requests = itertools.cycle(enumerate(requests))
        self._port = port
        self._is_right = is_right
        self.latencies = array("f")
        self.failures = 0

    def run_during(self, coroutine):
        """Send requests until the coroutine ends."""

        async def run():
            task = asyncio.create_task(coroutine)
            clients = [self._client(until=task) for _ in range(CONNECTIONS)]
            await asyncio.gather(task, *clients)

        uvloop.run(run())

    async def _client(self, until):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        while not until.done():
            start = time.perf_counter()
            index, request = next(self._requests)
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")  # a dropped connection ends the benchmark here
            body = await reader.readexactly(content_length(head))
            self.latencies.append(time.perf_counter() - start)
            if not (head.startswith(b"HTTP/1.1 200") and self._is_right(index, body)):
                self.failures += 1
        writer.close()


def content_length(head):
    _, _, rest = head.partition(b"content-length: ")
    digits, _, _ = rest.partition(b"\r")
    return int(digits)


class Server(NamedTuple):
    port: int
    process: psutil.Process


@contextmanager
def running(*command):
    """Run a server's command, with a free port added as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        _, port = placeholder.getsockname()
    with subprocess.Popen([*map(str, command), str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{command} ended at once")
                time.sleep(0.05)
            yield Server(port, psutil.Process(process.pid))
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Speed(NamedTuple):
    requests_per_second: float
    p99_ms: float


def measure_speed(command, rows, seconds):
    with running(*command) as server:
        Load(server.port, rows).run_during(asyncio.sleep(WARM_UP_SECONDS))
        load = Load(server.port, rows)
        load.run_during(asyncio.sleep(seconds))
    if load.failures:
        raise RuntimeError(f"{command} failed {load.failures} requests")
    return Speed(len(load.latencies) / seconds, 1000 * np.quantile(load.latencies, 0.99))


SPEED_HEADER = ["table", "Broadloom, requests/s", "CatBoost", "ratio", "Broadloom, p99 ms", "CatBoost"]


def speed(table, folder, seconds):
    """A line under `SPEED_HEADER`."""
    rows = json.loads((folder / "rows.json").read_text())
    broadloom = measure_speed([BROADLOOM, "serve", folder / "model.blm", "--port"], rows, seconds)
    catboost_command = [peer_python("trees"), HERE / "peers" / "catboost_server.py", folder / "model.cbm"]
    catboost = measure_speed(catboost_command, rows, seconds)
    return (
        table,
        f"{broadloom.requests_per_second:,.0f}",
        f"{catboost.requests_per_second:,.0f}",
        f"{broadloom.requests_per_second / catboost.requests_per_second:.1f}x",
        f"{broadloom.p99_ms:.1f}",
        f"{catboost.p99_ms:.1f}",
    )


class ReplyChecker:
    """Checks that each reply is that of one of some binary models, and counts whose."""

    def __init__(self, models, rows):
        probabilities = [model.predict_proba(rows)[:, 1] for model in models]
        self._probabilities_by_row = np.transpose(probabilities).tolist()
        self.replies_by_model = [0] * len(models)

    def is_right(self, index, body):
        (prediction,) = json.loads(body)["predictions"]
        _, probability = prediction["probabilities"]
        errors = [abs(probability - expected) for expected in self._probabilities_by_row[index]]
        self.replies_by_model[errors.index(min(errors))] += 1
        return min(errors) < TOLERANCE


SOAK_HEADER = ["table", "requests", "failed", "swaps", "replies by model", "MB in each tenth of the time"]


def soak(table, folder, seconds, suite):
    """A line under `SOAK_HEADER`."""
    import broadloom as bl

    rows = json.loads((folder / "rows.json").read_text())
    first_path = folder / "model.blm"
    second_path = folder / "second.blm"
    first_model = bl.load(first_path)
    training_rows = suite / table / "train.csv.gz"
    timed(BROADLOOM, "train", training_rows, "--target", first_model.target.name, "--seed", 1, "--out", second_path)
    checker = ReplyChecker([first_model, bl.load(second_path)], rows)

    first = first_path.read_bytes()
    second = second_path.read_bytes()
    damaged = first[:-1000]
    contents = itertools.cycle([first, second, first, second, damaged])
    served_path = Path(tempfile.mkdtemp(dir=folder), "model.blm")
    served_path.write_bytes(first)
    megabytes = []

    async def keep_replacing(server):
        scratch = served_path.with_suffix(".new")
        for content in itertools.islice(contents, int(seconds / REPLACEMENT_SECONDS)):
            scratch.write_bytes(content)
            scratch.replace(served_path)
            await asyncio.sleep(REPLACEMENT_SECONDS)
            megabytes.append(server.process.memory_info().rss / 2**20)

    with running(BROADLOOM, "serve", served_path, "--port") as server:
        load = Load(server.port, rows, checker.is_right)
        load.run_during(keep_replacing(server))

    tenths = np.array_split(np.array(megabytes), min(10, len(megabytes)))
    return (
        table,
        f"{len(load.latencies):,}",
        load.failures,
        len(megabytes),
        " / ".join(f"{count:,}" for count in checker.replies_by_model),
        ", ".join(f"{tenth.max():.0f}" for tenth in tenths),
    )


def main():
    parser = arguments(__doc__, "speed", "soak")
    parser.add_argument("--seconds", type=float)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {}
        for table in given.tables.split(","):
            folders[table], _ = prepared(given.suite, table, given.work or Path(scratch))
        if given.part == "speed":
            seconds = given.seconds or SPEED_SECONDS
            print_table(SPEED_HEADER, (speed(table, folder, seconds) for table, folder in folders.items()))
        else:
            seconds = given.seconds or SOAK_SECONDS
            print_table(SOAK_HEADER, (soak(table, folder, seconds, given.suite) for table, folder in folders.items()))


if __name__ == "__main__":
    main()
