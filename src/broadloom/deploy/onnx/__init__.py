"""A model as an ONNX graph that takes raw columns.

The encoder and the networks are written against the Array API. Running them on ndonnx's symbolic arrays, in place of
NumPy's, traces the graph, so there is no second implementation of a column or a layer here.

- `export`: start here. It traces the graph, verifies it and writes it.
- `signature`: which inputs the graph has (`InputSpec`).
- `graph_inputs`: how the graph reads them: the ONNX version of `columns.Inputs`.
- `operators`: the ONNX operators that ndonnx lacks.
- `simplification`: removing nodes that only slow the traced graph down.
- `synthetic_rows`: the rows on which the graph must agree with `predict`.
"""
