"""Saving a run as it goes, so that the same command continues it exactly."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jax
import numpy as np

from broadloom import storage
from broadloom.columns import Encoder
from broadloom.errors import BroadloomError, notice
from broadloom.training.identity import differences, of_inputs
from broadloom.training.jobs import Result
from broadloom.training.trainee import Trainee

_KIND = "checkpoint"
_SECONDS, _PATIENCE = 1.0, 10
"""The least time between two saves, and how many times as long as a save takes."""


class Checkpoint(ExitStack):
    """Holds the results of the runs that a plan has finished, and the members of the one under way.

    Without a folder it does nothing. `identity` is everything that the final weights depend on.
    """

    def __init__(self, folder: str | None, identity: Mapping[str, str]) -> None:
        super().__init__()
        self._identity, self._due = dict(identity), 0.0
        self._finished: list[Sequence[Result]] = []
        self._current: Any = None
        self._inputs: str | None = None
        self._replayed = 0
        self._path = None if folder is None else Path(folder).expanduser() / "checkpoint.blc"
        if self._path:
            with ExitStack() as stack:
                self._open(self._path, stack)
                self.push(stack.pop_all())

    def _open(self, path: Path, stack: ExitStack) -> None:
        import filelock

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path.with_name("lock"), timeout=0))
            for unfinished in path.parent.glob(f".*.partial{path.suffix}"):
                unfinished.unlink()
        except filelock.Timeout as error:
            raise BroadloomError(
                f"Another run is using {path.parent}. Wait for it, or choose another folder."
            ) from error
        except OSError as error:
            raise BroadloomError(
                f"Cannot keep checkpoints in {path.parent}: {error.strerror}. Choose another folder."
            ) from error
        if not path.exists():
            return
        saved = storage.read(path, _KIND)
        try:
            theirs, self._finished, self._current = dict(saved["identity"]), list(saved["finished"]), saved["current"]
        except storage.DAMAGE as error:
            raise storage.damaged(path, _KIND, error) from error
        self._inputs = saved.get("inputs")
        self._compare(theirs, self._identity)
        notice(f"Resuming from the checkpoint in {path.parent}.")

    def _compare(self, theirs: Mapping[str, str], ours: Mapping[str, str]) -> None:
        found = differences(theirs, ours)
        if found and self._path:
            raise BroadloomError(
                f"The checkpoint in {self._path.parent} is from another run: {'; '.join(found)}. "
                "Repeat that run, or choose an empty folder."
            )

    def settle(self, encoder: Encoder) -> None:
        """Refuse saved weights that were for other inputs. A library's next version may draw other random numbers."""
        if self._path:
            name, inputs = "the fingerprint of the chosen inputs", of_inputs(encoder)
            self._compare({name: self._inputs or inputs}, {name: inputs})
            self._inputs = inputs

    def replay(self) -> list[Result] | None:
        """The results of the plan's next run, if it was finished before."""
        self._replayed += 1
        return list(self._finished[self._replayed - 1]) if self._replayed <= len(self._finished) else None

    def restore(self, trainees: Sequence[Trainee]) -> tuple[int, int]:
        """Put saved states into new members, and return the epoch and the position within it."""
        current, self._current = self._current, None
        if current is None:
            return 0, 0
        try:
            for trainee, (values, result) in zip(trainees, current["members"], strict=True):
                fresh, tree = jax.tree.flatten(trainee.state._replace(scratch={}))
                shaped = [new.reshape(old.shape) for old, new in zip(fresh, values, strict=True)]
                trainee.state = jax.tree.unflatten(tree, shaped)._replace(scratch=trainee.state.scratch)
                trainee.result = result
            return current["epoch"], current["position"]
        except storage.DAMAGE as error:
            raise storage.damaged(str(self._path), _KIND, error) from error

    def save(self, trainees: Sequence[Trainee], epoch: int, position: int) -> None:
        """Save the members, if it is time to."""
        if self._path and (start := time.monotonic()) >= self._due:
            states = (jax.tree.leaves(trainee.state._replace(scratch={})) for trainee in trainees)
            members = [(list(map(np.array, state)), t.result) for state, t in zip(states, trainees, strict=True)]
            self._write({"epoch": epoch, "position": position, "members": members})
            self._due = time.monotonic() + max(_SECONDS, _PATIENCE * (time.monotonic() - start))

    def interrupt(self, trainees: Sequence[Trainee], epoch: int, position: int) -> None:
        """Save for the last time, since an unbroken run would not do what follows."""
        if not all(trainee.exhausted for trainee in trainees):
            self._due = 0.0
            self.save(trainees, epoch, position)
        self._path = None

    def finish(self, results: Sequence[Result]) -> None:
        if self._path:
            self._finished.append(results)
            self._write(None)

    def _write(self, current: Any) -> None:
        content = {"identity": self._identity, "inputs": self._inputs, "finished": self._finished, "current": current}
        storage.write(str(self._path), _KIND, content)
