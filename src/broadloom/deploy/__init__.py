"""A model in production: an ONNX graph (`exporting`) and an HTTP server (`server`). Each needs an extra."""

import os

# ONNX Runtime reports its use to Microsoft unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
