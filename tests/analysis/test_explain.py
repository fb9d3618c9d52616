import io
import itertools

import numpy as np
import polars as pl
import pytest
from made_up import houses

import broadloom as bl
from broadloom.explain import shapley


def shapley_by_definition(predict, row, background):
    """The mean gain of each column over every order, through nothing but `predict`."""
    names = row.columns
    subsets = [frozenset(s) for size in range(len(names) + 1) for s in itertools.combinations(names, size)]
    mixed = pl.concat([background.with_columns(row[n].gather([0] * background.height) for n in s) for s in subsets])
    worth = dict(zip(subsets, predict(mixed).reshape(len(subsets), -1).mean(axis=1), strict=True))
    gains = {name: [] for name in names}
    for order in itertools.permutations(names):
        for i, name in enumerate(order):
            gains[name].append(worth[frozenset(order[: i + 1])] - worth[frozenset(order[:i])])
    return [np.mean(gains[name]) for name in names]


@pytest.fixture(scope="module")
def eight():
    """y = 3a - 2b + 4cd + noise, beside four columns that do nothing."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 8))
    rows = pl.DataFrame(x, list("abcdefgh"))
    y = 3 * x[:, 0] - 2 * x[:, 1] + 4 * x[:, 2] * x[:, 3] + rng.normal(0, 0.1, 3000)
    return bl.train(rows.with_columns(y=y), "y", model="dnn", hidden=[32], epochs=40, learning_rate=0.02), rows


def test_few_columns_get_exact_shapley_values(prices):
    rows, background = houses(2, seed=5), houses(7, seed=6)
    found = prices.explain(rows, background=background)
    for i in range(2):
        expected = shapley_by_definition(prices.predict, rows[i, found.columns], background[found.columns])
        np.testing.assert_allclose(found.contributions[i], expected, atol=0.1)
    np.testing.assert_allclose(found.baseline, prices.predict(background).mean(), rtol=1e-6)


def test_sampled_orders_come_close_to_the_exact_values(eight):
    model, rows = eight
    exact = model.explain(rows[:1], background=rows[10:26], repeats=16).contributions[0]
    np.testing.assert_allclose(exact, shapley_by_definition(model.predict, rows[:1], rows[10:26]), atol=1e-5)
    sampled = model.explain(rows[:1], background=rows[10:26]).contributions[0]
    assert 0 < np.abs(sampled - exact).max() < 0.03


def test_known_causes_get_the_credit(eight):
    model, rows = eight
    found, x = model.explain(rows[:40]), rows[:40].to_numpy()
    pair = 2 * x[:, 2] * x[:, 3]
    expected = np.column_stack([3 * x[:, 0], -2 * x[:, 1], pair, pair, np.zeros((40, 4))])
    np.testing.assert_allclose(found.contributions, expected, atol=0.45)
    assert np.abs(found.contributions[:, 4:]).mean() < 0.03
    np.testing.assert_allclose(found.baseline + found.contributions.sum(axis=1), model.predict(rows[:40]), atol=1e-5)
    np.testing.assert_allclose(model.explain(rows[7]).contributions[0], found.contributions[7], atol=1e-5)


def test_classifiers_explain_a_probability(sales, awkward, awkward_rows):
    found = sales.explain(rows := houses(5, seed=2))
    assert found.classes == ["yes"] * 5
    np.testing.assert_allclose(found.baseline + found.contributions.sum(1), sales.predict_proba(rows)[:, 1], atol=1e-6)
    np.testing.assert_allclose(sales.explain(rows, label="no").contributions, -found.contributions, atol=1e-6)
    found = awkward.explain(rows := awkward_rows[:20])
    assert found.classes == awkward.predict(rows).tolist()
    np.testing.assert_allclose(found.baseline + found.contributions.sum(1), awkward.predict_proba(rows).max(1), 1e-5)
    with pytest.raises(bl.BroadloomError, match="Did you mean 'yes'"):
        sales.explain(rows, label="yess")


def test_a_list_and_its_weights_move_together():
    baskets = [("tea|jam", "1|2"), ("jam", "3"), ("egg|tea|jam", "6|1|1"), ("egg", "2")] * 20
    rows = pl.DataFrame(baskets, ["items", "counts"], orient="row").with_columns(x=np.arange(80.0), y=np.arange(80) / 7)
    columns = [bl.weighted(bl.vocabulary("items", separator="|"), "counts"), bl.numeric("x")]
    model = bl.train(rows, "y", model=bl.Linear(columns), epochs=1)
    assert model.explain(rows[:4]).columns == ["items", "x"]
    assert model.report(rows, examples=0).importance.keys() == {"items", "x"}


def test_the_command_writes_what_python_gives(cli, prices, saved, tmp_path):
    houses(3).write_csv(rows := tmp_path / "rows.csv")
    status, out, _ = cli("explain", saved / "model.blm", rows, "--keep", "city")
    written, expected = pl.read_csv(io.StringIO(out)), prices.explain(rows).to_frame()
    assert (status, written.columns) == (0, ["city", *expected.columns])
    np.testing.assert_allclose(written.drop("city").to_numpy(), expected.to_numpy())
    lines = cli("explain", saved / "model.blm", rows, "--top", "1")[1].splitlines()
    assert len(lines) == 9
    assert lines[6].startswith("Row 3: prediction ")
    assert lines[8].endswith("4 other columns")
    houses(3).clear().write_csv(rows)
    assert cli("explain", saved / "model.blm", rows)[1] == ",".join(expected.columns) + "\n"


@pytest.mark.parametrize("kind", ["auto", "linear", "wide-deep", "own"])
def test_exchanging_shares_gives_what_predicting_each_mixture_gives(kind, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 10))
    rows = houses(900).drop("price").hstack(pl.DataFrame(np.where(x > 2, np.nan, x), list("abcdefghij")))
    rows = rows.with_columns(y=(x[:, 0] * x[:, 1] > 0) * 1 + (x[:, 2] > 0))
    city, tags, numbers = bl.vocabulary("city"), bl.vocabulary("tags", separator="|"), [*map(bl.numeric, "abcdefghij")]
    wide = [bl.crossed([city, bl.bucketized("a")], 50), bl.crossed(["sold", city], 9), bl.bucketized("b"), tags]
    options = {
        "auto": {"effort": "fast", "hidden": [8]},
        "linear": {"model": bl.Linear([*wide, *numbers])},
        "wide-deep": {"model": bl.WideDeep([*wide, numbers[2]], [*numbers, bl.embedding(tags), city], hidden=[8])},
        "own": {"model": bl.nn.Sequential(bl.nn.Input([city, *numbers]), bl.nn.Dense(8, "tanh"), bl.nn.Dense(3))},
    }
    model = bl.train(rows, "y", task="multiclass", epochs=3, **options[kind])
    monkeypatch.setattr("broadloom.explain.incremental._COLUMNS_PER_TIED", 0)
    assert shapley.Explainer(model)._walks
    assert kind != "auto" or model.record.choices["crosses"]
    quick = model.explain(rows[:5])
    monkeypatch.setattr(shapley.IncrementalShapley, "of", lambda *_: None)
    np.testing.assert_allclose(quick.contributions, model.explain(rows[:5]).contributions, atol=1e-5)
    assert np.abs(quick.contributions).max() > 0.01
