"""Broadloom leaves the settings and the memory of its process as it found them."""

import gc
import logging
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import threadpoolctl
from made_up import houses

import broadloom as bl
from broadloom import errors
from broadloom.host import threads
from broadloom.training import callbacks

ROWS = houses().select("area", "rooms", "price")
OPTIONS = {"model": "linear", "epochs": 6}


def blas_threads():
    return [library["num_threads"] for library in threads._BLAS.info()]


@pytest.fixture
def three_blas_threads():
    """Set as by an environment variable: no thread remains in charge of the limit."""
    with ThreadPoolExecutor(1) as pool:
        limit = pool.submit(threadpoolctl.threadpool_limits, 3, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit.restore_original_limits).result()


def test_trainings_that_overlap_in_threads_change_no_setting(three_blas_threads):
    def state():
        filters = list(logging.getLogger("broadloom").filters)
        return dict(jax.config.values), dict(os.environ), blas_threads(), filters, gc.get_threshold()

    first_trains, second_trains, inside = threading.Event(), threading.Event(), []

    def in_first(entry):
        first_trains.set()
        assert second_trains.wait(60)

    def in_second(entry):
        second_trains.set()
        first.result(60)
        inside.extend(blas_threads())

    before = state()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(bl.train, ROWS, "price", **OPTIONS, callbacks=[in_first])
        assert first_trains.wait(60)
        pool.submit(bl.train, ROWS, "price", **OPTIONS, callbacks=[in_second]).result()
        assert state() == before
    assert set(inside) <= {1}


def test_a_trainer_and_its_rows_are_freed():
    network = bl.nn.Sequential([bl.nn.Dense(1)])
    dataset = bl.Dataset(ROWS, "price").pack(network).batch(32)
    trainer = bl.Trainer(network, dataset)
    batch = next(iter(dataset))
    trainer.step(*batch)
    trainer.apply(trainer.gradients(*batch)[1])
    references = weakref.ref(trainer), weakref.ref(dataset)
    del trainer, dataset
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize(
    ("answer", "epochs"), [(np.True_, 1), (np.False_, 6), (np.array(True), 1), (17, 6), ("text", 6)]
)
def test_any_librarys_true_from_a_callback_stops_training_and_nothing_else_does(answer, epochs):
    assert len(bl.train(ROWS, "price", **OPTIONS, callbacks=[lambda entry: answer]).history) == epochs


def test_progress_is_logged_below_the_level_of_lost_rows(caplog, monkeypatch):
    monkeypatch.setattr(callbacks, "_LOG_SECONDS", 0)
    caplog.set_level(logging.INFO, "broadloom")
    rows = ROWS.with_columns(ROWS["price"].clone().scatter(0, None))
    bl.tune(rows, "price", space={"learning_rate": [0.1, 0.2]}, **OPTIONS)
    levels = {record.getMessage().split()[0]: record.levelname for record in caplog.records}
    assert (levels["Training:"], levels["Trial"], levels["Left"]) == ("INFO", "INFO", "WARNING")
    assert caplog.text.count("Left out") == 1


def test_progress_shows_without_any_logging_set_up_unless_the_logger_is_turned_down(capsys, monkeypatch):
    logger = logging.Logger("alone")
    monkeypatch.setattr(errors, "_LOG", logger)
    errors.progress("50% done")
    logger.setLevel(logging.WARNING)
    errors.progress("60% done")
    assert capsys.readouterr().err == "50% done\n"
