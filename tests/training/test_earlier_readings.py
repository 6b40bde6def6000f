"""Stopped runs whose source an earlier release read otherwise than today's would."""

import io
import struct
import zipfile
import zlib

import numpy as np
import pandas as pd
import pytest
import tifffile
from torch import nn

import visionmlp
from tests.data.sources.packing import pack, png
from tests.studies.helpers import planned, write_plan
from tests.training.helpers import TINY
from visionmlp.core.files import read_json, write_json

SETTINGS = {**TINY, "epochs": 2, "img_size": 8}
NAMES = [f"{'ab'[number % 2]}/{number}.png" for number in range(16)]
IMAGES = {name: png(name) for name in NAMES}


def stop(_):
    raise KeyboardInterrupt


def stopped(data, run, **settings):
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(data, run, callback=stop, **SETTINGS | settings)
    return (run / "split.csv").read_bytes()


def forget(run, **options):
    """The run then holds what an earlier release, which needed no such option, has stored."""
    for name, key in (("run.json", "data_options"), ("split.json", "options")):
        content = read_json(run / name)
        content[key] |= options
        content.pop("earlier_runs", None)
        write_json(run / name, content)


def sheet(folder, encoding="utf-8", **columns):
    for name, content in IMAGES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    pd.DataFrame({"image": NAMES, **columns}).to_csv(folder / "labels.csv", index=False, encoding=encoding)
    return folder / "labels.csv"


def short_gbk_labels(folder):
    return sheet(folder, "gbk", label=["是", "否"] * 8), {"encoding": "gbk"}, {"encoding": None}


def utf_16_without_its_mark(folder):
    return sheet(folder, "utf-16-le", label=["a", "b"] * 8), {"encoding": "utf-16-le"}, {"encoding": None}


def parquet_beside_class_folders(folder):
    table = pd.DataFrame({"image": NAMES, "label": sorted("xy" * 8)}).to_parquet()
    return pack(folder / "a.zip", IMAGES | {"labels.parquet": table}), {"exclude": "*.parquet"}, {"exclude": []}


def tags_beside_class_folders(folder):
    table = pd.DataFrame({"image": NAMES, "tags": sorted("xy" * 8)}).to_csv(index=False).encode()
    return pack(folder / "a.zip", IMAGES | {"meta.csv": table}), {"exclude": "*.csv"}, {"exclude": []}


def unicode_paths(folder):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, image in IMAGES.items():
            field = struct.pack("<BI", 1, zlib.crc32(f"猫猫{name}".encode("gbk"))) + f"猫猫{name}".encode()
            info = zipfile.ZipInfo(f"@@@@{name}")
            info.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(info, image)
    (folder / "a.zip").write_bytes(content.getvalue().replace(b"@@@@", "猫猫".encode("gbk")))
    return folder / "a.zip", {"encoding": "cp437"}, {"encoding": None}


@pytest.mark.parametrize(
    "make",
    [short_gbk_labels, utf_16_without_its_mark, parquet_beside_class_folders, tags_beside_class_folders, unicode_paths],
)
def test_a_run_is_scored_and_resumed_as_it_has_read_its_source(tmp_path, make):
    run = tmp_path / "run"
    data, reading, unset = make(tmp_path)
    split = stopped(data, run, **reading)
    forget(run, **unset)
    tested = set(pd.read_csv(run / "split.csv").query("part == 'test'")["id"])
    assert {row["id"] for row in visionmlp.evaluate(run, data, resamples=0).predictions()} == tested
    visionmlp.train(out=run, resume=True)
    assert (run / "split.csv").read_bytes() == split


def test_an_own_module_resumes_without_an_output_for_a_column_of_zeros(tmp_path):
    run, module = tmp_path / "run", nn.Sequential(nn.Flatten(), nn.Linear(8 * 8 * 3, 2))
    data = sheet(tmp_path, x=[0, 1] * 8, y=[1, 1, 0, 0] * 4, never=0)
    split = stopped(data, run, model=module, model_args={}, channels=3, label_column=["x", "y"])
    forget(run, label_column=["x", "y", "never"])
    visionmlp.train(out=run, model=module, resume=True)
    assert (run / "split.csv").read_bytes() == split
    assert list(visionmlp.load(run, model=module).classes) == ["x", "y"]


def test_renamed_files_are_named_before_the_empty_split_that_they_cause(tmp_path):
    data = pack(tmp_path / "a.zip", IMAGES)
    stopped(data, tmp_path / "run")
    pack(data, {name.replace("/", "/new"): image for name, image in IMAGES.items()})
    with pytest.raises(visionmlp.UserError, match=r"^The data has changed.*\n  a/0.png is gone"):
        visionmlp.train(out=tmp_path / "run", resume=True)


def test_a_studys_later_runs_read_pages_as_its_first_did(tmp_path):
    for number, name in enumerate(NAMES):
        path = (tmp_path / "data" / name).with_suffix(".tif")
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, np.random.default_rng(number).integers(0, 255, (2, 8, 8), np.uint8))
    plan = write_plan(tmp_path / "plan.yaml", {"one": {"frame": 1}, "two": {}}, "data")
    visionmlp.study(plan, tmp_path / "study", arms=["one"])
    first = tmp_path / "study/runs/one/data.seed0/run.json"
    content = read_json(first)
    del content["preprocessing"]["frame"]  # An earlier release had no such setting, and took the first page.
    write_json(first, content)
    assert not visionmlp.study(plan, tmp_path / "study", arms=["two"]).failures
    assert visionmlp.load(tmp_path / "study/runs/two/data.seed0").preprocessing.frame is None


def test_a_study_knows_an_image_without_findings_as_the_release_did(tmp_path):
    data = sheet(tmp_path, x=[0, 1] * 8, y=[1, 1, 0, 0] * 4)
    plan = write_plan(tmp_path / "plan.yaml", {"one": {}}, {"d": {"source": str(data), "label_column": ["x", "y"]}})
    assert planned(plan)[1]["d"].content == "075cd70f187aee24"  # what release 0.2 gives


def test_a_study_keeps_its_encoding_and_its_outputs(tmp_path):
    data = sheet(tmp_path, "gbk", 是=[0, 1] * 8, 否=[1, 1, 0, 0] * 4, never=0)
    reading = {"source": str(data), "label_column": ["是", "否"], "encoding": "gbk"}
    plan = write_plan(tmp_path / "plan.yaml", {"one": {}}, {"d": reading})
    visionmlp.study(plan, tmp_path / "study")
    # An earlier release gave the same split and outputs with the column of zeros, and guessed the encoding.
    write_plan(plan, {"one": {}}, {"d": {"source": str(data), "label_column": ["是", "否", "never"]}})
    assert not visionmlp.study(plan, tmp_path / "study", seeds=[1]).failures
    assert list(visionmlp.load(tmp_path / "study/runs/one/d.seed1").classes) == ["是", "否"]
