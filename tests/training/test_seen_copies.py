"""Near copies and the run folder: what `evaluate` flags, and what a run of the first release keeps."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import visionmlp
from tests.data.helpers import cloud, for_scoring, ids, prepare, save, sheet
from tests.inference.helpers import make_run
from tests.training.helpers import TINY
from visionmlp import UserError
from visionmlp.artifacts.split_file import read_split, read_thumbnails, write_split
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.data import PreprocessingRequest, Sample, Seen, find_source, scanning
from visionmlp.data.audit.auditing import audit_source
from visionmlp.data.copies.search import NearCopies, find_copies_of
from visionmlp.images import fingerprints

STORED = Path(__file__).parents[1] / "stored"
QUICK = TINY | {"img_size": 8, "epochs": 1, "workers": 0}


def write_clouds(root, suffix="png", numbers=range(20), mirror=False):
    for number in numbers:
        save(root / f"{'ab'[number % 2]}/{number}.{suffix}", np.fliplr(cloud(number)) if mirror else cloud(number))
    return root


def as_released(run):
    (run / "split.thumbnails").unlink()
    about = json.loads((run / "split.json").read_text())
    (run / "split.json").write_text(json.dumps({key: about[key] for key in ("format_version", "data", "options")}))


def without_near_copies(patch):
    patch.setattr(scanning, "find_near_copies", lambda *_: NearCopies([], []))
    patch.setenv("VISIONMLP_AUDIT_CACHE_GB", "0")  # That release kept no audit.


def test_training_images_saved_again_as_jpeg_are_seen_and_not_external(tmp_path):
    run = visionmlp.train(write_clouds(tmp_path / "own"), tmp_path / "run", **QUICK).run
    again = write_clouds(tmp_path / "again", "jpg")
    shutil.rmtree(tmp_path / "own")
    (scored,) = visionmlp.evaluate(run, again, tmp_path / "scores", resamples=0, pictures=False).scores.to_dict()[
        "sets"
    ]
    assert (scored["kind"], scored["seen"]["pictures"], scored["without_seen"]["count"]) == ("internal", 16, 4)
    assert not list((run / "model").glob("*thumbnails*"))

    assert visionmlp.train(again, tmp_path / "next", init=run, epochs=1, device="cpu", split_seed=1).seen_in_test


def test_a_released_run_uses_its_source_while_it_is_there(tmp_path):
    run = make_run(tmp_path / "run", write_clouds(tmp_path / "own"))
    as_released(run)
    again = write_clouds(tmp_path / "again", "jpg")
    new = write_clouds(tmp_path / "new", numbers=range(20, 26))
    result = visionmlp.evaluate(run, [again, new], resamples=0)
    assert [(one.kind, one.seen.pictures, one.seen.flatters) for one in result.scores.sets] == [
        ("internal", 16, True),
        ("external", 0, False),
    ]
    assert "only exact copies" not in result.summary()
    shutil.rmtree(tmp_path / "own")
    result = visionmlp.evaluate(run, again, tmp_path / "scores", resamples=0, pictures=False)
    assert (result.rows()[0]["flattered"], "only exact copies" in result.summary()) == (None, True)
    assert "these images may have been among it" in (tmp_path / "scores/report.html").read_text()


def test_a_released_run_resumes_and_is_scored_with_its_own_split(tmp_path, monkeypatch):
    root, run = write_clouds(write_clouds(tmp_path / "own"), "jpg", mirror=True), tmp_path / "run"

    def stop(_):
        raise UserError("stopped")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="stopped"):
        without_near_copies(patch)
        visionmlp.train(root, run, callback=stop, **QUICK | {"epochs": 2})
    as_released(run)
    before, today = read_split(run), prepare(root)
    assert today.record.rows != before.rows
    found = for_scoring(root, today, run)
    assert ids(found.images) == [row.id for row in before.rows if row.split == "test"]
    assert found.seen_pictures.any()
    assert visionmlp.train(out=run, resume=True).whole_test  # By chance, every test image may have a seen copy.
    assert (read_split(run).rows, read_split(run).joins_near_copies) == (before.rows, False)


def audit(source, splitting=None, **precedent):
    source = find_source(source, DataOptions())
    return audit_source(source, splitting or SplitOptions(), PreprocessingRequest(8), **precedent)


def test_the_other_folds_of_a_released_study_are_drawn_as_its_first_was(tmp_path, monkeypatch):
    root = write_clouds(write_clouds(tmp_path), "jpg", mirror=True)
    with monkeypatch.context() as patch:
        without_near_copies(patch)
        first = replace(audit(root, SplitOptions(fold=(1, 2))).record, joins_near_copies=False)
    second = audit(root, SplitOptions(fold=(2, 2)), sibling=first).record
    assert all((a.split == "test") != (b.split == "test") for a, b in zip(first.rows, second.rows, strict=True))


def test_patients_that_the_run_did_not_know_stop_nothing_but_count_as_seen(tmp_path):
    rows = [("image", "label", "patient"), *((f"{n}.png", "ab"[n % 2], f"p{n % 4}") for n in range(20))]
    data = prepare(sheet(tmp_path / "a.csv", [row[:2] for row in rows]))
    write_split(tmp_path / "run", data.record)
    resumed = audit(sheet(tmp_path / "a.csv", rows), stored=data.record)
    assert resumed.record.changes_since(data.record) == []
    assert [finding.fatal for finding in resumed.findings] == [False]
    assert for_scoring(tmp_path / "a.csv", data, tmp_path / "run").seen_patients.all()


def test_an_earlier_releases_fingerprints_are_accepted(tmp_path, monkeypatch, capsys):
    root = write_clouds(tmp_path / "own")
    data = prepare(root)
    write_split(tmp_path / "run", data.record)

    def rendered_otherwise(image, rendered):
        return fingerprints(image, 255 - rendered)[0], fingerprints(image, rendered)[0]

    monkeypatch.setattr(scanning, "fingerprints", rendered_otherwise)
    monkeypatch.setenv("VISIONMLP_AUDIT_CACHE_GB", "0")  # Another release would not read this one's.
    assert ids(for_scoring(root, data, tmp_path / "run").images) == ids(data.test)
    assert "changed" not in capsys.readouterr().err
    today = replace(prepare(root).record, thumbnails=None)
    assert today.changes_since(data.record) == []
    swapped = replace(today, rows=[row._replace(split="test") for row in today.rows])
    assert Seen(data.record).count_in_test_split(swapped) == 16


def test_files_that_are_replaced_during_a_streamed_run_stop_it(tmp_path):
    root = write_clouds(tmp_path / "own")

    def replace_half(row):
        for path in root.glob("*/*.png"):
            path.touch()
        if row["epoch"] == 2:
            for path in root.glob("a/*.png"):
                Image.fromarray(cloud(path.name)).save(path)
        epochs.append(row["epoch"])

    epochs = []
    with pytest.raises(UserError, match=r"a.\d+\.png has changed"):
        visionmlp.train(root, tmp_path / "run", cache_gb=0, callback=replace_half, **QUICK | {"epochs": 4})
    assert epochs == [1, 2]


@pytest.mark.parametrize("released", [False, True])
def test_a_split_that_is_cut_anywhere_is_damaged(tmp_path, released):
    run = shutil.copytree(STORED / "run-v1/run", tmp_path / "run")
    if not released:
        write_split(run, read_split(run))
        shutil.rmtree(run / "model")
    whole = (run / "split.csv").read_bytes()
    for length in range(len(whole)):
        (run / "split.csv").write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"split\.csv is damaged"):
            read_split(run)


def test_stored_thumbnails_of_version_1_know_a_copy_and_are_refused_when_cut(tmp_path):
    path = STORED / "thumbnails-v1/split.thumbnails"
    known = read_thumbnails(path)
    new = scanning.scan([Sample("0", np.fliplr(cloud(0))), Sample("1", cloud(1))], DataOptions())
    assert find_copies_of(known, known, new.fingerprints, new.thumbnails) == {new.fingerprints[0]}
    (tmp_path / path.name).write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UserError, match="damaged"):
        read_thumbnails(tmp_path / path.name)
