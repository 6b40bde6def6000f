import csv
import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from tests.data.helpers import cloud, noise, prepare, save, sheet
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.data import PreprocessingRequest, Sample, find_source
from visionmlp.data.audit.auditing import audit_source
from visionmlp.data.audit.checks import check_copies, copy_groups, not_checked_for_near_copies
from visionmlp.data.scanning import scan


def as_jpeg(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=60)
    return Image.open(file)


CHANGES = {
    "cropped": lambda image: image.crop((9, 2, 94, 88)),
    "resized": lambda image: image.resize((56, 48)),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "mirrored": ImageOps.mirror,
    "flipped": ImageOps.flip,
    "compressed": as_jpeg,
}


def changed(pixels, *changes):
    image = Image.fromarray(pixels)
    for change in changes:
        image = CHANGES[change](image)
    return np.asarray(image)


def scanned(pictures):
    return scan([Sample(str(row), pixels, "a") for row, pixels in enumerate(pictures)], DataOptions())


def groups_of(pictures):
    keys = copy_groups(scanned(pictures))
    groups = {tuple(row for row, other in enumerate(keys) if other == key) for key in keys}
    return sorted(group for group in groups if len(group) > 1)


def audit(source, **splitting):
    return audit_source(find_source(source, DataOptions()), SplitOptions(**splitting), PreprocessingRequest(16))


def test_each_change_and_all_together_are_found():
    pictures = [cloud(number) for number in range(20)]
    for row, changes in enumerate([*([name] for name in CHANGES), CHANGES]):
        pictures.append(changed(pictures[row], *changes))
    assert groups_of(pictures) == [(row, 20 + row) for row in range(7)]


def test_copies_that_have_closer_copies_of_their_own_make_one_group():
    first, second = cloud(0), changed(cloud(0), "cropped")
    assert groups_of([first, first // 2, second, second // 2, cloud(1)]) == [(0, 1, 2, 3)]


def shape(random):
    image = Image.new("L", (64, 64), 40)
    centre, radius = random.uniform(28, 36, 2), random.uniform(16, 22)
    draw = random.choice([ImageDraw.Draw(image).ellipse, ImageDraw.Draw(image).rectangle])
    draw([*(centre - radius), *(centre + radius)], random.choice([200, None]), 200, 3)
    return np.asarray(image) + random.normal(0, 4, (64, 64))


PLAIN = {
    "shapes": shape,
    "noise": lambda random: random.uniform(0, 255, (40, 40)),
    "flat": lambda random: np.full((64, 64), random.uniform(0, 255)) + np.eye(64) * random.uniform(0, 3),
    "smooth": lambda random: np.add.outer(np.arange(64) * random.uniform(1, 2), np.arange(64) * random.uniform(1, 2)),
    "checks": lambda random: 128 + 90 * np.outer(*np.sin(np.arange(64) / 2 + random.uniform(0, 6, (2, 1)))),
}


@pytest.mark.parametrize("kind", PLAIN)
def test_plain_pictures_are_not_paired(kind):
    random = np.random.default_rng(0)
    found = scanned([PLAIN[kind](random).clip(0, 255).astype(np.uint8) for _ in range(40)]).near_copies
    assert (found.groups, found.chains) == ([], [])


def test_deep_pictures_are_copies_only_if_their_raw_values_agree():
    counts = cloud(0).astype(np.uint16) * 10 + 1000
    others = [np.fliplr(counts[3:, :-5]), counts[1:] + 5000, counts[:, 1:] * 10 + 20000]
    assert groups_of([counts, others[0]]) == [(0, 1)]
    assert groups_of([counts, *others[1:]]) == []


def test_a_long_chain_is_reported_and_leaves_a_split_possible():
    scene = cloud(0, side=160)
    frames = scanned([scene[step : step + 128, step : step + 128] for step in range(24)])
    assert len(set(copy_groups(frames))) == 24
    (finding,) = check_copies(frames, ["train"] * 24)
    assert "24 pictures look like near copies" in finding.summary


def test_small_pictures_are_not_judged_and_the_audit_says_so(tmp_path):
    for number in range(8):
        save(tmp_path / f"{'ab'[number % 2]}/{number}.png", noise(0, (28, 28)) // (number + 1))
    small = audit(tmp_path)
    assert (bool(small.scan.thumbnails), small.scan.near_copies.groups) == (False, [])
    assert not_checked_for_near_copies(small.scan).startswith("pictures under 32 px")
    save(tmp_path / "a/large.png", cloud(0))
    assert not_checked_for_near_copies(audit(tmp_path).scan).startswith("8 of 9 pictures")


@pytest.fixture(scope="module")
def doubled(tmp_path_factory):
    """Twenty pictures, each with a mirrored JPEG of itself."""
    root = tmp_path_factory.mktemp("doubled")
    for number in range(20):
        save(root / f"{'ab'[number % 2]}/{number}.png", cloud(number))
        save(root / f"{'ab'[number % 2]}/{number}.jpg", changed(cloud(number), "mirrored"))
    return root


@pytest.mark.parametrize("splitting", [{}, {"fold": (2, 3)}, {"train_share": 0.5}])
def test_near_copies_stay_together_in_every_drawn_split(doubled, splitting):
    splits = {row.id: row.split for row in prepare(doubled, **splitting).record.rows}
    assert {"train", "val", "test"} <= set(splits.values())
    assert all(split == splits[name.replace(".jpg", ".png")] for name, split in splits.items())


def clinics(folder, column, values):
    """Twelve pictures, and a cropped copy of the first under another label and patient."""
    rows = [("image", "label", "patient", column)]
    for number in range(13):
        save(folder / f"{number}.png", cloud(number) if number < 12 else changed(cloud(0), "cropped"))
        rows.append((f"{number}.png", "ab"[number % 2 or number == 12], f"p{number}", values[number >= 9]))
    return sheet(folder / "labels.csv", rows, images=False)


def test_near_copies_are_reported_with_their_faults(tmp_path):
    findings = audit(clinics(tmp_path, "split", ("train", "test"))).findings
    # Which training images are drawn for validation depends on their pixels, and so on Pillow's resizing.
    assert [finding.describe().replace("(val)", "(train)") for finding in findings if "near" in finding.summary] == [
        "Found 1 pair of near copies:\n  0.png ~ 12.png",
        "Found 1 pair of near copies with different labels:\n  0.png (a) ~ 12.png (b)",
        "Found 1 pair of near copies under different patient ids:\n  0.png (p0) ~ 12.png (p12)",
        "Found 1 pair of near copies across splits, whose test images count as seen:\n  0.png (train) ~ 12.png (test)",
    ]


def test_copies_of_the_held_out_sites_pictures_are_left_out_and_listed(tmp_path):
    path = clinics(tmp_path, "site", "AB")
    save(tmp_path / "11.png", cloud(1))
    held = audit(path, holdout_site="B")
    assert [row.id for row in held.record.rows if "held-out" in row.reason] == ["0.png", "1.png"]
    assert held.splits[:2] + held.splits[9:] == ["unused"] * 2 + ["test"] * 4
    assert held.findings[-1].cases == ["0.png", "1.png"]


def real_groups(folder):
    found = scan(find_source(folder, DataOptions()).manifest.samples, DataOptions())
    return dict(zip((sample.id for sample in found.samples), copy_groups(found), strict=True))


def test_the_listed_ultrasound_pairs_are_found(shared):
    groups = real_groups(shared / "data/breast/busi")
    rows = list(csv.DictReader((shared / "data/breast/busi-duplicates.csv").read_text().splitlines()))
    assert np.mean([groups[row["a"][5:]] == groups[row["b"][5:]] for row in rows]) >= 0.95


@pytest.mark.parametrize(("name", "pairs"), [("glaucoma/acrima", 3), ("breast/poland", 0)])
def test_different_eyes_and_lesions_are_not_paired(shared, name, pairs):
    groups = real_groups(shared / "data" / name)  # Each of ACRIMA's three pairs shows one eye.
    assert len(groups) - len(set(groups.values())) <= pairs
