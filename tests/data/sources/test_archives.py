import gc
import io
import os
import pickle
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.helpers import ids, labels_by_id, prepare, read
from tests.data.sources.helpers import manifest_of, said, touch
from tests.data.sources.packing import DELTA_WRITERS, pack, parquet_shard, png, shows, write_parquet
from visionmlp import UserError
from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.data import find_images, find_source
from visionmlp.images import UnreadableImage, decode

TREES = {f"{label}/{number}.png": png((label, number)) for label in ("oak", "elm") for number in range(3)}
LABELS = {name: name[:3] for name in TREES}
both_kinds = pytest.mark.parametrize("suffix", [".zip", ".tar"])


def below(top, files):
    return {top + name: content for name, content in files.items()}


@given(
    st.sampled_from([".zip", ".tar"]),
    st.sampled_from(["", "./", "my data/", "home/me/bäume/"]),
    st.sampled_from([[""], ["train/", "val/"], ["leaf_train/leaf_train/", "leaf_test/leaf_test/"]]),
    st.randoms(),
)
def test_an_archive_is_read_as_its_unpacked_folder_is(tmp_path_factory, suffix, top, splits, random):
    root = tmp_path_factory.mktemp("set")
    files = {"README.md": b"trees", f"{splits[0]}oak/notes.doc": b"old", f"{splits[0]}oak/Thumbs.db": b""}
    for split in splits:
        files |= below(split, TREES | {"elm/no extension": png(split)})
    for name, content in files.items():
        (root / "plain" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "plain" / name).write_bytes(content)
    (root / "plain" / splits[0] / "ash").mkdir()
    members = [*below(top, files | {f"{splits[0]}ash/": b""}).items(), (f"__MACOSX/{top}oak/._0.png", b"\0\5")]
    random.shuffle(members)
    packed, plain = read(pack(root / f"a{suffix}", dict(members))), read(root / "plain")
    assert (packed.samples, packed.findings) == (plain.samples, plain.findings)
    assert [sample.image.read() for sample in packed.samples] == [files[sample.id] for sample in plain.samples]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_methods_and_backslashes_are_read(tmp_path, method):
    files = {name.replace("/", "\\"): content for name, content in TREES.items()}
    samples = read(pack(tmp_path / "a.zip", files, method)).samples
    assert {sample.id: sample.image.read() for sample in samples} == TREES


@pytest.mark.parametrize(("encoding", "is_guessed"), [("utf-8", False), ("gbk", True)])
def test_names_in_an_encoding_that_the_zip_does_not_state(tmp_path, encoding, is_guessed):
    raw = "良性".encode(encoding)
    path = pack(tmp_path / "a.zip", {"X" * len(raw) + "/1.png": png(1), "b/1.png": png(2)}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"X" * len(raw), raw))
    assert ("is a guess" in said(path)) == is_guessed
    assert labels_by_id(path, encoding="gbk" if is_guessed else None)["良性/1.png"] == "良性"


def test_a_given_encoding_wins_over_names_that_could_be_utf_8(tmp_path):
    raw = "模".encode("gbk")
    path = pack(tmp_path / "a.zip", {"XX/1.png": png(1), "b/1.png": png(2)}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"XX/", raw + b"/"))
    assert set(labels_by_id(path).values()) == {raw.decode(), "b"}
    assert set(labels_by_id(path, encoding="gbk").values()) == {"模", "b"}
    with pytest.raises(UserError, match="is not text in ascii"):
        read(path, encoding="ascii")


def test_utf_16_is_meant_for_the_sheet_and_not_for_the_names(tmp_path):
    path = pack(tmp_path / "a.zip", {"1.png": png(1), "a.csv": "image,label\n1.png,ödem\n".encode("utf-16-le")})
    assert labels_by_id(path, encoding="utf-16-le") == {"1.png": "ödem"}


@both_kinds
@pytest.mark.parametrize("place", ["labels.csv", "meta/labels.csv", "metadata.jsonl", "labels.xlsx"])
def test_a_sheet_inside_comes_before_the_folders(tmp_path, suffix, place):
    content = "image;label;patient\n1;sick;p\n2.png;well;q\n"
    if place.endswith("jsonl"):
        content = '{"file":"1","label":"sick","patient":"p"}\n{"file":"2.png","label":"well","patient":"q"}'
    elif place.endswith("xlsx"):
        book = openpyxl.Workbook()
        for line in content.splitlines():
            book.active.append(line.split(";"))
        book.save(tmp_path / "a.xlsx")
        content = (tmp_path / "a.xlsx").read_bytes()
    files = {place: content, "day1/1.png": png(1), "day2/2.png": png(2), "day2/3.png": png(3)}
    path = pack(tmp_path / f"a{suffix}", below("top/", files))
    samples = read(path).samples
    assert [(one.id, one.label, one.patient) for one in samples] == [
        ("day1/1.png", "sick", "p"),
        ("day2/2.png", "well", "q"),
    ]
    assert shows(samples[1], 2)
    assert "day2/3.png" in said(path)


@both_kinds
@pytest.mark.parametrize("name", ["labels.parquet", "meta/all.pq"])
def test_a_parquet_sheet_inside_is_read_as_it_is_unpacked(tmp_path, suffix, name):
    columns = {"file_name": list(TREES), "label": [0, 1] * 3, "patient": list("aabbcc")}
    sheet = write_parquet(tmp_path / "plain" / name, columns, {"label": {"names": ["well", "sick", "unseen"]}})
    touch(tmp_path / "plain", TREES)
    plain = read(sheet, images=tmp_path / "plain")
    path = pack(tmp_path / f"a{suffix}", below("top/", TREES | {name: sheet.read_bytes()}))
    for packed in (read(path), read(path / "top" / name)):
        assert [sample.label for sample in packed.samples] == ["well", "sick"] * 3
        assert (packed.samples, packed.class_names) == (plain.samples, plain.class_names)
        assert shows(packed.samples[1], ("oak", 1))


def test_a_parquet_file_with_images_inside_an_archive_is_refused(tmp_path):
    path = pack(tmp_path / "a.zip", {"a.parquet": parquet_shard(tmp_path / "a.parquet", range(2)).read_bytes()})
    for source in (path, path / "a.parquet"):
        with pytest.raises(UserError, match=r"(?i)unpack it"):
            read(source)


def test_a_path_into_the_archive_chooses_a_sheet_or_a_folder(tmp_path):
    sheets = {"train.csv": "image,label\noak/1.png,x\n", "sample.csv": "image,label\noak/1.png,y\n"}
    path = pack(tmp_path / "a.zip", below("photos/", TREES) | sheets)
    with pytest.raises(UserError, match=r"several sheets.*a\.zip.sample\.csv"):
        read(path)
    assert labels_by_id(path / "train.csv") == {"photos/oak/1.png": "x"}
    assert labels_by_id(path / "photos") == LABELS
    with pytest.raises(UserError, match=r"Did you mean train\.csv"):
        read(path / "trian.csv")


def test_a_sheet_without_labels_is_named_and_the_folders_are_read(tmp_path):
    path = pack(tmp_path / "a.zip", below("photos/", TREES) | {"cameras.csv": "file,camera\n0.png,x\n"})
    assert labels_by_id(path) == LABELS
    assert "cameras.csv" in said(path)


def test_a_sheet_on_disk_finds_its_images_in_an_archive_and_one_inside_never_looks_outside(tmp_path):
    (tmp_path / "labels.csv").write_text("image,label\noak/1,x\n")
    images = pack(tmp_path / "images.zip", below("top/", TREES))
    (sample,) = read(tmp_path / "labels.csv", images=str(images)).samples
    assert shows(sample, ("oak", 1))
    (tmp_path / "out.png").write_bytes(png(0))
    with pytest.raises(UserError, match="no file fits"):
        read(pack(tmp_path / "a.zip", {"in.png": png(1), "labels.csv": "image,label\n../out.png,x\n"}))


def test_patient_ids_are_found_in_the_names(tmp_path):
    names = [f"{'ab'[number % 2]}/{number}_{eye}.png" for number in range(700, 710) for eye in ("left", "right")]
    path = pack(tmp_path / "a.zip", dict.fromkeys(names, b""))
    assert "the ids are in the file names" in manifest_of(path).reading
    assert len({sample.patient for sample in read(path, patient_pattern=r"^(\d+)_").samples}) == 10


def test_patient_ids_are_found_in_dicom_headers(tmp_path):
    pydicom = pytest.importorskip("pydicom")
    files = {}
    for number in range(4):
        header, file = pydicom.Dataset(), io.BytesIO()
        header.PatientID, header.preamble = f"p{number}", bytes(128)
        header.save_as(file, implicit_vr=True, little_endian=True)
        files[f"{'ab'[number // 2]}/IM{number}"] = file.getvalue()
    assert [sample.patient for sample in read(pack(tmp_path / "a.zip", files)).samples] == ["p0", "p1", "p2", "p3"]


def test_links_in_a_tar_are_followed_or_named(tmp_path):
    path = pack(tmp_path / "a.tar", TREES)
    with tarfile.open(path, "a") as archive:
        for name, kind, target in [
            ("oak/hard.png", tarfile.LNKTYPE, "oak/1.png"),
            ("oak/soft.png", tarfile.SYMTYPE, "../elm/2.png"),
            ("oak/lost.png", tarfile.SYMTYPE, "../../1.png"),
            ("ash", tarfile.SYMTYPE, "../ash"),
        ]:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    samples = {sample.id: sample for sample in read(path).samples}
    assert shows(samples["oak/hard.png"], ("oak", 1))
    assert shows(samples["oak/soft.png"], ("elm", 2))
    with pytest.raises(UnreadableImage, match=r"lost\.png.*is a link"):
        decode(samples["oak/lost.png"].image)
    assert "ash: it is a link" in said(path)


@given(st.sampled_from([".zip", ".tar"]), st.floats(0, 1, exclude_max=True), st.booleans())
def test_an_archive_that_is_cut_short_is_refused_or_whole(tmp_path_factory, suffix, fraction, at_a_block):
    path = pack(tmp_path_factory.mktemp("set") / f"a{suffix}", TREES)
    content = path.read_bytes()
    length = int(len(content) * fraction)
    path.write_bytes(content[: length - length % 512 * at_a_block])
    try:
        samples = read(path).samples
    except UserError as error:
        assert "download it again" in str(error)
    else:  # Only a tar's padding was lost.
        assert {sample.id: sample.image.read() for sample in samples} == TREES


def with_field(content, offset, value):
    """Changes a field of the first entry in a zip's directory."""
    at = content.index(b"PK\1\2") + offset
    return content[:at] + value + content[at + len(value) :]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a.tar.gz", bytes, "compressed.*gzip -d"),
        ("a.7z", bytes, "not read. Unpack"),
        ("a.zip", lambda content: with_field(content, 8, b"\1"), "password"),
        ("a.zip", lambda content: with_field(content, 10, b"\x09"), "Deflate64"),
        ("a.zip", lambda content: with_field(content, 34, b"\1"), "several parts"),
        ("a.zip", lambda content: content.replace(b"oak/1", b"oak/2"), "several files of one name: 'oak/2.png'"),
        ("a.zip", lambda _: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.tar", lambda content: content.replace(b"elm/1", b"elm/9"), "damaged after byte"),
        ("a.tar", lambda content: content * 2, "several archives joined"),
    ],
)
def test_what_cannot_be_read_is_called_what_it_is(tmp_path, name, change, message):
    path = pack(tmp_path / name, TREES)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        read(path)


def test_damaged_and_oversized_members_are_named_and_can_be_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBER_BYTES", limits.MIB)
    path = pack(tmp_path / "a.zip", TREES | {"elm/huge.png": bytes(2 * limits.MIB)})
    path.write_bytes(with_field(path.read_bytes(), 16, b"\0\0\0\0"))
    with pytest.raises(UserError, match=r"(?s)huge.png: it unpacks to 2.0 MiB.*oak/0.png: the archive is damaged"):
        prepare(path)
    data = prepare(path, skip_unreadable=True)
    assert {*ids(data.train), *ids(data.val), *ids(data.test)} == set(TREES) - {"oak/0.png"}


def test_an_archive_that_is_written_again_never_gives_another_image(tmp_path):
    sample = manifest_of(pack(tmp_path / "a.tar", TREES)).samples[0]
    os.utime(pack(tmp_path / "a.tar", dict(reversed(TREES.items()))), (1, 1))
    with pytest.raises(UserError, match="has changed since"):
        decode(sample.image)


@pytest.mark.parametrize("how", DELTA_WRITERS)
@pytest.mark.parametrize("is_large", [False, True])
def test_parquet_images_in_a_delta_encoding_are_read(tmp_path, monkeypatch, how, is_large):
    monkeypatch.setattr(limits, "MAX_HELD_ROW_GROUP_BYTES", 0 if is_large else limits.MIB)
    samples = read(parquet_shard(tmp_path / "a.parquet", range(6), **how)).samples
    assert [sample.image.read() for sample in samples] == [png(number) for number in range(6)]


@pytest.mark.skipif(sys.platform != "linux", reason="it looks at /proc")
def test_the_copy_of_a_large_row_group_has_no_name_and_is_closed(tmp_path, monkeypatch):
    path = parquet_shard(tmp_path / "a.parquet", range(6))
    monkeypatch.setattr(limits, "MAX_HELD_ROW_GROUP_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def open_copies():
        return sum(str(tmp_path) in os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())

    samples = read(path).samples
    assert shows(samples[3], 3)
    assert (list(tmp_path.iterdir()), open_copies()) == ([path], 1)
    sent = pickle.loads(pickle.dumps(samples[3].image))
    del samples
    gc.collect()
    assert (open_copies(), sent.read()) == (1, png(3))
    del sent
    gc.collect()
    assert open_copies() == 0


@pytest.mark.parametrize("names", [["1.png", "2.png"], ["1.png", "a/2.png", "a/b/3.png"], ["a/1.png", "b/2.png"]])
def test_without_labels_every_image_is_taken_wherever_it_lies(tmp_path, names):
    for source in (touch(tmp_path / "plain", names), pack(tmp_path / "a.zip", dict.fromkeys(names, b""))):
        manifest = find_source(source, DataOptions()).without_labels()
        assert [(sample.id, sample.label) for sample in manifest.samples] == [(name, None) for name in names]
        assert (manifest.findings, manifest.excluded) == ([], [])


def test_predict_takes_an_archive_or_a_part_of_it(tmp_path):
    path = pack(tmp_path / "a.zip", below("top/", TREES) | {"__MACOSX/top/._0.png": b""})
    for inner, count in (("", 6), ("top/oak", 3), ("top/oak/2.png", 1)):
        samples = list(find_images(path / inner))
        assert (len(samples), samples[-1].id) == (count, f"{path}/top/oak/2.png")
        assert shows(samples[-1], ("oak", 2))
