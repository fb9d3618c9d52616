"""Keeping slow and silent clients from tying the server up.

This subclasses Uvicorn's HTTP protocol, which is not part of its public interface, because no setting of Uvicorn does
the job. Nor can the application do it, since it hears of a connection only once a request's headers are complete.

- Uvicorn's `timeout_keep_alive` covers only the pause after a reply. A client may send nothing on a new connection,
  trickle its headers or leave a reply unread, for ever. `Connection` has timers for those.
- Only the slow parser, h11, has a setting for the size of the headers. `Connection` gives httptools a limit.
- At `limit_concurrency`, Uvicorn refuses new requests, even if idle connections hold every place. `Connection` drops
  the one that has been idle for longest.

tests/deploy/test_connections.py runs a real Uvicorn, and so shows when a release changes what this relies on.
"""

import asyncio
import math
import sys

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from broadloom import limits

_HEADER_SECONDS = 10
"""From a connection's opening, or from a later request's first byte, to the end of the headers."""
_READ_SECONDS = 30
"""How long a client may go without reading any of its reply."""
_MAX_CONNECTIONS = 8192
"""Bounds the connections' memory where the limit of open files is high, or where there is none."""
_SPARE_FILES = 128
"""For the model file, for libraries, and for connections that are accepted before an idle one is dropped."""


def max_connections() -> int:
    """How many connections the server can keep open, within the process's limit of open files."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    max_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if max_files == resource.RLIM_INFINITY:
        return _MAX_CONNECTIONS
    files_for_connections = max(max_files - _SPARE_FILES, max_files // 2)
    return min(_MAX_CONNECTIONS, files_for_connections)


class Connection(HttpToolsProtocol):
    """One client's connection. Its public methods are callbacks of asyncio and of the parser."""

    _header_bytes = 0
    """How much has arrived since the last part of a body, or since the end of the last request."""
    _last_received_at = 0.0
    _header_timer: asyncio.TimerHandle | None = None
    _read_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._last_received_at = self.loop.time()
        self._start_header_timer()
        if self.limit_concurrency and len(self.connections) >= self.limit_concurrency:
            self._drop_longest_idle_connection()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_header_timer()
        self._stop_read_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._last_received_at = self.loop.time()
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > limits.MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are past the limit of {limits.MAX_HEADER_BYTES >> 20} MiB.")
        if self._has_open_request:
            self._stop_header_timer()
        else:  # the data is part of the headers, or the rest of a body that was refused
            self._start_header_timer()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._abort_unless_client_reads(unread_before=math.inf)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_read_timer()

    @property
    def _has_open_request(self) -> bool:
        """Whether a request's headers have arrived, and its reply is still to come."""
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def _waits_for_client(self) -> bool:
        """Whether the next move is the client's: to send a request, or the rest of its body."""
        return not self._has_open_request or self.cycle.more_body

    def _start_header_timer(self) -> None:
        if self._header_timer is None:
            self._header_timer = self.loop.call_later(_HEADER_SECONDS, self.transport.abort)

    def _stop_header_timer(self) -> None:
        if self._header_timer is not None:
            self._header_timer.cancel()
            self._header_timer = None

    def _abort_unless_client_reads(self, unread_before: float) -> None:
        """Check again and again that the bytes which wait for the client have become fewer."""
        unread = self.transport.get_write_buffer_size()
        if unread < unread_before:
            self._read_timer = self.loop.call_later(_READ_SECONDS, self._abort_unless_client_reads, unread)
        else:
            self.transport.abort()

    def _stop_read_timer(self) -> None:
        if self._read_timer is not None:
            self._read_timer.cancel()

    def _drop_longest_idle_connection(self) -> None:
        """Make room for this connection. If the server is at work for every other, Uvicorn gives this one a 503."""
        others = (other for other in self.connections if isinstance(other, Connection) and other is not self)
        idle = [other for other in others if other._waits_for_client]
        if idle:
            longest_idle = min(idle, key=lambda connection: connection._last_received_at)
            self.connections.discard(longest_idle)
            longest_idle.transport.abort()
