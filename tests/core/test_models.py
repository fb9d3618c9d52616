"""Every premade model learns, and gives one answer however it is asked."""

import subprocess
import sys
import zipfile
from functools import cache

import numpy as np
import polars as pl
import pytest
from made_up import houses, outputs
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

import broadloom as bl
from broadloom.arrays import leaves
from broadloom.prediction import predictor

TRAIN, TEST = houses(600), houses(300, seed=1)
TASKS = {"price": ("r2", 0.95), "sold": ("auc", 0.95), "city": ("accuracy", 0.7)}


def every_kind(**settings):
    area, city, tags = bl.numeric("area"), bl.vocabulary("city"), bl.vocabulary("tags", separator="|")
    size = bl.bucketized(area, [80, 120, 160])
    wide = [area, city, size, tags, bl.crossed([size, city], 100), bl.date_part("listed", "weekday")]
    deep = [area, bl.indicator(city), bl.indicator(tags), bl.embedding(bl.identity("rooms", 7), 3), bl.date("listed")]
    deep += [bl.embedding(bl.weighted(bl.hashed("city", 50), "rooms"), 3, combiner="sum"), bl.embedding(tags, 2)]
    return bl.WideDeep(wide=wide, deep=deep, hidden=[16, 8], **settings)


@cache
def trained(model, target):
    architecture = every_kind(batch_norm=True) if model == "every kind" else model
    return bl.train(TRAIN, target, model=architecture, epochs=40)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        ("linear", "price"),
        ("linear", "city"),
        ("dnn", "sold"),
        ("dnn", "city"),
        ("wide-deep", "price"),
        ("wide-deep", "sold"),
        ("every kind", "price"),
    ],
)
def test_models_learn_and_are_saved_whole(model, target, tmp_path):
    made, (metric, least) = trained(model, target), TASKS[target]
    evaluation = made.evaluate(TEST)
    assert evaluation.metrics[metric] > least > evaluation.baseline[metric]
    made.save(tmp_path / "model.blm")
    np.testing.assert_array_equal(outputs(bl.load(tmp_path / "model.blm"), TEST), outputs(made, TEST))
    assert [entry["epoch"] for entry in made.history] == list(range(1, 41))
    assert {"loss", "valid_loss", metric, f"valid_{metric}"} <= made.history[0].keys()


def test_linear_regression_finds_the_weighted_least_squares_line():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(5, 3, (300, 2)), rng.uniform(0, 3, 300)
    y = 1000 + x @ [20, -7] + rng.normal(0, 20, 300) * weights
    rows = {"a": x[:, 0], "b": x[:, 1], "w": weights, "y": y}
    model = bl.train(rows, "y", model="linear", weight="w", split="none", batch_size=512, epochs=300)
    expected = LinearRegression().fit(x, y, weights).predict(x)
    np.testing.assert_allclose(model.predict({"b": x[:, 1], "a": x[:, 0]}), expected, atol=0.05)
    assert [field.name for field in model.schema.fields] == ["a", "b"]
    scores = model.evaluate(rows)
    assert scores.metrics["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(y, expected, sample_weight=weights), rel=1e-4
    )
    assert "weighted by w" in str(scores)
    assert model.history[-1]["loss"] == pytest.approx(scores.metrics["rmse"] ** 2, rel=1e-3)
    assert model.evaluate({name: rows[name] for name in "aby"}).weight is None


def test_linear_classification_finds_the_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y = (x @ [1, -2] + rng.logistic(size=300) > 0.5).astype(int)
    rows = {"a": x[:, 0], "b": x[:, 1], "y": y}
    expected = LogisticRegression().fit(x, y, np.full(300, 1e6)).predict_proba(x)  # weights that outweigh its penalty
    model = bl.train(rows, "y", model="linear", split="none", batch_size=512, epochs=300, learning_rate=1)
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=2e-3)


def test_a_cross_learns_what_its_columns_cannot():
    a, b = np.random.default_rng(0).choice(list("pq"), (2, 400))
    rows = {"a": a, "b": b, "y": a == b}
    assert (
        bl.train(rows, "y", model=bl.Linear([bl.crossed(["a", "b"], 50)]), epochs=5).evaluate(rows).metrics["accuracy"]
        == 1
    )


def test_each_loss_finds_its_own_center():
    y = np.random.default_rng(0).lognormal(8, 1, 400)
    rows = {"x": np.arange(400) % 2 * 1.5, "y": np.repeat(y[:200], 2)}
    grid = np.linspace(2000, 6000, 4001)
    errors = np.abs(y[:200, None] - grid)
    huber = grid[np.where(errors < 3000, errors**2 / 2, 3000 * (errors - 1500)).sum(axis=0).argmin()]
    for options, expected in (({"loss": "mae"}, np.median(y[:200])), ({"loss": "huber", "huber_delta": 3000}, huber)):
        model = bl.train(
            rows, "y", model="linear", split="none", batch_size=512, epochs=200, optimizer="adam", **options
        )
        assert model.predict({"x": 0.0})[0] == pytest.approx(expected, rel=0.02)


def test_metrics_equal_scikit_learns():
    model, y = trained("dnn", "sold"), TEST["sold"].to_numpy()
    probabilities = model.predict_proba(TEST)
    expected = {
        "accuracy": metrics.accuracy_score(y, model.predict(TEST)),
        "log_loss": metrics.log_loss(y, probabilities),
    }
    assert model.evaluate(TEST).metrics == pytest.approx(
        expected | {"auc": metrics.roc_auc_score(y, probabilities[:, 1])}
    )


def test_auc_of_close_scores_with_ties_and_weights():
    rng = np.random.default_rng(0)
    scores, labels, weights = rng.uniform(0.001, 0.004, 2000).round(5), rng.integers(2, size=2000), rng.random(2000)
    auc = bl.metrics.AUC()
    for part in np.split(np.arange(2000), 4):
        auc.update(scores[part], labels[part], weights[part])
    assert auc.result() == pytest.approx(metrics.roc_auc_score(labels, scores, sample_weight=weights), abs=1e-12)


def test_a_row_alone_in_a_batch_and_compiled_gets_one_answer(monkeypatch):
    model = trained("every kind", "price")
    rows = pl.concat([TEST.head(40).with_columns(area=pl.lit(120.0)), TEST.clear(1)]).drop("price", "sold")
    together = model.predict(rows)
    assert np.isfinite(together).all()
    np.testing.assert_allclose([model.predict(row)[0] for row in rows.to_dicts()], together, rtol=1e-5)
    monkeypatch.setattr(predictor, "_WORTH_COMPILING", 0)
    np.testing.assert_allclose(model.predict(rows), together, rtol=1e-5)


def test_a_new_process_predicts_the_same_without_jax(tmp_path):
    model = trained("every kind", "price")
    model.save(tmp_path / "model.blm")
    rows = TEST.head(20).with_columns(area=pl.Series([80.0, 120.0, 160.0, 79.99] * 5))
    rows.write_csv(tmp_path / "rows.csv")
    code = (
        "import broadloom as bl, sys; print(*bl.load('model.blm').predict('rows.csv')); assert 'jax' not in sys.modules"
    )
    printed = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert list(map(float, printed.split())) == model.predict(rows).tolist()


def test_every_group_of_parameters_moves_in_one_step():
    def weights(rate):
        options = {"learning_rate": rate, "wide_learning_rate": rate, "split": "none", "epochs": 1, "batch_size": 64}
        made = bl.train(TRAIN.head(64), "price", model=every_kind(), **options).predictor
        tables = {
            n: t
            for name, array in made.members[0].lookup_tables.items()
            for n, t in made.encoder.lookups[name].split(array).items()
        }
        return leaves(made.members[0].params) | tables

    still, moved = weights(1e-12), weights(0.1)
    assert len(moved) == 15
    assert [name for name in moved if np.allclose(moved[name], still[name], atol=1e-6)] == []


def test_a_new_blank_is_not_a_zero():
    model, row = trained("linear", "price"), TEST.row(0, named=True)
    blank, typical = (model.predict(row | {"area": area})[0] for area in (None, TRAIN["area"].mean()))
    assert blank == pytest.approx(typical, rel=1e-3)


@pytest.mark.parametrize(
    "model", ["linear", "dnn", bl.DNN([bl.embedding(bl.vocabulary("colour", ["red", "blue", "pink"]))])]
)
def test_an_unseen_category_gets_the_trained_mean_and_is_counted(model, caplog):
    rows = {"colour": ["red"] * 280 + ["blue"] * 120, "y": [10.5] * 280 + [20.5] * 120}
    made = bl.train(rows, "y", model=model, task="regression", epochs=80)
    red, blue, *others = made.predict({"colour": ["red", "blue", "green", "pink", None]})
    assert (red, blue) == pytest.approx((10.5, 20.5), abs=0.3)
    assert others == pytest.approx([13.5] * 3, abs=1.5)
    assert "Unseen categories, treated as unknown: 'colour'" in caplog.text


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes"), (False, True), (-1, 1)])
@pytest.mark.parametrize("share", [0.3, 0.7])
def test_the_positive_class_is_stable_and_predictions_are_the_users_labels(labels, share):
    x = np.linspace(0, 1, 100) ** 2
    rows = {"x": x, "y": [labels[int(i < 100 * share)] for i in range(100)]}
    model = bl.train(rows, "y", model="linear", epochs=30)
    assert model.classes == list(labels)
    assert model.predict({"x": [0.0, 1.0]}).tolist() == [labels[1], labels[0]]
    assert f"the positive class is {labels[1]}" in str(model.evaluate(rows))
    assert bl.train(rows, "y", model="linear", epochs=1, positive_class=labels[0]).classes == [labels[1], labels[0]]


def test_rare_classes_keep_their_columns_and_codes_get_names():
    y = np.repeat([3, 7, 9, 11, 12], [100, 100, 100, 3, 1])
    rows = {"x": y + np.random.default_rng(0).normal(0, 0.1, len(y)), "y": y}
    model = bl.train(rows, "y", model="linear", task="multiclass", epochs=20)
    assert model.predict_proba(rows).shape == (304, 5)
    assert model.predict({"x": 3.0}).tolist() == [3]
    named = bl.train(rows, "y", model="linear", epochs=20, class_names="a,b,c,d,e")
    assert named.predict({"x": 3.0}).tolist() == ["a"]
    assert named.evaluate(rows).metrics == model.evaluate(rows).metrics


def test_two_positives_among_many_negatives():
    rows = {"x": np.random.default_rng(0).normal(size=552), "y": [0] * 550 + [1] * 2}
    assert bl.train(rows, "y", model="linear").evaluate(rows).metrics["log_loss"] < 0.05


@pytest.mark.parametrize("model", ["linear", "dnn", "wide-deep"])
@pytest.mark.parametrize("x", [[0.5, 0.5, None, 0.5], [0.5, 1.5, np.inf, 1e30], ["a", "b", None, "a"]])
def test_awkward_one_column_tables_train(model, x):
    column = [bl.vocabulary("x") if isinstance(x[0], str) else bl.numeric("x")]
    architecture = {"linear": bl.Linear(column), "dnn": bl.DNN(column), "wide-deep": "wide-deep"}[model]
    made = bl.train({"x": x * 3, "y": [1.5, 2.5, 7.5, 0.5] * 3}, "y", model=architecture, epochs=3)
    assert np.isfinite([made.history[-1]["loss"], *made.predict({"x": x})]).all()


@pytest.mark.parametrize("rows", [33, 5])
def test_every_row_is_used_however_the_batches_fall(rows):
    table = {"row": np.arange(rows), "y": np.random.default_rng(0).normal(size=rows)}
    model = bl.DNN(
        [bl.embedding(bl.identity("row", 33), 4, initializer="ones"), bl.numeric("row")], hidden=[8], batch_norm=True
    )
    made = bl.train(table, "y", model=model, batch_size=32, split="none", epochs=1, optimizer="sgd", min_count=1)
    touched = (
        made.predictor.members[0].lookup_tables["deep/4"][2 : 2 + rows]
        != made.predictor.members[0].lookup_tables["deep/4"][1]
    ).any(axis=1)
    assert touched.sum() >= rows - 2  # a row or two stand in for the unknown id instead
    assert np.isfinite(made.predict(table)).all()


def test_the_file_does_not_spell_out_rare_hashed_values(tmp_path):
    users = [f"Ann{i}" for i in range(150)] * 2 + ["Guest"] * 50
    rows = {"user": users, "y": [float(user == "Guest") + 0.5 for user in users]}
    bl.train(rows, "y", task="regression", model=bl.Linear([bl.hashed("user", 999)]), epochs=5).save(tmp_path / "m.blm")
    with zipfile.ZipFile(tmp_path / "m.blm") as archive:
        assert b"Ann1" not in archive.read("document.json")
    assert len(set(bl.load(tmp_path / "m.blm").predict({"user": ["Guest", "guest "]}))) == 1


def test_the_file_holds_no_rows_and_does_not_grow_with_them(tmp_path):
    sizes = []
    for rows in (2000, 60_000):
        rng = np.random.default_rng(0)
        table = pl.DataFrame({"x": rng.normal(size=rows), "note": "SECRET", "y": rng.normal(size=rows)})
        bl.train(table, "y", model="linear", ignore=["note"], epochs=1).save(tmp_path / "model.blm")
        with zipfile.ZipFile(tmp_path / "model.blm") as archive:
            content = b"".join(archive.read(name) for name in archive.namelist())
        assert b"SECRET" not in content
        sizes.append(len(content))
    assert max(sizes) < 8 * 2000  # less than one column of the smaller table
