"""Running a program's compiled functions on devices."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import zip_longest
from typing import Any

import jax
import numpy as np

from broadloom.host.threads import cores
from broadloom.runtime import devices
from broadloom.training import step
from broadloom.training.batching import Dealer, DeviceDealer
from broadloom.training.row_cache import Page
from broadloom.training.trainee import Clock, Trainee

_CHUNK_ROWS, _GPU_CHUNK_ROWS, _CHUNK_BYTES = 16_384, 131_072, 8 << 20
_CHUNK_PRODUCTS = 2_000_000_000
"""A core takes a few tenths of a second for a chunk with this many. Only between chunks can it stop."""
_SCORE_ROWS, _GPU_SCORE_ROWS = 1024, 32_768
_WORTH_COMPILING, _READING = 150_000_000, 100
"""NumPy scores rows unless a check takes more multiplications. Reading a value of a row counts as a hundred."""


class Engine:
    """On a CPU each core, a lane, trains its own members. On a GPU all of them are one batched computation."""

    def __init__(
        self, program: step.Program, trainees: Sequence[Trainee], batch: int, device: str, scored: int = 0
    ) -> None:
        """Start compiling. A check scores about `scored` rows; a cluster's worker scores none and keeps to one core."""
        first, width = trainees[0], program.layout.width
        self.program, self.batch, self.choice, self.gpu = program, batch, device, devices.gpu(device)
        weights = sum(leaf.size for leaf in jax.tree.leaves(first.state.params))
        if self.gpu or (batch * weights >= devices.SHARED_PRODUCTS and 2 * len(trainees) <= cores() and scored):
            self._lanes = [self.gpu or devices.all_cores()]
        else:
            self._lanes = [devices.one_core(lane) for lane in range(min(len(trainees), cores()))]
        rows = min(_GPU_CHUNK_ROWS if self.gpu else _CHUNK_ROWS, _CHUNK_BYTES // (4 * width))
        rows = rows if self.gpu else min(rows, _CHUNK_PRODUCTS // weights)
        shape = (max(1, rows // batch), batch, width)
        self._dealer = DeviceDealer(shape, self.gpu) if self.gpu else Dealer(shape)
        self._score_shape = (max(1, min(_GPU_SCORE_ROWS if self.gpu else _SCORE_ROWS, rows)), width)
        self.stopping: Callable[[], bool] = lambda: False
        """Whether `train` should break off."""
        self.broke_off = False
        self.pool = ThreadPoolExecutor(max(2, len(self._lanes)))

        size = len(trainees) if self.gpu else 1
        idle = step.Chunk(np.zeros(shape, np.int32), np.zeros(shape[0], np.float32), np.zeros(2, np.int32))
        self._idle = jax.device_put(idle, self.gpu) if size > 1 else idle
        examples = ([item] * size for item in (first.state, first.settings, idle))
        self._advance = self._compile(step.advance_together, *examples, donate=True)
        self._predict = None
        if scored and (self.gpu or scored * (weights + _READING * width) > _WORTH_COMPILING):
            rows_scored = np.zeros(self._score_shape, np.int32)
            self._predict = self._compile(step.predict, _weights(first), first.settings.fixed, rows_scored)

    def _compile(self, function: Any, *args: Any, donate: bool = False) -> Future[list[Any]]:
        return self.pool.submit(
            lambda: [devices.compiled(function, self.program, lane, *args, donate=donate) for lane in self._lanes]
        )

    def wait(self) -> None:
        """Return once training is compiled."""
        self._advance.result()

    def place(self, trainee: Trainee, lane: int = 0) -> None:
        """Move a member to a lane's device, into buffers of its own, since steps write over them."""
        trainee.lane = lane % len(self._lanes)
        on_host = jax.tree.map(np.asarray, (trainee.state, trainee.settings))
        trainee.state, trainee.settings = jax.device_put(on_host, self._lanes[trainee.lane], may_alias=False)
        for leaf in jax.tree.leaves((trainee.state, trainee.settings.fixed)):
            devices.in_huge_pages(leaf)

    def train(self, trainees: Sequence[Trainee], page: Page, visit: tuple[int, ...], clock: Clock) -> None:
        """Take each member through the rest of a slab, unless it has to break off."""
        advance = self._advance.result()

        def run(*team: Trainee) -> None:
            feeds = [trainee.chunks(page, visit, self._dealer, clock, self.stopping) for trainee in team]
            for chunks in zip_longest(*feeds, fillvalue=self._idle):
                states, settings = [trainee.state for trainee in team], [trainee.settings for trainee in team]
                results = advance[team[0].lane](states, settings, list(chunks))
                for trainee, (state, totals) in zip(team, results, strict=True):
                    trainee.state = state
                    trainee.add(totals)

        if self.gpu:
            run(*trainees)
        else:
            self.each(run, self._balanced([trainee for trainee in trainees if not trainee.exhausted]))
        self.broke_off = self.stopping() or any(trainee.cut_short for trainee in trainees)
        for trainee in () if self.broke_off else trainees:
            trainee.result.slab_steps = 0

    def _balanced(self, active: Sequence[Trainee]) -> Sequence[Trainee]:
        loads = np.bincount([trainee.lane for trainee in active], minlength=len(self._lanes))
        if np.ptp(loads) > 1:  # members have finished unevenly
            for lane, trainee in enumerate(active):
                self.place(trainee, lane)
        return active

    def logits(self, trainee: Trainee, rows: np.ndarray) -> np.ndarray:
        most, weights = self._score_shape[0], (_weights(trainee), trainee.settings.fixed)
        pieces = [rows[start : start + most] for start in range(0, len(rows), most)]
        if self._predict is None:
            with np.errstate(all="ignore"):  # the caller looks for divergence
                state, fixed = jax.tree.map(np.asarray, weights)
                return np.concatenate([step.predict(self.program, state, fixed, piece) for piece in pieces])
        pieces[-1], predict = np.resize(pieces[-1], self._score_shape), self._predict.result()[trainee.lane]
        return np.concatenate([np.asarray(predict(*weights, piece)) for piece in pieces])[: len(rows)]

    def each(self, function: Callable[[Trainee], None], trainees: Sequence[Trainee]) -> None:
        """Call a function for each member, with the lanes side by side."""

        def run(lane: int) -> None:
            for trainee in trainees:
                if trainee.lane == lane:
                    function(trainee)

        lanes = {trainee.lane for trainee in trainees}
        list((self.pool.map if len(lanes) > 1 else map)(run, lanes))


def _weights(trainee: Trainee) -> step.State:
    return trainee.state._replace(moments={}, scratch={})
