"""From a request's body to its reply. Small requests that arrive together go through the model as one batch.

For a few rows, the time goes into the number of NumPy's calls and not into their size, so a batch costs little more
than one row. No request waits for a batch to fill.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from broadloom import tables
from broadloom.deploy.serving import protocol, request_table
from broadloom.deploy.serving.protocol import PredictRequest
from broadloom.prediction.predictor import FEW_ROWS

if TYPE_CHECKING:
    from broadloom.model import Model

TypedCells = dict[str, list[Any]]
"""By field key, as `tables.read_rows` gives them."""

_MAX_SMALL_BODY_BYTES = 32 << 10
"""Parsing a larger body in the event loop would hold up every other request."""
_MAX_SMALL_LIST_ITEMS = 64
"""Every row of a batch is padded to its longest list, so one long list would slow all of them."""
_MAX_BATCH_REQUESTS = 64
"""Bounds the memory of a batch."""


@dataclass(slots=True)
class _QueuedRequest:
    request: PredictRequest
    cells: TypedCells
    reply: asyncio.Future[bytes]


class MicroBatcher:
    """Predicts small requests in the event loop, in batches. The others take turns in one thread, to bound memory."""

    def __init__(self) -> None:
        self._queues: dict[Model, list[_QueuedRequest]] = {}
        """There are two models for a moment when the file changes."""
        self._executor = ThreadPoolExecutor(max_workers=1)

    def submit(self, model: "Model", method: str, body: bytes) -> asyncio.Future[bytes]:
        """The future body of the reply to a request for one of `protocol.METHODS`."""
        loop = asyncio.get_running_loop()
        if len(body) <= _MAX_SMALL_BODY_BYTES:
            request = protocol.parse_request(model, method, body)
            cells = _read_if_small(model, request)
            if cells is not None:
                if not self._queues:
                    loop.call_soon(self._flush)  # it runs once every request that is ready has had its turn to join
                queued = _QueuedRequest(request, cells, loop.create_future())
                self._queues.setdefault(model, []).append(queued)
                return queued.reply
        return loop.run_in_executor(self._executor, _reply_alone, model, method, body)

    def _flush(self) -> None:
        queues = self._queues
        self._queues = {}
        for model, queue in queues.items():
            for start in range(0, len(queue), _MAX_BATCH_REQUESTS):
                _reply_to_batch(model, queue[start : start + _MAX_BATCH_REQUESTS])


def _read_if_small(model: "Model", request: PredictRequest) -> TypedCells | None:
    """The cells of a request that can join a batch. None if it is too large, or if some value needs a closer look."""
    if not 0 < len(request.rows) <= FEW_ROWS:
        return None
    cells = tables.read_rows(request.rows, model.schema)
    if cells is None:
        return None
    for column in cells.values():
        if type(column[0]) is list and max(map(len, column)) > _MAX_SMALL_LIST_ITEMS:
            return None
    return cells


def _reply_to_batch(model: "Model", batch: list[_QueuedRequest]) -> None:
    try:
        inputs = model.predictor.inputs(_concatenate_cells(batch))
        named = protocol.named_outputs(model, model.predictor(inputs))
    except Exception as error:
        _isolate_error(model, batch, error)
        return

    start = 0
    for queued in batch:
        stop = start + len(queued.request.rows)
        if not queued.reply.cancelled():
            of_request = {name: values[start:stop] for name, values in named.items()}
            queued.reply.set_result(protocol.encode_reply(model, queued.request, of_request))
        start = stop


def _concatenate_cells(batch: list[_QueuedRequest]) -> TypedCells:
    cells: TypedCells = {key: [] for key in batch[0].cells}
    for key, column in cells.items():
        for queued in batch:
            column += queued.cells[key]
    return cells


def _isolate_error(model: "Model", batch: list[_QueuedRequest], error: Exception) -> None:
    """Try the requests of a failed batch one by one, so that the error reaches only the request that caused it."""
    if len(batch) > 1:
        for queued in batch:
            _reply_to_batch(model, [queued])
    elif not batch[0].reply.cancelled():
        batch[0].reply.set_exception(error)


def _reply_alone(model: "Model", method: str, body: bytes) -> bytes:
    request = protocol.parse_request(model, method, body)
    outputs = request_table.predict(model, request)
    return protocol.encode_reply(model, request, protocol.named_outputs(model, outputs))
