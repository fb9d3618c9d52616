"""Layers for your own network, which `bl.train` and `bl.Trainer` take as a `Sequential`.

A layer is an immutable object that holds settings but no weights. `Sequential.init` draws the parameters, and the
network is a pure function of those. Layers run on NumPy, JAX and ONNX arrays alike, and import only NumPy.

Example:
    >>> network = bl.nn.Sequential([bl.nn.Dense(16, "relu"), bl.nn.Dropout(0.1), bl.nn.Dense(1)])
    >>> params = network.init(4, seed=0)
    >>> network(params, np.ones((32, 4))).shape
    (32, 1)
"""

from broadloom import initializers
from broadloom.arrays import sigmoid, softmax
from broadloom.nn import training
from broadloom.nn.layers import Activation, BatchNorm, Dense, Dropout, Input, Layer, LayerNorm
from broadloom.nn.layers import EmbeddingLayer as Embedding
from broadloom.nn.sequential import Sequential
from broadloom.nn.training import Training

__all__ = [
    "Activation",
    "BatchNorm",
    "Dense",
    "Dropout",
    "Embedding",
    "Input",
    "Layer",
    "LayerNorm",
    "Sequential",
    "Training",
    "initializers",
    "sigmoid",
    "softmax",
    "training",
]
