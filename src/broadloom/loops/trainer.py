"""The compiled parts of a loop that the user writes."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from broadloom import losses
from broadloom.arrays import Array, Params, leaves, sigmoid, softmax
from broadloom.errors import BroadloomError
from broadloom.host import forks
from broadloom.loops.conversion import check_alike, objective_for, to_model
from broadloom.loops.dataset import Dataset
from broadloom.loops.packing import Lookups
from broadloom.model import Model
from broadloom.models.custom import CustomNetwork
from broadloom.nn import BatchNorm, Sequential, Training
from broadloom.nn.training import scramble, with_moved
from broadloom.nn.user_modules import UserModule
from broadloom.optimizers.transformations import Rule, update_whole
from broadloom.options import Options
from broadloom.runtime import devices
from broadloom.training.plans import optimizers_for

_USUAL_BATCH = 256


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
        forks.require("jax")
        options = Options.parse({"optimizer": optimizer, "learning_rate": learning_rate, "seed": seed})
        self._layers, self._dataset, self._given_loss = Sequential(network), dataset, loss
        objective = objective_for(dataset, loss)
        inputs = _features(dataset.take(1).arrays()[0]) if dataset.is_mapped else dataset.packing_for(self._layers)
        self._packing = packing = getattr(inputs, "packing", inputs)
        params = self._layers.init(inputs, seed)
        if not leaves(params):
            raise BroadloomError("The network has no weights to train. Give it a layer such as bl.nn.Dense(1).")
        width = inputs.shape[1] if hasattr(inputs, "shape") else packing.width
        self._network, self._objective = CustomNetwork.around(self._layers, width, objective), objective
        self._loss = loss if callable(loss) else getattr(losses, objective.loss)
        chosen = optimizers_for(options, 32, deep=True, wide=False)["deep"]
        self._rule, self._seed = Rule.of(chosen).build(chosen.settings, 1.0), np.uint32(seed % 2**32)

        def start(params: Params) -> Any:
            return params, self._rule.init(params), np.uint32(0)

        self._flat = _Flat(jax.eval_shape(start, params))
        large = _USUAL_BATCH * sum(value.size for value in leaves(params).values()) >= devices.SHARED_PRODUCTS
        self._device = devices.all_cores() if large else devices.one_core()
        self._calls: dict[Any, Any] = {}
        self._moved: dict[str, Array] = {}
        self._batch = self._rows = 0
        """The size of the last step, and how many of its rows were given."""
        self._pads = not any(isinstance(layer, BatchNorm | UserModule) for layer in self._layers.layers)
        """Whether rows cannot affect each other."""
        self._state = devices.compiled_for_caller(lambda p: self._flat.pack(start(p)), self._device, params)(params)

    @property
    def params(self) -> Params:
        """A copy of the present parameters, by layer. Assign to it to go back to earlier ones."""
        return jax.tree.map(np.array, self._flat.unpack(jax.device_get(self._state))[0])

    @params.setter
    def params(self, params: Params) -> None:
        check_alike(params, self.params, "parameters")
        _, *rest = self._flat.unpack(jax.device_get(self._state))
        self._state = jax.device_put(self._flat.pack((params, *rest), np), self._device, may_alias=False)

    def step(self, x: Any, labels: Any, weights: Any = None) -> tuple[float, np.ndarray]:
        """Learn from one batch. Returns its loss and its predictions from before the update, as metrics take them.

        Those are numbers (rows,), probabilities of the positive class (rows,), or probabilities (rows, classes).
        """
        x, labels, weights = _arrays(x, labels, weights)
        rows, size = len(x), self._batch
        if self._pads and 0 < rows < size and rows != self._rows and len(labels) == len(weights) == rows:
            # A lone short batch is filled up with rows of weight 0, which saves a compilation.
            index = np.arange(size) % rows
            x, labels, weights = x.take(index, 0), labels.take(index, 0), weights.take(index, 0)
            weights[rows:] = 0
        self._state, report = self._run(Trainer._step, x, labels, weights)
        self._batch, self._rows = len(x), rows
        loss, predictions = self._read(report)
        return loss, predictions[:rows]

    def evaluate(self, x: Any, labels: Any, weights: Any = None) -> tuple[float, np.ndarray]:
        """Like `step`, but without learning, dropout or regularisation."""
        return self._read(self._run(Trainer._evaluate, *_arrays(x, labels, weights)))

    def gradients(self, x: Any, labels: Any, weights: Any = None) -> tuple[float, Params]:
        """A batch's loss, and its gradients in the shape of `params`. Nothing changes until `apply`."""
        gradients, (loss, _, self._moved) = self._run(Trainer._gradients, *_arrays(x, labels, weights))
        return float(loss), jax.device_get(gradients)

    def apply(self, gradients: Params) -> None:
        """Take one step of the optimizer."""
        given = jax.tree.map(np.asarray, (gradients, self._moved))
        forks.require("jax")
        if (key := (Trainer._apply, len(self._moved))) not in self._calls:
            check_alike(gradients, self.params, "gradients")
            self._calls[key] = devices.compiled_for_caller(self._apply, self._device, self._state, *given, donate=True)
        self._state, self._moved = self._calls[key](self._state, *given), {}

    def predict_proba(self, x: Any) -> np.ndarray:
        """Probabilities (rows, classes) for packed features."""
        if self._objective.task == "regression":
            raise BroadloomError("This network predicts a number, not classes. Call predict.")
        return self._answers(x)

    def predict(self, x: Any) -> np.ndarray:
        """Numbers, or the position in `dataset.classes` of each row's likeliest class."""
        answers = self._answers(x)
        return answers if answers.ndim == 1 else answers.argmax(axis=1)

    def to_model(self, history: Any = ()) -> Model:
        """An ordinary model with the present parameters. `history` has a dict of figures for each epoch."""
        return to_model(self._layers, self._dataset, self.params, history=history, loss=self._given_loss)

    def _answers(self, x: Any) -> np.ndarray:
        return self._objective.answer(np.asarray(self._run(Trainer._logits, _features(x))))

    def _run(self, function: Callable[..., Any], x: Any, *targets: np.ndarray) -> Any:
        """Call a compiled method. `targets` are the labels and the weights, for a method that takes them."""
        forks.require("jax")
        shape = (x.packing, *(array.shape for array in x.arrays.values())) if type(x) is Lookups else x.shape
        key = (function, shape, targets and (targets[0].shape, targets[0].dtype, targets[1].shape))
        if key not in self._calls:
            _check_batch(x, *(targets or [_ones(len(x))] * 2))
            if type(x) is Lookups and x.packing is not self._packing:
                raise BroadloomError(
                    "These rows have vocabularies of their own. Read them with Dataset(data, like=train)."
                )
            batch = jax.eval_shape(lambda *batch: batch, x, *targets)
            donate = function is Trainer._step
            method = partial(function, self)
            self._calls[key] = devices.compiled_for_caller(method, self._device, self._state, *batch, donate=donate)
        return self._calls[key](self._state, x, *targets)

    def _read(self, report: Array) -> tuple[float, np.ndarray]:
        values = np.asarray(report)
        return values.item(0), values[1:].reshape(self._report_shape)

    @cached_property
    def _report_shape(self) -> tuple[int, ...]:
        return (-1, self._objective.outputs) if self._objective.task == "multiclass" else (-1,)

    # The methods below are compiled.

    def _logits(self, state: Any, x: Any) -> Array:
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
        each = jax.vmap(lambda output, label: jnp.sum(self._loss(output[None], label[None])))(outputs, labels)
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

    def pack(self, tree: Any, xp: Any = jnp) -> list[Array]:
        values = jax.tree.leaves(tree)
        return [xp.concat([xp.ravel(values[i]).astype(self._leaves[i].dtype) for i in group]) for group in self._groups]

    def unpack(self, arrays: list[Array]) -> Any:
        values: list[Any] = [None] * len(self._leaves)
        for array, group in zip(arrays, self._groups, strict=True):
            start = 0
            for i in group:
                values[i] = array[start : (start := start + self._leaves[i].size)].reshape(self._leaves[i].shape)
        return jax.tree.unflatten(self._tree, values)


def _features(x: Any) -> Any:
    if isinstance(x, dict):
        raise BroadloomError("These features come by name. Pack them into one array first: dataset.pack(network).")
    return x if type(x) is Lookups else np.array(x, np.float32, copy=None, ndmin=1)


def _arrays(x: Any, labels: Any, weights: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    x = _features(x)
    weights = _ones(len(x)) if weights is None else np.asarray(weights, np.float32).ravel()
    return x, np.array(labels, copy=None, ndmin=1), weights


@lru_cache(maxsize=4)
def _ones(rows: int) -> np.ndarray:
    return np.ones(rows, np.float32)


def _check_batch(x: Any, labels: np.ndarray, weights: np.ndarray) -> None:
    shape = jax.tree.leaves(x)[0].shape
    if len(shape) != 2 or not shape[0] == len(labels) == len(weights):
        raise BroadloomError(
            f"A batch has features of shape {shape}, {len(labels)} labels and {len(weights)} weights. "
            "Give features (rows, inputs) and one label a row, as dataset.pack().batch(32) does."
        )
    if labels.dtype.kind not in "biuf":
        raise BroadloomError("These labels are no numbers. Give each class by its position in dataset.classes.")
