"""Optimizers, for `train` and for users' own loops alike.

- `settings`: what a user chooses, and `defaults`: what is filled in.
- `update_rule`: those settings as an Optax transformation. `ftrl` is the one that Optax lacks.
- `sparse_updates`: applying one to only the rows of a lookup table that a batch uses.
- `flat_tree`: parameters as a few vectors.
- `minimization`: `bl.minimize`.
"""
