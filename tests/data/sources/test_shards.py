import json
import pickle
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.data.helpers import cloud, folders, labels_by_id, read
from tests.data.sources.helpers import said
from tests.data.sources.packing import (
    CLASSES,
    UNCOMPRESSED,
    WRITERS,
    encoded,
    pack,
    parquet_shard,
    png,
    shows,
    tar_shard,
    write_parquet,
)
from visionmlp import UserError
from visionmlp.core import limits
from visionmlp.data import find_images
from visionmlp.data.stamps import file_key, file_stamp
from visionmlp.images import UnreadableImage, decode, fingerprints, render

both_kinds = pytest.mark.parametrize(("shard", "suffix"), [(parquet_shard, "parquet"), (tar_shard, "tar")])


@both_kinds
@pytest.mark.parametrize("layout", ["data/{}-0000{}-of-00002", "{}/00{}", "trees_{}00{}"])
def test_shards_give_labels_and_splits_by_their_names(tmp_path, shard, suffix, layout):
    for place, split in enumerate(("train", "train", "validation", "validation")):
        shard(tmp_path / f"{layout.format(split, place % 2)}.{suffix}", range(3 * place, 3 * place + 3))
    (tmp_path / "README.md").write_text("trees")
    samples = read(tmp_path).samples
    in_order = sorted(samples, key=lambda sample: int(sample.id.removesuffix(".png")))
    expected = [(f"{number}.png", CLASSES[number % 2], "train" if number < 6 else "val") for number in range(12)]
    assert [(sample.id, sample.label, sample.split) for sample in in_order] == expected
    assert all(shows(sample, number) for number, sample in enumerate(in_order))
    assert said(tmp_path) == ""
    assert [sample.id for sample in find_images(tmp_path)] == [f"{tmp_path}/{sample.id}" for sample in samples]


@both_kinds
def test_what_is_doubtful_in_a_folder_of_shards_is_said(tmp_path, shard, suffix):
    shard(tmp_path / f"train-00000-of-00003.{suffix}", range(2))
    (tmp_path / "banner.png").write_bytes(png("banner"))
    assert {sample.split for sample in read(tmp_path).samples} == {None}
    assert "train: 1 of 3" in said(tmp_path)
    assert "banner.png" in said(tmp_path)

    shard(tmp_path / f"extra-000.{suffix}", range(2))
    with pytest.raises(UserError, match=r"'extra-000\.\w+' not"):
        read(tmp_path)
    assert len(read(tmp_path, exclude=["extra*"]).samples) == 2
    ids = [sample.id for sample in read(tmp_path, split_column="none").samples]
    assert (len(ids), ids[0]) == (4, f"extra-000.{suffix}/0.png")


def test_class_folders_stay_class_folders_beside_a_shard(tmp_path):
    tar_shard(folders(tmp_path, {"a": 1, "b": 1}) / "backup.tar", range(9))
    assert labels_by_id(tmp_path) == {"a/0.png": "a", "b/0.png": "b"}


@given(
    st.lists(st.none() | st.sampled_from([b"", b"\1\0\0\0a", b"a"]) | st.binary(max_size=300), min_size=1, max_size=40),
    st.sampled_from(WRITERS),
    st.integers(1, 40),
    st.booleans(),
)
def test_each_cell_gives_its_own_bytes_however_the_table_was_written(tmp_path_factory, cells, how, group, is_large):
    cells = [b"first", *cells]
    images = [{"bytes": cell, "path": "same.png"} for cell in cells]
    path = tmp_path_factory.mktemp("set") / "a.parquet"
    write_parquet(path, {"image": images}, row_group_size=group, data_page_size=99, write_batch_size=3, **how)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_HELD_ROW_GROUP_BYTES", 0 if is_large else limits.MIB)
        members = [sample.image for sample in find_images(path)]
    for member, cell in reversed(list(zip(pickle.loads(pickle.dumps(members)), cells, strict=True))):
        if cell is None:
            with pytest.raises(UnreadableImage, match="does not hold"):
                member.read()
        else:
            assert member.read() == cell
    held = [member for member, cell in zip(members, cells, strict=True) if cell is not None]
    assert len(set(map(file_key, held))) == len(set(map(file_stamp, held))) == len(held)


@pytest.mark.parametrize("how", [UNCOMPRESSED, {}])
def test_only_a_large_compressed_row_group_is_copied(tmp_path, monkeypatch, how):
    monkeypatch.setattr(limits, "MAX_HELD_ROW_GROUP_BYTES", 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    path = parquet_shard(tmp_path / "a.parquet", range(20), **how)
    if not how:
        with pytest.raises(UserError, match="Set TMPDIR"):
            read(path)
        (tmp_path / "absent").mkdir()
    sent = pickle.dumps([sample.image for sample in read(path).samples])
    assert len(sent) < 20 * len(png(0)) / 2
    assert pickle.loads(sent)[3].read() == png(3)


@pytest.mark.parametrize(
    "feature", [{"feature": {"names": CLASSES}, "_type": "List"}, [{"names": CLASSES, "_type": "ClassLabel"}]]
)
def test_lists_and_numbers_are_labels_as_they_are(tmp_path, feature):
    columns = {
        "image_file_path": ["x", "y", "z"],
        "image": [{"bytes": png(row), "path": None} for row in range(3)],
        "tags": [[0, 1], [], [1]],
        "words": [["a"], ["b", "c"], []],
        "hot": [[1.0, 0.0, 1.0], [0.0, 0.0, 0.0], [0.0, 1.0, 0.0]],
        "score": np.array([0.1, 2, -3.25], np.float32),
    }
    path = write_parquet(tmp_path / "a.parquet", columns, {"tags": feature})
    for column, expected in {
        "tags": ["elm|oak", "", "elm"],
        "words": ["a", "b|c", ""],
        "hot": ["0|2", "", "1"],
        "score": ["0.1", "2", "-3.25"],
    }.items():
        assert [sample.label_text for sample in read(path, label_column=column).samples] == expected


def test_other_columns_give_the_patient_site_and_split(tmp_path):
    more = {"patient_id": [7, 8], "hospital": ["A", "B"], "split": ["test", "train"], "embedding": [[0.5], [0.2]]}
    parquet_shard(tmp_path / "train-0.parquet", range(2), more)
    found = [(sample.patient, sample.site, sample.split) for sample in read(tmp_path).samples]
    assert (found, said(tmp_path)) == ([("7", "A", "test"), ("8", "B", "train")], "")
    parquet_shard(tmp_path / "test-0.parquet", range(2, 4), more)
    assert "different splits for 2 rows" in said(tmp_path)
    parquet_shard(tmp_path / "val-0.parquet", range(4, 6))
    with pytest.raises(UserError, match="has the columns"):
        read(tmp_path)


def test_a_class_number_without_a_name_is_no_label_or_a_fault(tmp_path):
    path = parquet_shard(tmp_path / "a.parquet", range(2), {"label": [1, -1]})
    assert labels_by_id(path, skip_unlabelled=True) == {"0": "elm"}
    with pytest.raises(UserError, match="holds 2, and has class names for 0 to 1"):
        read(parquet_shard(path, range(2), {"label": [1, 2]}))


def test_a_file_alone_keeps_its_ids_and_the_fingerprints_that_pillow_gave(tmp_path):
    (tmp_path / "7_left.jpg").write_bytes(content := encoded(cloud(0, 800), "JPEG"))
    path = write_parquet(tmp_path / "a.parquet", {"image": [{"bytes": content, "path": "7_left.jpg"}], "label": [1]})
    (sample,) = read(path, patient_pattern=r"^(\d+)_").samples
    assert (sample.id, sample.patient) == ("0", "7")
    images = map(decode, (sample.image, tmp_path / "7_left.jpg", Image.open(tmp_path / "7_left.jpg")))
    of_cell, of_file, of_pillow = (fingerprints(image, render(image)) for image in images)
    assert of_cell == (*of_file, *of_pillow)


@pytest.mark.parametrize(
    ("files", "options", "label"),
    [
        ({"cls": "3\n", "json": '{"label": "x", "filename": "y"}', "txt": "a tree"}, {}, "3"),
        ({"json": '{"label": "oak", "boxes": [[1, 2]]}', "txt": "a tree"}, {}, "oak"),
        ({"txt": "\ufeffchêne\r\n"}, {}, "chêne"),
        ({"json": '{"meta": {"age": 2.5}}', "cls": "0"}, {"label_column": "meta.age"}, "2.5"),
        ({"json": '{"labels": ["oak"]}'}, {}, "oak"),
        ({"output.cls": "1"}, {"label_column": "output.cls"}, "1"),
    ],
)
def test_a_tar_shard_has_its_label_beside_each_image(tmp_path, files, options, label):
    path = pack(tmp_path / "a.tar", {"./x/7.png": png(7)} | {f"./x/7.{name}": text for name, text in files.items()})
    assert labels_by_id(path, **options) == {"x/7.png": label}


def test_a_tar_shard_with_class_names_patients_and_dots_in_its_keys(tmp_path):
    files = {"9.cls": "1"}
    for number in range(2):
        about = json.dumps({"patient": f"p{number}", "site": "A"})
        files |= {f"a.{number}.png": png(number), f"a.{number}.cls": str(number), f"a.{number}.json": about}
    (tmp_path / "classes.txt").write_text("oak\nelm\n")
    samples = read(pack(tmp_path / "a.tar", files)).samples
    assert [(one.label, one.patient, one.site) for one in samples] == [("oak", "p0", "A"), ("elm", "p1", "A")]
    assert "9.cls" in said(tmp_path / "a.tar")


def test_of_several_images_in_a_sample_the_user_chooses(tmp_path):
    path = pack(tmp_path / "a.tar", {"1.png": png(1), "1.seg.png": png(2), "1.cls": "0"})
    with pytest.raises(UserError, match="several images"):
        read(path)
    assert labels_by_id(path, image_column="png") == {"1.png": "0"}


def test_class_folders_with_a_caption_beside_each_image_are_no_shard(tmp_path):
    files = {"a/1.png": b"", "a/1.txt": "a tree", "b/1.png": b"", "b/1.txt": "a bush"}
    assert labels_by_id(pack(tmp_path / "a.tar", files)) == {"a/1.png": "a", "b/1.png": "b"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1.cls": "0", "2.png": b""}, "label is blank for '2.png'"),
        ({"1.json": "{"}, r"1\.json is not valid JSON"),
        ({"1.json": '{"width": 3}'}, "usual name for the label"),
        ({"1.cls": bytes(2000)}, r"1\.cls cannot be read.*limit"),
        ({}, "not WebDataset shards"),
    ],
)
def test_faults_in_a_tar_shard_are_named(tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(limits, "MAX_LABEL_FILE_BYTES", 1000)
    pack(tmp_path / "a.tar", {"1.png": b""} | files)
    with pytest.raises(UserError, match=message):
        read(tmp_path)
