"""Removing the nodes that only slow a traced graph down."""

from collections.abc import Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto, helper


def remove_empty_array_guards(graph: GraphProto) -> None:
    """Replace each `If` by its else branch, in place, and drop the nodes that nothing then needs.

    ndonnx wraps each product and maximum in an `If`, whose else branch does the work unless the array is empty. That
    keeps ONNX Runtime from fusing them. Nothing else in our graphs is an `If`.
    """
    nodes = list(_with_else_branches_inlined(graph.node))
    nodes = _needed_nodes(nodes, outputs=[output.name for output in graph.output])
    graph.CopyFrom(helper.make_graph(nodes, "broadloom", graph.input, graph.output, graph.initializer))


def _with_else_branches_inlined(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        if node.op_type == "If":
            branch = helper.get_node_attr_value(node, "else_branch")
            yield from _with_else_branches_inlined(branch.node)
            yield helper.make_node("Identity", [branch.output[0].name], node.output)
        else:
            yield node


def _needed_nodes(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """Those of the topologically sorted nodes on which the outputs depend, in the same order."""
    needed_values = set(outputs)
    needed_nodes = []
    for node in reversed(nodes):
        if needed_values.isdisjoint(node.output):
            continue
        needed_nodes.append(node)
        needed_values.update(node.input)
        for attribute in node.attribute:  # the body of a Loop reads values of the outer graph too
            for inner_node in attribute.g.node:
                needed_values.update(inner_node.input)
    return needed_nodes[::-1]
