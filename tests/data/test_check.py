import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import clinic, folders, noise, save
from visionmlp.api.check import DEFAULT_SIZE_RANGE
from visionmlp.config.recipe import DEFAULT_MODEL


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_check_counts_by_class_part_and_site(cli, tmp_path):
    outcome = cli("check", "--data", clinic(tmp_path / "a.csv"), "--holdout-site", "C")
    lines = [line.split() for line in outcome.out.splitlines()]
    assert outcome.status == 0
    assert "60 images, 2 classes, 30 patients" in outcome.out
    for row in ("ill 18 2 10 30", "C 0 0 20 20", "class A B C all", "well 10 10 10 30", "No problems found."):
        assert row.split() in lines


def test_check_lists_every_fault_and_fails_where_train_would(cli, tmp_path):
    path = clinic(tmp_path / "a.csv")
    for name in ("0.png", "2.png"):
        save(tmp_path / name, noise("copy"))
    (tmp_path / "5.png").write_text("not an image")
    (tmp_path / "6.png").unlink()
    outcome = cli("check", "--data", path)
    assert outcome.status == 2
    assert all(
        words in outcome.out for words in ("0.png (ill) = 2.png (well)", "5.png: it is damaged", "row 8: no file")
    )
    assert "would refuse" in outcome.err
    assert cli("check", "--data", path, "--skip-unreadable").status == 0


def test_a_source_with_no_readable_image_is_an_error(cli, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/0.png").touch()
    outcome = cli("check", "--data", tmp_path, "--skip-unreadable")
    assert (outcome.status, "no readable image" in outcome.err) == (2, True)


def test_the_contact_sheet_shows_what_the_model_sees_and_overwrites_nothing(cli, tmp_path):
    root = folders(tmp_path / "set", {"b": 3})
    save(root / "a/wide.png", np.full((10, 40, 3), (255, 0, 0), np.uint8))
    assert cli("check", "--data", root, "--img-size", 16, "--resize", "pad").status == 0
    with Image.open("contact-sheet.png") as page:
        assert (page.getpixel((60, 30)), page.getpixel((60, 86))) == ((0, 0, 0), (255, 0, 0))
    assert "contact-sheet-2.png" in cli("check", "--data", root).out
    assert cli("check", "--data", root, "--contact-sheet", "contact-sheet.png").status == 2


def test_check_assumes_the_default_model():
    from visionmlp.models import size_range

    assert size_range(DEFAULT_MODEL) == DEFAULT_SIZE_RANGE
