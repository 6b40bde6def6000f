"""A U-Net on Caterpillar learns to mark a rectangle in noisy images of several sizes.

It needs `pip install segmentation-models-pytorch`.
"""

import segmentation_models_pytorch as smp
import torch
from shapes import draw_batch
from torch import nn
from torch.nn import functional

import visionmlp
import visionmlp.models  # registers the names with timm

TRAINING_SIZES = [(32, 32), (32, 64), (64, 32)]
UNSEEN_SIZE = (64, 96)


def create_unet() -> nn.Module:
    # smp hands `img_size`, `width` and `depths` to the backbone. Leave out the last two for the whole Caterpillar-Mi.
    model = smp.Unet(
        "tu-caterpillar_mi", encoder_weights=None, decoder_channels=(32, 16, 16, 8, 8), img_size=64, width=16, depths=1
    )
    return visionmlp.accelerate(model)


def train(model: nn.Module, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, fused=True)
    for step in range(steps):
        batch = draw_batch(4, TRAINING_SIZES[step % len(TRAINING_SIZES)])
        loss = functional.binary_cross_entropy_with_logits(model(batch.images), batch.masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@torch.no_grad()
def intersection_over_union(model: nn.Module, size: tuple[int, int]) -> float:
    batch = draw_batch(16, size)
    found, wanted = model.eval()(batch.images) > 0, batch.masks > 0
    return float((found & wanted).sum() / (found | wanted).sum())


def main(steps: int = 90) -> dict[tuple[int, int], float]:
    torch.manual_seed(0)
    model = create_unet()
    train(model, steps)
    return {size: intersection_over_union(model, size) for size in [*TRAINING_SIZES, UNSEEN_SIZE]}


if __name__ == "__main__":
    for (height, width), score in main().items():
        print(f"{height}×{width} px: IoU {score:.2f}")
