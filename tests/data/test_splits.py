from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.helpers import clinic, folders, ids, noise, prepare, save, sheet
from visionmlp import UserError
from visionmlp.artifacts.split_file import write_split
from visionmlp.data.splits.drawing import SplitKeys, assign_splits


def split(labels, patients=None, pictures=None, given=None, seed=0):
    rows = range(len(labels))
    keys = SplitKeys(labels, patients or [None] * len(labels), pictures or list(map(str, rows)))
    return assign_splits(keys, given or [None] * len(labels), seed)


def parts_of(data):
    return {name: part for part in ("train", "val", "test") for name in ids(getattr(data, part))}


def test_each_class_is_split_seven_one_two():
    labels = "a" * 100 + "b" * 20
    assert Counter(zip(labels, split(labels), strict=True)) == {
        ("a", "train"): 70, ("a", "val"): 10, ("a", "test"): 20, ("b", "train"): 14, ("b", "val"): 2, ("b", "test"): 4,
    }  # fmt: skip


def test_the_seed_decides_and_the_order_of_files_does_not():
    labels, pictures = "ab" * 30, [str(row) for row in range(60)]
    assert split(labels) != split(labels, seed=1)
    assert split(labels) == split(labels[::-1], pictures=pictures[::-1])[::-1]


@pytest.mark.parametrize(("count", "reached"), [(1, {"train"}), (2, {"train", "val"}), (3, {"train", "val", "test"})])
def test_a_rare_class_reaches_every_part_that_it_can(count, reached):
    assert set(split("r" * count + "a" * 200)[:count]) == reached


def test_a_patient_with_most_of_the_images_is_trained_on():
    for seed in range(10):
        assert split("a" * 50, ["big"] * 30 + [None] * 20, seed=seed)[0] == "train"


@pytest.mark.parametrize(("count", "cut"), [(200, 20), (60_000, 5000)])
def test_a_missing_validation_part_is_cut_from_the_training_split_alone(count, cut):
    parts = split("a" * (count + 10), given=["train"] * count + ["test"] * 10)
    assert Counter(parts[:count]) == {"train": count - cut, "val": cut}
    assert parts[count:] == ["test"] * 10


rows = st.tuples(st.sampled_from("abc"), st.none() | st.integers(0, 15).map(str), st.integers(0, 60).map(str))


@given(st.lists(rows, min_size=1, max_size=40), st.integers(0, 9))
def test_patients_and_copies_stay_together_and_every_class_is_trained_on(rows, seed):
    labels, patients, pictures = zip(*rows, strict=True)
    parts = split(labels, patients, pictures, seed=seed)
    for keys in (patients, pictures):
        placed = {(key, part) for key, part in zip(keys, parts, strict=True) if key is not None}
        assert len(placed) == len(set(keys) - {None})
    assert {label for label, part in zip(labels, parts, strict=True) if part == "train"} == set(labels)


def test_nine_images_get_all_three_parts(tmp_path):
    data = prepare(folders(tmp_path, {"a": 5, "b": 4}))
    assert (len(data.train), len(data.val), len(data.test)) == (5, 2, 2)


def test_one_id_at_two_sites_and_two_eyes_with_two_labels_stay_together(tmp_path, capsys):
    rows = [(f"{n}.png", "ab"[n % 2], str(n // 4), "AB"[n // 2 % 2]) for n in range(60)]
    path = sheet(tmp_path / "a.csv", [("image", "label", "patient", "site"), *rows])
    parts = parts_of(prepare(path))
    assert len({(patient, parts[name]) for name, _, patient, _ in rows}) == 15
    warnings = capsys.readouterr().err
    assert "15 patient ids at several sites" in warnings
    assert "15 patients with several labels" in warnings

    with pytest.raises(UserError, match="patients_per_site"):
        prepare(path, holdout_site="B")
    assert prepare(path, holdout_site="B", patients_per_site=True).test.samples[0].patient == "B/0"


def test_copies_are_reported_and_join_their_patients(tmp_path, capsys):
    path = clinic(tmp_path / "a.csv")
    for name in ("0.png", "58.png"):
        save(tmp_path / name, noise("copy"))
    for seed in range(5):
        parts = parts_of(prepare(path, seed=seed))
        assert len({parts[f"{number}.png"] for number in (0, 1, 58, 59)}) == 1
    warnings = capsys.readouterr().err
    assert "0.png (p0) = 58.png (p29)" in warnings
    assert "0.png (ill) = 58.png (well)" in warnings


def test_a_given_split_that_shares_a_patient_needs_insisting(tmp_path, capsys):
    rows = [(f"{n}.png", "ab"[n % 2], str(n % 7), "Training" if n < 7 else "test") for n in range(8)]
    path = sheet(tmp_path / "a.csv", [("image", "label", "patient", "split"), *rows])
    with pytest.raises(UserError, match=r"(?s)allow_shared_patients.*patient 0: 'test'"):
        prepare(path)
    assert ids(prepare(path, allow_shared_patients=True).test) == ["7.png"]
    assert "patient 0" in capsys.readouterr().err


def test_a_given_split_that_shares_a_picture_is_kept_and_reported(tmp_path, capsys):
    folders(tmp_path, {"train/a": 1, "train/b": 1, "val/a": 1})
    for split in ("train", "test"):
        save(tmp_path / split / "a/copy.png", noise("copy"))
    assert ids(prepare(tmp_path).test) == ["test/a/copy.png"]
    assert "test/a/copy.png (test) = train/a/copy.png (train)" in capsys.readouterr().err


def test_a_held_out_site_is_the_whole_test_part(tmp_path):
    path = clinic(tmp_path / "a.csv")
    data = prepare(path, holdout_site="b")
    assert [sample.site for sample in data.test.samples] == ["B"] * 20
    assert (len(data.train), len(data.val)) == (36, 4)
    with pytest.raises(UserError, match="The sites are 'A', 'B', 'C'"):
        prepare(path, holdout_site="D")
    with pytest.raises(UserError, match="site_column"):
        prepare(path, holdout_site="A", site_column="none")


def test_with_a_held_out_site_other_test_images_are_not_trained_on(tmp_path):
    rows = [(f"{n}.png", "ab"[n % 2], "AB"[n // 8], "test" if n in (0, 9) else "train") for n in range(12)]
    data = prepare(sheet(tmp_path / "a.csv", [("image", "label", "site", "split"), *rows]), holdout_site="B")
    assert parts_of(data).keys() == {f"{n}.png" for n in range(1, 12)}
    write_split(tmp_path / "run", data.record)
    assert "0.png,a,,A,excluded," in (tmp_path / "run/split.csv").read_text()
