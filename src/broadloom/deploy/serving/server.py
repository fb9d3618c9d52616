"""Starting the server: its socket, its token and Uvicorn's settings."""

import gc
import ipaddress
import logging
import os
import socket
import sys
from urllib.parse import quote

from broadloom.deploy.serving.reloading import ModelFile
from broadloom.errors import BroadloomError, check_count, needs_extra

with needs_extra("serve", "The server"):
    import uvicorn

    from broadloom.deploy.serving import connections
    from broadloom.deploy.serving.app import App

TOKEN_VARIABLE = "BROADLOOM_TOKEN"
_HIGHEST_PORT = 65_535
_BACKLOG = 2048
"""How many connections may wait to be accepted. It is Uvicorn's default."""
_KEEP_ALIVE_SECONDS = 125
"""Longer than a proxy's usual 60 or 120, so that a proxy never reuses a connection that the server is closing."""
_SHUTDOWN_SECONDS = 10
"""How long requests may take to finish after a signal. It is well within the 30 s that Kubernetes allows."""


def serve(path: str | os.PathLike[str], host: str = "127.0.0.1", port: int = 8501) -> None:
    """Serve a model until a signal says to stop. This takes over the process: its signals, logging and collector.

    Args:
        path: The model file. A new model that is written there takes the old one's place.
        host: The address to listen on.
        port: By default TensorFlow Serving's. 0 takes any free port.
    """
    token = _token_from_environment()
    file = ModelFile(path)
    with _listen(host, port) as listener, file.watch(_log):
        address, port, *_ = listener.getsockname()
        if token is None and not ipaddress.ip_address(address).is_loopback:
            _log(f"Anyone who can reach {address} can use the model. Set {TOKEN_VARIABLE} to ask for a token.")
        # Notices about rows would come with every request, and put clients' values in the log. /metrics has counts.
        logging.getLogger("broadloom").setLevel(logging.ERROR)
        config = _uvicorn_config(App(file, token))
        gc.freeze()  # so that collections, which pause every request, skip the libraries' objects
        url_host = f"[{address}]" if ":" in address else address
        _log(f"Serving http://{url_host}:{port}/v1/models/{quote(file.name)}:predict")
        uvicorn.Server(config).run([listener])


def _token_from_environment() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token is None:
        return None
    if not token.strip():
        raise BroadloomError(f"{TOKEN_VARIABLE} is set but empty. Give it a token, or unset it to serve without one.")
    return token.strip()


def _listen(host: str, port: int) -> socket.socket:
    check_count("`port`", port, 0, _HIGHEST_PORT)
    if not host.strip():
        raise BroadloomError("`host` is empty. Give an address, such as 127.0.0.1.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        # A name that cannot be resolved has a negative code, and one that cannot be encoded is a TypeError.
        code = getattr(error, "errno", None)
        cause = os.strerror(code) if code and code > 0 else "no such address"
        raise BroadloomError(f"Cannot listen on {host}, port {port}: {cause}. Choose another host or port.") from error


def _uvicorn_config(app: App) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=connections.Connection,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=connections.max_connections(),
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )


def _log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
