"""`train` with a teacher."""

import csv
import json
import shutil
import signal

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import visionmlp
from tests.api.test_other_tasks import LABELS, write_site
from tests.training.helpers import TINY, TINY_MEDMLP, as_flags, assert_same_run, write_npz
from visionmlp import UserError
from visionmlp.artifacts.recipe_file import load_recipe
from visionmlp.training.losses import ClassificationLoss

SHORT = {"recipe": "fast", "batch_size": 16, "epochs": 2}
TASKS = {
    "classes": {"label_column": "green", "task": "classification"},
    "labels": {"label_column": LABELS},
    "number": {"label_column": "weight"},
}


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("students") / "site", 0, 100)


@pytest.fixture(scope="module")
def teacher(sheet):
    settings = {"resize": "pad", "img_size": 12, "split_seed": 5, "positive_class": "0", "standardize": "histogram"}
    return visionmlp.train(sheet, sheet.parents[1] / "teacher", **TASKS["classes"], **TINY, **SHORT, **settings).run


@pytest.mark.parametrize("task", TASKS)
def test_a_student_follows_a_teacher_that_contradicts_the_labels(task, sheet, tmp_path):
    settings = TINY_MEDMLP | SHORT | {"epochs": 12, "keep_last": True}
    teacher = visionmlp.train(sheet, tmp_path / "teacher", **TASKS[task], **settings)
    file = teacher.run / "model/model.safetensors"
    save_file({name: -one if name.startswith("head.") else one for name, one in load_file(file).items()}, file)
    student = visionmlp.train(out=tmp_path / "student", teacher=teacher, **settings, seed=1)
    if task == "number":
        assert teacher.test["mae"] < student.baseline["mae"] < student.test["mae"]
    else:
        assert student.test["loss"] > 0.75 > teacher.test["loss"]


def test_it_takes_the_teachers_data_split_and_resizing_and_records_what_that_has_seen(teacher, tmp_path, cli):
    out, flags = tmp_path / "student", as_flags(TINY_MEDMLP | SHORT | {"img_size": 8, "train_sizes": "8,10"})
    outcome = cli("train", "--teacher", teacher / "model", "--out", out, "--crop-scale", 0.5, *flags)
    assert outcome.status == 0, outcome.err
    for copy in (out, out / "seen/1"):
        assert (copy / "split.csv").read_bytes() == (teacher / "split.csv").read_bytes()
    student = visionmlp.load(out)
    steps = student.preprocessing
    assert (steps.resize, steps.size, steps.standardize, student.task.positive_class) == ("pad", (8, 8), "dataset", "0")
    assert str(teacher.parent) not in (out / "model/config.json").read_text()
    assert "the answers of caterpillar_nano" in (out / "model/README.md").read_text()


def test_without_a_recipe_it_gets_robust_and_the_teacher_answers_one_view_in_three(teacher, tmp_path, monkeypatch):
    batches, answers = [], ClassificationLoss.answers
    monkeypatch.setattr(ClassificationLoss, "answers", lambda *given: batches.append(1) or answers(*given))
    run = visionmlp.train(out=tmp_path / "run", teacher=teacher, img_size=16, batch_size=128, epochs=6).run
    assert (load_recipe(run / "recipe.yaml").model, len(batches)) == (load_recipe("robust").model, 2)


def test_it_resumes_bit_for_bit_with_its_own_teacher_wherever_that_lies(teacher, sheet, tmp_path, after_step):
    (tmp_path / "own.yaml").write_text("format_version: 2\nextends: fast\nflip: 0.5\ncutmix: 1\nresize: squash")
    settings = TINY | SHORT | {"recipe": tmp_path / "own.yaml", "epochs": 3, "micro_batch_size": 5}
    whole = visionmlp.train(out=tmp_path / "whole", teacher=teacher, **settings).run
    first, run = shutil.copytree(teacher, tmp_path / "first"), tmp_path / "run"
    after_step(6, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(out=run, teacher=first, **settings)
    moved = first.rename(tmp_path / "moved")
    for change, words in [({}, "is gone"), ({"teacher": whole}, "not the teacher"), ({"reuse": 2}, "reuse was 3")]:
        with pytest.raises(UserError, match=words):
            visionmlp.train(out=run, resume=True, **change)
    visionmlp.train(out=run, resume=True, teacher=moved, **settings)
    assert_same_run(run, whole)
    shutil.rmtree(moved)
    assert visionmlp.train(out=run, resume=True).test
    with pytest.raises(UserError, match="teacher was None"):
        visionmlp.train(out=shutil.copytree(teacher, tmp_path / "plain"), resume=True, teacher=whole)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"folds": 2}, "takes its teacher's split.*`folds`"),
        ({"split_seed": 0}, "takes its teacher's split.*`split_seed`"),
        ({"class_order": ["1", "0"]}, "teacher's task is classification with '0', '1'"),
        ({"recipe": "probe"}, "A probe is fitted to labels alone"),
        ({"teacher": "no-such-run"}, "no-such-run does not exist"),
        ({"teacher": None, "reuse": 2}, "Name one with `teacher`"),
    ],
)
def test_settings_that_do_not_suit_a_student_are_refused(change, words, teacher, sheet, tmp_path):
    with pytest.raises(UserError, match=words):
        visionmlp.train(sheet, tmp_path / "run", **{"teacher": teacher, **TINY, **SHORT, **change})
    assert not (tmp_path / "run").exists()


def test_the_images_may_move_but_not_change(teacher, sheet, tmp_path):
    moved = shutil.copytree(sheet.parent, tmp_path / "moved") / sheet.name
    visionmlp.train(moved, tmp_path / "run", teacher=teacher, **TINY, **SHORT)
    with sheet.open(newline="") as old, moved.open("w", newline="") as new:
        csv.writer(new).writerows(list(csv.reader(old))[:-1])
    with pytest.raises(UserError, match=r"(?s)teacher's split.*99\.png is gone"):
        visionmlp.train(moved, tmp_path / "other", teacher=teacher, **TINY, **SHORT)


def test_a_teacher_without_one_finished_split_is_refused_with_the_reason(teacher, tmp_path):
    in_folds = visionmlp.train(write_npz(tmp_path / "data.npz"), tmp_path / "folds", folds=2, **TINY, **SHORT).run
    stopped = shutil.copytree(teacher, tmp_path / "stopped")
    (stopped / "run.json").write_text(json.dumps(json.loads((stopped / "run.json").read_text()) | {"result": None}))
    in_memory = (np.random.default_rng(0).integers(256, size=(30, 8, 8), dtype=np.uint8), np.arange(30) % 2)
    reasons = {
        shutil.copytree(teacher / "model", tmp_path / "shared"): "no split of its own",
        visionmlp.ensemble([teacher, stopped], tmp_path / "joined").path: "no split of its own",
        in_folds: "trained in folds",
        in_folds / "folds/1/model": "trained in folds",
        stopped: "not finished",
        visionmlp.train(in_memory, tmp_path / "arrays", **TINY, **SHORT).run: "Give that again as `data`",
    }
    for given, words in reasons.items():
        with pytest.raises(UserError, match=words):
            visionmlp.train(out=tmp_path / "run", teacher=given, **TINY, **SHORT)
