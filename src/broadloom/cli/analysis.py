"""The commands `report` and `explain`."""

import json
import sys
from argparse import Namespace

from broadloom.cli.parsing import Parser, check_output, file_options_in
from broadloom.cli.prediction import READING_OPTIONS, add_table_output, load_model
from broadloom.cli.wording import with_flags
from broadloom.errors import BroadloomError, check_count


def add_commands(parser: Parser) -> None:
    command = parser.add_command(report, "model", "data")
    command.add_argument("--out", metavar="FILE.html", help="The page to write.")
    command.add_argument("--json", action="store_true", help="Print the report's values as JSON.")
    command.add_argument("--train", metavar="DATA", help="The training rows, to check that DATA does not repeat them.")
    command.add_argument("--new", metavar="DATA", help="Rows whose predictions the page should show and explain.")
    command.add_argument(
        "--examples", metavar="N", type=int, help="How many rows of each kind to quote. 0 keeps all rows off the page."
    )
    command.add_options([*READING_OPTIONS, "threshold"])

    command = parser.add_command(explain, "model", "data")
    add_table_output(command)
    command.add_argument("--top", metavar="N", type=int, help="Print each row's N largest contributions as text.")
    command.add_argument(
        "--label",
        metavar="CLASS",
        help="The class whose probability to explain. Default: the positive class, or each row's likeliest.",
    )
    command.add_argument("--background", metavar="DATA", help="Rows to compare with. Default: made-up typical rows.")
    command.add_argument(
        "--repeats", metavar="N", type=int, default=1, help="Do N times the work, for less noise. Default: 1."
    )
    command.add_options(READING_OPTIONS)


def report(given: Namespace) -> None:
    """Write one page on whether to trust a model, and what drives it.

    For example:

      broadloom report price.blm test.csv --out report.html
    """
    if given.out is None and not given.json:
        raise BroadloomError("The report needs somewhere to go. Give --out FILE.html, or --json.")
    check_output(given.out, [given.model_path, *given.data_path, given.train, given.new])
    model = load_model(given)
    result = model.report(
        given.data_path, train=given.train, new=given.new, examples=given.examples, **file_options_in(given)
    )
    if given.out:
        result.save(given.out)
    if given.json:
        print(json.dumps(result.to_dict(), indent=2), flush=True)
    else:
        print(with_flags(str(result), [*model.schema.layout.names, *given.data_path]), flush=True)
    if given.out:
        print(f"Wrote {given.out}.", file=sys.stderr)


def explain(given: Namespace) -> None:
    """Write what each column contributes to each row's prediction.

    The contributions are Shapley values. For example:

      broadloom explain price.blm new.csv --top 3
    """
    from broadloom.explain.shapley import Explainer
    from broadloom.prediction.batches import open_rows
    from broadloom.tables import write_table

    if given.top is not None:
        check_count("--top", given.top)
        if given.out or given.keep:
            raise BroadloomError("--top prints text, and --out and --keep are for the table. Drop one or the other.")
    check_output(given.out, [given.model_path, *given.data_path, given.background])
    model = load_model(given)
    table = open_rows(model, given.data_path, **file_options_in(given))
    background = open_rows(model, given.background, encoding=given.encoding) if given.background else None
    explainer = Explainer(model, background, given.label, given.repeats)
    if given.top is None:
        write_table(explainer.frames(table, given.keep), given.out)
        return
    first_row = 1
    for frame, explanation in explainer.batches(table):
        print(explanation.text(given.top, first_row), flush=True)
        first_row += frame.height
