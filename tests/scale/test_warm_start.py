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
    assert bl.train(day("ab", 1), "y", model="linear", warm_start=first, epochs=1).predictor.objective.loss == "mae"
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
