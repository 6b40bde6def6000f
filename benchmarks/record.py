"""Run experiments of experiments.yaml, and keep the tables that they print in results/NAME.json.

    python benchmarks/record.py digits speed --machine "AMD EPYC (Zen 3)"
    python docs/figures.py

The second command writes them into the manual. Needs Linux, to hold an experiment to its number of cores.
"""

import argparse
import os
import re
import subprocess
import time
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import yaml

from visionmlp.core.files import write_json

FOLDER = Path(__file__).parent
EXPERIMENTS = yaml.safe_load((FOLDER / "experiments.yaml").read_text("utf-8"))
CORES = sorted(os.sched_getaffinity(0))

Table = list[dict[str, str]]


def tables_in(text: str) -> list[Table]:
    tables = []
    for is_table, lines in groupby(text.splitlines(), lambda line: line.startswith("|")):
        if is_table:
            header, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines)
            tables.append([dict(zip(header, row, strict=True)) for row in rows])
    return tables


def run(experiment: dict[str, Any], machine: str) -> dict[str, Any]:
    os.sched_setaffinity(0, CORES[: experiment["threads"]])  # The commands inherit it.
    environment = os.environ | {"OMP_NUM_THREADS": str(experiment["threads"]), "CUDA_VISIBLE_DEVICES": ""}
    # With an audit cache, a second measurement would be faster than the first.
    environment["VISIONMLP_AUDIT_CACHE_GB"] = "0"
    seconds = []
    for command in experiment["commands"]:
        began = time.perf_counter()
        printed = subprocess.check_output(command, shell=True, cwd=FOLDER.parent, env=environment, encoding="utf-8")
        seconds.append(round(time.perf_counter() - began, 1))
        print(printed, flush=True)
    return {
        "commands": experiment["commands"],
        "machine": machine,
        "threads": experiment["threads"],
        "torch": version("torch"),
        "seeds": experiment.get("seeds", [0]),
        "seconds": seconds if experiment.get("timed") else None,
        "tables": tables_in(printed),  # those of the last command
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--machine", required=True, help="the processor, as the manual is to name it")
    arguments = parser.parse_args()
    for name in arguments.names:
        write_json(FOLDER / "results" / f"{name}.json", run(EXPERIMENTS[name], arguments.machine))


if __name__ == "__main__":
    main()
