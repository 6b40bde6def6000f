"""Prints the two tables of the development suite in docs/results.md, from the runs.csv of one study or several.

python benchmarks/suite_table.py runs/suite runs/resnet50
"""

import argparse
import csv
import statistics
from collections import defaultdict
from pathlib import Path

from suite_data import CHANGES, SITES

TITLES = {"acrima": "ACRIMA", "hygd": "HYGD", "busi": "BUSI", "poland": "Poland"}
TITLES |= {"tecom": "Tecom", "cellavision": "CellaVision"}
PAIRS = [pair for first, second in SITES.values() for pair in ((first, second), (second, first))]

Scores = dict[tuple[str, str], list[float]]  # by the sites of training and testing, a score for each seed


def read_scores(studies: list[Path]) -> dict[str, Scores]:
    by_arm: dict[str, Scores] = defaultdict(lambda: defaultdict(list))
    for study in studies:
        with (study / "runs.csv").open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                if row["auroc"]:
                    by_arm[row["arm"]][row["trained_on"], row["tested_on"]].append(float(row["auroc"]))
    return by_arm


def mean(scores: Scores, pairs: list[tuple[str, str]]) -> str:
    """Over the pairs, and then over the seeds."""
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
    by_arm = read_scores(parser.parse_args().studies)
    print_table({f"{TITLES[home]} to {TITLES[other]}": [(home, other)] for home, other in PAIRS}, by_arm)
    changed = {change.capitalize(): [(home, f"{other}-{change}") for home, other in PAIRS] for change in CHANGES}
    external = [pair for pairs in (PAIRS, *changed.values()) for pair in pairs]
    at_home = [(home, home) for home, _ in PAIRS]
    print_table({"At home": at_home, "As it is": PAIRS, **changed, "Mean external": external}, by_arm)


if __name__ == "__main__":
    main()
