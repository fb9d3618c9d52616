import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from made_up import houses

import broadloom as bl
from broadloom.nn import BatchNorm, Dense, Dropout, Input, Sequential

COLUMNS = [bl.indicator(bl.vocabulary("sold")), bl.numeric("price"), bl.numeric("area")]
pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(scope="module")
def cities():
    return bl.Dataset(houses(128), "city").pack(COLUMNS).shuffle().batch(48)


def test_steps_equal_a_plain_jax_loop_and_the_model_predicts_the_same(cities, tmp_path):
    network, adam = Sequential([Dense(8, "tanh", l2=0.01), Dense(4, "softmax")]), optax.adam(0.05)
    whole, halves = (bl.Trainer(network, cities, optimizer=adam, seed=1) for _ in range(2))

    @jax.jit
    def step(params, state, x, labels):
        def loss(params):
            logits = (
                jnp.tanh(x @ params["0"]["kernel"] + params["0"]["bias"]) @ params["1"]["kernel"] + params["1"]["bias"]
            )
            each = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
            return each.mean() + 0.01 * jnp.sum(params["0"]["kernel"] ** 2)

        value, gradients = jax.value_and_grad(loss)(params)
        updates, state = adam.update(gradients, state)
        return optax.apply_updates(params, updates), state, value

    params = network.init(cities, seed=1)
    state = jax.jit(adam.init)(params)
    for x, labels in cities.repeat(5):
        params, state, expected = step(params, state, x, labels)
        loss, gradients = halves.gradients(x, labels)
        halves.apply(gradients)
        assert [loss, whole.step(x, labels)[0]] == pytest.approx([float(expected)] * 2, rel=1e-4)
    bl.to_model(network, cities, params, history={"loss": [2.0, expected]}).save(tmp_path / "m.blm")
    model, (x, _) = bl.load(tmp_path / "m.blm"), cities.arrays()
    assert model.history == [{"epoch": 1, "loss": 2.0}, {"epoch": 2, "loss": float(expected)}]
    np.testing.assert_allclose(model.predict_proba(houses(128)), network(params, x), atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(houses(128)), whole.predict_proba(x), atol=1e-4)
    assert [cities.classes[i] for i in whole.predict(x)] == whole.to_model().predict(houses(128)).tolist()


def test_embeddings_and_moving_averages_are_trained_and_carried_into_the_model():
    columns = [
        bl.embedding(bl.hashed("city", 100), 2),
        bl.numeric("area", "none"),
        bl.embedding(bl.vocabulary("tags"), 2),
    ]
    network = Sequential([Input(columns), BatchNorm(), Dropout(0.01), Dense(1)])
    rows = houses(256).with_columns(houses(256)["price"] / 1e5)
    train = bl.Dataset(rows, "price").pack(network).shuffle().batch(128)
    trainer = bl.Trainer(network, train, learning_rate=0.05)
    for x, labels in train.repeat(100):
        trainer.step(x, labels[:, None])
    model, (loss, predictions) = trainer.to_model(), trainer.evaluate(*train.arrays())
    np.testing.assert_allclose(model.predict(rows), predictions, rtol=1e-4)
    assert model.evaluate(rows).metrics["rmse"] == pytest.approx(loss**0.5, rel=1e-3) and loss < 0.05
    good = trainer.params
    trainer.params = jax.tree.map(np.ones_like, good)
    assert trainer.evaluate(*train.arrays())[0] > 1
    trainer.params = good
    assert trainer.evaluate(*train.arrays())[0] == loss


def test_a_module_with_weighted_rows():
    train = bl.Dataset(houses(64), "sold", weight="rooms").pack([bl.numeric("area")])
    module = eqx.nn.Linear(1, 1, key=jax.random.key(0))
    x, labels, weights = train.arrays()
    chances = 1 / (1 + np.exp(-(x @ np.array(module.weight).T + np.array(module.bias))[:, 0]))
    loss, found = bl.Trainer(module, train).step(x, labels, weights)
    assert loss == pytest.approx(np.average(-np.log(np.where(labels, chances, 1 - chances)), weights=weights), rel=1e-5)
    np.testing.assert_allclose(found, chances, rtol=1e-5)
    np.testing.assert_allclose(bl.to_model(module, train).predict_proba(houses(64))[:, 1], chances, rtol=1e-5)


def test_bad_input(cities):
    network = Sequential(Dense(4))
    trainer, (x, labels) = bl.Trainer(network, cities), cities.arrays()
    for call, words in [
        (lambda: trainer.step(x[:, :2], labels), r"Dense\(4\): It was built for 5 inputs"),
        (lambda: trainer.step(x[0], labels[0]), r"batch\(32\)"),
        (lambda: trainer.step(x, labels[:5]), "one label a row"),
        (lambda: trainer.step({"area": x[:, 0]}, labels), "Pack them"),
        (lambda: bl.Trainer(Sequential(Dense(3)), cities), "4 classes"),
        (lambda: bl.Trainer(network, bl.Dataset(houses(99), "city")), "packed training rows"),
        (lambda: bl.to_model(network, cities), "needs the trained parameters"),
        (lambda: bl.to_model(network, cities, network.init(2)), "do not fit"),
        (lambda: bl.to_model(network, cities.map(lambda x, y: (2 * x, y)), trainer.params), "function given to map"),
    ]:
        with pytest.raises(bl.BroadloomError, match=words):
            call()
