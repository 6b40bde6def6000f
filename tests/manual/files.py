"""The user's files that the manual's examples name, made up and tiny."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
import torch
from PIL import Image

from tests.importing.helpers import recorded_state
from tests.inference.helpers import noise

COUNT = 48
CLASSES = ("glaucoma", "normal")


def make_files(folder):
    home, away = _site(folder, "DATA", 0), _site(folder, "other-clinic", 1)
    for name in ("photos", "my-images", "abroad", "haifa/photos"):
        shutil.copytree(folder / "other-clinic", folder / name)
    for name in ("scans", "new-scans"):
        shutil.make_archive(folder / name, "zip", folder / "DATA")
    Image.fromarray(noise(0)).save(folder / "photo.jpg")
    Image.fromarray(noise(0)).resize((150, 100)).save(folder / "scene.tif")
    _sheets(folder, home, away)
    _deep_images(folder)
    (folder / "beans/data").mkdir(parents=True)
    pictures = [{"bytes": (folder / name).read_bytes(), "path": Path(name).name} for name in home["image"]]
    pd.DataFrame({"image": pictures, "label": home["label"]}).to_parquet(folder / "beans/data/train-0.parquet")
    torch.save({"state_dict": recorded_state("cyclemlp")}, folder / "CycleMLP_B2.pth")


def _site(folder, name, seed):
    labels = [CLASSES[row % 2] for row in range(COUNT)]
    paths = [f"{name}/{label}/{name}{row}.png" for row, label in enumerate(labels)]
    for row, path in enumerate(paths):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(1000 * seed + row)).save(folder / path)
    return pd.DataFrame({"image": paths, "label": labels, "patient": [f"{name}-{row}" for row in range(COUNT)]})


def _sheets(folder, home, away):
    random = np.random.default_rng(0)
    rows = np.arange(COUNT)
    sheets = {
        "labels": home.assign(
            site=np.where(rows < 40, "Lyon", "Haifa"), **{"Quality Score": random.uniform(1, 9, COUNT)}
        ),
        "own": home,
        "tiles": home[["image", "label"]].assign(scene=rows // 2),
        "chest": home[["image"]].assign(
            **{name: random.integers(2, size=COUNT) for name in ("Effusion", "Mass", "Nodule")}
        ),
        "clinic-b": away.assign(sex=random.choice(["F", "M"], COUNT), age=rows + 35, accession=rows + 1000),
        **dict.fromkeys(("local", "local-cases", "more-local-cases"), away),
        **{name: away[["image"]].assign(prediction=random.choice(CLASSES, COUNT)) for name in ("dr-a", "dr-b")},
    }
    for name, sheet in sheets.items():
        sheet.to_csv(folder / f"{name}.csv", index=False)
    away[["image"]].assign(score=random.random(COUNT)).to_excel(folder / "other-tool.xlsx", index=False)
    (folder / "clinic-b.yaml").write_text("data: clinic-b.csv\n")
    exam = away["label"].map({"glaucoma": "GON+", "normal": "GON-"})
    names = [Path(path).name for path in away["image"]]
    pd.DataFrame({"image": names, "Exam result": exam}).to_excel(folder / "haifa/labels.xlsx", index=False)


def _deep_images(folder):
    random = np.random.default_rng(0)
    for name, shape, layout in (("ct", (16, 16), {}), ("tiles", (13, 16, 16), {"planarconfig": "separate"})):
        for row in range(20):
            path = folder / name / "ab"[row % 2] / f"{row}.tif"
            path.parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(path, random.integers(-1000, 3000, shape, np.int16), photometric="minisblack", **layout)
