"""Searching for the options that train the best model, with Optuna.

- `entry`: `tune`, its checks, and saving its result.
- `search`: running the trials, and resuming.
- `spaces`: which options vary, and over which values.
- `sampling`: what Optuna decides.
- `trials`: the record of a trial.
"""

from broadloom.tuning.entry import tune

__all__ = ["tune"]
