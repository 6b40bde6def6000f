"""`accelerate` gives modules a subclass with a faster `forward`, which calls the plain one whenever it must.

Only the class changes, so copies and pickles stay accelerated, and parameters and hooks stay where they are.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from timm.layers import ClassifierHead, DropPath
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.layers import SPC, SparseMLP
from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.models.parts import PatchConv, PooledConv, channels_first, channels_last
from visionmlp.models.pyramid import Pyramid
from visionmlp.speed import layouts
from visionmlp.speed.copy_free import CopyFreeSparseMLP, CopyFreeSPC
from visionmlp.speed.kernels import branches
from visionmlp.speed.kernels.branches import Branch
from visionmlp.speed.kernels.function import PackedBranch, core_for, run
from visionmlp.speed.kernels.library import Library, core, is_turned_off
from visionmlp.speed.layouts import is_hooked, is_unchanged

CACHED_SHAPES = 4

Model = TypeVar("Model", bound=nn.Module)
Shape = tuple[int, ...]


def accelerate(model: Model) -> Model:
    """Put the compiled core under a model, in place. Its parameters and state dict stay as they are.

    The core runs float32 on a CPU. Elsewhere the model only saves some copies of its maps.

    Args:
        model: Any module. Only the layers and blocks of this package in it are affected, and of those, one that is
            hooked, wrapped, pruned or swapped, now or later, still runs its plain modules.

    Returns:
        `model` itself.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"accelerate takes a torch.nn.Module, not a {type(model).__name__}.")
    for module in model.modules():
        if type(module) in _FASTER_CLASSES:
            module.__class__ = _FASTER_CLASSES[type(module)]
        if isinstance(module, CaterpillarBlock | MedMLPBlock):
            for part in module.children():
                if type(part) is nn.Sequential:
                    part.__class__ = AcceleratedSequence
    return model


def lacks_core(model: nn.Module) -> bool:
    """Whether a model, accelerated now or later, would use the core on a CPU, had it been built."""
    classes = (_FASTER_CLASSES.get(type(part), type(part)) for part in model.modules())
    return core() is None and not is_turned_off() and any(issubclass(one, Accelerated) for one in classes)


class PackedBranches(dict[Shape, PackedBranch | None]):
    """How weights are packed depends on the processor, so a copy or a pickle starts empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedBranches, ()


class Accelerated(nn.Module):
    """A module that the core can run a branch of."""

    plain_class: ClassVar[type[nn.Module]]
    packed_branches: PackedBranches | None = None

    def branch(self, shape: Shape) -> Branch | None:
        """None if the module was changed, or does not take this shape."""
        raise NotImplementedError

    def freeze(self) -> None:
        """Promise that only `load_state_dict` will change this module, and that it will run without gradients."""
        self.register_load_state_dict_post_hook(Accelerated._forget_packed_branches)
        self._forget_packed_branches()

    def by_core(self, x: Tensor, base: Tensor | None = None, drop_path: Any = None) -> Tensor | None:
        """branch(x), or base + drop_path(branch(x)). None if the plain modules must do it."""
        library = core_for(x)
        if library is None or (base is not None and not _can_add(base, x, drop_path)):
            return None
        shape = x.shape[1:]
        branch = self.branch(shape) if self.packed_branches is None else self.packed_branch(library, shape)
        if branch is None or (base is not None and branch.out_shape != shape):
            return None
        if isinstance(branch, PackedBranch):
            return branch(x, base)
        if branch.batch_norm is not None and branch.batch_norm.training and x.numel() == shape[-1]:
            return None  # BatchNorm refuses a single value a channel.
        drops = base is not None and drop_path.training and drop_path.drop_prob
        return run(library, branch, x, base, drop_path(x.new_ones(len(x), 1, 1, 1)) if drops else None)

    def packed_branch(self, library: Library, shape: Shape) -> PackedBranch | None:
        """Of a frozen module."""
        cache: Any = self.packed_branches
        if shape not in cache:
            branch = self.branch(shape)
            packed = None if branch is None else PackedBranch(library, branch)
            # A new dictionary each time, so that no other thread sees one change.
            cache = PackedBranches([*cache.items(), (shape, packed)][-CACHED_SHAPES:])
            self.packed_branches = cache
        return cache[shape]

    def _forget_packed_branches(self, *_: Any) -> None:
        self.packed_branches = PackedBranches()


def _can_add(base: Tensor, x: Tensor, drop_path: nn.Module) -> bool:
    is_like_x = base is x or (type(base) is Tensor and (base.shape, base.dtype) == (x.shape, x.dtype) and base.is_cpu)
    return is_like_x and type(drop_path) is DropPath and not is_hooked(drop_path)


class AcceleratedSPC(Accelerated, CopyFreeSPC):
    plain_class = SPC

    def branch(self, shape: Shape) -> Branch | None:
        return branches.spc(self, shape) if is_unchanged(self, layouts.FULL_SPC) else None

    def forward(self, x: Tensor) -> Tensor:
        result = self.by_core(x)
        return super().forward(x) if result is None else result


class AcceleratedSparseMLP(Accelerated, CopyFreeSparseMLP):
    plain_class = SparseMLP

    def branch(self, shape: Shape) -> Branch | None:
        return branches.sparse_mlp(self, shape) if is_unchanged(self, layouts.SPARSE_MLP) else None

    def forward(self, x: Tensor) -> Tensor:
        result = self.by_core(x)
        return super().forward(x) if result is None else result


class AcceleratedConv(Accelerated):
    def forward(self, input: Tensor) -> Tensor:
        result = self.by_core(channels_last(input)) if core_for(input) else None
        return super().forward(input) if result is None else channels_first(result)


class AcceleratedPatchConv(AcceleratedConv, PatchConv):
    plain_class = PatchConv

    def branch(self, shape: Shape) -> Branch | None:
        return branches.patches(self, shape) if is_unchanged(self, *layouts.PATCH_CONVS) else None


class AcceleratedPooledConv(AcceleratedConv, PooledConv):
    plain_class = PooledConv

    def branch(self, shape: Shape) -> Branch | None:
        return branches.patches(self, shape, self.pool) if is_unchanged(self, layouts.POOLED_CONV) else None


class AcceleratedSequence(Accelerated, nn.Sequential):
    """A block's local mixer, global mixer or channel MLP."""

    plain_class = nn.Sequential

    def branch(self, shape: Shape) -> Branch | None:
        if is_unchanged(self, layouts.CHANNEL_MLP):
            return branches.channel_mlp(self, shape)
        if is_unchanged(self, layouts.LOCAL_MIX):
            return branches.local_mix(self, shape)
        return branches.global_mix(self, shape) if is_unchanged(self, layouts.GLOBAL_MIX) else None

    def forward(self, input: Tensor) -> Tensor:
        result = self.by_core(input)
        return super().forward(input) if result is None else result


def _add_branch(base: Tensor, part: Callable[[Tensor], Tensor], x: Tensor, drop_path: nn.Module) -> Tensor:
    result = part.by_core(x, base, drop_path) if isinstance(part, AcceleratedSequence) else None
    return base + drop_path(part(x)) if result is None else result


class AcceleratedCaterpillarBlock(CaterpillarBlock):
    plain_class = CaterpillarBlock

    def forward(self, x: Tensor) -> Tensor:
        if self.combine != "local_global" or "mix_tokens" in vars(self):
            return super().forward(x)
        x = _add_branch(x, self.global_mix, self.local_mix(x), self.drop_path)
        return _add_branch(x, self.mlp, x, self.drop_path)


class AcceleratedMedMLPBlock(Accelerated, MedMLPBlock):
    plain_class = MedMLPBlock

    def branch(self, shape: Shape) -> Branch | None:
        if "mix_tokens" in vars(self) or not is_unchanged(self.norm, layouts.LAYER_NORM):
            return None
        if is_unchanged(self.along_height, layouts.AXIS_MIX) and is_unchanged(self.along_width, layouts.AXIS_MIX):
            return branches.axes(self, shape)
        return None

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.by_core(x, x, self.drop_path)
        x = x + self.drop_path(self.mix_tokens(x)) if mixed is None else mixed
        return _add_branch(x, self.mlp, x, self.drop_path)


class AcceleratedPyramid(Pyramid):
    plain_class = Pyramid

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        # The pool would give its gradient with channels first, which makes the last norm several times slower.
        if core_for(x) and _only_averages(self.head):
            x = channels_first(channels_last(x).mean(dim=(1, 2), keepdim=True))
        return super().forward_head(x, pre_logits)


def _only_averages(head: nn.Module) -> bool:
    is_average = type(head) is ClassifierHead and getattr(head.global_pool, "pool_type", None) == "avg"
    return is_average and not any(map(is_hooked, head.modules()))


_FASTER_CLASSES: Mapping[type[nn.Module], type[nn.Module]] = {
    Pyramid: AcceleratedPyramid,
    PatchConv: AcceleratedPatchConv,
    PooledConv: AcceleratedPooledConv,
    SPC: AcceleratedSPC,
    SparseMLP: AcceleratedSparseMLP,
    CaterpillarBlock: AcceleratedCaterpillarBlock,
    MedMLPBlock: AcceleratedMedMLPBlock,
}
