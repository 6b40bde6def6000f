"""The exported file: an ONNX graph, with the model card as JSON in its metadata.

If the members of an ensemble take different inputs, the file has a graph for each input, side by side. Every name in
the first then begins with `1/`, in the second with `2/`, and so on.
"""

import json
import zlib
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionmlp.artifacts.card_file import OUR_KEY
from visionmlp.artifacts.migrations import NEWEST, check_version
from visionmlp.artifacts.model_card import ModelCard
from visionmlp.core.errors import UserError
from visionmlp.core.naming import command

if TYPE_CHECKING:
    from onnx import ModelProto

INPUT, OUTPUT = "images", "logits"
# A tensor inside the graph. It is no output of the file, since programs expect the logits alone.
FEATURES = "features"
AXES = ("batch", "channels", "height", "width")
_CHECKSUM = "weights_crc32"
_NAMED_FIELDS = ("input", "output", "initializer", "value_info")


@cache
def _messages() -> Any:
    """The classes of ONNX's format. They are one file of the package, which as a whole doubles `predict`'s time."""
    package = find_spec("onnx")
    if package is None or package.origin is None:
        raise UserError("ONNX files need onnx, which is not installed. Run: pip install 'visionmlp[onnx]'")
    spec: Any = spec_from_file_location("onnx.onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    messages = module_from_spec(spec)
    spec.loader.exec_module(messages)
    return messages


def serialize_export(graph: "ModelProto", card: ModelCard) -> bytes:
    """The content of the file. This replaces the metadata of `graph`, and leaves it the logits as its only outputs."""
    from onnx.helper import set_model_props

    for output in list(graph.graph.output):
        if output.name.endswith(FEATURES):
            graph.graph.output.remove(output)
    fields = {"format_version": NEWEST["export"], **card.model_dump(mode="json"), _CHECKSUM: _checksum(graph)}
    set_model_props(graph, {OUR_KEY: json.dumps(fields)})
    return graph.SerializeToString()


def read_export(content: bytes, path: Path) -> tuple[ModelCard, bool]:
    """The card, and whether the graph takes images of any size. `path` is for messages."""
    graph = _parse(content, path)
    fields = _metadata(graph, path)
    # The card's defaults suit a new model. Here a lost field would silently change the predictions.
    if missing := {"calibration", "test_flips", "precision", _CHECKSUM} - fields.keys():
        raise UserError(f"{path} is damaged: {min(missing)} is missing a value.")
    card = ModelCard.parse(fields, f"{path} is damaged")
    if _checksum(graph) != fields[_CHECKSUM]:
        raise UserError(f"{path} is damaged: its weights have changed since it was exported. Copy or export it again.")

    shapes = {}
    for value in (*graph.graph.input, *graph.graph.output):
        shapes[value.name] = [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim[1:]]
    takes_any_size = shapes.get(INPUT) == [card.preprocessing.channels, *AXES[2:]]
    for part, prefix in zip(card.parts, prefixes(len(card.parts)), strict=True):
        if not takes_any_size and shapes.get(prefix + INPUT) != [part.preprocessing.channels, *part.preprocessing.size]:
            raise UserError(f"{path} is damaged: its network does not take the images that its preprocessing gives.")
        if shapes.get(prefix + OUTPUT) != [len(card.classes)]:
            raise UserError(f"{path} is damaged: it does not have one class name for each output.")
    return card, takes_any_size


def with_features(content: bytes) -> bytes:
    """One part's graph, with its features as a second output."""
    graph = _messages().ModelProto.FromString(content)
    name = graph.graph.output[0].name.removesuffix(OUTPUT) + FEATURES
    graph.graph.output.add(name=name).type.tensor_type.elem_type = _messages().TensorProto.FLOAT
    return graph.SerializeToString()


def with_card(content: bytes, card: ModelCard, path: Path) -> bytes:
    return serialize_export(_parse(content, path), card)


def _checksum(graph: "ModelProto") -> int:
    checksum = 0
    for weight in graph.graph.initializer:
        checksum = zlib.crc32(weight.raw_data, checksum)
    return checksum


def _parse(content: bytes, path: Path) -> "ModelProto":
    graph = _messages().ModelProto()
    try:
        graph.ParseFromString(content)
    except Exception:  # protobuf has an error class for each of its implementations.
        graph.Clear()
    if not graph.graph.node:
        raise UserError(f"{path} is damaged, or is not an ONNX file. Copy or export it again.")
    if any(weight.data_location == weight.EXTERNAL for weight in graph.graph.initializer):
        raise UserError(f"{path} keeps its weights in other files, so visionmlp did not write it as it is.")
    return graph


def _metadata(graph: "ModelProto", path: Path) -> dict[str, Any]:
    text = {entry.key: entry.value for entry in graph.metadata_props}.get(OUR_KEY)
    if text is None:
        raise UserError(
            f"{path} was not written by visionmlp, or has lost its metadata: it does not say its classes and "
            f"preprocessing. Give a file from `{command('export')}`."
        )
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: its metadata is not valid JSON ({error}).") from error
    if not isinstance(values, dict):
        values = {}
    check_version("export", path, values.get("format_version"))
    return values


def prefixes(count: int) -> list[str]:
    if count == 1:
        return [""]
    return [f"{number}/" for number in range(1, count + 1)]


def side_by_side(graphs: "Sequence[ModelProto]") -> "ModelProto":
    from onnx import ModelProto, compose

    if len(graphs) == 1:
        return graphs[0]
    whole = ModelProto(ir_version=max(graph.ir_version for graph in graphs))
    whole.graph.name = "ensemble"
    opsets = {}
    for graph, prefix in zip(graphs, prefixes(len(graphs)), strict=True):
        renamed = compose.add_prefix_graph(graph.graph, prefix)
        for field in ("node", *_NAMED_FIELDS):
            getattr(whole.graph, field).extend(getattr(renamed, field))
        for opset in graph.opset_import:
            opsets[opset.domain] = opset
    whole.opset_import.extend(opsets.values())
    return whole


def taken_apart(content: bytes, count: int) -> list[bytes]:
    """A runtime wants all of a graph's inputs at once, and each part is given its own in turn."""
    if count == 1:
        return [content]
    whole, parts = _messages().ModelProto.FromString(content), []
    for prefix in prefixes(count):
        part = _messages().ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
        part.graph.name = whole.graph.name
        for node in whole.graph.node:
            if any(name.startswith(prefix) for name in node.output):
                part.graph.node.append(node)
        for field in _NAMED_FIELDS:
            getattr(part.graph, field).extend(one for one in getattr(whole.graph, field) if one.name.startswith(prefix))
        parts.append(part.SerializeToString())
    return parts
