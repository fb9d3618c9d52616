import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace

import ndonnx as ndx
import numpy as np
import onnxruntime
import polars as pl
import pytest
from made_up import houses

import broadloom as bl
from broadloom import limits, nn
from broadloom.architectures import Network
from broadloom.columns import ColumnRef, Hashed
from broadloom.deploy.onnx import graph_inputs, operators
from broadloom.nn.activations import ACTIVATIONS


def padded(lists):
    longest = max(map(len, lists), default=0)
    rows = [items + [""] * (longest - len(items)) for items in lists]
    return np.array(rows, object).reshape(len(lists), longest)


def as_input(column, kind, onnx_type, token_pattern):
    """A raw column in the form that docs/onnx.md prescribes."""
    if kind == "list":
        return padded([text.split("|") for text in column.fill_null("")])
    if kind == "text":
        return padded([re.findall(token_pattern, text.lower()) for text in column.fill_null("")])
    if onnx_type == "tensor(string)":
        return column.cast(pl.String).fill_null("").to_numpy()
    numbers = column.dt.epoch("s") if kind == "date" else column
    return numbers.cast(pl.Float64).to_numpy()


def run(path, frame):
    """The graph's outputs by name, as a client without Broadloom would get them."""
    session = onnxruntime.InferenceSession(path)
    metadata = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    feed = {
        spec.name: as_input(frame[spec.name], metadata["inputs"][spec.name], spec.type, metadata["token_pattern"])
        for spec in session.get_inputs()
    }
    names = [spec.name for spec in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


def assert_agrees(model, path, frame):
    found = run(path, frame)
    if model.classes:
        np.testing.assert_allclose(found["probabilities"], model.predict_proba(frame), atol=1e-5, strict=True)
        assert found["prediction"].tolist() == model.predict(frame).tolist()
    else:
        assert list(found) == ["prediction"]
        spread = model.predictor.task.spread
        np.testing.assert_allclose(found["prediction"], model.predict(frame), atol=1e-5 * spread, strict=True)


def awkward(frame):
    """Rows with missing values, unseen values, other spellings and bucket edges."""
    changes = {
        "area": [None, 80.0, np.nextafter(80, 0), 120.0, float("inf"), -1e9, 1e300],
        "rooms": [1, None, 99, -1],
        "city": ["Oslo", None, "?", "N/A", "YORK", " Bath", "東京"],
        "listed": [None, *(np.datetime64(day).item() for day in ("1969-12-31", "2024-02-29", "2031-01-01"))],
        "zone": [None, 1000, 3, 2.5, float("inf")],
        "agent": ["agent 7", "Nobody", None, "12.0", "12", "null", "ÉMILE ﬁve-Zola", "東京 x\ny", "..."],
        "notes": [None, "NONE of the CAFÉ", "new words"],
    }
    changed = [
        frame.head(len(values)).with_columns(pl.Series(name, values, frame[name].dtype))
        for name, values in changes.items()
        if name in frame.columns
    ]
    return pl.concat([*changed, frame.clear(1), frame.tail(100)])


def test_every_kind_of_column(rich, tmp_path):
    area = bl.numeric("area")
    buckets = bl.bucketized(area, [80, 120])
    city = bl.vocabulary("city", oov_buckets=3)
    tags = bl.vocabulary("tags", separator="|")
    zone = bl.vocabulary("zone")
    wide = [buckets, city, zone, bl.hashed("agent", 50), bl.crossed([buckets, city, tags], 500), bl.numeric("zone")]
    wide += [bl.date_part("listed", part) for part in ("day", "month", "week")]
    deep = [area, bl.numeric("rooms", "log"), *bl.date("listed"), bl.indicator(bl.identity("rooms", 5))]
    deep += [bl.indicator(tags), bl.embedding(bl.weighted(tags, "tag_weights"), 3, combiner="sqrtn")]
    deep += [bl.embedding(bl.hashed("notes", 64), 3), bl.embedding(bl.crossed(["rooms", "agent"], 100), 3)]
    deep += [bl.embedding(Hashed(ColumnRef("agent", "text"), 64), 3)]
    architecture = bl.WideDeep(wide, deep, hidden=[8], batch_norm=True, dropout=0.1)
    model = bl.train(rich, "price", model=architecture, epochs=3, split="none", columns={"notes": "text"})
    path = tmp_path / "model.onnx"
    model.export(path)
    types = {spec.name: spec.type for spec in onnxruntime.InferenceSession(path).get_inputs()}
    assert sorted(types) == ["agent", "area", "city", "listed", "notes", "rooms", "tag_weights", "tags", "zone"]
    assert (types["zone"], types["rooms"]) == ("tensor(double)", "tensor(string)")  # a hash needs the text
    rows = awkward(rich)
    assert_agrees(model, path, rows)
    assert_agrees(model, path, rich.clear(1))
    assert_agrees(model, path, rich.head(1))
    assert run(path, rich.clear())["prediction"].shape == (0,)


def test_the_default_model_from_the_command_line(default_classifier, tmp_path, cli):
    default_classifier.save(tmp_path / "sold.blm")
    status, out, err = cli("export", tmp_path / "sold.blm", "--out", tmp_path / "sold.onnx", "--threshold", 0.9)
    assert (status, out) == (0, "")
    assert "tags: string (rows, longest)" in err
    assert_agrees(default_classifier.using(threshold=0.9), tmp_path / "sold.onnx", awkward(houses(200, 5)))
    assert "also an input" in cli("export", tmp_path / "sold.blm", "--out", tmp_path / "sold.blm")[2]


def test_the_default_regression_model(tmp_path):
    model = bl.train(houses(600).drop("sold"), "price", effort="fast")
    model.export(tmp_path / "price.onnx")
    assert_agrees(model, tmp_path / "price.onnx", awkward(houses(200, 5)))


def test_a_default_model_that_was_split_by_time(tmp_path):
    days = (pl.col("listed") - pl.col("listed").min()).dt.total_days()
    rising = houses(600).drop("sold").with_columns(pl.col("price") + 200 * days)
    model = bl.train(rising, "price", time_column="listed", effort="fast")
    assert "latest" in model.validation.data
    model.export(tmp_path / "price.onnx")

    rows = awkward(houses(200, 5))
    assert_agrees(model, tmp_path / "price.onnx", rows)
    assert_agrees(model, tmp_path / "price.onnx", rows.with_columns(pl.col("listed").dt.offset_by("2y")))


def test_the_task_decides_the_outputs(linear_regressor, task_with_other_outputs, tmp_path):
    path = tmp_path / "model.onnx"
    linear_regressor.export(path)
    shapes = {spec.name: spec.shape for spec in onnxruntime.InferenceSession(path).get_outputs()}
    assert shapes == {"range": ["rows", 2], "estimate": ["rows"]}
    rows = houses(20, 5)
    np.testing.assert_allclose(run(path, rows)["range"], np.outer(linear_regressor.predict(rows), [0.9, 1.1]), 1e-5)


def test_only_the_commonest_categories_of_a_large_vocabulary_have_variants(tmp_path, monkeypatch):
    rows = pl.DataFrame({"city": ["York"] * 60 + ["Bath"] * 40, "price": [1.5] * 60 + [9.5] * 40})
    model = bl.train(rows, "price", task="regression", model="linear", epochs=5, split="none")
    monkeypatch.setattr(graph_inputs, "_MAX_CATEGORIES_WITH_VARIANTS", 1)
    model.export(tmp_path / "model.onnx")
    found = run(tmp_path / "model.onnx", pl.DataFrame({"city": ["YORK", "Bath", "BATH"]}))["prediction"]
    assert found == pytest.approx(model.predict({"city": ["York", "Bath", "Oslo"]}))
    assert found[1] != pytest.approx(found[2])


def test_own_layers_and_whole_number_labels(tmp_path):
    rows = houses().select("area", "city", size=pl.col("rooms") // 3 * 4 + 3)
    layers = [nn.LayerNorm(), *(nn.Dense(4, name) for name in ACTIVATIONS if name != "softmax")]
    model = bl.train(rows, "size", model=nn.Sequential(*layers, nn.Dense(3, "softmax")), epochs=1, split="none")
    model.export(tmp_path / "model.onnx")
    assert run(tmp_path / "model.onnx", rows)["prediction"].dtype == np.int64
    assert_agrees(model, tmp_path / "model.onnx", awkward(rows))


def test_an_embedding_layer_and_boolean_labels(tmp_path):
    rows = houses().select("rooms", sold=pl.col("sold") == "yes")
    model = bl.train(rows, "sold", model=nn.Sequential(nn.Embedding(7, 2), nn.Dense(2)), epochs=1, split="none")
    model.export(tmp_path / "model.onnx")
    assert_agrees(model, tmp_path / "model.onnx", awkward(rows))


def test_bucket_search_equals_numpy():
    rng = np.random.default_rng(0)
    for count in (0, 1, 2, 7, 300):
        edges = np.array([-np.inf, *np.sort(rng.normal(size=count) + 1e9)])
        x = np.array([*edges[1:], *np.nextafter(edges[1:], 0), -1e300, 1e300])
        given = ndx.argument(shape=("rows",), dtype=ndx.float64)
        graph = ndx.build({"x": given}, {"rank": operators.bucketize(edges, given, missing=5)}).SerializeToString()
        (found,) = onnxruntime.InferenceSession(graph).run(None, {"x": np.append(x, np.nan)})
        assert found.tolist() == [*np.searchsorted(edges, x, "right"), 5]


def test_a_wrong_graph_is_not_written(linear_regressor, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_inputs, "_na_tokens", lambda field: ["York"])
    with pytest.raises(bl.BroadloomError, match="differs from `predict`"):
        linear_regressor.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_refusals_name_their_cause(linear_regressor, tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Fourier(Network):
        init = None

        def __call__(self, params, blocks, training=None):
            return blocks.wide.__array_namespace__().fft.fft(blocks.wide).real

    predictor = linear_regressor.predictor
    schema = linear_regressor.schema
    path = tmp_path / "model.onnx"
    own = replace(predictor, members=[replace(predictor.members[0], network=Fourier())])
    with pytest.raises(bl.BroadloomError, match="network Fourier"):
        replace(linear_regressor, predictor=own).export(path)
    clashing = replace(schema, fields=(replace(schema.fields[0], name="prediction"),))
    with pytest.raises(bl.BroadloomError, match="column 'prediction'"):
        replace(linear_regressor, schema=clashing).export(path)
    monkeypatch.setattr(limits, "MAX_ONNX_BYTES", 10)
    with pytest.raises(bl.BroadloomError, match="bytes of weights"):
        linear_regressor.export(path)


def test_telemetry_is_off_when_onnx_runtime_loads_and_the_variable_does_not_stay():
    code = """
import ctypes, sys
getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))

class Spy:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(getenv(b"ORT_DISABLE_TELEMETRY"))
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Spy())
try:
    import broadloom.deploy.onnx.export
except ValueError:
    print(getenv(b"ORT_DISABLE_TELEMETRY"))
"""
    bare = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    *while_loading, after = subprocess.check_output([sys.executable, "-c", code], env=bare, text=True).split()
    assert set(while_loading) == {"b'1'"}
    assert after == "None"
