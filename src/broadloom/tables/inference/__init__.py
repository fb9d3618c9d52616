"""Type inference: deciding what each column of a training table means, and how its cells are written.

Read it in this order:

    pipeline        `load` and `infer_schema_streaming`: the steps from a table to its `Schema`
    column_stats    the facts about a column's cells, such as whether they are numbers
    kinds           `infer_kind`: number, category, date, text or list, or a reason to leave the column out
    target          the task and the classes
    thresholds      every tuned threshold, with its reason

Once its kind is chosen, `numbers`, `dates`, `categories` or `lists` makes a column's `Field`. The module of the same
name in `parse` then reads cells by that field.

The other modules each settle one question:

    name_hints      what a column's name suggests
    codes           whether whole numbers are amounts, codes or a row counter
    identifiers     whether short texts are names and addresses
    sentinels       whether a number such as -9999 stands for a missing value
    totals          whether the last row holds the sums of the others
    training_rows   which rows inference looks at
"""
