"""A forked worker answers as its parent does, or is refused with the remedy. It never hangs."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
from made_up import houses

import broadloom as bl
from broadloom.prediction import predictor
from broadloom.sklearn import Regressor

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="other systems spawn their workers"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
ROWS = houses(1500).drop("sold")
OPTIONS = {"model": "linear", "epochs": 2}


def forked(work):
    """What `work` returns or raises in a forked process."""

    def run():
        try:
            writer.send(work())
        except Exception as error:
            writer.send(error)

    reader, writer = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    try:
        assert reader.poll(30), "The worker hangs."
        return reader.recv()
    finally:
        process.kill()
        process.join()


@pytest.fixture(scope="module")
def model():
    return bl.train(ROWS, "price", **OPTIONS)


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows,
        lambda rows: rows.to_pandas(),
        lambda rows: rows.to_pandas().convert_dtypes(),
        lambda rows: rows.to_arrow(),
        lambda rows: rows.to_dicts(),
        lambda rows: {column.name: column.to_numpy() for column in rows},
    ],
    ids=["polars", "pandas", "nullable pandas", "arrow", "rows", "arrays"],
)
def test_rows_in_memory_are_predicted(model, convert, monkeypatch):
    rows, expected = convert(ROWS), model.predict(ROWS)
    monkeypatch.setattr(predictor, "_WORTH_COMPILING", 0)
    np.testing.assert_allclose(forked(lambda: model.predict(rows)), expected, rtol=1e-5)


def test_an_estimator_predicts_an_array():
    x = ROWS.select("area", "rooms").to_numpy()
    estimator = Regressor(**OPTIONS).fit(x, ROWS["price"])
    np.testing.assert_allclose(forked(lambda: estimator.predict(x)), estimator.predict(x), rtol=1e-5)


def test_all_else_is_refused_with_the_remedy(model, tmp_path):
    ROWS.write_csv(path := tmp_path / "rows.csv")
    x, y = np.ones((9, 2)), np.arange(9.0)
    for work in (
        lambda: model.predict(path),
        lambda: model.evaluate(ROWS),
        lambda: model.explain(ROWS),
        lambda: model.report(ROWS),
        lambda: bl.train(ROWS, "price"),
        lambda: bl.tune(path, "price"),
        lambda: bl.inspect(path),
        lambda: bl.Dataset(path, "price"),
        lambda: bl.fit_columns([bl.numeric("area")], ROWS),
        lambda: bl.minimize(lambda x: x[0] ** 2, [(-1, 1)]),
        lambda: Regressor().fit(x, y),
    ):
        error = forked(work)
        assert isinstance(error, bl.BroadloomError)
        assert "spawn" in str(error)


def test_a_dataset_gives_the_batches_that_it_has_packed_and_refuses_new_work():
    network = bl.nn.Sequential([bl.nn.Dense(1)])
    dataset = bl.Dataset(ROWS.select("area", "price"), "price").pack(network).batch(8)
    trainer, batch = bl.Trainer(network, dataset), next(iter(dataset))
    np.testing.assert_array_equal(forked(lambda: next(iter(dataset.repeat(2))))[0], batch[0])
    for work in (lambda: list(dataset.pack([bl.numeric("area")])), lambda: trainer.step(*batch), trainer.to_model):
        assert "spawn" in str(forked(work))


def test_what_counts_is_whether_the_parent_had_started_the_threads(tmp_path):
    """Neither importing a library does that, nor does Broadloom have to be imported before the fork."""
    code = f"""
import os, signal, jax, polars as pl

def train_in_a_fork():
    if os.fork():
        return os.wait()
    signal.alarm(60)
    import broadloom as bl
    try:
        print(len(bl.train("rows.csv", "price", **{OPTIONS}).history), flush=True)
    except bl.BroadloomError as error:
        print(error, flush=True)
    os._exit(0)

train_in_a_fork()
jax.devices()
train_in_a_fork()
pl.read_csv("rows.csv")
train_in_a_fork()
"""
    ROWS.write_csv(tmp_path / "rows.csv")
    lines = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).splitlines()
    assert lines[0] == "2"
    assert "jax would hang" in lines[1]
    assert "polars would hang" in lines[2]
