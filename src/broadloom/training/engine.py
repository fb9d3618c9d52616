"""Running a program's compiled functions on a device."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from typing import Any

import jax
import numpy as np

from broadloom import runtime
from broadloom.parallel import cores
from broadloom.training import step
from broadloom.training.dealers import Dealer, DeviceDealer
from broadloom.training.store import Slab
from broadloom.training.trainee import Clock, Trainee

_CHUNK_ROWS, _GPU_CHUNK_ROWS, _CHUNK_BYTES = 16_384, 131_072, 32 << 20
_SCORE_ROWS = 1024
_SHARED_PRODUCTS = 25_000_000
"""From this many multiplications in a forward pass, one network is quicker on all cores than on one."""


class Engine:
    """On a CPU each core trains its own member. On a GPU all of them are one batched computation."""

    def __init__(
        self, program: step.Program, trainees: Sequence[Trainee], batch: int, device: str, worker: bool = False
    ) -> None:
        """A cluster's `worker` keeps to one core and does not validate."""
        first, width, self.choice = trainees[0], program.layout.width, device
        self.program, self.batch, self.gpu = program, batch, runtime.gpu(device)
        large = (
            not worker and batch * sum(leaf.size for leaf in jax.tree.leaves(first.state.params)) >= _SHARED_PRODUCTS
        )
        self.device = self.gpu or (
            runtime.all_cores() if large and 2 * len(trainees) <= cores() else runtime.one_core()
        )
        rows = min(_GPU_CHUNK_ROWS if self.gpu else _CHUNK_ROWS, _CHUNK_BYTES // (4 * width))
        shape = (max(1, rows // batch), batch, width)
        self._dealer = DeviceDealer(shape, self.gpu) if self.gpu else Dealer(shape)
        self._score_shape = (max(1, min(_SCORE_ROWS * (32 if self.gpu else 1), rows)), width)
        self.pool = ThreadPoolExecutor(cores())
        size = len(trainees) if self.gpu else 1
        self._idle = step.Chunk(np.zeros(shape, np.int32), np.zeros((shape[0], 2), np.float32), np.zeros(2, np.int32))
        examples = ([item] * size for item in (first.state, first.settings, self._idle))
        self._idle = jax.device_put(self._idle, self.gpu) if size > 1 else self._idle
        self._advance = self.pool.submit(
            runtime.compiled, step.advance_together, program, self.device, *examples, donate=True
        )
        scored = (_weights(first), first.settings.fixed, np.zeros(self._score_shape, np.int32))
        if not worker:
            self._predict = self.pool.submit(runtime.compiled, step.predict, program, self.device, *scored)

    def wait(self) -> None:
        """Return once training is compiled."""
        self._advance.result()

    def place(self, trainee: Trainee) -> None:
        """Move a member to the device, into buffers of its own, since steps write over them."""
        trainee.state = jax.device_put(trainee.state, self.device, may_alias=False)
        trainee.settings = jax.device_put(trainee.settings, self.device)

    def train(self, trainees: Sequence[Trainee], slab: Slab, visit: tuple[int, ...], clock: Clock) -> None:
        """Take each member once through a slab."""
        advance = self._advance.result()

        def run(team: Sequence[Trainee]) -> None:
            feeds = [trainee.chunks(slab, visit, self._dealer, clock) for trainee in team]
            for chunks in zip_longest(*feeds, fillvalue=self._idle):
                results = advance(
                    [trainee.state for trainee in team], [trainee.settings for trainee in team], list(chunks)
                )
                for trainee, (state, totals) in zip(team, results, strict=True):
                    trainee.state = state
                    trainee.add(totals)

        self.each(run, [trainees] if self.gpu else [[trainee] for trainee in trainees if not trainee.exhausted])

    def logits(self, trainee: Trainee, rows: np.ndarray) -> np.ndarray:
        predict, most, found = self._predict.result(), self._score_shape[0], []
        for start in range(0, len(rows), most):
            piece = rows[start : start + most]
            full = piece if len(piece) == most else np.resize(piece, self._score_shape)
            found.append(np.asarray(predict(_weights(trainee), trainee.settings.fixed, full))[: len(piece)])
        return np.concatenate(found)

    def each(self, function: Any, items: Sequence[Any]) -> list[Any]:
        return [function(items[0])] if len(items) == 1 else list(self.pool.map(function, items))


def _weights(trainee: Trainee) -> step.State:
    return trainee.state._replace(moments={}, scratch={})
