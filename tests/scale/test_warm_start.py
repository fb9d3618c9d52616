import numpy as np
import pytest
from made_up import clicks

import broadloom as bl

LEVELS = {"a": 10.0, "b": 20.0, "c": 35.0, "d": 5.0}


def day(names, seed):
    rng = np.random.default_rng(seed)
    ids, x = rng.choice(list(names), 600), rng.normal(size=600)
    return {"item": ids, "x": x, "y": [LEVELS[name] for name in ids] + x + rng.normal(0, 0.3, 600)}


@pytest.mark.parametrize(
    "options",
    [
        {"model": "linear"},
        {"model": "dnn"},
        {"model": bl.DNN([bl.embedding(bl.vocabulary("item")), bl.numeric("x")])},
        {"effort": "fast"},
    ],
)
def test_old_ids_are_kept_and_new_ones_learnt(options, tmp_path, caplog):
    bl.train(day("ab", 0), "y", **options).save(tmp_path / "first.blm")
    bl.train(day("bc", 1), warm_start=tmp_path / "first.blm").save(tmp_path / "second.blm")
    found = bl.load(tmp_path / "second.blm").predict({"item": list("abc"), "x": [0.0] * 3})
    assert found == pytest.approx([10, 20, 35], abs=2.5)
    assert "Unseen" not in caplog.text


def test_a_second_warm_start_grows_again():
    model = bl.train(day("ab", 0), "y", model="dnn")
    for seed, names in enumerate(("bc", "bd")):
        model = bl.train(day(names, seed), warm_start=model)
    assert model.predict({"item": list(LEVELS), "x": [0.0] * 4}) == pytest.approx(list(LEVELS.values()), abs=2.5)


def test_the_models_shape_cannot_change_but_its_options_may_be_repeated():
    first = bl.train(day("ab", 0), "y", model="linear", loss="mae", epochs=1)
    assert bl.train(day("ab", 1), "y", model="linear", warm_start=first, epochs=1).predictor.task.loss.name == "mae"
    with pytest.raises(bl.BroadloomError, match=r"keeps its model's model \(linear\)"):
        bl.train(day("ab", 1), "y", model="dnn", warm_start=first)


def test_more_epochs_do_not_ruin_a_click_model():
    deep = [bl.embedding(bl.hashed(name, 100_000)) for name in ("site", "user")] + [bl.numeric("visits")]
    model = bl.train(clicks(30_000), "click", model=bl.DNN(deep, hidden=[32]), epochs=6, valid=clicks(10_000, seed=1))
    losses = [entry["valid_loss"] for entry in model.history]
    assert losses[1] > losses[0] * 1.005  # the second epoch recognises its rows, and forgetting starts
    assert losses[-1] < losses[0] * 1.003


def test_rare_ids_that_matter_are_not_forgotten():
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(np.arange(1000), 5))
    rows = {"id": [f"id{i}" for i in ids], "y": rng.normal(size=1000)[ids]}
    assert bl.train(rows, "y", model="linear").validation.metrics["r2"] > 0.9


def test_a_warm_start_reaches_larger_labels_and_leaves_the_ramps_alone():
    x, later = np.random.default_rng(0).uniform(0, 10, 1000), np.random.default_rng(1).uniform(0, 20, 2000)
    first = bl.train({"x": x, "y": x + 0.01}, "y", effort="fast")
    second = bl.train({"x": later, "y": later + 0.01}, warm_start=first)
    assert second.predict({"x": [2.0, 18.0]}) == pytest.approx([2, 18], abs=1)
    before, after = (model.predictor.members[0].params["deep"]["lines"] for model in (first, second))
    assert all((before[name] == after[name]).all() for name in before)


def items(seed, effects=0):
    """Items with about eight rows each, and a code that says nothing."""
    rng = np.random.default_rng(seed)
    ids, codes = rng.integers(400, size=3200), rng.integers(800, size=3200)
    y = np.random.default_rng(100 + effects).normal(size=400)[ids] + rng.normal(size=3200)
    return {"item": [f"i{i}" for i in ids], "code": [f"c{i}" for i in codes], "y": y}


@pytest.fixture(scope="module")
def of_items():
    return bl.train(items(0), "y", effort="fast")


def test_a_warm_start_on_the_same_rows_feeds_none_its_own_label(of_items):
    before, model = of_items.evaluate(items(1)).metrics["rmse"], bl.train(items(0), warm_start=of_items)
    assert model.evaluate(items(1)).metrics["rmse"] < 1.02 * before
    assert model.validation.metrics["rmse"] > 0.9 * before


def test_a_warm_start_moves_the_statistics_that_have_changed(of_items):
    model, fresh = bl.train(items(2, effects=1), warm_start=of_items), bl.train(items(2, effects=1), "y", effort="fast")
    test = items(3, effects=1)
    assert model.evaluate(test).metrics["rmse"] < 1.08 * fresh.evaluate(test).metrics["rmse"]


def test_a_few_new_rows_do_not_wipe_out_the_statistics(of_items):
    model = bl.train({name: values[:300] for name, values in items(2).items()}, warm_start=of_items)
    assert model.evaluate(items(1)).metrics["rmse"] < 1.06 * of_items.evaluate(items(1)).metrics["rmse"]
