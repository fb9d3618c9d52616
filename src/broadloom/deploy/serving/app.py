"""The server's routes and its token, as a plain ASGI application."""

import hmac
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from broadloom.deploy.serving import metadata, monitoring
from broadloom.deploy.serving.micro_batching import Answerer, encoded
from broadloom.deploy.serving.protocol import VERBS, RefusalError
from broadloom.deploy.serving.reloading import ModelFile, Served
from broadloom.deploy.serving.uploads import Receive, Upload, Uploads
from broadloom.errors import BroadloomError

Message = dict[str, Any]
_JSON = b"application/json"
_SERVER_PATHS = ("/health", "/metrics", "/openapi.json")


class App:
    """Answers for the model that `file` holds. With a `token`, every route but /health asks for it."""

    def __init__(self, file: ModelFile, token: str | None = None) -> None:
        self._file = file
        self._name = file.path.stem
        self._token = token.encode(errors="surrogateescape") if token else b""
        ending = f"(:(?:{'|'.join(VERBS)})|/metadata|)"
        self._route = re.compile(f"/v1/models/{re.escape(self._name)}(?:/versions/([0-9]{{1,18}}))?{ending}")
        self._answer = Answerer()
        self._uploads = Uploads()

    async def __call__(self, scope: Message, receive: Receive, send: Callable[[Message], Awaitable[None]]) -> None:
        status, content_type = 200, _JSON
        advice: Mapping[bytes, bytes] = {}
        try:
            content_type, body = await self._handle(scope, receive)
        except (RefusalError, BroadloomError, MemoryError) as error:
            refusal = _as_refusal(error)
            status, advice, body = refusal.status, refusal.headers, encoded({"error": str(refusal)})
        headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *advice.items()]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _handle(self, scope: Message, receive: Receive) -> tuple[bytes, bytes]:
        """The reply's content type and its body."""
        path, headers, served = scope["path"], dict(scope["headers"]), self._file.served
        if self._token and path != "/health":
            self._check_token(headers)
        route = self._route.fullmatch(path)
        if route is None and path not in _SERVER_PATHS:
            raise RefusalError(404, f"There is nothing at {path[:200]}. Send rows to /v1/models/{self._name}:predict.")
        version, ending = route.groups() if route else (None, path)
        if version and int(version) != served.version:
            raise RefusalError(404, f"Version {version} is not being served. Ask for {served.version}, or for none.")
        methods = ("POST",) if ending.startswith(":") else ("GET", "HEAD")
        if scope["method"] not in methods:
            allowed = {b"allow": ", ".join(methods).encode()}
            raise RefusalError(405, f"{path[:200]} takes {methods[0]} requests.", allowed)
        if scope["method"] != "POST":
            return self._describe(served, ending)
        upload = Upload()
        try:
            body = await self._uploads.receive(upload, headers, receive)
            return _JSON, await self._answer(served.model, ending[1:], body)
        finally:
            self._uploads.release(upload)

    def _check_token(self, headers: Mapping[bytes, bytes]) -> None:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
            raise RefusalError(401, "This server needs its token. Send the header 'Authorization: Bearer TOKEN'.")

    def _describe(self, served: Served, what: str) -> tuple[bytes, bytes]:
        if what == "/metrics":
            return monitoring.METRICS_TYPE, monitoring.metrics(served.counts, self._name, served.version)
        if what == "/health":
            return _JSON, encoded({"status": "ok"})
        if what == "/openapi.json":
            return _JSON, encoded(metadata.openapi(served.model, self._name, served.version, bool(self._token)))
        if what == "/metadata":
            return _JSON, encoded(metadata.metadata(served.model, self._name, served.version))
        return _JSON, encoded(metadata.status(served.version, served.problem))


def _as_refusal(error: Exception) -> RefusalError:
    if isinstance(error, MemoryError):
        return RefusalError(503, "The server has too little memory for this request. Split it.")
    return error if isinstance(error, RefusalError) else RefusalError(400, str(error))
