"""Training on a Dask cluster.

`dask_strategy` gives each worker a shard of the rows and runs epochs in rounds. `local_sgd` is a worker's part of a
round, and the merging of its changes. `workers` runs tasks on them, and replaces one that is lost.
"""
