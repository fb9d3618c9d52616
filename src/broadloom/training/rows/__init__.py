"""From a table to encoded training rows. Nothing here imports JAX.

Training reads its rows twice. `source` opens the table as a `Shard`, or several on a cluster. The first pass, `scan`,
gathers statistics, from which the `split` is chosen and the feature columns are fitted. The second pass turns rows into
one matrix by `encoding`, and shuffles them into the pages of a `cache`.

`given` reads the rows of the `valid` option, and `entities` finds rows that come from one person or thing.
"""
