"""Losses, metrics and decisions, alone and in training."""

import inspect
import pickle

import numpy as np
import pytest
from sklearn import metrics as reference

import broadloom as bl

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, 4000)
LINEAR = {"model": "linear", "split": "none", "epochs": 20}


def test_a_column_never_broadcasts_against_a_vector():
    assert bl.losses.mse(X[:, None], X) == bl.losses.mae(X, X[:, None]) == 0
    for outputs in (np.ones((4000, 2)), np.ones(1)):
        with pytest.raises(bl.BroadloomError, match="shape"):
            bl.losses.mse(outputs, X)


def test_cross_entropy_of_probabilities_one_hot_labels_and_a_missing_class():
    logits, labels, loss = RNG.normal(size=(9, 3)), np.arange(9) % 3, bl.losses.softmax_cross_entropy
    expected = pytest.approx(reference.log_loss(labels, bl.nn.softmax(logits)))
    assert loss(logits, np.eye(3)[labels]) == expected
    assert loss(bl.nn.softmax(logits), labels, from_logits=False) == expected
    assert bl.losses.binary_cross_entropy([0.2, 1.0], [0, 1], from_logits=False) == pytest.approx(-np.log(0.8) / 2)
    assert np.isnan(loss(logits[:, :2], labels))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("MAE", reference.mean_absolute_error),
        ("RMSE", reference.root_mean_squared_error),
        ("R2", reference.r2_score),
        ("AUC", reference.roc_auc_score),
        ("LogLoss", reference.log_loss),
        ("Accuracy", lambda y, p, sample_weight: reference.accuracy_score(y, p > 0.5, sample_weight=sample_weight)),
    ],
)
def test_running_metrics_equal_scikit_learns(name, expected, weighted):
    rng, metric = np.random.default_rng(1), getattr(bl.metrics, name)()
    scores, weights = rng.uniform(0.01, 0.99, 100).round(2), rng.random(100) if weighted else None
    labels = (rng.random(100) < scores).astype(int)
    for batch in np.split(np.arange(100), [32, 64, 96]):
        metric.update(scores[batch, None], labels[batch], weights[batch] if weighted else None)
    assert metric.result() == pytest.approx(expected(labels, scores, sample_weight=weights))
    metric.reset()
    assert np.isnan(metric.result())


def test_a_mean_weighs_batches_by_their_rows():
    mean = bl.metrics.Mean()
    mean.update(1.0, 3)
    mean.update(np.float32([4, 8]))
    assert mean.result() == 3


def test_swapped_arguments_and_logits_are_refused():
    for update in (bl.metrics.AUC().update, bl.metrics.Accuracy().update, bl.losses.binary_cross_entropy):
        with pytest.raises(bl.BroadloomError, match="first, then the"):
            update([0, 1], [0.2, 0.7])
    with pytest.raises(bl.BroadloomError, match="logits into probabilities"):
        bl.metrics.Accuracy().update([-2.5, 3.1], [0, 1])


def test_quantile_regression():
    rows = {"x": X, "y": 1000 + 300 * X + np.random.default_rng(2).uniform(0, 100, 4000)}
    model = bl.train(rows, "y", loss="quantile", quantile=0.9, **LINEAR | {"epochs": 100})
    assert model.predict({"x": [-1, 1]}) == pytest.approx([790, 1390], abs=5)
    assert (rows["y"] < model.predict(rows)).mean() == pytest.approx(0.9, abs=0.01)
    pinball = reference.mean_pinball_loss(rows["y"], model.predict(rows), alpha=0.9)
    assert model.evaluate(rows).metrics["quantile_loss"] == pytest.approx(pinball)


@pytest.mark.parametrize("model", ["linear", bl.nn.Sequential(bl.nn.Dense(1))], ids=["linear", "own"])
def test_poisson_regression(model):
    rows = {"x": X, "y": np.random.default_rng(3).poisson(np.exp(1 + 1.5 * X))}
    trained = bl.train(rows, "y", loss=bl.losses.poisson, **LINEAR | {"model": model})
    assert trained.predict({"x": [-1, 0, 1]}) == pytest.approx(np.exp([-0.5, 1, 2.5]), rel=0.06)


def test_class_weights_leave_the_base_rate_and_the_threshold_is_stored(tmp_path):
    rows = {"x": X, "y": np.random.default_rng(4).random(4000) < 1 / (1 + np.exp(3 - 2 * X))}
    bl.train(rows, "y", class_weights="balanced", threshold=0.1, **LINEAR).save(tmp_path / "m.blm")
    model = bl.load(tmp_path / "m.blm")
    chances = model.predict_proba(rows)[:, 1]
    assert chances.mean() == pytest.approx(rows["y"].mean(), rel=0.08) and chances.max() < 0.5
    assert model.predict(rows).any() and (model.predict(rows) == (chances >= 0.1)).all()
    assert np.abs(bl.train(rows, "y", **LINEAR).predict_proba(rows)[:, 1] - chances).max() > 1e-3


@pytest.mark.parametrize("name", bl.losses.__all__)
def test_a_loss_shows_its_real_signature(name):
    own = {"huber": ["delta"], "quantile": ["quantile"]}.get(name, ["from_logits"] if "entropy" in name else [])
    assert list(inspect.signature(getattr(bl.losses, name)).parameters) == [
        "output",
        "labels",
        "weights",
        "reduce",
        *own,
    ]


def test_the_auc_merges_neighbouring_scores_to_stay_small(monkeypatch):
    monkeypatch.setattr(bl.metrics, "_MAX_AUC_BINS", 200)
    rng, auc = np.random.default_rng(0), bl.metrics.AUC()
    scores, weights = rng.random((2, 5000))
    labels = (rng.random(5000) < scores).astype(int)
    for batch in np.split(np.arange(5000), 50):
        auc.update(scores[batch], labels[batch], weights[batch])
    assert len(pickle.dumps(auc)) < scores.nbytes / 2
    assert auc.result() == pytest.approx(reference.roc_auc_score(labels, scores, sample_weight=weights), abs=0.005)
