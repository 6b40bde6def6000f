"""Score a model on a test split at every size in a range, and print the worst loss against its own size."""

import argparse
from pathlib import Path

import visionmlp
from visionmlp.config.data import DataOptions
from visionmlp.core.processes import start_processes
from visionmlp.data import prepare_evaluation
from visionmlp.inference import compute_logits


def accuracy(run: Path, data: str, side: int) -> float:
    classifier = visionmlp.load(run, img_size=side)
    part = prepare_evaluation(data, DataOptions(), classifier.classes, classifier.preprocessing).part
    logits = compute_logits(classifier.model, part, classifier.preprocessing, start_processes())
    return 100 * float((logits.argmax(1) == part.labels).mean())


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
