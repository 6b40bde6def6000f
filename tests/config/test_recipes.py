import re
import shlex
from pathlib import Path

import pytest
import timm

from visionmlp import UserError, list_models
from visionmlp.artifacts.recipe_file import load_recipe, override, packaged_recipes, write_recipe
from visionmlp.artifacts.study_file import load_plan, packaged_plans
from visionmlp.core.files import read_json
from visionmlp.models.baselines import dinov2


@pytest.mark.parametrize("name", packaged_recipes())
def test_a_packaged_recipe_survives_saving(tmp_path, name):
    recipe = override(load_recipe(name), {"time": "1h30m0.5s", "positive_class": "no", "model_args": {"depths": "1,2"}})
    write_recipe(tmp_path / "saved.yaml", recipe)
    assert load_recipe(tmp_path / "saved.yaml") == recipe
    assert (recipe.time, recipe.epochs) == (5400.5, None)


def test_every_model_that_a_packaged_recipe_names_exists():
    named = set()
    for recipe in map(load_recipe, packaged_recipes()):
        named.update([recipe.model] if recipe.model else [])
        named.update(recipe.drop_path if isinstance(recipe.drop_path, dict) else [])
    assert (
        named - {*list_models(), *timm.list_models(include_tags=True), *timm.list_models(), *dinov2.TIMM_NAMES} == set()
    )


@pytest.fixture
def columns(shared):
    """Tables 13 and 14 of the Caterpillar paper, as {the heading's first word: {row: cell}}."""
    found = {}
    paper = (shared / "papers/caterpillar.txt").read_text("utf-8")
    for block in re.findall(r"^Configs\t.*?^EMA\t.*?$", paper, re.MULTILINE | re.DOTALL):
        rows, *table = zip(*(line.split("\t") for line in block.splitlines()), strict=True)
        for heading, *cells in table:
            found[heading.split()[0]] = dict(zip(rows[1:], cells, strict=True))
    return found


NUMBERS = {
    "Training epochs": "epochs",
    "Batch size": "batch_size",
    "LR": "lr",
    "Min LR": "min_lr",
    "Weight_decay": "weight_decay",
    "Warmup epochs": "warmup_epochs",
    "Warmup LR": "warmup_lr",
    "Mixup": "mixup",
    "Cutmix": "cutmix",
    "Stoch. Depth": "drop_path",
    "Erasing prob.": "erasing",
    "Label smoothing": "label_smoothing",
    "EMA": "ema_decay",
}


def printed_settings(column, position):
    """A cell with several values has one for each model of the heading, and `position` chooses among them."""
    settings = {}
    for row, setting in NUMBERS.items():
        values = column[row].replace("–", "0").split(", ")
        settings[setting] = float(values[position if len(values) > 1 else 0])
    magnitude, deviation = column["Rand Augment"].split("/")
    settings["rand_augment"] = f"rand-m{magnitude}-mstd{deviation}-inc1"
    settings["optimizer"] = column["Optimizer"].lower()
    # The paper gives no shape for ConvMixer's one cycle, and the number of repeats is from the authors' commands.
    settings["schedule"] = column["LR decay"].replace("onecycle", "cosine")
    settings["repeats"] = {"✓": 3, "✗": 1}[column["Repeated Aug"]]
    return settings


def settings_of(recipe, model, names):
    return {name: recipe.drop_path_of(model) if name == "drop_path" else getattr(recipe, name) for name in names}


@pytest.mark.parametrize(("position", "size"), list(enumerate(["mi", "tx", "t", "s", "b"])))
def test_caterpillars_recipes_are_table_13(position, size, columns):
    printed, model = printed_settings(columns["Caterpillar"], position), f"caterpillar_{size}"
    assert settings_of(load_recipe("caterpillar-imagenet"), model, printed) == printed
    # On small images, the paper uses no EMA.
    assert settings_of(load_recipe("caterpillar"), model, printed) == printed | {"ema_decay": 0}


@pytest.mark.parametrize(
    ("name", "heading", "position"),
    [
        ("resnet-a2", "ResNet", 0),
        ("convmixer", "ConvMixer", 0),
        ("deit", "DeiT", 0),
        ("swin", "Swin", 0),
        ("cct", "CCT", 0),
        ("nest", "NesT", 0),
        ("resmlp", "ResMLP", 0),
        ("cyclemlp", "CycleMLP", 0),
        ("hiremlp-tiny", "HireMLP", 0),
        ("hiremlp", "HireMLP", 1),
        ("wavemlp", "Wave-MLP", 0),
        ("vip", "ViP", 0),
        ("dynamixer", "DynaMixer", 0),
        ("smlpnet", "sMLPNet", 0),
        ("stripmlp", "Strip-MLP", 0),
    ],
)
def test_a_rivals_recipe_is_its_column_of_table_14_without_ema(name, heading, position, columns):
    recipe, printed = load_recipe(name), printed_settings(columns[heading], position)
    assert recipe.model.startswith(heading.lower().replace("-", ""))
    assert settings_of(recipe, recipe.model, printed) == printed | {"ema_decay": 0}


def test_medmlps_recipe_is_section_c1_of_its_supplement(shared):
    paper = (shared / "papers/medmlp-supplement.txt").read_text("utf-8")
    optimizer, exponent, decay, epochs = re.search(
        r"we use (\w+) \[6\] optimizer with initial learning rate \$1e\^\{(-\d)\}\$ and weight decay of ([\d.]+)\. "
        r"We train the model for (\d+) epochs without cutmix and auto-augmentation",
        paper,
    ).groups()
    recipe = load_recipe("medmlp")
    assert (recipe.optimizer, recipe.lr) == (optimizer.lower(), float(f"1e{exponent}"))
    assert (recipe.weight_decay, recipe.epochs) == (float(decay), int(epochs))
    assert (recipe.cutmix, recipe.rand_augment) == (0, None)


def test_medmlps_recipes_differ_in_cutmix_and_rand_augment_alone():
    plain, augmented = (load_recipe(name).model_dump() for name in ("medmlp", "medmlp-augmented"))
    assert {name for name in plain if plain[name] != augmented[name]} == {"cutmix", "rand_augment"}


def test_a_recipe_overrides_what_it_extends_and_keeps_the_rest(tmp_path):
    (tmp_path / "base.yaml").write_text("lr: 0.5\nflip: 0.25\ndrop_path: {caterpillar_t: 0.1}")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\nlr: 0.125")
    recipe = load_recipe(tmp_path / "mine.yaml")
    assert (recipe.lr, recipe.flip) == (0.125, 0.25)
    assert (recipe.drop_path_of("caterpillar_t"), recipe.drop_path_of("caterpillar_s")) == (0.1, 0)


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
        ("format_version: 3", "Upgrade"),
    ],
)
def test_a_bad_recipe_names_the_file_and_the_cause(tmp_path, text, words):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"mine\.yaml.*{words}"):
        load_recipe(tmp_path / "mine.yaml")


def test_every_command_and_plan_behind_a_figure_names_its_recipe_and_model():
    benchmarks = Path(__file__).parents[2] / "benchmarks"
    commands = []
    for path in benchmarks.glob("results/*.json"):
        commands += [shlex.split(command) for command in read_json(path)["commands"]]
    trainings = [words for words in commands if words[:2] == ["visionmlp", "train"]]
    assert trainings
    for words in trainings:
        assert "--recipe" in words, words
        recipe = words[words.index("--recipe") + 1]
        assert recipe == "auto" or {"--model", "--init"} & set(words) or load_recipe(recipe).model, words

    plans = [str(path) for path in benchmarks.glob("*.yaml") if "\narms:" in path.read_text("utf-8")]
    for plan in map(load_plan, [*plans, *packaged_plans()]):
        for name, arm in plan.arms.items():
            settings = plan.settings | arm.settings
            if not arm.ensemble_of and settings["recipe"] != "auto":  # Its choice is what that arm measures.
                assert settings["recipe"] in packaged_recipes() or Path(settings["recipe"]).is_file(), (
                    plan.title,
                    name,
                )
                assert arm.init_from or settings.get("model") or load_recipe(settings["recipe"]).model
