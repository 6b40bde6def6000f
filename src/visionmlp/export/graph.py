"""From a torch module to an ONNX graph that says nothing of the machine that made it."""

import io
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx
import torch
from torch import nn

from visionmlp.errors import UserError
from visionmlp.inference.onnx_backend import AXES, INPUT, OUTPUT, first_line

_OPSET = 20  # the first with Gelu
_LARGEST_FILE = 2**31  # protobuf's limit


def to_onnx(model: nn.Module, shape: tuple[int, int, int], free_size: bool = False) -> onnx.ModelProto:
    """The module as it is given, for batches of any length of (channels, height, width) images."""
    if sum(tensor.nbytes for tensor in model.state_dict().values()) >= _LARGEST_FILE:
        raise UserError("its weights exceed 2 GB, the most that one ONNX file holds")
    free_axes = (0, 2, 3) if free_size else (0,)
    traced_shape = _general_shape(model, shape) if free_size else shape
    try:
        with quietly():
            program = torch.onnx.export(
                nn.Sequential(model).eval(),  # One argument, whatever else its `forward` takes.
                (torch.zeros(2, *traced_shape),),  # A batch of 1 would be taken for a constant.
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({axis: AXES[axis] for axis in free_axes},),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"PyTorch cannot express it in ONNX ({first_line(error.__cause__ or error)})") from error
    assert program is not None
    graph = program.model_proto
    remove_notes(graph)
    return graph


def _general_shape(model: nn.Module, shape: tuple[int, int, int]) -> tuple[int, int, int]:
    """A shape at which no layer takes a short cut, since only the way taken is recorded.

    Every strided layer must pad it, and every map is longer than the one that AdaFC's basis was made for.
    """
    stride = math.prod(layer.stride[0] for layer in model.modules() if isinstance(layer, nn.Conv2d))
    side = (max(shape[1:]) // stride + 2) * stride + 1
    return shape[0], side, side + stride


def remove_notes(message: Any) -> None:
    """The exporter notes a stack trace, with local paths, on every node."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            value = getattr(message, field.name)
            if hasattr(value, "DESCRIPTOR"):
                value = [value] if message.HasField(field.name) else []
            for inner in value:
                remove_notes(inner)


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser warn at length of things that no user can act on."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
