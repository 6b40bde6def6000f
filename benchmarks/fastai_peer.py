"""The suite's peer: ImageNet's ResNet-18, fine-tuned by fastai on the splits that the suite's own runs have.

    pip install fastai
    python benchmarks/fastai_peer.py runs/sites --out runs/fastai
    python benchmarks/suite_table.py runs/suite runs/fastai

runs/sites is what suite_data.py has written. The same command again goes on after the last run that has finished.
The augmentation, the head, the rates and the schedule are fastai's defaults. Its batch of 64 is not, since that would
give the smallest site one step an epoch.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml
from fastai.vision.all import ImageDataLoaders, Learner, Resize, aug_transforms, set_seed, vision_learner
from sklearn.metrics import roc_auc_score
from suite_table import Cost, milliseconds

import visionmlp
from visionmlp.core.files import read_json, write_json, write_records

ARM = "fastai"
BACKBONE = "resnet18.tv_in1k"  # torchvision's weights, which are what fastai means by resnet18
SIDE = 224
BATCH_SIZE = 16
EPOCHS = 6  # after the one in which only the head learns


def fine_tuned(site: Path, split: pd.DataFrame, seed: int) -> Learner:
    set_seed(seed)
    images = split[split["split"].isin(["train", "val"])].assign(is_valid=split["split"] == "val")
    loaders = ImageDataLoaders.from_df(
        images.reset_index(drop=True),
        site,
        fn_col="id",
        label_col="label",
        valid_col="is_valid",
        item_tfms=Resize(SIDE),
        batch_tfms=aug_transforms(),
        bs=BATCH_SIZE,
        num_workers=0,
    )
    learner = vision_learner(loaders, BACKBONE)
    with learner.no_bar():
        learner.fine_tune(EPOCHS)
    return learner


def auroc(learner: Learner, files: list[Path]) -> float:
    """As `evaluate` has it: the mean over the classes, each against the rest. A file's folder is its class."""
    with learner.no_bar():
        probabilities, _ = learner.get_preds(dl=learner.dls.test_dl(files, num_workers=0))
    is_of_class = [[file.parent.name == name for name in learner.dls.vocab] for file in files]
    return float(roc_auc_score(is_of_class, probabilities.numpy()))


@torch.no_grad()
def cost_of(learner: Learner) -> Cost:
    network = learner.model.cpu().eval()
    parameters = sum(weight.numel() for weight in network.parameters())
    return Cost(parameters, str(SIDE), milliseconds(partial(network, torch.zeros(1, 3, SIDE, SIDE))))


def run(sites: Path, home: str, others: list[str], seed: int) -> list[dict[str, Any]]:
    """The run's rows of runs.csv. In the suite a run's seed also draws its split."""
    split = pd.DataFrame(visionmlp.check(sites / home, split_seed=seed).rows())
    learner = fine_tuned(sites / home, split, seed)
    scores = {home: auroc(learner, [sites / home / name for name in split[split["split"] == "test"]["id"]])}
    for other in others:
        scores[other] = auroc(learner, sorted((sites / other).glob("*/*")))
    about = {"arm": ARM, "trained_on": home, "seed": seed, **cost_of(learner)._asdict()}
    return [about | {"tested_on": name, "auroc": score} for name, score in scores.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sites", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", metavar="SITE", help="train on these sites alone")
    parser.add_argument("--seeds", type=int, nargs="+", help="by default, the suite's")
    arguments = parser.parse_args()
    plan = yaml.safe_load((arguments.sites / "suite.yaml").read_text("utf-8"))
    tested_on = {name: site["tested_on"] for name, site in plan["data"].items() if "tested_on" in site}
    if not set(arguments.only or ()) <= tested_on.keys():
        parser.error(f"the sites are {', '.join(tested_on)}")

    for seed in arguments.seeds or plan["seeds"]:
        for home in arguments.only or tested_on:
            result = arguments.out / f"{home}.seed{seed}.json"
            if not result.exists():
                print(f"Training on {home} with seed {seed}.", flush=True)
                write_json(result, {"rows": run(arguments.sites, home, tested_on[home], seed)})
            rows = []
            for finished in sorted(arguments.out.glob("*.seed*.json")):
                rows += read_json(finished)["rows"]
            write_records(arguments.out / "runs.csv", rows)


if __name__ == "__main__":
    main()
