import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import visionmlp
from tests.api.conftest import QUICK, weights_of
from tests.data.helpers import folders
from tests.inference.helpers import noise
from visionmlp import UserError

IMAGES = np.stack([noise(seed, 8) for seed in range(24)])
TENSORS = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)
LABELS = np.arange(24) % 2


@pytest.fixture(autouse=True)
def no_search_for_shortcuts(monkeypatch):
    """It takes most of a tiny check's time, and these tests compare only what was read."""
    monkeypatch.setattr("visionmlp.data.audit.shortcuts.LEAST_IN_A_CLASS", 1000)


def audited(data, **settings):
    return [(row["label"], row["picture"], row["split"]) for row in visionmlp.check(data, **settings).rows()]


def with_full_paths(sheet):
    frame = pd.read_csv(sheet)
    return frame.assign(image=[sheet.parent / name for name in frame.image])


def test_a_dataframe_trains_the_model_that_its_sheet_does(sheet, trained, tmp_path, monkeypatch):
    frame = with_full_paths(sheet)
    result = visionmlp.train(frame, tmp_path / "run", **QUICK)
    assert weights_of(result) == weights_of(trained)
    assert audited(frame) == audited(sheet)

    monkeypatch.chdir(tmp_path)
    for run, data in ((result, frame.sample(frac=1, random_state=0)), (result, sheet), (trained, frame)):
        (one,) = visionmlp.evaluate(run, data, resamples=0).scores.sets
        assert (one.kind, one.split, one.count) == ("internal", "the run's test part", 8)
        assert one.metrics["accuracy"].value == trained.test["accuracy"]


def test_a_dataframe_is_read_like_a_sheet_however_pandas_holds_it(sheet, monkeypatch):
    frame, expected = pd.read_csv(sheet), visionmlp.check(sheet).rows()
    forms = [
        frame.set_index("image"),
        frame.convert_dtypes(),
        frame.astype("category"),
        frame.set_axis(range(99, 59, -1)),
    ]
    for form in forms:
        assert visionmlp.check(form, images=sheet.parent).rows() == expected
    monkeypatch.chdir(sheet.parent)
    assert visionmlp.check(frame.rename(columns={"label": "y"}), label_column="y").rows() == expected


def test_numbers_that_pandas_made_floats_are_whole_and_a_missing_label_is_named(sheet):
    frame = with_full_paths(sheet).assign(label=[0.0, 1.0] * 20, patient=[np.nan, *range(39)])
    assert [(row["label"], row["patient"]) for row in visionmlp.check(frame).rows()[:2]] == [("0", ""), ("1", "0")]
    for missing in (np.nan, None, pd.NA):
        frame["label"] = pd.Series([missing, *"ab" * 19, "a"], dtype=object)
        assert visionmlp.check(frame).errors[0].cases[0].startswith("row 0: the label is blank")


def test_ordered_categories_give_the_order_of_the_classes(sheet):
    grades = ["none", "mild", "severe", "worst"]
    frame = with_full_paths(sheet).assign(label=pd.Categorical(grades * 10, grades, ordered=True))
    assert visionmlp.check(frame).classes == tuple(grades)


def test_a_missing_file_of_a_dataframe_is_not_replaced_by_another_of_its_name(sheet):
    frame = with_full_paths(sheet)
    frame.loc[3, "image"] = sheet.parent.parent / "elsewhere/3.png"
    assert "row 3: no file fits" in visionmlp.check(frame).errors[0].cases[0]


def test_every_form_of_images_and_labels_gives_the_same_split(tmp_path):
    np.savez(tmp_path / "a.npz", images=IMAGES, labels=LABELS)
    pillows = [Image.fromarray(image) for image in IMAGES]
    for row, image in enumerate(pillows):
        image.save(tmp_path / f"{row}.png")
    forms = [
        (IMAGES, LABELS),
        [list(IMAGES), LABELS.tolist()],
        (TENSORS / 255, torch.from_numpy(LABELS)),
        (list(TENSORS), list(torch.from_numpy(LABELS))),
        (pillows, pd.Series(LABELS, index=range(50, 74)).astype(str)),
        (IMAGES, np.eye(2)[LABELS]),
        (pd.Series([tmp_path / f"{row}.png" for row in range(24)], index=range(24)[::-1]), LABELS),
        pd.DataFrame({"image": list(IMAGES), "label": LABELS}),
        TensorDataset(TENSORS, torch.from_numpy(LABELS)),
    ]
    for number, form in enumerate(forms):
        assert audited(form) == audited(tmp_path / "a.npz"), number


def test_an_image_folder_dataset_keeps_its_class_names_and_can_be_streamed(tmp_path):
    root = folders(tmp_path / "set", {"cat": 10, "dog": 10})
    dataset = Subset(ImageFolder(root, transforms.ToTensor()), range(20))
    assert sorted(audited(dataset)) == sorted(audited(root))
    held = visionmlp.train(dataset, tmp_path / "held", **QUICK)
    streamed = visionmlp.train(dataset, tmp_path / "streamed", **QUICK, cache_gb=0, workers=1)
    assert weights_of(held) == weights_of(streamed)
    assert visionmlp.load(held).classes == ("cat", "dog")


def test_a_run_on_arrays_resumes_only_with_the_same_arrays(tmp_path):
    def stop(metrics):
        raise KeyboardInterrupt

    settings = QUICK | {"epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        visionmlp.train((IMAGES, LABELS), tmp_path / "run", callback=stop, **settings)
    with pytest.raises(UserError, match="give that again as `data`"):
        visionmlp.train(out=tmp_path / "run", resume=True)
    with pytest.raises(UserError, match="data has changed"):
        visionmlp.train((IMAGES, 1 - LABELS), tmp_path / "run", resume=True)
    resumed = visionmlp.train((IMAGES, LABELS), tmp_path / "run", resume=True)
    assert weights_of(resumed) == weights_of(visionmlp.train((IMAGES, LABELS), tmp_path / "whole", **settings))


def test_rows_picked_from_the_runs_own_data_are_not_called_external(sheet, trained):
    splits = pd.read_csv(trained.run / "split.csv")
    picked = with_full_paths(sheet).drop(columns="site")[(splits.part == "test").to_numpy()]
    (one,) = visionmlp.evaluate(trained, picked, resamples=0).scores.sets
    assert (one.kind, one.count, one.seen.pictures) == ("internal", 8, 0)


def test_several_sources_in_memory_get_names(trained):
    pair = IMAGES, ["glaucoma", "normal"] * 12
    for data, names in (
        ([pair, pair], ["arrays", "arrays 2"]),
        ({"a": pair, "b": pair}, ["a", "b"]),
        (pair, ["arrays"]),
    ):
        assert [one.set for one in visionmlp.evaluate(trained, data, resamples=0).scores.sets] == names


class Flipping(TensorDataset):
    def __getitem__(self, index):
        self.calls = getattr(self, "calls", 0) + 1
        image, label = super().__getitem__(index)
        return image.flip(-1) if self.calls % 2 else image, label


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ((IMAGES, LABELS[:5]), "24 images and 5 labels"),
        ((IMAGES.reshape(24, -1), LABELS), "has the shape"),
        (IMAGES, r"\(images, labels\)"),
        (DataLoader(TensorDataset(TENSORS)), r"give its `\.dataset`"),
        (TensorDataset(TENSORS), r"must be \(image, label\)"),
        (Flipping(TENSORS, torch.from_numpy(LABELS)), "random transforms"),
        (pd.DataFrame({"image": ["a.png"], "y": [0]}), "`label_column`"),
    ],
)
def test_data_that_cannot_be_used_is_refused_with_the_cause(trained, data, words):
    with pytest.raises(UserError, match=words):
        visionmlp.check(data)
    if data is not IMAGES:
        with pytest.raises(UserError, match=words):
            visionmlp.evaluate(trained, data)


@pytest.mark.parametrize(
    "labels", [[None, *"ab" * 11, "a"], [np.nan, *"ab" * 11, "a"], np.array([np.nan, *LABELS[1:]])]
)
def test_a_missing_label_among_arrays_is_named(trained, labels):
    assert visionmlp.check((IMAGES, labels)).errors[0].cases == ["the label is blank for '0'"]
    with pytest.raises(UserError, match="the label is blank for '0'"):
        visionmlp.evaluate(trained, (IMAGES, labels))


def test_predict_takes_a_series_an_array_and_a_tensor(sheet, trained):
    paths = with_full_paths(sheet).image[5:9]
    pixels = np.stack([np.asarray(Image.open(path)) for path in paths])
    tensor = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    classifier = visionmlp.load(trained)
    expected = pd.DataFrame(visionmlp.predict(trained, list(paths)).rows())
    assert list(expected) == ["id", "prediction", "p_glaucoma", "p_normal", "unfamiliar"]
    forms = paths, paths.astype(str), paths.to_numpy(str), pixels, tensor, (tensor / 255).requires_grad_(), list(tensor)
    for form in forms:
        found = pd.DataFrame(classifier.predict(form).rows())
        assert found.p_normal.tolist() == pytest.approx(expected.p_normal.tolist(), abs=1e-6)
    assert len(classifier.predict(tensor[0])) == len(classifier.predict(tensor[0, :1])) == 1
    with pytest.raises(UserError, match="missing value"):
        classifier.predict(pd.Series([str(paths.iloc[0]), None]))
    assert pd.DataFrame(classifier.predict(paths.to_frame()).rows()).drop(columns="image").equals(expected)


def test_a_normalised_tensor_is_refused(trained, capsys):
    visionmlp.predict(trained, TENSORS / 255)
    assert "normalised" not in capsys.readouterr().err
    normalised = TENSORS / 255 - 0.5
    for images in (normalised, list(normalised), normalised.permute(0, 2, 3, 1).numpy()):
        with pytest.raises(UserError, match="If it was normalised"):
            visionmlp.predict(trained, images)
    with pytest.raises(UserError, match="If it was normalised"):
        visionmlp.evaluate(trained, (normalised, [visionmlp.load(trained).classes[0]] * len(normalised)))


def test_results_join_to_the_paths_and_the_test_split_is_found_however_they_are_written(sheet, tmp_path):
    frame = with_full_paths(sheet).astype({"image": str})
    run = visionmlp.train(frame, tmp_path / "run", **QUICK)
    tested = {row["id"] for row in visionmlp.check(frame).rows() if row["split"] == "test"}
    assert tested < set(frame.image)
    assert {row["id"] for row in visionmlp.evaluate(run, frame, resamples=0).predictions()} == tested

    moved = shutil.copytree(sheet.parent, tmp_path / "moved")
    Image.fromarray(noise(999, 8)).save(tmp_path / "new.png")
    frame.to_csv(tmp_path / "saved.csv", index=False)
    longer = pd.concat([frame, frame[:1].assign(image=str(tmp_path / "new.png"), patient="new")])
    for data in (longer, tmp_path / "saved.csv", with_full_paths(moved / sheet.name)):
        scored = visionmlp.evaluate(run, data, resamples=0).predictions()
        assert {Path(row["id"]).name for row in scored} == {Path(name).name for name in tested}


def test_scoring_seen_images_is_warned_of_and_marked_in_the_rows(sheet, trained, capsys):
    frame = with_full_paths(sheet)
    assert {row["flattered"] for row in visionmlp.evaluate(trained, frame, resamples=0).rows()} == {False}
    assert "trained or validated on" not in capsys.readouterr().err
    result = visionmlp.evaluate(trained, frame[:16], resamples=0)
    assert {row["flattered"] for row in result.rows()} == {True}
    assert "whose picture or patient the model was trained or validated on" in capsys.readouterr().err


def test_labels_mean_the_same_beside_paths_as_beside_arrays(sheet):
    paths, labels = list(with_full_paths(sheet).image[:24]), torch.from_numpy(LABELS)
    for form in (LABELS[:, None], np.eye(2)[LABELS], labels, list(labels), pd.DataFrame({"y": LABELS})):
        assert [row[0] for row in audited((paths, form))] == list(map(str, LABELS))
    assert any("several labels" in error.summary for error in visionmlp.check((paths, np.full((24, 2), 2))).errors)
    grades = pd.Series(pd.Categorical(["none", "mild"] * 12, ["none", "mild"], ordered=True))
    assert visionmlp.check((IMAGES, grades)).classes == ("none", "mild")


def test_a_tensor_with_opacity_is_not_taken_for_four_images(trained):
    with pytest.raises(UserError, match="4 grey images, or one with its opacity"):
        visionmlp.predict(trained, [torch.rand(4, 8, 8)])


def test_two_dataframes_number_their_patients_each_in_its_own_way(sheet, tmp_path):
    first = visionmlp.train(with_full_paths(sheet), tmp_path / "first", **QUICK)
    images = [noise(500 + seed, 8) for seed in range(40)]
    other = pd.read_csv(sheet).assign(image=images, patient=[f"p{(row // 2 + 5) % 20}" for row in range(40)])
    second = visionmlp.train(other, tmp_path / "second", init=first, epochs=1, batch_size=8)
    assert visionmlp.evaluate(second, other, resamples=0).scores.sets[0].seen.images_of_patients == 0
