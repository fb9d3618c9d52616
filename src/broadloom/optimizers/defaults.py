"""From the options to an optimizer for each part of a network, with every setting filled in."""

from dataclasses import replace
from typing import Any

from broadloom.errors import BroadloomError
from broadloom.optimizers.settings import AnyOptimizer, OptaxOptimizer, Optimizer
from broadloom.options import Options

_LEARNING_RATES = {"adamw": 0.003, "adam": 0.003, "adagrad": 0.05, "ftrl": 0.05, "sgd": 0.05}
"""For standardised inputs and labels. They were tuned on the benchmark suite's training rows."""
_LINEAR_LEARNING_RATES = {"adamw": 0.03, "adam": 0.03, "adagrad": 0.2, "ftrl": 0.2, "sgd": 0.1}
"""Without a deep part the loss is convex, and longer steps are safe."""
_WEIGHT_DECAY = 0.05
"""At the default rate, a weight that the loss ignores shrinks by a seventh in a thousand steps."""


def choose_optimizers(
    options: Options, batch_size: int, *, has_deep: bool, has_wide: bool, rate_factor: float = 1.0
) -> dict[str, AnyOptimizer]:
    """An optimizer for each of the parts "deep" and "wide" that a network has.

    Without a deep part, the options `optimizer` and `learning_rate` mean the wide part's.

    Args:
        options: What the user chose.
        batch_size: The rows in a step.
        has_deep: Whether the network has a deep part.
        has_wide: Whether it has a wide part.
        rate_factor: Multiplies the default learning rates, but not those that the user gave.
    """
    default_rates = _LEARNING_RATES if has_deep else _LINEAR_LEARNING_RATES

    def completed(given: Any, rate: float | None) -> AnyOptimizer:
        if not isinstance(given, str | Optimizer):
            return _from_optax(given, rate)
        optimizer = Optimizer(given) if isinstance(given, str) else given
        rate = rate or optimizer.learning_rate or rate_factor * default_rates[optimizer.name]
        return _with_regularisation(replace(optimizer, learning_rate=rate), options, batch_size)

    chosen = {}
    if has_deep:
        chosen["deep"] = completed(options.optimizer or "adamw", options.learning_rate)
    if has_wide and has_deep:
        chosen["wide"] = completed(options.wide_optimizer or "ftrl", options.wide_learning_rate)
    elif has_wide:
        given = options.wide_optimizer or options.optimizer or "ftrl"
        chosen["wide"] = completed(given, options.wide_learning_rate or options.learning_rate)
    _refuse_unused_options(options, chosen)
    return chosen


def _from_optax(given: Any, rate: float | None) -> OptaxOptimizer:
    if not (hasattr(given, "init") and hasattr(given, "update")):
        raise BroadloomError(f"The optimizer is {given!r:.60}. Give a name, or an object such as optax.adam(1e-3).")
    if rate is not None:
        raise BroadloomError("A learning rate does not apply to an Optax optimizer. Give it to that optimizer.")
    return OptaxOptimizer(given)


def _with_regularisation(optimizer: Optimizer, options: Options, batch_size: int) -> Optimizer:
    """An option overrides the optimizer's own setting, which overrides the default."""
    decays = (options.weight_decay, optimizer.weight_decay, _WEIGHT_DECAY)
    return replace(
        optimizer,
        weight_decay=next(decay for decay in decays if decay is not None),
        initial_accumulator=optimizer.initial_accumulator or accumulator_for(batch_size),
        l1=(options.l1 or optimizer.l1) if optimizer.name == "ftrl" else 0.0,
        l2=options.l2 or optimizer.l2,
    )


def accumulator_for(batch_size: int) -> float:
    """The default `initial_accumulator`: about the squared gradient that one row adds to a batch's mean loss."""
    return 1 / batch_size**2


def _refuse_unused_options(options: Options, chosen: dict[str, AnyOptimizer]) -> None:
    names = {optimizer.name for optimizer in chosen.values()}
    for option, applies, needed in (
        ("wide_optimizer", "wide" in chosen, "a model with a wide part"),
        ("wide_learning_rate", "wide" in chosen, "a model with a wide part"),
        ("weight_decay", "adamw" in names, "the optimizer adamw"),
        ("l1", "ftrl" in names, "the optimizer ftrl"),
        ("l2", "ftrl" in names, "the optimizer ftrl"),
    ):
        if getattr(options, option) and not applies:
            raise BroadloomError(f"`{option}` needs {needed}. Choose that, or drop the option.")
