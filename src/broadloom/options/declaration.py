"""What is declared about each option: its meaning, its parser, and the traits by which other code selects it."""

import dataclasses
import enum
from dataclasses import dataclass
from typing import Any

from broadloom.options.parsers import ValueParser


class Trait(enum.Flag):
    """A property that several options have. Code asks `options_with(trait)`, and keeps no list of names."""

    NONE = 0
    FILE_LAYOUT = enum.auto()
    """It says how to find the cells in a file, so whatever reads a file takes it."""
    READS_TABLE = enum.auto()
    """It says which rows to use and what their columns mean, so `inspect` and `Dataset` take it."""
    ARCHITECTURE = enum.auto()
    """It sets the field of the same name in `Auto`, `DNN` or `WideDeep`."""
    DEFINES_MODEL = enum.auto()
    """It decides the model's inputs, outputs or shape, so a warm start cannot change it."""
    DEFINES_LOSS = enum.auto()
    """It is part of the loss, which a warm start inherits as a whole."""
    REPLACES_PRESETS = enum.auto()
    """Given it, the default model skips its search of presets, and trains two members as the options say."""
    WIDE_PART = enum.auto()
    """It says how to train a wide part. The default model has none, and refuses it."""
    CHOOSES_VALIDATION = enum.auto()
    """It is one of the ways to choose the validation rows."""
    SEARCHABLE = enum.auto()
    """`tune` may vary it: trials that differ in it have the same loss and validation rows, so they can be compared."""
    PATH = enum.auto()
    """As text it is a path, which in a spec is relative to that spec."""
    RUNTIME = enum.auto()
    """It says where and how training runs, and not what is trained. Neither a model nor a written spec records it."""
    NOT_FOR_ESTIMATORS = enum.auto()
    """The scikit-learn estimators lack it: `X` and `y` settle it, or the fits of a search could not all use it."""


@dataclass(frozen=True)
class Option:
    """One option of training.

    Attributes:
        help: Its meaning, in a sentence.
        in_python: A sentence on the objects that only Python can give, if there are any.
        parser: Checks and converts its value.
        section: Its heading in `--help` and in the manual, which decides nothing else.
        metavar: What stands for its value in `--help`.
        by_default: What happens without it, in words. It is empty where that goes without saying.
        default: Its value in `Options` and in signatures when it is not given.
        traits: What other code selects it by.
        has_flag: Whether the command line can give it.
    """

    help: str
    in_python: str
    parser: ValueParser
    section: str
    metavar: str
    by_default: str
    default: Any
    traits: Trait
    has_flag: bool

    def describe(self, *, for_python: bool) -> str:
        """Its whole documentation: the meaning, the default, and what it does to the default model."""
        sentences = [self.help]
        if for_python and self.in_python:
            sentences.append(self.in_python)
        if self.by_default:
            sentences.append(f"Default: {self.by_default}.")
        if Trait.REPLACES_PRESETS in self.traits:
            sentences.append("Setting it turns off the auto model's search of presets.")
        return " ".join(sentences)

    @property
    def annotation(self) -> str:
        """Its type in a signature, as source code. None is always allowed, and stands for the default."""
        accepted = self.parser.annotation
        return accepted if accepted == "Any" else f"{accepted} | None"


def option(
    help: str,
    parser: ValueParser,
    *,
    in_python: str = "",
    section: str,
    metavar: str = "",
    by_default: str = "",
    default: Any = None,
    traits: Trait = Trait.NONE,
    has_flag: bool = True,
) -> Any:
    """Declare a field of `Options`. The arguments are the attributes of `Option`."""
    declared = Option(help, in_python, parser, section, metavar, by_default, default, traits, has_flag)
    return dataclasses.field(default=default, metadata={"option": declared})
