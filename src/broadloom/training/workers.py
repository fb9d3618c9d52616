"""Connecting to a Dask cluster, and running one task for each share of the rows without ever hanging."""

import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

from broadloom.errors import BroadloomError, needs_extra, notice

with needs_extra("cluster", "Training on a cluster"):
    import distributed

_CONNECT_SECONDS, _RETURN_SECONDS, _POLL_SECONDS = 10, 20, 1.0
_ATTEMPTS = 4
_LOST = (CancelledError, distributed.KilledWorker, OSError, KeyError)

KEPT: dict[str, dict[Any, Any]] = {}
"""On a worker: what each run keeps between its tasks. All of it can be made again on another worker."""


class Parcel:
    """Arguments that Dask passes on as they are, without looking for tasks inside."""

    def __init__(self, *content: Any) -> None:
        self.content = content


def _open(function: Callable[..., Any], token: str, parcel: Parcel) -> Parcel:
    return Parcel(function(KEPT.setdefault(token, {}), *parcel.content))


def _forget(token: str) -> None:
    for kept in KEPT.pop(token, {}).values():
        getattr(kept, "close", lambda: None)()


class Workers(ExitStack):
    """Each share has a home worker. If that is lost, another takes the share over."""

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
            raise BroadloomError(f"cluster is {cluster!r:.60}. Give an address such as tcp://HOST:8786, or a Client.")
        self._token = uuid.uuid4().hex
        self.callback(self._clean_up)
        try:
            self.homes = sorted(self._alive(wait=True))
        except BroadloomError:
            self.close()
            raise
        self._pool = self.enter_context(ThreadPoolExecutor(len(self.homes)))

    @property
    def memory(self) -> int | None:
        """The least memory that a worker may use."""
        limits = [worker["memory_limit"] for worker in self.client.scheduler_info(n_workers=-1)["workers"].values()]
        return min(filter(None, limits), default=None)

    def each(self, function: Callable[..., Any], arguments: Callable[[int, str], Sequence[Any]]) -> list[Any]:
        """`function(kept, *arguments(share, worker))` for every share, with the results in the shares' order."""
        return list(self._pool.map(lambda share: self._run(share, function, arguments), range(len(self.homes))))

    def _run(self, share: int, function: Callable[..., Any], arguments: Callable[[int, str], Sequence[Any]]) -> Any:
        for _ in range(_ATTEMPTS):
            home, future = self.homes[share], None
            try:
                [parcel] = self.client.scatter([Parcel(*arguments(share, home))], [home], hash=False, timeout=2)
                future = self.client.submit(_open, function, self._token, parcel, workers=[home], pure=False)
                while True:
                    with suppress(TimeoutError):
                        return future.result(_POLL_SECONDS).content[0]
                    if home not in self._alive():
                        break
            except _LOST:
                time.sleep(_POLL_SECONDS)  # for the scheduler to notice
                if home in self._alive():
                    if future is not None and future.status == "error":
                        raise
                    continue
            self.homes[share] = min(sorted(self._alive(wait=True)), key=self.homes.count)
            notice(f"The worker {home} was lost. {self.homes[share]} takes over its rows.")
        raise _stopped(f"One share of the rows failed {_ATTEMPTS} times; its workers may lack memory")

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
            time.sleep(0.2)

    def _clean_up(self) -> None:
        with suppress(Exception):  # a cluster that is gone has nothing left to clean
            self._alive()
            self.client.run(_forget, self._token, on_error="ignore")


def _stopped(cause: str) -> BroadloomError:
    return BroadloomError(f"{cause}. Mend the cluster and run again; with checkpoint_dir, the run then continues.")
