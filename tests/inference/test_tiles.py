"""`predict --tile`: the rows, the maps, and the TIFF files that are read a piece at a time."""

import csv
import io

import numpy as np
import pytest
import tifffile
from PIL import Image

import visionmlp
from visionmlp.cli import main
from visionmlp.core import limits

SIDE = 24
GEOREFERENCE = [
    (33550, 12, 3, (10.0, 10.0, 0.0)),
    (33922, 12, 6, (0.0, 0.0, 0.0, 500000.0, 4100000.0, 0.0)),
    (34735, 3, 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
    (34737, 2, 0, "Réseau géodésique|".encode()),
]


def trained(folder, bands=3, dtype=np.uint8, labels=("dark", "light & <bright>"), **settings):
    random = np.random.default_rng(0)
    images = random.integers(1, 100, (40, SIDE, SIDE, bands)) + 120 * (np.arange(40) % 2)[:, None, None, None]
    data = (images.astype(dtype), [labels[row % 2] for row in range(40)])
    return visionmlp.load(
        visionmlp.train(data, out=folder, recipe="fast", epochs=4, batch_size=8, img_size=12, **settings)
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("tiles") / "run")


def scene(bands=3, dtype=np.uint8):
    values = np.random.default_rng(1).integers(1, 100, (60, 100, bands))
    values[:, 48:] += 120
    return values.astype(dtype)


def probabilities(predictions):
    return np.array([list(one.probabilities.values()) for one in predictions])


def by_hand(model, values):
    corners = [(y, x) for y in (0, 24, 36) for x in (0, 24, 48, 72, 76)]
    return corners, model.predict([values[y : y + SIDE, x : x + SIDE] for y, x in corners])


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"byteorder": ">", "rowsperstrip": 7},
        {"compression": "lzw", "rowsperstrip": 7, "predictor": True},
        {"tile": (16, 32)},
        {"tile": (32, 16), "compression": "deflate", "bigtiff": True},
        {"tile": (16, 16), "compression": "jpeg"},
        {"tile": (16, 16), "compression": "deflate", "planarconfig": "separate"},
        {"planarconfig": "separate"},
    ],
)
def test_a_tiff_above_the_limit_gives_the_answers_of_its_tiles_cut_by_hand(model, tmp_path, monkeypatch, saved):
    values = scene().transpose(2, 0, 1) if "planarconfig" in saved else scene()
    tifffile.imwrite(tmp_path / "scene.tif", values, photometric="rgb", **saved)
    corners, expected = by_hand(model, np.asarray(Image.open(tmp_path / "scene.tif")))
    monkeypatch.setattr(limits, "MAX_PIXELS", 1000)
    found = visionmlp.predict(model, tmp_path / "scene.tif", tile=SIDE, batch_size=4)
    assert [(row["y"], row["x"]) for row in found.rows()] == corners
    np.testing.assert_allclose(probabilities(found), probabilities(expected), atol=1e-4)


def test_an_array_a_large_jpeg_and_a_sheet(model, tmp_path):
    found = visionmlp.predict(model, scene(), tile=SIDE)
    np.testing.assert_allclose(probabilities(found), probabilities(by_hand(model, scene())[1]), atol=1e-4)
    Image.fromarray(scene()).resize((1600, 800)).save(tmp_path / "large.jpg")
    (tmp_path / "sheet.csv").write_text("image,x\nlarge.jpg,own\n")
    last = visionmlp.predict(model, tmp_path / "sheet.csv", tile=400).rows()[-1]
    assert (last["x"], last["y"], last["sheet_x"]) == (1200, 400, "own")


@pytest.mark.parametrize("way", ["declared", "opacity", "mask", "sparse", "palette", "blank", "swath"])
def test_tiles_without_data_get_no_class(model, tmp_path, way):
    values, path = scene(), tmp_path / "scene.tif"
    has_data = np.ones(values.shape[:2], bool)
    has_data[:, : 24 if way == "blank" else 16] = False
    if way == "opacity":
        Image.fromarray(np.dstack([values, has_data.astype(np.uint8) * 255])).save(path)
    elif way == "mask":
        tifffile.imwrite(path, values, tile=(16, 16), metadata=None)
        tifffile.imwrite(path, has_data, photometric="mask", subfiletype=4, tile=(16, 16), append=True, metadata=None)
    elif way == "sparse":
        tifffile.imwrite(path, values, tile=(16, 16))
        with tifffile.TiffFile(path, mode="r+b") as tiff:
            counts = tiff.pages.first.tags["TileByteCounts"]
            counts.overwrite([count if number % 7 else 0 for number, count in enumerate(counts.value)])
    elif way == "palette":
        colours = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 256, (3, 1))
        tifffile.imwrite(path, values[..., 0] * has_data, colormap=colours, extratags=[(42113, 2, 0, "0")])
    else:
        tags = {"declared": [(42113, 2, 0, "0")], "swath": GEOREFERENCE, "blank": []}[way]
        tifffile.imwrite(path, values * has_data[..., None], extratags=tags)
    for row in visionmlp.predict(model, path, tile=SIDE).rows():
        assert (row["prediction"] is None) == (row["p_dark"] is None) == (row["x"] == 0) == (row["no_data"] > 0)


def test_the_map_of_a_geotiff_lies_where_it_does(model, tmp_path, capsys):
    values = scene()
    values[:24, :24] = 0
    tifffile.imwrite(tmp_path / "scene.tif", values, extratags=GEOREFERENCE)
    command = ["predict", str(model.path), str(tmp_path / "scene.tif"), "--tile", "24", "--map"]
    assert main([*command, str(tmp_path / "map.tif")]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    with tifffile.TiffFile(tmp_path / "map.tif") as written, tifffile.TiffFile(tmp_path / "scene.tif") as source:
        assert written.geotiff_metadata == source.geotiff_metadata
        assert written.pages.first.nodata == 255
        classes = written.asarray()
    assert classes.shape == values.shape[:2]
    assert {row["prediction"] for row in rows} == {"", *model.classes}
    for row in rows:
        number = model.classes.index(row["prediction"]) if row["prediction"] else 255
        assert classes[int(row["y"]) + SIDE - 1, int(row["x"]) + SIDE - 1] == number

    assert main([*command, str(tmp_path / "map.tif")]) == 2
    assert "never overwritten" in capsys.readouterr().err
    assert main([*command, str(tmp_path / "map.png")]) == 0
    assert Image.open(tmp_path / "map.png").width > 1000


def test_a_number_from_many_bands(tmp_path):
    model = trained(tmp_path / "run", bands=5, dtype=np.float32, labels=(0.25, 7.5), task="regression")
    values = scene(5, np.float32)
    values[:24, :20] = np.nan
    tifffile.imwrite(tmp_path / "scene.tif", values, photometric="minisblack", planarconfig="contig", tile=(16, 16))
    found = visionmlp.predict(model, tmp_path / "scene.tif", tile=SIDE, map=tmp_path / "map.tif")
    numbers = tifffile.imread(tmp_path / "map.tif")
    assert found[0].prediction is None
    assert np.isnan(numbers[0, 0])
    assert numbers[-1, -1] == pytest.approx(found[-1].prediction)
    visionmlp.predict(model, tmp_path / "scene.tif", tile=SIDE, map=tmp_path / "map.png")
    assert (tmp_path / "map.png").exists()
    with pytest.raises(visionmlp.UserError, match="3 bands, and the model takes pictures of 5"):
        visionmlp.predict(model, Image.fromarray(scene()), tile=SIDE)


def test_refusals_name_their_cause(model, tmp_path):
    tifffile.imwrite(tmp_path / "scene.tif", scene(), tile=(16, 16), compression="deflate")
    (tmp_path / "cut.tif").write_bytes((tmp_path / "scene.tif").read_bytes()[:-500])
    for images, settings, cause in [
        ("scene.tif", {"tile": 61}, "100 × 60 pixels, and tile=61 is larger"),
        ("cut.tif", {"tile": SIDE}, "cut short"),
        ("scene.tif", {"map": tmp_path / "map.png"}, "needs `tile`"),
        ("scene.tif", {"tile": SIDE, "map": tmp_path / "map.jpg"}, "must end in .png"),
        (".", {"tile": SIDE, "map": tmp_path / "map.png"}, "shows one image, and 2 were given"),
    ]:
        with pytest.raises(visionmlp.UserError, match=cause):
            visionmlp.predict(model, tmp_path / images, **settings)
    found = visionmlp.predict(model, tmp_path, tile=SIDE, skip_unreadable=True)
    assert (len(found), len(found.unreadable)) == (15, 1)
