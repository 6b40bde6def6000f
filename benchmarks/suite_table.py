"""Prints the tables of the development suite in docs/results.md, from the runs.csv of studies and of the peer.

python benchmarks/suite_table.py runs/suite runs/fastai
"""

import argparse
import csv
import statistics
import timeit
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from suite_data import CHANGES, SITES

import visionmlp

TITLES = {"acrima": "ACRIMA", "hygd": "HYGD", "busi": "BUSI", "poland": "Poland"}
TITLES |= {"tecom": "Tecom", "cellavision": "CellaVision"}
PAIRS = [pair for first, second in SITES.values() for pair in ((first, second), (second, first))]

Scores = dict[tuple[str, str], list[float]]  # by the sites of training and testing, a score for each seed


class Cost(NamedTuple):
    parameters: int
    side: str  # of the input, or of each part's
    milliseconds: float  # for one image that is resized already


def milliseconds(predict: Callable[[], object]) -> float:
    """The fastest of several calls, since the first ones warm up and other work can only slow one down."""
    return 1000 * min(timeit.repeat(predict, number=1, repeat=20))


def cost_of(study: Path, row: dict[str, str]) -> Cost:
    if "milliseconds" in row:  # The peer has measured itself.
        return Cost(int(row["parameters"]), row["side"], float(row["milliseconds"]))
    classifier = visionmlp.load(study / "runs" / row["run"], "cpu")
    sides, total = [], 0.0
    for part in classifier.parts:
        steps = part.preprocessing
        sides.append(str(max(steps.size)))
        total += milliseconds(partial(part.logits, np.zeros((1, *steps.size, steps.channels), steps.dtype)))
    return Cost(classifier.card.parameters, ", ".join(sides), total)


def read_runs(studies: list[Path]) -> tuple[dict[str, Scores], dict[str, Cost]]:
    """An arm's cost is that of its first run."""
    by_arm: dict[str, Scores] = defaultdict(lambda: defaultdict(list))
    costs = {}
    for study in studies:
        with (study / "runs.csv").open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                if row["auroc"]:
                    by_arm[row["arm"]][row["trained_on"], row["tested_on"]].append(float(row["auroc"]))
                    if row["arm"] not in costs:
                        costs[row["arm"]] = cost_of(study, row)
    return by_arm, costs


def mean(scores: Scores, pairs: list[tuple[str, str]]) -> str:
    """Over the pairs, and then over the seeds. There is none while runs are missing."""
    if not scores[pairs[0]] or len({len(scores[pair]) for pair in pairs}) > 1:
        return "–"
    by_seed = list(map(statistics.fmean, zip(*(scores[pair] for pair in pairs), strict=True)))
    spread = f" ± {statistics.stdev(by_seed):.3f}" if len(by_seed) > 1 else ""
    return f"{statistics.fmean(by_seed):.3f}{spread}"


def print_table(columns: dict[str, list[tuple[str, str]]], by_arm: dict[str, Scores]) -> None:
    print("| Arm |", " | ".join(columns), "|")
    print("|---|" + "--:|" * len(columns))
    for arm, scores in by_arm.items():
        print(f"| `{arm}` |", " | ".join(mean(scores, pairs) for pairs in columns.values()), "|")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", type=Path, nargs="+")
    parser.add_argument("--timed", type=Path, nargs="+", default=[], help="studies whose scores are left out")
    arguments = parser.parse_args()
    by_arm, costs = read_runs(arguments.studies)
    costs |= read_runs(arguments.timed)[1]
    print_table({f"{TITLES[home]} to {TITLES[other]}": [(home, other)] for home, other in PAIRS}, by_arm)
    changed = {change.capitalize(): [(home, f"{other}-{change}") for home, other in PAIRS] for change in CHANGES}
    external = [pair for pairs in (PAIRS, *changed.values()) for pair in pairs]
    at_home = [(home, home) for home, _ in PAIRS]
    print_table({"At home": at_home, "As it is": PAIRS, **changed, "Mean external": external}, by_arm)
    print("| Arm | Parameters, M | Input, px | An image, ms |\n|---|--:|--:|--:|")
    for arm, cost in costs.items():
        print(f"| `{arm}` | {cost.parameters / 1e6:.2f} | {cost.side} | {cost.milliseconds:.1f} |")


if __name__ == "__main__":
    main()
