import pytest

from visionmlp import UserError
from visionmlp.artifacts.recipe_file import _PACKAGED, load_recipe, override, packaged_recipes, write_recipe
from visionmlp.models import check_model_name


@pytest.mark.parametrize("name", packaged_recipes())
def test_a_packaged_recipe_gives_its_source_and_survives_saving(tmp_path, name):
    text = (_PACKAGED / f"{name}.yaml").read_text()
    assert "# Source: " in text
    assert "# Run by us: " in text
    recipe = override(load_recipe(name), {"time": "1h30m0.5s", "positive_class": "no", "model_args": {"depths": "1,2"}})
    write_recipe(tmp_path / "saved.yaml", recipe)
    assert load_recipe(tmp_path / "saved.yaml") == recipe
    assert (recipe.time, recipe.epochs) == (5400.5, None)


def test_table_13():
    small, imagenet = load_recipe("caterpillar"), load_recipe("caterpillar-imagenet")
    assert (small.ema_decay, imagenet.ema_decay) == (0, 0.99996)
    rates = [imagenet.drop_path_of(f"caterpillar_{size}") for size in ("mi", "tx", "t", "s", "b")]
    assert rates == [0, 0, 0.05, 0.2, 0.3]


SETTINGS = "epochs batch_size optimizer lr min_lr weight_decay warmup_epochs warmup_lr mixup cutmix drop_path repeats"
TABLE_14 = {
    "resnet-a2": (300, 2048, "lamb", 5e-3, 1e-6, 0.02, 5, 1e-4, 0.1, 1, 0.05, 3),
    "convmixer": (300, 640, "adamw", 1e-2, 1e-6, 2e-5, 0, 0, 0.5, 0.5, 0, 1),
    "deit": (300, 1024, "adamw", 1e-3, 1e-5, 0.05, 5, 1e-6, 0.8, 1, 0.1, 3),
    "swin": (300, 1024, "adamw", 1e-3, 5e-6, 0.05, 20, 5e-7, 0.8, 1, 0.2, 1),
    "cct": (300, 1024, "adamw", 5e-4, 1e-5, 0.05, 10, 1e-6, 0.8, 1, 0, 1),
    "nest": (300, 512, "adamw", 5e-4, 0, 0.05, 20, 1e-6, 0.8, 1, 0.2, 1),
    "resmlp": (400, 1024, "lamb", 5e-3, 1e-5, 0.2, 5, 1e-6, 0.8, 1, 0.1, 3),
    "cyclemlp": (300, 1024, "adamw", 1e-3, 1e-5, 0.05, 5, 1e-6, 0.8, 1, 0.1, 3),
    "hiremlp-tiny": (300, 2048, "adamw", 1e-3, 1e-5, 0.05, 20, 1e-6, 0.8, 1, 0, 3),
    "hiremlp": (300, 1024, "adamw", 1e-3, 1e-5, 0.05, 20, 1e-6, 0.8, 1, 0, 3),
    "wavemlp": (300, 1024, "adamw", 1e-3, 1e-5, 0.05, 5, 1e-6, 0.8, 1, 0.1, 3),
    "vip": (300, 2048, "adamw", 2e-3, 1e-5, 0.05, 20, 1e-6, 0.8, 1, 0.1, 1),
    "dynamixer": (300, 2048, "adamw", 2e-3, 1e-5, 0.05, 20, 1e-6, 0.8, 1, 0.1, 1),
    "smlpnet": (300, 1024, "adamw", 1e-3, 1e-5, 0.05, 20, 1e-6, 0.8, 1, 0, 3),
    "stripmlp": (300, 1024, "adamw", 1e-3, 5e-6, 0.05, 30, 5e-7, 0.8, 1, 0.2, 1),
}


@pytest.mark.parametrize("name", TABLE_14)
def test_table_14(name):
    recipe = load_recipe(name)
    check_model_name(recipe.model)
    assert tuple(getattr(recipe, setting) for setting in SETTINGS.split()) == TABLE_14[name]
    assert (recipe.erasing, recipe.label_smoothing) == ((0, 0) if name == "resnet-a2" else (0.25, 0.1))
    assert recipe.ema_decay == 0


def test_medmlps_recipes_differ_in_cutmix_and_rand_augment_alone():
    differing = set(load_recipe("medmlp").model_dump_json().split(",")) ^ set(
        load_recipe("medmlp-augmented").model_dump_json().split(",")
    )
    assert {pair.split('"')[1] for pair in differing} == {"cutmix", "rand_augment"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_values_are_read_as_they_were_meant(tmp_path, encoding):
    path = tmp_path / "mine.yaml"
    path.write_text("# café\r\nlr: 1e-3\r\nimg_size: 32x48\r\npositive_class: 007\r\nbalance: yes\r\n", encoding)
    recipe = load_recipe(path)
    assert (recipe.lr, recipe.img_size, recipe.positive_class, recipe.balance) == (0.001, (32, 48), "007", True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("epoch: 3", "Did you mean epochs"),
        ("lr: 0,01", "lr cannot be '0,01'"),
        ("lr: 1\nlr: 2", "line 2.*given twice"),
        ("lr: [1", "not valid YAML"),
        ("", "name: value"),
        ("extends: mine.yaml", "extends itself"),
        ("format_version: 2", "Upgrade"),
    ],
)
def test_a_bad_recipe_names_the_file_and_the_cause(tmp_path, text, words):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"mine\.yaml.*{words}"):
        load_recipe(tmp_path / "mine.yaml")
