"""Whether there is time for more members, judged by the pace of those so far."""

from collections.abc import Sequence
from typing import NamedTuple

from broadloom.architectures import Network
from broadloom.auto.config import TIME
from broadloom.training.control import RunControl


class Work(NamedTuple):
    """Some training: a network to compile, and the cost of all steps as `MemberKind.step_cost` counts it."""

    network: Network
    multiplications: int


class TimeBudget:
    """Without a time limit, there is time for everything."""

    def __init__(self, control: RunControl, n_inputs: int) -> None:
        self._control = control
        self._seconds_per_multiplication = 1 / TIME.multiplications_per_second
        self._guessed_compile_seconds = TIME.compile_seconds * (1 + n_inputs / TIME.inputs_that_double_compiling)
        self._first_seconds: dict[Network, float] = {}
        """How long each network's first training took, with its compilation."""
        self.has_cut_plan = False
        """The time limit has cost the search some members, or the end of their training."""

    def record(self, work: Work, seconds: float) -> None:
        """Learn from finished work: the time to compile if its network was new, and otherwise the pace."""
        if work.network in self._first_seconds:
            self._seconds_per_multiplication = seconds / max(work.multiplications, 1)
        else:
            self._first_seconds[work.network] = seconds

    def seconds_for(self, works: Sequence[Work]) -> float:
        new_networks = {work.network for work in works} - self._first_seconds.keys()
        compile_seconds = min(self._first_seconds.values(), default=self._guessed_compile_seconds)
        multiplications = sum(work.multiplications for work in works)
        return multiplications * self._seconds_per_multiplication + len(new_networks) * compile_seconds

    def approve(self, works: Sequence[Work]) -> bool:
        """Whether there is time for them. If not, the run departs from its plan, and so lets go of its checkpoint."""
        control = self._control
        if control.checkpoint.will_replay or self.seconds_for(works) < control.time_limit.seconds_left:
            return True
        self.has_cut_plan = True
        control.checkpoint.detach()
        return False
