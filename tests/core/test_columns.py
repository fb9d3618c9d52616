import datetime

import jax
import mmh3
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import broadloom as bl
from broadloom import tables
from broadloom.arrays import weighted_bincount
from broadloom.columns import PARTS, DatasetStats, Encoder, FrameInputs, RowInputs, dataset_stats, request_for
from broadloom.columns.dataset_stats import StatsCollector
from broadloom.columns.inputs import Values


def vector(columns, train, rows=None):
    return bl.fit_columns(columns, train).transform(train if rows is None else rows)


@pytest.mark.parametrize(
    ("scale", "reference"), [("auto", StandardScaler), ("standard", StandardScaler), ("minmax", MinMaxScaler)]
)
def test_numbers_are_scaled_by_the_training_rows_alone(scale, reference):
    train, later = np.random.default_rng(0).normal(50, 5, (2, 200))
    expected = reference().fit(train[:, None]).transform(later[:, None] + 20)
    np.testing.assert_allclose(vector([bl.numeric("x", scale)], {"x": train}, {"x": later + 20}), expected, atol=1e-5)


def test_robust_log_and_clipped_scales():
    x = np.random.default_rng(0).lognormal(size=101)
    z = (x - np.median(x)) / np.subtract(*np.percentile(x, [75, 25]))
    logs = np.log1p(x)
    found = vector([bl.numeric("x", "robust"), bl.numeric("x", "log"), bl.numeric("x", "none")], {"x": x})
    expected = np.c_[z / np.sqrt(1 + (z / 3) ** 2), (logs - logs.mean()) / logs.std(), x]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert vector([bl.numeric("x", "minmax", clip=True)], {"x": x}, {"x": [-5.0, 1e9]}).ravel().tolist() == [0, 1]


def test_large_values_with_a_small_spread_keep_their_information():
    noise = np.random.default_rng(0).normal(size=100)
    assert np.corrcoef(vector([bl.numeric("x")], {"x": 1e12 + noise})[:, 0], noise)[0, 1] > 0.9999


def test_one_extreme_outlier_does_not_flatten_the_rest():
    found = vector([bl.numeric("x")], {"x": [1.0, 2.0, 3.0, 4.0, 5.0, 1e30]})[:, 0]
    np.testing.assert_allclose(found, [*((np.arange(1, 6) - 3) / np.sqrt(2)), 30], atol=1e-6)


def test_a_missing_number_is_typical_and_is_flagged_if_training_had_some():
    assert vector([bl.numeric("x", "none")], {"x": [30.0, 40.0, 50.0]}, {"x": [None, 35.0]}).tolist() == [[40], [35]]
    assert vector([bl.numeric("x")], {"x": [30.0, None, 50.0]}).tolist() == [[-1, 0], [0, 1], [1, 0]]


def test_a_boundary_starts_its_bucket():
    x = [-1.0, 0.0, 0.5, 1.0, 2.0, 2.5]
    features = bl.fit_columns([bl.bucketized("x", [0, 1, 2])], {"x": x})
    assert features.transform({"x": x}).argmax(axis=1).tolist() == np.digitize(x, [0, 1, 2]).tolist()
    assert features.names == ["x < 0", "x in [0, 1)", "x in [1, 2)", "x >= 2"]


def test_quantile_buckets_are_equally_filled():
    x = np.random.default_rng(0).lognormal(size=1000)
    assert vector([bl.bucketized("x", quantiles=4)], {"x": x}).sum(axis=0).tolist() == [250] * 4


def test_vocabularies_are_learnt_listed_or_read(tmp_path):
    train, later = {"c": ["red", "blue", "blue"]}, {"c": ["red", "blue", "green"]}
    learnt = bl.fit_columns([bl.indicator(bl.vocabulary("c"))], train)
    assert learnt.names == ["c unknown", "c=blue", "c=red"]
    assert learnt.transform(later).argmax(axis=1).tolist() == [2, 1, 0]
    (tmp_path / "colours.txt").write_bytes(b"\xef\xbb\xbfgreen\r\nred\r\n")
    for column in (bl.vocabulary("c", ["green", "red"]), bl.vocabulary("c", file=tmp_path / "colours.txt")):
        assert vector([column], train, later).argmax(axis=1).tolist() == [2, 0, 1]
    assert bl.fit_columns([bl.vocabulary("c", min_count=2)], train).names == ["c unknown", "c=blue"]


def test_unknown_values_are_hashed_into_their_buckets():
    words = [f"word{i}" for i in range(20)]
    found = vector([bl.indicator(bl.vocabulary("c", ["a"], oov_buckets=5))], {"c": ["a", "a"]}, {"c": words})
    assert found.argmax(axis=1).tolist() == [mmh3.hash(word, signed=False) % 5 for word in words]


def test_hash_buckets_are_murmur3_of_the_text():
    words = ["Paris", "Köln", "東京", "007"]
    found = vector([bl.indicator(bl.hashed("c", buckets=97))], {"c": words})
    assert found.argmax(axis=1).tolist() == [mmh3.hash(word, signed=False) % 97 for word in words]


def test_identity_sends_other_numbers_to_unknown():
    found = vector([bl.identity("n", 3)], {"n": [0, 1, 2]}, {"n": [0, 2, 3, -1, 1.5, None]})
    assert found.argmax(axis=1).tolist() == [1, 3, 0, 0, 0, 0]


def test_crosses_separate_pairs_as_well_as_random_buckets_would():
    a, b = (each.ravel() for each in np.mgrid[:40, :40])
    cross = bl.crossed([bl.identity("a", 40), bl.identity("b", 40)], buckets=2000)
    used = np.count_nonzero(vector([bl.indicator(cross)], {"a": a, "b": b}).sum(axis=0))
    assert used == pytest.approx(2000 * (1 - np.exp(-1600 / 2000)), rel=0.04)


def test_a_cross_of_multi_valued_cells_has_every_combination():
    cross = [bl.indicator(bl.crossed([bl.hashed("a", 99, separator="|"), bl.hashed("b", 99, separator="|")], 500))]
    found = vector(cross, {"a": ["x|y", "x", "x", "y", "y", None], "b": ["p|q", "p", "q", "p", "q", "p"]})
    np.testing.assert_array_equal(found[0], found[1:5].sum(axis=0))
    assert found.sum(axis=1).tolist() == [4, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("library", [np, jax.numpy])
def test_a_tally_keeps_each_weight_in_its_own_row(library):
    ids, weights = library.array([[1, 1, 7], [2, 0, 3]]), library.array([[1, 2, 4], [8, 0, 16]], "float32")
    assert weighted_bincount(ids, weights, 3)[:, 1:].tolist() == [[3, 0], [0, 8]]


def test_a_cross_of_long_cells_is_refused():
    cross = bl.embedding(bl.crossed([bl.hashed("a", 9, separator="|"), bl.hashed("b", 9, separator="|")], 50))
    long = "|".join(f"v{i}" for i in range(200))
    with pytest.raises(bl.BroadloomError, match="40,000 values a row"):
        vector([cross], {"a": ["x|y", "x"], "b": ["p|q", "p"]}, {"a": [long], "b": [long]})


@pytest.mark.parametrize(("combiner", "divisor"), [("sum", 1), ("mean", 5), ("sqrtn", np.sqrt(13))])
def test_combiners_of_weighted_values(combiner, divisor):
    tags = bl.weighted(bl.vocabulary("tags", separator="|"), "amounts")
    rows = {"tags": ["a", "b", "a|b", None], "amounts": ["1", "1", "2|3", None]}
    a, b, both, none = vector([bl.embedding(tags, 4, combiner=combiner)], rows)
    np.testing.assert_allclose(both, (2 * a + 3 * b) / divisor, rtol=1e-5)
    assert a.any()
    assert not none.any()


def test_a_weight_scales_a_single_value_and_must_match_a_list():
    column = bl.indicator(bl.weighted(bl.vocabulary("c", ["a", "b"]), "w"))
    assert vector([column], {"c": ["a", "b"], "w": [0.5, 2.0]}).tolist() == [[0, 0.5, 0], [0, 0, 2]]
    column = bl.indicator(bl.weighted(bl.vocabulary("c", ["a", "b"], separator=";"), "w"))
    assert vector([column], {"c": ["a;b", "b"], "w": [0.5, 2.0]}).tolist() == [[0, 0.5, 0.5], [0, 0, 2]]
    with pytest.raises(bl.BroadloomError, match="one weight for each value"):
        vector([bl.weighted(bl.vocabulary("c", separator="|"), "w")], {"c": ["a|b", "a"], "w": ["1", "1|2"]})


def test_a_shared_embedding_gives_a_value_one_vector_in_every_column():
    columns = bl.shared_embedding([bl.vocabulary("from"), bl.vocabulary("to")], 3)
    found = vector(columns, {"from": ["a", "b", "b"], "to": ["c", "a", "a"]}, {"from": ["c", "a"], "to": ["a", "c"]})
    np.testing.assert_array_equal(found[0], np.roll(found[1], 3))
    assert found.all()


def test_the_vector_follows_the_order_of_the_columns():
    features = bl.fit_columns(
        [bl.embedding(bl.vocabulary("c"), 2), bl.numeric("x", "none"), bl.vocabulary("c")],
        {"c": ["a", "a"], "x": [7.0, 8.0]},
    )
    assert features.names == ["c [0]", "c [1]", "x", "c unknown", "c=a"]
    assert features.transform({"c": "a", "x": 7.0})[0, 2:].tolist() == [7, 0, 1]


def test_each_span_of_each_block_changes_only_with_the_columns_that_it_names():
    data = {"x": [1.0, None, 3.0, 9.0], "z": [None, 1.0, 5.0, 2.0], "c": list("abcd"), "tags": ["a|b", "b", "c", "a"]}
    x, z, c, tags = bl.numeric("x"), bl.numeric("z"), bl.vocabulary("c"), bl.vocabulary("tags", separator="|")
    cross = bl.crossed([c, bl.bucketized(z, [1.5])], 9)
    deep = [bl.embedding(tags, 3), bl.indicator(tags), z, bl.embedding(c, 3), bl.embedding(c, 2), cross, x, c]
    schema, frame = tables.load(tables.open_table(data), request_for(deep, tables.Request()))
    encoder = Encoder.fit(DatasetStats.of(schema, frame), deep, wide=[x, z, c])
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=(each.rows, each.dim)) for name, each in encoder.lookup_tables.items()}
    before = encoder.blocks(encoder.encode(FrameInputs(frame)), weights)

    for name in data:
        rotated = frame.with_columns(pl.col(f"^.*:{name}$").gather([1, 2, 3, 0]))
        after = encoder.blocks(encoder.encode(FrameInputs(rotated)), weights)
        for block in ("numbers", "flags", "indicators", "embeddings", "wide_numbers", "wide"):
            changed = (getattr(before, block) != getattr(after, block)).any(axis=0)
            spans = [span for span in before.layout.reading(name) if span.block == block]
            assert all(changed[span.start : span.stop].any() for span in spans)
            assert set(np.flatnonzero(changed)) <= {at for span in spans for at in range(span.start, span.stop)}

    spans = before.layout.of_deep()
    assert spans[-1].stop == before.deep().shape[1]
    for span in spans:
        (own,) = (each for each in before.layout.of(span.block) if each.column is span.column)
        in_block = getattr(before, own.block)[:, own.start : own.stop]
        np.testing.assert_array_equal(before.deep()[:, span.start : span.stop], in_block)


def test_a_network_learns_its_columns_at_init_and_compiled_code_does_not(monkeypatch):
    network = type(
        bl.train({"a": [1.0, 2.0], "y": [1.0, 2.5]}, "y", model="dnn", epochs=1).predictor.members[0].network
    )
    init, call = network.init, network.__call__
    labels, traced_layouts = [], []

    def spying_init(self, sample, *rest):
        labels.append([span.column.label for span in sample.layout.of("numbers")])
        return init(self, sample, *rest)

    def spying_call(self, params, blocks, training=None):
        if isinstance(blocks.numbers, jax.Array):
            traced_layouts.append(blocks.layout)
        return call(self, params, blocks, training)

    monkeypatch.setattr(network, "init", spying_init)
    monkeypatch.setattr(network, "__call__", spying_call)
    values = np.random.default_rng(0).normal(size=(3, 50))
    traces = []
    for names in (["a", "b"], ["p", "q"]):
        model = bl.DNN([bl.numeric(name) for name in names], hidden=[7, 3])
        bl.train(dict(zip([*names, "y"], values, strict=True)), "y", model=model, epochs=1)
        assert labels[-1] == names
        traces.append(len(traced_layouts))
    assert traces[0] == traces[1], "other names must not compile again"
    assert set(traced_layouts) == {None}


def test_calendar_parts_agree_with_pandas():
    seconds = np.r_[np.random.default_rng(0).integers(-4e9, 8e9, 5000), np.arange(-800, 40_000) * 86_400].astype(float)
    when = pd.to_datetime(seconds, unit="s")
    expected = {"weekday": when.day_of_week, "day": when.day - 1, "month": when.month - 1, "time_of_day": when.hour}
    expected |= {"day_of_year": when.day_of_year - 1, "week": (when.day_of_year - 1) // 7}
    for name, part in PARTS.items():
        np.testing.assert_array_equal(np.floor(part.compute(seconds)), expected[name], err_msg=name)


def test_dates_become_a_trend_and_waves():
    days = [datetime.datetime(2024, 1, 1, 6) + datetime.timedelta(days=i, hours=i) for i in range(14)]
    found = vector(bl.date("d", ["trend", "weekday"]), {"d": days})
    angle = 2 * np.pi * (np.arange(14) % 7) / 7
    np.testing.assert_allclose(
        found, np.c_[(np.arange(14) - 6.5) / np.arange(14).std(), np.sin(angle), np.cos(angle)], atol=1e-5
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.text(max_size=4), max_size=3), min_size=1, max_size=5))
def test_frames_and_plain_rows_are_looked_up_and_hashed_alike(lists):
    cells = {"list:a": lists, "category:b": [each[0] if each else None for each in lists]}
    frame = pl.DataFrame(cells, schema={"list:a": pl.List(pl.String), "category:b": pl.String})
    values = Values(tuple(dict.fromkeys(["0", *lists[0]])))
    for key in cells:
        np.testing.assert_array_equal(FrameInputs(frame).hash(key), RowInputs(cells).hash(key))
        np.testing.assert_array_equal(FrameInputs(frame).hash_buckets(key, 97), RowInputs(cells).hash_buckets(key, 97))
        np.testing.assert_array_equal(FrameInputs(frame).lookup(key, values), RowInputs(cells).lookup(key, values))


def test_merged_stats_equal_those_of_all_rows():
    rng = np.random.default_rng(0)
    data = {"x": np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300)), "c": rng.choice(list("abcd"), 300)}
    schema, frame = tables.load(tables.open_table(data), tables.Request())
    whole = DatasetStats.of(schema, frame)
    merged = DatasetStats.of(schema, frame[:100]).merge(DatasetStats.of(schema, frame[100:]))
    assert merged.sample.equals(whole.sample)
    assert (merged.rows, merged.missing_counts, merged.ranges) == (whole.rows, whole.missing_counts, whole.ranges)
    assert merged.counts("category:c").equals(whole.counts("category:c"))


def test_a_large_sample_is_the_rows_with_the_lowest_keys_however_they_arrive(monkeypatch):
    monkeypatch.setattr(dataset_stats, "_MOST_SAMPLE_ROWS", 1000)
    frame = pl.DataFrame({dataset_stats.POSITION: np.arange(9000.0)})
    expected = np.sort(np.random.default_rng(5).random(9000).argsort()[:1000])

    rng = np.random.default_rng(5)
    even, odd = (StatsCollector(tables.Schema(()), seed=rng) for _ in range(2))
    for number, batch in enumerate(frame.iter_slices(700)):
        (odd if number % 2 else even).add(batch)
    merged = odd.stats().merge(even.stats())
    assert merged.rows == 9000
    np.testing.assert_array_equal(merged.sample[dataset_stats.POSITION], expected)
    np.testing.assert_array_equal(merged.reservoir_keys, np.random.default_rng(5).random(9000)[expected])


def test_full_value_counts_keep_the_commonest_values():
    collector = StatsCollector(tables.Schema((tables.Field("c", "category"),)), capacity=50)
    for batch in range(30):
        collector.add(pl.DataFrame({"category:c": ["often"] * 5 + [f"once {batch} {i}" for i in range(40)]}))
    total = collector.stats()
    assert total.value_counts["category:c"].height <= 100
    assert total.counts("category:c").row(0) == ("often", 150)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: bl.bucketized("x", [2, 1]), "rising"),
        (lambda: bl.hashed("c", 0), "buckets is 0"),
        (lambda: bl.numeric("x", "standrd"), "Did you mean 'standard'"),
        (lambda: bl.crossed([bl.numeric("x"), "c"], 10), "bl.bucketized"),
        (lambda: bl.embedding(bl.numeric("x")), "takes a categorical column"),
        (lambda: bl.DNN(["x"]), "not a feature column"),
        (lambda: vector([bl.numeric("xx")], {"x": [1.0, 2.0]}), "Did you mean 'x'"),
        (lambda: vector([bl.vocabulary("c", ["a", "a"])], {"c": ["a", "b"]}), "twice"),
        (lambda: vector([bl.embedding(bl.hashed("c", 2**30), 64)], {"c": ["a", "b"]}), "past the limit"),
        (lambda: vector([bl.indicator(bl.hashed("c", 10**6))], {"c": ["a", "b"]}), "past the limit"),
        (
            lambda: vector(bl.shared_embedding([bl.hashed("c", 5), bl.hashed("c", 6)]), {"c": ["a"]}),
            "different numbers",
        ),
    ],
)
def test_bad_columns_are_refused(make, words):
    with pytest.raises(bl.BroadloomError, match=words):
        make()
