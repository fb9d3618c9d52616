"""Meanings shared with TensorFlow 2.15. benchmarks/peers/tensorflow_meanings.py wrote the expected numbers."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import broadloom as bl

TF = json.loads(Path(__file__).with_name("tensorflow.json").read_text())
COLUMNS, LOSSES, LAYERS, STEPS = (TF[part] for part in ("columns", "losses", "layers", "optimizers"))


class Given(bl.nn.initializers.Initializer):
    def draw(self, shape, rng):
        return np.array([[0, 0], [0, 0], *COLUMNS["table"]])  # the missing and the unknown value come first


def transform(column, rows):
    return bl.fit_columns([column], rows).transform(rows)


def test_a_boundary_starts_its_bucket():
    found = transform(bl.indicator(bl.bucketized("x", COLUMNS["edges"])), {"x": COLUMNS["x"]})
    assert found.tolist() == COLUMNS["buckets"]


def test_a_vocabulary_is_the_same_but_for_its_unknown_input():
    found = transform(bl.indicator(bl.vocabulary("w", COLUMNS["words"])), {"w": ["c", "new", "a", ""]})
    assert found[:, 1:].tolist() == COLUMNS["vocabulary"] and found[:, 0].tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("source", ["plain", "weighted"])
@pytest.mark.parametrize("kind", ["indicator", "sum", "mean", "sqrtn"])
def test_combiners_and_weighted_columns(source, kind):
    words = bl.vocabulary("w", COLUMNS["words"], separator="|")
    words = bl.weighted(words, "n") if source == "weighted" else words
    column = bl.indicator(words) if kind == "indicator" else bl.embedding(words, 2, combiner=kind, initializer=Given())
    found = transform(column, {"w": COLUMNS["cells"], "n": COLUMNS["amounts"]})
    assert_allclose(found[:, 1:] if kind == "indicator" else found, COLUMNS[source][kind], rtol=1e-6)


@pytest.mark.parametrize("name", LOSSES["values"])
def test_losses_agree_but_weighted_ones_divide_by_the_total_weight(name):
    loss, (plain, weighted), weights = getattr(bl.losses, name), LOSSES["values"][name], LOSSES["weights"]
    output = LOSSES["logits" if name.startswith("softmax") else "output"]
    assert loss(output, LOSSES["labels"]) == pytest.approx(plain, rel=1e-5)
    assert loss(output, LOSSES["labels"], weights) == pytest.approx(weighted / np.mean(weights), rel=1e-5)


def test_normalisation_and_penalties():
    x, training = np.array(LAYERS["x"], np.float32), bl.nn.Training(0)
    layer, batch = bl.nn.LayerNorm(), bl.nn.BatchNorm()
    assert_allclose(layer(layer.build(3, None)[0], x), LAYERS["layer_norm"], atol=1e-5)
    params, _ = batch.build(3, None)
    assert_allclose([batch(params, x, training), batch(params | training.moved, x)], LAYERS["batch_norm"], atol=1e-5)
    assert bl.nn.Dense(3, l1=0.1, l2=0.01).penalty({"kernel": x}) == pytest.approx(LAYERS["penalty"])


def test_dropout_scales_what_it_keeps():
    found = bl.nn.Dropout(0.25)({}, np.ones((500, 500), np.float32), bl.nn.Training(0))
    assert np.unique(found) == pytest.approx([0, LAYERS["dropout"]["kept"]])
    assert (found == 0).mean() == pytest.approx(LAYERS["dropout"]["share"], abs=0.005)


@pytest.mark.parametrize(("name", "expected"), LAYERS["initializers"].items())
def test_initializers_have_the_same_variance_and_range(name, expected):
    found = bl.nn.initializers.get(name)((800, 200))
    assert found.var() == pytest.approx(expected["variance"], rel=0.02)
    assert found.max() == pytest.approx(expected["most"], rel=0.2 if name == "normal" else 0.002)


@pytest.mark.parametrize("edges", [4, 5000], ids=["whole table", "touched rows"])
@pytest.mark.parametrize("case", ["adagrad", "ftrl", "ftrl_l1_l2"])
def test_ten_steps_with_repeated_ids(case, edges):
    penalties = {"l1": 0.3, "l2": 0.1} if case == "ftrl_l1_l2" else {}
    model = bl.train(
        {"x": STEPS["x"], "y": STEPS["labels"]},
        "y",
        model=bl.Linear([bl.bucketized("x", range(1, edges))]),
        optimizer=bl.Optimizer(case.split("_")[0], 0.5, initial_accumulator=0.1, **penalties),
        epochs=10,
        batch_size=40,
        split="none",
    )
    negative, positive = model.predict_proba({"x": STEPS["x"][:4]}).T
    assert_allclose(np.log(positive / negative), STEPS[case], atol=1e-5)
