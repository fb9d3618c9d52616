"""The commands `report` and `explain`."""

import json
import sys
from argparse import Namespace
from typing import Any

from broadloom.cli.parsing import add_command, add_options, check_output, layout_in, names
from broadloom.errors import BroadloomError, check_count


def add_commands(commands: Any) -> None:
    parser = add_command(commands, report, "model", "data")
    parser.add_argument("--out", metavar="FILE.html", help="the page to write")
    parser.add_argument("--json", action="store_true", help="print the report's values as JSON")
    parser.add_argument("--train", metavar="DATA", help="the training rows, to check that DATA does not repeat them")
    parser.add_argument("--new", metavar="DATA", help="rows whose predictions the page should show")
    parser.add_argument("--examples", metavar="N", type=int, help="rows to show of each kind; 0 shows none")
    add_options(parser, "file", "threshold", "memory_limit")

    parser = add_command(commands, explain, "model", "data")
    parser.add_argument("--out", metavar="FILE", help="a .csv, .parquet or .jsonl file, instead of standard output")
    parser.add_argument("--top", metavar="N", type=int, help="print each row's N largest contributions as text")
    parser.add_argument("--keep", metavar="A,B", default="", type=names, help="input columns to copy to the output")
    parser.add_argument("--label", metavar="CLASS", help="the class whose probability to explain")
    parser.add_argument("--background", metavar="DATA", help="rows to compare with, instead of made-up typical ones")
    parser.add_argument("--repeats", metavar="N", type=int, default=1, help="N times the work, for less noise")
    add_options(parser, "file", "memory_limit")


def report(given: Namespace) -> None:
    """Write one page on whether to trust a model, and on what drives it."""
    if given.out is None and not given.json:
        raise BroadloomError("The report needs somewhere to go. Give --out FILE.html, or --json.")
    from broadloom.model import load

    check_output(given.out, [given.model_path, *given.data_path, given.train, given.new])
    model = load(given.model_path).using(threshold=given.threshold, memory_limit=given.memory_limit)
    made = model.report(given.data_path, train=given.train, new=given.new, examples=given.examples, **layout_in(given))
    if given.out:
        made.save(given.out)
    print(json.dumps(made.to_dict(), indent=2) if given.json else made, flush=True)
    if given.out:
        print(f"Wrote {given.out}.", file=sys.stderr)


def explain(given: Namespace) -> None:
    """Write what each column contributes to each row's prediction."""
    from broadloom.explain.shapley import Explainer
    from broadloom.model import load
    from broadloom.prediction.batches import open_rows
    from broadloom.tables import write_table

    check_output(given.out, [given.model_path, *given.data_path, given.background])
    model = load(given.model_path).using(memory_limit=given.memory_limit)
    table = open_rows(model, given.data_path, **layout_in(given))
    background = given.background and open_rows(model, given.background, encoding=layout_in(given).get("encoding"))
    explainer = Explainer(model, background, given.label, given.repeats)
    if given.top is None:
        write_table(explainer.frames(table, given.keep), given.out)
        return
    check_count("top", given.top)
    if given.out or given.keep:
        raise BroadloomError("--top prints text, and --out and --keep are for the table. Drop one or the other.")
    first = 1
    for frame, explanation in explainer.batches(table):
        print(explanation.text(given.top, first), flush=True)
        first += frame.height
