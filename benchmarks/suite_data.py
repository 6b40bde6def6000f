"""Writes the sites of benchmarks/suite.yaml: each as it is, and as another clinic's equipment might have changed it.

    python benchmarks/suite_data.py DATA OUT
    visionmlp study OUT/suite.yaml --out runs/suite

DATA holds glaucoma/{acrima,hygd}, breast/{busi,poland} and blood/{tecom,cellavision}, each with a folder for each
class. docs/results.md says where they come from.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

SITES = {"glaucoma": ("acrima", "hygd"), "breast": ("busi", "poland"), "blood": ("tecom", "cellavision")}
# One site of the pair has only a few of these.
LEFT_OUT = {"breast": "normal", "blood": "basophil"}
CHANGES = ("cropped", "padded", "blurred", "recompressed")
CHANGED_IMAGES = 150  # of each site, since scoring them all four times over would take longer than the training


def changed(image: Image.Image, change: str, random: np.random.Generator) -> Image.Image:
    width, height = image.size
    across, down = random.uniform(0.25, 0.75, 2)
    if change == "cropped":  # to three quarters of each side, a little off the centre
        left, top = round(across * width / 4), round(down * height / 4)
        return image.crop((left, top, left + width * 3 // 4, top + height * 3 // 4))
    if change == "padded":  # with black, to 1.4 times each side
        left, top = round(across * 0.4 * width), round(down * 0.4 * height)
        return ImageOps.expand(image, (left, top, round(0.4 * width) - left, round(0.4 * height) - top))
    if change == "blurred":
        return image.filter(ImageFilter.GaussianBlur(min(width, height) / 80))
    return image


def write_site(source: Path, out: Path, left_out: str | None) -> None:
    random = np.random.default_rng(0)
    files = [file for file in sorted(source.glob("*/*")) if file.parent.name != left_out]
    sample = {files[index] for index in random.permutation(len(files))[:CHANGED_IMAGES]}
    for file in files:
        label = file.parent.name
        (out / label).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, out / label / file.name)
        for change in CHANGES if file in sample else ():
            folder = out.with_name(f"{out.name}-{change}") / label
            folder.mkdir(parents=True, exist_ok=True)
            with Image.open(file) as image:
                quality = 20 if change == "recompressed" else 95
                changed(image, change, random).save(folder / file.name, "JPEG", quality=quality)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    for name in ("suite.yaml", "pilot.yaml", "from-scratch.yaml"):
        shutil.copy(Path(__file__).with_name(name), arguments.out)
    for task, sites in SITES.items():
        for site in sites:
            write_site(arguments.data / task / site, arguments.out / site, LEFT_OUT.get(task))


if __name__ == "__main__":
    main()
