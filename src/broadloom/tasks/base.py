"""`Task`: everything that differs between predicting a number, one of two classes and one of many.

Values pass through a task in this order:

    labels --encode_labels--> encoded labels --loss-- logits --outputs--> outputs --predictions--> predictions

Logits (rows, n_outputs) are what a network computes. Outputs are numbers (rows,) in the target's units, or
probabilities (rows, classes). Predictions are what the user asked for: numbers, or the names of classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from broadloom.arrays import Array
from broadloom.columns import DatasetStats, Encoder, Inputs
from broadloom.columns.target_encoding import TargetTransform
from broadloom.errors import BroadloomError
from broadloom.metrics import Metric
from broadloom.options import Options
from broadloom.tables import LABEL, Target
from broadloom.tasks.conformal import ConformalIntervals
from broadloom.tasks.held_out import HeldOut
from broadloom.tasks.leak_check import LeakCheck
from broadloom.tasks.linear_fit import LinearModel
from broadloom.tasks.loss import Loss, LossArguments
from broadloom.tasks.presentation import Presentation

OutputRange = Literal["any", "positive", "bounded", "probabilities"]
"""The values that the last layer of a user's network can give."""


class OutputSpec(NamedTuple):
    """One result of a deployed model, for each row."""

    name: str
    type: type
    """Of its values: float, int, bool or str."""
    size: int | None = None
    """How many values a row has, if that is a list."""
    choices: tuple[Any, ...] = ()
    """The values that it can take, if those are few."""


class Head(NamedTuple):
    """How the last layer of a user's network becomes logits: `link(last layer) * factor + offset`."""

    link: Literal["none", "logit", "log"] = "none"
    factor: float = 1.0
    offset: float = 0.0
    subtracts_first: bool = False
    """Two values stand for one logit, which is the second less the first."""
    drops_activation: bool = False
    """A final sigmoid or softmax is taken off the network, since the task applies its own."""


class Effect(NamedTuple):
    """What an addition to a logit means to a user."""

    amount: float
    """In the target's units, or added to a logarithm: that of a count, or of the odds of `label`."""
    label: Any = None
    """The class that it speaks for, or None."""


@dataclass(frozen=True)
class Task(ABC):
    """A kind of prediction, fitted to one table's target."""

    target: str
    """The name of the column."""
    loss: Loss
    baseline: tuple[float, ...]
    """The best constant output on the training rows: a number, or the proportion of each class."""

    name: ClassVar[str]
    metric_types: ClassVar[tuple[type[Metric], ...]]
    """The metrics of its histories, evaluations and reports."""
    serving_method: ClassVar[str]
    """Its method in TensorFlow Serving's protocol."""
    presentation_type: ClassVar[type[Presentation]]
    leak_check_type: ClassVar[type[LeakCheck]]
    label_dtype: ClassVar[type]
    """Of the labels that a user's own loop gets."""

    # Fitting.

    @classmethod
    @abstractmethod
    def fit(cls, target: Target, stats: DatasetStats, options: Options) -> Self:
        """Choose the loss, and learn the encoding of the labels and the baseline from the training rows."""

    @classmethod
    def strata(cls, rows: pl.DataFrame) -> pl.Series:
        """A number for each typed row. Rows with neighbouring numbers are spread evenly over the folds."""
        return rows[LABEL]

    @abstractmethod
    def with_baseline_of(self, labels: np.ndarray, weights: np.ndarray) -> Self:
        """This task with the best constant output for other rows."""

    def check_warm_start(self, options: Options) -> None:
        """Refuse options with which a model of this task cannot be trained further."""
        if self.loss.is_user_function and options.loss is None:
            raise BroadloomError("That model was trained with a loss function of your own. Give it again as `loss`.")

    def continuing(self, earlier: Self) -> Self:
        """This task for networks that were trained for an earlier one, whose logits must keep their meaning."""
        return self

    def unscaled(self) -> Self:
        """This task for a network that learns the labels as they are."""
        return self

    # Labels.

    @property
    def label_columns(self) -> tuple[str, ...]:
        """Of typed rows. With several, a row may lack some of them, and the loss gets a mask."""
        return (LABEL,)

    def encode_labels(self, labels: np.ndarray) -> np.ndarray:
        """What networks learn, from the labels of typed rows. Any shape."""
        return labels

    def decode_labels(self, encoded: Array) -> Array:
        """The inverse of `encode_labels`."""
        return encoded

    @abstractmethod
    def target_transform(self, max_signals: int) -> TargetTransform:
        """Turns encoded labels into at most so many centred numbers, which can be averaged and correlated."""

    def transform_for_target_encoding(self, stats: DatasetStats, max_signals: int) -> TargetTransform:
        """A `target_transform` whose means by category make good inputs for these training rows."""
        return self.target_transform(max_signals)

    def effects_multiply(self, stats: DatasetStats) -> bool:
        """Whether a network should multiply the effects of columns, although the link adds them."""
        return False

    def logit_bounds(self, stats: DatasetStats) -> np.ndarray | None:
        """The least and the greatest logit that the training labels call for, or None if any may be right."""
        return None

    @property
    def label_bin_edges(self) -> tuple[float, ...] | None:
        """The edges between the bins of a histogram of typed rows' labels, or None to take their quantiles."""
        return None

    # Logits and outputs.

    def offsets(self, inputs: Inputs) -> Array | None:
        """A known part (rows, 1) of the rows' logits, such as the logarithm of an exposure. None if there is none.

        It is added to what networks compute, in training and in prediction alike.
        """
        return None

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """How many logits a row has."""

    @property
    @abstractmethod
    def output_shape(self) -> tuple[int, ...]:
        """Of one row's outputs."""

    @property
    @abstractmethod
    def baseline_logits(self) -> np.ndarray:
        """float32 (n_outputs,): where a network's last bias starts."""

    @abstractmethod
    def outputs(self, logits: Array) -> Array:
        """The inverse link: float64 outputs (..., *output_shape) from logits (..., n_outputs), of any array library."""

    @abstractmethod
    def logits(self, outputs: np.ndarray) -> np.ndarray:
        """The link: logits (rows, n_outputs) that give these outputs."""

    @abstractmethod
    def metric_inputs(self, logits: Array) -> Array:
        """Outputs (rows, n_outputs) in the logits' precision and in the shortest form that metrics take."""

    @abstractmethod
    def head(self, width: int, output_range: OutputRange, activation: str | None, layer: str) -> Head:
        """How a user's network gives this task's logits. One that cannot is refused.

        Args:
            width: How many values its last layer gives for each row.
            output_range: Which values those can be.
            activation: The name of its final activation, or None if that is hidden in the user's code.
            layer: What to call its last layer in a message.
        """

    @abstractmethod
    def fit_linear(self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> LinearModel:
        """A linear model in closed form, for standardised inputs (rows, inputs) and encoded labels (rows,)."""

    # The loss and the metrics.

    @property
    @abstractmethod
    def loss_arguments(self) -> LossArguments: ...

    def loss_in_label_units(self, mean_loss: float) -> float:
        """A mean loss of encoded labels, as users see it."""
        return mean_loss

    @property
    def main_metric(self) -> str:
        """The name of the metric that is closest to the loss."""
        return self.loss.main_metric

    def metrics(self) -> dict[str, Metric]:
        """The metrics by name, each without any rows."""
        return {metric.name: metric() for metric in self.metric_types}

    def update_metrics(
        self,
        metrics: Mapping[str, Metric],
        outputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None,
        threshold: float | None = None,
    ) -> None:
        """Add rows to the result of `metrics()`."""
        for metric in metrics.values():
            metric.update(outputs, labels, weights)

    def count_as_wrong(self, metrics: Mapping[str, Metric], weights: np.ndarray) -> None:
        """Add rows with these weights whose label no output can stand for, such as a class that training lacked."""
        raise NotImplementedError(f"Every label of a {self.name} task can be predicted.")

    @abstractmethod
    def row_errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's term in the main metric, which is their mean or, for RMSE, the root of that."""

    def baseline_outputs(self, rows: int) -> np.ndarray:
        """The baseline as the outputs of so many rows."""
        return np.broadcast_to(np.array(self.baseline), (rows, *self.output_shape))

    @property
    @abstractmethod
    def baseline_name(self) -> str:
        """What the baseline predicts, in words."""

    # Calibration.

    def fit_temperature(self, mean_loss_at: Callable[[float], float], rows: int) -> float:
        """The temperature for `calibrated`, from the mean loss of validation rows whose logits are divided by one."""
        return 1.0

    def prior_weight(self, rows: int) -> float:
        """The weight for `calibrated` after training on so many distinct rows."""
        return 0.0

    def calibrated(self, outputs: Array, temperature: float, prior_weight: float = 0.0) -> Array:
        """Outputs at a temperature, and mixed with the baseline, which gets the weight `prior_weight`."""
        return outputs

    def fit_intervals(self, held_out: HeldOut, encoder: Encoder, stats: DatasetStats) -> ConformalIntervals | None:
        """Prediction intervals from validation rows, or None if the task has none. `stats` are of the training rows."""
        return None

    # Explanations. They take each row's outputs as a vector, which for a number has one element.

    @property
    @abstractmethod
    def output_names(self) -> tuple[Any, ...]:
        """What each element of that vector is about: a class, or else the target."""

    @abstractmethod
    def explained_output(self, target: Target, label: Any = None) -> int | None:
        """The position of the output to explain, or None for that of each row's own decision.

        Args:
            target: The schema's, which knows how the table spells the classes.
            label: The class that the user asked about, if any.
        """

    def explained_classes(self, positions: np.ndarray) -> list[Any] | None:
        """The classes whose probabilities are at these positions of the outputs, or None if outputs are not those."""
        return None

    @abstractmethod
    def sort_keys(self, outputs: np.ndarray) -> np.ndarray:
        """A number for each row's outputs, which puts rows with similar outputs near each other."""

    @abstractmethod
    def output_distances(self, outputs: np.ndarray, others: np.ndarray) -> np.ndarray:
        """How far apart two outputs (..., *output_shape) are: in the target's units, or as a probability."""

    @abstractmethod
    def effect_of_weight(self, weight: float, logit: int) -> Effect:
        """What it means that a weight is added to the logit at this position."""

    # What users get.

    @property
    def presentation(self) -> Presentation:
        """How reports and figures speak of this task."""
        return self.presentation_type(self)

    @classmethod
    def check_threshold(cls, target: str) -> None:
        """Refuse a decision threshold, unless the task takes one."""
        raise BroadloomError(f"`threshold` needs a binary target, and {target!r} is not one. Drop it.")

    def check_probabilities(self) -> None:
        """Refuse a request for probabilities, unless those are the outputs."""
        raise BroadloomError(f"This model predicts the number {self.target!r}, not classes. Call predict.")

    def check_intervals(self) -> None:
        """Refuse a request for prediction intervals, unless the task has them."""
        raise BroadloomError(
            f"Intervals need a number to predict, and {self.target!r} holds classes. Use the probabilities."
        )

    @property
    def positive_class(self) -> Any:
        """The class that a threshold decides for, or None."""
        return None

    def threshold_in_use(self, threshold: float | None) -> float | None:
        """The threshold that decides if this one is asked for, or None if none does."""
        return None

    @abstractmethod
    def decisions(self, outputs: Array, threshold: float | None = None) -> Array:
        """(rows,) in the form of typed rows' labels: numbers, or class indices. For any array library."""

    @abstractmethod
    def predictions(self, outputs: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """(rows,): numbers, or the names of classes."""

    @abstractmethod
    def output_columns(self, outputs: np.ndarray, threshold: float | None = None) -> list[pl.Series]:
        """The columns that `broadloom predict` writes, `prediction` first."""

    @property
    @abstractmethod
    def output_specs(self) -> tuple[OutputSpec, ...]:
        """The results of a deployed model. The last one is the outputs."""

    @abstractmethod
    def named_outputs(
        self, outputs: Array, threshold: float | None = None, name_classes: Callable[[Array], Array] | None = None
    ) -> dict[str, Array]:
        """The arrays that `output_specs` describes. Outside NumPy, `name_classes` turns class indices into names."""

    @abstractmethod
    def served_results(self, outputs: list[Any]) -> list[Any]:
        """Each row's outputs, given as lists, in the form of the reply to `serving_method`."""

    @abstractmethod
    def rounding_scale(self, outputs: np.ndarray) -> np.ndarray | float:
        """What the float32 rounding errors of these outputs are proportional to."""


def wrong_width(layer: str, width: int, target: str, needed: int) -> BroadloomError:
    """The error of `Task.head` for a last layer of the wrong width. `target` says what the task predicts."""
    return BroadloomError(
        f"The last layer, {layer}, gives {width} outputs a row, but the target has {target}, which takes {needed}. "
        f"End the network with {needed}, as bl.nn.Dense({needed}) does."
    )
