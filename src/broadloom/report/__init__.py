"""Whether to trust a model: scores, diagnostics and findings as plain values, and the page that shows them.

- `building` puts a `report.Report` together from the other modules, and `page` renders it with `templates/`.
- `scores`, `confidence`: the metrics, and their confidence intervals.
- `class_diagnostics`, `thresholds`, `residuals`: the sections that only some tasks have.
- `slices`, `examples`, `distributions`: where the model does worst, single predictions, and the columns.
- `findings`, `drift`, `overfitting`: the warnings.

Nothing here asks which task a model has. `task.presentation` gives the words and the formats, and names the task's
`diagnostics`. A new section is a subclass of `Diagnostics`, listed in `building.DIAGNOSTICS`, and a template.
"""
