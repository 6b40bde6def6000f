from huggingface_hub import ModelCard

import visionmlp
from tests.inference.helpers import CLASSES, make_model, make_sheet
from tests.training.helpers import TINY_MEDMLP
from visionmlp.artifacts.model_card import ModelCard as Card
from visionmlp.artifacts.model_folder import write_model_folder
from visionmlp.images import Preprocessing


def test_a_trained_model_has_a_card_for_the_hub_that_names_no_file_or_patient(tmp_path):
    sheet = make_sheet(tmp_path / "ward7", CLASSES * 20, patient=[f"Smith{row}" for row in range(40)])
    words = {"title": "Optic <u>discs", "instructions": "Crop to the disc."}
    first = visionmlp.train(sheet, tmp_path / "first", epochs=1, **words, **TINY_MEDMLP)
    second = visionmlp.train(sheet, tmp_path / "second", epochs=1, init=first, device="cpu")
    joined = visionmlp.ensemble([first, second], tmp_path / "both")
    calibrated = visionmlp.calibrate(joined, sheet, tmp_path / "local", split="all", sensitivity=0.8)
    folders = [config.parent for config in tmp_path.rglob("config.json")]
    assert len(folders) == 8
    for folder in folders:
        card = ModelCard.load(folder / "README.md")
        assert card.data.pipeline_tag == "image-classification"
        assert "not a medical device" in card.text
        for private in ("Smith", "ward7", ".png", ".csv", "first", tmp_path.name):
            assert private not in card.content
    assert visionmlp.load(calibrated).card.model_dump(include=set(words)) == words
    assert visionmlp.load(second).card.title is None
    assert r"# Optic \<u\>discs" in (tmp_path / "local/model/README.md").read_text()
    assert "trained from scratch on 28 images" in (first.run / "model/README.md").read_text()
    assert f"Prediction: {calibrated.rule}" in (tmp_path / "local/model/README.md").read_text()


def test_the_names_of_classes_stay_text(tmp_path):
    text = (make_model(tmp_path / "net", ("<img src=x>", "![a](b)\n# Title")) / "README.md").read_text()
    assert r"\<img src=x\>, \!\[a\](b) \# Title" in text


def test_a_folder_without_classes_is_described_as_a_start_for_training(tmp_path):
    steps = Preprocessing((16, 16), 3, (0.5,) * 3, (0.25,) * 3)
    backbone = visionmlp.create_model("medmlp_nano", img_size=16, num_classes=0, depths=1)
    write_model_folder(tmp_path / "net", backbone, Card(architecture="medmlp_nano", classes=(), preprocessing=steps))
    card = ModelCard.load(tmp_path / "net" / "README.md")
    assert card.data.pipeline_tag == "image-feature-extraction"
    assert "--init FOLDER" in card.text and "16×16 px" in card.text
    assert "visionmlp predict" not in card.text and "calibrat" not in card.text
