"""Puts a finished `pretrain` run into the package, in 16 bits, and writes the credits into its card.

    python benchmarks/pretraining_package.py RUN caterpillar_lite.distilled

The card, README.md, is written by hand down to the heading of the credits.
"""

import argparse
import shutil
from pathlib import Path

import yaml

from visionmlp.artifacts.locating import CONFIG, README, WEIGHTS, find_model_folder
from visionmlp.artifacts.model_folder import read_model_folder
from visionmlp.artifacts.weights import serialize

HERE = Path(__file__).parent
CREDITS = "## Credits\n"


def credits() -> str:
    lines = [CREDITS, "| Set | By | Licence | Where that was read |", "|---|---|---|---|"]
    for source in yaml.safe_load((HERE / "pretraining_sources.yaml").read_text("utf-8")):
        lines.append(f"| {source['name']} | {source['credit']} | {source['licence']} | {source['evidence']} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("name", help="MODEL.TAG")
    arguments = parser.parse_args()
    out = HERE.parent / "src/visionmlp/weights" / arguments.name
    model = read_model_folder(arguments.run).model.half()
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise SystemExit("Some of its values are too large for 16 bits.")
    card = (out / README).read_text("utf-8").partition(CREDITS)[0]
    (out / WEIGHTS).write_bytes(serialize(model))
    shutil.copyfile(find_model_folder(arguments.run) / CONFIG, out / CONFIG)
    (out / README).write_text(card + credits(), "utf-8")


if __name__ == "__main__":
    main()
