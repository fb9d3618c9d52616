"""A real scheduler and two worker processes, all on 127.0.0.1."""

import os
import signal
import socket
import sys
import time

import dask.dataframe as dd
import distributed
import numpy as np
import polars as pl
import pytest
from made_up import clicks

import broadloom as bl
from broadloom.api.training import run_training
from broadloom.options import Options
from broadloom.training.distributed import dask_strategy, workers
from broadloom.training.distributed.local_sgd import Changes, merge

TEST = clicks(10_000, seed=1)
COLUMNS = [bl.vocabulary("site"), bl.hashed("user", 50_000)]
OPTIONS = {"model": bl.WideDeep(COLUMNS, [bl.numeric("visits"), *map(bl.embedding, COLUMNS)], hidden=[16]), "epochs": 3}


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, silence_logs=50, **local) as made,
        distributed.Client(made, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    clicks(40_000).sort("click").write_csv(path := tmp_path_factory.mktemp("rows") / "clicks.csv")
    return path


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    monkeypatch.setattr(dask_strategy, "_PAGE_ROWS", 2000)


def loss(model):
    return model.evaluate(TEST).metrics["log_loss"]


def test_one_model_learns_from_all_shards_and_survives_a_lost_worker(client, data, tmp_path, caplog):
    model = bl.train(data, "click", cluster=client.scheduler.address, **OPTIONS)
    model.save(tmp_path / "model.blm")
    assert model.record.rows == 40_000
    assert loss(bl.load(tmp_path / "model.blm")) == pytest.approx(loss(bl.train(data, "click", **OPTIONS)), rel=0.01)
    assert client.run(lambda: len(workers._MEMORY_BY_RUN)) == dict.fromkeys(client.nthreads(), 0)

    def lose_one(entry):
        if entry["epoch"] == 1:
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

    again = bl.train(data, "click", cluster=client, callbacks=[lose_one], **OPTIONS)
    assert "was lost" in caplog.text
    np.testing.assert_array_equal(again.predict_proba(TEST), model.predict_proba(TEST))
    client.wait_for_workers(2, 60)


def test_the_report_on_a_run_finds_each_shards_validation_rows(client, data):
    options = Options.parse({"target": "click", "model": "linear", "epochs": 1, "cluster": client})
    run = run_training(data, options, time.time())
    report, clicks = run.report(), pl.read_csv(data)["click"]
    assert report.rows == run.model.validation.rows
    assert {name: score.value for name, score in report.scores.items()} == pytest.approx(run.model.validation.metrics)
    assert all(clicks[example.row - 1] == example.actual for each in report.examples.values() for example in each)


def test_an_ensemble_takes_turns_on_a_dask_frame(client):
    rows = clicks(8000)
    model = bl.train(dd.from_pandas(rows.to_pandas(), npartitions=4), "click", cluster=client, effort="fast")
    assert model.record.rows == 8000
    assert loss(model) == pytest.approx(loss(bl.train(rows, "click", effort="fast")), rel=0.02)


def test_a_workers_bad_row_is_reported(client, tmp_path):
    (tmp_path / "rows.csv").write_text(
        clicks(5000).write_csv() + "1,too few\n" + clicks(5000).write_csv(include_header=False)
    )
    with pytest.raises(bl.BroadloomError, match=r"5,?002"):
        bl.train(tmp_path / "rows.csv", "click", cluster=client, **OPTIONS)


def test_a_worker_with_another_version_is_refused(client, data):
    client.run(lambda: setattr(bl, "__version__", "0.0.1"))
    try:
        with pytest.raises(bl.BroadloomError, match=r"The worker .* has Broadloom 0\.0\.1"):
            bl.train(data, "click", cluster=client, **OPTIONS)
    finally:
        client.run(lambda version: setattr(bl, "__version__", version), bl.__version__)


def test_a_scheduler_without_broadloom_is_refused(client, data, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(bl.BroadloomError, match="The scheduler has no Broadloom"):
        patch.setitem(sys.modules, "broadloom", None)  # this cluster's scheduler runs in this process
        workers.Workers(client)


def test_losing_every_worker_is_an_error(client, data, monkeypatch):
    monkeypatch.setattr(workers, "_RETURN_SECONDS", 1)
    with pytest.raises(bl.BroadloomError, match="no worker"):
        bl.train(
            data,
            "click",
            cluster=client,
            callbacks=[lambda entry: client.cluster.scale(0)],
            **OPTIONS | {"epochs": 1000},
        )


def test_an_unreachable_scheduler_is_an_error(data, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as closed, pytest.raises(bl.BroadloomError, match="Cannot reach the scheduler"):
        closed.bind(("127.0.0.1", 0))
        bl.train(data, "click", cluster=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


def test_a_row_is_the_mean_of_the_workers_that_touched_it():
    def changes(dense, rows, values):
        return Changes(
            {("params", "deep"): np.float32([dense]), ("tables", "t"): np.float32(values)[:, None]},
            {"t": np.array(rows)},
        )

    merged = merge([changes(1, [2, 5], [10, 20]), changes(5, [5, 9], [40, 50])], [3, 1])
    assert merged.rows["t"].tolist() == [2, 5, 9]
    assert [values.ravel().tolist() for values in merged.values.values()] == [[2], [10, 25, 50]]
