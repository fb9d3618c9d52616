"""The estimators' constructors, made from the declared options. Editors read the generated `parameters.pyi` instead.

scikit-learn finds an estimator's parameters in the signature of `__init__`, which must store each one unchanged. A
dataclass does just that.
"""

import inspect
from dataclasses import make_dataclass

from broadloom.options import OPTIONS, Trait
from broadloom.options.signatures import docstring_with_options

OPTION_NAMES = [name for name, declared in OPTIONS.items() if Trait.NOT_FOR_ESTIMATORS not in declared.traits]
"""The parameters that go to `train` as they are."""
_OTHER_DEFAULTS = {"progress": False}
"""A search would show a bar for each of its fits."""

_ARGS = """
Args:
    random_state: An integer or a NumPy `RandomState`, which overrides `seed`. None leaves `seed` in force,
        so results repeat either way.
    **options: Those of `train`.
"""
_CLASSIFIER_ARGS = """\
    class_weight: "balanced", or a weight by label. As in scikit-learn, it multiplies the weights of the rows,
        and so moves probabilities and predictions towards the heavier classes, which `class_weights` does not.
"""


def _parameter_class(name: str, fields: list[tuple[str, str, object]], args: str) -> type:
    made = make_dataclass(name, fields, kw_only=True, repr=False, eq=False)
    made.__init__.__doc__ = docstring_with_options("Store the parameters, which `fit` checks.\n" + args, OPTION_NAMES)
    return made


_FIELDS: list[tuple[str, str, object]] = [
    ("random_state", "int | np.random.RandomState | None", None),
    *((name, OPTIONS[name].annotation, _OTHER_DEFAULTS.get(name, OPTIONS[name].default)) for name in OPTION_NAMES),
]
_CLASS_WEIGHT = ("class_weight", 'Literal["balanced"] | Mapping[Any, float] | None', None)

RegressorParameters = _parameter_class("RegressorParameters", _FIELDS, _ARGS)
ClassifierParameters = _parameter_class("ClassifierParameters", [*_FIELDS, _CLASS_WEIGHT], _ARGS + _CLASSIFIER_ARGS)


def add_args_to_docstring(estimator: type) -> None:
    """Put the `Args:` of the inherited constructor into an estimator's docstring, before its `Attributes:`."""
    args = estimator.__init__.__doc__.partition("\n\n")[2]
    estimator.__doc__ = inspect.cleandoc(estimator.__doc__ or "").replace("Attributes:", f"{args}\n\nAttributes:")
