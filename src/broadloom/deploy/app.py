"""The server's routes, its token and its limits, as a plain ASGI application."""

import asyncio
import hmac
import re
from collections.abc import Awaitable, Callable
from typing import Any

from broadloom import limits
from broadloom.deploy import descriptions
from broadloom.deploy.answering import Answerer, encoded
from broadloom.deploy.protocol import VERBS, RefusalError
from broadloom.deploy.watching import ModelFile, Served
from broadloom.errors import BroadloomError

Message = dict[str, Any]
_BODY_SECONDS = 30
_ADVICE = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")], 408: [(b"connection", b"close")]}


class App:
    def __init__(self, file: ModelFile, token: str | None = None) -> None:
        self._file, self._name, self._token = file, file.path.stem, token and token.encode(errors="surrogateescape")
        ending = f"(:(?:{'|'.join(VERBS)})|/metadata|)"
        self._route = re.compile(f"/v1/models/{re.escape(self._name)}(?:/versions/([0-9]{{1,18}}))?{ending}")
        self._answer = Answerer()
        self._pending = self._pending_bytes = 0

    async def __call__(
        self, scope: Message, receive: Callable[[], Awaitable[Message]], send: Callable[[Message], Awaitable[None]]
    ) -> None:
        try:
            status, body = 200, await self._handle(scope, receive)
        except (RefusalError, BroadloomError) as error:
            status, body = getattr(error, "status", 400), encoded({"error": str(error)})
        except MemoryError:
            status, body = 503, encoded({"error": "The server has too little memory for this request. Split it."})
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if status != 200:
            headers += _ADVICE.get(status, [])
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _handle(self, scope: Message, receive: Callable[[], Awaitable[Message]]) -> bytes:
        path, headers, served = scope["path"], dict(scope["headers"]), self._file.served
        if self._token and path != "/health":
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
                raise RefusalError(401, "This server needs its token. Send the header 'Authorization: Bearer TOKEN'.")
        route = self._route.fullmatch(path)
        if route is None and path not in ("/health", "/openapi.json"):
            raise RefusalError(404, f"There is nothing at {path[:200]}. Send rows to /v1/models/{self._name}:predict.")
        version, ending = route.groups() if route else (None, path)
        if version and int(version) != served.version:
            raise RefusalError(404, f"Version {version} is not being served. Ask for {served.version}, or for none.")
        methods = ("POST",) if ending.startswith(":") else ("GET", "HEAD")
        if scope["method"] not in methods:
            raise RefusalError(405, f"{path[:200]} takes {methods[0]} requests.")
        if scope["method"] == "POST":
            return await self._predict(served, ending[1:], int(headers.get(b"content-length", 0)), receive)
        return encoded(self._describe(served, ending))

    def _describe(self, served: Served, what: str) -> dict[str, Any]:
        if what == "/health":
            return {"status": "ok"}
        if what == "/openapi.json":
            return descriptions.openapi(served.model, self._name, served.version, bool(self._token))
        if what == "/metadata":
            return descriptions.metadata(served.model, self._name, served.version)
        note = "The model file has changed and cannot be loaded. See the server's log." if served.problem else ""
        status = {"error_code": "OK", "error_message": note}
        return {"model_version_status": [{"version": str(served.version), "state": "AVAILABLE", "status": status}]}

    async def _predict(
        self, served: Served, verb: str, declared: int, receive: Callable[[], Awaitable[Message]]
    ) -> bytes:
        parts, size, more = [], 0, True
        self._pending += 1
        try:
            self._admit(declared, declared)
            async with asyncio.timeout(_BODY_SECONDS):
                while more:
                    message = await receive()
                    parts.append(part := message.get("body", b""))
                    size, more = size + len(part), message.get("more_body", False)
                    self._pending_bytes += len(part)
                    self._admit(size, 0)
            parts = [b"".join(parts)]
            return await self._answer(served.model, verb, parts[0])
        except TimeoutError as error:
            raise RefusalError(408, f"The body took over {_BODY_SECONDS} seconds to arrive. Send it again.") from error
        finally:
            self._pending -= 1
            self._pending_bytes -= size

    def _admit(self, size: int, to_come: int) -> None:
        if size > limits.MAX_REQUEST_BYTES:
            raise RefusalError(413, f"The body is past the limit of {limits.MAX_REQUEST_BYTES >> 20} MiB. Split it.")
        if self._pending > limits.MAX_PENDING_REQUESTS or self._pending_bytes + to_come > limits.MAX_PENDING_BYTES:
            raise RefusalError(503, "The server has too many requests waiting. Try again shortly.")
