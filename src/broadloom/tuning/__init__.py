"""Searching for the options that train the best model, with Optuna."""

from broadloom.tuning.search import tune

__all__ = ["tune"]
