import io
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from made_up import houses

import broadloom as bl


def uneven(rows, seed):
    """The noise is five times as large for one kind, which the prediction itself does not reveal."""
    rng = np.random.default_rng(seed)
    x, wild = rng.uniform(0, 1, rows), rng.random(rows) < 0.3
    y = 10 * x + rng.normal(0, 0.2, rows) * np.where(wild, 5, 1)
    return pl.DataFrame({"x": x, "kind": np.where(wild, "wild", "calm"), "y": y})


def test_intervals_cover_each_kind_of_row_at_the_width_that_it_needs():
    model, test = bl.train(uneven(30_000, 0), "y", model="linear", epochs=3), uneven(20_000, 1)
    y, wild = test["y"].to_numpy(), (test["kind"] == "wild").to_numpy()
    for level, deviations in ((0.5, 0.674), (0.9, 1.645)):
        lower, upper = model.predict_interval(test, level).T
        inside = (lower <= y) & (y <= upper)
        assert inside.mean() == pytest.approx(level, abs=0.02)
        for rows, noise in ((wild, 1.0), (~wild, 0.2)):
            assert inside[rows].mean() == pytest.approx(level, abs=0.04)
            assert (upper - lower)[rows].mean() == pytest.approx(2 * deviations * noise, rel=0.12)


def test_the_command_adds_the_ends(cli, prices, saved, tmp_path):
    written = pl.read_csv(io.StringIO(cli("predict", saved / "model.blm", saved / "test.csv", "--interval", 0.8)[1]))
    assert written.columns == ["prediction", "lower", "upper"]
    np.testing.assert_allclose(written["lower", "upper"].to_numpy(), prices.predict_interval(saved / "test.csv", 0.8))
    assert written["prediction"].is_between(written["lower"], written["upper"]).all()
    houses(3).clear().write_csv(tmp_path / "none.csv")
    assert (
        cli("predict", saved / "model.blm", tmp_path / "none.csv", "--interval", 0.8)[1] == "prediction,lower,upper\n"
    )


def test_intervals_that_cannot_be_given_are_refused(prices, sales):
    for model, level, message in (
        (prices, 90, "below 1"),
        (prices, 0.999, "needs 999 validation rows, and this model had 250"),
        (sales, 0.9, "holds classes"),
        (replace(prices, intervals=None), 0.9, "had none"),
    ):
        with pytest.raises(bl.BroadloomError, match=message):
            model.predict_interval(houses(2), level)
