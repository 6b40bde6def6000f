import json
import signal

import numpy as np
import pytest
import torch

import visionmlp
from tests.data.helpers import cloud, save
from tests.training.helpers import TINY, TINY_MEDMLP, as_flags, assert_same_run, state_of, write_npz

SHORT = {"img_size": 16, "epochs": 3, "batch_size": 32}


def write_pictures(folder, count, first=0):
    for number in range(first, first + count):
        tint = np.random.default_rng(number).uniform(0.2, 1, 3)
        save(folder / f"{number}.png", (cloud(number, 24).reshape(24, 24, -1) * tint).astype(np.uint8))
    return folder


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("archive"), 120)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    data = write_npz(folder / "data.npz", side=16, channels=3)
    return visionmlp.train(data, folder / "run", **TINY, epochs=5, batch_size=8).run


@pytest.fixture(scope="module")
def student(archive, teacher, tmp_path_factory):
    out = tmp_path_factory.mktemp("student") / "run"
    return visionmlp.pretrain(archive, out, teacher=teacher, **TINY_MEDMLP, **SHORT | {"epochs": 15})


def test_the_student_comes_to_agree_with_its_teacher_on_held_out_images(student):
    history = state_of(student.run)["record"]["history"]
    assert history[0]["val_agreement"] + 0.2 < history[-1]["val_agreement"] == student.validation["agreement"]
    assert student.validation["patch_agreement"] > 0.2
    assert (student.run / "split.csv").read_text().count(",val,") == 12


def test_a_model_of_timm_is_pretrained_and_then_takes_classes(archive, teacher, data, tmp_path):
    settings = {"model": "test_resnet", "img_size": 32, "epochs": 1}
    pretrained = visionmlp.pretrain(archive, tmp_path / "pretrained", teacher=teacher, **settings)
    assert visionmlp.load(visionmlp.train(data, tmp_path / "run", init=pretrained, epochs=1)).classes == ("0", "1")


def test_its_model_has_no_classes_and_no_paths_and_starts_a_classifier(student, tmp_path):
    data = write_npz(tmp_path / "data.npz", side=16, channels=3)
    assert str(student.run.parents[1]) not in (student.run / "model/config.json").read_text()
    with pytest.raises(visionmlp.UserError, match="init"):
        visionmlp.predict(student, np.zeros((16, 16), np.uint8))
    settings = {"init": student, "fine_tune": "head", "img_size": 16, "epochs": 1}
    tuned = visionmlp.load(visionmlp.train(data, tmp_path / "tuned", **settings)).model.state_dict()
    for name, weights in state_of(student.run)["learner"]["weights"]["plain"].items():
        assert torch.equal(tuned[name], weights), name


@pytest.mark.parametrize("step", [3, 7])
def test_it_resumes_bit_for_bit_from_within_a_block(archive, teacher, tmp_path, monkeypatch, after_step, step):
    monkeypatch.setattr("visionmlp.training.teacher._VIEWS_A_BLOCK", 64)
    settings = {"teacher": teacher, "micro_batch_size": 16, **TINY, **SHORT}
    whole = visionmlp.pretrain(archive, tmp_path / "whole", **settings)
    after_step(step, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        visionmlp.pretrain(archive, tmp_path / "run", **settings)
    with pytest.raises(visionmlp.UserError, match="reuse was 3 and is now 2"):
        visionmlp.pretrain(out=tmp_path / "run", resume=True, reuse=2)
    with pytest.raises(visionmlp.UserError, match=r"visionmlp\.pretrain"):
        visionmlp.train(out=tmp_path / "run", resume=True)
    assert visionmlp.pretrain(out=tmp_path / "run", resume=True).validation == whole.validation
    assert_same_run(tmp_path / "run", whole.run)


def test_the_teacher_labels_one_view_in_three(archive, teacher, tmp_path, monkeypatch):
    from visionmlp.training.teacher import Teacher

    monkeypatch.setattr("visionmlp.training.teacher._VIEWS_A_BLOCK", 64)
    batches, label = [], Teacher.label
    monkeypatch.setattr(Teacher, "label", lambda *given: batches.append(len(given[1])) or label(*given))
    visionmlp.pretrain(archive, tmp_path / "run", teacher=teacher, **TINY, **SHORT)
    assert (state_of(tmp_path / "run")["record"]["step"], batches.count(27)) == (12, 4)


def test_the_teacher_sees_plain_views_and_the_student_other_ones_at_each_use(teacher, tmp_path, monkeypatch):
    from visionmlp.training.teacher import Distillation, Teacher

    levels = np.arange(60, 180, dtype=np.uint8)
    np.savez(tmp_path / "flat.npz", images=levels[:, None, None, None] * np.ones((1, 16, 16, 3), np.uint8))
    labelled, learnt, label, forward = [], [], Teacher.label, Distillation.forward
    monkeypatch.setattr(Teacher, "label", lambda *given: labelled.append(given[1]) or label(*given))
    monkeypatch.setattr(Distillation, "forward", lambda *given: learnt.append(given[1]) or forward(*given))
    visionmlp.pretrain(tmp_path / "flat.npz", tmp_path / "run", teacher=teacher, **TINY, **SHORT)
    assert torch.cat(labelled).std(dim=(1, 2, 3)).max() < 1e-4
    means = torch.cat(learnt).mean(dim=(1, 2, 3))
    assert len(means.unique()) == len(means) > 2 * len(levels)


def test_the_command_takes_several_sources_and_sizes(archive, teacher, tmp_path, cli):
    more = write_pictures(tmp_path / "more", 10, first=500)
    flags = as_flags(TINY_MEDMLP | SHORT | {"train_sizes": "12,20", "balance": True, "teacher": teacher})
    outcome = cli("pretrain", "--data", archive, more, "--out", tmp_path / "run", *flags)
    assert (outcome.status, "agreement" in outcome.out) == (0, True), outcome.err
    assert json.loads((tmp_path / "run/run.json").read_text())["pretraining"] == {"teacher": str(teacher), "reuse": 3}


def test_deep_pictures_share_one_scale(teacher, tmp_path):
    images = np.random.default_rng(0).integers(1100, 1900, (100, 16, 16), np.uint16)
    np.savez(tmp_path / "deep.npz", images=images)
    settings = TINY_MEDMLP | SHORT | {"epochs": 1}
    run = visionmlp.pretrain(tmp_path / "deep.npz", tmp_path / "run", teacher=teacher, **settings).run
    assert json.loads((run / "model/config.json").read_text())["visionmlp"]["preprocessing"]["scale"] == [1024, 1920]


def test_a_student_of_five_bands_learns_from_a_teacher_of_three(teacher, tmp_path):
    data = write_npz(tmp_path / "bands.npz", train=110, channels=5)
    result = visionmlp.pretrain(data, tmp_path / "run", teacher=teacher, **TINY, **SHORT | {"epochs": 1})
    assert state_of(result.run)["record"]["history"][0]["train_loss"] < 4


@pytest.mark.parametrize(
    ("count", "change", "words"),
    [
        (0, {}, "no images"),
        (30, {}, "has 30 different images.*at least 100"),
        (100, {"teacher": "no_such_model"}, "no_such_model"),
        (100, {"teacher": "facebook/dinov2-small"}, "Cannot download the weights.*caterpillar_lite.distilled needs no"),
        (100, {"teacher": "runs/missing"}, "does not exist. Give a run folder"),
        (101, {}, "1 unreadable image"),
    ],
)
def test_bad_input_is_named_and_leaves_no_run(teacher, tmp_path, monkeypatch, count, change, words):
    def offline(*_):
        raise OSError("no connection")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    (tmp_path / "images").mkdir()
    write_pictures(tmp_path / "images", count)
    if count == 101:
        (tmp_path / "images/0.png").write_bytes(b"")
    with pytest.raises(visionmlp.UserError, match=words):
        visionmlp.pretrain(tmp_path / "images", tmp_path / "run", **{"teacher": teacher, **TINY, **SHORT, **change})
    assert not (tmp_path / "run").exists()
