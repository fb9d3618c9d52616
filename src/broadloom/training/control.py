"""`RunControl`: what may end a run, and who is told of its progress."""

from dataclasses import dataclass, replace

from broadloom.training.callbacks import Callbacks, ProgressBar
from broadloom.training.checkpoint import Checkpoint
from broadloom.training.interruption import Interruption
from broadloom.training.time_limit import TimeLimit


@dataclass(frozen=True)
class RunControl:
    time_limit: TimeLimit
    checkpoint: Checkpoint
    callbacks: Callbacks
    progress_bar: ProgressBar
    interruption: Interruption
    scoring_only: bool = False
    """The model will only be scored, so a learner may skip whatever merely polishes it."""

    @property
    def should_stop(self) -> bool:
        """Whether a learner must make do with the members that it has."""
        return self.callbacks.stop_requested or self.interruption.requested

    def without_checkpoint(self) -> "RunControl":
        """For training that a resumed run might not repeat."""
        return replace(self, checkpoint=Checkpoint(None, {}))

    def for_scoring_only(self) -> "RunControl":
        """For a model that is trained beside the user's, unseen, to measure something."""
        return replace(self.without_checkpoint(), callbacks=Callbacks(), scoring_only=True)
