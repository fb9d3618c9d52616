"""Writing files so that a failure never damages what was there."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from broadloom.errors import BroadloomError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix; it replaces `path` only if the block succeeds."""
    named = Path(path).expanduser()
    if named.is_dir():
        raise BroadloomError(f"Cannot write {path}: it is a folder. Name a file.")
    final = named.resolve()
    scratch = final.with_name(f".{secrets.token_hex(4)}.partial{named.suffix}")
    try:
        if named.exists() and not named.is_file():  # a device or a pipe is written to, never replaced
            yield named
            return
        scratch.touch()
        if final.exists():
            shutil.copymode(final, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(final)
    except OSError as error:
        raise BroadloomError(
            f"Cannot write {path}: {error.strerror or error}. Check that the folder exists, is writable and has room."
        ) from error
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()
