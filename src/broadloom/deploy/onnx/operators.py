"""The ONNX operators that ndonnx lacks, or builds too slowly for large tables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import ndonnx as ndx
import numpy as np
import onnx
import spox
import spox.opset.ai.onnx.ml.v4 as ml
import spox.opset.ai.onnx.v21 as op
from onnx import TensorProto, helper

from broadloom.arrays import Array


def mapped(x: Array, mapping: Mapping[Any, int], default: int) -> Array:
    """int64 values from a hash table, for int64, float64 or text keys."""
    return ndx.extensions.static_map(x, mapping, default)


def gather(table: np.ndarray, ids: Array) -> Array:
    """The rows of a table for ids of any shape."""
    return ndx.asarray(op.gather(op.const(table), ids.unwrap_spox(), axis=0))


def flatten(x: Array) -> Array:
    return ndx.asarray(op.flatten(x.unwrap_spox(), axis=1))


def matches(text: Array, pattern: str) -> Array:
    return ndx.asarray(op.regex_full_match(text.unwrap_spox(), pattern=pattern))


def before(text: Array, mark: str) -> Array:
    """Each text up to its first `mark`."""
    parts, _ = op.string_split((text + mark).unwrap_spox(), delimiter=mark, maxsplit=1)
    return ndx.reshape(ndx.asarray(parts)[..., :1], text.dynamic_shape)


def murmur3(text: Array) -> Array:
    """MurmurHash3 as unsigned values in int64."""
    return ndx.astype(_contributed("MurmurHash3", text, TensorProto.UINT32, text.ndim, positive=1), ndx.int64)


def find_all(text: Array, pattern: str) -> Array:
    """The matches in each text (rows,), padded with empty texts: (rows, most). The pattern must match `a`."""
    settings = {"tokenexp": pattern, "mark": 0, "mincharnum": 1, "pad_value": ""}
    # With one row more, no axis is ever empty.
    return _contributed("Tokenizer", ndx.concat([ndx.asarray(["a"]), text]), TensorProto.STRING, 2, **settings)[1:, :]


def translated(text: Array, letters: Mapping[str, str]) -> Array:
    """Each text (rows,) with some letters replaced."""
    parts = mapped_or_kept(find_all(text, "(?s)."), letters)

    # In a Scan, which would be simpler, ONNX Runtime 1.32 appends to the strings of earlier steps.
    def step(i: spox.Var, going: spox.Var, joined: spox.Var) -> list[spox.Var]:
        return [going, op.string_concat(joined, op.reshape(op.gather(parts.unwrap_spox(), i, axis=1), op.const([-1])))]

    start = ndx.broadcast_to(ndx.asarray(""), text.dynamic_shape).unwrap_spox()
    (joined,) = op.loop(parts.dynamic_shape[1:].unwrap_spox(), v_initial=[start], body=step)
    return ndx.asarray(op.reshape(joined, op.const([-1])))


def mapped_or_kept(text: Array, replacements: Mapping[str, str]) -> Array:
    found = ndx.extensions.static_map(text, replacements, "\uffff")  # a code point that is no character
    return ndx.where(found == "\uffff", text, found)


def _contributed(operator: str, text: Array, dtype: int, axes: int, **settings: Any) -> Array:
    """One of the operators that ONNX Runtime adds to the standard, whose result has this type and this many axes."""
    graph = helper.make_graph(
        [helper.make_node(operator, ["text"], ["result"], domain="com.microsoft", **settings)],
        operator,
        [helper.make_tensor_value_info("text", TensorProto.STRING, [None] * text.ndim)],
        [helper.make_tensor_value_info("result", dtype, [None] * axes)],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return ndx.asarray(spox.inline(helper.make_model(graph, opset_imports=opsets))(text.unwrap_spox())["result"])


@dataclass(frozen=True)
class _Node:
    edge: float = 0.0
    below: int = 0
    above: int = 0
    rank: int | None = None
    """Only leaves have one."""


def rank(edges: np.ndarray, x: Array, blank: int) -> Array:
    """How many of the rising `edges` are at most x, for x (rows,). `blank` stands for 0, which NaN gets.

    A balanced decision tree is a binary search in one operator. ndonnx would compare every row with every edge.
    """
    nodes: list[_Node] = []

    def grow(low: int, high: int) -> int:
        nodes.append(_Node(rank=low or blank))
        own, middle = len(nodes) - 1, (low + high) // 2
        if low < high:
            nodes[own] = _Node(edges[middle], grow(low, middle), grow(middle + 1, high))
        return own

    grow(0, len(edges))
    leaves = {number: node.rank for number, node in enumerate(nodes) if node.rank is not None}
    found = ml.tree_ensemble_regressor(
        x[:, None].unwrap_spox(),
        n_targets=1,
        nodes_treeids=[0] * len(nodes),
        nodes_featureids=[0] * len(nodes),
        nodes_nodeids=range(len(nodes)),
        nodes_modes=["BRANCH_GTE" if node.rank is None else "LEAF" for node in nodes],
        nodes_values_as_tensor=np.array([node.edge for node in nodes], np.float64),
        nodes_truenodeids=[node.above for node in nodes],
        nodes_falsenodeids=[node.below for node in nodes],
        target_treeids=[0] * len(leaves),
        target_ids=[0] * len(leaves),
        target_nodeids=list(leaves),
        target_weights_as_tensor=np.array(list(leaves.values()), np.float64),
    )
    return ndx.reshape(ndx.astype(ndx.asarray(found), ndx.int64), (-1,))


def straighten(graph: onnx.GraphProto) -> None:
    """Replace each `If` by its else branch, and drop what nothing then needs.

    ndonnx guards products and maxima against empty arrays in this way, which keeps ONNX Runtime from fusing them.
    """

    def inlined(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            if node.op_type == "If":
                branch = helper.get_node_attr_value(node, "else_branch")
                yield from inlined(branch.node)
                yield helper.make_node("Identity", [branch.output[0].name], node.output)
            else:
                yield node

    needed, kept = {value.name for value in graph.output}, []
    for node in reversed(list(inlined(graph.node))):
        if needed.intersection(node.output):
            needed.update(node.input, *(inner.input for attribute in node.attribute for inner in attribute.g.node))
            kept.append(node)
    graph.CopyFrom(helper.make_graph(kept[::-1], "broadloom", graph.input, graph.output, graph.initializer))
