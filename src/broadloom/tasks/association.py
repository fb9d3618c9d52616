"""How much some columns tell about a number: correlation, explained variance and exact linear formulas.

Every `train` runs these, so they use NumPy alone: importing `scipy.stats` or scikit-learn takes about a second.
"""

from collections.abc import Mapping

import numpy as np

_EXACT_R2 = 0.9999
"""A formula is exact if it explains this fraction of the variance, which leaves room for rounded cells."""
_MAX_CANDIDATES = 100
"""Only the columns that correlate most enter the regression, whose time grows with the cube of their number."""
_ROWS_PER_CANDIDATE = 4
"""With fewer rows for each column, a regression could be exact by chance."""
_RIDGE = 1e-11
"""Keeps the equations solvable when two columns are equal."""


def squared_correlation(x: np.ndarray, y: np.ndarray) -> float:
    """The square of Pearson's r, or 0 if either array is constant."""
    x = x - x.mean()
    y = y - y.mean()
    norms = np.sqrt((x * x).sum()) * np.sqrt((y * y).sum())
    return float(((x * y).sum() / norms) ** 2) if norms > 0 else 0.0


def explained_variance(bins: np.ndarray, values: np.ndarray) -> float:
    """The leave-one-out R² of predicting each value by the mean of the other rows in its bin. Both are (rows,)."""
    centred = values - values.mean()
    other_rows = np.bincount(bins)[bins] - 1
    sum_of_others = np.bincount(bins, centred)[bins] - centred
    errors = centred - sum_of_others / np.maximum(other_rows, 1)
    total = (centred**2).sum()
    return float(1 - (errors**2).sum() / total) if total > 0 else 0.0


def exact_linear_formula(columns: Mapping[str, np.ndarray], labels: np.ndarray, min_rows: int) -> dict[str, float]:
    """Find columns of which the labels are a linear function, by least squares and backward elimination.

    Args:
        columns: Numbers (rows,) by name. NaN is missing.
        labels: (rows,). NaN is missing.
        min_rows: The fewest complete rows that can show a formula.

    Returns:
        The coefficient of each column that the formula needs, in the order of `columns`. Empty if none is exact.
    """
    if np.count_nonzero(~np.isnan(labels)) < min_rows:
        return {}
    names, is_complete = _mostly_complete(columns, labels, min_rows)
    # The labels are the last row. Once rows are centred and of length 1, their products are correlations.
    matrix = np.array([*(columns[name][is_complete] for name in names), labels[is_complete]])
    matrix -= matrix.mean(axis=1, keepdims=True)
    norms = np.sqrt((matrix**2).sum(axis=1))
    matrix /= np.where(norms > 0, norms, 1)[:, None]
    x, y = matrix[:-1], matrix[-1]

    n_candidates = min(_MAX_CANDIDATES, is_complete.sum() // _ROWS_PER_CANDIDATE)
    candidates = np.argsort(-np.abs(x @ y), kind="stable")[:n_candidates]
    needed, coefficients = _eliminate_backward(x[candidates] @ x[candidates].T, x[candidates] @ y)
    positions = candidates[needed]
    coefficients = coefficients * norms[-1] / norms[positions]
    by_name = {names[position]: float(value) for position, value in zip(positions, coefficients, strict=True)}
    return {name: by_name[name] for name in columns if name in by_name}


def _mostly_complete(
    columns: Mapping[str, np.ndarray], labels: np.ndarray, min_rows: int
) -> tuple[list[str], np.ndarray]:
    """Columns, the fullest first, that leave half of the labelled rows without a missing value; and those rows."""
    is_complete = ~np.isnan(labels)
    rows_needed = max(min_rows, is_complete.sum() / 2)
    names = []
    for name in sorted(columns, key=lambda name: np.isnan(columns[name]).sum()):
        stays_complete = is_complete & ~np.isnan(columns[name])
        if stays_complete.sum() >= rows_needed:
            names.append(name)
            is_complete = stays_complete
    return names, is_complete


def _eliminate_backward(gram: np.ndarray, with_labels: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The positions and coefficients of the columns that an exact fit cannot do without. None if no fit is exact.

    Args:
        gram: (columns, columns): their correlations with each other.
        with_labels: (columns,): their correlations with the labels.
    """

    def coefficients(chosen: list[int]) -> np.ndarray:
        return np.linalg.solve(gram[np.ix_(chosen, chosen)] + _RIDGE * np.eye(len(chosen)), with_labels[chosen])

    def is_exact(chosen: list[int]) -> bool:
        return bool(coefficients(chosen) @ with_labels[chosen] >= _EXACT_R2)

    chosen = list(range(len(gram)))
    if not is_exact(chosen):
        return [], np.empty(0)
    for weakest in np.argsort(np.abs(coefficients(chosen)), kind="stable"):
        others = [position for position in chosen if position != weakest]
        if is_exact(others):
            chosen = others
    return chosen, coefficients(chosen)
