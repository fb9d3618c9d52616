"""The commands that docs/scaling.md gives for a cluster, with ports that are free and one worker on a fixed one."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest
from made_up import clicks

import broadloom as bl

PAGE = Path(__file__).parents[2] / "docs/scaling.md"
OPTIONS = {"model": bl.Linear([bl.vocabulary("site")]), "epochs": 3}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client, and the processes of the scheduler and the worker's nanny."""
    scheduler, worker = re.findall(r"^\$ (dask .*) &$", PAGE.read_text(), re.MULTILINE)
    for command in (scheduler, worker):  # before anything starts, since Dask's defaults listen on every interface
        assert "--host 127.0.0.1" in command
        assert "--dashboard-address 127.0.0.1:" in command
    port = free_port()
    commands = [
        f"{scheduler.replace(':8787', ':0')} --port {port}",
        f"{worker.replace(':8786', f':{port}')} --nworkers 1 --worker-port {free_port()}",
    ]
    quiet = {"stderr": subprocess.DEVNULL, "cwd": tmp_path_factory.mktemp("dask")}
    processes = [psutil.Popen([sys.executable, "-m", *command.split()], **quiet) for command in commands]
    try:
        with distributed.Client(f"tcp://127.0.0.1:{port}", timeout=60, set_as_default=False) as client:
            client.wait_for_workers(1, 60)
            yield client, processes
    finally:
        for process in reversed(processes):
            for each in [process, *process.children(recursive=True)]:
                each.kill()
            process.wait()


def test_every_port_is_on_the_loopback_address(cluster):
    processes = [each for process in cluster[1] for each in [process, *process.children(recursive=True)]]
    listening = [port for each in processes for port in each.net_connections() if port.status == psutil.CONN_LISTEN]
    assert {port.laddr.ip for port in listening} == {"127.0.0.1"}


def test_a_run_recovers_when_its_worker_restarts_on_the_same_port(cluster, tmp_path, caplog):
    client, _ = cluster
    rows = clicks(3000)
    rows.write_csv(data := tmp_path / "clicks.csv")
    addresses = set(client.nthreads())

    def restart(entry):
        if entry["epoch"] == 1:
            (before,) = client.run(os.getpid).values()
            client.restart_workers(list(addresses))
            assert client.run(os.getpid) != dict.fromkeys(addresses, before)

    expected = bl.train(data, "click", cluster=client, **OPTIONS)
    model = bl.train(data, "click", cluster=client, callbacks=[restart], **OPTIONS)
    assert set(client.nthreads()) == addresses
    assert "is back" in caplog.text
    np.testing.assert_array_equal(model.predict_proba(rows), expected.predict_proba(rows))
