"""Moving a checkpoint's tensors from their published names to ours, so that none is lost or used twice."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from visionmlp.core.errors import UserError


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
        return sorted({int(match[1]) for key in self.published if (match := pattern.match(key))})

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

    def check_none_left(self) -> None:
        if self.published:
            raise LayoutError(f"it has a tensor {min(self.published)}, for which the model has no place")
