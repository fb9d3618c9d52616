"""Why a model predicts what it does.

For single rows:

- `explanation`: `Explanation`, which `Model.explain` returns.
- `shapley`: computes it, exactly for few columns and from random permutations for more.
- `incremental`: the same values for wide tables, in time linear in the columns.

For a whole model, in its report:

- `sample`: the rows that a report looks at, with their outputs.
- `importance`: permutation importance.
- `partial_dependence`: the mean output as one column varies.
- `weights`: the largest weights of a linear part, by name.
- `structure`: its layers and their sizes.

Shapley values, importance and partial dependence all predict `mixtures`: rows put together from other rows' cells.
"""
