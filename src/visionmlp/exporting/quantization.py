"""Static 8-bit quantisation of the products that hold a graph's weights."""

import math
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

from visionmlp.artifacts.onnx_file import INPUT
from visionmlp.core.errors import UserError, first_line
from visionmlp.core.naming import option
from visionmlp.exporting.early_rounding import round_before_rearranging
from visionmlp.exporting.graph import quietly, remove_notes

# These follow a convolution without leaving 8 bits.
_BETWEEN_CONVOLUTIONS = ["Relu", "Clip", "MaxPool"]


class _Batches(CalibrationDataReader):
    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self._remaining = iter(batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({INPUT: batch} for batch in self._remaining), None)


def quantize(graph: onnx.ModelProto, batches: Iterable[np.ndarray]) -> onnx.ModelProto:
    """A copy of `graph` in int8, with the ranges that it meets on normalised float32 (B, C, H, W) `batches`.

    Matrix products take 8 bits and give floats, so norms, sums and the head keep their precision.
    """
    chosen = _layers_to_quantize(graph)
    if not chosen:
        raise UserError(f"This network has no layer that 8 bits would speed up. Export it without {option('int8')}.")
    kinds = sorted({node.op_type for node in chosen})
    with TemporaryDirectory() as folder, quietly():
        before, after = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, before)
        try:
            quantize_static(
                before,
                after,
                _Batches(batches),
                quant_format=QuantFormat.QDQ,
                op_types_to_quantize=kinds,
                nodes_to_quantize=[node.name for node in chosen],
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                per_channel=True,
                # Without VNNI, x86 adds two products in 16 bits, which weights of the full 8 bits would overflow.
                reduce_range=True,
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
            )
        except UserError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other base class.
            cause = first_line(error)
            raise UserError(f"This network cannot be quantised ({cause}). Leave out {option('int8')}.") from error
        quantized = onnx.load(after)
    round_before_rearranging(quantized.graph)
    _approximate_gelus(quantized)
    remove_notes(quantized)
    return quantized


def _layers_to_quantize(graph: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The products with a constant matrix, and the convolutions too where they hold most of the weights.

    An 8-bit convolution rounds its output as well, which the few in an MLP or a transformer would not repay.
    """
    shapes = {weight.name: weight.dims for weight in graph.graph.initializer}
    weighted = [node for node in graph.graph.node if len(node.input) > 1 and node.input[1] in shapes]
    products = [node for node in weighted if node.op_type == "MatMul" and len(shapes[node.input[1]]) == 2]
    convolutions = [node for node in weighted if node.op_type == "Conv"]
    in_products, in_convolutions = (
        sum(math.prod(shapes[node.input[1]]) for node in nodes) for nodes in (products, convolutions)
    )
    if in_convolutions <= in_products:
        return products
    return [*products, *convolutions, *(node for node in graph.graph.node if node.op_type in _BETWEEN_CONVOLUTIONS)]


def _approximate_gelus(graph: onnx.ModelProto) -> None:
    """The tanh form is faster, and within 0.0005 of the exact one: far less than a step of 8 bits."""
    for node in graph.graph.node:
        if node.op_type == "Gelu":
            node.ClearField("attribute")
            node.attribute.append(onnx.helper.make_attribute("approximate", "tanh"))
