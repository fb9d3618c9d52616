"""Receiving the bodies of requests in bounded memory, so that stalled ones keep no other out."""

import asyncio
import gzip
import io
import time
import zlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from broadloom import limits
from broadloom.deploy.serving.protocol import RefusalError
from broadloom.errors import BroadloomError

Receive = Callable[[], Awaitable[dict[str, Any]]]
_BODY_SECONDS = 30
_STALL_SECONDS = 0.25
_PROGRESS_BYTES = 64 << 10
"""An upload is stalled if this much has not come for `_STALL_SECONDS`. It is dropped only if its room is needed."""


@dataclass(eq=False, slots=True)
class Upload:
    """One request's claim on the server's memory, from its headers to its reply."""

    size: int = 0
    started_at: float = 0.0
    progressed_at: float = 0.0
    reader: asyncio.Task[Any] | None = None
    """The task that waits for the body, while that is still arriving."""


class Uploads:
    """The requests that are being received or answered."""

    def __init__(self) -> None:
        self._open: set[Upload] = set()
        self._bytes = 0
        self._timed_in: asyncio.AbstractEventLoop | None = None
        """The loop in which `_drop_the_overdue` is scheduled. A timer for each request would slow small ones."""

    async def receive(self, upload: Upload, headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
        """A request's whole body, unpacked. Whatever happens, the caller must `release` the upload afterwards."""
        self._open.add(upload)
        encoding = headers.get(b"content-encoding", b"identity").lower()
        if encoding not in (b"identity", b"gzip", b"x-gzip", b""):
            raise RefusalError(415, "The body's Content-Encoding is unknown. Send it plain, or as gzip.")
        self._admit(upload, to_come=int(headers.get(b"content-length", 0)))
        body = await self._read(upload, receive)
        if encoding.endswith(b"gzip"):
            body = await asyncio.to_thread(_unpacked, body)
            self._grow(upload, len(body) - upload.size)
        return body

    def release(self, upload: Upload) -> None:
        """Give an upload's room to others."""
        if upload in self._open:
            self._open.remove(upload)
            self._bytes -= upload.size

    async def _read(self, upload: Upload, receive: Receive) -> bytes:
        parts, more = [], True
        upload.started_at = upload.progressed_at = time.monotonic()
        if self._timed_in is not asyncio.get_running_loop():
            self._check_after(_BODY_SECONDS)
        upload.reader = asyncio.current_task()
        try:
            while more:
                message = await receive()
                parts.append(message.get("body", b""))
                more = message.get("more_body", False)
                self._grow(upload, len(parts[-1]))
        except asyncio.CancelledError:
            was_dropped = upload not in self._open
            if was_dropped and upload.reader and not upload.reader.uncancel():
                raise RefusalError(408, "The body arrived too slowly. Send it again.") from None
            raise
        finally:
            upload.reader = None
        return b"".join(parts)

    def _grow(self, upload: Upload, added: int) -> None:
        if (upload.size + added) // _PROGRESS_BYTES > upload.size // _PROGRESS_BYTES:
            upload.progressed_at = time.monotonic()
        upload.size += added
        self._bytes += added
        self._admit(upload, to_come=0)

    def _admit(self, upload: Upload, to_come: int) -> None:
        if upload.size + to_come > limits.MAX_REQUEST_BYTES:
            raise RefusalError(413, f"The body is past the limit of {limits.MAX_REQUEST_BYTES >> 20} MiB. Split it.")
        while not self._has_room(upload, to_come):
            if not self._drop_a_stalled_one(but=upload):
                raise RefusalError(503, "The server has too many requests waiting. Try again shortly.")

    def _has_room(self, upload: Upload, to_come: int) -> bool:
        if len(self._open) > limits.MAX_PENDING_REQUESTS:
            return False
        # Small bodies never wait for large ones. Together they can take as much again as those.
        is_small = upload.size + to_come <= limits.MAX_PENDING_BYTES // limits.MAX_PENDING_REQUESTS
        return is_small or self._bytes + to_come <= limits.MAX_PENDING_BYTES

    def _drop_a_stalled_one(self, but: Upload) -> bool:
        arriving = [each for each in self._open if each.reader and each is not but]
        slowest = min(arriving, key=lambda each: each.progressed_at, default=None)
        if slowest is None or time.monotonic() - slowest.progressed_at < _STALL_SECONDS:
            return False
        self._drop(slowest)
        return True

    def _check_after(self, seconds: float) -> None:
        self._timed_in = asyncio.get_running_loop()
        self._timed_in.call_later(seconds, self._drop_the_overdue)

    def _drop_the_overdue(self) -> None:
        self._timed_in = None
        now = time.monotonic()
        seconds_left = {each: each.started_at + _BODY_SECONDS - now for each in self._open if each.reader}
        for upload, seconds in seconds_left.items():
            if seconds <= 0:
                self._drop(upload)
        if coming := [seconds for seconds in seconds_left.values() if seconds > 0]:
            self._check_after(min(coming))

    def _drop(self, upload: Upload) -> None:
        """End the wait for a body, whose request then gets a 408."""
        assert upload.reader is not None
        self.release(upload)
        upload.reader.cancel()


def _unpacked(body: bytes) -> bytes:
    """At most one byte past the limit, however much the body would unpack to."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            return file.read(limits.MAX_REQUEST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BroadloomError("The body is not whole and valid gzip, as its Content-Encoding says. Mend it.") from error
