import subprocess
import sys

import jax
import numpy as np
import pytest

import broadloom as bl
from broadloom.nn import Activation, BatchNorm, Dense, Dropout, Embedding, Input, LayerNorm, Sequential, Training
from broadloom.nn import initializers as init

X = np.random.default_rng(0).normal(1, 2, (64, 4)).astype(np.float32)


def test_layers_need_no_jax():
    code = "import sys, broadloom.nn as nn; nn.Sequential(nn.Dense(2)).init(3); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_spelling_is_one_network():
    plain = Sequential([Dense(5, "relu"), Dense(2)])
    assert plain == Sequential(Dense(5, activation=jax.nn.relu), Dense(units=2, activation=None))
    assert plain == Sequential([Sequential([Dense(5, "relu")]), Dense(2)])


def test_dense_layers_infer_their_inputs_and_match_numpy():
    network = Sequential([Dense(5, "relu", bias_initializer="ones"), Dense(3, "softmax")])
    params = network.init(X)
    logits = np.maximum(X @ params["0"]["kernel"] + 1, 0) @ params["1"]["kernel"]
    np.testing.assert_allclose(network.logits(params, X), logits, rtol=1e-5)
    np.testing.assert_allclose(network(params, X), np.exp(logits) / np.exp(logits).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("name", ["relu", "elu", "selu", "gelu", "silu", "tanh", "sigmoid", "softplus", "softmax"])
def test_activations_match_jax(name):
    np.testing.assert_allclose(Activation(name)({}, X), jax.jit(getattr(jax.nn, name))(X), atol=2e-6, rtol=1e-5)


def test_all_layers_agree_between_numpy_and_jax():
    network = Sequential([Embedding(4, 3), LayerNorm(), Dense(4, "gelu"), BatchNorm(), Dropout(0.5), Dense(2)])
    params, ids = network.init(4), np.floor(X)
    compiled = jax.jit(lambda params, x, step: (network(params, x), network(params, x, Training(step))))
    predicting, training = compiled(params, ids, 7)
    np.testing.assert_allclose(predicting, network(params, ids), atol=1e-5)
    np.testing.assert_allclose(training, network(params, ids, Training(7)), atol=1e-4)


def test_dropout_works_in_training_only_and_differs_by_step_and_layer():
    ones, network = np.ones((200, 100), np.float32), Sequential([Dropout(0.5), Dropout(0.5)])
    params = network.init(100)
    assert (network(params, ones) == 1).all()
    first, second = (network(params, ones, Training(step)) > 0 for step in (0, 1))
    assert first.mean() == pytest.approx(0.25, abs=0.01)
    assert (first & second).mean() == pytest.approx(0.0625, abs=0.01)


def test_batch_norm_uses_the_batch_in_training_and_moves_its_averages():
    layer, training = BatchNorm(momentum=0.9), Training(0)
    params, _ = layer.build(4, None)
    np.testing.assert_allclose(layer(params, X, training), (X - X.mean(0)) / np.sqrt(X.var(0) + 1e-3), atol=1e-5)
    np.testing.assert_allclose(training.moved["moving_mean"], 0.1 * X.mean(0), rtol=1e-4)
    np.testing.assert_allclose(layer(params, X), X / np.sqrt(1.001), rtol=1e-5)


def test_an_embedding_gives_zeros_for_anything_but_its_ids():
    layer = Embedding(3, 2, "normal")
    params, width = layer.build(2, np.random.default_rng(0))
    found = layer(params, np.array([[2, 0], [-1, 3], [0.5, np.nan]]))
    assert width == 4
    np.testing.assert_array_equal(found, [[*params["table"][2], *params["table"][0]], [0] * 4, [0] * 4])


def test_summary(capsys):
    Sequential([Dense(10, "relu"), BatchNorm(), Dropout(0.25), Dense(3)]).summary(4)
    assert capsys.readouterr().out.splitlines() == [
        "layer              output      parameters",
        "0 Dense(10, relu)  (rows, 10)          50",
        "1 BatchNorm        (rows, 10)          40",
        "2 Dropout(0.25)    (rows, 10)           0",
        "3 Dense(3)         (rows, 3)           33",
        "4 inputs, 123 parameters (103 trainable)",
    ]


def test_initializers_work_alone_and_follow_their_seed():
    assert (init.Constant(0.5)((500, 500)) == 0.5).all()
    assert init.Ones()(3).tolist() == [1, 1, 1]
    assert np.abs(init.TruncatedNormal(1.0)((500, 500))).max() <= 2
    first, again, other = (init.get("glorot")((500, 500), seed=seed) for seed in (1, 1, 2))
    assert first.dtype == np.float32 and (first == again).all() and (first != other).any()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Dense(8, "rleu"), r"Dense\(8\): Unknown activation 'rleu'. Did you mean 'relu'"),
        (lambda: Dense(8, jax.nn.leaky_relu), r"Dense\(8\): The function leaky_relu .* a layer of its own"),
        (lambda: Dense(8, kernel_initializer="glorrot"), r"Dense\(8\): Unknown initializer .* 'glorot'"),
        (lambda: Dense(0), "Dense.*units is 0"),
        (lambda: Dropout(1), "Dropout: rate is 1. .* below 1"),
        (lambda: Sequential([]), "no layers"),
        (lambda: Sequential([Dense]), "Dense is a class"),
        (lambda: Sequential(["relu"]), "'relu' is no network"),
        (lambda: Sequential([Dense(2), Input([bl.numeric("a")])]), "Layer 1, Input: .* must come first"),
        (lambda: (net := Sequential(Dense(2)))(net.init(5), X), r"Layer 0, Dense\(2\): .* 5 inputs .* \(64, 4\)"),
        (lambda: Sequential(Dense(2))(X), r"network\(params, x\)"),
        (lambda: Sequential(Dense(100_000), Dense(100_000)).init(1), "Layer 1.*past the limit"),
        (lambda: init.Normal(0), "stddev is 0"),
    ],
)
def test_bad_input_names_the_layer_and_the_remedy(make, words):
    with pytest.raises(bl.BroadloomError, match=words):
        make()
