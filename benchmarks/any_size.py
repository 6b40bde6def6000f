"""Score a model on a test split at every size in a range, and print the worst loss against its own size."""

import argparse
from pathlib import Path

import visionmlp


def accuracy(run: Path, data: str, side: int) -> float:
    scores = visionmlp.evaluate(run, data, img_size=side, resamples=0).scores
    return 100 * scores.sets[0].metrics["top1_accuracy"].value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--data", default="fashion-mnist")
    parser.add_argument("--sizes", type=int, nargs="+", default=range(20, 57))
    arguments = parser.parse_args()
    own_side = visionmlp.load(arguments.run).preprocessing.size[0]
    scores = {}
    for side in sorted({own_side, *arguments.sizes}):
        scores[side] = accuracy(arguments.run, arguments.data, side)
        print(f"{side} px: {scores[side]:.2f}%", flush=True)
    worst = min(scores, key=scores.get)
    print(f"The worst size is {worst} px, {scores[own_side] - scores[worst]:.2f} points below {own_side} px.")


if __name__ == "__main__":
    main()
