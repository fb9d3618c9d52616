"""Bringing the content of an older file up to today's format, so that the rest of the code knows only today's.

A migration edits the content in place, before any class is built. It uses stored names only, and imports nothing else
of Broadloom's, so it stays right when the code changes.
"""

import math
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Content = dict[str, Any]
"""JSON values, arrays and instances."""
HASHED_BROADLOOM = "hashed Broadloom's own code"
"""Marks the fingerprint of a checkpoint from before version 3, in which Broadloom's functions did not count by name."""


@dataclass(eq=False)
class Instance:
    """An object of a stored class, by the names that its file gives to the class and the fields."""

    name: str
    fields: dict[str, Any]


def upgrade(kind: str, version: int, content: Content) -> None:
    """Edit the content of a "model" or a "checkpoint" of this format version until it has today's form."""
    for step in _STEPS[kind][version - 1 :]:
        step(content)


def _instances(value: Any, name: str) -> Iterator[Content]:
    """The fields of every instance of a class, wherever it stands in a value."""
    if isinstance(value, Instance):
        if value.name == name:
            yield value.fields
        value = value.fields
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is not str:
                yield from _instances(item, name)


def _model_to_2(content: Content) -> None:
    _record_to_2(content["record"].fields)
    for vocabulary in _instances(content["encoder"], "Vocabulary"):
        # 1 and 2 were defaults. The values stay, but a warm start adds no more that are so rare.
        if vocabulary["min_count"] is not None and vocabulary["min_count"] <= 2:
            vocabulary["min_count"] = None
    _schema_to_2(content["schema"])


def _record_to_2(record: Content) -> None:
    """Version 1 told the kind of split only in words."""
    record |= {"split_kind": "random", "split_column": None}
    patterns = {"time": r"the latest rows by (.*), from [^,]*", "group": r"the rows of \d+ in \d+ values of (.*)"}
    for kind, pattern in patterns.items():
        found = re.fullmatch(pattern, record["split"], re.DOTALL)
        if found:
            record |= {"split_kind": kind, "split_column": found[1]}


def _schema_to_2(schema: Content) -> None:
    """`schema` is what `Schema.to_dict` gave in version 1."""
    target = schema.get("target") or {}
    fields = list(schema["fields"])
    if target.get("field"):
        fields.append(target["field"])
    for field in fields:
        strays = field.pop("strays", None)
        if strays:
            field["stray_digests"] = sorted(f"{zlib.crc32(word.encode(errors='surrogatepass')):08x}" for word in strays)
        if field["kind"] == "date":
            field["zone"] = "UTC"
        if field["kind"] == "number":
            field["widens_float32"] = True
        if field.get("decimal") == "," and (field.get("declared") or field["kind"] != "number"):
            field["grouping_points"] = True
    if any(field.get("decimal") == "," for field in fields):  # the likely separator, which version 1 did not keep
        schema["layout"] = {**schema.get("layout", {}), "semicolons": True}


def _checkpoint_to_2(content: Content) -> None:
    """Version 1 held neither columns nor a plan, and gave every row a fold of its own."""
    content["unsaved_columns"] = {"fingerprint": content.pop("inputs", None)}
    content["decisions"] = {"copies": Instance("CopyFinder", {"keys": [], "by_label": False})}
    for result in _instances([content["finished"], content["current"]], "Result"):
        result |= {"half_losses": [math.inf, math.inf], "slab_steps": 0}
    if content["identity"].get("model") == "auto" and "warm_start" not in content["identity"]:
        _rounds_to_2(content)


def _rounds_to_2(content: Content) -> None:
    """The rounds of the default model."""
    current = [[result for _, result in content["current"]["members"]]] if content["current"] else []
    rounds = content["finished"] + current
    # A time limit put two rounds first, of which the very first took one step. They are no longer saved.
    if rounds and rounds[0][0].fields["steps"] == 1:
        content["finished"] = content["finished"][2:]
        rounds = rounds[2:]
        content["current"] = content["current"] if rounds else None
    if rounds:
        presets_in_first_round = 4
        content["decisions"]["trial_folds"] = max(1, len(rounds[0]) // presets_in_first_round)


def _model_to_3(content: Content) -> None:
    """Version 2 named its task and its loss in strings, and kept its calibration and its profile among the extras."""
    content["task"] = _task_to_3(content.pop("objective").fields, content["schema"]["target"])
    _schema_to_3(content["schema"])
    content["prior_weight"] = content.pop("doubt")
    extras = content["extras"]
    content["profile"] = extras.pop("profile")
    content["leaks"] = extras.pop("leaks")
    intervals = extras.pop("intervals")
    content["intervals"] = None if intervals is None else _intervals_to_3(intervals)
    record = content["record"].fields
    renamed = {"target statistics": "target encodings", "recipes tried": "presets tried"}
    record["choices"] = {renamed.get(name, name): choice for name, choice in record["choices"].items()}


def _schema_to_3(schema: Content) -> None:
    """The features go on being read as they were in training."""
    for field in schema["fields"]:
        if field["kind"] == "list":
            field["splits_quoted_items"] = True
        if field.get("markers"):
            field["bare_markers_only"] = True


def _task_to_3(objective: Content, target: Content) -> Instance:
    fields = {"target": target["name"], "loss": _loss_to_3(objective), "baseline": objective["baseline"]}
    if objective["task"] == "regression":
        return Instance("Regression", fields | {"center": objective["center"], "spread": objective["spread"]})
    fields |= {"classes": target["classes"], "class_weights": objective["class_weights"]}
    return Instance(objective["task"].capitalize(), fields)


def _loss_to_3(objective: Content) -> Instance:
    custom = "UserRegressionLoss" if objective["task"] == "regression" else "UserClassificationLoss"
    return {
        "mse": Instance("SquaredError", {}),
        "mae": Instance("AbsoluteError", {}),
        "huber": Instance("Huber", {"delta": objective["parameter"]}),
        "quantile": Instance("Pinball", {"quantile": objective["parameter"]}),
        "poisson": Instance("Poisson", {}),
        "binary_cross_entropy": Instance("BinaryCrossEntropy", {}),
        "softmax_cross_entropy": Instance("SoftmaxCrossEntropy", {}),
        "custom": Instance(custom, {}),
    }[objective["loss"]]


def _intervals_to_3(intervals: Content) -> Instance:
    scales = []
    for size in intervals["sizes"]:
        names = ("array", "slot", "mean", "deviation", "steps")
        inputs = [Instance("BinnedInput", dict(zip(names, step, strict=True))) for step in size["steps"]]
        scales.append(Instance("ErrorScale", {"knots": size["knots"], "heights": size["heights"], "inputs": inputs}))
    fields = {"scales": scales, "ranks": intervals["places"], "scores": intervals["scores"]}
    return Instance("ConformalIntervals", fields | {"never_negative": intervals["never_negative"]})


def _checkpoint_to_3(content: Content) -> None:
    """Version 2 had the counters of early stopping among a result's other fields."""
    content["identity"][HASHED_BROADLOOM] = "yes"
    decisions = content["decisions"]
    if "objective" in decisions:
        decisions["task"] = _task_to_3(decisions.pop("objective").fields, decisions["schema"]["target"])
        _schema_to_3(decisions["schema"])
    for result in list(_instances([content["finished"], content["current"]], "Result")):
        counters = {"best_loss": "mark", "checks_without_gain": "stale", "plateaus": "drops"}
        result["early_stopping"] = Instance("EarlyStopping", {new: result.pop(old) for new, old in counters.items()})
    for preset in _instances(decisions.get("effort"), "Recipe"):  # its seed and its cost followed from its name
        preset["seed_key"] = preset["name"]
        preset["relative_cost"] = 3 if preset["name"] in ("wide", "wide and damped") else 1


_STEPS: dict[str, list[Callable[[Content], None]]] = {
    "model": [_model_to_2, _model_to_3],
    "checkpoint": [_checkpoint_to_2, _checkpoint_to_3],
}
"""For each kind of file, the step from version 1 to 2, then from 2 to 3, and so on."""
