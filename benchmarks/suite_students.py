"""Teaches our Caterpillar the answers of each finished run of a study on the suite, and scores it on the same sites.

    python benchmarks/suite_students.py runs/sites runs/auto --out runs/students
    python benchmarks/suite_table.py runs/auto runs/students

runs/sites is what suite_data.py has written. The same command again goes on where it has stopped.
"""

import argparse
from pathlib import Path

import pandas as pd

import visionmlp
from visionmlp.core.files import write_records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sites", type=Path)
    parser.add_argument("study", type=Path, help="of one arm, whose runs are the teachers")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", help="by default, the study's")
    arguments = parser.parse_args()
    teachers = pd.read_csv(arguments.study / "runs.csv").dropna(subset="auroc")
    if arguments.seeds:
        teachers = teachers[teachers["seed"].isin(arguments.seeds)]

    table = arguments.out / "runs.csv"
    finished = pd.read_csv(table) if table.exists() else pd.DataFrame(columns=["run", "seed"])
    for (name, seed), rows in teachers.groupby(["run", "seed"], sort=False):
        if name in set(finished["run"]):
            continue
        teacher, out = arguments.study / "runs" / name, arguments.out / "runs" / name
        student = visionmlp.train(teacher=teacher, out=out, seed=int(seed), resume=out.exists())
        scored = visionmlp.evaluate(student, [arguments.sites / site for site in rows["tested_on"]], resamples=0)
        aurocs = [one.metrics["auroc"].value for one in scored.scores.sets]
        rows = rows[["run", "trained_on", "seed", "tested_on"]].assign(arm="student", auroc=aurocs)
        finished = pd.concat([finished, rows])
        write_records(table, finished.to_dict("records"))


if __name__ == "__main__":
    main()
