# Written by docs/generate_stubs.py from the declarations in broadloom/options. Do not edit.

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import optax

from broadloom.api.inspection import Inspection
from broadloom.architectures import Architecture
from broadloom.auto.architecture import Auto
from broadloom.model import Model
from broadloom.optimizers.settings import Optimizer
from broadloom.tables import Source

def train(
    data: Source,
    target: str | None = None,
    *,
    spec: str | os.PathLike[str] | None = None,
    names: Sequence[str] | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    task: Literal["regression", "binary", "multiclass"] | None = None,
    categorical: Sequence[str] | None = (),
    ignore: Sequence[str] | None = (),
    weight: str | None = None,
    class_names: Sequence[str] | None = None,
    positive_class: Any = None,
    sample: int | None = None,
    min_count: int | None = None,
    columns: Mapping[str, Any] | None = None,
    model: str | Auto | Architecture | Callable[..., Any] | tuple[Any, ...] | None = "auto",
    effort: Literal["fast", "normal", "best"] | None = None,
    hidden: Sequence[int] | None = None,
    activation: str | None = None,
    dropout: float | None = None,
    batch_norm: bool | None = None,
    initializer: str | Callable[..., Any] | None = None,
    loss: str | Callable[..., Any] | None = None,
    huber_delta: float | None = None,
    quantile: float | None = None,
    class_weights: Literal["balanced"] | Mapping[Any, float] | None = None,
    threshold: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    patience: int | None = None,
    optimizer: str | Optimizer | optax.GradientTransformation | None = None,
    learning_rate: float | None = None,
    wide_optimizer: str | Optimizer | optax.GradientTransformation | None = None,
    wide_learning_rate: float | None = None,
    weight_decay: float | None = None,
    l1: float | None = None,
    l2: float | None = None,
    schedule: Literal["constant", "cosine", "linear", "plateau"] | None = None,
    time_limit: float | None = None,
    seed: int | None = 0,
    warm_start: Model | str | os.PathLike[str] | None = None,
    valid: Source | None = None,
    split: Literal["random", "none"] | None = None,
    time_column: str | None = None,
    group_column: str | None = None,
    memory_limit: int | str | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    cluster: Any = None,
    device: Literal["auto", "cpu", "gpu"] | None = "auto",
    log_dir: str | os.PathLike[str] | None = None,
    progress: bool | None = True,
    callbacks: Callable[..., Any] | Sequence[Callable[..., Any]] | None = (),
) -> Model:
    """Train a model that predicts one column of a table from the others.

    Each option has the same name on the command line (`--time-limit`) and in a spec. None stands for its default. An
    option that does not apply to the chosen model is refused.

    Args:
        data: The training rows: a path, a glob or a list of paths; a pandas, Polars or Arrow frame; or a dict of
            columns.
        target: The column to predict. A spec or a warm start may name it instead.
        spec: A TOML file of options and feature columns. The options that are given here override it.
        names: The column names, for a file without a header. Default: the file's header.
        skip_rows: How many lines to skip at the top of a file. Default: any title lines above the header.
        encoding: The file's text encoding, such as cp1251. Default: detected.
        sheet: The sheet of a workbook, by name or by number from 1. Default: the first that is no cover or note.
        task: The kind of prediction: regression, binary or multiclass. Default: by the target's values.
        categorical: Columns to read as categories, even if they hold numbers.
        ignore: Columns to leave out.
        weight: The column that holds each row's weight. It is no feature. Default: equal weights.
        class_names: A name for each class, in the order of the sorted labels. Default: the labels themselves.
        positive_class: The class of a binary target that counts as positive. Default: a label such as yes or
            true, otherwise the last when sorted.
        sample: Use only a repeatable random sample of this many rows. Default: all rows.
        min_count: Keep nothing in the model that comes from fewer distinct training rows than this. Default: 3.
        columns: How to read columns, by name: a kind such as "category", or a dict of the settings of
            `tables.Hint`. Default: inferred.
        model: The model: auto, linear, dnn or wide-deep. It may also be an object such as `bl.DNN(hidden=[32])`,
            or your own network. Default: auto.
        effort: How much work the auto model does: fast, normal or best. Default: normal.
        hidden: The sizes of the hidden layers. Default: chosen by validation for auto; 128,64 for dnn and
            wide-deep.
        activation: The activation of the hidden layers, such as relu, silu or tanh. Default: relu.
        dropout: The fraction of hidden units that is dropped in each training step. Default: chosen by validation
            for auto; 0 for dnn and wide-deep.
        batch_norm: Add batch normalisation to each hidden layer of dnn or wide-deep. Default: off.
        initializer: The initial weights of dnn or wide-deep, such as he_normal. Default: glorot_uniform.
        loss: The loss: mse, mae, huber, quantile, poisson or cross_entropy. It may also be a function. Default:
            mse for a number, cross_entropy for classes.
        huber_delta: The error, in the target's units, from which the huber loss is linear. Default: the target's
            standard deviation.
        quantile: The quantile that the quantile loss predicts. Default: 0.5.
        class_weights: Each class's weight in the loss: balanced, or such as no=1,yes=5. Probabilities keep the
            true base rate. Default: equal weights.
        threshold: The probability from which the positive class of a binary target is predicted. Default: 0.5, or
            what a trained model was saved with.
        epochs: Train for this many epochs, without early stopping. Default: by the table's size for auto; early
            stopping for other models.
        batch_size: The rows in each step. Default: up to 1,024, by the table's size.
        patience: The epochs without improvement before the learning rate drops or training stops. Default: about
            400 steps' worth. Setting it turns off the auto model's search of presets.
        optimizer: The optimizer: adamw, adam, adagrad, ftrl or sgd. It may also be a `bl.Optimizer`, or one of
            Optax. Default: Muon and Adam for auto; ftrl for linear; otherwise adamw. Setting it turns off the
            auto model's search of presets.
        learning_rate: The optimizer's learning rate. Default: by the optimizer, such as 0.003 for adamw and 0.2
            for a linear model's ftrl. Setting it turns off the auto model's search of presets.
        wide_optimizer: The optimizer of the wide part of wide-deep, or of linear. Default: ftrl.
        wide_learning_rate: The learning rate of the wide part. Default: by its optimizer, such as 0.05 for ftrl
            in wide-deep.
        weight_decay: The weight decay of adamw. Default: 0.05. Setting it turns off the auto model's search of
            presets.
        l1: The L1 regularisation strength of ftrl. Default: 0. Setting it turns off the auto model's search of
            presets.
        l2: The L2 regularisation strength of ftrl. Default: 0. Setting it turns off the auto model's search of
            presets.
        schedule: How the learning rate falls: constant, cosine, linear or plateau. Default: plateau with early
            stopping, otherwise cosine. Setting it turns off the auto model's search of presets.
        time_limit: Finish within this many seconds. Default: no limit.
        seed: The random seed. One seed gives one result. Default: 0.
        warm_start: An earlier model to train further.
        valid: A table to validate on. Default: held-out training rows.
        split: How to hold out validation rows: random, even if the rows come in date order, or none. Default: the
            latest period if the rows come in date order, otherwise random.
        time_column: Validate on the latest period of this column.
        group_column: Keep all rows with one value of this column together, in training or in validation.
        memory_limit: The memory for rows, such as 1GB. A larger table is streamed from disk. Default: half of the
            machine's.
        checkpoint_dir: A folder to save progress in, and to resume from.
        cluster: The address of a Dask scheduler, whose workers then do the training. It may also be a Dask
            client. Default: this machine alone.
        device: What to compute on: auto, cpu or gpu. Default: auto.
        log_dir: A folder for TensorBoard event files.
        progress: Show the progress of training. Default: on, but off in the scikit-learn estimators.
        callbacks: Functions that get each epoch's entry of the history. One that returns True stops training.

    Returns:
        The trained model. Its `validation` has its scores on rows that it did not train on.

    Raises:
        BroadloomError: If the table or an option is wrong. The message gives the cause and the remedy.

    Example:
        >>> rows = {"area": np.arange(20.0, 220.0), "price": np.arange(20.0, 220.0) * 2.5}
        >>> model = bl.train(rows, "price", model="linear", seed=1)
        >>> model.predict({"area": 100}).round(-1)
        array([250.])
    """

def inspect(
    data: Source,
    target: str | None = None,
    *,
    spec: str | os.PathLike[str] | None = None,
    names: Sequence[str] | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    task: Literal["regression", "binary", "multiclass"] | None = None,
    categorical: Sequence[str] | None = (),
    ignore: Sequence[str] | None = (),
    weight: str | None = None,
    class_names: Sequence[str] | None = None,
    positive_class: Any = None,
    sample: int | None = None,
    min_count: int | None = None,
    columns: Mapping[str, Any] | None = None,
    seed: int | None = 0,
    memory_limit: int | str | None = None,
) -> Inspection:
    """Show what `train` would take each column of a table for, and why, without training.

    Args:
        data: The rows, from any source that `train` takes.
        target: The column to predict. Without one, every column counts as a feature.
        spec: A TOML file of options. The options that are given here override it.
        names: The column names, for a file without a header. Default: the file's header.
        skip_rows: How many lines to skip at the top of a file. Default: any title lines above the header.
        encoding: The file's text encoding, such as cp1251. Default: detected.
        sheet: The sheet of a workbook, by name or by number from 1. Default: the first that is no cover or note.
        task: The kind of prediction: regression, binary or multiclass. Default: by the target's values.
        categorical: Columns to read as categories, even if they hold numbers.
        ignore: Columns to leave out.
        weight: The column that holds each row's weight. It is no feature. Default: equal weights.
        class_names: A name for each class, in the order of the sorted labels. Default: the labels themselves.
        positive_class: The class of a binary target that counts as positive. Default: a label such as yes or
            true, otherwise the last when sorted.
        sample: Use only a repeatable random sample of this many rows. Default: all rows.
        min_count: Keep nothing in the model that comes from fewer distinct training rows than this. Default: 3.
        columns: How to read columns, by name: a kind such as "category", or a dict of the settings of
            `tables.Hint`. Default: inferred.
        seed: The random seed. One seed gives one result. Default: 0.
        memory_limit: The memory for rows, such as 1GB. A larger table is streamed from disk. Default: half of the
            machine's.

    Returns:
        A dict of JSON values, which prints and shows in a notebook as a table. Its keys are `rows`, `sampled` (whether
        those are a sample), `target`, `task`, `classes` and `columns`. Each of the columns is a dict of `name`, `kind`,
        `reason`, `blanks` (the number of missing values), `distinct` and `examples`.

    Example:
        >>> found = bl.inspect({"area": [52.5, None, 80.0], "sold": ["no", "yes", "no"]}, "sold")
        >>> found
        3 rows, 2 columns
        column  meaning  missing  distinct  examples  why
        area    number         1         2  52.5, 80  numbers
        sold    target         0         2  no, yes   binary: labels
        >>> found["task"], found["columns"][0]["kind"]
        ('binary', 'number')
    """
