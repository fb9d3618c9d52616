"""Bytes become the text that was meant, or are refused by their line. All rows are made up."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from table_helpers import load, read, write

import broadloom as bl
from broadloom import tables
from broadloom.errors import BroadloomError

PLAIN = "Oslo,1.5\n" * 10_000  # more than is read to lay a file out
ACCENTS = "Köln,2.5\nOrléans,3.5\n" * 5


def towns(path, **options):
    table = tables.open_table(path, **options)
    return {town for batch in table.batches(["town"], (), 20_000) for town in batch.columns["town"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_accents_far_down_a_file(encoding, end, tmp_path):
    content = ('"town",x\n' + PLAIN + ACCENTS + PLAIN).replace("\n", end).encode(encoding)
    for path in (write(tmp_path, content), write(tmp_path, gzip.compress(content), "data.gz")):
        assert towns(path) == {"Oslo", "Köln", "Orléans"}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("town", ["€5 ±3° ½™®", "ÉÀÈÖÄÜ", "„Fuß“", "£"])
def test_symbols_are_no_reason_to_doubt_an_encoding(encoding, town, tmp_path):
    assert towns(write(tmp_path, ("town,x\n" + f"{town},1\n" * 50).encode(encoding))) == {town}


@pytest.mark.parametrize(
    ("before", "after", "line"),
    [("", ACCENTS, 2), (ACCENTS, "", 12), (ACCENTS + PLAIN, "", 10_012), (PLAIN, ACCENTS, 10_002)],
    ids=["first", "last", "long after the accents", "long after the top"],
)
def test_one_bad_byte_in_utf_8_is_refused_by_its_line(before, after, line, tmp_path):
    content = f"town,x\n{before}".encode() + b"Troms\xf8,1\n" + after.encode()
    with pytest.raises(BroadloomError, match=f"line {line} is not text"):
        towns(write(tmp_path, content))


def test_json_is_decoded_as_csv_is(tmp_path):
    rows = [{"town": "Köln"}, {"town": "Orléans"}]
    lines = "\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    for text in (lines, json.dumps(rows, ensure_ascii=False, indent=1)):
        for encoding in ("utf-8-sig", "utf-16", "cp1252"):
            assert towns(write(tmp_path, text.encode(encoding), "data")) == {"Köln", "Orléans"}
    assert towns(write(tmp_path, lines.encode("mac-roman"), "data"), encoding="mac-roman") == {"Köln", "Orléans"}


def test_utf_16_without_its_mark_needs_naming(tmp_path):
    path = write(tmp_path, "town,x\nOslo,1\nBergen,2\n".encode("utf-16-le"))
    with pytest.raises(BroadloomError, match="give `encoding`"):
        load(path)
    assert towns(path, encoding="utf-16-le") == {"Oslo", "Bergen"}


def test_a_named_encoding_applies_to_every_file_and_is_remembered(tmp_path, caplog, cli):
    text = "town,y\n" + "Тверь,1.5\nОмск,9.5\n" * 40  # noqa: RUF001
    path, other = (write(tmp_path, text.encode("cp1251"), name) for name in ("train.csv", "other.csv"))
    options = {"model": "linear", "epochs": 30, "learning_rate": 0.1, "progress": False}
    bl.train(path, "y", encoding="cp1251", valid=other, **options).save(tmp_path / "model.blm")
    model = bl.load(tmp_path / "model.blm")
    assert model.validation.metrics["rmse"] < 1
    for later in (other, write(tmp_path, text.encode(), "unicode.csv")):
        assert set(read(later, model.schema)["category:town"]) == {"Тверь", "Омск"}

    model = bl.train(tmp_path / "unicode.csv", "y", **options)
    caplog.clear()
    explanation = model.explain(path, background=other, encoding="cp1251")
    np.testing.assert_allclose(explanation.baseline, 5.5, atol=0.5)
    model.report(path, train=other, new=other, encoding="cp1251")
    model.save(tmp_path / "model.blm")
    output = cli("explain", tmp_path / "model.blm", path, "--background", other, "--encoding", "cp1251")[1]
    np.testing.assert_allclose(pl.read_csv(output.encode())["baseline"], explanation.baseline, rtol=1e-5)
    assert "Unseen" not in caplog.text
