"""ResNet-SPC as its authors' file builds it, which is not quite the paper's. Their checkpoints are imported into it."""

import copy
from typing import Literal

from torch import nn

from visionmlp.models.architecture import IMAGENET_STEM_STRIDE, Variant
from visionmlp.models.families.resnet_spc import ResNetSPC
from visionmlp.models.parts import named


class PublishedResNetSPC(ResNetSPC):
    """Its stem pads less than ResNet's, and gives 54×54 at 224 px. Its shortcuts have SPC in place of a convolution."""

    shortcut: Literal["spc", "conv"] = "spc"

    def stem(self) -> nn.Module:
        if self.strides[0] != IMAGENET_STEM_STRIDE:
            return super().stem()  # The file has no stem for small images.
        conv = nn.Conv2d(self.in_chans, self.widths[0], 7, 2, padding=1)
        return named(conv=conv, bn=nn.BatchNorm2d(self.widths[0]), act=nn.ReLU(), pool=nn.MaxPool2d(3, 2))

    def block(self, stage: int, index: int, drop_path: float) -> nn.Module:
        block = super().block(stage, index, drop_path)
        if self.shortcut == "spc" and not isinstance(block.shortcut, nn.Identity):
            # The shortcut is built like the branch's first unit, with weights of its own.
            unit = copy.deepcopy(block.get_submodule("branch.spc1"))
            for layer in unit.modules():
                if isinstance(layer, nn.Linear):
                    layer.reset_parameters()
            block.shortcut = named(unit=unit, bn=nn.BatchNorm2d(self.widths[stage]))
        return block


VARIANTS = {"resnet18_spc_published": Variant(PublishedResNetSPC, {"width": 64, "depths": (2, 2, 2, 2)})}
