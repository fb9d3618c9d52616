"""Serving a model file over HTTP."""

import gc
import ipaddress
import logging
import os
import socket
import sys
from urllib.parse import quote

from broadloom.deploy.serving import connections
from broadloom.deploy.serving.app import App
from broadloom.deploy.serving.reloading import ModelFile
from broadloom.errors import BroadloomError, check_count, needs_extra

with needs_extra("serve", "The server"):
    import uvicorn

TOKEN_VARIABLE = "BROADLOOM_TOKEN"


def serve(path: str | os.PathLike[str], host: str = "127.0.0.1", port: int = 8501) -> None:
    """Answer requests until a signal says to stop. Port 0 takes any free port."""
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not token.strip():
        raise BroadloomError(f"{TOKEN_VARIABLE} is set but empty. Give it a token, or unset it to serve without one.")
    file = ModelFile(path)
    with _listening(host, port) as listener, file.watched(_say):
        address, port = listener.getsockname()[:2]
        if not token and not ipaddress.ip_address(address).is_loopback:
            _say(f"Anyone who can reach {address} can use the model. Set {TOKEN_VARIABLE} to ask for a token.")
        # Notices about rows would come with every request, and put clients' values in the log. /metrics has counts.
        logging.getLogger("broadloom").setLevel(logging.ERROR)
        config = uvicorn.Config(
            App(file, token and token.strip()),
            http=connections.Connection,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=connections.capacity(),
            timeout_keep_alive=125,  # longer than a proxy's usual, so that it never reuses a closing connection
            timeout_graceful_shutdown=10,
        )
        gc.freeze()  # so that collections, which pause every request, skip the libraries' objects
        place = f"[{address}]" if ":" in address else address
        _say(f"Serving http://{place}:{port}/v1/models/{quote(file.path.stem)}:predict")
        uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    check_count("port", port, 0, 65_535)
    if not host.strip():
        raise BroadloomError("host is empty. Give an address, such as 127.0.0.1.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = os.strerror(code) if (code := getattr(error, "errno", 0) or 0) > 0 else "no such address"
        raise BroadloomError(f"Cannot listen on {host}, port {port}: {cause}. Choose another host or port.") from error


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
