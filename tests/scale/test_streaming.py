import tempfile

import numpy as np
import polars as pl
import pytest
from made_up import clicks

import broadloom as bl
from broadloom.training.rows.cache import RowCache
from broadloom.training.rows.encoding import FOLD_AT

TEST = clicks(5000, seed=1)


@pytest.fixture(scope="module")
def sorted_file(tmp_path_factory):
    """Sorted by label, and with a value that only the last rows have."""
    path = tmp_path_factory.mktemp("rows") / "clicks.csv"
    rows = clicks(40_000).sort("click")
    rows.with_columns(site=pl.when(pl.int_range(pl.len()) > 39_900).then(pl.lit("last")).otherwise("site")).write_csv(
        path
    )
    return path


@pytest.mark.parametrize("options", [{"model": "wide-deep", "epochs": 2, "hidden": [16]}, {"effort": "fast"}])
def test_a_sorted_file_streams_to_the_same_loss_as_in_memory(sorted_file, options, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    made, opened = tempfile.TemporaryFile, []
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **settings: opened.append(made(**settings)) or opened[-1])
    streamed = bl.train(sorted_file, "click", memory_limit="1MB", **options)
    assert [file.closed for file in opened] == [True]
    assert not list(tmp_path.iterdir())
    held = bl.train(sorted_file, "click", **options)
    own, other = (model.evaluate(TEST) for model in (streamed, held))
    assert own.metrics["log_loss"] == pytest.approx(other.metrics["log_loss"], rel=0.01)
    assert own.metrics["log_loss"] < 0.9 * own.baseline["log_loss"]
    caplog.clear()
    streamed.predict(TEST.row(0, named=True) | {"site": "last"})
    assert "'site'" not in caplog.text


def test_small_batches_score_and_predict_as_one_does(sorted_file):
    model = bl.train(TEST, "click", model="linear", epochs=1)
    small = model.using(memory_limit="1MB")
    assert small.evaluate(sorted_file).metrics == pytest.approx(model.evaluate(pl.read_csv(sorted_file)).metrics)
    np.testing.assert_allclose(small.predict_proba(sorted_file), model.predict_proba(sorted_file), rtol=1e-5)


@pytest.mark.parametrize("memory", [50_000, 10**9])
def test_the_store_keeps_every_row_once_and_mixes_them(memory):
    rows = np.zeros((6000, 4), np.int32)
    rows[:, 3], rows[:, FOLD_AT] = np.arange(6000), np.arange(6000) % 8
    store = RowCache(np.array_split(rows, 7), 6000, 4, 8, memory, seed=0, pages=10)
    numbers = [page.rows[:, 3] for page in store.pages()]
    assert sorted(np.concatenate(numbers)) == list(range(6000))
    assert all(abs(some.mean() - 3000) < 100 for some in numbers)
    assert sorted(store.sample(np.arange(9) == 3, 10_000)[:, 3]) == list(range(3, 6000, 8))
    store.close()


def test_a_full_disk_for_the_cache_is_a_clear_error(sorted_file, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **settings: open("/dev/full", "wb", buffering=0))  # noqa: SIM115
    with pytest.raises(bl.BroadloomError, match=r"No space left.*TMPDIR"):
        bl.train(sorted_file, "click", model="linear", memory_limit="1MB")
