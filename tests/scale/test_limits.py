"""Limits on time and memory. A test sets the clock, so none depends on the machine's speed."""

import signal

import numpy as np
import polars as pl
import pytest
from made_up import noisy
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import broadloom as bl
from broadloom.training import checkpoint, running_member, time_limit
from broadloom.training.executor import Executor

NO_TIME = 1e-3


@pytest.fixture
def clock_ends(monkeypatch):
    """Make the time limit run out in training, at the given chunk."""

    def after(chunks):
        dealt, real = [], running_member.Chunk
        monkeypatch.setattr(running_member, "Chunk", lambda *parts: dealt.append(1) or real(*parts))
        monkeypatch.setattr(time_limit.Clock, "progress", lambda _: float(len(dealt) >= chunks))

    return after


def test_no_time_gives_a_screened_linear_model(caplog, tmp_path):
    rows = noisy(1300, columns=400)
    bl.train(rows[:300], "y", time_limit=NO_TIME).save(tmp_path / "model.blm")
    model = bl.load(tmp_path / "model.blm")
    assert "this is a linear model" in caplog.text
    assert model.evaluate(rows[300:]).metrics["r2"] > 0.42
    assert np.argmax(np.abs(model.explain(rows[:5]).contributions).sum(axis=0)) == 0


def test_the_quick_classifier_is_as_good_as_discriminant_analysis():
    rng = np.random.default_rng(0)
    classes = np.arange(4000) % 200
    x = rng.normal(size=(200, 5))[classes] + rng.normal(0, 0.3, (4000, 5))
    rows = pl.DataFrame(x).with_columns(y=pl.Series([f"k{i}" for i in classes]))
    found = bl.train(rows[:3000], "y", time_limit=NO_TIME).evaluate(rows[3000:]).metrics["accuracy"]
    assert found > LinearDiscriminantAnalysis().fit(x[:3000], classes[:3000]).score(x[3000:], classes[3000:]) - 0.04


@pytest.mark.parametrize("loss", ["poisson", "quantile"])
def test_the_quick_model_minimises_the_chosen_loss(loss):
    rows = noisy(3000)
    rows = rows.with_columns(y=np.random.default_rng(0).poisson(np.exp(3 + 0.3 * rows["x0"].to_numpy())))
    options = {"quantile": 0.9} if loss == "quantile" else {}
    predicted = bl.train(rows, "y", loss=loss, time_limit=NO_TIME, **options).predict(rows)
    if loss == "quantile":
        assert (rows["y"].to_numpy() <= predicted).mean() == pytest.approx(0.9, abs=0.02)
    else:
        assert np.median(np.abs(predicted / np.exp(3 + 0.3 * rows["x0"].to_numpy()) - 1)) < 0.03


@pytest.mark.parametrize("model", ["auto", "dnn"])
def test_a_limit_that_leaves_a_useless_model_is_refused_with_the_time_needed(model):
    with pytest.raises(bl.BroadloomError, match=r"too short for a useful model of this table, which needs about \d+ s"):
        bl.train(noisy(2000).drop("x0"), "y", model=model, time_limit=NO_TIME)


def test_a_stream_that_outlasts_the_limit_is_refused(tmp_path, monkeypatch):
    noisy(20_000).write_csv(tmp_path / "rows.csv")
    monkeypatch.setattr(time_limit, "_GRACE_SECONDS", 0)
    with pytest.raises(bl.BroadloomError, match="too short to read this table"):
        bl.train(tmp_path / "rows.csv", "y", time_limit=NO_TIME, memory_limit="1MB")


def test_a_generous_limit_changes_nothing_and_its_checkpoint_serves_any_other(tmp_path, monkeypatch):
    rows, options = noisy(600), {"effort": "fast", "checkpoint_dir": tmp_path}
    expected = bl.train(rows, "y", effort="fast").predict(rows)
    np.testing.assert_array_equal(bl.train(rows, "y", time_limit=3600, **options).predict(rows), expected)
    monkeypatch.setattr(Executor, "train", pytest.fail)
    np.testing.assert_array_equal(bl.train(rows, "y", **options).predict(rows), expected)


def test_a_run_that_the_clock_cut_short_goes_on_under_a_larger_limit(tmp_path, monkeypatch, clock_ends):
    rows, options = noisy(600), {"model": "linear", "epochs": 60, "checkpoint_dir": tmp_path}
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
    with monkeypatch.context():
        clock_ends(70)
        assert len(bl.train(rows, "y", time_limit=3600, **options).history) < 60
    monkeypatch.undo()
    assert [entry["epoch"] for entry in bl.train(rows, "y", time_limit=7200, **options).history] == list(range(1, 61))


def test_the_clock_is_read_within_an_epoch(clock_ends):
    clock_ends(3)
    model = bl.train(noisy(120_000), "y", model="linear", time_limit=3600, batch_size=64)
    assert model.record.epoch < 1
    assert model.validation.metrics["r2"] > 0.45


def test_a_stop_within_a_slab_resumes_exactly(tmp_path, monkeypatch):
    rows, options = noisy(60_000), {"model": "linear", "epochs": 1}
    expected, dealt, real = bl.train(rows, "y", **options).predict(rows[:50]), [], running_member.Chunk

    def interrupting(*parts):
        dealt.append(1)
        if len(dealt) == 2:
            signal.raise_signal(signal.SIGINT)
        return real(*parts)

    monkeypatch.setattr(running_member, "Chunk", interrupting)
    with pytest.raises(KeyboardInterrupt):
        bl.train(rows, "y", checkpoint_dir=tmp_path, **options)
    assert len(dealt) == 2
    np.testing.assert_array_equal(bl.train(rows, "y", checkpoint_dir=tmp_path, **options).predict(rows[:50]), expected)
    assert len(dealt) == 4


def test_many_classes_are_validated_on_as_many_rows_as_memory_allows():
    classes = np.arange(24_000) % 4000
    rows = {"x": classes + np.random.default_rng(0).random(24_000), "y": [f"k{i}" for i in classes]}
    model = bl.train(rows, "y", time_limit=NO_TIME, memory_limit="200MB")
    assert 256 <= model.validation.rows <= 200e6 / (4000 * 8 * 16)


def test_networks_that_cannot_fit_the_memory_limit_are_refused_with_the_memory_needed():
    with pytest.raises(bl.BroadloomError, match=r"need [\d,]+ MB for this table, and the memory limit is 300 MB"):
        bl.train(noisy(100), "y", hidden=[3000, 3000], memory_limit="300MB")
