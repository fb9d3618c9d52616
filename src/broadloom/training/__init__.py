"""Training: one compiled step and one loop for every model.

`fit` is the whole run. It makes three values and hands them to a `Learner`, which decides which networks to train:

- `TrainingData` (`data`): the encoded rows with their folds, the encoder and the task. `rows` makes them.
- `RunControl` (`control`): the time limit, the `checkpoint`, the `callbacks`, and stopping on a signal.
- `Strategy` (`strategy`, `distributed`): where the rows are kept and where an epoch runs, here or on Dask.

A learner (`single_network`, `warm_start`, or the default model's in `broadloom.auto`) describes each `member` and calls
`loop.train_members`. The loop runs epochs, and after each one does the `scoring` and the `early_stopping`. Within an
epoch, the `executor` feeds chunks of batches (`batching`) to the compiled `step`.
"""
