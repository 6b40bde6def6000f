import sys

import imagecodecs
import numpy as np
import pytest

from tests.data.helpers import labels_by_id, noise, prepare
from visionmlp import UserError
from visionmlp.images import Preprocessing, decode, fingerprint, fingerprints, render

pydicom = pytest.importorskip("pydicom")

STORED = (np.arange(16 * 16, dtype=np.uint16) * 16).reshape(16, 16)


def dataset(values=STORED, photometric="MONOCHROME2", **elements):
    content = pydicom.Dataset()
    content.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    content.set_pixel_data(values, photometric, values.itemsize * 8)
    content.update(elements)
    return content


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    content.save_as(path, enforce_file_format=True)
    return path


def test_both_monochromes_give_rescale_then_window_then_one_inversion(tmp_path):
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowWidth": [2002, 50]}
    plain = dataset(WindowCenter=[1500.5, 10], **rescale)
    # The same picture, counted down from 4095.
    negative = dataset(4095 - STORED, "MONOCHROME1", WindowCenter=[4690.5, 10], **rescale)
    negative.PresentationLUTShape = "INVERSE"
    expected = np.rint(np.clip((STORED * 2.0 - 1000 - 1500) / 2001 + 0.5, 0, 1) * 255)
    for name, content in (("IM0001", plain), ("1.2.840.113619.2", negative)):
        np.testing.assert_array_equal(render(decode(write(tmp_path / "a" / name, content)))[..., 0], expected)
    assert sorted(labels_by_id(tmp_path)) == ["a/1.2.840.113619.2", "a/IM0001"]


def test_without_a_window_the_values_are_stretched(tmp_path):
    pixels = render(decode(write(tmp_path / "a.dcm", dataset(photometric="MONOCHROME1"))))
    np.testing.assert_array_equal(pixels.ravel(), np.arange(256)[::-1])


@pytest.mark.parametrize(("modality", "keeps_levels"), [("CT", True), ("MR", False)])
def test_without_a_window_a_new_model_keeps_the_levels_that_have_units(tmp_path, modality, keeps_levels):
    for number in range(12):
        values = noise(number, (8, 8)).astype(np.uint16) + 1000 * (number % 2)
        write(tmp_path / "ab"[number % 2] / f"{number}.dcm", dataset(values, Modality=modality))
    steps = prepare(tmp_path).preprocessing
    dark, bright = (steps.pixels(tmp_path / name) for name in ("a/0.dcm", "b/1.dcm"))
    assert (dark.max() < bright.min()) == keeps_levels


def test_an_enhanced_file_has_its_window_in_a_group(tmp_path):
    window, group = pydicom.Dataset(), pydicom.Dataset()
    window.update({"WindowCenter": 100, "WindowWidth": 200, "VOILUTFunction": "LINEAR_EXACT"})
    group.FrameVOILUTSequence = [window]
    pixels = render(decode(write(tmp_path / "a.dcm", dataset(SharedFunctionalGroupsSequence=[group]))))
    np.testing.assert_allclose(pixels[..., 0], np.clip(STORED / 200, 0, 1) * 255, atol=0.51)


def test_of_several_frames_the_chosen_or_the_representative_one_is_read(tmp_path):
    frames = noise(0, (3, 8, 8))
    picture = decode(write(tmp_path / "a.dcm", dataset(frames)))
    assert picture.frames == 3
    np.testing.assert_array_equal(render(picture)[..., 0], frames[0])
    path = write(tmp_path / "b.dcm", dataset(frames, RepresentativeFrameNumber=2))
    for frame, index in ((0, 1), (3, 2), (None, 0)):
        steps = Preprocessing((8, 8), 1, (0,), (1,), frame=frame)
        np.testing.assert_array_equal(steps.pixels(path)[..., 0], frames[index])


def test_a_file_without_the_usual_header_is_read_by_its_extension(tmp_path):
    content = dataset()
    del content.file_meta
    content.save_as(tmp_path / "old.dcm", implicit_vr=True)
    np.testing.assert_array_equal(render(decode(tmp_path / "old.dcm")).ravel(), np.arange(256))


def test_a_file_without_pixels_says_so(tmp_path):
    content = dataset()
    del content.PixelData
    with pytest.raises(UserError, match=r"plan\.dcm cannot be read: .*no pixels"):
        decode(write(tmp_path / "plan.dcm", content))


def compressed(values, syntax, frame, photometric="MONOCHROME2", **elements):
    content = dataset(values, photometric, PixelData=pydicom.encaps.encapsulate([frame]), **elements)
    content.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    return content


def lossless_jpeg(values):
    if values.ndim == 3:
        return imagecodecs.jpeg8_encode(values, lossless=True, colorspace="RGB", outcolorspace="RGB")
    return imagecodecs.jpeg8_encode(values.view(np.uint16), lossless=True, bitspersample=16)


@pytest.mark.parametrize(
    ("syntax", "encode", "values"),
    [
        ("JPEGLosslessSV1", lossless_jpeg, STORED),
        ("JPEGLossless", lossless_jpeg, STORED.astype(np.int16) - 1000),
        ("JPEGLosslessSV1", lossless_jpeg, noise(0, (8, 6, 3))),
        ("JPEGLSLossless", imagecodecs.jpegls_encode, STORED),
        ("JPEGLSLossless", imagecodecs.jpegls_encode, noise(0, (8, 6, 3))),
        (
            "JPEG2000Lossless",
            lambda values: imagecodecs.jpeg2k_encode(values, 0),
            np.dstack([STORED, STORED.T] * 2)[..., :3],
        ),
    ],
)
def test_lossless_compressions_need_no_further_package(tmp_path, syntax, encode, values):
    content = compressed(values, syntax, encode(values), "RGB" if values.ndim == 3 else "MONOCHROME2")
    np.testing.assert_array_equal(decode(write(tmp_path / "a.dcm", content)).values.squeeze(), values)


def test_a_12_bit_jpeg_is_read(tmp_path):
    frame = imagecodecs.jpeg8_encode(STORED, 100, bitspersample=12)
    content = compressed(STORED, "JPEGExtended12Bit", frame, BitsStored=12, HighBit=11)
    np.testing.assert_allclose(decode(write(tmp_path / "a.dcm", content)).values[..., 0].astype(int), STORED, atol=4)


def test_a_frame_that_is_cut_too_large_or_a_video_is_named(tmp_path):
    frame = lossless_jpeg(STORED)
    for content, cause in (
        (compressed(STORED, "JPEGLosslessSV1", frame[:-40]), "cut short"),
        (compressed(STORED[:8], "JPEGLosslessSV1", frame), "damaged"),
        (compressed(STORED, "MPEG2MPML", frame), "MPEG2.* is not read"),
    ):
        with pytest.raises(UserError, match=rf"a\.dcm cannot be read: .*{cause}"):
            decode(write(tmp_path / "a.dcm", content))


def item(**elements):
    content = pydicom.Dataset()
    content.update(elements)
    return content


def table(entries, bits, first=0, stored_as="<u2"):
    content = pydicom.Dataset()
    content.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    content.add_new("LUTData", "OW", entries.astype(stored_as).tobytes())
    return [content]


@pytest.mark.parametrize("groups", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_an_enhanced_file_has_its_voi_table_in_a_group(tmp_path, groups):
    view = item(VOILUTSequence=table(np.arange(4096) * 16, 16))
    image = decode(write(tmp_path / "a.dcm", dataset(**{groups: [item(FrameVOILUTSequence=[view])]})))
    np.testing.assert_allclose(render(image).ravel(), np.arange(256), atol=1)
    assert fingerprints(image, render(image))[1] == fingerprint(np.rint(image.values / 257).astype(np.uint8))


@pytest.mark.parametrize("stored_as", ["<u2", "u1"])
def test_an_8_bit_voi_table_may_have_more_than_256_entries(tmp_path, stored_as):
    entries = np.rint(np.linspace(0, 1, 3000) ** 2 * 255)
    content = dataset(VOILUTSequence=table(entries, 8, 100, stored_as))
    expected = entries[np.clip(STORED.astype(int) - 100, 0, 2999)]
    np.testing.assert_array_equal(render(decode(write(tmp_path / "a.dcm", content)))[..., 0], expected)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_modality_table_may_state_any_depth(tmp_path, bits):
    content = dataset(ModalityLUTSequence=table(1023 - np.arange(4096) // 4, bits))
    np.testing.assert_array_equal(decode(write(tmp_path / "a.dcm", content)).values[..., 0], 1023 - STORED // 4)


@pytest.mark.parametrize(("slope", "intercept"), [(None, None), (None, -1024), (2, None)])
def test_an_empty_slope_or_intercept_changes_nothing(tmp_path, slope, intercept):
    image = decode(write(tmp_path / "a.dcm", dataset(RescaleSlope=slope, RescaleIntercept=intercept)))
    np.testing.assert_array_equal(image.values[..., 0], STORED * float(slope or 1) + (intercept or 0))


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("kind", "value", "limit"), [("SS", -30000, None), ("US", 35536, None), ("SS", -32000, -29000)]
)
def test_padding_is_black_and_outside_the_range(tmp_path, photometric, kind, value, limit):
    padded = np.pad(STORED.astype(np.int16), 4, constant_values=-30000)
    content = dataset(padded, photometric, RescaleSlope=2, RescaleIntercept=-1024)
    content.add_new("PixelPaddingValue", kind, value)
    if limit:
        content.add_new("PixelPaddingRangeLimit", kind, limit)
    ramp = np.arange(256)[:: -1 if photometric == "MONOCHROME1" else 1].reshape(16, 16)
    np.testing.assert_array_equal(render(decode(write(tmp_path / "a.dcm", content)))[..., 0], np.pad(ramp, 4))

    content.PixelData = np.full_like(padded, -30000).tobytes()
    with pytest.raises(UserError, match=r"a\.dcm cannot be read: .*nothing but .*padding"):
        decode(write(tmp_path / "a.dcm", content))


@pytest.mark.parametrize(
    ("elements", "shape"),
    [
        ({"PixelAspectRatio": [2, 1]}, (32, 16)),
        ({"PixelSpacing": [0.1, 0.2]}, (16, 32)),
        ({"SharedFunctionalGroupsSequence": [item(PixelMeasuresSequence=[item(PixelSpacing=[2, 1])])]}, (32, 16)),
        ({"PixelSpacing": [0, 0], "PixelAspectRatio": None}, (32, 32)),
    ],
)
def test_padding_keeps_the_shape_of_oblong_pixels(tmp_path, elements, shape):
    path = write(tmp_path / "a.dcm", dataset(np.full((16, 16), 200, np.uint8), **elements))
    shown = Preprocessing((32, 32), 1, (0,), (1,), "pad").pixels(path)[..., 0] > 0
    assert (shown.any(axis=1).sum(), shown.any(axis=0).sum()) == shape
    assert Preprocessing((32, 32), 1, (0,), (1,)).pixels(path).all()


@pytest.mark.parametrize(("rule", "low", "high"), [("-1000:400", -1000, 400), ("as-is", -1024, 3071)])
def test_an_intensity_rule_replaces_the_window_and_counts_in_the_modalitys_units(tmp_path, rule, low, high):
    elements = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 80}
    path = write(tmp_path / "a.dcm", dataset(STORED, "MONOCHROME1", BitsStored=12, HighBit=11, **elements))
    pixels = Preprocessing((16, 16), 1, (0,), (1,), high_depth=rule).pixels(path)[..., 0]
    np.testing.assert_allclose(pixels, 255 - np.clip((STORED - 1024.0 - low) / (high - low), 0, 1) * 255, atol=0.51)


def test_missing_pydicom_is_named(tmp_path, monkeypatch):
    path = write(tmp_path / "a.dcm", dataset())
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UserError, match=r"a\.dcm cannot be read: .*visionmlp\[dicom\]"):
        render(decode(path))
