"""The linear, deep, and wide-and-deep models (Cheng et al., arXiv 1606.07792)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from broadloom.architectures import default_columns
from broadloom.architectures.base import Architecture, Design, FirstLayer, Network
from broadloom.architectures.summary import LayerSummary, describe_sequential
from broadloom.arrays import Array, Params
from broadloom.columns import Blocks, Column, DatasetStats, flatten
from broadloom.errors import BroadloomError
from broadloom.initializers import Initializer
from broadloom.nn import BatchNorm, Dense, Dropout, Layer, Sequential, Training
from broadloom.nn.sequential import KernelSplit
from broadloom.storage import stored
from broadloom.tasks import Task


@stored("WideDeepNetwork")
@dataclass(frozen=True)
class WideDeepNetwork(Network):
    """logits = deep(blocks.deep()) + blocks.wide_numbers @ kernel + blocks.wide, with whichever of those there are.

    Its parameters are those of the layers under "deep", and `kernel` (wide numbers, outputs) under "wide". Without
    layers, whose last one has a bias, "wide" also holds `bias` (outputs,).
    """

    deep: Sequential | None = None

    def init(self, sample: Blocks, task: Task, rng: np.random.Generator) -> Params:
        params: Params = {}
        if self.deep:
            params["deep"], _ = self.deep.build(sample.deep().shape[1], rng)
            last_layer = str(len(self.deep.layers) - 1)
            params["deep"][last_layer]["bias"] = task.baseline_logits
        else:
            params["wide"] = {"bias": task.baseline_logits}
        if sample.wide_numbers is not None:
            shape = (sample.wide_numbers.shape[1], task.n_outputs)
            params.setdefault("wide", {})["kernel"] = np.zeros(shape, np.float32)
        return params

    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        if self.deep:
            logits = self.deep(params["deep"], blocks.deep(), training.within("deep") if training else None)
        else:
            logits = params["wide"]["bias"]
        if blocks.wide_numbers is not None:
            logits = logits + blocks.wide_numbers @ params["wide"]["kernel"]
        if blocks.wide is not None:
            logits = logits + blocks.wide
        return logits

    def describe_layers(self, params: Params, n_inputs: int, n_outputs: int) -> list[LayerSummary]:
        return describe_sequential(self.deep, params) if self.deep else []

    def first_layer(self, params: Params) -> FirstLayer | None:
        """The first deep kernel and the wide kernel as one block-diagonal matrix. An absent one has size 0."""
        no_kernel = np.zeros((0, 0), np.float32)
        deep = self.deep.split_at_first_kernel(params["deep"]) if self.deep else None
        if deep is None:
            deep = KernelSplit(no_kernel, lambda _: params["wide"]["bias"])
        wide_kernel = params.get("wide", {}).get("kernel", no_kernel)
        kernel = _block_diagonal(deep.kernel, wide_kernel)  # (deep inputs + wide numbers, units + outputs)
        units = deep.kernel.shape[1]

        def terms(blocks: Blocks) -> Array:
            return blocks.deep_and_wide_numbers() if len(kernel) else blocks.wide[:, :0]  # else (rows, 0)

        def rest(product: np.ndarray) -> np.ndarray:
            logits = deep.rest(product[:, :units])
            return logits + (product[:, units:] if len(wide_kernel) else 0)

        return FirstLayer(terms, np.arange(len(kernel)), kernel, rest)


def _block_diagonal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    rows, columns = first.shape
    matrix = np.zeros(np.add(first.shape, second.shape), np.float32)
    matrix[:rows, :columns] = first
    matrix[rows:, columns:] = second
    return matrix


@stored("PlusWide")
@dataclass(frozen=True)
class WithWidePart(Network):
    """Another network's logits plus `blocks.wide`. A warm start uses it for new values that have no input."""

    inner: Network

    @property
    def frozen(self) -> tuple[str, ...]:
        return self.inner.frozen

    def init(self, sample: Blocks, task: Task, rng: np.random.Generator) -> Params:
        return self.inner.init(sample, task, rng)

    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        return self.inner(params, blocks.without_wide(), training) + blocks.wide

    def penalty(self, params: Params) -> Array:
        return self.inner.penalty(params)

    def widened(self, params: Params, bounds: np.ndarray) -> Params:
        return self.inner.widened(params, bounds)

    @property
    def ends_in_exponential(self) -> bool:
        return self.inner.ends_in_exponential

    def input_width(self, n_encoded: int) -> int:
        return self.inner.input_width(n_encoded)

    def describe_layers(self, params: Params, n_inputs: int, n_outputs: int) -> list[LayerSummary]:
        return self.inner.describe_layers(params, n_inputs, n_outputs)

    def first_layer(self, params: Params) -> FirstLayer | None:
        return self.inner.first_layer(params)


def with_wide(network: Network) -> Network:
    """A network that adds `blocks.wide` to its logits: this one, if it already does."""
    return network if isinstance(network, WideDeepNetwork | WithWidePart) else WithWidePart(network)


def _as_columns(given: Any) -> tuple[Column, ...] | None:
    """None, which leaves the choice to the architecture, stays None."""
    return None if given is None else flatten(given)


@dataclass(frozen=True)
class Linear(Architecture):
    """A linear model: a weight for each number and for each category. Give it to `bl.train` as `model`.

    Args:
        columns: A list of feature columns: numeric ones, and categorical ones such as `bl.vocabulary` and
            `bl.crossed`. By default it uses every column of the table, as `model="linear"` does.

    Example:
        >>> area = np.linspace(30, 120, 200)
        >>> rows = {"area": area, "price": 3 * area + 50}
        >>> model = bl.train(rows, "price", model=bl.Linear([bl.numeric("area")]), progress=False)
        >>> model.evaluate(rows).metrics["r2"] > 0.99
        True
    """

    columns: Any = None

    name = "linear"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _as_columns(self.columns))

    @property
    def declared(self) -> tuple[Column, ...]:
        return self.columns or ()

    def design(self, stats: DatasetStats, task: Task) -> Design:
        wide = default_columns.linear(stats) if self.columns is None else self.columns
        return Design(WideDeepNetwork(), wide=wide)


@dataclass(frozen=True)
class _WithHiddenLayers(Architecture):
    """The settings that `DNN` and `WideDeep` have in common."""

    _: KW_ONLY
    hidden: Sequence[int] = (128, 64)
    activation: str = "relu"
    dropout: float = 0.0
    batch_norm: bool = False
    initializer: str | Initializer = "glorot_uniform"

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, Sequence | np.ndarray) or isinstance(self.hidden, str):
            raise BroadloomError(f"`hidden` is {self.hidden!r}. Give a list of layer sizes, such as [64, 32].")
        self._layers(n_outputs=1)  # the layers refuse bad settings, which should not wait for training

    def _layers(self, n_outputs: int) -> Sequential:
        layers: list[Layer] = []
        for units in self.hidden:
            layers.append(Dense(units, self.activation, self.initializer))
            if self.dropout:
                layers.append(Dropout(self.dropout))
            if self.batch_norm:
                layers.append(BatchNorm())
        return Sequential(*layers, Dense(n_outputs, kernel_initializer=self.initializer))


@dataclass(frozen=True)
class DNN(_WithHiddenLayers):
    """A multilayer perceptron on numbers, indicators and embeddings. Give it to `bl.train` as `model`.

    Args:
        columns: A list of feature columns. A categorical one becomes an indicator if it has few values, and an
            embedding otherwise. By default they are chosen from the table, as for `model="dnn"`.
        hidden: The number of units in each hidden layer.
        activation: That of the hidden layers, by a name that `bl.nn.Activation` takes.
        dropout: The rate of dropout after each hidden layer.
        batch_norm: Whether batch normalisation follows each hidden layer.
        initializer: For the kernels: a name, or an object of `bl.nn.initializers`.

    Example:
        >>> x = np.linspace(-1, 1, 200)
        >>> rows = {"x": x, "y": x**2}
        >>> model = bl.train(rows, "y", model=bl.DNN(hidden=[16, 8], dropout=0.1), epochs=2, progress=False)
        >>> model.predict(rows).shape
        (200,)
    """

    columns: Any = None

    name = "dnn"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "columns", _as_columns(self.columns))

    @property
    def declared(self) -> tuple[Column, ...]:
        return self.columns or ()

    def design(self, stats: DatasetStats, task: Task) -> Design:
        deep = default_columns.deep(stats) if self.columns is None else self.columns
        return Design(WideDeepNetwork(self._layers(task.n_outputs)), deep=deep)


@dataclass(frozen=True)
class WideDeep(_WithHiddenLayers):
    """A linear model and a DNN that are trained together, and whose logits add up. Give it to `bl.train` as `model`.

    The wide part memorises categories and their crosses, and the deep part generalises.

    Args:
        wide: The feature columns of the linear part, as for `Linear`. By default they are chosen from the table.
        deep: Those of the DNN, as for `DNN`. By default they are chosen from the table.
        hidden: The number of units in each hidden layer.
        activation: That of the hidden layers, by a name that `bl.nn.Activation` takes.
        dropout: The rate of dropout after each hidden layer.
        batch_norm: Whether batch normalisation follows each hidden layer.
        initializer: For the kernels: a name, or an object of `bl.nn.initializers`.

    Example:
        >>> rows = {"area": np.linspace(30, 120, 200), "city": ["Oslo", "Rome"] * 100, "sold": [0, 1] * 100}
        >>> wide_deep = bl.WideDeep(wide=[bl.vocabulary("city")], deep=[bl.numeric("area")], hidden=[8])
        >>> model = bl.train(rows, "sold", model=wide_deep, epochs=2, progress=False)
        >>> model.predict_proba(rows).shape
        (200, 2)
    """

    wide: Any = None
    deep: Any = None

    name = "wide-deep"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "wide", _as_columns(self.wide))
        object.__setattr__(self, "deep", _as_columns(self.deep))

    @property
    def declared(self) -> tuple[Column, ...]:
        return (*(self.wide or ()), *(self.deep or ()))

    @property
    def chooses(self) -> bool:
        return self.wide is None or self.deep is None

    def design(self, stats: DatasetStats, task: Task) -> Design:
        crosses = default_columns.crosses(stats, task) if self.chooses else []
        deep = default_columns.deep(stats, crosses) if self.deep is None else self.deep
        wide = default_columns.wide(stats, crosses) if self.wide is None else self.wide
        layers = self._layers(task.n_outputs) if deep else None
        return Design(WideDeepNetwork(layers), deep, wide)
