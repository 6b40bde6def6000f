"""From a torch module to an ONNX graph that says nothing of the machine that made it."""

import io
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from visionmlp.artifacts.onnx_file import AXES, FEATURES, INPUT, OUTPUT
from visionmlp.core.errors import UserError, first_line
from visionmlp.core.terminal import log
from visionmlp.models.pyramid import Pyramid
from visionmlp.models.wrappers import WithFeatures

_OPSET = 20  # the first with Gelu
_LARGEST_FILE = 2**31  # protobuf's limit
_SHAPE = vars(Tensor.__base__)["shape"].__get__


def to_onnx(
    model: nn.Module, shape: tuple[int, int, int], free_size: bool = False, features: bool = False
) -> onnx.ModelProto:
    """The module as it is given, for batches of any length of (channels, height, width) images."""
    if sum(tensor.nbytes for tensor in model.state_dict().values()) >= _LARGEST_FILE:
        raise UserError("its weights exceed 2 GB, the most that one ONNX file holds")
    # Either takes one argument, whatever else the module's `forward` takes.
    single: nn.Module = nn.Sequential(model)
    outputs = [OUTPUT]
    if features:
        single, outputs = WithFeatures(model), [OUTPUT, FEATURES]
    single.eval()
    axes, graph = {0: AXES[0]}, None
    if free_size:
        shape, axes = _general_shape(model, shape), axes | {2: AXES[2], 3: AXES[3]}
    images = torch.zeros(2, *shape)  # A batch of 1 would be taken for a constant.
    names: dict[str, Any] = {"input_names": [INPUT], "output_names": outputs}
    export: Any = partial(torch.onnx.export, single, (images,), opset_version=_OPSET, verbose=False, **names)
    if free_size:
        # PyTorch's older exporter takes seconds over a free height and width, where the newer takes minutes.
        written, free = io.BytesIO(), {name: {0: AXES[0]} for name in outputs} | {INPUT: axes}
        try:
            with quietly(), torch.no_grad(), _TracedSizes():
                export(written, dynamic_axes=free, dynamo=False)
            graph = onnx.load_model_from_string(written.getvalue())
        except Exception as error:  # It is deprecated, and may fail in any way.
            log.warning(
                f"PyTorch's fast exporter failed ({first_line(error)}). Trying the other, which may take minutes."
            )
    if graph is None:
        try:
            with quietly(), torch.no_grad():
                graph = export(dynamic_shapes=(axes,), dynamo=True).model_proto
        except torch.onnx.OnnxExporterError as error:
            raise UserError(f"PyTorch cannot express it in ONNX ({first_line(error.__cause__ or error)})") from error
    remove_notes(graph)
    return graph


class _TracedSizes(TorchFunctionMode):
    """A tracer gives sizes as tensors. `sym_max` refuses those, and after `unflatten` they become constants."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if function is torch.sym_max:
            size, other = sorted(arguments, key=torch.is_tensor, reverse=True)
            if torch.is_tensor(size):
                return size.clamp(min=other)
            return max(size, other)
        if function == _SHAPE and arguments[0].ndim == 4:
            # ONNX Runtime folds a shape only if it knows every axis. Those of one image it does, once the size is set.
            return torch.Size([arguments[0].size(0), *arguments[0][0].size()])
        if function is Tensor.unflatten:
            x, axis, lengths = arguments
            return x.reshape(*x.shape[:axis], *lengths, *x.shape[axis % x.ndim + 1 :])
        return function(*arguments, **named or {})


def _general_shape(model: nn.Module, shape: tuple[int, int, int]) -> tuple[int, int, int]:
    """A shape at which no layer takes a short cut, since only the way taken is recorded.

    Every strided layer must pad it, and every map is longer than the one that AdaFC's basis was made for.
    """
    networks = [module for module in model.modules() if isinstance(module, Pyramid)]
    stride = math.lcm(*(math.prod(network.architecture.strides) for network in networks))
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
    # The quantiser calls `logging.warning`, which gives the root logger a handler for good if it has none.
    stand_in = logging.NullHandler()
    logging.root.addHandler(stand_in)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.root.removeHandler(stand_in)
        logging.disable(before)
