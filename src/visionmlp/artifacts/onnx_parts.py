"""An export whose members take different inputs: a graph for each input, side by side in one file.

Every name in the first begins with `1/`, in the second with `2/`, and so on.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import ModelProto

_NAMED_FIELDS = ("input", "output", "initializer", "value_info")


def prefixes(count: int) -> list[str]:
    return [f"{number}/" for number in range(1, count + 1)] if count > 1 else [""]


def side_by_side(graphs: "Sequence[ModelProto]") -> "ModelProto":
    from onnx import ModelProto, compose, helper

    if len(graphs) == 1:
        return graphs[0]
    whole = ModelProto(ir_version=max(graph.ir_version for graph in graphs))
    whole.graph.name = "ensemble"
    versions: dict[str, int] = {}
    for graph, prefix in zip(graphs, prefixes(len(graphs)), strict=True):
        renamed = compose.add_prefix_graph(graph.graph, prefix)
        for field in ("node", *_NAMED_FIELDS):
            getattr(whole.graph, field).extend(getattr(renamed, field))
        versions |= {opset.domain: opset.version for opset in graph.opset_import}
    whole.opset_import.extend(helper.make_opsetid(*pair) for pair in versions.items())
    return whole


def taken_apart(content: bytes, count: int) -> list[bytes]:
    """A runtime wants all of a graph's inputs at once, and each part is given its own in turn."""
    from onnx import ModelProto, load_model_from_string

    if count == 1:
        return [content]
    whole, parts = load_model_from_string(content), []
    for prefix in prefixes(count):
        part = ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
        part.graph.name = whole.graph.name
        for node in whole.graph.node:
            if any(name.startswith(prefix) for name in node.output):
                part.graph.node.append(node)
        for field in _NAMED_FIELDS:
            getattr(part.graph, field).extend(one for one in getattr(whole.graph, field) if one.name.startswith(prefix))
        parts.append(part.SerializeToString())
    return parts
