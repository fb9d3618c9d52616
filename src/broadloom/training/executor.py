"""Running a program's compiled functions on devices."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import zip_longest
from typing import Any

import jax
import numpy as np

from broadloom.host.resources import cores
from broadloom.runtime import devices
from broadloom.training import step
from broadloom.training.batching import Batcher, DeviceBatcher
from broadloom.training.rows.cache import Page
from broadloom.training.running_member import RunningMember
from broadloom.training.time_limit import Clock

_CHUNK_ROWS = 16_384
_GPU_CHUNK_ROWS = 131_072
"""With this many rows in a chunk, Python's part of the time is a few percent."""
_CHUNK_BYTES = 8 << 20
"""A chunk of wide rows is shorter, so that each core's buffer stays small."""
_CHUNK_MULTIPLICATIONS = 2_000_000_000
"""A core takes a few tenths of a second for this many. Only between chunks can it stop."""
_SCORED_ROWS = 1024
_GPU_SCORED_ROWS = 32_768
"""How many rows are scored at a time. On a CPU, their activations then stay in its cache."""
_WORTH_COMPILING = 150_000_000
"""NumPy scores the rows, unless a check takes more multiplications than this."""
_MULTIPLICATIONS_PER_INPUT = 100
"""What reading one value of a row costs NumPy."""
_COMPILATIONS = 2
"""Training and scoring compile side by side."""


class Executor:
    """On a CPU, each core is a device that trains its own members. On a GPU, all members are one batched computation.

    Making one starts the compilation.

    Args:
        program: What to compile.
        members: Those that it will train, as examples of the arguments.
        batch_size: The rows in a step.
        device: The `device` option.
        rows_per_check: About how many rows a check scores. A cluster's worker scores none, and keeps to one core.
        should_stop: Asked between chunks, from any thread.
    """

    def __init__(
        self,
        program: step.Program,
        members: Sequence[RunningMember],
        batch_size: int,
        device: str,
        rows_per_check: int = 0,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self.program = program
        self.batch_size = batch_size
        self.gpu = devices.gpu(device)
        self.broke_off = False
        """The last call of `train` did not finish its page."""
        self._should_stop = should_stop

        example = members[0]
        width = program.layout.width
        n_weights = sum(leaf.size for leaf in jax.tree.leaves(example.state.params))
        self._devices = self._choose_devices(len(members), batch_size * n_weights, may_share=rows_per_check > 0)
        self._pool = ThreadPoolExecutor(max(_COMPILATIONS, len(self._devices)))

        chunk_rows = self._chunk_rows(width, n_weights)
        steps = max(1, chunk_rows // batch_size)
        self._batcher = (
            DeviceBatcher(steps, batch_size, width, self.gpu) if self.gpu else Batcher(steps, batch_size, width)
        )
        together = len(members) if self.gpu else 1
        no_steps = step.Chunk(
            np.zeros(self._batcher.shape, np.int32), np.zeros(steps, np.float32), np.zeros(2, np.int32)
        )
        self._idle_chunk = jax.device_put(no_steps, self.gpu) if together > 1 else no_steps
        examples = [example.state] * together, [example.arguments] * together, [no_steps] * together
        self._advance = self._compile(step.advance_together, *examples, donate=True)

        self._scored_shape = (max(1, min(_GPU_SCORED_ROWS if self.gpu else _SCORED_ROWS, chunk_rows)), width)
        self._predict = None
        check_cost = rows_per_check * (n_weights + _MULTIPLICATIONS_PER_INPUT * width)
        if check_cost > (0 if self.gpu else _WORTH_COMPILING):
            self._predict = self._compile(step.predict, *_weights(example), np.zeros(self._scored_shape, np.int32))

    def wait_for_compilation(self) -> None:
        self._advance.result()

    def close(self) -> None:
        self._pool.shutdown()

    def place(self, member: RunningMember, device_index: int = 0) -> None:
        """Move a member to one of the devices, into buffers of its own, since steps write over them."""
        member.device_index = device_index % len(self._devices)
        on_host = jax.tree.map(np.asarray, (member.state, member.arguments))
        member.state, member.arguments = jax.device_put(on_host, self._devices[member.device_index], may_alias=False)
        for leaf in jax.tree.leaves((member.state, member.arguments.fixed_tables)):
            devices.use_huge_pages(leaf)

    def train(self, members: Sequence[RunningMember], page: Page, visit: tuple[int, ...], clock: Clock) -> None:
        """Take each member through the rest of a page, unless it has to break off. `visit` seeds the shuffling."""
        advance_on = self._advance.result()

        def train_together(*team: RunningMember) -> None:
            advance = advance_on[team[0].device_index]
            feeds = [member.chunks(page, visit, self._batcher, clock, self._should_stop) for member in team]
            for chunks in zip_longest(*feeds, fillvalue=self._idle_chunk):
                results = advance([each.state for each in team], [each.arguments for each in team], list(chunks))
                for member, (state, loss_and_weight) in zip(team, results, strict=True):
                    member.state = state
                    member.add_loss(loss_and_weight)

        if self.gpu:
            train_together(*members)
        else:
            active = [member for member in members if not member.is_finished]
            self._balance(active)
            self.for_each(train_together, active)
        self.broke_off = self._should_stop() or any(member.is_cut_short for member in members)
        if not self.broke_off:
            for member in members:
                member.result.page_steps = 0

    def logits(self, member: RunningMember, rows: np.ndarray) -> np.ndarray:
        """(rows, outputs) for encoded rows, from the member's present weights."""
        size = self._scored_shape[0]
        pieces = [rows[start : start + size] for start in range(0, len(rows), size)]
        if self._predict is None:
            state, fixed_tables = jax.tree.map(np.asarray, _weights(member))
            with np.errstate(all="ignore"):  # the caller looks for divergence
                return np.concatenate([step.predict(self.program, state, fixed_tables, piece) for piece in pieces])
        predict, weights = self._predict.result()[member.device_index], _weights(member)
        pieces[-1] = np.resize(pieces[-1], self._scored_shape)
        return np.concatenate([np.asarray(predict(*weights, piece)) for piece in pieces])[: len(rows)]

    def for_each(self, function: Callable[[RunningMember], None], members: Sequence[RunningMember]) -> None:
        """Call a function for each member, with a thread for each device."""

        def on_device(index: int) -> None:
            for member in members:
                if member.device_index == index:
                    function(member)

        in_use = {member.device_index for member in members}
        apply = self._pool.map if len(in_use) > 1 else map
        list(apply(on_device, in_use))

    def _choose_devices(self, n_members: int, multiplications: int, may_share: bool) -> list[Any]:
        """`multiplications` are those of one member's forward pass."""
        if self.gpu:
            return [self.gpu]
        leaves_cores_idle = 2 * n_members <= cores()
        if may_share and leaves_cores_idle and multiplications >= devices.ALL_CORES_MULTIPLICATIONS:
            return [devices.all_cores()]
        return [devices.one_core(index) for index in range(min(n_members, cores()))]

    def _chunk_rows(self, width: int, n_weights: int) -> int:
        by_bytes = _CHUNK_BYTES // (np.dtype(np.int32).itemsize * width)
        if self.gpu:
            return min(_GPU_CHUNK_ROWS, by_bytes)
        return min(_CHUNK_ROWS, by_bytes, _CHUNK_MULTIPLICATIONS // max(n_weights, 1))

    def _compile(self, function: Any, *args: Any, donate: bool = False) -> Future[list[Any]]:
        """The function for each device, compiled in the background."""
        return self._pool.submit(
            lambda: [devices.compiled(function, self.program, each, *args, donate=donate) for each in self._devices]
        )

    def _balance(self, active: Sequence[RunningMember]) -> None:
        """Spread the members over the devices again, if they have finished unevenly."""
        loads = np.bincount([member.device_index for member in active], minlength=len(self._devices))
        if np.ptp(loads) > 1:
            for index, member in enumerate(active):
                self.place(member, index)


def _weights(member: RunningMember) -> tuple[step.TrainState, dict[str, Any]]:
    """The arguments of `step.predict` that a member gives."""
    return member.state._replace(optimizer_states={}, scratch={}), member.arguments.fixed_tables
