"""The linear, deep, and wide-and-deep models (Cheng et al., arXiv 1606.07792)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from broadloom.architectures import default_columns
from broadloom.architectures.base import Architecture, Design, FirstLayer, Network
from broadloom.arrays import Array, Params, join
from broadloom.columns import Blocks, Column, DatasetStats, flatten
from broadloom.errors import BroadloomError
from broadloom.nn import BatchNorm, Dense, Dropout, Layer, Sequential, Training
from broadloom.storage import stored
from broadloom.tasks import Task


@stored("WideDeepNetwork")
@dataclass(frozen=True)
class WideDeepNetwork(Network):
    """logits = wide table rows + a linear function of the wide numbers + `deep` of the deep inputs."""

    deep: Sequential | None = None

    def init(self, sample: Blocks, task: Task, rng: np.random.Generator) -> Params:
        params: Params = {}
        if self.deep:
            params["deep"], _ = self.deep.build(sample.deep().shape[1], rng)
            params["deep"][str(len(self.deep.layers) - 1)]["bias"] = task.baseline_logits
        else:
            params["wide"] = {"bias": task.baseline_logits}
        if sample.wide_numbers is not None:
            shape = (sample.wide_numbers.shape[1], task.n_outputs)
            params.setdefault("wide", {})["kernel"] = np.zeros(shape, np.float32)
        return params

    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        if self.deep:
            logits = self.deep(params["deep"], blocks.deep(), training and training.within("deep"))
        else:
            logits = params["wide"]["bias"]
        if blocks.wide_numbers is not None:
            logits = logits + blocks.wide_numbers @ params["wide"]["kernel"]
        return logits if blocks.wide is None else logits + blocks.wide

    def first_layer(self, params: Params) -> FirstLayer | None:
        cut = self.deep and self.deep.after_kernel(params["deep"])
        deep, finish = cut or (np.zeros((0, 0), np.float32), lambda _: params["wide"]["bias"])
        wide, units = params.get("wide", {}).get("kernel", deep[:0, :0]), deep.shape[1]
        kernel = np.zeros(np.add(deep.shape, wide.shape), np.float32)
        kernel[: len(deep), :units], kernel[len(deep) :, units:] = deep, wide

        def rest(product: np.ndarray) -> np.ndarray:
            return finish(product[:, :units]) + (product[:, units:] if len(wide) else 0)

        if not len(kernel):
            return FirstLayer(lambda blocks: blocks.wide[:, :0], np.arange(0), kernel, rest)
        return FirstLayer(lambda blocks: join(blocks[:6]), np.arange(len(kernel)), kernel, rest)


@stored("PlusWide")
@dataclass(frozen=True)
class PlusWide(Network):
    """Another network's logits plus the wide tables' rows."""

    inner: Network

    @property
    def frozen(self) -> tuple[str, ...]:
        return self.inner.frozen

    def init(self, sample: Blocks, task: Task, rng: np.random.Generator) -> Params:
        return self.inner.init(sample, task, rng)

    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        return self.inner(params, blocks._replace(wide=None), training) + blocks.wide

    def penalty(self, params: Params) -> Array:
        return self.inner.penalty(params)

    def widened(self, params: Params, bounds: np.ndarray) -> Params:
        return self.inner.widened(params, bounds)

    def first_layer(self, params: Params) -> FirstLayer | None:
        return self.inner.first_layer(params)


def with_wide(network: Network) -> Network:
    return network if isinstance(network, WideDeepNetwork | PlusWide) else PlusWide(network)


def _columns(given: Any) -> tuple[Column, ...] | None:
    return None if given is None else flatten(given)


@dataclass(frozen=True)
class Linear(Architecture):
    """A weight for each number and each category. Without `columns`, it uses every column of the table."""

    columns: Any = None
    name = "linear"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _columns(self.columns))

    @property
    def declared(self) -> tuple[Column, ...]:
        return self.columns or ()

    def design(self, stats: DatasetStats, task: Task) -> Design:
        return Design(WideDeepNetwork(), wide=default_columns.linear(stats) if self.columns is None else self.columns)


@dataclass(frozen=True)
class _Deep(Architecture):
    _: KW_ONLY
    hidden: Sequence[int] = (128, 64)
    activation: str = "relu"
    dropout: float = 0.0
    batch_norm: bool = False
    initializer: Any = "glorot_uniform"

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, Sequence | np.ndarray) or isinstance(self.hidden, str):
            raise BroadloomError(f"hidden is {self.hidden!r}. Give a list of layer sizes, such as [64, 32].")
        self._layers(1)

    def _layers(self, outputs: int) -> Sequential:
        layers: list[Layer] = []
        for units in self.hidden:
            layers.append(Dense(units, self.activation, self.initializer))
            layers += [Dropout(self.dropout)] if self.dropout else []
            layers += [BatchNorm()] if self.batch_norm else []
        return Sequential(*layers, Dense(outputs, kernel_initializer=self.initializer))


@dataclass(frozen=True)
class DNN(_Deep):
    """Hidden layers on numbers, indicators and embeddings. Without `columns`, it chooses them."""

    columns: Any = None
    name = "dnn"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "columns", _columns(self.columns))

    @property
    def declared(self) -> tuple[Column, ...]:
        return self.columns or ()

    def design(self, stats: DatasetStats, task: Task) -> Design:
        deep = default_columns.deep(stats) if self.columns is None else self.columns
        return Design(WideDeepNetwork(self._layers(task.n_outputs)), deep=deep)


@dataclass(frozen=True)
class WideDeep(_Deep):
    """A linear model of the `wide` columns plus a DNN of the `deep` ones. A part that is not given is chosen."""

    wide: Any = None
    deep: Any = None
    name = "wide-deep"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "wide", _columns(self.wide))
        object.__setattr__(self, "deep", _columns(self.deep))

    @property
    def declared(self) -> tuple[Column, ...]:
        return (*(self.wide or ()), *(self.deep or ()))

    @property
    def chooses(self) -> bool:
        return self.wide is None or self.deep is None

    def design(self, stats: DatasetStats, task: Task) -> Design:
        crosses = default_columns.crosses(stats) if self.chooses else []
        deep = default_columns.deep(stats, crosses) if self.deep is None else self.deep
        wide = default_columns.wide(stats, crosses) if self.wide is None else self.wide
        return Design(WideDeepNetwork(self._layers(task.n_outputs) if deep else None), deep, wide)
