"""`bl.train` and an own loop mean the same by each loss and optimizer. SciPy and Optax are the references."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from scipy import special

import broadloom as bl

pytestmark = pytest.mark.usefixtures("quick_compilation")

STEPS = 20
RATE = 0.1
NETWORK = bl.nn.Sequential(
    bl.nn.Input([bl.numeric("x", "none")]), bl.nn.Dense(1, kernel_initializer="ones", bias_initializer="ones")
)


def train_on_whole_batches(rows, **options):
    return bl.train(rows, "y", model=NETWORK, split="none", batch_size=len(rows["y"]), **options)


@pytest.mark.parametrize(
    ("loss", "delta"),
    [("huber", None), (bl.losses.huber, None), (partial(bl.losses.huber, delta=5.0), 5.0)],
    ids=["name", "function", "partial"],
)
def test_hubers_delta_is_the_one_given_or_else_the_labels_deviation(loss, delta):
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=64), "y": rng.uniform(0, 100, 64)}

    def expected(predictions):
        return pytest.approx(special.huber(delta or rows["y"].std(), predictions - rows["y"]).mean(), rel=1e-4)

    model = train_on_whole_batches(rows, loss=loss, epochs=1, learning_rate=1e-9)
    assert model.history[-1]["loss"] == expected(model.predict(rows))
    dataset = bl.Dataset(rows, "y").pack(NETWORK)
    mean_loss, predictions = bl.Trainer(NETWORK, dataset, loss=loss).step(*dataset.arrays())
    assert mean_loss == expected(predictions)


def logits_after_optax(optimizer, x, labels):
    """Those of `NETWORK` after `STEPS` steps on all the rows."""

    def logits(params):
        return x * params["kernel"] + params["bias"]

    @jax.jit
    def step(params, state):
        gradients = jax.grad(lambda params: optax.sigmoid_binary_cross_entropy(logits(params), labels).mean())(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    params = {"kernel": np.float32(1), "bias": np.float32(1)}
    state = optimizer.init(params)
    for _ in range(STEPS):
        params, state = step(params, state)
    return np.asarray(logits(params))


def adamw(decays_bias):
    return optax.adamw(RATE, weight_decay=0.05, mask={"kernel": True, "bias": decays_bias})


def adagrad(batch_size):
    return optax.adagrad(RATE, initial_accumulator_value=1 / batch_size**2)


@pytest.mark.parametrize(
    ("name", "batch_size", "right", "wrong"),
    [
        ("adamw", 64, adamw(decays_bias=False), adamw(decays_bias=True)),
        ("adagrad", 8, adagrad(8), adagrad(128)),
        ("adagrad", 128, adagrad(128), adagrad(8)),
    ],
    ids=["adamw spares biases", "adagrad on small batches", "adagrad on large batches"],
)
def test_both_take_the_steps_that_optax_takes(name, batch_size, right, wrong):
    x = np.linspace(-2, 2, batch_size, dtype=np.float32)
    labels = (np.random.default_rng(0).random(batch_size) < special.expit(2 * x + 1)).astype(int)
    rows = {"x": x, "y": labels}
    expected = logits_after_optax(right, x, labels)
    assert np.abs(logits_after_optax(wrong, x, labels) - expected).max() > 0.01  # so that the test can tell them apart

    model = train_on_whole_batches(rows, optimizer=name, learning_rate=RATE, schedule="constant", epochs=STEPS)
    np.testing.assert_allclose(special.logit(model.predict_proba(rows)[:, 1]), expected, atol=1e-3)

    dataset = bl.Dataset(rows, "y").pack(NETWORK)
    trainer = bl.Trainer(NETWORK, dataset, optimizer=name, learning_rate=RATE)
    for features, classes in dataset.batch(batch_size).repeat(STEPS):
        trainer.step(features, classes)
    np.testing.assert_allclose(special.logit(trainer.predict_proba(x[:, None])[:, 1]), expected, atol=1e-3)
