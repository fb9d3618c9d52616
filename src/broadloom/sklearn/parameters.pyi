# Written by docs/generate_stubs.py from the declarations in broadloom/options. Do not edit.

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import optax

from broadloom.architectures import Architecture
from broadloom.auto.architecture import Auto
from broadloom.optimizers.settings import Optimizer

OPTION_NAMES: list[str]

class RegressorParameters:
    random_state: int | np.random.RandomState | None
    categorical: Sequence[str] | None
    ignore: Sequence[str] | None
    weight: str | None
    sample: int | None
    min_count: int | None
    columns: Mapping[str, Any] | None
    model: str | Auto | Architecture | Callable[..., Any] | tuple[Any, ...] | None
    effort: Literal["fast", "normal", "best"] | None
    hidden: Sequence[int] | None
    activation: str | None
    dropout: float | None
    batch_norm: bool | None
    initializer: str | Callable[..., Any] | None
    loss: str | Callable[..., Any] | None
    huber_delta: float | None
    quantile: float | None
    class_weights: Literal["balanced"] | Mapping[Any, float] | None
    threshold: float | None
    epochs: int | None
    batch_size: int | None
    patience: int | None
    optimizer: str | Optimizer | optax.GradientTransformation | None
    learning_rate: float | None
    wide_optimizer: str | Optimizer | optax.GradientTransformation | None
    wide_learning_rate: float | None
    weight_decay: float | None
    l1: float | None
    l2: float | None
    schedule: Literal["constant", "cosine", "linear", "plateau"] | None
    time_limit: float | None
    seed: int | None
    split: Literal["random", "none"] | None
    time_column: str | None
    group_column: str | None
    memory_limit: int | str | None
    cluster: Any
    device: Literal["auto", "cpu", "gpu"] | None
    log_dir: str | os.PathLike[str] | None
    progress: bool | None
    callbacks: Callable[..., Any] | Sequence[Callable[..., Any]] | None

    def __init__(
        self,
        *,
        random_state: int | np.random.RandomState | None = None,
        categorical: Sequence[str] | None = (),
        ignore: Sequence[str] | None = (),
        weight: str | None = None,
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
        split: Literal["random", "none"] | None = None,
        time_column: str | None = None,
        group_column: str | None = None,
        memory_limit: int | str | None = None,
        cluster: Any = None,
        device: Literal["auto", "cpu", "gpu"] | None = "auto",
        log_dir: str | os.PathLike[str] | None = None,
        progress: bool | None = False,
        callbacks: Callable[..., Any] | Sequence[Callable[..., Any]] | None = (),
    ) -> None:
        """Store the parameters, which `fit` checks.

        Args:
            random_state: An integer or a NumPy `RandomState`, which overrides `seed`. None leaves `seed` in force,
                so results repeat either way.
            categorical: Columns to read as categories, even if they hold numbers.
            ignore: Columns to leave out.
            weight: The column that holds each row's weight. It is no feature. Default: equal weights.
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
            split: How to hold out validation rows: random, even if the rows come in date order, or none. Default: the
                latest period if the rows come in date order, otherwise random.
            time_column: Validate on the latest period of this column.
            group_column: Keep all rows with one value of this column together, in training or in validation.
            memory_limit: The memory for rows, such as 1GB. A larger table is streamed from disk. Default: half of the
                machine's.
            cluster: The address of a Dask scheduler, whose workers then do the training. It may also be a Dask
                client. Default: this machine alone.
            device: What to compute on: auto, cpu or gpu. Default: auto.
            log_dir: A folder for TensorBoard event files.
            progress: Show the progress of training. Default: on, but off in the scikit-learn estimators.
            callbacks: Functions that get each epoch's entry of the history. One that returns True stops training.
        """

class ClassifierParameters:
    random_state: int | np.random.RandomState | None
    categorical: Sequence[str] | None
    ignore: Sequence[str] | None
    weight: str | None
    sample: int | None
    min_count: int | None
    columns: Mapping[str, Any] | None
    model: str | Auto | Architecture | Callable[..., Any] | tuple[Any, ...] | None
    effort: Literal["fast", "normal", "best"] | None
    hidden: Sequence[int] | None
    activation: str | None
    dropout: float | None
    batch_norm: bool | None
    initializer: str | Callable[..., Any] | None
    loss: str | Callable[..., Any] | None
    huber_delta: float | None
    quantile: float | None
    class_weights: Literal["balanced"] | Mapping[Any, float] | None
    threshold: float | None
    epochs: int | None
    batch_size: int | None
    patience: int | None
    optimizer: str | Optimizer | optax.GradientTransformation | None
    learning_rate: float | None
    wide_optimizer: str | Optimizer | optax.GradientTransformation | None
    wide_learning_rate: float | None
    weight_decay: float | None
    l1: float | None
    l2: float | None
    schedule: Literal["constant", "cosine", "linear", "plateau"] | None
    time_limit: float | None
    seed: int | None
    split: Literal["random", "none"] | None
    time_column: str | None
    group_column: str | None
    memory_limit: int | str | None
    cluster: Any
    device: Literal["auto", "cpu", "gpu"] | None
    log_dir: str | os.PathLike[str] | None
    progress: bool | None
    callbacks: Callable[..., Any] | Sequence[Callable[..., Any]] | None
    class_weight: Literal["balanced"] | Mapping[Any, float] | None

    def __init__(
        self,
        *,
        random_state: int | np.random.RandomState | None = None,
        categorical: Sequence[str] | None = (),
        ignore: Sequence[str] | None = (),
        weight: str | None = None,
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
        split: Literal["random", "none"] | None = None,
        time_column: str | None = None,
        group_column: str | None = None,
        memory_limit: int | str | None = None,
        cluster: Any = None,
        device: Literal["auto", "cpu", "gpu"] | None = "auto",
        log_dir: str | os.PathLike[str] | None = None,
        progress: bool | None = False,
        callbacks: Callable[..., Any] | Sequence[Callable[..., Any]] | None = (),
        class_weight: Literal["balanced"] | Mapping[Any, float] | None = None,
    ) -> None:
        """Store the parameters, which `fit` checks.

        Args:
            random_state: An integer or a NumPy `RandomState`, which overrides `seed`. None leaves `seed` in force,
                so results repeat either way.
            categorical: Columns to read as categories, even if they hold numbers.
            ignore: Columns to leave out.
            weight: The column that holds each row's weight. It is no feature. Default: equal weights.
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
            split: How to hold out validation rows: random, even if the rows come in date order, or none. Default: the
                latest period if the rows come in date order, otherwise random.
            time_column: Validate on the latest period of this column.
            group_column: Keep all rows with one value of this column together, in training or in validation.
            memory_limit: The memory for rows, such as 1GB. A larger table is streamed from disk. Default: half of the
                machine's.
            cluster: The address of a Dask scheduler, whose workers then do the training. It may also be a Dask
                client. Default: this machine alone.
            device: What to compute on: auto, cpu or gpu. Default: auto.
            log_dir: A folder for TensorBoard event files.
            progress: Show the progress of training. Default: on, but off in the scikit-learn estimators.
            callbacks: Functions that get each epoch's entry of the history. One that returns True stops training.
            class_weight: "balanced", or a weight by label. As in scikit-learn, it multiplies the weights of the rows,
                and so moves probabilities and predictions towards the heavier classes, which `class_weights` does not.
        """

def add_args_to_docstring(estimator: type) -> None: ...
