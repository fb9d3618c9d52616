"""Files of every format version, trained on made-up rows by freeze.py, open and mean what they did."""

import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from formats import scenes
from made_up import outputs

import broadloom as bl
from broadloom import storage
from broadloom.auto import config

VERSIONS = [Path(__file__).with_name(f"v{version}") for version in range(1, storage.VERSION + 1)]


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize(
    ("folder", "name"),
    [(folder, name) for folder in VERSIONS for name in expected(folder)],
    ids=lambda each: Path(each).name,
)
def test_a_model_predicts_as_it_did(folder, name):
    model = bl.load(folder / f"{name}.blm")
    np.testing.assert_allclose(outputs(model, folder / "rows.csv"), expected(folder)[name], rtol=1e-4, atol=1e-6)
    assert model.history
    assert model.validation.rows


@pytest.mark.parametrize(
    ("folder", "name"),
    [(folder / scene, name) for folder in VERSIONS for scene in scenes.SCENES for name in expected(folder / scene)],
    ids=lambda each: "-".join(Path(each).parts[-2:]),
)
def test_a_model_predicts_explains_and_bounds_as_it_did_even_after_saving_it_again(folder, name, tmp_path):
    bl.load(folder / f"{name}.blm", network=scenes.Net).save(tmp_path / "again.blm")
    found = scenes.outputs(bl.load(tmp_path / "again.blm", network=scenes.Net), folder / "rows.csv")
    for output, values in expected(folder)[name].items():
        np.testing.assert_allclose(found[output], values, rtol=1e-4, atol=1e-5 * np.abs(values).max())


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_spec_and_its_checkpoint_finish_their_run(folder, tmp_path):
    shutil.copy(folder / "checkpoint.blc", tmp_path)
    epochs = []
    model = bl.train(
        folder / "train.csv", spec=folder / "spec.toml", checkpoint_dir=tmp_path, callbacks=[epochs.append]
    )
    assert [entry["epoch"] for entry in epochs] == [4, 5, 6]
    np.testing.assert_allclose(outputs(model, folder / "rows.csv"), expected(folder)["columns"], rtol=1e-3)


@pytest.mark.parametrize("folder", VERSIONS[1:], ids=lambda folder: folder.name)
def test_a_default_models_checkpoint_gives_its_model_whatever_the_defaults_have_become(folder, tmp_path, monkeypatch):
    shutil.copy(folder / "auto/checkpoint.blc", tmp_path)
    monkeypatch.setattr("broadloom.architectures.default_columns.cycles", lambda *_: ["time_of_day", "day_of_year"])
    monkeypatch.setitem(config.EFFORTS, "fast", config.EFFORTS["best"])
    model = bl.train(folder / "train.csv", spec=folder / "auto.toml", checkpoint_dir=tmp_path, callbacks=[pytest.fail])
    np.testing.assert_allclose(outputs(model, folder / "rows.csv"), expected(folder / "auto"), rtol=1e-4)


def test_a_checkpoint_whose_columns_cannot_be_fitted_again_is_left_alone(tmp_path, caplog):
    folder = VERSIONS[0]
    before = Path(shutil.copy(folder / "auto/checkpoint.blc", tmp_path)).read_bytes()

    def train(**options):
        return outputs(bl.train(folder / "train.csv", spec=folder / "auto.toml", **options), folder / "rows.csv")

    np.testing.assert_array_equal(train(checkpoint_dir=tmp_path), afresh := train())
    assert "left untouched" in caplog.text
    np.testing.assert_array_equal(train(checkpoint_dir=tmp_path, callbacks=[pytest.fail]), afresh)
    assert (tmp_path / "checkpoint.blc").read_bytes() == before


def test_a_version_1_model_learns_how_it_was_split():
    record = bl.load(VERSIONS[0] / "split_by_time/auto.blm").record
    assert (record.split_kind, record.split_column) == ("time", "week")


def test_a_file_keeps_its_names_when_the_code_changes_them(tmp_path):
    @storage.stored("Renamed", size="old_size")
    @dataclass(frozen=True)
    class NewName:
        size: int

    storage.write(tmp_path / "file", "model", {"item": NewName(3)})
    document = json.loads(zipfile.ZipFile(tmp_path / "file").read("document.json"))
    assert document["content"]["map"]["item"] == {"class": "Renamed", "number": 0, "fields": {"old_size": 3}}
    assert storage.read(tmp_path / "file", "model") == {"item": NewName(3)}


def test_a_newer_spec_is_refused(tmp_path):
    (tmp_path / "spec.toml").write_text("version = 99")
    with pytest.raises(bl.BroadloomError, match="Upgrade Broadloom"):
        bl.train("rows.csv", spec=tmp_path / "spec.toml")
