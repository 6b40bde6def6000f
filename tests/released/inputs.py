"""Made-up data. The stored results come from these very pixels, so add new inputs and leave these as they are.

The draws are from `RandomState`, since NumPy promises that stream for good, and not that of `default_rng`.
"""

import csv
import zlib

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

# Not square, so that a quarter turn shows.
HEIGHT, WIDTH = 10, 12


def draws(name):
    return np.random.RandomState(zlib.crc32(name.encode()))


def eye(random, is_ill):
    """8×8 RGB. The finding is a redder picture, by too little to tell every case."""
    pixels = random.randint(60, 160, (8, 8, 3))
    pixels[..., 0] += random.randint(0, 50) + 25 * is_ill
    return pixels.astype(np.uint8)


def write_clinic(folder, patients, copies=0):
    """A sheet with two eyes a patient and two sites. Each copy is an earlier picture under a new patient."""
    random = draws("clinic")
    (folder / "eyes").mkdir(parents=True)
    cases = []
    for patient in range(patients):
        is_ill = patient % 10 < 3
        site = "south" if patient % 3 == 0 else "north"
        for _ in range(2):
            cases.append((eye(random, is_ill), "glaucoma" if is_ill else "normal", f"p{patient}", site))
    for copy in range(copies):
        pixels, label, _, site = cases[7 * copy]
        cases.append((pixels, label, f"q{copy}", site))
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        sheet = csv.writer(file)
        sheet.writerow(["image", "label", "patient", "site"])
        for number, (pixels, *cells) in enumerate(cases):
            Image.fromarray(pixels).save(folder / f"eyes/{number}.png")
            sheet.writerow([f"eyes/{number}.png", *cells])
    return folder / "labels.csv"


def write_class_folders(folder):
    random = draws("folders")
    for name, count in {"ant": 18, "bee": 12, "cat": 9}.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(eye(random, is_ill=False)).save(folder / name / f"{number}.png")
    return folder


def write_npz(path):
    """It has a test part, and leaves the validation part to be drawn."""
    random = draws("npz")
    arrays = {}
    for part, count in {"train": 40, "test": 8}.items():
        arrays[f"{part}_images"] = random.randint(0, 256, (count, 8, 8)).astype(np.uint8)
        arrays[f"{part}_labels"] = np.arange(count) % 2
    np.savez(path, **arrays)
    return path


def _values(name, bands=None, dtype=np.uint8, low=20, high=230):
    """They do not span their type's range, so that stretching them shows."""
    shape = (HEIGHT, WIDTH) if bands is None else (HEIGHT, WIDTH, bands)
    return (low + draws(name).random_sample(shape) * (high - low)).astype(dtype)


def _deep(name, bands=None):
    return _values(name, bands, np.uint16, 300, 4000)


def _exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def _write_8_bit(folder):
    for name, bands in {"grey": None, "grey-alpha": 2, "rgb": 3, "rgba": 4}.items():
        Image.fromarray(_values(name, bands)).save(folder / f"png-{name}.png")
    Image.fromarray(np.dstack([_values("equal")] * 3)).save(folder / "png-grey-as-rgb.png")
    Image.fromarray(_values("bits") > 128).save(folder / "png-1-bit.png")
    for name, saving in {"png-palette.png": {}, "png-palette-clear.png": {"transparency": 3}, "gif.gif": {}}.items():
        image = Image.fromarray(_values(name, low=0, high=8))
        image.putpalette(draws(name).randint(0, 256, 24).tolist())
        image.save(folder / name, **saving)
    for orientation in range(1, 9):
        Image.fromarray(_values("turned", 3)).save(folder / f"png-exif-{orientation}.png", exif=_exif(orientation))
    Image.fromarray(_values("bmp", 3)).save(folder / "bmp.bmp")
    Image.fromarray(_values("webp", 3)).save(folder / "webp.webp", lossless=True)
    Image.fromarray(_values("tiff", 3)).save(folder / "tiff-8-rgb.tif")
    Image.frombytes("CMYK", (WIDTH, HEIGHT), _values("inks", 4).tobytes()).save(folder / "tiff-8-cmyk.tif")


def _write_16_bit_pngs(folder):
    for name, bands in {"grey": None, "grey-alpha": 2, "rgb": 3, "rgba": 4}.items():
        (folder / f"png-16-{name}.png").write_bytes(imagecodecs.png_encode(_deep(name, bands)))
    values = _deep("clear")
    values[:3] = 1000
    Image.fromarray(values).save(folder / "png-16-grey-clear.png", transparency=1000)
    Image.fromarray(_deep("turned")).save(folder / "png-16-grey-exif-6.png", exif=_exif(6))


def _write_tiffs(folder):
    def write(name, values, photometric="minisblack", **tags):
        tifffile.imwrite(folder / f"tiff-{name}.tif", values, photometric=photometric, **tags)

    def turned(orientation):
        return [(ExifTags.Base.Orientation.value, "H", 1, orientation, True)]

    with_gaps = _values("gaps", None, np.float32, -3, 9)
    with_gaps[0, :3] = np.nan, np.inf, -np.inf
    write("8-miniswhite", _values("white"), "miniswhite")
    write("8-turned", _values("8-turned"), extratags=turned(6))
    write("8-planar", _values("planes", 3).transpose(2, 0, 1), "rgb", planarconfig="separate")
    write("16-grey", _deep("tiff"))
    write("16-signed", _values("signed", None, np.int16, -1000, 2000))
    write("16-miniswhite", _deep("white"), "miniswhite")
    write("16-rgb", _deep("tiff-rgb", 3), "rgb")
    write("16-planar", _deep("planes", 3).transpose(2, 0, 1), "rgb", planarconfig="separate")
    write("16-rgba", _deep("tiff-rgba", 4), "rgb", extrasamples=["unassalpha"])
    write("16-rgb-extra-band", _deep("extra", 4), "rgb", extrasamples=["unspecified"])
    write("16-grey-alpha", _deep("tiff-alpha", 2), planarconfig="contig", extrasamples=["unassalpha"])
    write("16-miniswhite-alpha", _deep("both", 2), "miniswhite", planarconfig="contig", extrasamples=["unassalpha"])
    write("16-turned", _deep("tiff-turned"), extratags=turned(7))
    write("float-grey", _values("float", None, np.float32, 0.2, 0.7))
    write("float-rgb", _values("float-rgb", 3, np.float32, -2, 5), "rgb")
    write("float-miniswhite", _values("float-white", None, np.float32), "miniswhite")
    write("float-not-finite", with_gaps)


def _write_dicoms(folder):
    import pydicom

    def write(name, values, photometric="MONOCHROME2", **elements):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        dataset.set_pixel_data(values, photometric, 8 * values.itemsize)
        dataset.update(elements)
        dataset.save_as(folder / f"dicom-{name}.dcm", enforce_file_format=True)

    window = {"WindowCenter": 1500, "WindowWidth": 2000}
    write("no-window", _deep("dicom"))
    write("window", _deep("dicom"), **window)
    write("sigmoid", _deep("dicom"), **window, VOILUTFunction="SIGMOID")
    write("rescaled", _deep("dicom"), **window, RescaleSlope=2, RescaleIntercept=-1024)
    write("monochrome1", _deep("dicom"), "MONOCHROME1")
    write("monochrome1-window", _deep("dicom"), "MONOCHROME1", **window, PresentationLUTShape="INVERSE")
    write("8-bit", _values("dicom"))
    write("8-bit-monochrome1", _values("dicom"), "MONOCHROME1")
    write("rgb", _values("dicom", 3), "RGB")


def write_files_of_every_kind(folder):
    """Losslessly stored images, one for each way through the decoder."""
    folder.mkdir(parents=True)
    for write in (_write_8_bit, _write_16_bit_pngs, _write_tiffs, _write_dicoms):
        write(folder)
    return {path.stem: path for path in sorted(folder.iterdir())}


def arrays_of_every_kind():
    return {
        "uint8": _values("a"),
        "uint8-rgb": _values("b", 3),
        "uint8-channels-first": _values("c", 3).transpose(2, 0, 1),
        "uint8-grey-alpha": _values("d", 2),
        "uint8-rgba": _values("e", 4),
        "bool": _values("f") > 128,
        "float-to-1": _values("g", 3, np.float32, 0.2, 0.7),
        "float-to-1-rgba": _values("h", 4, np.float32, 0.2, 0.7),
        "float-to-1-channels-first": _values("i", 1, np.float64, 0.2, 0.7).transpose(2, 0, 1),
        "float-to-255": _values("j", None, np.float64),
        "float-above-255": _values("k", None, np.float32, 100, 900),
        "float-negative": _values("l", 3, np.float32, -1, 1),
        "int32-to-255": _values("m", None, np.int32),
        "int32-above-255": _values("n", None, np.int32, 100, 90_000),
        "int16-negative": _values("o", None, np.int16, -1000, 2000),
        "uint16": _deep("p"),
        "uint16-to-255": _values("q", None, np.uint16),
        "uint16-rgba": _deep("r", 4),
    }
