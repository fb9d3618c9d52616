import io
import json
import subprocess
import sys
import tomllib
import zipfile

import numpy as np
import polars as pl
import pytest
from made_up import houses

import broadloom as bl
from broadloom.host import files

QUICK = ["--model", "linear", "--epochs", "20"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    houses(400).write_csv(folder / "train.csv")
    houses(50, seed=1).write_csv(folder / "test.csv")
    bl.train(folder / "train.csv", "sold", model="linear", epochs=20).save(folder / "sold.blm")
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_the_command_line_and_python_train_one_model(cli, folder):
    status, output, notices = cli("train", "train.csv", "--target", "sold", "--out", "again.blm", *QUICK)
    assert status == 0
    assert "Validation of sold on 1 row in 8, stratified at random (50 rows)" in output
    assert "Saved again.blm" in notices
    assert (folder / "again.blm").read_bytes() == (folder / "sold.blm").read_bytes()


def test_evaluate_and_predict(cli):
    model = bl.load("sold.blm")
    scores = json.loads(cli("evaluate", "sold.blm", "test.csv", "--json")[1])
    assert scores["metrics"] == model.evaluate("test.csv").metrics
    assert (scores["rows"], scores["positive_class"], scores["baseline"]["auc"]) == (50, "yes", 0.5)
    written = pl.read_csv(io.StringIO(cli("predict", "sold.blm", "test.csv", "--keep", "city")[1]))
    assert written.columns == ["city", "prediction", "probability_no", "probability_yes"]
    assert written["prediction"].to_list() == model.predict("test.csv").tolist()
    np.testing.assert_allclose(written[:, 2:], model.predict_proba("test.csv"))


def test_a_headerless_layout_is_remembered(cli, folder):
    rows = houses(60).select("area", "rooms", "price")
    rows.write_csv("bare.csv", include_header=False)
    rows.write_csv("named.csv")
    assert (
        cli("train", "bare.csv", "--names", "area,rooms,price", "--target", "price", "--out", "bare.blm", *QUICK)[0]
        == 0
    )
    bare, named = (cli("predict", "bare.blm", name)[1] for name in ("bare.csv", "named.csv"))
    assert bare == named
    assert len(bare.splitlines()) == 61


def test_a_spec_can_be_edited_and_decides_left_out_columns_again(cli, folder):
    rows = houses(400).with_columns(lift=pl.Series([0] * 399 + [1]))
    rows.write_csv("lifts.csv")
    status, output, _ = cli("inspect", "lifts.csv", "--target", "price", "--sample", "50", "--out", "spec.toml")
    assert status == 0
    assert "left out" in next(line for line in output.splitlines() if line.startswith("lift"))
    text = (folder / "spec.toml").read_text()
    assert tomllib.loads(text)["columns"]["listed"] == {"kind": "date"}
    (folder / "spec.toml").write_text(text.replace('rooms]\nkind = "number"', 'rooms]\nkind = "category"'))
    assert cli("train", "lifts.csv", "--spec", "spec.toml", "--out", "spec.blm", *QUICK)[0] == 0
    kinds = {field.name: field.kind for field in bl.load("spec.blm").schema.fields}
    assert (kinds["rooms"], kinds["lift"]) == ("category", "number")


def test_a_spec_declares_the_same_columns_as_python(folder):
    (folder / "columns.toml").write_text(
        'target = "price"\nepochs = 9\n'
        'wide = [{numeric = "area"}, {crossed = [{vocabulary = "city"}, "rooms"], buckets = 99}]'
    )
    columns = [bl.numeric("area"), bl.crossed([bl.vocabulary("city"), "rooms"], buckets=99)]
    expected = bl.train("train.csv", "price", model=bl.Linear(columns), epochs=2).predict("test.csv")
    np.testing.assert_array_equal(bl.train("train.csv", spec="columns.toml", epochs=2).predict("test.csv"), expected)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("train missing.csv --target y --out m.blm", "There is no file missing.csv"),
        ("train train.csv --target prise --out m.blm", "Did you mean 'price'"),
        ("train train.csv --out m.blm", "No target"),
        ("train train.csv --target price --out m.blm --epocs 3", "Did you mean '--epochs'"),
        ("train train.csv --target price --out m.blm --epochs many", "whole number"),
        ("train train.csv --target price --out m.blm --model lienar", "Did you mean 'linear'"),
        ("train train.csv --target price --out train.csv", "train.csv"),
        ("train train.csv --target price --out nowhere/m.blm", "folder does not exist"),
        ("train train.csv --target price", "--out"),
        ("train train.csv --spec test.csv --out m.blm", "not valid TOML"),
        ("train empty.csv --target y --out m.blm", "empty.csv"),
        ("train same.csv --target y --out m.blm", "only"),
        ("evaluate cut.blm test.csv", "cut.blm is damaged"),
        ("evaluate flipped.blm test.csv", "flipped.blm is damaged"),
        ("evaluate newer.blm test.csv", "newer Broadloom"),
        ("evaluate test.csv sold.blm", "not a Broadloom model"),
        ("predict sold.blm same.csv", "There is no column 'area'"),
        ("predict sold.blm test.csv --interval 2", "--interval is 2"),
        ("explain sold.blm test.csv --repeats 0", "--repeats is 0"),
        ("trian", "invalid choice"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, folder, command, words):
    whole = (folder / "sold.blm").read_bytes()
    (folder / "empty.csv").write_text("x,y\n")
    (folder / "same.csv").write_text("x,y\n1,a\n2,a\n4,a\n")
    (folder / "cut.blm").write_bytes(whole[:-50])
    (folder / "flipped.blm").write_bytes(whole[:-300] + bytes([whole[-300] ^ 1]) + whole[-299:])
    with zipfile.ZipFile(folder / "newer.blm", "w") as archive:
        archive.writestr("document.json", '{"format": "broadloom model", "version": 99}')
    status, output, notices = cli(*command.split())
    assert (status, output) == (2, "")
    assert words.lower() in notices.splitlines()[-1].lower()
    assert not (folder / "m.blm").exists()


def test_a_failed_write_leaves_the_earlier_file_and_no_other(tmp_path):
    (path := tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(bl.BroadloomError, match="No space left"), files.replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out.csv", "earlier")]


def test_help_imports_no_heavy_library():
    code = (
        "import sys; from broadloom.cli import main; main([]); assert not {'numpy', 'polars', 'jax'} & set(sys.modules)"
    )
    assert "predict" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_the_demo_shows_its_commands_and_names_the_flowers(cli, tmp_path):
    status, output, _ = cli("demo", "--dir", tmp_path)
    assert status == 0
    assert "$ broadloom train" in output
    predictions = output.split("$ broadloom predict")[1].splitlines()[2:5]
    assert [line.split(",")[0] for line in predictions] == ["setosa", "versicolor", "virginica"]


def test_no_output_replaces_a_file_that_the_shell_has_opened(tmp_path):
    model, log = bl.train(houses(60), "price", model="linear", epochs=1), tmp_path / "log"
    log.write_text("earlier lines\n")
    with log.open("ab") as opened:
        model.save(f"/dev/fd/{opened.fileno()}")
    model.save(tmp_path / "model.blm")
    assert log.read_bytes() == b"earlier lines\n" + (tmp_path / "model.blm").read_bytes()


def test_the_summary_keeps_internals_for_verbose(cli):
    houses(400).with_columns(constant=1).write_csv("constant.csv")
    command = ["train", "constant.csv", "--target", "price", "--effort", "fast", "--out", "auto.blm"]
    _, output, brief = cli(*command)
    _, same_output, verbose = cli(*command, "--verbose")
    assert output == same_output
    assert "rmse" in output and "baseline" in output
    assert "Trained the auto model to predict price" in brief and "Left out: constant (" in brief
    for internal in [*map(str.capitalize, bl.load("auto.blm").record.choices), "Validation loss"]:
        assert internal in verbose
        assert internal not in brief


def test_a_spec_from_inspect_keeps_the_validation_table_and_the_feature_columns(cli, folder):
    (folder / "specs").mkdir()
    (folder / "specs/cities.txt").write_text("York\nBath\n")
    (folder / "specs/own.toml").write_text(
        'target = "price"\nepochs = 2\nvalid = "../test.csv"\nwide = [{vocabulary = "city", file = "cities.txt"}]'
    )
    assert cli("inspect", "train.csv", "--spec", "specs/own.toml", "--out", "written.toml")[0] == 0
    original, written = (bl.train("train.csv", spec=spec) for spec in ("specs/own.toml", "written.toml"))
    assert written.validation.metrics == original.validation.metrics
    np.testing.assert_array_equal(written.predict("test.csv"), original.predict("test.csv"))
