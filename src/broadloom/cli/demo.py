"""The command `demo`: the main job on Fisher's Iris flowers, through the commands that a user would type."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from broadloom.cli.parsing import add_command
from broadloom.errors import BroadloomError
from broadloom.host.files import replacing

_HEADER = "sepal_length,sepal_width,petal_length,petal_width"
_NEW_FLOWERS = ["5.1,3.3,1.7,0.5", "5.9,3.0,4.2,1.5", "6.9,3.1,5.4,2.1"]


def add_commands(commands: Any) -> None:
    parser = add_command(commands, demo)
    parser.add_argument("--dir", help="the folder for the demo's files; by default a new one, broadloom-demo")


def demo(given: Namespace) -> int:
    """Train, evaluate, predict and report on the Iris flowers, showing each command."""
    from sklearn.datasets import load_iris

    from broadloom.cli import main

    iris, folder = load_iris(), _new_folder(given.dir)
    rows = [
        ",".join([*map(str, sizes), iris.target_names[kind]])
        for sizes, kind in zip(iris.data, iris.target, strict=True)
    ]
    files = {
        "iris_train.csv": [f"{_HEADER},species", *(row for i, row in enumerate(rows) if i % 5)],
        "iris_test.csv": [f"{_HEADER},species", *rows[::5]],
        "iris_new.csv": [_HEADER, *_NEW_FLOWERS],
    }
    for name, lines in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_text("\n".join(lines) + "\n")
    print(f"Wrote the Iris table (R. A. Fisher, 1936) to {folder}.")
    train, test, new, model, page = (str(folder / name) for name in (*files, "iris.blm", "iris.html"))
    for command in (
        ["inspect", train, "--target", "species"],
        ["train", train, "--target", "species", "--out", model],
        ["evaluate", model, test],
        ["predict", model, new],
        ["explain", model, new, "--top", "2"],
        ["report", model, test, "--new", new, "--out", page],
    ):
        print(f"\n$ broadloom {shlex.join(command)}", flush=True)
        if status := main(command):
            return status
    return 0


def _new_folder(named: str | None) -> Path:
    """The folder asked for, or one that does not exist yet, so that the demo replaces nobody's files."""
    names = (f"broadloom-demo{f'-{number}' if number > 1 else ''}" for number in range(1, 10_000))
    folder = Path(named or next(name for name in names if not Path(name).exists()))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BroadloomError(f"Cannot make the folder {folder}: {error.strerror}. Name another with --dir.") from error
    return folder
