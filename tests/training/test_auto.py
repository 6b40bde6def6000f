"""The rules of `--recipe auto`, as docs/choosing.md states them."""

import json
from unittest.mock import Mock

import huggingface_hub
import pytest

import visionmlp
from tests.training.helpers import write_npz
from visionmlp.artifacts.recipe_file import load_recipe, override, read_chain
from visionmlp.training.auto import Machine, with_choice
from visionmlp.training.schedule import epochs_of

SLOW, GPU = Machine(is_fast=False), Machine(is_gpu=True)
DINO, MLP = load_recipe("finetune").model, load_recipe("robust").model


def chosen(settings=None, images=500, side=256, bands=3, machine=None, recipe="auto"):
    chain = with_choice(read_chain(recipe), settings or {}, images, [(side, side, bands)], machine or Machine())
    return chain.base.choice.partition(",")[0], override(chain.resolve(), settings or {})


@pytest.mark.parametrize(
    ("facts", "name", "model", "side"),
    [
        ({}, "finetune", DINO, 224),
        ({"machine": SLOW}, "finetune", DINO, 224),
        ({"side": 200, "bands": 4}, "finetune", DINO, 196),
        ({"side": 48, "bands": 1}, "finetune", DINO, 168),
        ({"side": 47}, "robust", MLP, 96),
        ({"side": 24, "machine": GPU}, "robust", MLP, 96),
        ({"side": 23}, "fast", None, None),
        ({"side": 47, "images": 10_001, "machine": GPU}, "fast", None, None),
        ({"settings": {"img_size": 47}}, "fast", None, 47),
        ({"side": 448}, "finetune", DINO, 308),
        ({"side": 768, "machine": SLOW}, "finetune", DINO, 224),
        ({"side": 768, "machine": GPU}, "finetune", DINO, 518),
        ({"side": 768, "recipe": "finetune"}, "finetune", DINO, 308),
        ({"side": 768, "settings": {"img_size": 140}}, "finetune", DINO, 140),
        ({"images": 10_001}, "robust", MLP, load_recipe("robust").img_size[0]),
        ({"images": 10_001, "side": 64}, "robust", MLP, 96),
        ({"settings": {"model": MLP}}, "finetune", MLP, load_recipe("robust").img_size[0]),
        ({"images": 10_001, "machine": GPU}, "finetune", DINO, 224),
        ({"bands": 13}, "robust", MLP, load_recipe("robust").img_size[0]),
        ({"bands": 13, "side": 448}, "robust", MLP, 384),
        ({"bands": 13, "settings": {"bands": "4,3,2"}}, "finetune", DINO, 224),
        ({"settings": {"model": "resnet18.a1_in1k"}}, "finetune", "resnet18.a1_in1k", None),
        ({"settings": {"model": "resnet18", "pretrained": True}, "side": 8}, "finetune", "resnet18", None),
        ({"settings": {"model": "resnet18"}}, "fast", "resnet18", None),
        ({"settings": {"model_args": {"shift": 2}}}, "fast", None, None),
        ({"settings": {"pretrained": False}}, "fast", None, None),
        ({"settings": {"model": "resnet18.a1_in1k", "pretrained": False}}, "fast", "resnet18.a1_in1k", None),
    ],
)
def test_the_choice_follows_the_images_the_device_and_what_is_named(facts, name, model, side):
    found, recipe = chosen(**facts)
    assert (found, recipe.model, recipe.img_size and recipe.img_size[0]) == (name, model, side)
    assert recipe.pretrained == (name != "fast")


def test_a_network_with_batch_norm_learns_faster_unless_a_rate_is_named():
    resnet = {"model": "resnet18.a1_in1k"}
    assert [chosen(settings)[1].lr for settings in ({}, resnet, resnet | {"lr": 0.5})] == [1e-4, 1e-3, 0.5]


def test_the_lower_blocks_of_dinov2_stay_frozen_unless_it_must_learn_new_bands():
    assert [bool(chosen(bands=bands)[1].freeze_below) for bands in (1, 2, 3, 4)] == [True, False, True, False]


@pytest.mark.parametrize(
    "settings", [{"model": "resnet18.a1_in1k"}, {"pretrained": False}, {"layer_decay": 0.5}, {"fine_tune": "head"}]
)
def test_nothing_is_frozen_by_a_rule_that_does_not_fit_what_is_named(settings):
    assert not chosen(settings, recipe="finetune")[1].freeze_below


def test_a_named_score_picks_the_model_and_named_steps_set_the_length():
    settings = {}, {"select_by": "kappa"}, {"select_by": "kappa", "keep_last": True}
    assert [chosen(one)[1].keep_last for one in settings] == [True, False, True]
    assert epochs_of(chosen({"min_steps": 2000})[1], images=320) == 100


def test_without_the_hub_it_takes_robust_and_the_run_stays_so(tmp_path, cli, monkeypatch):
    data, run = write_npz(tmp_path / "data.npz", train=8, val=4, test=4, side=48), tmp_path / "run"
    (tmp_path / "mine.yaml").write_text("format_version: 2\nextends: auto\nepochs: 2\n")
    flags = ["train", "--data", data, "--out", run, "--recipe", tmp_path / "mine.yaml"]
    with monkeypatch.context() as patch:
        patch.setattr("visionmlp.training.run.write_result", Mock(side_effect=KeyboardInterrupt))
        assert f"Chose the recipe robust, since {DINO} cannot be downloaded: " in cli(*flags).err
    assert load_recipe(run / "recipe.yaml").resize == load_recipe("robust").resize
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", Mock())
    assert Machine.of("cpu").lacks(DINO) is False
    assert cli(*flags, "--resume").status == 0
    assert cli("train", "--out", run, "--recipe", "auto", "--resume").status == 0


def test_a_named_finetune_stops_without_the_hub(data, tmp_path):
    with pytest.raises(visionmlp.UserError, match="local model folder as init='DIR'"):
        visionmlp.train(data, tmp_path / "run", recipe="finetune")


def test_a_study_chooses_only_where_its_plan_says_so_and_keeps_its_choice(tmp_path, monkeypatch):
    write_npz(tmp_path / "data.npz", train=8, val=4, test=4, side=48)
    plan = tmp_path / "plan.yaml"
    plan.write_text(
        "format_version: 2\ndata: data.npz\nsettings: {epochs: 1}\narms: {plain: {}, chosen: {recipe: auto}}"
    )
    assert not visionmlp.study(plan, out=tmp_path / "study").failures
    runs = json.loads((tmp_path / "study/study.json").read_text())["runs"]
    assert [run["settings"]["model"] for run in runs.values()] == ["caterpillar_nano_v2", MLP]
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", Mock())
    assert not visionmlp.study(plan, out=tmp_path / "study").failures
    assert json.loads((tmp_path / "study/study.json").read_text())["runs"] == runs
