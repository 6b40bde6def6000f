"""Resampling lines to another length."""

import operator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

_CACHED_MATRICES = 256


def resampling(source: int, target: int, like: Tensor | None = None) -> Tensor:
    """The (target, source) matrix that resamples a line, in float64 on the CPU or of the type and device of `like`.

    Stretching is linear interpolation and shrinking is its least-squares inverse. So constants are kept, and a line
    that is stretched and shrunk again is unchanged.
    """
    if torch.compiler.is_dynamo_compiling():
        matrix = _matrix_operator(source, target)
    else:
        # A tracer gives lengths as tensors. `index` fixes them, and the matrix becomes a constant of the graph.
        matrix = torch.from_numpy(_matrix(operator.index(source), operator.index(target)).copy())
    return matrix if like is None else matrix.to(like)


def resample_lines(lines: Tensor, length: int) -> Tensor:
    """(..., L) to (..., length)."""
    if lines.shape[-1] == length:
        return lines
    return lines @ resampling(lines.shape[-1], length, lines).t()


def resample_linear(weight: Tensor, bias: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """A square linear layer for lines of `length`: it resamples a line to its own length, mixes it, and goes back."""
    if len(weight) == length:
        return weight, bias
    there, back = resampling(length, len(weight), weight), resampling(len(weight), length, weight)
    return back @ weight @ there, back @ bias


@torch.library.custom_op("visionmlp::resampling", mutates_args=())
def _matrix_operator(source: int, target: int) -> Tensor:
    """`torch.compile` calls this from its graph, which can so serve many lengths and still use the cache."""
    return torch.from_numpy(_matrix(source, target).copy())


@_matrix_operator.register_fake
def _empty_matrix(source: int, target: int) -> Tensor:
    return torch.empty(target, source, dtype=torch.float64, device="cpu")


# The cache holds arrays, because a tensor made under inference mode or by an exporter is of no use outside it.
@lru_cache(maxsize=_CACHED_MATRICES)
def _matrix(source: int, target: int) -> np.ndarray:
    if source > target:
        return np.linalg.pinv(_matrix(target, source))
    places = ((np.arange(target) + 0.5) * source / target - 0.5).clip(0, source - 1)
    distances = np.abs(places[:, None] - np.arange(source))
    return np.maximum(1 - distances, 0)
