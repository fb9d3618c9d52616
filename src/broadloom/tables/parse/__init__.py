"""From raw cells to typed values, as a column's `Field` says. Nothing here decides what a column means.

Each kind of column has one module, with a function that defines what one cell means and another that applies it to a
whole column. Polars takes the cells that are evidently clean, and each distinct other cell goes once through the
definition, so a column and a single row cannot disagree.
"""
