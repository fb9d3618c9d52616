"""The kinds of member that presets can name.

To add one, write a `MemberKind` in a file of its own, list it in `KINDS`, and name it in a preset in `config`. Its
network must be a `@stored` class that `model.file` imports.
"""

from broadloom.auto.kinds.base import Initializer, MemberKind
from broadloom.auto.kinds.piecewise_linear import PiecewiseLinearKind, design_network
from broadloom.auto.presets import DEFAULT_KIND

__all__ = ["KINDS", "Initializer", "MemberKind", "design_network"]

KINDS: dict[str, type[MemberKind]] = {DEFAULT_KIND: PiecewiseLinearKind}
