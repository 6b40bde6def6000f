"""A U-Net on one of our backbones, or on any of timm's. It needs `pip install segmentation-models-pytorch`.

    python examples/segmentation.py
    python examples/segmentation.py IMAGES MASKS --encoder resnet18.a1_in1k --pretrained

Without folders it learns to mark a rectangle in noisy images of several sizes. With them, each image has a mask of the
same name, in which 0 is the background and each other value a class. A fifth of the images are held out at random, so
their score flatters if several images show one patient.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import timm
import torch
from PIL import Image
from shapes import draw_batch
from torch import Tensor, nn
from torch.nn import functional

import visionmlp
import visionmlp.models  # registers the names with timm

TRAINING_SIZES = [(32, 32), (32, 64), (64, 32)]
UNSEEN_SIZE = (64, 96)
DECODER_CHANNELS = (64, 32, 16, 16, 8)
BATCH_SIZE = 8
MOST_CLASSES = 32

Batches = Iterator[tuple[Tensor, Tensor]]  # images (B, 3, H, W), and each pixel's class (B, H, W)


def create_unet(encoder: str, classes: int, pretrained: bool = False, **arguments: int) -> nn.Module:
    """smp hands the `arguments` to the backbone. The decoder gets a block for each halving of the image."""
    with torch.device("meta"):
        depth = int(math.log2(timm.create_model(encoder, features_only=True).feature_info.reduction()[-1]))
    layout = {"encoder_depth": depth, "decoder_channels": DECODER_CHANNELS[-depth:], "classes": classes}
    return visionmlp.accelerate(smp.Unet(f"tu-{encoder}", encoder_weights=pretrained or None, **layout, **arguments))


def train(model: nn.Module, batches: Batches, steps: int, encoder_rate: float) -> None:
    new = [*model.decoder.parameters(), *model.segmentation_head.parameters()]
    groups = [{"params": model.encoder.parameters(), "lr": encoder_rate}, {"params": new, "lr": 1e-2}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=1, end_factor=0, total_iters=steps)
    for _ in range(steps):
        images, masks = next(batches)
        optimizer.zero_grad()
        functional.cross_entropy(model(images), masks).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def dice(model: nn.Module, images: Tensor, masks: Tensor) -> Tensor:
    """For each class but the background, over the pixels of all the images together."""
    logits = torch.cat([model.eval()(batch) for batch in images.split(BATCH_SIZE)])
    found, wanted = (functional.one_hot(one.flatten(), logits.shape[1]) for one in (logits.argmax(dim=1), masks))
    return (2 * (found * wanted).sum(dim=0) / (found + wanted).sum(dim=0))[1:]


def rectangles(count: int, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    batch = draw_batch(count, size)
    return batch.images, batch.masks[:, 0].long()


def main(steps: int = 90) -> dict[tuple[int, int], float]:
    """The IoU on made-up images of each size. Leave out `width` and `depths` for the whole Caterpillar-Mi."""
    torch.manual_seed(0)
    model = create_unet("caterpillar_mi", classes=2, img_size=64, width=16, depths=1)
    batches = (rectangles(4, TRAINING_SIZES[step % len(TRAINING_SIZES)]) for step in range(steps))
    train(model, batches, steps, encoder_rate=1e-2)
    scores = {size: float(dice(model, *rectangles(16, size))) for size in [*TRAINING_SIZES, UNSEEN_SIZE]}
    return {size: score / (2 - score) for size, score in scores.items()}


def pictures_in(folder: Path) -> dict[Path, Path]:
    """By their paths below the folder, without the suffix."""
    files: dict[Path, Path] = {}
    for file in sorted(folder.rglob("*")):
        if file.suffix.lower() in Image.registered_extensions() and not file.name.startswith("."):
            first = files.setdefault(file.relative_to(folder).with_suffix(""), file)
            if first != file:
                raise SystemExit(f"{first} and {file} have one name. Keep images and masks in separate folders.")
    return files


def read_pairs(image_folder: Path, mask_folder: Path, side: int) -> tuple[Tensor, Tensor]:
    """Images (N, 3, side, side) from 0 to 1, and the masks' values (N, side, side)."""
    image_files, mask_files = pictures_in(image_folder), pictures_in(mask_folder)
    for name in sorted(image_files.keys() ^ mask_files.keys()):
        raise SystemExit(f"{name} is in only one of {image_folder} and {mask_folder}. Each image needs its mask.")
    if len(image_files) < 5:
        raise SystemExit(f"{image_folder} has {len(image_files)} images, and at least 5 are needed.")
    images, masks = [], []
    for name, file in image_files.items():
        with Image.open(file) as image, Image.open(mask_files[name]) as mask:
            if image.mode.startswith(("I", "F")):
                raise SystemExit(f"{file} has more than 8 bits, which this example would clip. Convert it.")
            if mask.size != image.size:
                raise SystemExit(f"{mask_files[name]} is not of its image's size.")
            images.append(np.array(image.convert("RGB").resize((side, side))))
            # A palette's numbers are the classes as they are.
            values = mask if len(mask.getbands()) == 1 else mask.convert("L")
            masks.append(np.array(values.resize((side, side), Image.Resampling.NEAREST), np.int64))
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255, torch.from_numpy(np.stack(masks))


def turned_and_mirrored(images: Tensor, masks: Tensor) -> Batches:
    while True:
        rows, turns = torch.randint(len(images), (BATCH_SIZE,)), int(torch.randint(4, ()))
        pair = images[rows].rot90(turns, (-2, -1)), masks[rows].rot90(turns, (-2, -1))
        yield (pair[0].flip(-1), pair[1].flip(-1)) if torch.rand(()) < 0.5 else pair


def on_folders(options: argparse.Namespace) -> dict[int, float]:
    """The Dice on the held-out images, by the class's value in the masks."""
    images, masks = read_pairs(options.images, options.masks, options.size)
    values, pixels = masks.unique(return_counts=True)
    if stray := values[pixels < len(masks)].tolist():  # A drawing program leaves such specks.
        print(f"The values {stray} have under one pixel a mask, and count as background.")
        masks[torch.isin(masks, torch.tensor(stray))] = 0
    values, classes = masks.unique(return_inverse=True)
    if not 2 <= len(values) <= MOST_CLASSES:
        raise SystemExit(f"The masks have {len(values)} different values. Each class needs one, so save them as PNG.")
    expected = timm.get_pretrained_cfg(options.encoder)
    images = (images - torch.tensor(expected.mean)[:, None, None]) / torch.tensor(expected.std)[:, None, None]
    # Every encoder and every seed is scored on the same images.
    order = torch.from_numpy(np.random.default_rng(0).permutation(len(images)))
    held_out, rows = order.tensor_split([len(images) // 5])

    torch.manual_seed(options.seed)
    model = create_unet(options.encoder, len(values), options.pretrained)
    train(model, turned_and_mirrored(images[rows], classes[rows]), options.steps, encoder_rate=1e-3)
    return dict(zip(values[1:].tolist(), dice(model, images[held_out], classes[held_out]).tolist(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path, nargs="?")
    parser.add_argument("masks", type=Path, nargs="?")
    parser.add_argument("--encoder", default="caterpillar_lite", help="one of our models or of timm's")
    parser.add_argument("--pretrained", action="store_true", help="start from the encoder's published weights")
    parser.add_argument("--size", type=int, default=96, help="the side that images get, a multiple of 32")
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not options.images:
        for (height, width), score in main().items():
            print(f"{height}×{width} px: IoU {score:.2f}")
    elif not options.masks:
        parser.error("give the folder of the masks too")
    elif not timm.is_model(options.encoder):
        parser.error(f"there is no model {options.encoder}; `visionmlp models` lists ours")
    else:
        scores = on_folders(options)
        for value, score in scores.items():
            print(f"mask value {value}: Dice {score:.3f}")
        print(f"mean: Dice {np.mean(list(scores.values())):.3f}")
