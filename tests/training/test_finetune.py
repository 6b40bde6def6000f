"""`--recipe finetune`: which weights learn when, and that augmentation leaves the label alone."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import visionmlp
from tests.training.helpers import TINY, state_of, write_npz
from visionmlp.artifacts.recipe_file import load_recipe

VIT = {"model": "vit_tiny_patch16_224", "model_args": {"depth": 2, "embed_dim": 12}, "img_size": 32}
SHORT = {"recipe": "finetune", "device": "cpu", "guarded": (), "img_size": 32}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finetune")
    data = write_npz(folder / "data.npz", channels=3, classes=3, seed=1)
    return visionmlp.train(data, folder / "run", recipe="fast", epochs=1, optimizer="sgd", lr=1e-3, **VIT).run


def weights_of(run):
    return load_file(run / "model/model.safetensors")


def test_the_head_learns_first_and_lower_blocks_more_slowly(backbone, data, tmp_path):
    run, by_epoch = tmp_path / "run", []
    visionmlp.train(
        data,
        run,
        init=backbone,
        epochs=2,
        layer_decay=0.1,
        frozen_fraction=0.5,
        callback=lambda _: by_epoch.append(weights_of(run)),
        **SHORT,
    )
    first, (frozen, last) = weights_of(backbone), by_epoch
    assert {name for name in first if not first[name].equal(frozen[name])} == {"head.weight", "head.bias"}
    # It has started at zero, and Adam moves a weight by about its rate.
    assert 0 < frozen["head.weight"].abs().max() < 3e-3
    lower, upper = (
        (last[name] - first[name]).abs().max() for name in ("blocks.0.mlp.fc1.bias", "blocks.1.mlp.fc1.bias")
    )
    assert lower / upper == pytest.approx(0.1, rel=0.2)


def test_blocks_with_too_low_a_rate_never_learn(backbone, data, tmp_path):
    run = visionmlp.train(data, tmp_path / "run", init=backbone, epochs=2, layer_decay=0.5, freeze_below=0.6, **SHORT)
    first, last = weights_of(backbone), weights_of(run.run)
    changed = [name for name in first if not first[name].equal(last[name])]
    assert changed == [name for name in first if name.startswith(("blocks.1.", "norm.", "head."))]


@pytest.mark.parametrize(("side", "is_warned"), [(32, False), (44, True)])
def test_a_size_that_the_patches_do_not_fill_is_pointed_out(side, is_warned, data, tmp_path, capsys):
    visionmlp.train(data, tmp_path / "run", recipe="fast", epochs=1, **VIT | {"img_size": side})
    assert ("misses the last 12 rows and 12 columns" in capsys.readouterr().err) == is_warned


def test_a_frozen_batch_norm_keeps_its_statistics(tmp_path):
    data, name = write_npz(tmp_path / "data.npz", channels=3), "caterpillar_lite.distilled"
    run = visionmlp.train(data, tmp_path / "run", model=name, epochs=2, freeze_below=0.8, **SHORT)
    first, last = visionmlp.create_model(name, pretrained=True).state_dict(), weights_of(run.run)
    means = [key for key in first if key.endswith("running_mean")]
    assert [first[key].equal(last[key]) for key in (means[0], means[-1])] == [True, False]


@pytest.mark.parametrize("grad_checkpointing", [False, True])
def test_bf16_on_a_cpu_trains_with_plain_attention_and_leaves_the_module_as_it_was(grad_checkpointing, tmp_path):
    model = visionmlp.create_model(VIT["model"], img_size=32, num_classes=2, **VIT["model_args"])
    attention, fused_in_training = model.blocks[0].attn, set()
    attention.register_full_backward_hook(lambda layer, *_: fused_in_training.add(layer.fused_attn))
    settings = {"precision": "bf16", "grad_checkpointing": grad_checkpointing, "device": "cpu", "optimizer": "sgd"}
    visionmlp.train(write_npz(tmp_path / "data.npz", channels=3), tmp_path / "run", model=model, epochs=1, **settings)
    assert (fused_in_training, attention.fused_attn) == ({False}, True)


def test_it_validates_five_times_and_resumes_from_the_frozen_phase(backbone, data, tmp_path):
    settings = {"init": backbone, "steps": 30, "frozen_fraction": 0.5, "freeze_below": 0.7, **SHORT}
    whole = visionmlp.train(data, tmp_path / "whole", **settings)
    assert [row["epoch"] for row in state_of(whole.run)["record"]["history"]] == [2, 4, 6, 8, 10]
    with pytest.raises(ZeroDivisionError):
        visionmlp.train(data, tmp_path / "run", callback=lambda _: 1 / 0, **settings)
    resumed = visionmlp.train(out=tmp_path / "run", resume=True)
    torch.testing.assert_close(weights_of(resumed.run), weights_of(whole.run), rtol=0, atol=0)


def test_its_folds_take_any_bands_and_are_explained(backbone, tmp_path):
    data = write_npz(tmp_path / "bands.npz", channels=5)
    run = visionmlp.train(data, tmp_path / "run", init=backbone, epochs=1, folds=2, **SHORT)
    picture = np.load(data)["test_images"][0]
    (explained,) = visionmlp.explain(run, [picture], tmp_path / "maps")
    assert explained.prediction == visionmlp.predict(run, [picture])[0].prediction
    members = visionmlp.load(run).model.members
    assert [member.head.in_features for member in members] == [24, 24]
    assert members[0](torch.zeros(1, 5, 32, 32)).shape == (1, 2)


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_other_tasks_are_guarded(backbone, task, tmp_path):
    images, side = squares("side")
    rows = np.arange(len(side))
    labels = side + rows / 1000 if task == "regression" else np.stack([side, rows % 3 == 0], axis=1)
    run = visionmlp.train((images, labels), tmp_path / "run", init=backbone, task=task, epochs=1, device="cpu")
    assert (load_recipe(run.run / "recipe.yaml").flip, run.intervals.keys()) == (0, run.baseline.keys())


def squares(kind):
    """Two classes of a bright square on noise."""
    random = np.random.default_rng(0)
    images, labels = random.integers(60, 100, (120, 24, 24, 3), np.uint8), np.arange(120) % 2
    for image, label in zip(images, labels, strict=True):
        top, left = {"side": (8, 2 + 12 * label), "height": (2 + 12 * label, 8), "hue": (8, 8)}[kind]
        image[top : top + 8, left : left + 8] = (200, 150 + 8 * label * (kind == "hue"), 120)
    return images, labels


@pytest.mark.parametrize(
    ("kind", "given", "turned_off"),
    [
        ("side", {}, {"flip", "test_flips"}),
        ("hue", {"noise": 0.01, "detail": 0.1}, {"colour", "lighting"}),
        ("height", {}, set()),
        ("side", {"flip": 0.5}, set()),
        ("height", {"flip": 0}, {"flip", "test_flips"}),
    ],
)
def test_only_a_change_that_erases_the_label_is_turned_off(kind, given, turned_off, tmp_path, capsys):
    settings = {"recipe": "finetune", "pretrained": False, "img_size": 24, "epochs": 1, "batch_size": 64, **TINY}
    run = visionmlp.train(squares(kind), tmp_path / "run", **settings, **given).run
    stored = load_recipe(run / "recipe.yaml")
    changes = set(load_recipe("finetune").guarded) - {"freeze_below", "resize"}
    assert {name for name in changes if not getattr(stored, name)} == turned_off
    assert not stored.guarded
    assert visionmlp.load(run).card.test_flips == stored.test_flips
    assert ("The label seems to depend on" in capsys.readouterr().err) == bool(
        turned_off - given.keys() - {"test_flips"}
    )


@pytest.mark.parametrize(
    ("kind", "is_guarded", "rates"), [("hue", True, (0, 0.9)), ("height", True, (0.7, 0.8)), ("hue", False, (0.7, 0.8))]
)
def test_the_lower_blocks_learn_where_the_label_is_colour(backbone, kind, is_guarded, rates, tmp_path):
    guarded = ["colour", "freeze_below"] if is_guarded else ["colour"]
    settings = SHORT | {"init": backbone, "epochs": 1, "batch_size": 32, "freeze_below": 0.7, "guarded": guarded}
    run = visionmlp.train(squares(kind), tmp_path / "run", **settings).run
    stored, name = load_recipe(run / "recipe.yaml"), "patch_embed.proj.weight"
    assert (stored.freeze_below, stored.layer_decay) == rates
    assert weights_of(run)[name].equal(weights_of(backbone)[name]) == bool(stored.freeze_below)


def discs(kind):
    """On black, where trimming leaves the disc alone. The classes differ in size, and perhaps in hue too."""
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    images = np.full((len(labels), 48, 48, 3), 60 * (kind == "size on grey"), np.uint8)
    for image, label in zip(images, labels, strict=True):
        radius, centre = random.uniform(9, 11) + 6 * label, random.uniform(20, 28, (2, 1, 1))
        inside = np.hypot(*(np.indices((48, 48)) - centre)) < radius
        image[inside] = random.integers(120, 200, 3) + np.array([50, -90, 0]) * label * (kind == "size and hue")
    return images, labels


@pytest.mark.parametrize(
    ("kind", "given", "resize"),
    [
        ("size", {}, "squash"),
        ("size", {"img_size": 48}, "squash"),  # Enlarged after trimming, the small discs have softer edges.
        ("size and hue", {}, "trim"),
        ("size on grey", {}, "trim"),
        ("size", {"resize": "trim"}, "trim"),
    ],
)
def test_borders_stay_where_the_label_goes_with_them(kind, given, resize, tmp_path, capsys):
    settings = {"recipe": "finetune", "pretrained": False, "img_size": 12, "epochs": 1, "batch_size": 64, **TINY}
    run = visionmlp.train(discs(kind), tmp_path / "run", **settings | given).run
    assert visionmlp.load(run).preprocessing.resize == load_recipe(run / "recipe.yaml").resize == resize
    assert ("on a blank ground" in capsys.readouterr().err) == (resize == "squash")


def test_a_run_that_kept_its_borders_resumes_with_the_recipe_file_that_would_trim_them(tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("format_version: 2\nresize: trim\nguarded: resize\n")
    settings = {"recipe": recipe, "img_size": 12, "epochs": 2, "batch_size": 64, **TINY}
    whole = visionmlp.train(discs("size"), tmp_path / "whole", **settings).run

    def stop(metrics):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        visionmlp.train(discs("size"), tmp_path / "run", callback=stop, **settings)
    run = visionmlp.train(discs("size"), tmp_path / "run", resume=True, **settings).run
    assert visionmlp.load(run).preprocessing.resize == "squash"
    torch.testing.assert_close(weights_of(run), weights_of(whole), rtol=0, atol=0)
