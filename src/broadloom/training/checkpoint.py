"""Saving a run as it goes, so that the same command continues it exactly."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from broadloom import storage
from broadloom.columns import Encoder
from broadloom.errors import BroadloomError, notice
from broadloom.training.fingerprint import differences, of_inputs
from broadloom.training.jobs import Result
from broadloom.training.trainee import Trainee

_KIND = "checkpoint"
_NAME, _SECOND_NAME = "checkpoint.blc", "checkpoint-2.blc"
"""The second is for a run that starts afresh beside a checkpoint that it cannot continue."""
_SECONDS, _PATIENCE = 1.0, 10
"""The least time between two saves, and how many times as long as a save takes."""
_Decision = TypeVar("_Decision")


class Checkpoint(ExitStack):
    """Holds a run's decisions, the results of the rounds that its plan has finished, and the round under way.

    It only ever holds what a run without a time limit would do too. Without a folder it does nothing.

    Args:
        folder: Where its file is.
        identity: Everything that the final weights depend on.
    """

    def __init__(self, folder: str | None, identity: Mapping[str, str]) -> None:
        super().__init__()
        self._identity, self._due = dict(identity), 0.0
        self._forget()
        self._path: Path | None = None
        if folder is not None:
            second = Path(folder).expanduser() / _SECOND_NAME
            self._path = second if os.path.exists(second) else second.with_name(_NAME)
            with ExitStack() as stack:
                self._open(self._path, stack)
                self.push(stack.pop_all())

    def _forget(self) -> None:
        self._decisions: dict[str, Any] = {}
        self._finished: list[Sequence[Result]] = []
        self._current: Any = None
        self._replayed = 0
        self._unsaved_columns: Mapping[str, Any] | None = None
        """For progress that was saved without its columns: their `fingerprint`, if that is known."""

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
            identity, self._decisions = dict(saved["identity"]), dict(saved["decisions"])
            self._finished, self._current = list(saved["finished"]), saved["current"]
            self._unsaved_columns = saved.get("unsaved_columns")
        except storage.DAMAGE as error:
            raise storage.damaged(path, _KIND, error) from error
        if found := differences(identity, self._identity):
            raise BroadloomError(
                f"The checkpoint in {path.parent} is from another run: {'; '.join(found)}. "
                "Repeat that run, or choose an empty folder."
            )

    def decided(self, name: str) -> Any:
        """What `decide` stored under this name, or None."""
        return self._decisions.get(name)

    def decide(self, name: str, default: Callable[[], _Decision]) -> _Decision:
        """A storable value that the run depends on. A resumed run keeps it, whatever a later release would choose."""
        if name not in self._decisions:
            self._decisions[name] = default()
        return self._decisions[name]

    def continues_with(self, encoder: Encoder) -> bool:
        """Whether the saved progress suits these fitted columns. If not, the run starts afresh in another file."""
        if self._path is None:
            return True
        if self._unsaved_columns is not None:
            # Target statistics are fitted too, and a fingerprint of the columns does not cover them.
            has_statistics = any(group.role == "fixed" for group in encoder.lookup_tables.values())
            if has_statistics or self._unsaved_columns["fingerprint"] not in (None, of_inputs(encoder)):
                notice(
                    f"{self._path} is from an earlier release, whose columns cannot be fitted again. "
                    f"It is left untouched, and training starts afresh with {_SECOND_NAME} beside it."
                )
                self._path = self._path.with_name(_SECOND_NAME)
                self._forget()
                return False
        if self._finished or self._current is not None:
            notice(f"Resuming from the checkpoint in {self._path.parent}.")
        return True

    def replay(self) -> list[Result] | None:
        """The results of the plan's next round, if it was finished before."""
        self._replayed += 1
        return list(self._finished[self._replayed - 1]) if self._replayed <= len(self._finished) else None

    @property
    def has_next_result(self) -> bool:
        """Whether the plan's next round takes no time, because it will be replayed."""
        return self._replayed < len(self._finished)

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
        self._due = 0.0
        self.save(trainees, epoch, position)
        self.detach()

    def detach(self) -> None:
        """Leave the file as it is from now on, and replay no more of it."""
        self._path = None
        self._finished, self._current = [], None

    def finish(self, results: Sequence[Result]) -> None:
        if self._path:
            self._finished.append(results)
            self._write(None)

    def _write(self, current: Any) -> None:
        content = {"identity": self._identity, "decisions": self._decisions, "finished": self._finished}
        storage.write(str(self._path), _KIND, content | {"current": current})
