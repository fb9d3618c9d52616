"""Receiving the bodies of requests in bounded memory, in such a way that stalled uploads keep no others out.

The requests in progress may together take `limits.MAX_PENDING_BYTES`, and there may be `limits.MAX_PENDING_REQUESTS`
of them. When one more does not fit, stalled uploads are dropped with a 408. If there are none, it gets a 503.
"""

import asyncio
import gzip
import io
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.types import Receive

from broadloom import limits
from broadloom.deploy.serving.protocol import RETRY_SOON
from broadloom.errors import BroadloomError

_BODY_SECONDS = 30
"""The time for a whole body to arrive. The largest then needs about 2 Mbit/s."""
_PROGRESS_BYTES = 64 << 10
"""An upload makes progress each time that this much more has arrived, so that a trickle does not count."""
_STALL_SECONDS = 0.25
"""An upload without progress for this long is stalled. It is dropped only if its room is needed."""
_PLAIN_ENCODINGS = (b"", b"identity")
_GZIP_ENCODINGS = (b"gzip", b"x-gzip")


@dataclass(eq=False, slots=True)
class Upload:
    """One request's claim on the server's memory, from its headers to its reply."""

    size: int = 0
    """The bytes of its body so far."""
    started_at: float = 0.0
    progressed_at: float = 0.0
    reader: asyncio.Task[Any] | None = None
    """The task that waits for the body, while that is still arriving."""


class Uploads:
    """The requests in progress: those whose body is arriving, and those that wait for their predictions."""

    def __init__(self) -> None:
        self._in_progress: set[Upload] = set()
        self._total_bytes = 0
        self._timer_loop: asyncio.AbstractEventLoop | None = None
        """The loop in which `_drop_overdue` is scheduled, if it is. A timer for each request would slow small ones."""

    async def receive_body(self, upload: Upload, headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
        """A request's whole body, decompressed.

        Args:
            upload: A new one. Whatever happens, the caller must `release` it afterwards.
            headers: The request's, with their names in lower case.
            receive: The request's ASGI channel.
        """
        self._in_progress.add(upload)
        encoding = headers.get(b"content-encoding", b"").lower()
        if encoding not in _PLAIN_ENCODINGS and encoding not in _GZIP_ENCODINGS:
            message = "The body's Content-Encoding is unknown. Send it plain, or as gzip."
            raise HTTPException(415, message, {"Accept-Encoding": "gzip"})
        self._make_room(upload, bytes_to_come=int(headers.get(b"content-length", 0)))
        body = await self._read(upload, receive)
        if encoding in _GZIP_ENCODINGS:
            body = await asyncio.to_thread(_decompress, body)
            self._add_bytes(upload, len(body) - upload.size)
        return body

    def release(self, upload: Upload) -> None:
        """Give an upload's room to others."""
        if upload in self._in_progress:
            self._in_progress.remove(upload)
            self._total_bytes -= upload.size

    async def _read(self, upload: Upload, receive: Receive) -> bytes:
        upload.started_at = upload.progressed_at = time.monotonic()
        if self._timer_loop is not asyncio.get_running_loop():
            self._start_timer(_BODY_SECONDS)
        upload.reader = asyncio.current_task()
        chunks = []
        try:
            while True:
                message = await receive()
                chunk = message.get("body", b"")
                chunks.append(chunk)
                self._add_bytes(upload, len(chunk))
                if not message.get("more_body", False):
                    return b"".join(chunks)
        except asyncio.CancelledError:
            was_dropped = upload not in self._in_progress
            if was_dropped and upload.reader:
                other_cancellations = upload.reader.uncancel()  # such as by the server's shutdown
                if not other_cancellations:
                    advice = "The body arrived too slowly. Send it again."
                    raise HTTPException(408, advice, {"Connection": "close"}) from None
            raise
        finally:
            upload.reader = None

    def _add_bytes(self, upload: Upload, count: int) -> None:
        new_size = upload.size + count
        if new_size // _PROGRESS_BYTES > upload.size // _PROGRESS_BYTES:
            upload.progressed_at = time.monotonic()
        upload.size = new_size
        self._total_bytes += count
        self._make_room(upload, bytes_to_come=0)

    def _make_room(self, upload: Upload, bytes_to_come: int) -> None:
        """Drop stalled uploads until this one fits, or refuse it."""
        if upload.size + bytes_to_come > limits.MAX_REQUEST_BYTES:
            raise HTTPException(413, f"The body is past the limit of {limits.MAX_REQUEST_BYTES >> 20} MiB. Split it.")
        while not self._has_room(upload, bytes_to_come):
            stalled = self._longest_stalled(other_than=upload)
            if stalled is None:
                raise HTTPException(503, "The server has too many requests waiting. Try again shortly.", RETRY_SOON)
            self._drop(stalled)

    def _has_room(self, upload: Upload, bytes_to_come: int) -> bool:
        if len(self._in_progress) > limits.MAX_PENDING_REQUESTS:
            return False
        # A small body always fits, so that large ones cannot keep it out. Small ones at most double the total.
        is_small = upload.size + bytes_to_come <= limits.MAX_PENDING_BYTES // limits.MAX_PENDING_REQUESTS
        return is_small or self._total_bytes + bytes_to_come <= limits.MAX_PENDING_BYTES

    def _arriving(self) -> list[Upload]:
        return [upload for upload in self._in_progress if upload.reader is not None]

    def _longest_stalled(self, other_than: Upload) -> Upload | None:
        others = [upload for upload in self._arriving() if upload is not other_than]
        slowest = min(others, key=lambda upload: upload.progressed_at, default=None)
        if slowest is None or time.monotonic() - slowest.progressed_at < _STALL_SECONDS:
            return None
        return slowest

    def _start_timer(self, seconds: float) -> None:
        self._timer_loop = asyncio.get_running_loop()
        self._timer_loop.call_later(seconds, self._drop_overdue)

    def _drop_overdue(self) -> None:
        """Drop the uploads whose time is up, and set the timer for the next one."""
        self._timer_loop = None
        now = time.monotonic()
        seconds_of_others = []
        for upload in self._arriving():
            seconds_left = upload.started_at + _BODY_SECONDS - now
            if seconds_left > 0:
                seconds_of_others.append(seconds_left)
            else:
                self._drop(upload)
        if seconds_of_others:
            self._start_timer(min(seconds_of_others))

    def _drop(self, upload: Upload) -> None:
        """End the wait for a body. `_read` turns the cancellation into a 408."""
        assert upload.reader is not None
        self.release(upload)
        upload.reader.cancel()


def _decompress(body: bytes) -> bytes:
    """At most one byte past the limit, however much the body would decompress to."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            return file.read(limits.MAX_REQUEST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BroadloomError("The body is not whole and valid gzip, as its Content-Encoding says. Mend it.") from error
