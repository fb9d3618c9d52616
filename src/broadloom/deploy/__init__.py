"""A model in production. Each of the two ways needs the extra that is named here.

- `onnx`: export as an ONNX graph, which runs without Broadloom (`broadloom[onnx]`).
- `serving`: an HTTP server that speaks TensorFlow Serving's REST protocol (`broadloom[serve]`).

Neither knows any particular task. What a deployed model returns comes from `Task.output_specs` and
`Task.named_outputs`.
"""
