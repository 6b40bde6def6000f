"""The processor time of `predict` on one image, which is nearly all starting and ending. Prints Markdown.

    python benchmarks/start.py runs/digits digits.onnx --image 7.png --against ../released

The checkouts take turns, so that a busy machine slows them alike. Each must be able to open the models. Needs Unix.
"""

import argparse
import compileall
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def installed(checkout: Path, folder: Path, with_bytecode: bool) -> Path:
    """A copy of the checkout's package, compiled as pip would leave it."""
    shutil.copytree(checkout / "src/visionmlp", folder / "visionmlp", ignore=shutil.ignore_patterns("__pycache__"))
    if with_bytecode:
        compileall.compile_dir(folder, quiet=1)
    return folder


def predict(package: Path, model: str, image: str) -> tuple[float, str]:
    """The seconds, and the class that was predicted."""
    environment = os.environ | {"PYTHONPATH": str(package), "PYTHONDONTWRITEBYTECODE": "1"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "visionmlp", "predict", model, image]
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, printed.splitlines()[1].removeprefix(f"{image},").partition(",")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--image", required=True)
    parser.add_argument("--against", type=Path, nargs="+", default=[], metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-bytecode", action="store_true", help="compile our source at every start")
    options = parser.parse_args()
    checkouts = [ROOT, *options.against]
    print("| Model | Checkout | Median, s | This checkout over it |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        packages = []
        for number, checkout in enumerate(checkouts):
            packages.append(installed(checkout, Path(folder, str(number)), not options.no_bytecode))
        for model in options.models:
            seconds: dict[Path, list[float]] = {package: [] for package in packages}
            answers = set()
            for package in packages * options.rounds:
                taken, answer = predict(package, model, options.image)
                seconds[package].append(taken)
                answers.add(answer)
            if len(answers) > 1:
                sys.exit(f"The checkouts disagree about the image with {model}: {', '.join(sorted(answers))}.")
            medians = list(map(statistics.median, seconds.values()))
            for checkout, median in zip(checkouts, medians, strict=True):
                print(f"| {Path(model).name} | {checkout.resolve().name} | {median:.2f} | {medians[0] / median:.2f} |")


if __name__ == "__main__":
    main()
