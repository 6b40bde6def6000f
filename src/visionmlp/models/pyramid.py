"""The one network class of all our families, with timm's model interface."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from timm.models import checkpoint_seq
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.models.architecture import Architecture
from visionmlp.models.parts import channels_first, channels_last
from visionmlp.models.resample import copy_settings, resample_spatial, reshaped_weights
from visionmlp.models.size_limits import MAX_VALUES


class _OneSizeError(UserError, AttributeError):
    """timm's tools ask `hasattr` whether a model can be resized."""


class CarryingEntry(nn.Module):
    """An entry with skip connections between stages, as in Strip-MLP. It is called with the map and a list.

    The list holds the maps that the previous such entry passed on. The entry replaces them with its own.
    """


class _MapAndCarried(NamedTuple):
    """timm's wrappers for features hand each stage's result to the next, and take a tuple's first item as the map."""

    map: Tensor
    carried: list[Tensor]

    @property
    def device(self) -> torch.device:
        return self.map.device


class Stage(nn.Module):
    """Takes and gives (B, C, H, W), as timm's tools expect. In memory, and for its blocks, channels come last."""

    def __init__(self, entry: nn.Module, blocks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.entry = entry
        self.blocks = nn.Sequential(*blocks)
        self.grad_checkpointing = False

    def forward(self, x: Any, carried: list[Tensor] | None = None) -> Any:
        if carried is None and isinstance(self.entry, CarryingEntry):
            x, carried = (x.map, list(x.carried)) if isinstance(x, _MapAndCarried) else (x, [])
            return _MapAndCarried(self.forward(x, carried), carried)
        x = self.entry(x, carried) if isinstance(self.entry, CarryingEntry) else self.entry(x)
        x = channels_last(x).contiguous()
        return channels_first(checkpoint_seq(self.blocks, x) if self.grad_checkpointing else self.blocks(x))


class Pyramid(nn.Module):
    """A stem, stages of blocks, a norm, a pool and a linear head: normalised (B, C, H, W) to logits."""

    # Of a backbone whose strides are not those of the classifier for its image size. See registry.py.
    classifier_architecture: Architecture | None = None

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.in_chans = architecture.in_chans
        self.num_classes = architecture.num_classes
        self.num_features = self.head_hidden_size = architecture.widths[-1]
        self.dynamic_img_size = architecture.dynamic_img_size  # timm reads this.
        self.required_size = architecture.img_size if architecture.fixed_size and not self.dynamic_img_size else None

        self.stem = architecture.stem()
        self.stages = nn.Sequential()
        for stage, depth in enumerate(architecture.depths):
            entry, earlier = architecture.entry(stage), sum(architecture.depths[:stage])
            blocks = [
                architecture.block(stage, index, architecture.drop_path_of(earlier + index)) for index in range(depth)
            ]
            self.stages.append(Stage(entry, blocks))
        self.norm = architecture.final_norm()
        self.head = architecture.head()

        self.levels = architecture.levels()
        self.feature_info: list[dict[str, Any]] = []
        for stage in self.levels:
            channels, reduction = architecture.widths[stage], math.prod(architecture.strides[: stage + 1])
            self.feature_info.append({"num_chs": channels, "reduction": reduction, "module": f"stages.{stage}"})

    def __getattr__(self, name: str) -> Any:
        if name == "set_input_size":  # Python asks here once that property has refused, and drops the reason.
            return vars(Pyramid)[name].fget(self)
        return super().__getattr__(name)

    def init_weights(self, needs_reset: bool = True) -> None:
        """Draw the first weights again, as after `to_empty`. `needs_reset` is for timm's callers: all are reset."""
        with next(self.parameters()).device:
            fresh = Pyramid(self.architecture)
        values = dict(chain(fresh.named_parameters(), fresh.named_buffers()))
        with torch.no_grad():
            for name, tensor in chain(self.named_parameters(), self.named_buffers()):
                tensor.copy_(values[name])

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))

    def forward_features(self, x: Tensor) -> Tensor:
        """The last map, (B, C, H, W), after the last norm."""
        for stage_output in self._stage_outputs(x, len(self.stages)):
            x = stage_output
        return self.norm(x)

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(x, pre_logits=pre_logits)

    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | list[int] | None = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """The last map and those of the levels `indices`: all by default, the last n for a number.

        `norm` applies the last norm to the deepest level too. `stop_early` skips the stages that no index needs.
        """
        if output_fmt not in ("NCHW", "NHWC"):
            raise UserError(f"output_fmt cannot be {output_fmt!r}: choose NCHW or NHWC.")
        wanted = self._levels_at(indices)
        count = self.levels[max(wanted)] + 1 if stop_early else len(self.stages)
        maps = list(self._stage_outputs(x, count))
        x = maps[-1]
        if len(maps) == len(self.architecture.depths) and (norm or not intermediates_only):
            x = self.norm(x)
            if norm:
                maps[-1] = x
        if output_fmt == "NHWC":
            maps = list(map(channels_last, maps))
        chosen = [maps[self.levels[level]].contiguous() for level in wanted]
        return chosen if intermediates_only else (x, chosen)

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """Drop what the levels `indices` do not need."""
        wanted = self._levels_at(indices)
        self.stages = self.stages[: self.levels[max(wanted)] + 1]
        if prune_norm or max(wanted) < len(self.levels) - 1:
            self.norm = nn.Identity()
        self.num_features = self.head_hidden_size = self.feature_info[max(wanted)]["num_chs"]
        if prune_head:
            self.reset_classifier(0, "")
        return wanted

    @property
    def set_input_size(self) -> Callable[..., None]:
        """`set_input_size(img_size)` makes one side or (height, width) the model's own size, in place.

        The strides stay, so timm's `patch_size` can only be the stem's. Caterpillar's row and column matrices are
        resampled. They are new parameters, so make the optimiser afterwards.
        """
        if not self.architecture.weights_follow_size:
            name = type(self.architecture).__name__
            raise _OneSizeError(f"The weights of this {name} cannot be resampled. Create it with another img_size.")
        return self._set_input_size

    def _set_input_size(self, img_size: int | tuple[int, int] | None = None, patch_size: int | None = None) -> None:
        stride = self.architecture.strides[0]
        if patch_size not in (None, stride, (stride, stride)):
            raise UserError(
                f"patch_size cannot be {patch_size}: the stem's is {stride}. Create a model with `strides`."
            )
        if img_size is None:
            return
        architecture = self.architecture.at_size(img_size)
        resized = self.blank(architecture)
        shapes = reshaped_weights(self.blank(self.architecture), resized)
        if sum(map(math.prod, shapes.values())) > MAX_VALUES:
            raise UserError(
                f"At img_size={img_size} this model has over {MAX_VALUES:,} parameters. Give a smaller size."
            )
        weights = dict(self.named_parameters())
        missing = shapes.keys() - weights.keys()
        if missing:
            raise UserError(
                f"{min(missing)} was wrapped, pruned or quantised, so it cannot be resampled. Set the size before that."
            )
        state = {}
        for name in shapes:
            old = weights[name]
            state[name] = torch.zeros_like(old, device="cpu") if old.is_meta else old.detach().cpu()
        for name, value in resample_spatial(state, resized).items():
            layer, _, kind = name.rpartition(".")
            weight = nn.Parameter(value.to(weights[name].device), weights[name].requires_grad)
            setattr(self.get_submodule(layer), kind, weight)
        self.take_architecture(architecture)
        # timm has no public setter for the size that `get_model_input_config` gives, but a model may declare it.
        vars(self)["_traits"] = vars(self).get("_traits", {}) | {"img_size": architecture.img_size}

    def check_weights_follow(self, size: tuple[int, int]) -> None:
        height, width = self.architecture.img_size
        if size != (height, width) and not self.architecture.weights_follow_size:
            raise UserError(
                f"The weights of this {type(self.architecture).__name__} are for {height}×{width} px, "
                f"and cannot be resampled to {size[0]}×{size[1]}. "
                f"Use {option('img_size', f'{height}x{width}')}, or train from scratch."
            )

    def blank(self, architecture: Architecture) -> "Pyramid":
        """A network of `architecture` that takes no memory, without a head or the stages that this one has dropped."""
        with torch.device("meta"):
            blank = Pyramid(architecture.model_copy(update={"num_classes": 0}))
        blank.stages = blank.stages[: len(self.stages)]
        return blank

    def take_architecture(self, architecture: Architecture) -> None:
        """Take the sizes and strides of `architecture`, which has the same layers. The caller changes the weights."""
        before, after = self.blank(self.architecture), self.blank(architecture)
        copy_settings(self.stem, before.stem, after.stem)
        copy_settings(self.stages, before.stages, after.stages)
        # The head may have been reset since `architecture` was made.
        head = {"num_classes": self.architecture.num_classes, "global_pool": self.architecture.global_pool}
        self.architecture, self.required_size = architecture.model_copy(update=head), after.required_size
        self.classifier_architecture = None
        for level, changed in zip(self.feature_info, after.feature_info, strict=True):
            level.update(changed)  # In place, since timm's wrapper for features shares these.

    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        pool = self.architecture.global_pool if global_pool is None else global_pool
        self.architecture = self.architecture.model_copy(update={"num_classes": num_classes, "global_pool": pool})
        self.num_classes = num_classes
        self.head.reset(num_classes, global_pool, in_features=self.num_features)
        self.head.to(next(self.stem.parameters())).train(self.training)

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        """Patterns that sort the parameters by depth, for layer-wise learning rates."""
        by_block = [(r"^stages\.(\d+)\.entry", (0,)), (r"^stages\.(\d+)\.blocks\.(\d+)", None)]
        blocks = [(r"^stages\.(\d+)", None)] if coarse else by_block
        return {"stem": r"^stem", "blocks": [*blocks, (r"^norm", (99999,))]}

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        for stage in self.modules():
            if isinstance(stage, Stage):
                stage.grad_checkpointing = enable

    def _levels_at(self, indices: int | list[int] | None) -> list[int]:
        count = len(self.levels)
        if indices is None:
            return list(range(count))
        wanted = range(-indices, 0) if isinstance(indices, int) else indices
        if not wanted or min(wanted) < -count or max(wanted) >= count:
            raise UserError(f"indices={indices} is out of range: this model has {count} levels of features.")
        return [level % count for level in wanted]

    def _stage_outputs(self, x: Tensor, count: int) -> Iterator[Tensor]:
        x = self.stem(_checked_images(x, self.in_chans, self.required_size))
        carried: list[Tensor] = []
        for stage in list(self.stages)[:count]:
            x = stage(x, carried)
            yield x


def _checked_images(x: Tensor, channels: int, size: tuple[int, int] | None) -> Tensor:
    if torch.jit.is_tracing():
        return x
    if x.ndim != 4 or x.shape[1] != channels:
        raise UserError(f"This model takes batches of shape (B, {channels}, H, W), not {tuple(x.shape)}.")
    if size is not None and (x.shape[2] != size[0] or x.shape[3] != size[1]):
        raise UserError(
            f"This model was built for {size[0]}×{size[1]} px, not {x.shape[2]}×{x.shape[3]}. "
            "Resize the images, or create the model with that img_size."
        )
    return x


torch.fx.wrap("_checked_images")
