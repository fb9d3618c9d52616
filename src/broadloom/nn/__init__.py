"""Layers and initializers. They run on NumPy, JAX and ONNX arrays alike, and import none but NumPy."""

from broadloom import initializers
from broadloom.arrays import sigmoid, softmax
from broadloom.nn.layers import Activation, BatchNorm, Dense, Dropout, Input, Layer, LayerNorm
from broadloom.nn.layers import EmbeddingLayer as Embedding
from broadloom.nn.sequential import Sequential
from broadloom.nn.training import Training

__all__ = [
    "Activation", "BatchNorm", "Dense", "Dropout", "Embedding", "Input", "Layer", "LayerNorm", "Sequential", "Training",
    "initializers", "sigmoid", "softmax",
]  # fmt: skip
