"""The ONNX operators that ndonnx lacks, or builds too slowly for large lookup tables.

Each function takes and returns ndonnx arrays. Those are wrappers around spox, which has every standard operator.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import ndonnx as ndx
import numpy as np
import spox
import spox.opset.ai.onnx.ml.v4 as ml
import spox.opset.ai.onnx.v21 as op
from onnx import TensorProto, helper

from broadloom.arrays import Array

_OPSET = 21
"""The version of the standard operators, as imported above."""
_RUNTIME_DOMAIN = "com.microsoft"
"""Of the operators that ONNX Runtime adds to the standard."""
_NOT_LISTED = "\uffff"
"""A code point that is no character, so that no replacement can equal it."""


def map_to_integers(keys: Array, mapping: Mapping[Any, int], default: int) -> Array:
    """int64 values from a hash table, for int64, float64 or string keys of any shape."""
    return ndx.extensions.static_map(keys, mapping, default)


def gather(lookup_table: np.ndarray, ids: Array) -> Array:
    """The rows of a lookup table, for ids of any shape."""
    return ndx.asarray(op.gather(op.const(lookup_table), ids.unwrap_spox(), axis=0))


def flatten(x: Array) -> Array:
    """All the axes after the rows as one. Unlike a reshape, this works without any rows too."""
    return ndx.asarray(op.flatten(x.unwrap_spox(), axis=1))


# Strings.


def full_match(text: Array, pattern: str) -> Array:
    """Whether each whole string matches a regular expression."""
    return ndx.asarray(op.regex_full_match(text.unwrap_spox(), pattern=pattern))


def text_before(text: Array, delimiter: str) -> Array:
    """Each string up to its first `delimiter`."""
    parts, _ = op.string_split((text + delimiter).unwrap_spox(), delimiter=delimiter, maxsplit=1)
    return ndx.reshape(ndx.asarray(parts)[..., :1], text.dynamic_shape)


def replace(text: Array, replacements: Mapping[str, str]) -> Array:
    """Replace the whole strings that are listed, and keep the others."""
    replaced = ndx.extensions.static_map(text, replacements, _NOT_LISTED)
    return ndx.where(replaced == _NOT_LISTED, text, replaced)


def translate(text: Array, replacements: Mapping[str, str]) -> Array:
    """Replace single characters in strings (rows,), as `str.translate` does."""
    characters = replace(find_all(text, "(?s)."), replacements)  # (rows, longest)

    # A Scan would be simpler than a Loop, but in one, ONNX Runtime 1.32 appends to the strings of earlier steps.
    def append_character(position: spox.Var, keep_going: spox.Var, joined: spox.Var) -> list[spox.Var]:
        character = op.reshape(op.gather(characters.unwrap_spox(), position, axis=1), op.const([-1]))
        return [keep_going, op.string_concat(joined, character)]

    empty = ndx.broadcast_to(ndx.asarray(""), text.dynamic_shape).unwrap_spox()
    longest = characters.dynamic_shape[1:].unwrap_spox()
    (joined,) = op.loop(longest, v_initial=[empty], body=append_character)
    return ndx.asarray(op.reshape(joined, op.const([-1])))


def find_all(text: Array, pattern: str) -> Array:
    """The matches in strings (rows,), padded with empty strings: (rows, longest). The pattern must match `a`."""
    with_extra_row = ndx.concat([ndx.asarray(["a"]), text])  # so that no axis of the result is ever empty
    attributes = {"tokenexp": pattern, "mark": 0, "mincharnum": 1, "pad_value": ""}
    matches = _runtime_operator("Tokenizer", with_extra_row, attributes, TensorProto.STRING, result_ndim=2)
    return matches[1:, :]


def murmur3(text: Array) -> Array:
    """The unsigned MurmurHash3 of each string, in int64."""
    hashes = _runtime_operator("MurmurHash3", text, {"positive": 1}, TensorProto.UINT32, result_ndim=text.ndim)
    return ndx.astype(hashes, ndx.int64)


def _runtime_operator(
    name: str, text: Array, attributes: Mapping[str, Any], result_type: int, result_ndim: int
) -> Array:
    """Apply one of ONNX Runtime's own operators. spox does not know those, so it goes in as a model of one node."""
    graph = helper.make_graph(
        nodes=[helper.make_node(name, ["text"], ["result"], domain=_RUNTIME_DOMAIN, **attributes)],
        name=name,
        inputs=[helper.make_tensor_value_info("text", TensorProto.STRING, [None] * text.ndim)],
        outputs=[helper.make_tensor_value_info("result", result_type, [None] * result_ndim)],
    )
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
    apply = spox.inline(helper.make_model(graph, opset_imports=opsets))
    return ndx.asarray(apply(text.unwrap_spox())["result"])


# Buckets.


class _TreeNode(NamedTuple):
    edge: float = 0.0
    below: int = 0
    """The index of the child for values below the edge, and for NaN."""
    above: int = 0
    """The index of the child for the other values."""
    bucket: int | None = None
    """Only leaves have one."""


def bucketize(edges: np.ndarray, x: Array, missing: int) -> Array:
    """Binary search, as a balanced decision tree in one operator. ndonnx would compare every row with every edge.

    Args:
        edges: Rising, from -inf.
        x: float64 (rows,).
        missing: The result for NaN.

    Returns:
        int64 (rows,): how many of the edges are at most x.
    """
    nodes = _search_tree(edges, missing)
    leaves = {index: node.bucket for index, node in enumerate(nodes) if node.bucket is not None}
    buckets = ml.tree_ensemble_regressor(
        x[:, None].unwrap_spox(),
        n_targets=1,
        nodes_treeids=[0] * len(nodes),
        nodes_featureids=[0] * len(nodes),
        nodes_nodeids=range(len(nodes)),
        nodes_modes=["BRANCH_GTE" if node.bucket is None else "LEAF" for node in nodes],
        nodes_values_as_tensor=np.array([node.edge for node in nodes], np.float64),
        nodes_truenodeids=[node.above for node in nodes],
        nodes_falsenodeids=[node.below for node in nodes],
        target_treeids=[0] * len(leaves),
        target_ids=[0] * len(leaves),
        target_nodeids=list(leaves),
        target_weights_as_tensor=np.array(list(leaves.values()), np.float64),
    )
    return ndx.reshape(ndx.astype(ndx.asarray(buckets), ndx.int64), (-1,))


def _search_tree(edges: np.ndarray, missing: int) -> list[_TreeNode]:
    """The nodes of `bucketize`'s tree, with the root first."""
    nodes: list[_TreeNode] = []

    def add_subtree(lowest_bucket: int, highest_bucket: int) -> int:
        root = len(nodes)
        if lowest_bucket == highest_bucket:
            # Only NaN ends in bucket 0, since it alone fails the comparison with -inf.
            nodes.append(_TreeNode(bucket=missing if lowest_bucket == 0 else lowest_bucket))
            return root
        nodes.append(_TreeNode())  # holds the place until the children have their indices
        middle = (lowest_bucket + highest_bucket) // 2
        below = add_subtree(lowest_bucket, middle)
        above = add_subtree(middle + 1, highest_bucket)
        nodes[root] = _TreeNode(edges[middle], below, above)
        return root

    add_subtree(0, len(edges))
    return nodes
