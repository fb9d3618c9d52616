"""Nothing that is saved or exported comes from fewer than `min_count` distinct training rows."""

import json
import re
import zipfile

import numpy as np
import polars as pl
import pytest
from made_up import words
from sklearn.metrics import roc_auc_score

import broadloom as bl
from broadloom.columns import FrameInputs
from broadloom.columns.dataset_stats import without_single_values
from broadloom.columns.privacy import DistinctRows
from broadloom.columns.target_encoding import ExactCross
from broadloom.tables import cells

SECRETS = ("oncezq", "twicezq", "copiedzq", "repeatedzq", "diabetic")


def people(count=600):
    """The labels are noise. Each secret stands in one or two distinct rows, though some rows have many copies."""
    rng = np.random.default_rng(0)
    club, common = [f"club{i}" for i in rng.integers(20, size=count)], words(rng, 40)
    notes = [" ".join(rng.choice(common, 6)) for _ in range(count)]
    club[:7] = ["oncezq", "twicezq", "twicezq", "copiedzq", "thricezq", "thricezq", "thricezq"]
    notes[1] += " twicezq" + " repeatedzq" * 9
    notes[3] += " copiedzq"
    age = rng.integers(18, 90, count).astype(str).tolist()
    age[3] = "ask kim, diabetic"
    income = rng.lognormal(10, 0.5, count).round(2)
    rows = pl.DataFrame({"club": club, "note": notes, "age": age, "income": income, "y": rng.normal(size=count)})
    return pl.concat([rows, *[rows[:4]] * 5])


def content(model, folder):
    model.save(folder / "model.blm")
    with zipfile.ZipFile(folder / "model.blm") as archive:
        return b"".join(map(archive.read, archive.namelist())).decode("latin-1").lower()


@pytest.fixture(scope="module")
def default_model():
    return bl.train(people(), "y", effort="fast")


def test_neither_file_nor_graph_nor_report_spells_a_rare_value(default_model, tmp_path):
    default_model.export(tmp_path / "model.onnx")
    report = json.dumps(default_model.report(people(), examples=0).to_dict())
    saved, graph = content(default_model, tmp_path), (tmp_path / "model.onnx").read_text("latin-1").lower()
    assert "thricezq" in saved
    assert [secret for secret in SECRETS if secret in saved + graph + report] == []
    assert cells.digest("ask kim, diabetic") not in saved
    numbers = set(map(float, re.findall(r"-?\d+\.\d+", saved + report)))
    for column in (people()["income"], people()["y"]):
        assert numbers & set(column) <= {column.min(), column.max()}


@pytest.mark.parametrize(
    "options",
    [{"model": "wide-deep"}, {"model": "linear", "memory_limit": "1MB"}, {"model": "linear", "weight": "w"}],
    ids=str,
)
def test_no_other_model_or_checkpoint_spells_one(options, tmp_path):
    rows = people(8000 if "memory_limit" in options else 600).with_columns(w=500)
    rows.write_csv(tmp_path / "rows.csv")  # in the stream, a row's copies are in another batch
    saved = content(bl.train(tmp_path / "rows.csv", "y", epochs=1, checkpoint_dir=tmp_path, **options), tmp_path)
    saved += zipfile.ZipFile(tmp_path / "checkpoint.blc").read("document.json").decode().lower()
    assert "thricezq" in saved
    assert [secret for secret in SECRETS if secret in saved] == []


def test_train_says_when_most_of_a_column_is_too_rare_to_keep(caplog):
    rows = {"shop": [f"s{i // 2}" for i in range(100)], "y": np.random.default_rng(0).normal(size=100)}
    bl.train(rows, "y", model="linear", epochs=1)
    assert "Most values of 'shop' have fewer than 3 distinct rows" in caplog.text


def test_the_user_can_lower_the_count_or_list_values(tmp_path):
    assert "oncezq" in content(bl.train(people(), "y", model="linear", epochs=1, min_count=1), tmp_path)
    assert "thricezq" not in content(bl.train(people(), "y", model="linear", epochs=1, min_count=4), tmp_path)
    for column in (bl.vocabulary("club", ["oncezq"]), bl.vocabulary("club", min_count=1)):
        assert "oncezq" in content(bl.train(people(), "y", model=bl.Linear([column]), epochs=1), tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        bl.Linear([bl.hashed("who", 10**6)]),
        bl.Linear([bl.identity("number", 400)]),
        bl.Linear([bl.crossed(["who", "side"], 10**6)]),
        bl.Linear([bl.vocabulary("who", oov_buckets=10**4)]),
        bl.DNN([bl.embedding(bl.hashed("who", 10**5), 2, initializer="normal")], hidden=[8]),
    ],
    ids=["hashed", "identity", "crossed", "unknown buckets", "embedded"],
)
def test_a_table_row_learns_nothing_from_one_persons_copies(model):
    rng = np.random.default_rng(0)
    once = pl.DataFrame({"who": words(rng, 400), "number": np.arange(400), "side": "left", "y": rng.random(400) < 0.5})
    rows, options = pl.concat([once] * 3), {"model": model, "epochs": 10, "split": "none"}
    safe, open_ = (bl.train(rows, "y", min_count=count, **options).predict_proba(once)[:, 1] for count in (None, 1))
    assert roc_auc_score(once["y"], open_) > 0.9
    assert roc_auc_score(once["y"], safe) == pytest.approx(0.5, abs=0.1)


def test_every_statistic_and_every_listed_pair_has_enough_rows():
    rng = np.random.default_rng(0)
    a, b = rng.zipf(1.3, (2, 6000)) % 150
    y = rng.normal(size=(150, 150))[a, b] + rng.normal(0, 0.5, 6000)
    frame = pl.DataFrame({"category:a": [f"a{i}" for i in a], "category:b": [f"b{i}" for i in b]})
    model = bl.train(frame.rename({"category:a": "a", "category:b": "b"}).with_columns(y=y), "y", effort="fast")
    [(name, group)] = model.predictor.encoder.lookup_tables.items()
    assert any(
        isinstance(column.source, ExactCross) and column.source.pair_codes is not None for column in group.columns
    )
    for column, table in zip(
        group.columns, group.split(model.predictor.members[0].lookup_tables[name]).values(), strict=True
    ):
        rows = np.bincount(column.source.ids(FrameInputs(frame)), minlength=len(table))
        assert table[rows >= 3].any()
        assert not table[rows < 3].any()
        assert getattr(column.source, "pair_codes", None) is None or rows[1:].min() >= 3


def test_a_model_from_an_own_loop_drops_rare_values_and_keeps_the_rest(tmp_path):
    rows = people().select("club", "income", "y")
    club = bl.vocabulary("club")
    inputs = [bl.indicator(club), bl.numeric("income"), bl.embedding(club, 2), bl.embedding(bl.hashed("club", 999), 2)]
    network = bl.nn.Sequential([bl.nn.Input(inputs), bl.nn.Dense(1)])
    dataset, whole = (bl.Dataset(rows, "y", min_count=count).pack(network) for count in (None, 1))
    params = network.init(dataset)
    params["0"] = {name: table + 1 for name, table in params["0"].items()}
    model = bl.to_model(network, dataset, params)
    assert [secret for secret in SECRETS if secret in content(model, tmp_path)] == []
    expected = bl.to_model(network, whole, params).predict(rows[4:100])
    np.testing.assert_allclose(model.predict(rows[4:100]), expected, atol=1e-5)
    assert model.predict({"club": "oncezq", "income": 1e4}) == model.predict({"club": "new", "income": 1e4})


@pytest.mark.parametrize("most", [1, 3, 5])
def test_distinct_rows_are_counted_across_batches_and_machines(most):
    rng = np.random.default_rng(most)
    copy_ids, places = rng.integers(12, size=300).astype(np.int32), rng.integers(200, size=(300, 2))
    counters = [DistinctRows(200, most) for _ in range(2)]
    for number, batch in enumerate(np.array_split(np.arange(300), 7)):
        counters[number % 2].add(places[batch], copy_ids[batch])
    expected = [min(most, len(set(copy_ids[(places == cell).any(axis=1)]))) for cell in range(200)]
    assert DistinctRows.merged(counters).counts.tolist() == expected


def test_common_numbers_stay_and_rare_ones_become_means():
    found = without_single_values(np.array([0.0, 0, 0, 1, 5, 5, 5, 7, 12, 23]), 3)
    assert found.tolist() == pytest.approx([0, 0, 0, 2, 5, 5, 5, 8, 14, 14])
