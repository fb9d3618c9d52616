"""One declaration of the options serves signatures, docstrings, stubs, flags, specs and messages."""

import inspect
import json
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import optax
import pytest
from bs4 import BeautifulSoup
from made_up import houses

import broadloom as bl
from broadloom.cli import build_parser
from broadloom.cli.wording import COMMAND_ARGUMENTS, with_flags
from broadloom.optimizers.defaults import choose_optimizers
from broadloom.options import OPTIONS, Options, Trait, options_with
from broadloom.sklearn import Classifier, Regressor
from broadloom.spec import options_from, write_spec
from broadloom.training import fingerprint

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("public", [bl.train, bl.inspect, bl.tune, Classifier, Regressor], ids=lambda f: f.__name__)
def test_every_parameter_has_a_type_and_a_meaning(public):
    parameters = inspect.signature(public).parameters
    assert {"min_count", "seed"} <= parameters.keys()
    for name, parameter in parameters.items():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty
        assert f"\n    {name}: " in inspect.getdoc(public)
    assert "Default: 3." in public.__doc__


def test_train_shows_every_option():
    assert inspect.signature(bl.train).parameters.keys() == {"data", "spec", *OPTIONS}


def test_the_stubs_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate_stubs.py"))["stubs"]().items():
        assert path.read_text("utf-8") == text, "Run python docs/generate_stubs.py"


def test_the_stated_defaults_are_the_real_ones():
    both = choose_optimizers(Options(), 32, has_deep=True, has_wide=True)
    linear = choose_optimizers(Options(), 32, has_deep=False, has_wide=True)["wide"]
    real = {
        "effort": bl.Auto().effort,
        "hidden": ",".join(map(str, bl.DNN().hidden)),
        "activation": bl.DNN().activation,
        "initializer": bl.DNN().initializer,
        "learning_rate": f"{both['deep'].learning_rate} for {both['deep'].name} and {linear.learning_rate} for",
        "wide_learning_rate": f"{both['wide'].learning_rate} for {both['wide'].name}",
        "weight_decay": str(both["deep"].weight_decay),
    }
    for name, words in real.items():
        assert words in OPTIONS[name].by_default, name


def test_an_option_at_its_default_still_overrides_a_spec(tmp_path):
    (spec := tmp_path / "spec.toml").write_text('model = "linear"\nepochs = 1\nseed = 7\nignore = ["city"]')
    by_spec = bl.train(houses(60), "price", spec=spec).record.options
    overridden = bl.train(houses(60), "price", spec=spec, seed=0, ignore=()).record.options
    assert by_spec.keys() - overridden.keys() == {"seed", "ignore"}


def test_plain_options_keep_the_form_that_checkpoints_hold():
    given = {"seed": "4", "hidden": "8,4", "class_weights": "a=2", "target": "y", "ignore": [], "model": "auto"}
    given |= {"valid": "v.csv", "device": "cpu", "columns": {"a": "number"}, "optimizer": optax.sgd(1), "l1": 0}
    expected = "{'target': 'y', 'hidden': (8, 4), 'class_weights': {'a': 2.0}, 'l1': 0.0, 'seed': 4}"
    assert repr(Options.parse(given).plain()) == expected


def test_every_option_that_may_hold_an_object_enters_a_checkpoints_fingerprint():
    unrestricted = {name for name, annotation in Options.__annotations__.items() if "Any" in str(annotation)}
    covered_otherwise = {"valid", "positive_class", "class_weights", *options_with(Trait.RUNTIME)}
    assert unrestricted - covered_otherwise == set(fingerprint._OBJECT_OPTIONS)


def test_a_written_spec_names_the_objects_that_it_lacks(tmp_path, caplog):
    options = options_from({"optimizer": optax.sgd(1), "valid": houses(5), "epochs": 2, "device": "cpu"})
    write_spec(path := tmp_path / "spec.toml", options, heading="Mine.", source=None)
    assert tomllib.loads(path.read_text()) == {"version": 1, "epochs": 2}
    assert "cannot hold optimizer, valid." in caplog.text


def test_an_error_names_an_option_as_its_caller_does(cli, tmp_path):
    with pytest.raises(bl.BroadloomError, match=r"^`batch_size` is 0"):
        bl.train("rows.csv", "y", batch_size=0)
    assert "--batch-size is 0" in cli("train", "rows.csv", "--out", "m.blm", "--batch-size", 0)[2]
    (spec := tmp_path / "`seed`.toml").write_text("batch_size = 0")
    assert "`seed`.toml: batch_size is 0" in cli("train", "rows.csv", "--out", "m.blm", "--spec", spec)[2]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("The model's `time_limit` isn't enough.", "The model's --time-limit isn't enough."),
        ("The rows' `weight` and 'x' and `seed`.", "The rows' --weight and 'x' and --seed."),
        ("Give `ignore=['a', 'b']`, `batch_norm=False`.", "Give --ignore a,b, --no-batch-norm."),
        ("Give `columns` or `low`.", "Give `columns` or `low`."),
        ("See `bl.inspect`.", "See `broadloom inspect`."),
        ("Column 'the `seed`' has \"it's `l1`\". Give `l2`.", "Column 'the `seed`' has \"it's `l1`\". Give --l2."),
    ],
)
def test_messages_get_flags_but_users_text_stays(message, expected):
    assert with_flags(message) == expected


@pytest.mark.parametrize("column", ["patient id", "it's", "`seed`", "$HOME", "-x", 'a "b"', "a\\b"])
def test_a_suggested_flag_can_be_pasted_into_a_shell(column):
    words = shlex.split(with_flags(f"`group_column={column!r}`"))
    assert build_parser().parse_args(["train", "rows.csv", "--out", "m.blm", *words]).group_column == column


def test_every_name_that_is_reworded_is_a_flag_with_help():
    actions = [action for command in build_parser().commands.values() for _, action in command.arguments]
    assert all(action.help for action in actions)
    with_a_flag = {*COMMAND_ARGUMENTS, *OPTIONS} - {"columns", "callbacks"}
    assert with_a_flag <= {action.dest for action in actions}


def test_inspect_is_a_dict_that_displays_as_a_table(cli, tmp_path):
    rows = houses(60).rename({"city": "<b>[red]city"})
    rows.write_csv(path := tmp_path / "rows.csv")
    found = bl.inspect(path, "price")
    assert isinstance(found, dict)
    assert json.loads(json.dumps(found)) == found == json.loads(cli("inspect", path, "--target", "price", "--json")[1])
    assert repr(found).split() == cli("inspect", path, "--target", "price")[1].split()
    assert "<b>[red]city" in repr(found)
    table = BeautifulSoup(found._repr_html_(), "html.parser")
    assert [row.td.text for row in table.tbody.find_all("tr")] == rows.columns


def test_the_docstring_of_train_needs_no_jax():
    code = "import sys, broadloom as bl; assert 'epochs' in bl.train.__doc__ and 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
