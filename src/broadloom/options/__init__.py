"""Every option of training, declared once for Python, the command line, the spec and the manual.

- `Options`, here, has a field for each. `OPTIONS` has their declarations by name.
- `declaration`: what a declaration holds, and the traits by which other code selects options.
- `parsers`: checking and converting values.
- `signatures`: showing the options in a function's signature and docstring.

A new option is one more field. After a change, run `python docs/generate_stubs.py`. This package imports no heavy
library, so that `--help` is quick.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from broadloom.errors import BroadloomError, suggest
from broadloom.options import parsers
from broadloom.options.declaration import Option, Trait, option

__all__ = ["MIN_COUNT", "OPTIMIZERS", "OPTIONS", "Option", "Options", "Trait", "options_with"]

OPTIMIZERS = ("adamw", "adam", "adagrad", "ftrl", "sgd")
MIN_COUNT = 3
"""With two rows in a target encoding, either person could work out the other's label from it."""
_COMPATIBLE_VALIDATION = (["split", "time_column"], ["valid", "time_column"])
"""In these pairs the first chooses the validation rows, and `time_column` still says which rows are the earlier."""


@dataclass(frozen=True)
class Options:
    """The checked options of one run, from `Options.parse`. None leaves a choice to Broadloom.

    The order of the fields is that of `plain`, which enters stored fingerprints.
    """

    # How to find the cells in a file.

    names: tuple[str, ...] | None = option(
        "The column names, for a file without a header.",
        parsers.ListOf(parsers.Name()),
        section="file",
        metavar="A,B,C",
        by_default="the file's header",
        traits=Trait.FILE_LAYOUT | Trait.READS_TABLE | Trait.NOT_FOR_ESTIMATORS,
    )
    skip_rows: int | None = option(
        "How many lines to skip at the top of a file.",
        parsers.Count(least=0),
        section="file",
        metavar="N",
        by_default="any title lines above the header",
        traits=Trait.FILE_LAYOUT | Trait.READS_TABLE | Trait.NOT_FOR_ESTIMATORS,
    )
    encoding: str | None = option(
        "The file's text encoding, such as cp1251.",
        parsers.Name(),
        section="file",
        metavar="NAME",
        by_default="detected",
        traits=Trait.FILE_LAYOUT | Trait.READS_TABLE | Trait.NOT_FOR_ESTIMATORS,
    )
    sheet: str | None = option(
        "The sheet of a workbook, by name or by number from 1.",
        parsers.Name("str | int"),
        section="file",
        metavar="NAME",
        by_default="the first that is no cover or note",
        traits=Trait.FILE_LAYOUT | Trait.READS_TABLE | Trait.NOT_FOR_ESTIMATORS,
    )

    # What the columns mean, and which rows to use.

    target: str | None = option(
        "The column to predict.",
        parsers.Name(),
        section="data",
        metavar="COL",
        traits=Trait.READS_TABLE | Trait.DEFINES_MODEL | Trait.NOT_FOR_ESTIMATORS,
    )
    task: str | None = option(
        "The kind of prediction: regression, binary or multiclass.",
        parsers.Choice("regression", "binary", "multiclass"),
        section="data",
        metavar="TASK",
        by_default="by the target's values",
        traits=Trait.READS_TABLE | Trait.DEFINES_MODEL | Trait.NOT_FOR_ESTIMATORS,
    )
    categorical: tuple[str, ...] = option(
        "Columns to read as categories, even if they hold numbers.",
        parsers.ListOf(parsers.Name()),
        section="data",
        metavar="A,B",
        default=(),
        traits=Trait.READS_TABLE | Trait.DEFINES_MODEL,
    )
    ignore: tuple[str, ...] = option(
        "Columns to leave out.",
        parsers.ListOf(parsers.Name()),
        section="data",
        metavar="A,B",
        default=(),
        traits=Trait.READS_TABLE | Trait.DEFINES_MODEL,
    )
    weight: str | None = option(
        "The column that holds each row's weight. It is no feature.",
        parsers.Name(),
        section="data",
        metavar="COL",
        by_default="equal weights",
        traits=Trait.READS_TABLE,
    )
    class_names: tuple[str, ...] | None = option(
        "A name for each class, in the order of the sorted labels.",
        parsers.ListOf(parsers.Name()),
        section="data",
        metavar="A,B,C",
        by_default="the labels themselves",
        traits=Trait.READS_TABLE | Trait.DEFINES_MODEL | Trait.NOT_FOR_ESTIMATORS,
    )
    positive_class: Any = option(
        "The class of a binary target that counts as positive.",
        parsers.Unchecked(),
        section="data",
        metavar="LABEL",
        by_default="a label such as yes or true, otherwise the last when sorted",
        traits=Trait.READS_TABLE | Trait.DEFINES_MODEL | Trait.NOT_FOR_ESTIMATORS,
    )
    sample: int | None = option(
        "Use only a repeatable random sample of this many rows.",
        parsers.Count(least=2),
        section="data",
        metavar="N",
        by_default="all rows",
        traits=Trait.READS_TABLE,
    )
    min_count: int | None = option(
        "Keep nothing in the model that comes from fewer distinct training rows than this.",
        parsers.Count(most=1000),
        section="data",
        metavar="N",
        by_default=str(MIN_COUNT),
        traits=Trait.READS_TABLE,
    )
    columns: Mapping[str, Any] | None = option(
        'How to read columns, by name: a kind such as "category", or a dict of the settings of `tables.Hint`.',
        parsers.Unchecked("Mapping[str, Any]"),
        section="data",
        by_default="inferred",
        traits=Trait.READS_TABLE,
        has_flag=False,
    )

    # The networks.

    model: Any = option(
        "The model: auto, linear, dnn or wide-deep.",
        parsers.Unchecked("str | Auto | Architecture | Callable[..., Any] | tuple[Any, ...]"),
        in_python="It may also be an object such as `bl.DNN(hidden=[32])`, or your own network.",
        section="model",
        metavar="NAME",
        default="auto",
        by_default="auto",
        traits=Trait.DEFINES_MODEL | Trait.SEARCHABLE,
    )
    effort: str | None = option(
        "How much work the auto model does: fast, normal or best.",
        parsers.Choice("fast", "normal", "best"),
        section="model",
        metavar="LEVEL",
        by_default="normal",
        traits=Trait.ARCHITECTURE | Trait.DEFINES_MODEL,
    )
    hidden: tuple[int, ...] | None = option(
        "The sizes of the hidden layers.",
        parsers.ListOf(parsers.Count(most=100_000)),
        section="model",
        metavar="64,32",
        by_default="chosen by validation for auto; 128,64 for dnn and wide-deep",
        traits=Trait.ARCHITECTURE | Trait.DEFINES_MODEL | Trait.SEARCHABLE,
    )
    activation: str | None = option(
        "The activation of the hidden layers, such as relu, silu or tanh.",
        parsers.Name(),
        section="model",
        metavar="NAME",
        by_default="relu",
        traits=Trait.ARCHITECTURE | Trait.DEFINES_MODEL | Trait.SEARCHABLE,
    )
    dropout: float | None = option(
        "The fraction of hidden units that is dropped in each training step.",
        parsers.Real(allow_zero=True, below=1),
        section="model",
        metavar="P",
        by_default="chosen by validation for auto; 0 for dnn and wide-deep",
        traits=Trait.ARCHITECTURE | Trait.DEFINES_MODEL | Trait.SEARCHABLE,
    )
    batch_norm: bool | None = option(
        "Add batch normalisation to each hidden layer of dnn or wide-deep.",
        parsers.Switch(),
        section="model",
        by_default="off",
        traits=Trait.ARCHITECTURE | Trait.DEFINES_MODEL | Trait.SEARCHABLE,
    )
    initializer: Any = option(
        "The initial weights of dnn or wide-deep, such as he_normal.",
        parsers.Unchecked("str | Callable[..., Any]"),
        section="model",
        metavar="NAME",
        by_default="glorot_uniform",
        traits=Trait.ARCHITECTURE | Trait.DEFINES_MODEL | Trait.SEARCHABLE,
    )

    # What training minimises, and how a class is decided.

    loss: Any = option(
        "The loss: mse, mae, huber, quantile, poisson or cross_entropy.",
        parsers.LossChoice(),
        in_python="It may also be a function.",
        section="loss",
        metavar="NAME",
        by_default="mse for a number, cross_entropy for classes",
        traits=Trait.DEFINES_LOSS,
    )
    huber_delta: float | None = option(
        "The error, in the target's units, from which the huber loss is linear.",
        parsers.Real(),
        section="loss",
        metavar="X",
        by_default="the target's standard deviation",
        traits=Trait.DEFINES_LOSS,
    )
    quantile: float | None = option(
        "The quantile that the quantile loss predicts.",
        parsers.Real(below=1),
        section="loss",
        metavar="Q",
        by_default="0.5",
        traits=Trait.DEFINES_LOSS,
    )
    class_weights: Any = option(
        "Each class's weight in the loss: balanced, or such as no=1,yes=5. Probabilities keep the true base rate.",
        parsers.ClassWeights(),
        section="loss",
        metavar="WEIGHTS",
        by_default="equal weights",
        traits=Trait.DEFINES_LOSS,
    )
    threshold: float | None = option(
        "The probability from which the positive class of a binary target is predicted.",
        parsers.Real(below=1),
        section="loss",
        metavar="P",
        by_default="0.5, or what a trained model was saved with",
    )

    # The steps of training.

    epochs: int | None = option(
        "Train for this many epochs, without early stopping.",
        parsers.Count(),
        section="training",
        metavar="N",
        by_default="by the table's size for auto; early stopping for other models",
        traits=Trait.SEARCHABLE,
    )
    batch_size: int | None = option(
        "The rows in each step.",
        parsers.Count(most=2**24),
        section="training",
        metavar="N",
        by_default="up to 1,024, by the table's size",
        traits=Trait.SEARCHABLE,
    )
    patience: int | None = option(
        "The epochs without improvement before the learning rate drops or training stops.",
        parsers.Count(),
        section="training",
        metavar="N",
        by_default="about 400 steps' worth",
        traits=Trait.REPLACES_PRESETS | Trait.SEARCHABLE,
    )
    optimizer: Any = option(
        "The optimizer: adamw, adam, adagrad, ftrl or sgd.",
        parsers.OptimizerChoice(*OPTIMIZERS),
        in_python="It may also be a `bl.Optimizer`, or one of Optax.",
        section="training",
        metavar="NAME",
        by_default="Muon and Adam for auto; ftrl for linear; otherwise adamw",
        traits=Trait.REPLACES_PRESETS | Trait.SEARCHABLE,
    )
    learning_rate: float | None = option(
        "The optimizer's learning rate.",
        parsers.Real(),
        section="training",
        metavar="X",
        by_default="by the optimizer, such as 0.003 for adamw and 0.2 for a linear model's ftrl",
        traits=Trait.REPLACES_PRESETS | Trait.SEARCHABLE,
    )
    wide_optimizer: Any = option(
        "The optimizer of the wide part of wide-deep, or of linear.",
        parsers.OptimizerChoice(*OPTIMIZERS),
        section="training",
        metavar="NAME",
        by_default="ftrl",
        traits=Trait.WIDE_PART | Trait.SEARCHABLE,
    )
    wide_learning_rate: float | None = option(
        "The learning rate of the wide part.",
        parsers.Real(),
        section="training",
        metavar="X",
        by_default="by its optimizer, such as 0.05 for ftrl in wide-deep",
        traits=Trait.WIDE_PART | Trait.SEARCHABLE,
    )
    weight_decay: float | None = option(
        "The weight decay of adamw.",
        parsers.Real(allow_zero=True),
        section="training",
        metavar="X",
        by_default="0.05",
        traits=Trait.REPLACES_PRESETS | Trait.SEARCHABLE,
    )
    l1: float | None = option(
        "The L1 regularisation strength of ftrl.",
        parsers.Real(allow_zero=True),
        section="training",
        metavar="X",
        by_default="0",
        traits=Trait.REPLACES_PRESETS | Trait.SEARCHABLE,
    )
    l2: float | None = option(
        "The L2 regularisation strength of ftrl.",
        parsers.Real(allow_zero=True),
        section="training",
        metavar="X",
        by_default="0",
        traits=Trait.REPLACES_PRESETS | Trait.SEARCHABLE,
    )
    schedule: str | None = option(
        "How the learning rate falls: constant, cosine, linear or plateau.",
        parsers.Choice("constant", "cosine", "linear", "plateau"),
        section="training",
        metavar="NAME",
        by_default="plateau with early stopping, otherwise cosine",
        traits=Trait.REPLACES_PRESETS | Trait.SEARCHABLE,
    )
    time_limit: float | None = option(
        "Finish within this many seconds.",
        parsers.Real(),
        section="training",
        metavar="SECONDS",
        by_default="no limit",
    )
    seed: int = option(
        "The random seed. One seed gives one result.",
        parsers.Count(least=0, most=2**63 - 1),
        section="training",
        metavar="N",
        default=0,
        by_default="0",
        traits=Trait.READS_TABLE,
    )
    warm_start: Any = option(
        "An earlier model to train further.",
        parsers.Unchecked("Model | str | os.PathLike[str]"),
        section="training",
        metavar="MODEL",
        traits=Trait.PATH | Trait.NOT_FOR_ESTIMATORS,
    )

    # Which rows score the model.

    valid: Any = option(
        "A table to validate on.",
        parsers.Unchecked("Source"),
        section="validation",
        metavar="DATA",
        by_default="held-out training rows",
        traits=Trait.CHOOSES_VALIDATION | Trait.PATH | Trait.NOT_FOR_ESTIMATORS,
    )
    split: str | None = option(
        "How to hold out validation rows: random, even if the rows come in date order, or none.",
        parsers.Choice("random", "none"),
        section="validation",
        metavar="HOW",
        by_default="the latest period if the rows come in date order, otherwise random",
        traits=Trait.CHOOSES_VALIDATION,
    )
    time_column: str | None = option(
        "Validate on the latest period of this column.",
        parsers.Name(),
        section="validation",
        metavar="COL",
        traits=Trait.CHOOSES_VALIDATION,
    )
    group_column: str | None = option(
        "Keep all rows with one value of this column together, in training or in validation.",
        parsers.Name(),
        section="validation",
        metavar="COL",
        traits=Trait.CHOOSES_VALIDATION,
    )

    # Where and how training runs.

    memory_limit: int | None = option(
        "The memory for rows, such as 1GB. A larger table is streamed from disk.",
        parsers.ByteSize(),
        section="running",
        metavar="SIZE",
        by_default="half of the machine's",
        traits=Trait.RUNTIME,
    )
    checkpoint_dir: str | None = option(
        "A folder to save progress in, and to resume from.",
        parsers.FilePath(),
        section="running",
        metavar="DIR",
        traits=Trait.RUNTIME | Trait.PATH | Trait.NOT_FOR_ESTIMATORS,
    )
    cluster: Any = option(
        "The address of a Dask scheduler, whose workers then do the training.",
        parsers.Unchecked(),
        in_python="It may also be a Dask client.",
        section="running",
        metavar="ADDRESS",
        by_default="this machine alone",
        traits=Trait.RUNTIME,
    )
    device: str = option(
        "What to compute on: auto, cpu or gpu.",
        parsers.Choice("auto", "cpu", "gpu"),
        section="running",
        metavar="NAME",
        default="auto",
        by_default="auto",
        traits=Trait.RUNTIME,
    )
    log_dir: str | None = option(
        "A folder for TensorBoard event files.",
        parsers.FilePath(),
        section="running",
        metavar="DIR",
        traits=Trait.RUNTIME | Trait.PATH,
    )
    progress: bool = option(
        "Show the progress of training.",
        parsers.Switch(),
        section="running",
        default=True,
        by_default="on, but off in the scikit-learn estimators",
        traits=Trait.RUNTIME,
    )
    callbacks: tuple[Any, ...] = option(
        "Functions that get each epoch's entry of the history. One that returns True stops training.",
        parsers.Functions(),
        section="running",
        default=(),
        traits=Trait.RUNTIME,
        has_flag=False,
    )

    @classmethod
    def parse(cls, given: Mapping[str, Any], quote: str = "`") -> Self:
        """Check and convert options.

        Args:
            given: Values by name. None stands for the default.
            quote: What errors put around a name. The command line shows a name in backticks as its flag.
        """
        values = {}
        for name, value in given.items():
            if name not in OPTIONS:
                raise BroadloomError(f"There is no option {name!r}. {suggest(name, OPTIONS)}")
            if value is not None:
                values[name] = OPTIONS[name].parser(f"{quote}{name}{quote}", value)

        ways = [name for name in options_with(Trait.CHOOSES_VALIDATION) if name in values]
        if len(ways) > 1 and ways not in _COMPATIBLE_VALIDATION:
            both = " and ".join(f"{quote}{name}{quote}" for name in ways[:2])
            raise BroadloomError(f"{both} each choose the validation rows. Give only one of them.")
        return cls(**values)

    def given(self, trait: Trait = Trait.NONE) -> dict[str, Any]:
        """The options that are not at their defaults, by name. With a trait, only those that have it."""
        values = {name: getattr(self, name) for name in options_with(trait)}
        return {name: value for name, value in values.items() if not _is_default(name, value)}

    def plain(self) -> dict[str, Any]:
        """The given options that a model records: no Python objects, no places on this machine, and no `RUNTIME` ones.

        Checkpoints hold these as a fingerprint, so the result must stay the same from release to release.
        """
        unrecorded = {*options_with(Trait.RUNTIME), *options_with(Trait.PATH), "columns"}  # the schema has `columns`
        return {name: value for name, value in self.given().items() if name not in unrecorded and _is_plain(value)}


OPTIONS: dict[str, Option] = {field.name: field.metadata["option"] for field in dataclasses.fields(Options)}


def options_with(trait: Trait) -> list[str]:
    """The names of the options that have a trait, in their declared order."""
    return [name for name, declared in OPTIONS.items() if trait in declared.traits]


def _is_default(name: str, value: Any) -> bool:
    """A frame or an array is never compared, since that would give an array."""
    return value is None or (_is_plain(value) and value == OPTIONS[name].default)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return not any(map(callable, value))  # an Optax optimizer is a tuple, and so is a module with its state
    return isinstance(value, str | int | float | dict)
