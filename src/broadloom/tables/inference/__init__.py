"""Deciding what each column of a training table means, and how its cells are written.

`schema` runs the whole, and `kinds` chooses a column's kind. Each kind has a module that makes its `Field`, with the
thresholds that it goes by at the top.
"""
