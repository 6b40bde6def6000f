"""The time and memory that `visionmlp train` takes from the shell, on 500 pictures of 256 px. Needs Linux.

    python benchmarks/default_cost.py data/breast/busi auto robust

The pictures are drawn from a folder of class folders. Download DINOv2 first, so that the network is not timed.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from visionmlp.benchmark.results import markdown_table

IMAGES, SIDE = 500, 256


def write_pictures(source: Path, out: Path) -> None:
    for file in random.Random(0).sample(sorted(source.glob("*/*")), IMAGES):
        folder = out / file.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        with Image.open(file) as picture:
            picture.convert("RGB").resize((SIDE, SIDE)).save(folder / f"{file.stem}.png")


def row_of(recipe: str, data: Path, out: Path) -> dict[str, str]:
    command = [sys.executable, "-m", "visionmlp", "train", "--data", str(data), "--recipe", recipe, "--out", str(out)]
    began = time.perf_counter()
    # Unlike subprocess, wait4 tells the peak memory of this one process.
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    if status:
        sys.exit(f"Training with {recipe} failed.")
    minutes, gigabytes = (time.perf_counter() - began) / 60, usage.ru_maxrss * 1024 / 1e9
    return {"Recipe": recipe, "Minutes": f"{minutes:.1f}", "Peak memory, GB": f"{gigabytes:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("recipes", nargs="+")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_pictures(arguments.source, folder / "data")
        print(markdown_table([row_of(recipe, folder / "data", folder / recipe) for recipe in arguments.recipes], 1))


if __name__ == "__main__":
    main()
