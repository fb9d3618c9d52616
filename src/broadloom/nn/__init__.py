"""Layers and initializers. They run on NumPy, JAX and ONNX arrays alike, and import none but NumPy."""

from broadloom.nn import initializers
from broadloom.nn.layers import BatchNorm, Dense, Dropout, Layer, Sequential
from broadloom.nn.training import Training

__all__ = ["BatchNorm", "Dense", "Dropout", "Layer", "Sequential", "Training", "initializers"]
