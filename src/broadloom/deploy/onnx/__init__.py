"""A model as an ONNX graph from raw columns."""
