"""For training loops that users write.

- `dataset`: `Dataset`, which gives batches of features and labels. It is built from:
    - `loaded_table`: the typed rows in memory, and the columns that were fitted on them;
    - `packing`: those rows as arrays, by name or through feature columns;
    - `ordering`: the steps, such as `shuffle` and `batch`, that decide which rows make each item.
- `trainer`: `Trainer`, which takes compiled steps.
- `conversion`: `to_model`, from a trained network to an ordinary `Model`.
"""
