"""Ctrl-C and SIGTERM belong to the program that calls Broadloom, unless that is the command line."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from made_up import houses

import broadloom as bl
from broadloom import storage
from broadloom.host import signals
from broadloom.sklearn import Regressor
from broadloom.training import checkpoint

ROWS = houses().select("area", "rooms", "price")
OPTIONS = {"model": "linear", "epochs": 6}


@pytest.fixture(autouse=True)
def usual_handlers():
    """Those of an interactive Python. A test run in the background would ignore Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler), signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGINT, previous[0])
    signal.signal(signal.SIGTERM, previous[1])


def sender(*numbers, call=3):
    """A callback that sends signals to this process once, and lists the epochs that it has seen."""

    def send(entry):
        send.epochs.append(entry["epoch"])
        if len(send.epochs) == call:
            for number in numbers:
                signal.raise_signal(number)

    send.epochs = []
    return send


@pytest.mark.parametrize(
    "train",
    [
        lambda **options: bl.train(ROWS, "price", **options),
        lambda **options: Regressor(**options).fit(ROWS.drop("price"), ROWS["price"]),
        lambda **options: bl.tune(ROWS, "price", space={"learning_rate": [0.1, 0.2, 0.3]}, **options),
    ],
    ids=["train", "scikit-learn", "tune"],
)
def test_ctrl_c_raises_and_training_goes_no_further(train):
    send = sender(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(**OPTIONS, callbacks=[send])
    assert send.epochs == [1, 2, 3]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_raises_in_a_later_trial_too_and_the_search_resumes(tmp_path):
    search = {"space": {"learning_rate": [0.1, 0.2]}, "checkpoint_dir": tmp_path, "out": tmp_path / "best.blm"}
    with pytest.raises(KeyboardInterrupt):
        bl.tune(ROWS, "price", **OPTIONS, **search, callbacks=[sender(signal.SIGINT, call=8)])
    assert not (tmp_path / "best.blm").exists()
    count = sender()
    bl.tune(ROWS, "price", **OPTIONS, **search, callbacks=[count])
    assert count.epochs.count(1) == 1


def test_the_hosts_handler_runs_after_the_checkpoint_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 1000)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(number))
    with pytest.raises(SystemExit, match="15"):
        bl.train(ROWS, "price", **OPTIONS, checkpoint_dir=tmp_path, callbacks=[sender(signal.SIGTERM)])
    count = sender()
    bl.train(ROWS, "price", **OPTIONS, checkpoint_dir=tmp_path, callbacks=[count])
    assert count.epochs == [4, 5, 6]


@pytest.mark.parametrize("checkpointed", [False, True])
def test_training_finishes_if_the_hosts_handler_lets_the_program_go_on(tmp_path, checkpointed):
    received, send = [], sender(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    model = bl.train(ROWS, "price", **OPTIONS, checkpoint_dir=tmp_path if checkpointed else None, callbacks=[send])
    assert received == [signal.SIGTERM]
    assert send.epochs == [1, 2, 3, 4, 5, 6]
    np.testing.assert_array_equal(model.predict(ROWS), bl.train(ROWS, "price", **OPTIONS).predict(ROWS))


def test_an_ignored_signal_stays_ignored(tmp_path):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    send = sender(signal.SIGINT)
    bl.train(ROWS, "price", **OPTIONS, checkpoint_dir=tmp_path, callbacks=[send])
    assert send.epochs == [1, 2, 3, 4, 5, 6]


def test_neither_a_failed_save_nor_another_signal_loses_a_signal(tmp_path, monkeypatch):
    def fill_the_disk(entry):
        if entry["epoch"] == 3:
            monkeypatch.setattr(storage, "write", lambda *_: os.write(-1, b""))

    received = []
    signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    callbacks = [sender(signal.SIGINT, signal.SIGTERM), fill_the_disk]
    with pytest.raises(KeyboardInterrupt):
        bl.train(ROWS, "price", **OPTIONS, checkpoint_dir=tmp_path, callbacks=callbacks)
    assert received == [signal.SIGTERM]


def test_sigterm_ends_a_program_that_has_no_handler(tmp_path):
    code = f"""
import signal, broadloom as bl
stop = lambda entry: entry["epoch"] == 3 and signal.raise_signal(signal.SIGTERM)
bl.train("rows.csv", "price", **{OPTIONS}, checkpoint_dir="saved", callbacks=[stop])
"""
    ROWS.write_csv(tmp_path / "rows.csv")
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGTERM
    count = sender()
    bl.train(tmp_path / "rows.csv", "price", **OPTIONS, checkpoint_dir=tmp_path / "saved", callbacks=[count])
    assert count.epochs == [4, 5, 6]


def test_ctrl_c_ends_a_wait_for_other_threads():
    signal.siginterrupt(signal.SIGINT, False)  # as importing Polars does
    finished = threading.Event()
    give_up = threading.Timer(20, finished.set)
    give_up.start()
    with pytest.raises(KeyboardInterrupt), signals.prompt_ctrl_c():
        threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        finished.wait()
    give_up.cancel()
    assert not finished.is_set()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the handler from Linux's struct sigaction")
def test_a_handler_that_native_code_has_set_is_put_back(tmp_path):
    def native_handler():
        action = (ctypes.c_void_p * 64)()
        ctypes.CDLL(None).sigaction(int(signal.SIGTERM), None, action)
        return action[0]

    ctypes.CDLL(None).signal(int(signal.SIGTERM), ctypes.CDLL(None).getpid)
    before = native_handler()
    bl.train(ROWS, "price", **OPTIONS, checkpoint_dir=tmp_path)
    assert native_handler() == before


def test_a_signal_that_arrives_in_a_finalizer_still_ends_a_command():
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(signals.Terminated), signals.owned_by_command():
        Garbage()
        for _ in range(1000):
            time.sleep(0.01)


@pytest.fixture
def interrupted(cli, tmp_path, monkeypatch):
    """Run a training command, which gets these signals after the third epoch."""
    from broadloom.training.callbacks import Callbacks

    monkeypatch.chdir(tmp_path)
    ROWS.write_csv("rows.csv")
    real = Callbacks.on_epoch_end

    def run(command, *words, numbers=(signal.SIGTERM,), call=3):
        send = sender(*numbers, call=call)
        monkeypatch.setattr(Callbacks, "on_epoch_end", lambda callbacks, entry: send(entry) or real(callbacks, entry))
        return cli(command, "rows.csv", "--target", "price", "--model", "linear", "--epochs", 6, *words)

    return run


def test_the_command_saves_its_best_model_beside_an_existing_file(interrupted, tmp_path):
    assert interrupted("train", "--out", "m.blm", numbers=[signal.SIGINT])[0] == 130
    first = (tmp_path / "m.blm").read_bytes()
    for name in ("m.interrupted.blm", "m.interrupted-2.blm"):
        status, _, notices = interrupted("train", "--out", "m.blm", numbers=[signal.SIGTERM] * 2)
        assert status == 143
        assert name in notices
        assert bl.load(name).record.signal == signal.SIGTERM
    assert (tmp_path / "m.blm").read_bytes() == first


def test_a_second_ctrl_c_ends_the_command_without_a_model(interrupted, tmp_path):
    assert interrupted("train", "--out", "m.blm", numbers=[signal.SIGINT] * 2)[0] == 130
    assert not (tmp_path / "m.blm").exists()


def test_an_interrupted_search_leaves_an_earlier_model_and_its_spec(interrupted, tmp_path):
    for name in ("m.blm", "m.best.toml"):
        (tmp_path / name).write_text("earlier")
    assert interrupted("tune", "--out", "m.blm", "--trials", 5, call=8)[0] == 143
    assert {(tmp_path / name).read_text() for name in ("m.blm", "m.best.toml")} == {"earlier"}
    assert len(bl.load("m.interrupted.blm").extras["tuning"]["trials"]) == 1
    assert (tmp_path / "m.interrupted.best.toml").exists()
