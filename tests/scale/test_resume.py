import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import filelock
import numpy as np
import pytest
import safetensors.numpy
from made_up import clicks

import broadloom as bl
from broadloom import tables
from broadloom.training import checkpoint
from broadloom.training.executor import Executor

OPTIONS = {"model": "wide-deep", "hidden": [8], "dropout": 0.1, "epochs": 4}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    clicks(12_000).write_csv(path := tmp_path_factory.mktemp("rows") / "clicks.csv")
    return path


@pytest.fixture
def file_of(data, tmp_path, monkeypatch):
    """Train, and return the model's bytes. `after` pages, `then` happens."""
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoint, "_TRAINING_PER_SAVING", 0)
    real = Executor.train

    def train(options, after=None, then=None):
        def counting(*args):
            train.pages += 1
            if train.pages == after:
                then()
            real(*args)

        train.pages = 0
        monkeypatch.setattr(Executor, "train", counting)
        bl.train(data, "click", **options).save(tmp_path / "model.blm")
        return (tmp_path / "model.blm").read_bytes()

    return train


def kill():
    raise Killed


@pytest.mark.parametrize(
    "options",
    [OPTIONS | {"memory_limit": "1MB"}, OPTIONS | {"epochs": None, "group_column": "site"}, {"effort": "fast"}],
)
def test_a_run_broken_twice_ends_as_an_unbroken_one(file_of, tmp_path, options):
    expected, pages = file_of(options), file_of.pages
    options = options | {"checkpoint_dir": tmp_path / "saved"}
    with pytest.raises(Killed):
        file_of(options, max(2, pages // 3), kill)
    with pytest.raises(KeyboardInterrupt):
        file_of(options, max(2, pages // 3), lambda: signal.raise_signal(signal.SIGINT))
    assert file_of(options) == expected
    assert file_of.pages < pages - 1
    assert file_of(options) == expected
    assert file_of.pages == 0


def test_real_signals(data, tmp_path):
    def start(name):
        options = ["--model", "dnn", "--hidden", "8", "--epochs", "700", "--batch-size", "128", "--ignore", "user"]
        command = [sys.executable, "-m", "broadloom", "train", data, "--target", "click", *options]
        return subprocess.Popen(
            [*command, "--out", name, "--checkpoint-dir", f"{name}.d"], cwd=tmp_path, stderr=subprocess.PIPE, text=True
        )

    def stop(number):
        path = tmp_path / "broken.d/checkpoint.blc"
        before, run = path.exists() and path.stat().st_mtime_ns, start("broken")
        while run.poll() is None and (path.exists() and path.stat().st_mtime_ns) == before:
            time.sleep(0.002)
        os.kill(run.pid, number)
        return run.communicate()[1], run.returncode

    unbroken = start("whole")
    assert stop(signal.SIGKILL)[1] == -signal.SIGKILL
    notices, status = stop(signal.SIGTERM)
    assert status == 143
    assert "best model so far" in notices
    assert bl.load(tmp_path / "broken").evaluate(data).rows == 12_000
    assert "Resuming" in start("broken").communicate()[1]
    unbroken.communicate()
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()


def test_another_runs_checkpoint_is_refused_by_name(tmp_path):
    def train(rows=500, buckets=10, **options):
        return bl.train(
            clicks(rows),
            "click",
            model=bl.Linear([bl.hashed("site", buckets)]),
            epochs=1,
            checkpoint_dir=tmp_path,
            **options,
        )

    train()
    saved = (tmp_path / "checkpoint.blc").read_bytes()
    for change, words in (
        ({"rows": 501}, "the data's"),
        ({"buckets": 11}, "model was"),
        ({"seed": 4}, "seed was not set and is now 4"),
    ):
        with pytest.raises(bl.BroadloomError, match=words):
            train(**change)
    with filelock.FileLock(tmp_path / "lock"), pytest.raises(bl.BroadloomError, match="Another run is using"):
        train()
    assert (tmp_path / "checkpoint.blc").read_bytes() == saved


def test_a_full_disk_keeps_the_last_checkpoint(file_of, tmp_path, monkeypatch):
    def full(arrays):
        raise OSError(28, "No space left on device")

    expected, options = file_of(OPTIONS), OPTIONS | {"checkpoint_dir": tmp_path / "saved"}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(bl.BroadloomError, match="No space left"):
        file_of(options, 3, lambda: patch.setattr(safetensors.numpy, "save", full))
    assert {path.name for path in (tmp_path / "saved").iterdir()} <= {"checkpoint.blc", "lock"}
    assert file_of(options) == expected
    assert file_of.pages == 2


def test_a_checkpoint_keeps_its_reading_of_the_columns_when_inference_changes(tmp_path, monkeypatch):
    rows, options = clicks(600), {"model": "linear", "epochs": 3, "checkpoint_dir": tmp_path}
    expected = bl.train(rows, "click", **options).predict_proba(rows)
    real = tables.load

    def load(table, request):
        return real(table, replace(request, hints={"visits": tables.Hint("category")}))

    monkeypatch.setattr(tables, "load", load)
    assert bl.inspect(rows, "click")["columns"][-1]["kind"] == "category"
    np.testing.assert_array_equal(bl.train(rows, "click", **options).predict_proba(rows), expected)
