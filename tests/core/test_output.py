"""What commands write: never over an input, never half, never a formula, and never a traceback."""

import csv
import io
import mmap
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout

import jax
import polars as pl
import pytest
from made_up import houses

import broadloom as bl
from broadloom import tables
from broadloom.cli import main
from broadloom.host import signals

ROWS = houses(60).select("area", "city", "price")
COMMAND = [sys.executable, "-m", "broadloom"]
needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@pytest.fixture(scope="module")
def model():
    return bl.train(ROWS, "price", model="linear", epochs=1)


@pytest.fixture(autouse=True)
def folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m.blm")
    ROWS.write_csv("rows.csv")
    return tmp_path


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(tables, "open_table", lambda *_, **__: pytest.fail("The work began."))


@pytest.mark.parametrize("command", ["train --out", "train --out new.blm --report", "inspect --out", "tune --out"])
@pytest.mark.parametrize("name", ["specs/cities.txt", "specs/valid.csv", "specs/own.toml", "link"])
def test_a_file_that_the_spec_names_is_no_output(cli, folder, no_work, command, name):
    (folder / "specs").mkdir()
    (folder / "specs/cities.txt").write_text("York\n")
    (folder / "link").symlink_to("specs/cities.txt")
    ROWS.write_csv("specs/valid.csv")
    (folder / "specs/own.toml").write_text(
        'target = "price"\nvalid = "valid.csv"\ndeep = [{embedding = {vocabulary = "city", file = "cities.txt"}}]'
    )
    verb, *flags = command.split()
    status, _, notices = cli(verb, "rows.csv", "--spec", "specs/own.toml", *flags, name)
    assert status == 2
    assert "also an input" in notices


@pytest.mark.parametrize(
    "command", ["train rows.csv --target price", "tune rows.csv --target price", "predict m.blm rows.csv"]
)
@pytest.mark.parametrize("name", ["locked", "dangling", "loop", "x" * 300, "rows.csv/out"], ids=lambda name: name[:12])
def test_a_path_that_cannot_be_written_is_refused_before_any_work(cli, folder, no_work, command, name):
    (folder / "locked").touch(0o444)
    (folder / "dangling").symlink_to("no folder/file")
    (folder / "loop").symlink_to("loop")
    status, _, notices = cli(*command.split(), "--out", name)
    assert status == 2
    assert "Cannot write" in notices


def test_sigterm_during_predict_leaves_no_partial_file(folder):
    pl.concat([ROWS] * 2000).write_csv("many.csv")
    (folder / "out").mkdir()
    (folder / "out/p.csv").write_text("earlier")
    with subprocess.Popen([*COMMAND, "predict", "m.blm", *["many.csv"] * 500, "--out", "out/p.csv"]) as process:
        while process.poll() is None and not any(path.stat().st_size for path in folder.glob("out/.*partial*")):
            time.sleep(0.005)
        process.terminate()
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert {path.name: path.read_text() for path in (folder / "out").iterdir()} == {"p.csv": "earlier"}


@pytest.mark.parametrize("name", ["p.parquet", "p.jsonl", "p.csv.gz"])
def test_a_signal_stops_the_writing_of_any_format(folder, name):
    def batches():
        for number in range(2000):
            if number == 3:
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.005)
            yield ROWS
        finished.append(True)

    finished = []
    with pytest.raises(signals.Terminated), signals.owned_by_command():
        tables.write_table(batches(), name)
    assert not finished
    assert sorted(os.listdir()) == ["m.blm", "rows.csv"]


@needs_full_device
@pytest.mark.parametrize(("redirection", "words"), [(">/dev/full", "No space left"), (">&-", "it is closed")])
def test_a_process_whose_output_is_full_or_closed_says_so_in_one_line(redirection, words):
    done = subprocess.run(
        ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "predict", "m.blm", "rows.csv"], capture_output=True
    )
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 2
    assert words in line


@needs_full_device
@pytest.mark.parametrize(
    "command", ["--help", "inspect rows.csv", "evaluate m.blm rows.csv --json", "explain m.blm rows.csv --top 1"]
)
def test_every_kind_of_result_reports_a_full_output(cli, command):
    with open("/dev/full", "w") as full, redirect_stdout(full):
        status, _, notices = cli(*command.split())
    assert status == 2
    assert "Cannot write to standard output" in notices


def test_closed_streams_do_not_matter_to_a_command_that_writes_a_file():
    with redirect_stdout(None), redirect_stderr(None):
        assert main(["predict", "m.blm", "rows.csv", "--out", "p.csv"]) == 0
    with redirect_stdout(io.StringIO()) as results, redirect_stderr(None):
        assert main(["predict", "missing.blm", "rows.csv"]) == 2
    assert not results.getvalue()


def test_a_reader_that_leaves_ends_the_command_quietly(cli):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, redirect_stdout(pipe):
        assert cli("predict", "m.blm", "rows.csv") == (141, "", "")


def test_output_is_utf_8_in_any_locale():
    ROWS.with_columns(name=pl.lit("Zoë 東")).write_csv("rows.csv")
    command = [*COMMAND, "predict", "m.blm", "rows.csv", "--keep", "name"]
    assert "Zoë 東" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}).decode()


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: bytearray(1 << 60),
        lambda: jax.numpy.zeros((1 << 25, 1 << 25)).block_until_ready(),
        lambda: mmap.mmap(-1, 1 << 60),
    ],
    ids=["python", "jax", "system"],
)
def test_running_out_of_memory_is_a_message(cli, monkeypatch, allocate):
    monkeypatch.setattr("broadloom.api.training.run_training", lambda *_: allocate())
    status, _, notices = cli("train", "rows.csv", "--target", "price", "--out", "new.blm")
    assert status == 2
    assert notices.startswith("broadloom: The memory ran out.")


RISKY = ["a;=1+1;b", "@ann", "a\t+A1", "a\n=1", "a\r@x", "a,=1", 'a;"=1+1"', "a; =1", "=1;=2", "a;-1+A1", "a;\t\n=1"]
RISKY += ["a;-1,5+A1"]
PLAIN = ["a;b", "1;-2;3.5", "a=b;c@d.test", "-", "a;-"]


@pytest.mark.parametrize("name", ["p.csv", "p.tsv"])
@pytest.mark.parametrize("expected_separator", [",", ";", "\t"])
def test_no_cell_is_a_formula_whatever_separator_a_spreadsheet_expects(folder, name, expected_separator):
    tables.write_table([pl.DataFrame({"n": 1, "kept;=1": RISKY, "last": RISKY})], name)
    with open(name, newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=expected_separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip('" \t\r\n').startswith(("=", "+", "-", "@"))]


def test_a_formula_behind_a_tab_is_quoted_together_with_its_apostrophe(folder):
    tables.write_table([pl.DataFrame({"n": 1, "kept": ["\t=1"]})], "p.csv")
    assert (folder / "p.csv").read_text() == 'n,kept\n1,"\'\t=1"\n'


def test_kept_cells_come_back_exactly_in_the_formats_that_the_notice_names(cli):
    ids = pl.Series("id", RISKY + PLAIN)
    ROWS.head(len(ids)).with_columns(ids).write_parquet("ids.parquet")
    _, output, notices = cli("predict", "m.blm", "ids.parquet", "--keep", "id")
    written = pl.read_csv(output.encode())["id"].to_list()
    assert written[:2] == ["a;'=1+1;b", "'@ann"]
    assert written[len(RISKY) :] == PLAIN
    assert "'id'" in notices and ".parquet or .jsonl" in notices
    for name, read in (("p.parquet", pl.read_parquet), ("p.jsonl", pl.read_ndjson)):
        assert "apostrophe" not in cli("predict", "m.blm", "ids.parquet", "--keep", "id", "--out", name)[2]
        assert read(name)["id"].equals(ids)
