"""Model folders in transformers, and on the Hugging Face Hub."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
from PIL import Image
from torch.testing import assert_close

import visionmlp
from tests.artifacts.helpers import TINY, ramps
from tests.inference.helpers import CLASSES, make_model, make_sheet, noise
from tests.layers.helpers import randomised
from tests.studies.helpers import planned, write_plan
from visionmlp.artifacts.card_file import replace_card
from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.model_folder import write_model_folder
from visionmlp.images import Preprocessing
from visionmlp.tasks import Calibration

STORED = Path(__file__).parents[1] / "stored"
NAMES = ("naïve", "b", "007")
ARGUMENTS = TINY | {"resnet18": {"channels": [16] * 4, "layers": [1] * 4}, "resmlp_12_224": {"num_blocks": 1}}


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["caterpillar_nano", "medmlp_nano", "resnet18", "resmlp_12_224"])
def test_a_folder_gives_our_probabilities_in_transformers(transformers, name, channels, tmp_path):
    model = visionmlp.create_model(name, img_size=(16, 24), in_chans=channels, num_classes=3, **ARGUMENTS[name])
    preprocessing = Preprocessing((16, 24), channels, (0.4,) * channels, (0.3,) * channels)
    card = ModelCard(architecture=name, classes=NAMES, preprocessing=preprocessing)
    write_model_folder(tmp_path, randomised(model).float().eval(), card)
    images = torch.randn(2, channels, 16, 24, generator=torch.Generator().manual_seed(0))

    opened = transformers.AutoModelForImageClassification.from_pretrained(tmp_path)
    assert_close(opened(images).logits, model(images))
    assert_close(timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()(images), model(images))

    image = Image.fromarray(noise(0, 40)).convert("L" if channels == 1 else "RGB")
    answers = transformers.pipeline("image-classification", model=str(tmp_path), device="cpu")(image)
    classifier = visionmlp.load(tmp_path)
    assert classifier.card.architecture == name
    expected = classifier.predict(image)[0].probabilities
    assert {answer["label"]: answer["score"] for answer in answers} == pytest.approx(expected, abs=1e-4)


def test_a_folder_of_version_1_opens_in_transformers_as_the_docs_say(transformers):
    folder = STORED / "model-folder-v1/caterpillar"
    arguments = json.loads((folder / "config.json").read_bytes())["model_args"]
    del arguments["num_classes"]
    opened = transformers.AutoModelForImageClassification.from_pretrained(folder, model_args=arguments)
    assert_close(opened(ramps()).logits, visionmlp.load(folder).model(ramps()))


def test_a_folder_of_version_2_still_gives_its_logits():
    classifier = visionmlp.load(STORED / "model-folder-v2/caterpillar")
    expected = json.loads((STORED / "model-folder-v1/logits.json").read_text())["caterpillar"]
    assert_close(classifier.model(ramps()), torch.tensor(expected))
    assert (classifier.card.test_flips, classifier.calibration.temperature) == (True, 2)


@pytest.fixture
def on_hub(tmp_path, monkeypatch):
    """The folder of hf-hub:clinic/eyes, in a cache of the Hub's client, which is kept from the network."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    repository, commit = tmp_path / "cache/models--clinic--eyes", "a" * 40
    (repository / "refs").mkdir(parents=True)
    for revision in ("main", "v1"):
        (repository / "refs" / revision).write_text(commit)
    return shutil.copytree(make_model(tmp_path / "local"), repository / "snapshots" / commit)


def test_every_model_argument_takes_a_hub_name(on_hub, tmp_path, cli):
    name, sheet = "hf-hub:clinic/eyes", make_sheet(tmp_path / "clinic", CLASSES * 10)
    image = sheet.parent / "0.png"
    for revision in ("", "@v1"):
        assert visionmlp.load(name + revision).predict(image) == visionmlp.load(on_hub).predict(image)
    assert cli("predict", name, image).out == cli("predict", on_hub, image).out
    assert cli("evaluate", name, "--data", sheet, "--out", tmp_path / "scores").out.startswith("eyes on clinic")
    assert cli("explain", on_hub, name, image, "--out", tmp_path / "maps").status == 0
    assert cli("export", name, "--out", tmp_path / "eyes.onnx").status == 0
    assert cli("train", "--data", sheet, "--init", name, "--epochs", 1, "--out", tmp_path / "run").status == 0
    plan = write_plan(tmp_path / "plan.yaml", {"one": {"init": name}}, data=str(sheet))
    assert planned(plan)[2][0].recipe.init == name


def test_an_ensemble_opens_from_the_hub(on_hub, tmp_path):
    joined = visionmlp.ensemble(["hf-hub:clinic/eyes", make_model(tmp_path / "other", seed=1)], tmp_path / "joined")
    shutil.rmtree(on_hub)
    shutil.copytree(joined.path / "model", on_hub)
    image = make_sheet(tmp_path / "clinic", CLASSES).parent / "0.png"
    assert visionmlp.load("hf-hub:clinic/eyes").predict(image) == visionmlp.load(joined).predict(image)


@pytest.mark.parametrize("name", ["hf-hub:clinic/absent", "hf-hub:", "hf-hub:clinic/eyes@v9", "hf-hub:a/b/c"])
def test_a_hub_name_that_cannot_be_fetched_is_explained(on_hub, name):
    with pytest.raises(visionmlp.UserError, match=r"Cannot fetch hf-hub:.*OWNER/NAME"):
        visionmlp.load(name)


def calibrated_folder(path, name="medmlp_nano", classes=NAMES, steps=None, **details):
    model = visionmlp.create_model(name, img_size=(16, 24), num_classes=len(classes), **ARGUMENTS.get(name, {}))
    preprocessing = Preprocessing((16, 24), 3, (0.7, 0.2, 0.4), (0.1, 0.3, 0.5), **(steps or {}))
    card = ModelCard(architecture=name, classes=classes, preprocessing=preprocessing, **details)
    write_model_folder(path, randomised(model).float().eval(), card)
    return card


@pytest.mark.parametrize(
    ("name", "classes", "calibration"),
    [
        ("medmlp_nano", NAMES, Calibration(2.5, intercepts=(1, 0, -1))),
        ("resnet18", NAMES, Calibration(0.5, intercepts=(1, 0, -1), task="multilabel", thresholds=(0.2, 0.5, 0.7))),
        ("caterpillar_nano", ("age",), Calibration(0.1, intercepts=(55,), task="regression")),
    ],
)
def test_the_pipeline_gives_the_calibrated_answers_of_each_task(transformers, name, classes, calibration, tmp_path):
    card = calibrated_folder(tmp_path, name, classes, calibration=Calibration(task=calibration.task))
    replace_card(tmp_path, card.model_copy(update={"calibration": calibration}))  # as `calibrate` does
    image, classifier = Image.fromarray(noise(0, 40)), visionmlp.load(tmp_path)
    (ours,) = classifier.predict(image)
    answers = transformers.pipeline("image-classification", model=str(tmp_path), device="cpu")(image)
    expected = ours.probabilities or {"age": ours.prediction}
    assert {answer["label"]: answer["score"] for answer in answers} == pytest.approx(expected, rel=1e-3, abs=1e-4)

    images = torch.ones(1, 3, 16, 24)
    assert_close(timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()(images), classifier.model(images))


@pytest.mark.parametrize(
    "details",
    [
        {"calibration": Calibration(positive_class="b", threshold=0.2)},
        {"test_flips": True},
        {"steps": {"standardize": "histogram"}},
        {"steps": {"resize": "trim"}},
        {"name": "test_efficientnet", "calibration": Calibration(2.0)},
    ],
)
def test_the_pipeline_refuses_a_model_whose_answers_it_cannot_give(transformers, details, tmp_path):
    calibrated_folder(tmp_path, **details)
    with pytest.raises(ValueError, match="Unrecognized image processor"):
        transformers.pipeline("image-classification", model=str(tmp_path), device="cpu")
    assert transformers.AutoModelForImageClassification.from_pretrained(tmp_path).num_labels == len(NAMES)


@pytest.mark.parametrize("size", [None, 32])
@pytest.mark.parametrize("name", ["caterpillar_nano", "medmlp_nano", "resnet18", "test_efficientnet"])
def test_a_loaded_model_tells_timm_its_own_input_and_classes(name, size, tmp_path):
    calibrated_folder(tmp_path / "ours", name)
    classifier, pixels = visionmlp.load(tmp_path / "ours", img_size=size), noise(0, 40)
    steps = classifier.preprocessing
    expected = torch.from_numpy(steps.normalize(steps.pixels(pixels)[None]))
    timm.models.save_for_hf(classifier.model, tmp_path / "timms", safe_serialization=True)
    again = timm.create_model(f"local-dir:{tmp_path / 'timms'}", pretrained=True).eval()
    for model in (classifier.model, again):
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        assert_close(transform(Image.fromarray(pixels))[None], expected)
        assert tuple(model.pretrained_cfg["label_names"]) == NAMES
    assert_close(again(expected), classifier.model(expected))


@pytest.mark.parametrize(
    "steps", [{"standardize": "histogram"}, {"standardize": "image"}, {"resize": "trim"}, {"scale": (0, 4096)}]
)
def test_timm_refuses_to_prepare_images_otherwise_than_the_model_needs(steps, tmp_path):
    calibrated_folder(tmp_path, steps=steps)
    for model in (visionmlp.load(tmp_path).model, timm.create_model(f"local-dir:{tmp_path}", pretrained=True)):
        with pytest.raises(KeyError, match=r"Use visionmlp\.load"):
            timm.data.create_transform(**timm.data.resolve_model_data_config(model))
