"""The one network class of all our families, with timm's model interface."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from timm.models import checkpoint_seq
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.models.architecture import Architecture
from visionmlp.models.parts import channels_first, channels_last


class CarryingEntry(nn.Module):
    """An entry with skip connections between stages, as in Strip-MLP. It is called with the map and a list.

    The list holds the maps that the previous such entry passed on. The entry replaces them with its own.
    """


class Stage(nn.Module):
    """Takes and gives (B, C, H, W), as timm's tools expect. In memory, and for its blocks, channels come last."""

    def __init__(self, entry: nn.Module, blocks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.entry = entry
        self.blocks = nn.Sequential(*blocks)
        self.grad_checkpointing = False

    def forward(self, x: Tensor, carried: list[Tensor] | None = None) -> Tensor:
        x = self.entry(x, carried) if isinstance(self.entry, CarryingEntry) else self.entry(x)
        x = channels_last(x).contiguous()
        return channels_first(checkpoint_seq(self.blocks, x) if self.grad_checkpointing else self.blocks(x))


class Pyramid(nn.Module):
    """A stem, stages of blocks, a norm, a pool and a linear head: normalised (B, C, H, W) to logits."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.in_chans = architecture.in_chans
        self.num_classes = architecture.num_classes
        self.num_features = self.head_hidden_size = architecture.widths[-1]
        self.required_size = architecture.img_size if architecture.fixed_size else None

        self.stem = architecture.stem()
        self.stages = nn.Sequential(*(_build_stage(architecture, stage) for stage in range(len(architecture.depths))))
        self.norm = architecture.final_norm()
        self.head = architecture.head()

        self.levels = architecture.levels()
        self.feature_info = [
            {
                "num_chs": architecture.widths[stage],
                "reduction": math.prod(architecture.strides[: stage + 1]),
                "module": f"stages.{stage}",
            }
            for stage in self.levels
        ]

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
        maps = list(self._stage_outputs(x, self.levels[max(wanted)] + 1 if stop_early else len(self.stages)))
        x = maps[-1]
        if len(maps) == len(self.architecture.depths) and (norm or not intermediates_only):
            x = self.norm(x)
            if norm:
                maps[-1] = x
        chosen = []
        for level in wanted:
            features = maps[self.levels[level]]
            if output_fmt == "NHWC":
                features = channels_last(features)
            chosen.append(features.contiguous())
        return chosen if intermediates_only else (x, chosen)

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """Drop what the levels `indices` do not need."""
        wanted = self._levels_at(indices)
        self.stages = self.stages[: self.levels[max(wanted)] + 1]
        if prune_norm or max(wanted) < len(self.levels) - 1:
            self.norm = nn.Identity()
        if prune_head:
            self.reset_classifier(0, "")
        return wanted

    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        pool = self.architecture.global_pool if global_pool is None else global_pool
        self.architecture = self.architecture.model_copy(update={"num_classes": num_classes, "global_pool": pool})
        self.num_classes = num_classes
        self.head.reset(num_classes, global_pool)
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


def _build_stage(architecture: Architecture, stage: int) -> Stage:
    earlier = sum(architecture.depths[:stage])
    rates = [architecture.drop_path_of(earlier + index) for index in range(architecture.depths[stage])]
    entry = architecture.entry(stage)
    return Stage(entry, [architecture.block(stage, index, rate) for index, rate in enumerate(rates)])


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
