"""Flip 5% of the training labels of an .npz file, train in folds, and see how high they are ranked. Prints Markdown."""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

import visionmlp
from visionmlp.benchmark.results import markdown_table

FLIPPED = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with train_images, train_labels and a test split")
    for flag in ("--recipe", "--model", "--folds"):
        parser.add_argument(flag, required=True)
    settings = vars(parser.parse_args())
    arrays, random = dict(np.load(settings.pop("data"))), np.random.default_rng(0)
    labels = arrays["train_labels"] = arrays["train_labels"].ravel()
    rows, classes = random.choice(len(labels), round(FLIPPED * len(labels)), replace=False), int(labels.max()) + 1
    labels[rows] = (labels[rows] + random.integers(1, classes, len(rows))) % classes

    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "flipped.npz"), **arrays)
        run = visionmlp.train(Path(folder, "flipped.npz"), Path(folder, "run"), **settings).run
        with (run / "out-of-fold/likely-wrong-labels.csv").open(encoding="utf-8") as file:
            ranked = [row["id"] for row in csv.DictReader(file)]
    flipped = {f"train/{row}" for row in rows}
    result = {"Images": f"{len(ranked):,}", "Flipped": str(len(flipped))}
    for percent in (5, 10):
        result[f"Of those, in the top {percent}%"] = str(
            len(flipped.intersection(ranked[: len(ranked) * percent // 100]))
        )
    print(markdown_table([result], 0))


if __name__ == "__main__":
    main()
