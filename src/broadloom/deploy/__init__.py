"""A model in production: an ONNX graph (`exporting`) and an HTTP server (`server`). Each needs an extra."""
