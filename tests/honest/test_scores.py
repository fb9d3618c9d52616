"""A score means what the user will get."""

import numpy as np
import polars as pl
import pytest
from encoded_labels import labelled_rows
from made_up import noisy, visits
from sklearn.metrics import log_loss

import broadloom as bl
from broadloom.auto.selection import EnsembleSelection
from broadloom.columns.cross_search import SearchSample
from broadloom.columns.row_groups import RowGroups
from broadloom.tasks import Regression
from broadloom.tasks.regression_losses import SquaredError
from broadloom.training import loop

NEW_PATIENTS = visits(400, seed=1)


@pytest.mark.parametrize(
    ("options", "dropped", "named"),
    [
        ({"effort": "fast"}, [], {"patient"}),
        ({"model": "dnn", "ignore": "patient"}, [], {"patient"}),
        ({"effort": "fast"}, ["patient"], {"x0", "x1", "x2", "x3"}),
    ],
    ids=["by their id", "by an ignored id", "by their attributes"],
)
def test_entities_are_found_and_new_ones_are_scored(options, dropped, named, caplog, tmp_path):
    bl.train(visits(300).drop(dropped), "y", **options).save(tmp_path / "model.blm")
    model = bl.load(tmp_path / "model.blm")
    validation, truth = model.validation, model.evaluate(NEW_PATIENTS).metrics["rmse"]
    assert validation.entity_column in named
    assert f"group_column={validation.entity_column!r}" in caplog.text
    assert validation.new_entities.metrics["rmse"] == pytest.approx(truth, rel=0.2)
    assert validation.metrics["rmse"] < 0.8 * truth
    assert f"new values of {validation.entity_column}" in str(validation)


@pytest.mark.parametrize("come_back", [False, True])
def test_a_split_by_time_is_only_checked_for_entities_that_come_back(come_back, monkeypatch):
    checked, rows = [], visits(300)
    monkeypatch.setattr(
        "broadloom.training.validation.with_new_entities",
        lambda known, new, column, metric: checked.append(column) or known,
    )
    rows = rows.sample(fraction=1, shuffle=True, seed=0) if come_back else rows
    days = np.datetime64("2024-01-01") + np.arange(rows.height) // 10
    model = bl.train(rows.with_columns(day=days), "y", model="linear")
    assert model.record.split_kind == "time"
    assert checked == (["patient"] if come_back else [])


def test_an_ordinary_category_or_amount_is_no_entity():
    rng = np.random.default_rng(0)
    city, age = rng.integers(30, size=2000), rng.integers(18, 140, 2000)
    rows = {"city": [f"c{i}" for i in city], "age": age, "y": rng.normal(size=30)[city] + age / 20}
    assert bl.train(rows, "y", model="linear").validation.new_entities is None


def test_intervals_and_confidence_intervals_hold_for_new_groups():
    models = [bl.train(visits(300, seed), "y", group_column="patient", effort="fast") for seed in (2, 3, 4)]
    ends = [map(pl.Series, model.predict_interval(NEW_PATIENTS).T) for model in models]
    assert np.mean([NEW_PATIENTS["y"].is_between(*each).mean() for each in ends]) > 0.87

    # A bootstrap of whole patients, beside the report's interval.
    errors = np.abs(models[0].predict(NEW_PATIENTS) - NEW_PATIENTS["y"].to_numpy()).reshape(400, 10).mean(axis=1)
    score = models[0].report(NEW_PATIENTS, examples=0).scores["mae"]
    assert score.high - score.low == pytest.approx(2 * 1.96 * errors.std() / np.sqrt(400), rel=0.2)


def test_nothing_is_chosen_on_a_rows_own_block_or_on_later_times():
    values = np.random.default_rng(0).integers(50, size=400).astype(float)
    for by_time in (False, True):
        pairs = RowGroups(values, by_time).halves()
        assert (sum(scored.astype(int) for scored, _ in pairs) == 1).all()
        for scored, choosing in pairs:
            assert not set(values[scored]) & set(values[choosing])
            assert not by_time or values[choosing].max(initial=-1) < values[scored].min()


def test_the_best_of_many_useless_recipes_is_not_scored_on_the_rows_that_picked_it():
    rng, task, picked, honest = np.random.default_rng(0), Regression("y", SquaredError(), (0.0,)), [], []
    for _ in range(20):
        labels = rng.normal(size=60)
        blender = EnsembleSelection(*labelled_rows(task, labels))
        answers = list(rng.normal(0, 0.3, (30, 60)))
        picked.append(blender.loss(answers[blender.pick(answers, 1)[0]]) - np.mean(labels**2))
        honest.append(blender.loss(blender.cross_fitted(answers, 1)) - np.mean(labels**2))
    assert np.mean(picked) < 0
    assert np.mean(honest) == pytest.approx(0.3**2, abs=0.04)


def test_the_best_epoch_is_not_scored_on_the_rows_that_picked_it():
    gaps = []
    for seed in range(6):
        rows = noisy(200, seed).with_columns(y=np.random.default_rng(99 + seed).normal(size=200))
        model = bl.train(rows, "y", model="dnn", epochs=25, learning_rate=0.03, schedule="constant")
        gaps.append(model.validation.metrics["rmse"] - min(entry["valid_rmse"] for entry in model.history))
    assert np.mean(gaps) > 0.01


@pytest.mark.parametrize("effort", ["normal", "best"])
def test_crosses_are_searched_on_no_row_that_validates(effort, monkeypatch):
    searched, real = set(), SearchSample.candidate

    def candidate(sample, column):
        searched.update(sample.folds.tolist())
        return real(sample, column)

    def run(network, specs, batch_size, data, *rest):
        assert searched == set(range(8)) - {spec.valid_fold for spec in specs} == {4, 5, 6, 7}
        raise InterruptedError

    monkeypatch.setattr(SearchSample, "candidate", candidate)
    monkeypatch.setattr(loop, "train_members", run)
    with pytest.raises(InterruptedError):
        bl.train(noisy(1000), "y", effort=effort)


def test_a_time_column_holds_beside_given_validation_rows(monkeypatch):
    rng = np.random.default_rng(0)
    shops = rng.integers(20, size=2000)
    rows = pl.DataFrame({"shop": [f"s{i}" for i in shops], "step": rng.integers(100, size=2000), "y": shops + 0.5})

    def run(network, specs, batch_size, data, *rest):
        [table] = specs[0].start.lookup_tables.values()
        assert not table[:, 0].any()  # the first period has no past
        assert table[:, 1].any()
        assert specs[0].valid_fold == data.split.given_fold
        raise InterruptedError

    monkeypatch.setattr(loop, "train_members", run)
    with pytest.raises(InterruptedError):
        bl.train(rows.filter(pl.col("step") < 80), "y", time_column="step", valid=rows.filter(pl.col("step") >= 80))


def test_trials_that_missed_a_change_do_not_calibrate_members_that_saw_it():
    rng = np.random.default_rng(0)
    rows = noisy(4000).with_row_index("step")
    rows = rows.with_columns(y=2 * rows["x0"] + rng.logistic(size=4000) + 3 * (np.arange(4000) >= 3500) > 4)
    model = bl.train(rows, "y", time_column="step", effort="fast")
    assert model.predict_proba(rows)[:, 1].mean() == pytest.approx(rows["y"].mean(), rel=0.2)
    earlier = rows["y"][:3500].mean()
    assert model.validation.baseline["log_loss"] == pytest.approx(log_loss(rows["y"][3500:], [earlier] * 500), rel=1e-3)


def test_rows_of_a_class_that_training_lacked_count_as_wrong():
    rows = {"x": np.tile([0.5, 5.5, 10.5], 60), "y": np.tile(list("abc"), 60)}
    later = {"x": np.tile([0.5, 5.5, 10.5, 15.5, 20.5, 0.5], 20), "y": [*"abcde", None] * 20}
    model = bl.train(rows, "y", model="dnn", valid=later, epochs=60)
    scores = model.evaluate(later)
    assert scores.rows == model.validation.rows == 100
    assert scores.metrics["log_loss"] > 0.4 * -np.log(1e-15)
    mostly_new = {"x": [0.5, 5.5, 10.5, *[15.5] * 7], "y": [*"abcddddddd"]}
    assert model.evaluate(mostly_new).metrics["accuracy"] == pytest.approx(0.3)
    reported = model.report(later, examples=0).scores["accuracy"]
    assert [scores.metrics["accuracy"], model.validation.metrics["accuracy"], reported.value] == pytest.approx(
        [0.6] * 3
    )
    assert reported.low < 0.6 < reported.high


def test_train_says_first_that_a_model_does_not_beat_its_baseline(cli, tmp_path):
    for name, rows in (("noise", noisy(400).drop("x0")), ("signal", noisy(400))):
        rows.write_csv(tmp_path / "rows.csv")
        said = cli("train", tmp_path / "rows.csv", "--target", "y", "--model", "linear", "--out", tmp_path / name)[2]
        assert said.startswith("The model does not beat its baseline") == (name == "noise")


def test_one_outlier_does_not_flatten_an_amount_that_is_mostly_zero():
    rng = np.random.default_rng(0)
    amounts = np.where(rng.random(3000) < 0.8, 0, rng.lognormal(4, 1, 3000).round(2))
    rows = pl.DataFrame({"amount": amounts, "y": np.log1p(amounts) + rng.normal(0, 0.3, 3000)})
    spoilt = pl.concat([rows[:1500], pl.DataFrame({"amount": [999_999_999.0], "y": [0.0]})])
    assert bl.train(spoilt, "y", effort="fast").evaluate(rows[1500:]).metrics["rmse"] < 0.34
