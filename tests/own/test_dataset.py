import itertools

import numpy as np
import pytest
from made_up import houses

import broadloom as bl


@pytest.fixture(scope="module")
def ten():
    return bl.Dataset({"id": range(10), "same": [1.5] * 10, "y": np.arange(10) + 0.5}, "y")


def ids(dataset):
    return [np.asarray(features["id"]).astype(int).tolist() for features, _ in dataset]


def test_items_are_features_by_name_and_a_label():
    frame = houses(50)
    dataset = bl.Dataset(frame, "sold", weight="rooms", ignore=["price"])
    features, labels, weights = next(iter(dataset.batch(8)))
    assert dataset.names == list(features) == ["area", "city", "listed", "tags"]
    assert features["area"].tolist() == frame["area"][:8].to_list()
    assert features["city"].tolist() == frame["city"][:8].to_list()
    assert features["listed"][0] == np.datetime64(frame["listed"][0])
    assert [dataset.classes[i] for i in labels] == frame["sold"][:8].to_list()
    assert weights.tolist() == frame["rooms"][:8].to_list()


def test_long_ids_and_leading_zeros_stay_text():
    rows = {"user_id": [2**53 + 1, 2**53, 2**53], "zip": ["007", "7", "012"]}
    features = bl.Dataset(rows).arrays()
    assert len(set(features["user_id"])) == 2 and features["zip"][0] == "007"


def test_steps_apply_in_the_order_given(ten):
    assert ids(ten.batch(4)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert ids(ten.batch(4, drop_remainder=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert ids(ten.take(3).repeat(2).batch(4)) == [[0, 1, 2, 0], [1, 2]]
    assert ids(ten.take(3).batch(2).repeat().take(3)) == [[0, 1], [2], [0, 1]]
    assert ids(ten.take(0).repeat()) == []
    assert sorted(ids(ten.batch(5).shuffle())) == ids(ten.batch(5))


@pytest.mark.parametrize(
    "steps", list(itertools.permutations([("take", 7), ("repeat", 3), ("batch", 4), ("shuffle", 1)]))
)
def test_length_is_the_number_of_items(ten, steps):
    for name, value in steps:
        ten = getattr(ten, name)(value)
    assert len(ten) == len(ids(ten))


def test_shuffling_is_seeded_new_each_pass_and_keeps_rows_whole(ten):
    one, other = ten.shuffle(seed=3).batch(10), ten.shuffle(seed=3).batch(10)
    passes = [ids(one), ids(one)]
    assert passes == [ids(other), ids(other)] and passes[0] != passes[1]
    assert passes[0] != ids(ten.shuffle(seed=4).batch(10))
    first, second = ids(ten.shuffle().repeat(2).batch(10))
    assert first != second and sorted(first) == sorted(second) == list(range(10))
    assert all((features["id"] + 0.5 == labels).all() for features, labels in one)


def test_map_sees_rows_before_batch_and_batches_after(ten):
    def total(features, label):
        return {"id": features["id"].sum()}, label

    assert ids(ten.map(total).batch(5)) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    assert ids(ten.batch(5).map(total)) == [10, 35]
    assert ten.map(total).pack().arrays()[0].tolist() == [[i] for i in range(10)]


def test_a_split_stays_apart_on_every_pass(ten):
    most, rest = ten.shuffle().split(0.7, seed=1)
    assert len(most) == 7 and sorted(ids(most) + ids(rest)) == sorted(ids(most) + ids(rest)) == list(range(10))
    assert [ids(part) for part in ten.take(4).split(0.5, shuffle=False)] == [[0, 1], [2, 3]]


def test_plain_packing_keeps_every_number_as_it_is(ten):
    x, _ = ten.pack().arrays()
    assert x.dtype == np.float32 and x.tolist() == [[i, 1.5] for i in range(10)]


def test_held_out_rows_are_packed_by_the_training_rows_columns(ten):
    columns = [bl.numeric("id", "minmax")]
    for train, test in (
        ten.pack(columns).split(0.5, shuffle=False),
        (p.pack(columns) for p in ten.split(0.5, shuffle=False)),
    ):
        assert train.arrays()[0].max() == 1 and test.arrays()[0].max() == 9 / 4


def test_like_keeps_the_classes_and_vocabularies():
    columns = [bl.indicator(bl.vocabulary("c")), bl.numeric("x", "none")]
    train = bl.Dataset({"x": [1, 2, 3], "c": ["p", "p", "q"], "y": ["a", "b", "c"]}, "y").pack(columns)
    x, labels = bl.Dataset({"y": ["c", None], "c": ["q", "p"], "x": [7, 8]}, like=train).arrays()
    assert train.names == ["c unknown", "c=p", "c=q", "x"]
    assert x.tolist() == [[0, 0, 1, 7]] and labels.tolist() == [2]
    assert bl.Dataset({"c": "new", "x": 2}, like=train).arrays().tolist() == [[1, 0, 0, 2]]


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda rows: rows.pack(), "'city' holds no numbers"),
        (lambda rows: rows.pack([bl.embedding(bl.vocabulary("city"))]), r"belongs to the network.*pack\(network\)"),
        (lambda rows: rows.pack([bl.numeric("aera")]), "Did you mean 'area'"),
        (lambda rows: rows.batch(0), "size is 0"),
        (lambda rows: rows.batch(2).batch(2), "already in batches"),
        (lambda rows: rows.repeat().batch(2).shuffle(), "shuffle before repeat"),
        (lambda rows: rows.split(0.001), "one part empty"),
        (lambda rows: bl.Dataset(houses(9), "price", ignor=["a"]), "Did you mean 'ignore'"),
    ],
)
def test_bad_input(use, words):
    with pytest.raises(bl.BroadloomError, match=words):
        use(bl.Dataset(houses(30), "price"))
