"""TensorBoard event files."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from broadloom.errors import BroadloomError, needs_extra


@contextmanager
def event_log(folder: str) -> Iterator[Callable[[dict[str, Any]], None]]:
    """A callback that writes each epoch's entry of the history as scalars."""
    with needs_extra("tensorboard", "`log_dir`"):
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.event_file_writer import EventFileWriter
    try:
        writer = EventFileWriter(str(Path(folder).expanduser().resolve()))  # resolved, it cannot be taken for a URL
    except OSError as error:
        raise BroadloomError(f"Cannot write events to {folder}: {error.strerror}. Name a writable folder.") from error
    step = 0

    def write(entry: dict[str, Any]) -> None:
        nonlocal step
        step = max(step + 1, math.ceil(entry["epoch"]))  # an ensemble's later rounds count their epochs anew
        values = [{"tag": name, "simple_value": value} for name, value in entry.items() if value is not None]
        writer.add_event(Event(wall_time=time.time(), step=step, summary={"value": values}))
        writer.flush()

    try:
        yield write
    finally:
        writer.close()
