"""The command `demo`: the main job on Fisher's Iris flowers, through the commands that a user would type."""

import shlex
from argparse import Namespace
from pathlib import Path

from broadloom.cli.parsing import Parser
from broadloom.errors import BroadloomError
from broadloom.host.files import replacing

_HEADER = "sepal_length,sepal_width,petal_length,petal_width"
_NEW_FLOWERS = ["5.1,3.3,1.7,0.5", "5.9,3.0,4.2,1.5", "6.9,3.1,5.4,2.1"]
"""One of each species, from TensorFlow's Estimator tutorial."""
_TEST_EVERY = 5
"""The table is sorted by species, so every fifth row gives ten of each to test on."""
_FOLDER = "broadloom-demo"


def add_commands(parser: Parser) -> None:
    command = parser.add_command(demo)
    command.add_argument("--dir", help=f"The folder for the demo's files. Default: a new one, {_FOLDER}.")


def demo(given: Namespace) -> int:
    """Train and use a model of the Iris flowers, showing each command."""
    from broadloom.cli import main

    folder = _make_folder(given.dir)
    train, test, new = _write_tables(folder)
    print(f"Wrote the Iris table (R. A. Fisher, 1936) to {folder}.")
    model = str(folder / "iris.blm")
    page = str(folder / "iris.html")
    for command in (
        ["inspect", train, "--target", "species"],
        ["train", train, "--target", "species", "--out", model],
        ["evaluate", model, test],
        ["predict", model, new],
        ["explain", model, new, "--top", "2"],
        ["report", model, test, "--new", new, "--out", page],
    ):
        print(f"\n$ broadloom {shlex.join(command)}", flush=True)
        status = main(command)
        if status:
            return status
    return 0


def _write_tables(folder: Path) -> tuple[str, str, str]:
    """Write the training rows, the test rows and some rows without labels, and return their paths."""
    from sklearn.datasets import load_iris

    iris = load_iris()
    species = iris.target_names[iris.target]
    rows = [",".join([*map(str, sizes), name]) for sizes, name in zip(iris.data, species, strict=True)]
    training_rows = [row for index, row in enumerate(rows) if index % _TEST_EVERY != 0]
    return (
        _write_lines(folder / "iris_train.csv", [f"{_HEADER},species", *training_rows]),
        _write_lines(folder / "iris_test.csv", [f"{_HEADER},species", *rows[::_TEST_EVERY]]),
        _write_lines(folder / "iris_new.csv", [_HEADER, *_NEW_FLOWERS]),
    )


def _write_lines(path: Path, lines: list[str]) -> str:
    with replacing(path) as scratch:
        scratch.write_text("\n".join(lines) + "\n")
    return str(path)


def _make_folder(named: str | None) -> Path:
    folder = Path(named) if named else _unused_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BroadloomError(f"Cannot make the folder {folder}: {error.strerror}. Name another with --dir.") from error
    return folder


def _unused_folder() -> Path:
    """One that does not exist yet, so that the demo replaces nobody's files."""
    folder = Path(_FOLDER)
    number = 1
    while folder.exists():
        number += 1
        folder = Path(f"{_FOLDER}-{number}")
    return folder
