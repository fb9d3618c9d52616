"""Users' own networks, losses and optimizers in `bl.train`."""

import json
import zipfile

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import polars as pl
import pytest
from made_up import houses

import broadloom as bl
from broadloom.architectures.custom import CustomNetwork
from broadloom.nn import BatchNorm, Dense, Dropout, Input, LayerNorm, Sequential
from broadloom.tasks import Binary, Multiclass, Regression
from broadloom.tasks.regression_losses import SquaredError

KEY = jax.random.key(0)
QUICK = {"epochs": 30, "learning_rate": 0.03, "split": "none", "batch_size": 64}
pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(scope="module")
def numbers():
    """Made-up rows. `same` is constant, `store` looks like a code, and `b` has missing values."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 600))
    chance = 1 / (1 + np.exp(-2 * a))
    columns = {
        "same": np.ones(600),
        "a": a,
        "b": np.where(b > 2, np.nan, b),
        "store": rng.integers(101, 109, 600),
        "chance": chance,
    }
    return pl.DataFrame(columns | {"y": rng.random(600) < chance})


class Net(eqx.Module):
    body: eqx.nn.MLP
    dropout: eqx.nn.Dropout
    steepness: float = eqx.field(static=True)

    def __init__(self, inputs, steepness=1.0):
        self.body, self.dropout = eqx.nn.MLP(inputs, "scalar", 8, 1, key=KEY), eqx.nn.Dropout(0.05)
        self.steepness = steepness

    def __call__(self, x, *, key):
        return 1 / (1 + jnp.exp(-self.steepness * self.body(self.dropout(x, key=key))))


@pytest.fixture(scope="module")
def module_model(numbers):
    return bl.train(numbers, "y", ignore=["chance"], model=Net(4, steepness=2.0), **QUICK)


def test_a_sequential_with_columns_trains_saves_and_loads(tmp_path):
    columns = [bl.embedding(bl.vocabulary("city"), 3), bl.numeric("area"), bl.indicator(bl.vocabulary("tags"))]
    network = Sequential(
        [Input(columns), Dense(16, "relu", l2=1e-5), BatchNorm(), Dropout(0.05), LayerNorm(), Dense(1)]
    )
    model, test = bl.train(houses(), "price", model=network, optimizer=optax.adam(0.01)), houses(100, 1)
    assert model.evaluate(test).metrics["r2"] > 0.95 and model.history[-1]["valid_rmse"] < 30_000
    model.save(tmp_path / "m.blm")
    np.testing.assert_array_equal(bl.load(tmp_path / "m.blm").predict(test), model.predict(test))
    assert model.predict(test.row(0, named=True)) == pytest.approx(model.predict(test)[0], rel=1e-5)


def test_inputs_arrive_in_the_declared_order():
    first = Sequential([Input([bl.embedding(bl.vocabulary("city"), 1), bl.numeric("area")]), lambda x: x[:1], Dense(1)])
    model = bl.train(houses(), "price", model=first, **QUICK)
    assert len(set(model.predict(houses(50, 1)).round())) == 4


def test_a_final_sigmoid_is_applied_once(numbers):
    rows = numbers.drop("chance")
    plain, squashed = (bl.train(rows, "y", model=Sequential(Dense(1, last)), **QUICK) for last in (None, "sigmoid"))
    np.testing.assert_array_equal(plain.predict_proba(rows), squashed.predict_proba(rows))
    pair = bl.train(rows, "y", model=Sequential(Dense(2, "softmax")), **QUICK)
    assert np.abs(pair.predict_proba(rows) - plain.predict_proba(rows)).mean() < 0.01


def test_a_final_sigmoid_bounds_a_regression(numbers):
    model = bl.train(
        numbers.select("a", "chance"), "chance", model=Sequential(Dense(1, "sigmoid")), **QUICK | {"learning_rate": 0.1}
    )
    np.testing.assert_allclose(model.predict({"a": [-20, -1, 1, 20]}), [0, 0.119, 0.881, 1], atol=0.02)


@pytest.mark.parametrize(
    ("last", "task", "link", "factor", "offset"),
    [
        (jax.nn.softmax, "multiclass", "logit", 1, 0),
        (jax.nn.log_softmax, "multiclass", "none", 1, 0),
        (lambda x: x, "regression", "none", 1, 0),
        (jax.nn.softplus, "regression", "none", 1, -5),
        (lambda x: 5 * jax.nn.sigmoid(x), "regression", "none", 0.5, -5),
        (lambda x: 1000 + 200 * x, "regression", "none", 0.5, -5),
    ],
)
def test_the_ending_of_a_module_is_recognised(last, task, link, factor, offset):
    task = {
        "regression": Regression("y", SquaredError(), (10.0,), center=10, spread=2),
        "binary": Binary("y", Binary.default_loss, (0.5, 0.5), ("a", "b")),
        "multiclass": Multiclass("y", Multiclass.default_loss, (0.2, 0.3, 0.5), ("a", "b", "c")),
    }[task]
    module = eqx.nn.Sequential([eqx.nn.MLP(3, task.n_outputs, 8, 1, jnp.tanh, key=KEY), eqx.nn.Lambda(last)])
    network = CustomNetwork.for_task(Sequential(module), 3, task)
    assert (network.link, network.factor, network.offset) == (link, factor, offset)


def test_a_module_gets_one_input_a_column_and_predicts_without_dropout(module_model, numbers):
    found = module_model.predict_proba(numbers)[:, 1]
    assert np.abs(found - numbers["chance"].to_numpy()).mean() < 0.08
    assert module_model.predict_proba(numbers.row(5, named=True))[0, 1] == pytest.approx(found[5], abs=1e-6)


def test_a_module_loads_only_when_its_class_is_handed_over(module_model, numbers, tmp_path):
    module_model.save(path := tmp_path / "m.blm")
    for handed in (Net, [Net], Net(4)):
        np.testing.assert_array_equal(bl.load(path, handed).predict_proba(numbers), module_model.predict_proba(numbers))
    for handed in (None, eqx.nn.MLP):
        with pytest.raises(bl.BroadloomError, match=r"Net, and a file holds no code.*network="):
            bl.load(path, network=handed)


def test_a_name_in_a_file_is_never_imported(module_model, tmp_path):
    module_model.save(tmp_path / "m.blm")
    with zipfile.ZipFile(tmp_path / "m.blm") as good, zipfile.ZipFile(tmp_path / "edited.blm", "w") as edited:
        document = good.read("document.json").decode()
        assert "jax relu" in document and json.loads(document)
        edited.writestr("document.json", document.replace("jax relu", "own math.sqrt"))
        edited.writestr("arrays.safetensors", good.read("arrays.safetensors"))
    with pytest.raises(bl.BroadloomError, match=r"the function math\.sqrt, and a file holds no code"):
        bl.load(tmp_path / "edited.blm", Net)


def test_a_module_with_state_keeps_its_averages(numbers, tmp_path):
    class Normed(eqx.Module):
        norm: eqx.nn.BatchNorm
        last: eqx.nn.Linear

        def __init__(self):
            self.norm, self.last = eqx.nn.BatchNorm(1, "rows", momentum=0.9, mode="batch"), eqx.nn.Linear(1, 1, key=KEY)

        def __call__(self, x, state):
            x, state = self.norm(x + 50, state)
            return self.last(x), state

    rows = numbers.select("a", "y")
    model = bl.train(rows, "y", model=eqx.nn.make_with_state(Normed)(), **QUICK)
    assert np.abs(model.predict_proba(rows)[:, 1] - numbers["chance"].to_numpy()).mean() < 0.06
    model.save(tmp_path / "m.blm")
    np.testing.assert_array_equal(bl.load(tmp_path / "m.blm", Normed).predict_proba(rows), model.predict_proba(rows))


def test_a_layer_class_of_the_users_own(numbers, tmp_path):
    class Shift(bl.nn.Layer):
        def __init__(self, times):
            self.times = times

        def build(self, width, rng):
            return {"by": np.zeros(width, np.float32)}, width

        def __call__(self, params, x, training=None):
            return self.times * x + params["by"]

    rows = numbers.select("a", "y")
    bl.train(rows, "y", model=Shift(2.0), **QUICK).save(tmp_path / "m.blm")
    found = bl.load(tmp_path / "m.blm", Shift).predict_proba(rows)[:, 1]
    assert np.abs(found - numbers["chance"].to_numpy()).mean() < 0.06


def test_a_loss_function_works_in_the_users_units_and_callbacks_can_stop():
    def tolerant(predictions, labels):
        return jnp.mean(jnp.maximum(jnp.abs(predictions - labels) - 5000, 0))

    seen, rows = [], houses().select("area", "price")
    stop = [seen.append, lambda entry: entry["epoch"] == 20]
    model = bl.train(rows, "price", model=Sequential(Dense(1)), loss=tolerant, callbacks=stop, **QUICK)
    assert seen == model.history and len(seen) == 20
    assert seen[-1]["loss"] == pytest.approx(float(tolerant(model.predict(rows), rows["price"].to_numpy())), rel=0.02)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": Sequential(Dense(3))}, r"Dense\(3\), gives 3 outputs .* bl.nn.Dense\(1\)"),
        ({"model": Sequential(Dense(1, "softmax"))}, "always gives 1"),
        ({"model": Net(5)}, r"Layer 0, Net: .* one row of 2 inputs.* inputs are: area, rooms\."),
        ({"model": Net}, "Net is a class"),
        ({"model": jnp.sum}, "no weights to train"),
        ({"model": Sequential(Dense(1)), "hidden": [4]}, "`hidden` does not apply"),
        ({"loss": lambda p, y: jnp.mean((p - y[:, None]) ** 2)}, "broadcast"),
        ({"loss": lambda p, y: jnp.sqrt(jnp.mean((p - y) ** 2))}, "such as a root"),
        ({"loss": lambda p, y: np.square(p - y)}, r"loss function failed.*jax\.numpy"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(bl.BroadloomError, match=words):
        bl.train(houses(40).select("area", "rooms", "price"), "price", **{"model": "dnn"} | options)


def test_embedding_and_normalisation_layers_export(tmp_path):
    import onnxruntime

    network = Sequential(bl.nn.Embedding(7, 2), LayerNorm(), Dense(1, "softplus"))
    model = bl.train(houses(40).select("rooms", "price"), "price", model=network, epochs=1, split="none")
    model.export(tmp_path / "m.onnx")
    rooms = {"rooms": np.array([1.0, 6.0, 99.0])}
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["prediction"], rooms)[0]
    np.testing.assert_allclose(found, model.predict(rooms), rtol=1e-5)
