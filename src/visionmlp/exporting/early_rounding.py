"""Rounding to 8 bits before values are rearranged, not after. The results are the same, with a quarter of the bytes."""

from collections import Counter

import onnx

_REARRANGING = ("Reshape", "Transpose", "Gather", "Slice", "Pad")


def round_before_rearranging(graph: onnx.GraphProto) -> None:
    """Move each QuantizeLinear up past the nodes that only move its values. A product before them then gives 8 bits."""
    nodes = list(graph.node)
    readers = Counter(name for node in nodes for name in node.input)
    readers.update(value.name for value in graph.output)
    makers = {name: node for node in nodes for name in node.output}
    zeros = {one.name for one in graph.initializer if not one.dims and not onnx.numpy_helper.to_array(one)}
    moved_before: dict[str, onnx.NodeProto] = {}
    retyped: set[str] = set()
    for rounding in (node for node in nodes if node.op_type == "QuantizeLinear"):
        chain: list[onnx.NodeProto] = []
        source = rounding.input[0]
        while source in makers and readers[source] == 1 and _only_moves_values(makers[source], zeros):
            chain.insert(0, makers[source])
            source = chain[0].input[0]
        if not chain:
            continue
        # The last of the chain and the rounding exchange the names of their outputs.
        chain[-1].output[0], rounding.output[0] = rounding.output[0], chain[-1].output[0]
        rounding.input[0], chain[0].input[0] = source, rounding.output[0]
        for pad in (node for node in chain if node.op_type == "Pad"):
            pad.input[2:3] = [rounding.input[2]]  # the code of 0
        moved_before[chain[0].name] = rounding
        retyped.update(node.output[0] for node in (rounding, *chain))
    moved = {node.name for node in moved_before.values()}
    ordered = []
    for node in nodes:
        if node.name in moved_before:
            ordered.append(moved_before[node.name])
        if node.name not in moved:
            ordered.append(node)
    known = [value for value in graph.value_info if value.name not in retyped]
    graph.ClearField("node")
    graph.node.extend(ordered)
    graph.ClearField("value_info")
    graph.value_info.extend(known)


def _only_moves_values(node: onnx.NodeProto, zeros: set[str]) -> bool:
    fills_with_zero = node.op_type != "Pad" or all(name in zeros for name in node.input[2:3] if name)
    return node.op_type in _REARRANGING and fills_with_zero
