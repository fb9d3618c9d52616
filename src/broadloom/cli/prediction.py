"""The commands `evaluate` and `predict`, and what they have in common with the others that use a trained model."""

import json
from argparse import Namespace
from typing import TYPE_CHECKING

from broadloom.cli.parsing import Parser, check_output, file_options_in
from broadloom.errors import check_number
from broadloom.options import Trait, options_with
from broadloom.options.parsers import split_at_commas

if TYPE_CHECKING:
    from broadloom.model import Model

READING_OPTIONS = [*options_with(Trait.FILE_LAYOUT), "memory_limit"]
"""Those of every command that reads rows for a trained model."""


def add_commands(parser: Parser) -> None:
    command = parser.add_command(evaluate, "model", "data")
    command.add_argument("--json", action="store_true", help="Print JSON instead of a table.")
    command.add_options([*READING_OPTIONS, "threshold"])

    command = parser.add_command(predict, "model", "data")
    add_table_output(command)
    command.add_argument(
        "--interval",
        metavar="P",
        type=float,
        help="Add the columns lower and upper, between which this fraction of actual values falls, such as 0.9.",
    )
    command.add_options([*READING_OPTIONS, "threshold"])


def add_table_output(command: Parser) -> None:
    """The flags of a command that writes one row for each row that it reads."""
    command.add_argument(
        "--out", metavar="FILE", help="A .csv, .parquet or .jsonl file to write. Default: CSV on standard output."
    )
    command.add_argument(
        "--keep", metavar="A,B", default=(), type=split_at_commas, help="Input columns to copy to the output."
    )


def evaluate(given: Namespace) -> None:
    """Score a model on labelled rows, beside a baseline.

    For example:

      broadloom evaluate price.blm test.csv
    """
    from broadloom.formatting import printable

    evaluation = load_model(given).evaluate(given.data_path, **file_options_in(given))
    print(json.dumps(evaluation.to_dict(), indent=2) if given.json else printable(str(evaluation)))


def predict(given: Namespace) -> None:
    """Write a prediction for each row, in order.

    A model of classes also writes each class's probability. For example:

      broadloom predict price.blm new.csv --keep id
    """
    from broadloom.prediction.batches import open_rows
    from broadloom.prediction.frames import prediction_frames
    from broadloom.tables import write_table

    if given.interval is not None:
        check_number("--interval", given.interval, below=1)  # Python calls it `level`
    check_output(given.out, [given.model_path, *given.data_path])
    model = load_model(given)
    table = open_rows(model, given.data_path, **file_options_in(given))
    write_table(prediction_frames(model, table, given.keep, given.interval), given.out)


def load_model(given: Namespace) -> "Model":
    """The command's model, with --threshold and --memory-limit if the command has those."""
    from broadloom.model import load

    flags = vars(given)
    return load(given.model_path).using(threshold=flags.get("threshold"), memory_limit=flags.get("memory_limit"))
