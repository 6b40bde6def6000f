"""`accelerate` gives modules a subclass whose `forward` takes a fast form if one matches, and else the plain way.

Only the class changes, so copies and pickles stay accelerated, and parameters and hooks stay where they are.
"""

import inspect
from contextlib import nullcontext
from typing import Any, ClassVar, TypeVar

import torch
from timm.layers import DropPath, SelectAdaptivePool2d
from torch import Tensor, fx, nn

from visionmlp.core.errors import UserError
from visionmlp.layers import SPC, SparseMLP
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.models.parts import PatchConv, PooledConv, channels_first, channels_last
from visionmlp.models.pyramid import Pyramid
from visionmlp.speed import compat, copy_free
from visionmlp.speed.kernels import building
from visionmlp.speed.kernels.branches import branch_of
from visionmlp.speed.kernels.function import PackedBranch, core_for, run
from visionmlp.speed.kernels.library import Library, core, is_turned_off
from visionmlp.speed.matching import Form, MapShape, matches, report_change

CACHED_SHAPES = 4
_ANY_SIZE = (13, 18)
# These wait for Python, of which an uncompiled form and its check take more than the plain layer.
_WAITING_DEVICES = ("cuda",)

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model) -> Model:
    """Put the compiled core under a model, in place. Its parameters and state dict stay as they are.

    The core runs float32 on a CPU. Elsewhere the model only saves some copies of its maps, and on CUDA only under
    `torch.compile`.

    Args:
        model: Any module. Only the layers and blocks of this package in it are affected, and of those, one that is
            edited, patched, hooked, wrapped, pruned or swapped, now or later, still runs as it is written.

    Returns:
        `model` itself.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"accelerate takes a torch.nn.Module, not a {type(model).__name__}.")
    for module in model.modules():
        _change_class(module, _FASTER_CLASSES)
        if isinstance(module, CaterpillarBlock | MedMLPBlock):
            for part in module.children():
                _change_class(part, [AcceleratedSequence])
        elif isinstance(module, Pyramid):
            _change_class(getattr(module.head, "global_pool", None), [AcceleratedPool])
    return model


def _change_class(module: Any, faster_classes: "list[type[Accelerated]]") -> None:
    for faster in faster_classes:
        # A `forward` that was given more arguments than the map has no fast form.
        if type(module) is faster.plain_class and len(inspect.signature(module.forward).parameters) == 1:
            module.__class__ = faster


def lacks_core(model: nn.Module) -> bool:
    """Whether a model, accelerated now or later, would use the core on a CPU, and a compiler could build it."""
    if core() is not None or is_turned_off() or not building.CAN_BE_BUILT:
        return False
    ours = tuple(faster.plain_class for faster in _FASTER_CLASSES)
    return any(isinstance(part, ours) for part in model.modules())


class Prepared:
    """What a frozen module keeps between calls. It depends on the processor and the code, so a copy starts empty."""

    def __init__(self) -> None:
        self.verdicts: dict[tuple[Form, MapShape], bool | None] = {}
        self.branches: dict[MapShape, PackedBranch | None] = {}
        self.verdict_for_export: bool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, ()


class Accelerated(nn.Module):
    """A subclass names the plain class, its form for the core, and perhaps a form in PyTorch's operations."""

    plain_class: ClassVar[type[nn.Module]]
    core_form: ClassVar[Form]
    torch_form: ClassVar[Form | None] = None
    prepared: Prepared | None = None

    def forward(self, x: Tensor) -> Tensor:
        core_form, torch_form = type(self).core_form, type(self).torch_form
        verdict = result = None
        if core_for(x, mixed=True) is not None:
            verdict = self.verdict(core_form, x.shape[1:])
            if verdict:
                result = core_form(self, x)
        if verdict is None and torch_form is not None:
            verdict = self._torch_verdict(torch_form, x)
            if verdict:
                result = torch_form(self, x)
        if result is None:
            result = super().forward(x)
        if verdict is False and not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            report_change(self)
        return result

    def verdict(self, form: Form, shape: MapShape) -> bool | None:
        """What `matches` says. A frozen module asks once a shape."""
        dtype = torch.float32 if form is type(self).core_form else torch.float64
        if self.prepared is None:
            return matches(form, self, shape, dtype)
        if (form, shape) not in self.prepared.verdicts:
            self.prepared.verdicts[form, shape] = matches(form, self, shape, dtype)
        return self.prepared.verdicts[form, shape]

    def freeze(self) -> None:
        """Promise that only `load_state_dict` will change this module, and that it will run without gradients."""
        self.register_load_state_dict_post_hook(Accelerated.prepare_again)
        self.prepare_again()

    def prepare_again(self, *_: Any) -> None:
        self.prepared = Prepared()

    def packed_branch(self, library: Library, shape: MapShape) -> PackedBranch | None:
        """Of a frozen module."""
        prepared: Any = self.prepared
        cache = prepared.branches
        if shape not in cache:
            branch = branch_of(self, shape)
            packed = None if branch is None else PackedBranch(library, branch)
            # A new dictionary each time, so that no other thread sees one change.
            cache = prepared.branches = dict([*cache.items(), (shape, packed)][-CACHED_SHAPES:])
        return cache[shape]

    def _torch_verdict(self, form: Form, x: Tensor) -> bool | None:
        if isinstance(x, fx.Proxy) or x.ndim != 4:
            return None
        if torch.compiler.is_dynamo_compiling():
            if not compat.COMPILER_LISTS_ATTRIBUTES:
                return None
            return matches(form, self, usual_shape(self))  # To ask for the sides of x would fix them in the graph.
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            # An exporter patches every module of the process, so no trial can run now. `fuse` runs it beforehand.
            return None if self.prepared is None else self.prepared.verdict_for_export
        if x.device.type in _WAITING_DEVICES:
            return None
        return self.verdict(form, x.shape[1:])


def usual_shape(layer: Any) -> MapShape:
    """A map that an SPC or a sparse MLP takes. An SPC without `reduce` has no form in PyTorch, so any width will do."""
    if isinstance(layer, SparseMLP):
        return layer.height, layer.width, getattr(layer.fuse, "out_features", 1)
    return _ANY_SIZE[0] + 2 * layer.shift, _ANY_SIZE[1] + 2 * layer.shift, getattr(layer.reduce, "in_features", 1)


def _by_core(module: Any, x: Tensor, base: Tensor | None = None, drop_path: Any = None) -> Tensor | None:
    """module(x), or base + drop_path(module(x)). None if the core has no kernel for it."""
    library, shape = core_for(x, mixed=True), x.shape[1:]
    if library is None or (base is not None and (base.shape != x.shape or type(drop_path) is not DropPath)):
        return None
    is_frozen = getattr(module, "prepared", None) is not None
    # Weights that are computed for this size must stay float32, since the core reads them by their address.
    with torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext():
        branch = module.packed_branch(library, shape) if is_frozen else branch_of(module, shape)
    if branch is None or (base is not None and branch.out_shape != shape):
        return None
    if isinstance(branch, PackedBranch):
        return branch(x, base)
    if branch.batch_norm is not None and branch.batch_norm.training and x.numel() == shape[-1]:
        return None  # BatchNorm refuses a single value a channel.
    keep = None
    if base is not None and drop_path.training and drop_path.drop_prob:
        keep = drop_path(x.new_ones(len(x), 1, 1, 1))
    return run(library, branch, x, base, keep)


def _add_branch(base: Tensor, part: nn.Module, x: Tensor, drop_path: nn.Module) -> Tensor:
    result = _by_core(part, x, base, drop_path)
    if result is None:
        return base + drop_path(part(x))
    return result


def _caterpillar_block(block: Any, x: Tensor) -> Tensor | None:
    if block.combine != "local_global":
        return None
    local = _by_core(block.local_mix, x)
    if local is None:
        local = block.local_mix(x)
    x = _add_branch(x, block.global_mix, local, block.drop_path)
    return _add_branch(x, block.mlp, x, block.drop_path)


def _medmlp_block(block: Any, x: Tensor) -> Tensor | None:
    mixed = _by_core(block, x, x, block.drop_path)
    if mixed is None:
        return None
    return _add_branch(mixed, block.mlp, mixed, block.drop_path)


def _convolution(conv: Any, x: Tensor) -> Tensor | None:
    result = _by_core(conv, channels_last(x))
    return None if result is None else channels_first(result)


def _average(pool: Any, x: Tensor) -> Tensor | None:
    """The plain pool gives its gradient with channels first, which makes the last norm several times slower."""
    if pool.pool_type != "avg":
        return None
    return pool.flatten(channels_first(channels_last(x).mean(dim=(1, 2), keepdim=True)))


class AcceleratedSPC(Accelerated, SPC):
    plain_class, core_form, torch_form = SPC, _by_core, copy_free.spc


class AcceleratedSparseMLP(Accelerated, SparseMLP):
    plain_class, core_form, torch_form = SparseMLP, _by_core, copy_free.sparse_mlp


class AcceleratedPatchConv(Accelerated, PatchConv):
    plain_class, core_form = PatchConv, _convolution


class AcceleratedPooledConv(Accelerated, PooledConv):
    plain_class, core_form = PooledConv, _convolution


class AcceleratedCaterpillarBlock(Accelerated, CaterpillarBlock):
    plain_class, core_form = CaterpillarBlock, _caterpillar_block


class AcceleratedMedMLPBlock(Accelerated, MedMLPBlock):
    plain_class, core_form = MedMLPBlock, _medmlp_block


class AcceleratedSequence(Accelerated, nn.Sequential):
    """A block's local mixer, global mixer or channel MLP, for when the block as a whole has no form."""

    plain_class, core_form = nn.Sequential, _by_core


class AcceleratedPool(Accelerated, SelectAdaptivePool2d):
    plain_class, core_form = SelectAdaptivePool2d, _average


# PyTorch's and timm's classes are changed only where they are a part of ours.
_FASTER_CLASSES = [kind for kind in Accelerated.__subclasses__() if kind not in (AcceleratedSequence, AcceleratedPool)]
