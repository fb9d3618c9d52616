import numpy as np
import pytest
from made_up import houses

import broadloom as bl
from broadloom.options import Options
from broadloom.tuning import spaces

ROWS = houses().drop("sold")
FIXED = {"model": "linear", "epochs": 8, "batch_size": 32}
RATES = {"learning_rate": {"low": 1e-4, "high": 1.0, "log": True}}


def trials_of(model):
    return [(trial["options"], trial["state"], trial["score"]) for trial in model.extras["tuning"]["trials"]]


def test_the_best_trial_is_kept_weak_ones_are_pruned_and_a_resumed_search_ends_alike(tmp_path):
    whole = bl.tune(ROWS, "price", trials=10, space=RATES, **FIXED)
    trials = trials_of(whole)
    assert whole.validation.metrics["rmse"] == min(score for _, state, score in trials if state == "complete")
    pruned = [trial for trial in whole.extras["tuning"]["trials"] if trial["state"] == "pruned"]
    assert min(len(trial["curve"]) for trial in pruned) < 8
    bl.tune(ROWS, "price", trials=4, space=RATES, checkpoint_dir=tmp_path, **FIXED)
    epochs = []
    resumed = bl.tune(ROWS, "price", trials=10, space=RATES, checkpoint_dir=tmp_path, callbacks=epochs.append, **FIXED)
    assert trials_of(resumed) == trials
    assert sum(entry["epoch"] == 1 for entry in epochs) == 6
    with pytest.raises(bl.BroadloomError, match="other data, options or space"):
        bl.tune(ROWS.head(300), "price", space=RATES, checkpoint_dir=tmp_path, **FIXED)


def test_the_written_spec_trains_the_same_model(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/cities.txt").write_text("York\nBath\n")
    (tmp_path / "specs/own.toml").write_text('wide = [{numeric = "area"}, {vocabulary = "city", file = "cities.txt"}]')
    ROWS.write_csv("train.csv")
    houses(100, 1).write_csv("valid.csv")
    words = ["train.csv", "--target", "price", "--valid", "valid.csv", "--spec", "specs/own.toml", "--epochs", 5]
    status, _, err = cli("tune", *words, "--batch-size", 32, "--trials", 4, "--out", "tuned.blm")
    assert status == 0
    assert "Trial 1: rmse" in err and "with the defaults" in err and "The best of 4 trials" in err
    assert cli("train", "train.csv", "--spec", "tuned.best.toml", "--out", "again.blm")[0] == 0
    np.testing.assert_array_equal(bl.load("again.blm").predict(ROWS), bl.load("tuned.blm").predict(ROWS))


def test_choices_are_tried_once_each_and_a_higher_r2_wins():
    model = bl.tune(ROWS, "price", space={"learning_rate": [1e-4, 0.3]}, metric="r2", **FIXED)
    assert len(trials_of(model)) == 2
    assert model.record.options["learning_rate"] == 0.3


def test_the_time_limit_ends_the_search_with_a_usable_default_model(caplog):
    model = bl.tune(houses(600).drop("price"), "sold", time_limit=0.001, effort="fast")
    assert model.validation.metrics["auc"] > 0.6
    assert [state for _, state, _ in trials_of(model)] == ["cut short"]
    assert "cut short" in caplog.text


def test_what_the_user_settled_is_not_searched():
    assert set(spaces.default_space(Options(dropout=0.1))) == {"hidden", "activation"}
    found = spaces.default_space(Options(model=bl.DNN(hidden=[4]), optimizer="sgd"))
    assert set(found) == {"learning_rate", "batch_size", "dropout"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"space": {"dropuot": [0.1]}}, "Did you mean 'dropout'"),
        ({"space": {"seed": [1, 2]}}, "cannot be searched"),
        ({"space": {"dropout": [0.1, 2]}}, "dropout is 2"),
        ({"space": {"dropout": {"low": 0, "high": 0.5, "log": True}}}, "only if both are positive"),
        ({"space": {"model": ["auto", "dnn"]}}, "other rows"),
        ({"out": "no such folder/model.blm"}, "folder does not exist"),
        ({"split": "none"}, "validation rows"),
        ({"metric": "auc"}, "no auc"),
    ],
)
def test_refusals(given, words):
    with pytest.raises(bl.BroadloomError, match=words):
        bl.tune(ROWS, "price", **FIXED | given)
