"""Every training option, declared once for Python, the command line and the spec. Light enough for `--help`."""

import dataclasses
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from broadloom.errors import BroadloomError, check_choice, check_count, check_number, suggest

Parser = Callable[[str, Any], Any]
"""Takes an option's name and its value, as text from the command line or as a Python value."""
OPTIMIZERS = ("adamw", "adam", "adagrad", "ftrl", "sgd")
MIN_COUNT = 3
"""With two rows in a statistic, either person could work out the other's label from it."""
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def _typed(value: Any, kind: type) -> Any:
    """Text as a number where it is one; the check that follows words the error."""
    try:
        return kind(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _count(least: int = 1, most: float = 2**31 - 1) -> Parser:
    def parse(name: str, value: Any) -> int:
        check_count(name, value := _typed(value, int), least, most)
        return int(value)

    return parse


def _number(**bounds: Any) -> Parser:
    def parse(name: str, value: Any) -> float:
        check_number(name, value := _typed(value, float), **bounds)
        return float(value)

    return parse


def _choice(*choices: str, objects: bool = False) -> Parser:
    def parse(name: str, value: Any) -> Any:
        if isinstance(value, str | numbers.Number | list | dict) or not objects:
            check_choice(name, value, choices)
        return value

    return parse


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | numbers.Integral) or isinstance(value, bool):
        raise BroadloomError(f"{name} is {value!r:.60}. Give a name.")
    return str(value)


def _list(item: Parser = _text) -> Parser:
    def parse(name: str, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [word.strip() for word in value.split(",") if word.strip()]
        return tuple(item(name, each) for each in (value if isinstance(value, Iterable) else [value]))

    return parse


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise BroadloomError(f"{name} is {value!r:.60}. Give true or false.")
    return value


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str) and not hasattr(value, "__fspath__"):
        raise BroadloomError(f"{name} is {value!r:.60}. Give a path.")
    return str(value)


def _as_given(name: str, value: Any) -> Any:
    return value


def _loss(name: str, value: Any) -> Any:
    """A function of `bl.losses` counts as its name."""
    return value.__name__ if getattr(value, "__module__", None) == "broadloom.losses" else value


def _bytes(name: str, value: Any) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not found or (size := int(float(found[1]) * _UNITS[found[2] or ""])) < 10**6:
        raise BroadloomError(f"{name} is {value!r:.60}. Give a size of at least 1MB, such as 500MB or 2GB.")
    return size


def _class_weights(name: str, value: Any) -> Any:
    if isinstance(value, str) and value != "balanced" and all("=" in pair for pair in value.split(",")):
        value = dict(pair.strip().rsplit("=", 1) for pair in value.split(","))
    if isinstance(value, Mapping):
        return {str(label): _number()(f"The weight of class {label!r}", weight) for label, weight in value.items()}
    if not isinstance(value, str) or value != "balanced":
        raise BroadloomError(f"{name} is {value!r:.60}. Give 'balanced', or weights such as no=1,yes=5.")
    return value


def _callbacks(name: str, value: Any) -> tuple[Any, ...]:
    given = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(map(callable, given)):
        raise BroadloomError("callbacks takes functions, which are called with each epoch's entry of the history.")
    return given


def _option(group: str | None, parse: Parser, word: str, meaning: str, default: Any = None) -> Any:
    """`group` is the heading in `--help`, or None for no flag; `word` stands for the value, or is empty for a switch."""
    return dataclasses.field(default=default, metadata={"group": group, "parse": parse, "word": word, "help": meaning})


# fmt: off
@dataclass(frozen=True)
class Options:
    """None leaves a choice to Broadloom."""

    names: tuple[str, ...] | None = _option("file", _list(), "A,B,C", "column names, for a file without a header")
    skip_rows: int | None = _option("file", _count(0), "N", "lines to skip at the top of a file")
    encoding: str | None = _option("file", _text, "NAME", "text encoding, where it is not recognised")
    sheet: str | None = _option("file", _text, "NAME", "the sheet of a workbook, by name or by number from 1")

    target: str | None = _option("data", _text, "COL", "the column to predict")
    task: str | None = _option("data", _choice("regression", "binary", "multiclass"), "TASK", "regression, binary or multiclass")
    categorical: tuple[str, ...] = _option("data", _list(), "A,B", "columns whose values are codes", ())
    ignore: tuple[str, ...] = _option("data", _list(), "A,B", "columns to leave out", ())
    weight: str | None = _option("data", _text, "COL", "the column with each row's weight")
    class_names: tuple[str, ...] | None = _option("data", _list(), "A,B,C", "names for the coded labels, in their order")
    positive_class: Any = _option("data", _as_given, "LABEL", "the class of a binary target that counts as positive")
    sample: int | None = _option("data", _count(2), "N", "use a repeatable sample of N rows")
    min_count: int | None = _option("data", _count(1, 1000), "N", "keep nothing in the model that comes from fewer distinct rows (3)")
    columns: Mapping[str, Any] | None = _option(None, _as_given, "", "how to read columns, as in the spec's [columns] tables")

    model: Any = _option("model", _as_given, "NAME", "auto, linear, dnn or wide-deep", "auto")
    effort: str | None = _option("model", _choice("fast", "normal", "best"), "LEVEL", "for auto: fast, normal or best")
    hidden: tuple[int, ...] | None = _option("model", _list(_count(1, 100_000)), "64,32", "sizes of the hidden layers")
    activation: str | None = _option("model", _text, "NAME", "activation of the hidden layers, such as relu or tanh")
    dropout: float | None = _option("model", _number(zero=True, below=1), "P", "share of hidden units dropped in training")
    batch_norm: bool | None = _option("model", _flag, "", "batch normalisation in each hidden layer")
    initializer: Any = _option("model", _as_given, "NAME", "initial weights, such as glorot_uniform or he_normal")

    loss: Any = _option("loss", _loss, "NAME", "mse, mae, huber, quantile, poisson or cross_entropy")
    huber_delta: float | None = _option("loss", _number(), "X", "the error, in the target's units, where huber turns linear")
    quantile: float | None = _option("loss", _number(below=1), "Q", "the quantile to predict")
    class_weights: Any = _option("loss", _class_weights, "WEIGHTS", "balanced, or such as no=1,yes=5")
    threshold: float | None = _option("loss", _number(below=1), "P", "the probability from which the positive class is predicted")

    epochs: int | None = _option("training", _count(), "N", "train N epochs in full, instead of stopping early")
    batch_size: int | None = _option("training", _count(1, 1 << 24), "N", "rows in each step")
    patience: int | None = _option("training", _count(), "N", "epochs without improvement before the rate drops or training stops")
    optimizer: Any = _option("training", _choice(*OPTIMIZERS, objects=True), "NAME", "adamw, adam, adagrad, ftrl or sgd")
    learning_rate: float | None = _option("training", _number(), "X", "the optimizer's learning rate")
    wide_optimizer: Any = _option("training", _choice(*OPTIMIZERS, objects=True), "NAME", "the optimizer of the wide part")
    wide_learning_rate: float | None = _option("training", _number(), "X", "the learning rate of the wide part")
    weight_decay: float | None = _option("training", _number(zero=True), "X", "adamw's decay of weights")
    l1: float | None = _option("training", _number(zero=True), "X", "ftrl's L1 strength")
    l2: float | None = _option("training", _number(zero=True), "X", "ftrl's L2 strength")
    schedule: str | None = _option("training", _choice("constant", "cosine", "linear", "plateau"), "NAME", "of the learning rate: constant, cosine, linear or plateau")
    time_limit: float | None = _option("training", _number(), "SECONDS", "finish within this time")
    seed: int = _option("training", _count(0, 2**63 - 1), "N", "one seed gives one result", 0)
    warm_start: Any = _option("training", _as_given, "MODEL", "continue from this model")

    valid: Any = _option("validation", _as_given, "DATA", "rows to validate on, instead of a part of the training rows")
    split: str | None = _option("validation", _choice("random", "none"), "HOW", "random, even if rows come in date order; or none")
    time_column: str | None = _option("validation", _text, "COL", "validate on the latest period of this column")
    group_column: str | None = _option("validation", _text, "COL", "keep rows with one value of this column on one side")

    memory_limit: int | None = _option("running", _bytes, "SIZE", "memory for rows, such as 1GB; more are streamed from disk")
    checkpoint_dir: str | None = _option("running", _path, "DIR", "save progress here, and resume from it")
    cluster: Any = _option("running", _as_given, "ADDRESS", "train on this Dask scheduler's workers")
    device: str = _option("running", _choice("auto", "cpu", "gpu"), "NAME", "auto, cpu or gpu", "auto")
    log_dir: str | None = _option("running", _path, "DIR", "write TensorBoard event files here")
    progress: bool = _option("running", _flag, "", "show a progress bar", True)
    callbacks: tuple[Any, ...] = _option(None, _callbacks, "", "functions called after each epoch; True stops", ())
    # fmt: on

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        """Check options by name. None stands for the default."""
        for name in given:
            if name not in FIELDS:
                raise BroadloomError(f"There is no option {name!r}. {suggest(name, FIELDS)}")
        made = cls(**{n: FIELDS[n].metadata["parse"](n, value) for n, value in given.items() if value is not None})
        ways = [name for name in ("valid", "split", "time_column", "group_column") if getattr(made, name) is not None]
        if len(ways) > 1 and ways not in (["split", "time_column"], ["valid", "time_column"]):
            raise BroadloomError(f"{ways[0]} and {ways[1]} each choose the validation rows. Give only one of them.")
        return made

    def plain(self) -> dict[str, Any]:
        """The options that were set and are not Python objects or places on this machine."""
        values = {name: getattr(self, name) for name in FIELDS}
        return {
            name: value
            for name, value in values.items()
            if FIELDS[name].metadata["group"] not in (None, "running")
            and name not in ("valid", "warm_start")
            and isinstance(value, str | int | float | tuple | dict)
            and not (isinstance(value, tuple) and any(map(callable, value)))  # Optax's, or a module with its state
            and value != FIELDS[name].default
        }


FIELDS = {field.name: field for field in dataclasses.fields(Options)}
