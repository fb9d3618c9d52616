"""A network whose only weights are its embedding columns: matrix factorisation."""

import jax.numpy as jnp
import numpy as np
import optax
import polars as pl
import pytest

import broadloom as bl

pytestmark = pytest.mark.usefixtures("quick_compilation")


def dot(x):
    return jnp.dot(x[:8], x[8:])


NETWORK = bl.nn.Sequential(
    bl.nn.Input([bl.embedding(bl.vocabulary("user"), 8), bl.embedding(bl.vocabulary("item"), 8)]), dot
)


@pytest.fixture(scope="module")
def ratings():
    """Training and test rows of rank 2. Neither a user nor an item alone says anything about the rating."""
    rng = np.random.default_rng(0)
    tastes, traits = rng.normal(size=(60, 2)), rng.normal(size=(50, 2))
    users, items = np.divmod(rng.permutation(60 * 50), 50)
    rating = 3 + (tastes[users] * traits[items]).sum(axis=1) + rng.normal(0, 0.1, len(users))
    rows = pl.DataFrame({"user": [f"u{i}" for i in users], "item": [f"i{i}" for i in items], "rating": rating})
    return rows.head(2500), rows.tail(500)


def error_relative_to_the_mean(model, test):
    return np.sqrt(np.mean((model.predict(test) - test["rating"].to_numpy()) ** 2)) / test["rating"].std()


@pytest.mark.parametrize("options", [{}, {"optimizer": optax.adam(0.02)}], ids=["defaults", "optax"])
def test_it_trains_saves_and_loads(ratings, options, tmp_path):
    train, test = ratings
    model = bl.train(train, "rating", model=NETWORK, **options)
    assert error_relative_to_the_mean(model, test) < 0.3
    model.save(tmp_path / "m.blm")
    loaded = bl.load(tmp_path / "m.blm", network=dot)
    np.testing.assert_array_equal(loaded.predict(test), model.predict(test))
    assert loaded.predict(test.row(0, named=True)) == pytest.approx(model.predict(test)[0], rel=1e-5)


def test_it_learns_in_an_own_loop(ratings):
    train, test = ratings
    batches = bl.Dataset(train, "rating").pack(NETWORK).shuffle().batch(125)
    trainer = bl.Trainer(NETWORK, batches, optimizer="adamw", learning_rate=0.03)
    for x, labels in batches.repeat(20):
        trainer.step(x, labels)
    assert error_relative_to_the_mean(trainer.to_model(), test) < 0.3
