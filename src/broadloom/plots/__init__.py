"""Each figure of the report alone. All return a Matplotlib figure: `bl.plots.history(model).savefig("loss.png")`."""

from broadloom.plots.training import history

__all__ = ["history"]
