"""torchvision's Faster R-CNN on Caterpillar learns to find a rectangle in noisy images of several sizes."""

import timm
import torch
from shapes import draw_batch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign, box_iou

import visionmlp
import visionmlp.models  # registers the names with timm

# The detector scales an image's shorter side to `min_size`, and pads each batch to a multiple of 32.
TRAINING_SIZES = [(32, 32), (32, 64), (64, 32)]
UNSEEN_SIZE = (32, 96)
LEVELS = ["stride4", "stride8"]


class CaterpillarWithFPN(nn.Module):
    """What torchvision takes as a backbone: it gives named maps, each with `out_channels`."""

    out_channels = 16

    def __init__(self) -> None:
        super().__init__()
        # Leave out `width` and `depths` for the whole Caterpillar-Mi, and `out_indices` for its four levels.
        self.body = timm.create_model(
            "caterpillar_mi", features_only=True, img_size=32, out_indices=(0, 1), width=16, depths=1
        )
        self.fpn = FeaturePyramidNetwork(self.body.feature_info.channels(), self.out_channels)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.fpn(dict(zip(LEVELS, self.body(images), strict=True)))


def create_detector() -> nn.Module:
    """Its anchors, heads and numbers of proposals are small, to suit these images."""
    model = FasterRCNN(
        CaterpillarWithFPN(),
        min_size=32,
        rpn_anchor_generator=AnchorGenerator(sizes=((14,), (20,)), aspect_ratios=((1.0,), (1.0,))),
        rpn_post_nms_top_n_train=16,
        rpn_post_nms_top_n_test=16,
        box_roi_pool=MultiScaleRoIAlign(LEVELS, output_size=4, sampling_ratio=2),
        box_head=TwoMLPHead(CaterpillarWithFPN.out_channels * 4 * 4, 64),
        box_predictor=FastRCNNPredictor(64, num_classes=2),
    )
    return visionmlp.accelerate(model)


def train(model: nn.Module, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, fused=True)
    for step in range(steps):
        batch = draw_batch(4, TRAINING_SIZES[step % len(TRAINING_SIZES)])
        targets = [{"boxes": box[None], "labels": torch.tensor([1])} for box in batch.boxes]
        losses = model(list(batch.images), targets)
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()


@torch.no_grad()
def fraction_found(model: nn.Module, size: tuple[int, int]) -> float:
    """How often the most confident box has an IoU of over 0.5 with the rectangle."""
    batch, hits = draw_batch(32, size), 0
    for detections, box in zip(model.eval()(list(batch.images)), batch.boxes, strict=True):
        hits += int((box_iou(detections["boxes"][:1], box[None]) > 0.5).any())
    return hits / len(batch.boxes)


def main(steps: int = 90) -> dict[tuple[int, int], float]:
    torch.manual_seed(0)
    model = create_detector()
    train(model, steps)
    return {size: fraction_found(model, size) for size in [*TRAINING_SIZES, UNSEEN_SIZE]}


if __name__ == "__main__":
    for (height, width), score in main().items():
        print(f"{height}×{width} px: found {score:.0%}")
