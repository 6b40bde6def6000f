"""Tests and measures the GPU path within ten minutes. Prints Markdown, and exits with 1 if any step did not pass.

    python benchmarks/gpu.py            on a CUDA GPU with bf16; needs the `test` extra
    python benchmarks/gpu.py --small    tiny models on the CPU, to try the script itself

Each step is a process of its own. Compiling comes last, since it is what may run out of time.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
CLASSES = 10


def write_images(path: Path, count: int, side: int) -> None:
    """Noise that is brighter the higher its class."""
    random, arrays = np.random.default_rng(0), {}
    for part, length in {"train": count, "val": 100}.items():
        labels = np.arange(length) % CLASSES
        noise = random.integers(0, 128, (length, side, side, 3), np.uint8)
        arrays |= {f"{part}_images": noise + (12 * labels).astype(np.uint8)[:, None, None, None]}
        arrays |= {f"{part}_labels": labels}
    np.savez(path, **arrays)


def plan(small: bool) -> dict[str, str]:
    """Each step's arguments to Python. {folder} is a temporary one."""
    if small:
        machine, batch = "--device cpu --precision fp32 --model-args widths=8 depths=1", 32
        bench = f"caterpillar_nano --img-size 16 --batch-size 4 --rounds 1 {machine}"
        tests = "tests/training/test_gpu_path.py -k never_waits"
    else:
        machine, batch = "--device cuda --precision bf16", 512
        bench = f"caterpillar_mi --img-size 224 --batch-size 64 {machine}"
        tests = "tests/training/test_cuda.py"
    train = (
        f"-m visionmlp train --data {{folder}}/images.npz --model caterpillar_nano --epochs 3 --batch-size {batch} "
        f"--optimizer adamw --lr 1e-3 --flip 0.5 --translate 0.1 --mixup 0.2 {machine} --out {{folder}}/run"
    )
    return {
        "Tests": f"-m pytest -q -n 0 {tests}",
        "Inference": f"-m visionmlp bench {bench} --forms plain,eager,fused",
        "A training step": f"-m visionmlp bench {bench} --train --forms plain,eager",
        "A run": train,
        "A compiled run": f"{train}-compiled --compile",
        "A compiled training step": f"-m visionmlp bench {bench} --train --forms eager,compiled",
    }


def run_step(words: list[str], seconds: float) -> bool:
    try:
        done = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        print("Out of time. Raise --minutes.")
        return False
    print(done.stdout if done.returncode == 0 else f"Failed:\n\n```\n{done.stdout}{done.stderr}```")
    return done.returncode == 0


def print_epochs(run: Path, images: int) -> None:
    with (run / "history.csv").open() as history:
        ends = [float(row["seconds"]) for row in csv.DictReader(history)]
    lengths = ", ".join(f"{end - start:.1f}" for start, end in pairwise([0.0, *ends]))
    print(f"Seconds for each epoch of {images:,} images, the first with any compiling: {lengths}.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="tiny models on the CPU")
    parser.add_argument("--minutes", type=float, default=10, help="the time for all steps together (default 10)")
    options = parser.parse_args()
    deadline, failed = time.monotonic() + 60 * options.minutes, []
    if not options.small:
        import torch

        if not torch.cuda.is_available():
            parser.error("PyTorch finds no CUDA GPU. --small tries the script on the CPU.")
    images, side = (320, 8) if options.small else (51_200, 32)
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder, "images.npz"), images, side)
        for title, command in plan(options.small).items():
            print(f"\n## {title}\n\n`python {command.format(folder='TEMP')}`\n", flush=True)
            words = [word.format(folder=folder) for word in command.split()]
            if not run_step(words, deadline - time.monotonic()):
                failed.append(title)
            elif "--out" in words:
                print_epochs(Path(words[words.index("--out") + 1]), images)
    print(f"\nNot passed: {', '.join(failed)}." if failed else "\nEvery step passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
