import pytest

from visionmlp import UserError
from visionmlp.config.recipe_files import _PACKAGED, load_recipe, override, packaged_recipes, write_recipe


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
