import io
import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from made_up import houses

import broadloom as bl
from broadloom.explain import shapley
from broadloom.explain.explanation import Explanation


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
def test_the_incremental_way_gives_what_predicting_each_mixture_gives(kind, monkeypatch):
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
    assert shapley.Explainer(model)._incremental
    assert kind != "auto" or model.record.choices["crosses"]
    quick = model.explain(rows[:5])
    monkeypatch.setattr(shapley.IncrementalShapley, "of", lambda *_: None)
    np.testing.assert_allclose(quick.contributions, model.explain(rows[:5]).contributions, atol=1e-5)
    assert np.abs(quick.contributions).max() > 0.01


def test_pandas_rows_give_a_pandas_frame_with_their_index(prices, sales):
    rows = houses(4).to_pandas().set_index(pd.Index(["d", "b", "b", "a"], name="house"))
    rows.loc["a"] = None
    for model in (prices, sales):
        expected = model.explain(pl.from_pandas(rows), background=rows).to_frame()
        assert isinstance(expected, pl.DataFrame)
        found = model.explain(rows, background=rows).to_frame()
        pd.testing.assert_frame_equal(found, expected.to_pandas().set_index(rows.index))
        assert model.explain(rows.iloc[1]).to_frame().index.tolist() == ["b"]
        assert model.explain(rows[:0]).to_frame().shape == (0, expected.width)


def test_explaining_imports_no_pandas_scipy_or_scikit_learn(saved):
    script = (
        "import sys, broadloom as bl, polars as pl;"
        "why = bl.load('model.blm').explain(pl.read_csv('test.csv').head(2));"
        "why.to_frame(), repr(why), why._repr_html_();"
        "print([name for name in ('pandas', 'scipy', 'sklearn') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=saved, text=True) == "[]\n"


def test_a_preview_is_bounded_and_escapes_the_users_text():
    names = ["<i>" + "x" * 500, *(f"c{i}" for i in range(299))]
    contributions = np.tile([-0.25, *[0.001] * 299], (1000, 1))
    cells = pl.DataFrame({f"category:{name}": ["<s>\x1b"] * 1000 for name in names})
    index = pd.Index(["<u>"] * 1000)
    why = Explanation(names, contributions, np.full(1000, 0.5), np.full(1000, 0.549), ["<q>"] * 1000, cells, index)

    lines = repr(why).splitlines()
    assert lines[0].startswith("Explanation of 1,000 rows by 300 columns. These are the first 5")
    assert lines[1] == "Row <u>: probability of <q> 0.549, baseline 0.500"
    assert lines[3].split() == ["+0.001", "c0", "=", "<s>\\x1b"]
    assert lines[7].split() == ["+0.295", "295", "other", "columns"]
    assert len(lines) == 1 + 5 * 7
    assert max(map(len, lines)) < 100

    page = why._repr_html_()
    assert page.count("<tr>") == 1 + 5
    assert len(page) < 3000
    for tag in "isuq":
        assert f"<{tag}>" not in page
        assert f"&lt;{tag}&gt;" in page


def test_a_preview_of_few_rows_shows_what_print_shows(prices):
    why = prices.explain(houses(2))
    assert repr(why) == f"Explanation of 2 rows by 5 columns\n{why}"
    assert repr(prices.explain(houses(2).clear())) == "Explanation of 0 rows by 5 columns"


def test_a_number_has_no_class_to_explain(prices):
    with pytest.raises(bl.BroadloomError, match="`label` names a class, but 'price' is a number"):
        prices.explain(houses(1), label="high")
