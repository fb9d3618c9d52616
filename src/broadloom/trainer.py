"""The parts of a loop that the user writes: compiled steps, and the way back to an ordinary `Model`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from broadloom import losses, runtime
from broadloom.analysis.remembering import remember
from broadloom.arrays import Array, Params, leaves, sigmoid, softmax
from broadloom.dataset import Dataset
from broadloom.errors import BroadloomError
from broadloom.model import Model, Record
from broadloom.models.own import OwnNetwork
from broadloom.nn import Sequential, Training
from broadloom.nn.foreign import Foreign
from broadloom.nn.training import scramble, with_moved
from broadloom.objective import Objective
from broadloom.options import Options
from broadloom.packing import Lookups, Packing
from broadloom.predictor import Member, Predictor
from broadloom.training.plans import optimizers_for
from broadloom.training.rules import Rule, update_whole

_ALL_CORES_FROM = 100_000
"""With this many parameters, a step is worth sharing among cores."""


class Trainer:
    """A network's parameters and its optimizer's state, with compiled functions that work on one batch.

    `network` is a `Sequential` or an Equinox module, and `dataset` holds the training rows. `loss` is a name or a
    function of (outputs, labels), and `optimizer` a name or an Optax optimizer. Labels are not scaled.
    """

    def __init__(
        self,
        network: Any,
        dataset: Dataset,
        *,
        loss: Any = None,
        optimizer: Any = "adam",
        learning_rate: float | None = None,
        seed: int = 0,
    ) -> None:
        options = Options.parse({"optimizer": optimizer, "learning_rate": learning_rate, "seed": seed})
        self._layers, self._dataset, self._given_loss = Sequential(network), dataset, loss
        packing, objective = _fitted(self._layers, dataset, loss)
        inputs = dataset.take(1).arrays()[0] if dataset.is_mapped else packing
        params = self._layers.init(inputs, seed)
        if not leaves(params):
            raise BroadloomError("The network has no weights to train. Give it a layer such as bl.nn.Dense(1).")
        width = inputs.shape[1] if hasattr(inputs, "shape") else packing.width
        self._network, self._objective = OwnNetwork.around(self._layers, width, objective), objective
        self._loss = loss if callable(loss) else getattr(losses, objective.loss)
        chosen = optimizers_for(options, 32, deep=True, wide=False)["deep"]
        self._rule, self._seed = Rule.of(chosen).build(chosen.settings, 1.0), np.uint32(seed % 2**32)

        def start(params: Params) -> Any:
            return params, self._rule.init(params), np.uint32(0)

        self._flat = _Flat(jax.eval_shape(start, params))
        large = sum(value.size for value in leaves(params).values()) >= _ALL_CORES_FROM
        self._device = runtime.all_cores() if large else runtime.one_core()
        self._calls: dict[Any, Any] = {}
        self._moved: dict[str, Array] = {}
        self._state = runtime.compiled(_call, lambda p: self._flat.pack(start(p)), self._device, params)(params)

    @property
    def params(self) -> Params:
        """A copy of the present parameters, by layer. Assign to it to go back to earlier ones."""
        return jax.tree.map(np.array, self._flat.unpack(jax.device_get(self._state))[0])

    @params.setter
    def params(self, params: Params) -> None:
        _check_alike(params, self.params, "parameters")
        _, *rest = self._flat.unpack(self._state)
        self._state = jax.device_put(self._flat.pack((params, *rest)), self._device, may_alias=False)

    def step(self, x: Any, labels: Any, weights: Any = None) -> tuple[float, np.ndarray]:
        """Learn from one batch. Returns its loss and its predictions from before the update, as metrics take them.

        Those are numbers (rows,), probabilities of the positive class (rows,), or probabilities (rows, classes).
        """
        self._state, report = self._run(Trainer._step, x, labels, weights)
        return self._read(report)

    def evaluate(self, x: Any, labels: Any, weights: Any = None) -> tuple[float, np.ndarray]:
        """Like `step`, but without learning, dropout or regularisation."""
        return self._read(self._run(Trainer._evaluate, x, labels, weights))

    def gradients(self, x: Any, labels: Any, weights: Any = None) -> tuple[float, Params]:
        """A batch's loss, and its gradients in the shape of `params`. Nothing changes until `apply`."""
        gradients, (loss, _, self._moved) = self._run(Trainer._gradients, x, labels, weights)
        return float(loss), jax.device_get(gradients)

    def apply(self, gradients: Params) -> None:
        """Take one step of the optimizer."""
        given = jax.tree.map(np.asarray, (gradients, self._moved))
        if (key := (Trainer._apply, len(self._moved))) not in self._calls:
            _check_alike(gradients, self.params, "gradients")
            self._calls[key] = runtime.compiled(Trainer._apply, self, self._device, self._state, *given, donate=True)
        self._state, self._moved = self._calls[key](self._state, *given), {}

    def predict_proba(self, x: Any) -> np.ndarray:
        """Probabilities (rows, classes) for packed features."""
        if self._objective.task == "regression":
            raise BroadloomError("This network predicts a number, not classes. Call predict.")
        return self._objective.answer(np.asarray(self._run(Trainer._logits, x, None, None)))

    def predict(self, x: Any) -> np.ndarray:
        """Numbers, or the position in `dataset.classes` of each row's likeliest class."""
        answers = self._objective.answer(np.asarray(self._run(Trainer._logits, x, None, None)))
        return answers if answers.ndim == 1 else answers.argmax(axis=1)

    def to_model(self, history: Any = ()) -> Model:
        """An ordinary model with the present parameters. `history` has a dict of figures for each epoch."""
        return to_model(self._layers, self._dataset, self.params, history=history, loss=self._given_loss)

    def _run(self, function: Callable[..., Any], x: Any, labels: Any, weights: Any) -> Any:
        if type(x) is Lookups:
            shape: Any = (x.packing, *(array.shape for array in x.arrays.values()))
        elif isinstance(x, dict):
            raise BroadloomError("These features come by name. Pack them into one array first: dataset.pack(network).")
        else:
            shape = (x := np.asarray(x, np.float32)).shape
        labels = None if labels is None else np.asarray(labels)
        weights = None if weights is None else np.asarray(weights, np.float32)
        key = (function, shape, labels is None or (labels.shape, labels.dtype), weights is None or weights.shape)
        if key not in self._calls:
            _check_batch(x, labels, weights)
            batch = jax.eval_shape(lambda *batch: batch, x, labels, weights)
            donate = function is Trainer._step
            self._calls[key] = runtime.compiled(function, self, self._device, self._state, *batch, donate=donate)
        return self._calls[key](self._state, x, labels, weights)

    def _read(self, report: Array) -> tuple[float, np.ndarray]:
        values = np.asarray(report)
        return values.item(0), values[1:].reshape(self._report_shape)

    @cached_property
    def _report_shape(self) -> tuple[int, ...]:
        return (-1, self._objective.outputs) if self._objective.task == "multiclass" else (-1,)

    # The methods below are compiled.

    def _logits(self, state: Any, x: Any, *_: Any) -> Array:
        return self._network.logits(self._network.layers(self._flat.unpack(state)[0], x))

    def _evaluate(self, state: Any, x: Any, labels: Array, weights: Array) -> Array:
        logits = self._logits(state, x)
        return self._report(self._mean_loss(logits, labels, weights), logits)

    def _gradients(self, state: Any, x: Any, labels: Array, weights: Array) -> Any:
        params, _, count = self._flat.unpack(state)

        def objective(params: Params) -> Any:
            training = Training(scramble(self._seed + count * np.uint32(0x9E3779B9)))
            logits = self._network.logits(self._network.layers(params, x, training))
            loss = self._mean_loss(logits, labels, weights) + self._layers.penalty(params)
            return loss, (loss, logits, training.moved)

        return jax.grad(objective, has_aux=True)(params)

    def _apply(self, state: Any, gradients: Params, moved: dict[str, Array]) -> Any:
        params, moments, count = self._flat.unpack(state)
        params, moments = update_whole(self._rule, params, moments, gradients)
        return self._flat.pack((with_moved(params, moved), moments, count + 1))

    def _step(self, state: Any, x: Any, labels: Array, weights: Array) -> Any:
        gradients, (loss, logits, moved) = self._gradients(state, x, labels, weights)
        return self._apply(state, gradients, moved), self._report(loss, logits)

    def _mean_loss(self, logits: Array, labels: Array, weights: Array) -> Array:
        outputs, labels = logits if logits.shape[1] > 1 else logits[:, 0], losses.as_vector(labels, "labels")
        if weights is None:
            return jnp.mean(self._loss(outputs, labels))
        each = jax.vmap(lambda output, label: jnp.sum(self._loss(output[None], label[None])))(outputs, labels)
        weights = losses.as_vector(weights, "weights")
        return jnp.sum(each * weights) / jnp.maximum(jnp.sum(weights), 1e-30)

    def _report(self, loss: Array, logits: Array) -> Array:
        """One array, for each array that leaves compiled code costs about as much as a small step."""
        finish: Any = {"multiclass": softmax, "binary": sigmoid}.get(self._objective.task, jnp.asarray)
        finish = jnp.exp if self._objective.loss == "poisson" else finish
        return jnp.concat([loss[None], finish(logits).ravel()])


class _Flat:
    """A tree as few arrays, which makes calls cheap: its small leaves lie in one vector for each type."""

    _SMALL = 4096

    def __init__(self, example: Any) -> None:
        self._leaves, self._tree = jax.tree.flatten(example)
        groups: dict[Any, list[int]] = {}
        for i, leaf in enumerate(self._leaves):
            groups.setdefault(leaf.dtype if leaf.size < self._SMALL else i, []).append(i)
        self._groups = list(groups.values())

    def pack(self, tree: Any) -> list[Array]:
        values = jax.tree.leaves(tree)
        return [
            jnp.concat([jnp.ravel(values[i]).astype(self._leaves[i].dtype) for i in group]) for group in self._groups
        ]

    def unpack(self, arrays: list[Array]) -> Any:
        values: list[Any] = [None] * len(self._leaves)
        for array, group in zip(arrays, self._groups, strict=True):
            start = 0
            for i in group:
                values[i] = array[start : (start := start + self._leaves[i].size)].reshape(self._leaves[i].shape)
        return jax.tree.unflatten(self._tree, values)


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def to_model(
    network: Any, dataset: Dataset, params: Params | None = None, *, history: Any = (), loss: Any = None
) -> Model:
    """An ordinary `Model` of a network that was trained on `dataset`, whose columns it takes over.

    A `Sequential` needs its trained `params`; an Equinox module holds its own. `history` has a dict of figures for
    each epoch. `loss` matters if it was "poisson", for the network's output is then the logarithm of its prediction.
    """
    layers = Sequential(network)
    packing, objective = _fitted(layers, dataset, loss)
    if dataset.is_mapped:
        raise BroadloomError(
            "A model cannot hold the function given to map, so it would see other inputs than training did. Compute "
            "those features in the table. If map only adds noise, call bl.to_model with the dataset from before it."
        )
    if params is None and not all(isinstance(layer, Foreign) for layer in layers.layers):
        raise BroadloomError("to_model needs the trained parameters of a Sequential. Give them as `params`.")
    start = layers.init(packing)
    _check_alike(start if params is None else params, start, "parameters")
    trained = jax.tree.map(lambda value: np.array(value, np.float32), start if params is None else params)
    if not all(np.isfinite(value).all() for value in jax.tree.leaves(trained)):
        raise BroadloomError("Training diverged: some parameters are not finite. Lower the learning rate.")
    tables, deep = (trained["0"], trained | {"0": {}}) if layers.columns is not None else ({}, trained)
    made = OwnNetwork.around(layers, packing.width, objective).fed(packing.order, packing.width)
    entries = _entries(history)
    record = Record("own", dataset.rows, "no rows", history=entries, epoch=entries[-1]["epoch"] if entries else 0)
    predictor = Predictor(packing.encoder, objective, [Member(made, {"deep": deep}, tables)])
    return remember(Model(packing.schema, predictor, record), packing.summary.sample)


def _fitted(layers: Sequential, dataset: Dataset, loss: Any) -> tuple[Packing, Objective]:
    if not isinstance(dataset, Dataset) or dataset.target is None:
        raise BroadloomError("The second argument must be the training rows. Give bl.Dataset(data, target=...).")
    packing = dataset.packing_for(layers)
    settings = loss.keywords if isinstance(loss, partial) else {}
    name = Options.parse({"loss": loss.func if isinstance(loss, partial) else loss}).loss
    options = Options(
        loss=loss if callable(name) else name, quantile=settings.get("quantile") if name == "quantile" else None
    )
    return packing, replace(Objective.fit(dataset.target, packing.summary, options), center=0.0, spread=1.0)


def _check_batch(x: Any, labels: Any, weights: Any) -> None:
    shapes = [array.shape for array in jax.tree.leaves(x)]
    others = [array.shape for array in (labels, weights) if array is not None]
    if any(len(shape) != 2 for shape in shapes) or any(shape[:1] != shapes[0][:1] for shape in others):
        raise BroadloomError(
            f"A batch has features of shape {shapes[0]}" + (f" and labels of shape {others[0]}. " if others else ". ")
            + "Give features (rows, inputs) and one label a row, as dataset.pack().batch(32) does."
        )  # fmt: skip
    if labels is not None and labels.dtype.kind not in "biuf":
        raise BroadloomError("These labels are no numbers. Give each class by its position in dataset.classes.")


def _check_alike(given: Any, expected: Params, what: str) -> None:
    found = {name: np.shape(value) for name, value in leaves(given).items()} if isinstance(given, dict) else {}
    wanted = {name: value.shape for name, value in leaves(expected).items()}
    for name in wanted | found:
        if found.get(name) != wanted.get(name):
            raise BroadloomError(
                f"The {what} do not fit the network and its columns: {name!r} has shape {found.get(name)} instead of "
                f"{wanted.get(name)}. Use the network and the packed dataset that they were made with."
            )


def _entries(history: Any) -> tuple[dict[str, Any], ...]:
    """Plain entries from a dict for each epoch, or from a list for each figure."""
    try:
        if isinstance(history, Mapping):
            history = [dict(zip(history, values, strict=True)) for values in zip(*history.values(), strict=True)]
        return tuple(
            {"epoch": number} | {name: _plain(name, float(value)) for name, value in entry.items()}
            for number, entry in enumerate(history, 1)
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise BroadloomError("history takes a dict of numbers for each epoch, such as {'loss': 0.4}.") from error


def _plain(name: str, value: float) -> float | None:
    return None if not math.isfinite(value) else int(value) if name == "epoch" and value.is_integer() else value
