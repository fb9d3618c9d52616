"""Parsing: from raw cells to typed values, as a column's `Field` says. Nothing here decides what a column means.

    kind       one cell                    a whole column                 typed value
    number     numbers.read_number         numbers.read_numbers           float, or NaN
    date       dates.read_date             dates.read_dates               seconds since 1970, or NaN
    category   categories.read_category    categories.read_categories     its canonical form, or null
    list       lists.split_items           lists.read_lists               a list of canonical forms
    text       text.tokenize               text.read_tokens               a list of lower-case words

The function for one cell is the definition, so read that first. The one for a column lets Polars parse the cells that
are evidently clean, and sends each distinct other cell once through the definition. A column and a single row therefore
cannot disagree.

The other modules:

    casting            casts every column of a batch, and reports unparsable values
    few_rows           the same for a handful of rows, in plain Python
    labels             class labels and row weights
    conventions        notices a file that has another decimal mark or date order than training had
    evidence           counts the cells that prove such a convention
    cells, series      NA tokens and cleaning for one cell; helpers for Polars columns
    durations, zones   lengths of time; time zones
"""
