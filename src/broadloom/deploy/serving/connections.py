"""Connections that cannot tie the server up: by never sending, never finishing their headers, or never reading."""

import asyncio
import sys
from typing import Any

from broadloom import limits
from broadloom.errors import needs_extra

with needs_extra("serve", "The server"):
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_HEADER_SECONDS = 10
"""From a connection's opening, or from a later request's first byte, to the end of the headers."""
_READ_SECONDS = 30
"""How long a client may leave a reply unread."""
_MOST_CONNECTIONS = 8192
_SPARE_FILES = 128
"""For the model file, for libraries, and for connections that are accepted before an idle one is dropped."""


def capacity() -> int:
    """How many connections the server can keep open."""
    if sys.platform == "win32":
        return _MOST_CONNECTIONS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files == resource.RLIM_INFINITY:
        return _MOST_CONNECTIONS
    return min(_MOST_CONNECTIONS, max(files - _SPARE_FILES, files // 2))


class Connection(HttpToolsProtocol):
    """Uvicorn times out only the pause after a reply, and its fast parser would collect headers without end."""

    _header_bytes = 0
    _heard_at = 0.0
    _header_timer: asyncio.TimerHandle | None = None
    _read_timer: asyncio.TimerHandle | None = None

    @property
    def _has_request(self) -> bool:
        """Whether a request's headers have arrived, and its reply is still to come."""
        return self.cycle is not None and not self.cycle.response_complete

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._heard_at = self.loop.time()
        self._header_timer = self.loop.call_later(_HEADER_SECONDS, transport.abort)
        if self.limit_concurrency and len(self.connections) >= self.limit_concurrency:
            self._drop_the_idlest()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._header_timer, self._read_timer):
            if timer:
                timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._heard_at = self.loop.time()
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > limits.MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are past the limit of {limits.MAX_HEADER_BYTES >> 20} MiB.")
        if not self._has_request:  # these are part of the headers, or the rest of a body that was refused
            self._header_timer = self._header_timer or self.loop.call_later(_HEADER_SECONDS, self.transport.abort)
        elif self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_reading(unread_before=sys.maxsize)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._read_timer:
            self._read_timer.cancel()

    def _check_reading(self, unread_before: int) -> None:
        unread = self.transport.get_write_buffer_size()
        if unread < unread_before:
            self._read_timer = self.loop.call_later(_READ_SECONDS, self._check_reading, unread)
        else:
            self.transport.abort()

    def _drop_the_idlest(self) -> None:
        """Make room for this connection. If every other is being answered, Uvicorn gives this one a 503."""
        others = (each for each in self.connections if isinstance(each, Connection) and each is not self)
        waiting_for_client = [each for each in others if not each._has_request or each.cycle.more_body]
        if waiting_for_client:
            idlest = min(waiting_for_client, key=lambda each: each._heard_at)
            self.connections.discard(idlest)
            idlest.transport.abort()
