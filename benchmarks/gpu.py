"""Tests and measures the GPU path. Prints Markdown, and exits with 1 if any step did not pass.

    python benchmarks/gpu.py            on a CUDA GPU with bf16, in ten minutes; needs the `test` extra
    python benchmarks/gpu.py --all      then also the other tests, `bench`, streamed files and `evaluate`, in ten more
    python benchmarks/gpu.py --small    cut down, on the CPU and without the compiler, to try the script itself

Each step is a process of its own.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]
CLASSES = 10
PAPERS_ACCURACY = 95.14  # of Caterpillar-Mi on Fashion-MNIST after 300 epochs, in Table 1 of the Caterpillar paper
# It runs the command, and then says what only that process can know.
WITH_PEAK_MEMORY = """
import sys, torch
from visionmlp.cli import main
status = main(sys.argv[1:])
if torch.cuda.is_initialized():
    print(f"Peak memory of the GPU: {torch.cuda.max_memory_allocated() / 1e9:.2f} GB.")
sys.exit(status)
"""


class Step(NamedTuple):
    title: str
    command: str  # the arguments to Python; {folder} is a temporary one
    report: Callable[[Path], None] | None = None  # is given the folder of --out


def write_photographs(root: Path, count: int, side: int) -> None:
    """JPEG files in class folders, blurred so that they compress about as photographs do."""
    random = np.random.default_rng(0)
    for number in range(count):
        path = root / str(number % CLASSES) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 256, (side // 6, side // 6, 3), np.uint8))
        coarse.resize((side * 4 // 3, side)).save(path, quality=90)


def plan(small: bool, everything: bool) -> list[Step]:
    if small:
        machine, batch, side = "--device cpu --precision fp32 --model-args widths=8 depths=1", 4, 16
        tests, data, seconds, device = "tests/training/test_graphs.py", "digits", 2, "cpu"
        first_test = "test_a_replayed_run_is_the_ordinary_one"
    else:
        machine, batch, side = "--device cuda --precision bf16", 64, 224
        # The start and the test take the rest of a minute and a half.
        tests, data, seconds, device = "tests/training/test_cuda.py", "fashion-mnist", 70, "cuda"
        first_test = "test_a_graph_gives_the_losses_of_the_steps_without_it"
    fashion = (
        f"--data {data} --recipe fast --model caterpillar_mi --img-size 28 --batch-size 1024 --micro-batch-size 1024 "
        "--lr 0.01 --flip 0.5 --translate 0.075 --erasing 0.25 --mixup 0.2 --cutmix 1 --keep-last --compile"
    )
    # The recipe has random crops, RandAugment, erasing, mixup, CutMix and a moving average.
    streamed = (
        f"--data {{folder}}/photographs --cache-gb 0 --recipe caterpillar-imagenet --model caterpillar_mi "
        f"--img-size {side} --epochs 3 --batch-size {batch} --micro-batch-size {batch}"
    )

    def train(flags: str, out: str) -> str:
        return f"-m visionmlp train {flags} {machine} --out {{folder}}/{out}"

    steps = [
        Step("A graph's losses", f"-m pytest -q -n 0 {tests}::{first_test}"),
        Step("A training step", "benchmarks/gpu_steps.py" + " --small" * small),
        Step("One epoch, which fills the compiler's cache", train(f"{fashion} --epochs 1", "first"), print_epochs),
        Step("Caterpillar-Mi on Fashion-MNIST", train(f"{fashion} --time {seconds}s", "fashion"), print_accuracy),
    ]
    if not everything:
        return steps
    scoring = "-m visionmlp evaluate {folder}/workers --data {folder}/photographs --no-pictures --device"
    bench = f"-m visionmlp bench caterpillar_mi --img-size {side} --batch-size {batch} {machine}"
    return [
        *steps,
        Step("The other tests", f"-m pytest -q -n 0 {tests} --deselect {tests}::{first_test}"),
        Step("Inference", f"{bench} --forms plain,eager,fused"),
        Step("JPEG files and RandAugment, with workers", train(streamed, "workers"), print_epochs),
        Step("The same without workers", train(f"{streamed} --workers 0", "no-workers"), print_epochs),
        Step("With workers and recomputing", train(f"{streamed} --grad-checkpointing", "recomputing"), print_epochs),
        Step("Scoring in float32 on the CPU", f"{scoring} cpu --out {{folder}}/cpu"),
        Step("Scoring in float32 on the device", f"{scoring} {device} --out {{folder}}/scores", compare_with_cpu),
    ]


def run_step(step: Step, folder: str, seconds: float) -> bool:
    print(f"\n## {step.title}\n\n`python {step.command.format(folder='TEMP')}`\n", flush=True)
    words = [word.format(folder=folder) for word in step.command.split()]
    if words[:3] == ["-m", "visionmlp", "train"]:
        words[:2] = ["-c", WITH_PEAK_MEMORY]
    environment = os.environ | {"VISIONMLP_AUDIT_CACHE": str(Path(folder, "audits"))}
    began = time.monotonic()
    try:
        done = subprocess.run(
            [sys.executable, *words], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        print(f"{(error.stdout or b'').decode()}\nOut of time. Raise --minutes.")
        return False
    if done.returncode != 0:
        print(f"Failed:\n\n```\n{done.stdout}{done.stderr}```")
        return False
    print(f"{done.stdout}\nThe step took {time.monotonic() - began:.0f} s.")
    try:
        if step.report:
            step.report(Path(words[words.index("--out") + 1]))
    except (OSError, ValueError) as error:
        print(f"Failed: {error}")
        return False
    return True


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def print_epochs(run: Path) -> None:
    images = sum(row["part"] == "train" for row in read_rows(run / "split.csv"))
    ends = [float(row["seconds"]) for row in read_rows(run / "history.csv")]
    lengths = ", ".join(f"{end - start:.1f}" for start, end in pairwise([0.0, *ends]))
    print(f"Seconds for each epoch of {images:,} images, the first with any warming up or compiling: {lengths}.")


def print_accuracy(run: Path) -> None:
    info = json.loads((run / "run.json").read_text("utf-8"))
    epochs = float(read_rows(run / "history.csv")[-1]["epoch"])
    ours = "This run, cut down" if info["recipe"]["model_args"] else "This run"
    print("\n| | Epochs | Test accuracy |\n|---|--:|--:|")
    print(f"| {ours} | {epochs:.1f} | {info['result']['test']['accuracy']:.2%} |")
    print(f"| The paper's figure (Table 1), not measured here | 300 | {PAPERS_ACCURACY}% |")


def compare_with_cpu(scores: Path) -> None:
    probabilities = []
    for folder in (scores, scores.with_name("cpu")):
        rows = read_rows(folder / "predictions.csv")
        probabilities.append(np.array([[float(row[f"p_{label}"]) for label in range(CLASSES)] for row in rows]))
    difference = np.abs(probabilities[0] - probabilities[1]).max()
    print(f"The probabilities of {len(rows):,} images differ from the CPU's by at most {difference:.1e}.")
    if not difference < 0.01:  # A GPU's convolutions round to TF32.
        raise ValueError("That is more than rounding.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="tiny models on the CPU")
    parser.add_argument(
        "--all", action="store_true", help="also the other tests, inference, streamed files and scoring"
    )
    parser.add_argument("--minutes", type=float, help="for all steps together (default 10, and 20 with --all)")
    parser.add_argument("--skip", type=int, nargs="+", default=[], metavar="N", help="steps to leave out, from 1")
    options = parser.parse_args()
    if options.small:
        os.environ["TORCH_COMPILE_DISABLE"] = "1"
    else:
        import torch

        if not torch.cuda.is_available():
            parser.error("PyTorch finds no CUDA GPU. --small tries the script on the CPU.")
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        deadline = time.monotonic() + 60 * (options.minutes or (20 if options.all else 10))
        if options.all:
            write_photographs(Path(folder, "photographs"), *((100, 48) if options.small else (3000, 375)))
        for number, step in enumerate(plan(options.small, options.all), 1):
            if number in options.skip:
                print(f"\n## {step.title}\n\nLeft out.")
            elif not run_step(step, folder, deadline - time.monotonic()):
                failed.append(step.title)
    print(f"\nNot passed: {', '.join(failed)}." if failed else "\nEvery step ran to its end, or was left out.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
