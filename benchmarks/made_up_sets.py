"""Draws five sets whose two classes differ in one respect alone, which a recipe's defaults must not erase.

    python benchmarks/made_up_sets.py OUT
    visionmlp train --data OUT/hue --out runs/hue

They show whether a label survives. They say nothing of real images, and have no part in the suite's mean.
"""

import argparse
import colorsys
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw

SIDE, LARGE_SIDE = 224, 768
SPOT = 6  # px across
# An F, in units of its own half height.
LETTER = np.array([(-6, -10), (7, -10), (7, -6), (-2, -6), (-2, -2), (4, -2), (4, 2), (-2, 2), (-2, 10), (-6, 10)]) / 10


def texture(side: int, random: np.random.Generator) -> np.ndarray:
    """Blotches of three sizes around a middle grey."""
    total = np.full((side, side), 128.0)
    for blotch in (64, 16, 4):
        coarse = random.normal(0, 12, (side // blotch, side // blotch)).astype(np.float32)
        total += np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))
    return total


def as_picture(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def draw(kind: str, is_second: bool, random: np.random.Generator) -> np.ndarray:
    side = LARGE_SIDE if kind == "spots" else SIDE
    picture = as_picture(texture(side, random)[..., None] * random.uniform(0.85, 1.15, 3))
    pen = ImageDraw.Draw(picture)
    if kind == "spots":
        for left, top in random.integers(32, side - 32, (random.integers(3, 7) * is_second, 2)):
            pen.ellipse((left, top, left + SPOT - 1, top + SPOT - 1), fill=(70, 30, 30))
        return np.asarray(picture)

    centre, radius, hue = random.uniform(0.35, 0.65, 2) * side, random.uniform(30, 55), random.random()
    if kind == "hue":  # Orange against yellow, as in a fruit that ripens.
        hue = random.uniform(0.06, 0.09) + 0.05 * is_second
    elif kind == "size":
        radius = random.uniform(30, 36) * (1.35 if is_second else 1)
    colour = tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, *random.uniform(0.6, 0.9, 2)))
    if kind == "mirror":
        corners = centre + radius * LETTER * (-1 if is_second else 1, 1)
        pen.polygon(corners.ravel().tolist(), fill=colour)
    else:
        pen.ellipse([*(centre - radius), *(centre + radius)], fill=colour)
    if kind != "band":
        return np.asarray(picture)
    # The disc shines in the fourth band, as a living leaf does in infrared.
    inside = np.hypot(*(np.indices((side, side)) - centre[::-1, None, None])) < radius
    return np.dstack([picture, as_picture(texture(side, random) + 50 * inside * is_second)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--images", type=int, default=400, help="in each set")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    for kind in ("hue", "size", "mirror", "band", "spots"):
        for label in "ab":
            folder = arguments.out / kind / label
            folder.mkdir(parents=True)
            for number in range(arguments.images // 2):
                pixels = draw(kind, label == "b", random)
                if kind == "band":
                    tifffile.imwrite(
                        folder / f"{label}{number}.tif", pixels, photometric="minisblack", planarconfig="contig"
                    )
                else:
                    Image.fromarray(pixels).save(folder / f"{label}{number}.jpg", quality=95)


if __name__ == "__main__":
    main()
