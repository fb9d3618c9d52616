"""Copies of a row are one observation, rows that repeat naturally are many, and counts are repeated rows."""

import numpy as np
import polars as pl
import pytest
from made_up import noisy

import broadloom as bl
from broadloom import tables
from broadloom.columns.copies import COPY_ID, CopyFinder
from broadloom.training.rows.split import Split

TEST = noisy(3000, seed=1)


def placed(rows, streamed=False, **request):
    """The typed rows with their row ids and folds."""
    schema, frame = tables.load(tables.open_table(rows), tables.Request("y", **request))
    split = Split(CopyFinder.fit([field.key for field in schema.fields], frame))
    return split.with_folds(split.with_copy_ids(frame, 0), np.random.default_rng(0), streamed)


def codes(rng, rows, **levels):
    return pl.DataFrame({name: [f"v{i}" for i in rng.integers(count, size=rows)] for name, count in levels.items()})


ORIGINALS = {
    "numbers": lambda rng: noisy(1000).drop("y"),
    "one number": lambda rng: noisy(1000, columns=1).drop("y"),
    "two categories": lambda rng: codes(rng, 1000, a=40, b=40),
    "mostly zeros": lambda rng: noisy(1000).drop("y").select(pl.all().clip(1) - 1),
}
REPEATS = {
    "twice": lambda rng: np.tile(np.arange(1000), 2),
    "a bootstrap": lambda rng: rng.integers(1000, size=2000),
    "oversampled": lambda rng: np.append(np.arange(1000), np.tile(np.arange(20), 50)),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("labels", ["amounts", "classes"])
@pytest.mark.parametrize("repeats", REPEATS)
@pytest.mark.parametrize("features", ORIGINALS)
def test_copies_share_a_fold(features, repeats, labels, streamed):
    rng = np.random.default_rng(0)
    y = rng.normal(size=1000)
    once, picks = ORIGINALS[features](rng).with_columns(y=y if labels == "amounts" else y > 0), REPEATS[repeats](rng)
    folds = placed(once[picks], streamed).with_columns(original=picks)
    if features == "mostly zeros":  # the rows of nothing but zeros are many observations
        folds = folds.filter(pl.sum_horizontal(pl.col("^number:.*$")) > 0)
    if features == "two categories":  # a pair with very many rows and mixed labels is taken for many observations
        folds = folds.filter(pl.len().over("category:a", "category:b") < 16)
    assert folds.group_by("original").agg(pl.col("fold").n_unique())["fold"].max() == 1
    assert folds["fold"].n_unique() == 8


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("levels", [{"a": 2, "b": 2, "c": 2}, {"a": 5, "b": 5, "c": 5, "d": 5}, {"a": 200}], ids=len)
def test_rows_that_repeat_naturally_are_distinct(levels, noise):
    rng = np.random.default_rng(0)
    rows = codes(rng, 2000, **levels)
    rows = rows.with_columns(y=(rows["a"].str.slice(1).cast(int).to_numpy() % 2 == 0) ^ (rng.random(2000) < noise))
    assert placed(rows)[COPY_ID].n_unique() == 2000


def test_a_wide_join_leaves_each_row_one_observation():
    assert placed(pl.concat([noisy(100)] * 40))[COPY_ID].n_unique() == 100


def test_three_flags_are_learnt():
    flags = np.random.default_rng(0).integers(2, size=(400, 3))
    rows = pl.DataFrame(np.where(flags, "on", "off")).with_columns(y=flags.sum(axis=1) % 2)
    assert bl.train(rows, "y", effort="fast").validation.metrics["accuracy"] == 1


@pytest.mark.parametrize(
    "options", [{"effort": "fast"}, {"model": "dnn"}, {"effort": "fast", "memory_limit": "1MB"}], ids=str
)
def test_copies_with_an_ignored_id_flatter_neither_scores_nor_intervals(options, tmp_path):
    pl.concat([noisy(1200)] * 4).with_row_index("id").write_csv(tmp_path / "rows.csv")
    model = bl.train(tmp_path / "rows.csv", "y", ignore="id", **options)
    found = model.evaluate(TEST).metrics["r2"]
    assert found > 0.42
    assert model.validation.metrics["r2"] == pytest.approx(found, abs=0.12)
    assert TEST["y"].is_between(*map(pl.Series, model.predict_interval(TEST).T)).mean() > 0.85


def test_an_oversampled_class_does_not_flatter_the_ranking():
    rows = noisy(5000)
    rows = rows.with_columns(y=np.random.default_rng(2).logistic(size=5000) + rows["x0"] > 3)
    some = rows[:2000]
    model = bl.train(pl.concat([some, *[some.filter("y")] * 9]), "y", effort="fast")
    found = model.evaluate(rows[2000:]).metrics["auc"]
    assert found > 0.7
    assert model.validation.metrics["auc"] < found + 0.08


def test_given_validation_rows_that_copy_training_rows_are_left_out(caplog):
    rows = noisy(500)
    model = bl.train(rows[:400], "y", model="linear", valid=rows[350:], epochs=2)
    assert model.validation.rows == 100
    assert "Left out 50 validation rows" in caplog.text
    assert "at random" in bl.train(rows, "y", model="linear", valid=rows[350:], epochs=2).validation.data


def test_counts_as_weights_act_like_repeated_rows():
    rng = np.random.default_rng(0)
    a, b = (each.ravel() for each in np.mgrid[:20, :15])
    chances = 1 / (1 + np.exp(-rng.normal(size=20)[a] - rng.normal(size=300)))
    cells, trials = pl.DataFrame({"a": [f"a{i}" for i in a], "b": [f"b{i}" for i in b]}), rng.integers(5, 60, 300)
    hits = rng.binomial(trials, chances)
    counted = pl.concat([cells.with_columns(y=1, n=hits), cells.with_columns(y=0, n=trials - hits)])
    repeated = counted[np.repeat(np.arange(600), counted["n"])].drop("n")

    def loss(model):
        said = model.predict_proba(cells)[:, 1]
        return -np.mean(chances * np.log(said) + (1 - chances) * np.log(1 - said))

    found = loss(bl.train(counted, "y", weight="n", effort="fast"))
    assert found == pytest.approx(loss(bl.train(repeated, "y", effort="fast")), rel=0.02)
    assert found < 0.95 * loss(bl.train(counted, "y", weight="n", model="linear"))


def test_counts_with_one_label_for_each_pattern_act_like_repeated_rows_too():
    flags = np.array(list(np.ndindex(2, 2, 2)))
    rows = pl.DataFrame(np.where(flags, "on", "off")).with_columns(y=flags.sum(axis=1) % 2, n=np.arange(50, 58))
    model = bl.train(rows, "y", weight="n", model="dnn")
    assert model.record.rows == 8
    assert model.validation.metrics["accuracy"] == 1


def test_a_surveys_weights_do_not_multiply_its_rows():
    rng = np.random.default_rng(0)
    rows = codes(rng, 1000, a=30, b=30).with_columns(y=rng.random(1000) < 0.5, w=rng.integers(100, 3000, 1000))
    assert placed(rows, weight="w").height == 1000


def test_a_row_of_weight_0_is_no_row():
    rows = noisy(300).with_columns(w=1.0)
    spoilt = pl.concat([rows, rows[:1].with_columns(y=1e20, w=0.0)])
    clean, found = (bl.train(each, "y", weight="w", model="linear", epochs=3) for each in (rows, spoilt))
    np.testing.assert_array_equal(found.predict(rows), clean.predict(rows))
    assert found.evaluate(spoilt.with_columns(pl.col("y").replace(1e20, 1e200))).metrics == clean.evaluate(rows).metrics


CHANGES = {
    "copied": lambda rows, rng: pl.concat([rows, rows[rng.integers(rows.height, size=rows.height)]]),
    "shuffled": lambda rows, rng: rows[rng.permutation(rows.height)],
}
CHANGES_OF_BOTH = {
    "renamed": lambda rows: rows.rename({"x0": "Zeta", "x1": "alpha beta"}),
    "rescaled": lambda rows: rows.with_columns(x0=pl.col("x0") * 1e6 + 3e7, x1=pl.col("x1") / 1e4),
}


@pytest.mark.parametrize("seed", range(3))
def test_the_default_model_changes_only_by_noise_when_the_table_means_the_same(seed):
    rng = np.random.default_rng(seed)
    rows, shops = noisy(4500, seed), rng.integers(40, size=4500)
    rows = rows.with_columns(shop=pl.Series([f"s{i}" for i in shops]))
    rows = rows.with_columns(y=rows["y"] + rng.normal(size=40)[shops] + np.sin(2 * rows["x1"].to_numpy()))
    train, test = rows[:1500], rows[1500:]
    variants = [(train, test), *((change(train, rng), test) for change in CHANGES.values())]
    variants += [(change(train), change(test)) for change in CHANGES_OF_BOTH.values()]
    errors = []
    for train, test in variants:
        model = bl.train(train, "y", effort="fast", seed=seed)
        errors.append(model.evaluate(test).metrics["rmse"])
        assert model.validation.metrics["rmse"] == pytest.approx(errors[-1], rel=0.15)
    assert errors[1:] == pytest.approx([errors[0]] * 4, rel=0.04)
