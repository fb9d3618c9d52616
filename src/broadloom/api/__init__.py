"""`train` and `inspect`."""

from broadloom.api.inspection import inspect
from broadloom.api.training import train

__all__ = ["inspect", "train"]
