"""The compiled parts of a loop that the user writes. Its losses and optimizers are those of `train`."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from broadloom import losses
from broadloom.architectures.custom import CustomNetwork
from broadloom.arrays import Array, Params, leaves
from broadloom.errors import BroadloomError
from broadloom.host import forks
from broadloom.loops.conversion import check_same_shapes, loss_options, task_for, to_model
from broadloom.loops.dataset import Dataset
from broadloom.loops.packing import PackedRows
from broadloom.model import Model
from broadloom.nn import BatchNorm, Sequential, Training
from broadloom.nn.training import step_seed, with_moved
from broadloom.nn.user_modules import UserModule
from broadloom.optimizers.defaults import choose_optimizers
from broadloom.optimizers.flat_tree import FlatTree
from broadloom.optimizers.update_rule import UpdateRule, apply_gradients
from broadloom.options import Options
from broadloom.runtime import devices
from broadloom.tasks import Labels

_USUAL_BATCH = 256
"""For choosing the device, before any batch is known."""
_LARGE_ARRAY = 4096
"""Each array that enters or leaves compiled code costs about as much as a small step, so smaller ones share a vector.
Larger ones would lose more by being copied into it."""


class _State(NamedTuple):
    params: Params
    optimizer_state: Any
    steps: Array


class _Batch(NamedTuple):
    x: Any
    labels: np.ndarray
    weights: np.ndarray


class Trainer:
    """A network's parameters and its optimizer's state, with compiled functions that work on one batch.

    Labels are not scaled. In the methods, `x` is what the packed dataset gives: an array (rows, inputs), or with
    embeddings an object that holds their ids. `labels` (rows,) are numbers, or positions in `dataset.classes`, and
    `weights` (rows,) are optional.

    Args:
        network: A `Sequential`, or an Equinox module.
        dataset: The training rows, packed for that network.
        loss: A name or a function of (outputs, labels), as for `train`. By default, that of the target's task.
        optimizer: A name, an `Optimizer` or an Optax optimizer, as for `train`.
        learning_rate: By default, as for `train`. It stays constant.
        seed: For the first parameters, and for dropout.

    Example:
        >>> rows = {"x": np.linspace(-1, 1, 64), "y": np.linspace(-2, 2, 64)}
        >>> network = bl.nn.Sequential(bl.nn.Dense(1))
        >>> dataset = bl.Dataset(rows, "y").pack(network)
        >>> trainer = bl.Trainer(network, dataset, optimizer="sgd", learning_rate=0.1)
        >>> for epoch in range(20):
        ...     for x, y in dataset.batch(32):
        ...         loss, predictions = trainer.step(x, y)
        >>> loss < 0.01, predictions.shape
        (True, (32,))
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
        self._options = Options.parse({"optimizer": optimizer, "learning_rate": learning_rate, "seed": seed})
        self._layers = Sequential(network)
        self._dataset = dataset
        self._given_loss = loss
        self._task = task_for(dataset, loss)
        self._loss = self._task.loss.for_training(loss_options(loss).loss)
        self._seed = np.uint32(seed % 2**32)

        inputs = _features(dataset.take(1).arrays()[0]) if dataset.is_mapped else dataset.packing_for(self._layers)
        self._packing = getattr(inputs, "packing", inputs)
        params = self._layers.init(inputs, seed)
        if not leaves(params):
            raise BroadloomError("The network has no weights to train. Give it a layer such as bl.nn.Dense(1).")
        width = inputs.shape[1] if hasattr(inputs, "shape") else self._packing.width
        self._network = CustomNetwork.for_task(self._layers, width, self._task)
        self._rows_are_independent = not any(isinstance(layer, BatchNorm | UserModule) for layer in self._layers.layers)

        n_weights = sum(array.size for array in leaves(params).values())
        self._device = (
            devices.all_cores() if _USUAL_BATCH * n_weights >= devices.ALL_CORES_MULTIPLICATIONS else devices.one_core()
        )
        self._compiled: dict[Any, Any] = {}
        self._first_batch_size = 0
        self._last_batch_size = 0
        """With any padding."""
        self._last_given_rows = 0
        self._moved: dict[str, Array] = {}
        """From `gradients`, for `apply`."""

        transformation = self._transformation(_USUAL_BATCH)  # its first state does not depend on the batch

        def first_state(params: Params) -> _State:
            return _State(params, transformation.init(params), np.uint32(0))

        self._flat = FlatTree.like(jax.eval_shape(first_state, params), apart_from=_LARGE_ARRAY)
        start = devices.compiled_for_caller(
            lambda params: self._flat.flatten(first_state(params)), self._device, params
        )
        self._state = start(params)

    @property
    def params(self) -> Params:
        """A copy of the present parameters, by layer. Assign to it to go back to earlier ones."""
        return jax.tree.map(np.array, self._flat.unflatten(jax.device_get(self._state)).params)

    @params.setter
    def params(self, params: Params) -> None:
        check_same_shapes(params, self.params, "parameters")
        state = self._flat.unflatten(jax.device_get(self._state))._replace(params=params)
        self._state = jax.device_put(self._flat.flatten(state, np), self._device, may_alias=False)

    def step(self, x: Any, labels: Any, weights: Any = None) -> tuple[float, np.ndarray]:
        """Learn from one batch.

        Returns:
            Its mean loss, and its predictions from before the update as metrics take them: numbers (rows,),
            probabilities of the positive class (rows,), or probabilities (rows, classes).
        """
        batch = _as_batch(x, labels, weights)
        rows = len(batch.x)
        self._first_batch_size = self._first_batch_size or rows
        is_lone_short_batch = 0 < rows < self._last_batch_size and rows != self._last_given_rows
        if is_lone_short_batch and self._rows_are_independent and len(batch.labels) == len(batch.weights) == rows:
            batch = _padded(batch, self._last_batch_size)  # which saves a compilation
        self._state, scores = self._call(Trainer._step, *batch)
        self._last_batch_size = len(batch.x)
        self._last_given_rows = rows
        loss, predictions = self._unpack_scores(scores)
        return loss, predictions[:rows]

    def evaluate(self, x: Any, labels: Any, weights: Any = None) -> tuple[float, np.ndarray]:
        """Like `step`, but without learning, dropout or regularisation."""
        return self._unpack_scores(self._call(Trainer._evaluate, *_as_batch(x, labels, weights)))

    def gradients(self, x: Any, labels: Any, weights: Any = None) -> tuple[float, Params]:
        """A batch's mean loss, and its gradients in the shape of `params`. Nothing changes until `apply`."""
        batch = _as_batch(x, labels, weights)
        self._first_batch_size = self._first_batch_size or len(batch.x)
        gradients, (loss, _, self._moved) = self._call(Trainer._gradients, *batch)
        return float(loss), jax.device_get(gradients)

    def apply(self, gradients: Params) -> None:
        """Take one step of the optimizer, with gradients in the shape of `params`."""
        forks.require("jax")
        arguments = jax.tree.map(np.asarray, (gradients, self._moved))
        key = (Trainer._apply, len(self._moved))
        if key not in self._compiled:
            check_same_shapes(gradients, self.params, "gradients")
            self._compiled[key] = devices.compiled_for_caller(
                self._apply, self._device, self._state, *arguments, donate=True
            )
        self._state = self._compiled[key](self._state, *arguments)
        self._moved = {}

    def predict_proba(self, x: Any) -> np.ndarray:
        """Probabilities (rows, classes)."""
        self._task.check_probabilities()
        return self._outputs(x)

    def predict(self, x: Any) -> np.ndarray:
        """(rows,): numbers, or the position in `dataset.classes` of each row's likeliest class."""
        return self._task.decisions(self._outputs(x))

    def to_model(self, history: Any = ()) -> Model:
        """An ordinary model with the present parameters. `history` has a dict of figures for each epoch."""
        return to_model(self._layers, self._dataset, self.params, history=history, loss=self._given_loss)

    def _transformation(self, batch_size: int) -> optax.GradientTransformation:
        optimizer = choose_optimizers(self._options, batch_size, has_deep=True, has_wide=False)["deep"]
        return UpdateRule.of(optimizer).build(optimizer.settings)

    def _outputs(self, x: Any) -> np.ndarray:
        return self._task.outputs(np.asarray(self._call(Trainer._logits, _features(x))))

    def _call(self, method: Callable[..., Any], x: Any, *targets: np.ndarray) -> Any:
        """Call a method that is compiled once for each shape. `targets` are any labels and weights that it takes."""
        forks.require("jax")
        x_shape = (x.packing, *(array.shape for array in x.arrays.values())) if type(x) is PackedRows else x.shape
        key = (method, x_shape, targets and (targets[0].shape, targets[0].dtype, targets[1].shape))
        if key not in self._compiled:
            self._check_batch(x, *(targets or [_ones(len(x))] * 2))
            shapes = jax.eval_shape(lambda *batch: batch, x, *targets)
            self._compiled[key] = devices.compiled_for_caller(
                partial(method, self), self._device, self._state, *shapes, donate=method is Trainer._step
            )
        return self._compiled[key](self._state, x, *targets)

    def _check_batch(self, x: Any, labels: np.ndarray, weights: np.ndarray) -> None:
        shape = jax.tree.leaves(x)[0].shape
        if len(shape) != 2 or not shape[0] == len(labels) == len(weights):
            raise BroadloomError(
                f"A batch has features of shape {shape}, {len(labels)} labels and {len(weights)} weights. "
                "Give features (rows, inputs) and one label a row, as dataset.pack().batch(32) does."
            )
        if labels.dtype.kind not in "biuf":
            raise BroadloomError("These labels are no numbers. Give each class by its position in dataset.classes.")
        if type(x) is PackedRows and x.packing is not self._packing:
            raise BroadloomError("These rows have vocabularies of their own. Read them with Dataset(data, like=train).")

    def _unpack_scores(self, scores: Array) -> tuple[float, np.ndarray]:
        values, n_outputs = np.asarray(scores), self._task.n_outputs
        return values.item(0), values[1:] if n_outputs == 1 else values[1:].reshape(-1, n_outputs)

    # The methods below are compiled. Their `state` is flat.

    def _logits(self, state: list[Array], x: Any) -> Array:
        return self._network.logits(self._network.layers(self._flat.unflatten(state).params, x))

    def _evaluate(self, state: list[Array], x: Any, labels: Array, weights: Array) -> Array:
        logits = self._logits(state, x)
        return self._pack_scores(self._mean_loss(logits, labels, weights), logits)

    def _gradients(self, state: list[Array], x: Any, labels: Array, weights: Array) -> Any:
        params, _, steps = self._flat.unflatten(state)

        def objective(params: Params) -> Any:
            training = Training(step_seed(self._seed, steps))
            logits = self._network.logits(self._network.layers(params, x, training))
            loss = self._mean_loss(logits, labels, weights) + self._layers.penalty(params)
            return loss, (loss, logits, training.moved)

        return jax.grad(objective, has_aux=True)(params)

    def _apply(self, state: list[Array], gradients: Params, moved: dict[str, Array]) -> list[Array]:
        params, optimizer_state, steps = self._flat.unflatten(state)
        transformation = self._transformation(self._first_batch_size or _USUAL_BATCH)
        params, optimizer_state = apply_gradients(transformation, params, optimizer_state, gradients)
        return self._flat.flatten(_State(with_moved(params, moved), optimizer_state, steps + 1))

    def _step(self, state: list[Array], x: Any, labels: Array, weights: Array) -> Any:
        gradients, (loss, logits, moved) = self._gradients(state, x, labels, weights)
        return self._apply(state, gradients, moved), self._pack_scores(loss, logits)

    def _mean_loss(self, logits: Array, labels: Array, weights: Array) -> Array:
        values = losses.as_vector(labels, "labels").astype(jnp.float32)[:, None]
        total = self._loss.total(logits, Labels(values, weights), self._task.loss_arguments)
        return total / jnp.maximum(jnp.sum(weights), 1e-30)

    def _pack_scores(self, loss: Array, logits: Array) -> Array:
        """The loss and then the predictions, as one array, which is cheaper to return than two."""
        return jnp.concat([loss[None], self._task.metric_inputs(logits).ravel()])


def _features(x: Any) -> Any:
    if isinstance(x, dict):
        raise BroadloomError("These features come by name. Pack them into one array first: dataset.pack(network).")
    return x if type(x) is PackedRows else np.array(x, np.float32, copy=None, ndmin=1)


def _as_batch(x: Any, labels: Any, weights: Any) -> _Batch:
    x = _features(x)
    weights = _ones(len(x)) if weights is None else np.asarray(weights, np.float32).ravel()
    return _Batch(x, np.array(labels, copy=None, ndmin=1), weights)


def _padded(batch: _Batch, size: int) -> _Batch:
    """The batch filled up with its own rows again, at weight 0."""
    rows = len(batch.x)
    positions = np.arange(size) % rows
    padded = _Batch(*(array.take(positions, 0) for array in batch))
    padded.weights[rows:] = 0
    return padded


@lru_cache(maxsize=4)
def _ones(rows: int) -> np.ndarray:
    return np.ones(rows, np.float32)
