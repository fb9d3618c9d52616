"""Optimizers: their settings, their Optax transformations, and sparse updates of lookup tables."""
