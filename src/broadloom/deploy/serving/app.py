"""The server's ASGI application: its token, its routes, and errors as replies.

Starlette's `Router` does the routing. The routes that predict are plain ASGI endpoints, and the application is no
`Starlette` object, for speed. Under load, a request of one row takes the server about 90 microseconds. The router is 5
of those, and Starlette's middleware with its `Request` and `Response` objects would add 10 to 15 more.
"""

import hmac
import re
from collections.abc import Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route, Router
from starlette.types import Receive, Scope, Send

from broadloom.deploy.serving import metadata, monitoring, openapi, protocol
from broadloom.deploy.serving.micro_batching import MicroBatcher
from broadloom.deploy.serving.reloading import LoadedModel, ModelFile
from broadloom.deploy.serving.uploads import Upload, Uploads
from broadloom.errors import BroadloomError

_MODEL_PATHS = ("/v1/models/{name}", "/v1/models/{name}/versions/{version}")
_VERSION_PATTERN = re.compile("[0-9]{1,18}")
"""A version is an int64."""
_LOADED_MODEL = "broadloom.model"
"""The key under which a `_ModelRoute` puts the request's `LoadedModel` into the ASGI scope."""


class App:
    """The application for one model file.

    Args:
        file: Holds the model, which is called by the file's stem.
        token: If given, every path but /health asks for it as a bearer token.
    """

    def __init__(self, file: ModelFile, token: str | None = None) -> None:
        self._file = file
        self._token = token.encode(errors="surrogateescape") if token else None
        self._router = Router(self._routes(), redirect_slashes=False, default=self._not_found)

    def _routes(self) -> list[Route]:
        """They are tried in order, so the busiest one comes first."""
        uploads = Uploads()
        batcher = MicroBatcher()
        routes: list[Route] = []
        for method in protocol.METHODS:
            endpoint = _PredictEndpoint(method, uploads, batcher)
            routes += [_ModelRoute(f"{path}:{method}", endpoint, "POST", self._file) for path in _MODEL_PATHS]
        for path in _MODEL_PATHS:
            routes.append(_ModelRoute(path, self._status, "GET", self._file))
            routes.append(_ModelRoute(f"{path}/metadata", self._metadata, "GET", self._file))
        routes.append(Route("/health", self._health))
        routes.append(Route("/metrics", self._metrics))
        routes.append(Route("/openapi.json", self._openapi))
        return routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # within an application, the router raises its 405, and does not send it as plain text
        try:
            if self._token and scope["path"] != "/health":
                _check_token(scope, self._token)
            await self._router(scope, receive, send)
        except (HTTPException, BroadloomError, MemoryError) as error:
            response = _error_response(error, scope["path"])
            await response(scope, receive, send)

    async def _status(self, request: Request) -> Response:
        return _JSONResponse(metadata.model_status(request.scope[_LOADED_MODEL]))

    async def _metadata(self, request: Request) -> Response:
        loaded: LoadedModel = request.scope[_LOADED_MODEL]
        return _JSONResponse(metadata.model_metadata(loaded.model, self._file.name, loaded.version))

    async def _health(self, request: Request) -> Response:
        return _JSONResponse({"status": "ok"})

    async def _metrics(self, request: Request) -> Response:
        loaded = self._file.current
        text = monitoring.prometheus_text(loaded.counters, self._file.name, loaded.version)
        return Response(text, media_type=monitoring.PROMETHEUS_MEDIA_TYPE)

    async def _openapi(self, request: Request) -> Response:
        loaded = self._file.current
        document = openapi.document(loaded.model, self._file.name, loaded.version, needs_token=bool(self._token))
        return _JSONResponse(document)

    async def _not_found(self, scope: Scope, receive: Receive, send: Send) -> None:
        advice = f"Send rows to /v1/models/{self._file.name}:predict."
        raise HTTPException(404, f"There is nothing at {scope['path']:.200}. {advice}")


class _ModelRoute(Route):
    """A route whose `{name}` must be the model's, and whose `{version}`, if it has one, must be the current one.

    The name is not written into the path, where Starlette would take braces in a file's name for a parameter.
    """

    def __init__(self, path: str, endpoint: Callable[..., Any], http_method: str, file: ModelFile) -> None:
        super().__init__(path, endpoint, methods=[http_method])
        self._file = file

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, child_scope = super().matches(scope)
        if match is not Match.NONE:
            params = child_scope["path_params"]
            has_malformed_version = "version" in params and not _VERSION_PATTERN.fullmatch(params["version"])
            if params["name"] != self._file.name or has_malformed_version:
                return Match.NONE, {}
        return match, child_scope

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        loaded = self._file.current  # read once: the request keeps this model, even if the file changes meanwhile
        version = scope["path_params"].get("version")
        if version is not None and int(version) != loaded.version:
            raise HTTPException(404, f"Version {version} is not being served. Ask for {loaded.version}, or for none.")
        scope[_LOADED_MODEL] = loaded
        await super().handle(scope, receive, send)


class _PredictEndpoint:
    """The ASGI endpoint for one of `protocol.METHODS`."""

    def __init__(self, method: str, uploads: Uploads, batcher: MicroBatcher) -> None:
        self._method = method
        self._uploads = uploads
        self._batcher = batcher

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        upload = Upload()
        try:
            body = await self._uploads.receive_body(upload, dict(scope["headers"]), receive)
            reply = await self._batcher.submit(scope[_LOADED_MODEL].model, self._method, body)
        finally:
            self._uploads.release(upload)
        del body  # it no longer counts towards the limits, and sending may have to wait for the client
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


class _JSONResponse(Response):
    """Starlette's own cannot encode a lone surrogate, which a message may quote from a request."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return protocol.encode_json(content)


def _check_token(scope: Scope, expected: bytes) -> None:
    authorization = dict(scope["headers"]).get(b"authorization", b"")
    scheme, _, token = authorization.partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), expected):
        message = "This server needs its token. Send the header 'Authorization: Bearer TOKEN'."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _error_response(error: HTTPException | BroadloomError | MemoryError, path: str) -> Response:
    if isinstance(error, BroadloomError):
        return _JSONResponse({"error": str(error)}, 400)
    if isinstance(error, MemoryError):
        message = "The server has too little memory for this request. Split it."
        return _JSONResponse({"error": message}, 503, protocol.RETRY_SOON)
    message = error.detail
    if error.status_code == 405 and error.headers:  # from the router, whose message gives no advice
        right_method, _, _ = error.headers["Allow"].partition(",")
        message = f"{path:.200} takes {right_method} requests."
    return _JSONResponse({"error": message}, error.status_code, error.headers)
