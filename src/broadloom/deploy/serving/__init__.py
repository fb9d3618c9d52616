"""A model file behind an HTTP server that speaks TensorFlow Serving's REST protocol.

A request for predictions passes through these modules, in this order:

- `server`: start here. It opens the socket and runs Uvicorn.
- `connections`: timeouts and limits for clients that are slow or silent.
- `app`: the token, the routes, and errors as replies.
- `uploads`: receiving the body, in bounded memory.
- `protocol`: the body as rows, and outputs as the reply.
- `micro_batching`: small requests that arrive together go through the model as one batch.
- `request_table`: any other request is read as a table.

Beside them:

- `reloading`, `compatibility`: serving a new model when the file changes, if it suits the old one's clients.
- `monitoring`: the counts of `/metrics`.
- `metadata`, `openapi`: what the server says about its model.
"""
