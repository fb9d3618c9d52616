"""What a model optimises, and how its logits become predictions in the user's units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from broadloom import losses
from broadloom.arrays import Array, namespace, sigmoid, softmax
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.numbers import without_wild
from broadloom.errors import BroadloomError, suggest
from broadloom.metrics import NAMED, Metric, QuantileLoss
from broadloom.options import Options
from broadloom.storage import stored
from broadloom.tables import LABEL, Target

REGRESSION_LOSSES = {"mse": 2, "mae": 1, "huber": 2, "quantile": 1, "poisson": 1}
"""Each with the power of the target's unit that it is measured in."""
_LARGEST = 1e37
CLASSIFICATION_LOSSES = {"binary": "binary_cross_entropy", "multiclass": "softmax_cross_entropy"}


class LossSettings(NamedTuple):
    """The numbers that a loss depends on. Compiled code takes them as arguments."""

    center: Array
    spread: Array
    parameter: Array
    class_weights: Array


@stored("Objective")
@dataclass(frozen=True)
class Objective:
    """Networks learn (target - center) / spread, and for Poisson regression log(target / spread)."""

    task: str
    loss: str
    center: float = 0.0
    spread: float = 1.0
    parameter: float = 0.0
    """Huber's delta in the user's units, or the quantile."""
    class_weights: tuple[float, ...] = ()
    baseline: tuple[float, ...] = ()
    """The best constant answer on the training rows: a value, or the share of each class."""

    @classmethod
    def fit(cls, target: Target, stats: DatasetStats, options: Options) -> "Objective":
        labels, weights = stats.labels, stats.weights
        if not weights.sum() > 0:
            raise BroadloomError(f"Every row has weight 0 in {stats.schema.weight!r}. Give some rows weight.")
        name = _loss_name(target, options.loss)
        if name == "custom":
            losses.check_own(options.loss, len(target.classes), labels)
        for option, needed in (("huber_delta", "huber"), ("quantile", "quantile")):
            if getattr(options, option) is not None and name != needed:
                raise BroadloomError(f"{option} only applies with loss {needed!r}. Choose that loss, or drop it.")
        if target.task != "regression":
            shares = _class_shares(labels, weights, len(target.classes))
            by_class = _class_weights(target, options.class_weights, shares)
            return cls(target.task, name, class_weights=by_class, baseline=tuple(shares.tolist()))
        if options.class_weights is not None:
            raise BroadloomError(f"class_weights needs classes, but {target.name!r} is a number to predict.")
        if (farthest := max(map(abs, stats.ranges[LABEL]))) > _LARGEST:
            raise BroadloomError(f"{target.name!r} reaches {farthest:.3g}, past the limit of {_LARGEST:g}. Rescale it.")
        mean = float(np.average(labels, weights=weights))
        if name == "poisson":
            if stats.ranges[LABEL][0] < 0 or not mean > 0:
                raise BroadloomError(f"Poisson regression needs counts, but {target.name!r} is negative or always 0.")
            return cls(target.task, name, 0.0, mean, baseline=(mean,))
        if name in ("mse", "custom"):
            spread = math.sqrt(np.average((labels - mean) ** 2, weights=weights))
            return cls(target.task, name, mean, spread or 1.0, baseline=(mean,))
        spread = float(without_wild(np.sort(labels[weights > 0])).std()) or 1.0
        share = options.quantile or 0.5
        center = _quantile(labels, weights, share)
        parameter = options.huber_delta or (spread if name == "huber" else share)
        return cls(target.task, name, center, spread, parameter, baseline=(center,))

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
        """The `baseline` for other rows."""
        if self.task != "regression":
            return tuple(_class_shares(labels, weights, len(self.baseline)).tolist())
        if self.loss in ("mse", "custom", "poisson"):
            return (float(np.average(labels, weights=weights)),)
        return (_quantile(labels, weights, self.parameter if self.loss == "quantile" else 0.5),)

    @property
    def outputs(self) -> int:
        return len(self.baseline) if self.task == "multiclass" else 1

    @property
    def main_metric(self) -> str:
        """The metric that is closest to the loss."""
        by_loss = {"mae": "mae", "huber": "mae", "quantile": "quantile_loss"}
        return by_loss.get(self.loss, "rmse") if self.task == "regression" else "log_loss"

    def metrics(self) -> dict[str, Metric]:
        """The metrics that apply, each without any rows."""
        found = {name: kind() for name, kind in NAMED.items() if self.task in kind.tasks}
        return found | ({"quantile_loss": QuantileLoss(self.parameter)} if self.loss == "quantile" else {})

    @property
    def prior(self) -> np.ndarray:
        """The logits of the baseline."""
        if self.task == "regression":
            return np.zeros(1, np.float32)
        return _class_logits(np.array(self.baseline, np.float32), self.task)

    @property
    def settings(self) -> LossSettings:
        parameter = self.parameter / self.spread if self.loss == "huber" else self.parameter
        class_weights = np.array(self.class_weights, np.float32) if self.class_weights else None
        return LossSettings(np.float32(self.center), np.float32(self.spread), np.float32(parameter), class_weights)

    def scale(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.center) / self.spread

    def unscale(self, labels: Array) -> Array:
        return labels * self.spread + self.center

    def in_user_units(self, loss: float) -> float:
        if self.loss == "poisson":  # the mean scaled count is 1
            return self.spread * (loss - math.log(self.spread))
        return loss * self.spread ** REGRESSION_LOSSES.get(self.loss, 1)

    def answer(self, logits: Array) -> Array:
        """float64 predictions (rows,), or probabilities (rows, classes), from logits (rows, outputs)."""
        xp = namespace(logits)
        logits = xp.astype(logits, xp.float64)
        if self.task == "multiclass":
            return softmax(logits)
        if self.task == "binary":
            return sigmoid(xp.concat([-logits, logits], axis=-1))
        value = logits[..., 0]
        return self.unscale(xp.exp(xp.minimum(value, 80.0)) if self.loss == "poisson" else value)


def row_losses(
    loss: str | Callable[..., Array], settings: LossSettings, logits: Array, labels: Array, transposed: bool = False
) -> Array:
    """The loss of each row, (rows,), for scaled labels. A user's function sees the user's units.

    If the logits were made `transposed`, reading them that way halves the time of a step with many classes.
    """
    xp, factor = namespace(logits), 1.0
    if settings.class_weights is not None:
        # Weights move the best logits by their logarithm. Adding that here leaves the network's own at the true rate.
        weights = xp.asarray(settings.class_weights)
        logits = logits + _class_logits(weights, "binary" if logits.shape[1] == 1 else "multiclass")
        factor = xp.take(weights, xp.astype(labels, xp.int32))
    if transposed and loss == CLASSIFICATION_LOSSES["multiclass"]:
        return factor * losses.cross_entropy_along(0, logits.T, labels)
    if isinstance(loss, str):
        parameter = {"huber": "delta", "quantile": "quantile"}.get(loss)
        extra = {parameter: settings.parameter} if parameter else {}
        return factor * getattr(losses, loss)(logits, labels, reduce=False, **extra)
    import jax

    def one(output: Array, label: Array) -> Array:
        return jax.numpy.sum(loss(output[None], label[None]))

    if logits.shape[1] > 1:
        return factor * jax.vmap(one)(logits, xp.astype(labels, xp.int32))
    outputs, labels = (values * settings.spread + settings.center for values in (logits[:, 0], labels))
    return factor * jax.vmap(one)(outputs, labels) / settings.spread


def _class_shares(labels: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """A class that these rows lack counts as half a row, so that it is not ruled out."""
    counts = np.maximum(np.bincount(labels.astype(int), weights / weights.mean(), classes), 0.5)
    return counts / counts.sum()


def _quantile(labels: np.ndarray, weights: np.ndarray, share: float) -> float:
    return float(np.quantile(labels, share, weights=weights, method="inverted_cdf"))


def _class_logits(amounts: Array, task: str) -> Array:
    xp = namespace(amounts)
    logs = xp.log(amounts)
    return logs[1:] - logs[:1] if task == "binary" else logs - xp.mean(logs)


def _loss_name(target: Target, loss: Any) -> str:
    if callable(loss):
        return "custom"
    allowed = list(REGRESSION_LOSSES) if target.task == "regression" else [CLASSIFICATION_LOSSES[target.task]]
    if loss is None or (loss == "cross_entropy" and target.task != "regression"):
        return allowed[0]
    if loss not in allowed:
        raise BroadloomError(
            f"Loss {loss!r} does not fit the {target.task} target {target.name!r}. {suggest(loss, allowed)}"
        )
    return str(loss)


def _class_weights(target: Target, given: Any, shares: np.ndarray) -> tuple[float, ...]:
    """A weight for each class, scaled so that the mean row has weight 1."""
    if given is None:
        return ()
    weights = 1 / shares if given == "balanced" else np.ones(len(shares))
    names = {str(name).lower(): i for labels in (target.labels, target.classes) for i, name in enumerate(labels)}
    for name, weight in ({} if given == "balanced" else given).items():
        if str(name).lower() not in names:
            raise BroadloomError(
                f"class_weights names {name!r}, which is no class. {suggest(name, map(str, target.classes))}"
            )
        weights[names[str(name).lower()]] = weight
    return tuple((weights / (weights @ shares)).tolist())
