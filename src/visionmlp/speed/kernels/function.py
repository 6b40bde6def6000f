"""base + keep · branch(x) by the compiled core, as one node of autograd's graph."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from visionmlp.models.parts import channels_first, channels_last
from visionmlp.speed import compat
from visionmlp.speed.kernels.branches import Branch
from visionmlp.speed.kernels.library import Call, Library, core

# A step of a chain needs at most the last two maps, so it may write over the one before them.
_MAPS = 3


class Inputs(NamedTuple):
    """All are contiguous. `base` may be `x` itself."""

    x: Tensor
    base: Tensor | None
    keep: Tensor | None
    mean: Tensor | None
    variance: Tensor | None
    weights: Sequence[Tensor | None]


def is_ordinary(x: Tensor) -> bool:
    """Whether `x` is float32 in the CPU's memory, and nothing records or transforms the operations."""
    # Under FX, x is a proxy.
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(x) is not Tensor:
        return False
    if not x.is_cpu or x.dtype != torch.float32 or not x.numel():
        return False
    return not (compat.is_transformed() or compat.is_intercepted())


def core_for(x: Tensor, *, mixed: bool = False) -> Library | None:
    """The core, if this is an ordinary call on a map of float32 in the CPU's memory.

    With `mixed` it also serves under autocast to bfloat16, if it has products in that type. Its maps stay float32.
    """
    if not is_ordinary(x) or x.ndim != 4:
        return None
    library = core()
    if library is None or not torch.is_autocast_enabled("cpu"):
        return library
    if mixed and library.has_bf16_products and torch.get_autocast_dtype("cpu") == torch.bfloat16:
        return library
    return None


def run(library: Library, branch: Branch, x: Tensor, base: Tensor | None = None, keep: Tensor | None = None) -> Tensor:
    """`base` has the shape of the result, and `keep` a value for each image."""
    norm: Any = branch.batch_norm
    in_training = norm is not None and norm.training
    is_residual = base is x
    x = x.contiguous()
    base = x if is_residual else _contiguous(base)
    mean, variance = _running_statistics(branch)
    inputs = Inputs(x, base, keep, mean, variance, list(map(_contiguous, branch.weights)))
    if torch.is_grad_enabled():
        other_base = None if is_residual else base
        out = CoreFunction.apply(library, branch, in_training, inputs, x, other_base, *inputs.weights)
    else:
        out = _forward(library, branch, in_training, inputs, saved=())
    if in_training:
        count = x.numel() // x.shape[-1]
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
    return out


class PackedBranch:
    """A branch for inference, with its weights packed and its call filled in once."""

    def __init__(self, library: Library, branch: Branch) -> None:
        self._library, self.name = library, f"{branch.kernel}_forward"
        self.shape, self.out_shape, self.out_floats = branch.shape, branch.out_shape, math.prod(branch.out_shape)
        # The call holds only addresses. They are those of copies, since `share_memory` and `to` move a module's own.
        weights: list[Any] = list(branch.weights)
        for index, weight in enumerate(weights):
            weights[index] = library.packed(weight) if index in branch.matrices else _copy(weight)
        mean, variance = map(_copy, _running_statistics(branch))
        self._inputs = Inputs(torch.empty(0, *branch.shape), None, None, mean, variance, weights)
        self._call = _call(branch, False, self._inputs, saved=())
        self._call.is_packed = True

    def __call__(self, x: Tensor, base: Tensor | None) -> Tensor:
        x, base = x.contiguous(), _contiguous(base)
        out = self._library.empty(x.shape[0], *self.out_shape)
        self._library.run((self.name, self.call(x.shape[0], x.data_ptr(), _address(base), out.data_ptr())))
        return out

    def call(self, images: int, x: int, base: int | None, out: int) -> Call:
        """For the addresses of contiguous maps. `out` is neither of the others."""
        call = Call.from_buffer_copy(self._call)  # Another thread may be using this branch too.
        call.images, call.x, call.base, call.out = images, x, base, out
        return call


class Step(NamedTuple):
    branch: PackedBranch
    residual: int | None  # the map that it adds to: -1 is its input, and -2 the input of the step before


def run_chain(library: Library, steps: Sequence[Step], x: Tensor) -> Tensor:
    """Each step on the result of the one before."""
    assert x.shape[1:] == steps[0].branch.shape and x.dtype == torch.float32
    x, images = x.contiguous(), x.shape[0]
    floats = max(step.branch.out_floats for step in steps)
    buffers = [library.empty(images * floats) for _ in range(_MAPS)]
    addresses = [buffer.data_ptr() for buffer in buffers]
    maps, calls = [x.data_ptr()], []
    for index, (branch, residual) in enumerate(steps):
        base, out = None if residual is None else maps[residual], addresses[index % _MAPS]
        calls.append((branch.name, branch.call(images, maps[-1], base, out)))
        maps.append(out)
    library.run(*calls)
    return buffers[(len(steps) - 1) % _MAPS].resize_(images, *steps[-1].branch.out_shape)


class CoreFunction(torch.autograd.Function):
    """The tensors that get a gradient are given once more after `inputs`, where autograd looks for them."""

    @staticmethod
    def forward(ctx: Any, library: Library, branch: Branch, in_training: bool, inputs: Inputs, *_: Any) -> Tensor:
        x = inputs.x
        saved = []
        if any(ctx.needs_input_grad):
            saved = [library.empty(len(x), count) for count in branch.saved]
        ctx.library, ctx.branch, ctx.in_training, ctx.is_residual = library, branch, in_training, inputs.base is x
        ctx.in_bf16 = torch.is_autocast_enabled("cpu")
        out = _forward(library, branch, in_training, inputs, saved)
        ctx.save_for_backward(x, inputs.keep, inputs.mean, inputs.variance, *inputs.weights, *saved)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # A hook that stores saved tensors elsewhere may give them back with other strides.
        x, keep, mean, variance, *rest = map(_contiguous, ctx.saved_tensors)
        count = len(ctx.branch.weights)
        inputs = Inputs(x, x if ctx.is_residual else None, keep, mean, variance, rest[:count])
        base_learns = ctx.needs_input_grad[5]
        if torch.is_grad_enabled() or compat.is_batched(grad) or type(grad) is not Tensor:
            grad_x, *grad_weights = _gradients_by_autograd(ctx.branch, ctx.in_training, inputs, grad)
        else:
            grad_x, *grad_weights = _gradients(ctx, inputs, rest[count:], grad.contiguous())
        return None, None, None, None, grad_x, grad if base_learns else None, *grad_weights


def _forward(library: Library, branch: Branch, in_training: bool, inputs: Inputs, saved: Sequence[Tensor]) -> Tensor:
    out = library.empty(inputs.x.shape[0], *branch.out_shape)
    call = _call(branch, in_training, inputs, saved)
    call.out, call.in_bf16 = out.data_ptr(), torch.is_autocast_enabled("cpu")
    library.run((f"{branch.kernel}_forward", call))
    return out


def _gradients(ctx: Any, inputs: Inputs, saved: Sequence[Tensor], grad: Tensor) -> list[Any]:
    x_learns, _, *learns = ctx.needs_input_grad[4:]
    if ctx.branch.batch_norm is not None:
        learns[:2] = True, True  # The gradient of x is made from these two.
    # A stem's input is the images, whose gradient would cost as much as that of its weight.
    grad_x = None
    if x_learns or ctx.branch.kernel != "patches":
        grad_x = ctx.library.empty(*inputs.x.shape)
    grad_weights = []
    for weight, wanted in zip(inputs.weights, learns, strict=True):
        grad_weights.append(torch.empty_like(weight) if wanted and weight is not None else None)
    call = _call(ctx.branch, ctx.in_training, inputs, saved)
    call.grad, call.grad_x, call.grad_weights = grad.data_ptr(), _address(grad_x), tuple(map(_address, grad_weights))
    call.in_bf16 = ctx.in_bf16
    ctx.library.run((f"{ctx.branch.kernel}_backward", call))
    return [grad_x, *grad_weights]


def _gradients_by_autograd(branch: Branch, in_training: bool, inputs: Inputs, grad: Tensor) -> list[Tensor | None]:
    """For second derivatives and batches of gradients, which the core does not give."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # A weight may also have been used to compute x. A view of it gets the gradient of this node alone.
        views: list[Any] = [inputs.x, *inputs.weights]
        learning = []
        for index, tensor in enumerate(views):
            if tensor is not None and tensor.requires_grad:
                views[index] = tensor.view_as(tensor)
                learning.append(index)
        x, *weights = views
        active = x
        if branch.batch_norm is not None:
            mean, variance = (None, None) if in_training else (inputs.mean, inputs.variance)
            normed = functional.batch_norm(
                channels_first(x), mean, variance, weights[0], weights[1], in_training, eps=branch.eps[0]
            )
            active = functional.gelu(channels_last(normed))
        result = branch.formula(branch, active, weights)
        if inputs.keep is not None:
            result = result * inputs.keep
        if inputs.base is not None:
            result = result + x
    gradients: list[Tensor | None] = [None] * len(views)
    if learning:
        found = torch.autograd.grad(result, [views[index] for index in learning], grad, create_graph=create_graph)
        for index, gradient in zip(learning, found, strict=True):
            gradients[index] = gradient
    return gradients


def _call(branch: Branch, in_training: bool, inputs: Inputs, saved: Sequence[Tensor]) -> Call:
    return Call(
        *inputs.x.shape,
        *branch.out_shape,
        branch.hidden,
        *branch.patch,
        segment=branch.segment,
        directions=len(branch.offsets),
        offsets=branch.offsets,
        eps=branch.eps,
        uses_batch_statistics=in_training,
        x=inputs.x.data_ptr(),
        base=_address(inputs.base),
        keep=_address(inputs.keep),
        mean=_address(inputs.mean),
        variance=_address(inputs.variance),
        saved=tuple(map(_address, saved)),
        saved_floats=branch.saved,
        weights=tuple(map(_address, inputs.weights)),
    )


def _running_statistics(branch: Branch) -> tuple[Any, Any]:
    """Copies, since a call in training mode may change them before the backward pass of this one."""
    norm: Any = branch.batch_norm
    if norm is None:
        return None, None
    return norm.running_mean.clone(), norm.running_var.clone()


def _copy(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.detach().clone(memory_format=torch.contiguous_format)


def _contiguous(tensor: Any) -> Any:
    return None if tensor is None else tensor.contiguous()


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()
