"""From rows to outputs: numbers (rows,), or probabilities (rows, classes).

`predictor` takes typed rows through a weighted list of trained networks, in NumPy, or through `compiled` for very many.
`batches` feeds it from any source, and `frames` makes what `broadloom predict` writes.
"""
