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
from broadloom.training.fingerprint import differences, inputs_fingerprint
from broadloom.training.member import MemberResult
from broadloom.training.running_member import RunningMember

_KIND = "checkpoint"
_FILE_NAME = "checkpoint.blc"
_SECOND_FILE_NAME = "checkpoint-2.blc"
"""For a run that starts afresh beside a checkpoint that it cannot continue."""
_SECONDS_BETWEEN_SAVES = 1.0
"""At least. Losing a second of training is no loss."""
_TRAINING_PER_SAVING = 10
"""After a save, training goes on for this many times as long as the save took."""
_Decision = TypeVar("_Decision")


class Checkpoint(ExitStack):
    """Holds a run's decisions, the results of its finished rounds, and the round under way.

    A round is one call of `train_members`. The file only ever holds what a run without a time limit would do too.

    Args:
        folder: Where its file is. With None it saves nothing.
        fingerprint: Everything that the final weights depend on.
    """

    def __init__(self, folder: str | None, fingerprint: Mapping[str, str]) -> None:
        super().__init__()
        self._fingerprint = dict(fingerprint)
        self._next_save = 0.0
        self._path: Path | None = None
        self._clear()
        if folder is None:
            return
        second = Path(folder).expanduser() / _SECOND_FILE_NAME
        self._path = second if os.path.exists(second) else second.with_name(_FILE_NAME)
        with ExitStack() as stack:  # this releases the lock if reading fails
            _lock_folder(self._path, stack)
            if self._path.exists():
                self._read(self._path)
            self.push(stack.pop_all())

    def _clear(self) -> None:
        self._decisions: dict[str, Any] = {}
        self._finished_rounds: list[Sequence[MemberResult]] = []
        self._current_round: Any = None
        self._rounds_begun = 0
        self._unsaved_columns: Mapping[str, Any] | None = None
        """For progress that was saved without its columns: their `fingerprint`, if that is known."""

    # Decisions.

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
        if not self._suits(encoder):
            notice(
                f"{self._path} is from an earlier release, whose columns cannot be fitted again. "
                f"It is left untouched, and training starts afresh with {_SECOND_FILE_NAME} beside it."
            )
            self._path = self._path.with_name(_SECOND_FILE_NAME)
            self._clear()
            return False
        if self._finished_rounds or self._current_round is not None:
            notice(f"Resuming from the checkpoint in {self._path.parent}.")
        return True

    # Resuming.

    def replay(self) -> list[MemberResult] | None:
        """The results of the next round, if it was finished before."""
        results = list(self._finished_rounds[self._rounds_begun]) if self.will_replay else None
        self._rounds_begun += 1
        return results

    @property
    def will_replay(self) -> bool:
        """Whether the next round takes no time, because it was finished before."""
        return self._rounds_begun < len(self._finished_rounds)

    def restore(self, members: Sequence[RunningMember]) -> tuple[int, int]:
        """Put the saved states of the round under way into new members. Returns its epoch and its pages done."""
        saved, self._current_round = self._current_round, None
        if saved is None:
            return 0, 0
        try:
            for member, (arrays, result) in zip(members, saved["members"], strict=True):
                fresh, structure = jax.tree.flatten(member.state._replace(scratch={}))
                shaped = [array.reshape(like.shape) for array, like in zip(arrays, fresh, strict=True)]
                member.state = jax.tree.unflatten(structure, shaped)._replace(scratch=member.state.scratch)
                member.result = result
            return saved["epoch"], saved["position"]
        except storage.DAMAGE as error:
            raise storage.damaged(str(self._path), _KIND, error) from error

    # Saving.

    def save_if_due(self, members: Sequence[RunningMember], epoch: int, pages_done: int) -> None:
        start = time.monotonic()
        if self._path is None or start < self._next_save:
            return
        saved_members = []
        for member in members:
            arrays = jax.tree.leaves(member.state._replace(scratch={}))
            saved_members.append(([np.array(array) for array in arrays], member.result))
        self._write({"epoch": epoch, "position": pages_done, "members": saved_members})
        pause = max(_SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVING * (time.monotonic() - start))
        self._next_save = time.monotonic() + pause

    def save_and_detach(self, members: Sequence[RunningMember], epoch: int, pages_done: int) -> None:
        """Save for the last time, since an unbroken run would not do what follows."""
        self._next_save = 0.0
        self.save_if_due(members, epoch, pages_done)
        self.detach()

    def detach(self) -> None:
        """Leave the file as it is from now on, and replay no more of it."""
        self._path = None
        self._finished_rounds = []
        self._current_round = None

    def finish_round(self, results: Sequence[MemberResult]) -> None:
        if self._path:
            self._finished_rounds.append(results)
            self._write(None)

    def _suits(self, encoder: Encoder) -> bool:
        if self._unsaved_columns is None:
            return True
        if encoder.fixed_tables:  # target encodings are fitted too, and the fingerprint does not cover them
            return False
        return self._unsaved_columns["fingerprint"] in (None, inputs_fingerprint(encoder))

    def _read(self, path: Path) -> None:
        saved = storage.read(path, _KIND)
        try:
            fingerprint = dict(saved["identity"])
            self._decisions = dict(saved["decisions"])
            self._finished_rounds = list(saved["finished"])
            self._current_round = saved["current"]
            self._unsaved_columns = saved.get("unsaved_columns")
        except storage.DAMAGE as error:
            raise storage.damaged(path, _KIND, error) from error
        changes = differences(fingerprint, self._fingerprint)
        if changes:
            raise BroadloomError(
                f"The checkpoint in {path.parent} is from another run: {'; '.join(changes)}. "
                "Repeat that run, or choose an empty folder."
            )

    def _write(self, current_round: Any) -> None:
        content = {
            "identity": self._fingerprint,
            "decisions": self._decisions,
            "finished": self._finished_rounds,
            "current": current_round,
        }
        storage.write(str(self._path), _KIND, content)


def _lock_folder(path: Path, stack: ExitStack) -> None:
    """Make the folder of a checkpoint, keep other runs out of it, and remove what a killed run left half-written."""
    import filelock

    folder = path.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(filelock.FileLock(folder / "lock", timeout=0))
        for unfinished in folder.glob(f".*.partial{path.suffix}"):
            unfinished.unlink()
    except filelock.Timeout as error:
        raise BroadloomError(f"Another run is using {folder}. Wait for it, or choose another folder.") from error
    except OSError as error:
        raise BroadloomError(
            f"Cannot keep checkpoints in {folder}: {error.strerror}. Choose another folder."
        ) from error
