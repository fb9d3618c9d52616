"""What docs/architecture.md promises: the direction of imports, and one place for each new part."""

import ast
import graphlib
import itertools
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from made_up import houses

import broadloom as bl
from broadloom import architectures, columns, metrics, storage, tasks

SOURCE = Path(bl.__file__).parent
PARTS = {path.stem for path in SOURCE.iterdir() if not path.name.startswith("_")}


LAYERS = [
    *("tables", "columns", "tasks", "nn", "architectures", "prediction", "training", "auto"),
    *("explain", "report", "model", "api", "cli"),
]
"""Each may import only those before it."""
ON_TOP_OF_THE_MODEL = ("deploy/serving", "model/assembly.py")


def imported(node):
    """The parts of the package that some code imports as it runs, inside its functions too."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.startswith("broadloom"):
        yield from node.module.split(".")[1:2] or [name.name for name in node.names]
    elif isinstance(node, ast.Import):
        yield from (name.name.split(".")[1] for name in node.names if name.name.startswith("broadloom."))
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def test_imports_point_one_way():
    needs = {part: set() for part in PARTS}
    for path in SOURCE.rglob("*.py"):
        relative = path.relative_to(SOURCE)
        part = Path(relative.parts[0]).stem
        if part in PARTS and not relative.as_posix().startswith(ON_TOP_OF_THE_MODEL):
            needs[part] |= PARTS.intersection(imported(ast.parse(path.read_text()))) - {part}
    for lower, higher in itertools.pairwise(LAYERS):
        needs[higher].add(lower)
    graphlib.TopologicalSorter(needs).prepare()  # this raises on a cycle


def test_the_contributors_page_names_real_files():
    root = SOURCE.parent.parent
    page = (root / "docs" / "architecture.md").read_text()
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", page)
    assert len(paths) > 30
    assert not [path for path in paths if not any(SOURCE.rglob(path.rstrip("/"))) and not (root / path).exists()]


def test_few_modules_stand_loose_at_the_root():
    assert len(list(SOURCE.glob("*.py"))) <= 14


def comparisons_with_a_task_or_loss(tree):
    """The tests in some code that ask which task or loss it has."""
    names = {*tasks.TASKS, *tasks.REGRESSION_LOSSES, "custom", "binary_cross_entropy", "softmax_cross_entropy"}
    types = {"Regression", "Classification", "Binary", "Multiclass"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            constants = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
            if constants & names:
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
            if types & {each.id for each in ast.walk(node.args[1]) if isinstance(each, ast.Name)}:
                yield ast.unparse(node)
        elif isinstance(node, ast.If | ast.IfExp) and re.search(r"\b(model|report)\.classes\b", ast.unparse(node.test)):
            yield ast.unparse(node.test)


def test_nothing_outside_tasks_asks_which_task_or_loss_it_has():
    assert list(comparisons_with_a_task_or_loss(ast.parse("x = 1 if model.classes else loss in ('poisson',)")))
    may_know = ("tasks/", "storage/migrations.py")
    found = {
        f"{path.relative_to(SOURCE)}: {test}"
        for path in SOURCE.rglob("*.py")
        if not path.relative_to(SOURCE).as_posix().startswith(may_know)
        for test in comparisons_with_a_task_or_loss(ast.parse(path.read_text()))
    }
    assert not found


def test_a_small_prediction_never_loads_jax():
    folder = Path(__file__).with_name("formats") / "v1"
    script = "import sys, broadloom as bl; bl.load('auto_price.blm').predict('rows.csv'); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True) == "False\n"


@storage.stored("Parity", ref="column")
@dataclass(frozen=True)
class Parity(columns.Categorical):
    ref: columns.ColumnRef
    size = 3

    @property
    def label(self):
        return f"parity of {self.ref.name}"

    def compute(self, inputs):
        xp, x = inputs.xp, inputs.numbers(self.ref.key)
        return xp.astype(xp.where(xp.isnan(x), 0.0, 1 + xp.floor(x) - 2 * xp.floor(x / 2)), xp.int64)

    def describe(self, index):
        return f"{self.ref.name} {('blank', 'even', 'odd')[index]}"


@storage.stored("Plain")
@dataclass(frozen=True)
class Plain(architectures.Network):
    def init(self, sample, task, rng):
        return {"deep": {"kernel": np.zeros((sample.deep().shape[1], task.n_outputs), np.float32)}}

    def __call__(self, params, blocks, training=None):
        return blocks.deep() @ params["deep"]["kernel"]


@dataclass(frozen=True)
class OfParity(architectures.Architecture):
    name = "of-parity"

    def design(self, stats, task):
        return architectures.Design(Plain(), deep=(Parity(columns.ColumnRef("rooms", "number")),))


class Bias(metrics.Metric):
    name, title, meaning = "bias", "bias", "the mean error"

    def _add(self, predictions, labels, weights):
        self._mean.update(predictions - labels, weights)


def test_a_new_column_model_and_metric_work_everywhere(monkeypatch, cli, tmp_path):
    monkeypatch.setitem(architectures.NAMED, OfParity.name, OfParity)
    monkeypatch.setitem(metrics.NAMED, Bias.name, Bias)
    monkeypatch.setattr(tasks.Regression, "metric_types", (*tasks.Regression.metric_types, Bias))
    rows = houses().with_columns(price=10.0 + 5 * (houses()["rooms"] % 2))
    rows.write_csv(data := tmp_path / "rows.csv")
    options = ["--target", "price", "--task", "regression", "--learning-rate", 0.1, "--epochs", 30]
    assert cli("train", data, "--model", "of-parity", *options, "--out", tmp_path / "model.blm")[0] == 0

    model = bl.load(tmp_path / "model.blm")
    np.testing.assert_allclose(model.predict(rows), rows["price"], atol=0.1)
    assert model.evaluate(rows.with_columns(price=rows["price"] - 3)).metrics["bias"] == pytest.approx(3, abs=0.1)
    assert "valid_bias" in model.history[-1]
    assert "the mean error" in model.report(rows).to_html()
    model.export(tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"rooms": np.array([2.0, 5.0])})
    np.testing.assert_allclose(found, [10, 15], atol=0.1)
