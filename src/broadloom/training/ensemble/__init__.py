"""How the default model trains. Importing it registers its plan."""

from broadloom.training.ensemble import trials

__all__ = ["trials"]
