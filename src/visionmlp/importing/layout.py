"""What a published layout must supply, and the helpers that move its tensors to our names, losing none."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.importing.checkpoint_file import WeightsKind

IMAGENET_SIZE = (224, 224)
TIMM_CROP_FRACTION = 0.875
_LARGEST_UNCROPPED_SIDE = 32


class LayoutError(UserError):
    """The tensors are not those of the layout. The message is a clause, such as `it has no tensor head.weight`."""


class Renamer:
    """Takes tensors out of `published`, and puts them into `state`."""

    def __init__(self, published: Mapping[str, Tensor]) -> None:
        self.published = dict(published)
        self.state: dict[str, Tensor] = {}

    def respell(self, pattern: str, spelling: str) -> None:
        """For a layer that has other names in other scripts."""
        respelt = {}
        for key, tensor in self.published.items():
            key = re.sub(pattern, spelling, key)
            if key in respelt:
                raise LayoutError(f"it has {key} under two names")
            respelt[key] = tensor
        self.published = respelt

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self.published

    def indices(self, module_list: str) -> list[int]:
        """The places in a list of modules that hold tensors."""
        pattern = re.compile(rf"{re.escape(module_list)}\.(\d{{1,6}})\.")
        matches = filter(None, map(pattern.match, self.published))
        return sorted({int(match[1]) for match in matches})

    def shape(self, key: str, axes: int | None = None) -> torch.Size:
        if key not in self.published:
            raise LayoutError(f"it has no tensor {key}")
        shape = self.published[key].shape
        if not shape or 0 in shape or axes not in (None, len(shape)):
            raise LayoutError(f"{key} has the shape {tuple(shape)}")
        return shape

    def take(self, key: str, axes: int | None = None) -> Tensor:
        self.shape(key, axes)
        return self.published.pop(key)

    def layer(self, theirs: str, ours: str) -> None:
        """Move a layer's weight, with its bias and BatchNorm statistics if it has them."""
        self.state[f"{ours}.weight"] = self.take(f"{theirs}.weight")
        if f"{theirs}.running_mean" in self.published:
            # The counter plays no part in the result, and some converters drop it or cast it.
            self.published.pop(f"{theirs}.num_batches_tracked", None)
            self.state[f"{ours}.num_batches_tracked"] = torch.tensor(0)
        for name in ("bias", "running_mean", "running_var"):
            if f"{theirs}.{name}" in self.published:
                self.state[f"{ours}.{name}"] = self.take(f"{theirs}.{name}")

    def layers(self, names: Mapping[str, str], theirs: str, ours: str) -> None:
        """Move the layers of one block by a table of names."""
        for their_layer, our_layer in names.items():
            self.layer(f"{theirs}.{their_layer}", f"{ours}.{our_layer}")

    def convolution(self, theirs: str, ours: str) -> torch.Size:
        """Move a convolution, and give its shape: output channels, input channels, and the kernel's two sides."""
        shape = self.shape(f"{theirs}.weight", axes=4)
        self.layer(theirs, ours)
        return shape

    def outputs(self, ours: str) -> int:
        """The output channels of a layer that has been moved."""
        return len(self.state[f"{ours}.weight"])


@dataclass(frozen=True)
class Reading:
    """What a layout makes of a checkpoint, besides the renamed tensors."""

    arguments: dict[str, Any]  # of our architecture
    crop_fraction: float = TIMM_CROP_FRACTION  # what the authors' model asks of timm's scripts
    own_script: dict[str, Any] = field(default_factory=dict)  # the preprocessing of the authors' evaluation, if other
    warning: str | None = None


@dataclass(frozen=True)
class Layout:
    """How one family's authors name their tensors."""

    title: str
    mark: str  # a pattern that some key of this layout has, and no key of another
    carrier: str  # one of our models of the family: the name for sizes that no variant has
    # Moves every tensor. It is also given those of the `unseen` arguments that are known.
    read: Callable[[Renamer, Mapping[str, Any]], Reading]
    unseen: tuple[str, ...] = ()  # the arguments that matter but leave no trace in the tensors
    weights: WeightsKind = "ema"  # the kind to take from a file that has both
    # The unseen arguments of the authors' models, by a pattern for the name that their training script stores.
    named: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def stage_arguments(
    tensors: Renamer, entries: Sequence[torch.Size], depths: Sequence[int], fc1: str | None = "mlp.fc1"
) -> dict[str, Any]:
    """The arguments of every family, from the shapes of the stem's and the transitions' kernels.

    Args:
        fc1: the layer of a block that gives `mlp_ratio`, if the family has one.
    """
    if not all(depths):
        raise LayoutError(f"its stage {depths.index(0) + 1} has no blocks")
    widths = [entry[0] for entry in entries]
    arguments: dict[str, Any] = {
        "in_chans": entries[0][1],
        "num_classes": tensors.outputs("head.fc"),
        "widths": widths,
        "depths": list(depths),
        "strides": [entry[-1] for entry in entries],
    }
    if fc1:
        hidden = [tensors.outputs(f"stages.{stage}.blocks.0.{fc1}") for stage in range(len(depths))]
        arguments["mlp_ratio"] = [size / width for size, width in zip(hidden, widths, strict=True)]
    return arguments


def deit_preprocessing(size: Sequence[int]) -> dict[str, Any]:
    """The scripts that descend from DeiT's crop 224 px of 256 whatever the model asks, and leave small images whole."""
    if max(size) <= _LARGEST_UNCROPPED_SIDE:
        return {"crop_fraction": 1.0}
    return {"crop_fraction": 224 / 256}


def question(name: str, example: object, reason: str) -> UserError:
    return UserError(
        f"The tensors do not show {name}, and {reason}. "
        f"Give the value that it was trained with, as in {option('model_args', {name: example})}."
    )


def check_whole_patches(size: Sequence[int], stride: int) -> None:
    """Our stems fill a last, partial patch with zeros, where the authors' drop it."""
    if any(side % stride for side in size):
        raise UserError(
            f"At {size[0]}×{size[1]} px the logits would differ from the authors'. "
            f"Give an img_size in {option('model_args')} that is a multiple of {stride}."
        )
