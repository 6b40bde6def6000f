"""Every command takes archives and shards, and gives what the unpacked files give."""

import os
import shutil

import pytest

import visionmlp
from tests.data.sources.packing import CLASSES, UNCOMPRESSED, pack, parquet_shard, png, tar_shard
from tests.data.test_audit_cache import scanned
from tests.studies.helpers import rows_of, write_plan
from tests.training.helpers import TINY, assert_same_run, finish, start
from visionmlp.core import limits
from visionmlp.data import find_images, scanning
from visionmlp.data.audit.shortcuts import cues_of

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SPLITS = {"train": range(10, 26), "val": range(26, 32), "test": range(32, 52)}
SETTINGS = TINY | {"epochs": 2, "batch_size": 8, "flip": 0.5}
KINDS = ("zip", "tar", "parquet")


def make(root, kind):
    if kind == "zip":
        files = {f"{one}.png": png(one) for numbers in SPLITS.values() for one in numbers}
        rows = [f"{one}.png,{CLASSES[one % 2]},{split}\n" for split, numbers in SPLITS.items() for one in numbers]
        return pack(root / "trees.zip", files | {"labels.csv": "image,label,split\n" + "".join(rows)})
    # The Parquet shards are one of each sort: read in place, read by row group, and copied.
    for (split, numbers), how in zip(SPLITS.items(), (UNCOMPRESSED, {"row_group_size": 2}, {}), strict=True):
        if kind == "tar":
            tar_shard(root / kind / f"{split}-000.tar", numbers)
        else:
            parquet_shard(root / kind / f"{split}-000.parquet", numbers, **how)
    return root / kind


@pytest.fixture(autouse=True)
def small_row_groups(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_ROW_GROUP_BYTES", 2000)


@pytest.fixture(scope="module")
def unpacked_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("unpacked")
    shutil.unpack_archive(make(root, "zip"), root / "data")
    visionmlp.train(root / "data" / "labels.csv", root / "run", workers=0, **SETTINGS)
    return root / "run"


def stop(_metrics):
    raise KeyboardInterrupt


@pytest.mark.parametrize("kind", KINDS)
def test_a_streamed_run_with_a_worker_resumes_to_the_run_on_unpacked_files(tmp_path, unpacked_run, kind):
    source, run = make(tmp_path, kind), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(source, run, workers=1, cache_gb=0, callback=stop, **SETTINGS)
    visionmlp.train(out=run, resume=True)
    assert_same_run(run, unpacked_run)

    scores = visionmlp.evaluate(run, source, resamples=0)
    found = {row.id.rpartition("/")[2]: row.prediction for row in visionmlp.predict(run, source, device="cpu")}
    assert [row["id"] for row in scores.predictions()] == [f"{number}.png" for number in SPLITS["test"]]
    assert all(found[row["id"]] == row["prediction"] for row in scores.predictions())


def test_spawned_workers_read_every_kind(tmp_path):
    sources = [str(make(tmp_path, kind)) for kind in KINDS]
    (tmp_path / "script.py").write_text(
        "import multiprocessing, sys\n"
        "from visionmlp.config.data import DataOptions\n"
        "from visionmlp.core import limits\n"
        "from visionmlp.data import find_source\n"
        "from visionmlp.images import decode\n"
        "if __name__ == '__main__':\n"
        "    limits.MAX_HELD_ROW_GROUP_BYTES = 2000\n"
        f"    images = [one.image for one in find_source({sources!r}, DataOptions()).manifest.samples]\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        found = pool.map(decode, images)\n"
        "    print(sum((one.values == decode(own).values).all() for one, own in zip(found, images)))\n"
        "    print('torch' in sys.modules)\n"
    )
    assert finish(start(tmp_path / "script.py")).split()[-2:] == ["126", "False"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_start_decodes_nothing_until_an_archive_changes(tmp_path, monkeypatch, kind):
    source, decoded, decode = make(tmp_path, kind), [], scanning.decode
    expected = scanned(source)
    monkeypatch.setattr(scanning, "decode", lambda image, *how: decoded.append(image) or decode(image, *how))
    assert scanned(source) == expected
    assert not decoded
    os.utime(source if kind == "zip" else next(source.glob("val*")), (1, 1))
    assert scanned(source) == expected
    assert len(decoded) == (42 if kind == "zip" else 6)


def test_the_other_commands_take_shards(tmp_path, unpacked_run, cli):
    source = make(tmp_path, "parquet")
    assert cli("check", "--data", source, "--contact-sheet", tmp_path / "sheet.png").status == 0
    assert cues_of(find_images(source)[0].image) == cues_of(unpacked_run.parent / "data" / "32.png")

    visionmlp.evaluate(unpacked_run, source, out=tmp_path / "scores", resamples=0)
    assert "data:image/" in (tmp_path / "scores" / "report.html").read_text("utf-8")
    (row,) = visionmlp.explain(unpacked_run, make(tmp_path, "zip") / "32.png", tmp_path / "maps")
    assert row.file == "1-32.png"
    visionmlp.calibrate(unpacked_run, source, tmp_path / "local", split="test")
    assert visionmlp.load(tmp_path / "local", "cpu").classes == ("elm", "oak")
    plan = write_plan(tmp_path / "plan.yaml", {"one": {}}, data="parquet")
    assert cli("study", plan, "--out", tmp_path / "study").status == 0
    assert [row["status"] for row in rows_of(tmp_path / "study" / "table.csv")] == ["done"]
