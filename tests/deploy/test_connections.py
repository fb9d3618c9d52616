"""Clients that go quiet, against a real server on 127.0.0.1."""

import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest
import uvicorn

from broadloom.deploy.serving import connections

REQUEST = b"GET / HTTP/1.1\r\n\r\n"
CAPACITY = 10


async def app(scope, receive, send):
    """Replies without reading the body, with as many bytes as the path says."""
    body = bytes(int(scope["path"][1:] or 0))
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
    await send({"type": "http.response.body", "body": body})


@pytest.fixture(scope="module")
def running():
    settings = {"lifespan": "off", "ws": "none", "log_config": None, "timeout_keep_alive": 100}
    server = uvicorn.Server(uvicorn.Config(app, http=connections.Connection, limit_concurrency=CAPACITY, **settings))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield server, listener.getsockname()
        server.should_exit = True
        thread.join()


@pytest.fixture
def connect(running):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(socket.create_connection(running[1], timeout=20))


def is_answered(client):
    client.sendall(REQUEST)
    return client.recv(1000).startswith(b"HTTP/1.1 200")


def is_closed_while_sending(client, trickle):
    """Whether the server hangs up on a client that sends this again and again."""
    client.settimeout(0.02)
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            with suppress(TimeoutError):
                client.sendall(trickle)
                if not client.recv(1000):
                    return True
        except ConnectionError:
            return True
    return False


@pytest.mark.parametrize(
    ("answered_before", "start", "trickle"),
    [
        (False, b"", b""),
        (False, b"GET / HTTP/1.1\r\nName: ", b"x"),
        (True, b"GET / HT", b""),
        (True, b"", b"\r\n"),
        (False, b"POST / HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n", b"x"),
    ],
    ids=["silent", "endless headers", "half a second request", "blank lines", "body after the reply"],
)
def test_a_connection_without_a_request_is_closed(connect, monkeypatch, answered_before, start, trickle):
    monkeypatch.setattr(connections, "_HEADER_SECONDS", 0.3)
    client = connect()
    assert not answered_before or is_answered(client)
    client.sendall(start)
    assert is_closed_while_sending(client, trickle)


def test_a_connection_may_rest_between_requests(connect, monkeypatch):
    monkeypatch.setattr(connections, "_HEADER_SECONDS", 0.3)
    client = connect()
    assert is_answered(client)
    time.sleep(0.5)
    assert is_answered(client)


def test_a_client_that_does_not_read_its_reply_is_dropped(connect, monkeypatch):
    monkeypatch.setattr(connections, "_READ_SECONDS", 0.05)
    size = 50 << 20  # more than the sockets' buffers hold
    client = connect()
    client.sendall(b"GET /%d HTTP/1.1\r\n\r\n" % size)
    client.recv(1)
    time.sleep(0.7)
    received = 0
    with suppress(ConnectionError):
        while part := client.recv(1 << 20):
            received += len(part)
    assert received < size


def test_idle_connections_make_room_for_new_ones(connect):
    idle = [connect() for _ in range(3 * CAPACITY)]
    assert is_answered(connect())
    assert is_closed_while_sending(idle[0], b"")
