"""Connecting to a Dask cluster, and running one task for each shard of the rows without ever hanging."""

import itertools
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from broadloom import __version__
from broadloom.errors import BroadloomError, needs_extra, notice
from broadloom.host import signals

with needs_extra("cluster", "Training on a cluster"):
    import distributed

_CONNECT_SECONDS = 10
"""A scheduler that runs answers well within this."""
_RETURN_SECONDS = 20
"""How long a cluster may be without workers, which is enough for a supervisor to restart one."""
_POLL_SECONDS = 1.0
"""How often a task's worker is checked for life. Dask itself would wait for a pinned worker for ever."""
_WAIT_SECONDS = 0.2
"""Between two looks for a worker, while there is none."""
_ATTEMPTS = 4
"""A shard that loses so many workers is probably what kills them."""
_LOST = (CancelledError, distributed.KilledWorker, OSError, KeyError)
"""What Dask's calls raise when a worker has gone. A task's own code may raise the last two as well."""

WorkerMemory = dict[Any, Any]
"""On a worker: what one run keeps between its tasks. All of it can be made again on another worker."""
_MEMORY_BY_RUN: dict[str, WorkerMemory] = {}


class _Payload:
    """Arguments that Dask passes on as they are, without looking for tasks inside."""

    def __init__(self, *content: Any) -> None:
        self.content = content


class Assignment(NamedTuple):
    """The worker that keeps a shard. What was sent under one assignment must be sent again under any other."""

    address: str
    generation: int
    """Counts up after each failure, since a worker that restarts on a fixed port has its address and nothing else."""


class _RestartedError(Exception):
    """The process at this address is not the one that got the shard's earlier tasks."""


def _run_task(function: Callable[..., Any], token: str, payload: _Payload) -> _Payload:
    assignment, has_been_here, arguments = payload.content
    memory = _MEMORY_BY_RUN.setdefault(token, {})
    if has_been_here and assignment not in memory:
        raise _RestartedError
    memory[assignment] = None
    return _Payload(function(memory, *arguments))


def _forget(token: str) -> None:
    for kept in _MEMORY_BY_RUN.pop(token, {}).values():
        if hasattr(kept, "close"):
            kept.close()


class Workers(ExitStack):
    """Each shard is assigned to a worker. If that is lost, another takes the shard over."""

    def __init__(self, cluster: Any) -> None:
        super().__init__()
        if isinstance(cluster, distributed.Client):
            self.client = cluster
        elif (isinstance(cluster, str) and ":" in cluster) or hasattr(cluster, "scheduler_address"):
            try:
                client = distributed.Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise BroadloomError(f"Cannot reach the scheduler {cluster}: {error}. Check that it runs.") from error
            self.client = self.enter_context(client)
        else:
            raise BroadloomError(f"`cluster` is {cluster!r:.60}. Give an address such as tcp://HOST:8786, or a Client.")
        self._token = uuid.uuid4().hex
        self._generations = itertools.count()
        self._visited: set[Assignment] = set()
        self._closing = threading.Event()
        self.callback(self._clean_up)
        try:
            self.assignments = [
                Assignment(address, next(self._generations)) for address in sorted(self._alive(wait=True))
            ]
            self._check_versions()
        except BaseException:
            self.close()
            raise
        self._pool = self.enter_context(ThreadPoolExecutor(len(self.assignments)))
        self.callback(self._closing.set)  # after Ctrl-C, the pool's threads must not wait for their tasks

    @property
    def memory(self) -> int | None:
        """The least memory that a worker may use."""
        limits = [worker["memory_limit"] for worker in self.client.scheduler_info(n_workers=-1)["workers"].values()]
        return min(filter(None, limits), default=None)

    def run_on_each(
        self, function: Callable[..., Any], arguments: Callable[[int, Assignment], Sequence[Any]]
    ) -> list[Any]:
        """`function(memory, *arguments(shard, assignment))` for every shard, with the results in the shards' order."""
        with signals.prompt_ctrl_c():
            return list(
                self._pool.map(lambda shard: self._run(shard, function, arguments), range(len(self.assignments)))
            )

    def _run(
        self, shard: int, function: Callable[..., Any], arguments: Callable[[int, Assignment], Sequence[Any]]
    ) -> Any:
        for _ in range(_ATTEMPTS):
            assignment = self.assignments[shard]
            result = self._attempt(assignment, function, arguments(shard, assignment))
            if result is not None:
                self._visited.add(assignment)
                return result.content[0]
            if self._closing.is_set():
                return None
            self._reassign(shard)
        raise _stopped(f"One shard of the rows failed {_ATTEMPTS} times; its workers may lack memory")

    def _attempt(
        self, assignment: Assignment, function: Callable[..., Any], arguments: Sequence[Any]
    ) -> _Payload | None:
        """A task's result, or None if its worker was lost or has restarted."""
        future = None
        try:
            payload = _Payload(assignment, assignment in self._visited, arguments)
            [sent] = self.client.scatter([payload], [assignment.address], hash=False, timeout=2 * _POLL_SECONDS)
            future = self.client.submit(
                _run_task, function, self._token, sent, workers=[assignment.address], pure=False
            )
            while True:
                with suppress(TimeoutError):
                    return future.result(_POLL_SECONDS)
                if self._closing.is_set() or assignment.address not in self._alive():
                    return None
        except (_RestartedError, distributed.KilledWorker):
            return None
        except _LOST:
            time.sleep(_POLL_SECONDS)  # for the scheduler to notice
            if future is not None and future.status == "error" and assignment.address in self._alive():
                raise
            return None

    def _reassign(self, shard: int) -> None:
        """Stay at the same address if a worker is there, or else move to the one with the fewest shards."""
        old = self.assignments[shard].address
        alive = self._alive(wait=True)
        taken = [assignment.address for assignment in self.assignments]
        new = old if old in alive else min(sorted(alive), key=taken.count)
        self.assignments[shard] = Assignment(new, next(self._generations))
        if new == old:
            notice(f"The worker {old} was lost, and is back. It takes up its rows again.")
        else:
            notice(f"The worker {old} was lost. {new} takes over its rows.")

    def _check_versions(self) -> None:
        """The scheduler needs Broadloom too, because it unpacks each task."""

        def installed() -> str | None:  # an inner function travels as its code, so it runs without Broadloom
            try:
                import broadloom
            except ImportError:
                return None
            return broadloom.__version__

        found = {"The scheduler": self.client.run_on_scheduler(installed)}
        for address, version in self.client.run(installed, on_error="ignore").items():
            found[f"The worker {address}"] = version
        for place, version in found.items():
            if version != __version__:
                has = f"Broadloom {version}" if version else "no Broadloom"
                raise BroadloomError(f"{place} has {has}. Install version {__version__} there, and restart it.")

    def _alive(self, wait: bool = False) -> set[str]:
        end = time.monotonic() + _RETURN_SECONDS
        while True:
            try:
                if self.client.status != "running":
                    raise OSError(self.client.status)
                workers = set(self.client.sync(self.client.scheduler.ncores, callback_timeout=_CONNECT_SECONDS))
            except (*_LOST, RuntimeError, AttributeError) as error:
                raise _stopped("The connection to the scheduler was lost") from error
            if workers or not wait:
                return workers
            if time.monotonic() > end:
                raise _stopped(f"The cluster has had no worker for {_RETURN_SECONDS} s")
            time.sleep(_WAIT_SECONDS)

    def _clean_up(self) -> None:
        with suppress(Exception):  # a cluster that is gone has nothing left to clean
            self._alive()
            self.client.run(_forget, self._token, on_error="ignore")


def _stopped(cause: str) -> BroadloomError:
    return BroadloomError(f"{cause}. Mend the cluster and run again; with `checkpoint_dir`, the run then continues.")
