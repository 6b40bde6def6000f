import sys

import numpy as np
import pytest

from tests.data.helpers import labels_by_id, noise
from visionmlp import UserError
from visionmlp.images import decode, render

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


def test_an_enhanced_file_has_its_window_in_a_group(tmp_path):
    window, group = pydicom.Dataset(), pydicom.Dataset()
    window.update({"WindowCenter": 100, "WindowWidth": 200, "VOILUTFunction": "LINEAR_EXACT"})
    group.FrameVOILUTSequence = [window]
    pixels = render(decode(write(tmp_path / "a.dcm", dataset(SharedFunctionalGroupsSequence=[group]))))
    np.testing.assert_allclose(pixels[..., 0], np.clip(STORED / 200, 0, 1) * 255, atol=0.51)


def test_several_frames_give_the_first(tmp_path):
    frames = noise(0, (3, 8, 8))
    picture = decode(write(tmp_path / "a.dcm", dataset(frames)))
    assert picture.frames == 3
    np.testing.assert_array_equal(render(picture)[..., 0], frames[0])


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


def test_a_missing_decoder_is_named(tmp_path):
    syntax = pydicom.uid.JPEGLosslessSV1
    if pydicom.pixels.get_decoder(syntax).is_available:
        pytest.skip("the plug-in is installed")
    content = dataset(PixelData=pydicom.encaps.encapsulate([b"\xff\xd8\xff\xd9"]))
    content.file_meta.TransferSyntaxUID = syntax
    with pytest.raises(UserError, match=r"a\.dcm cannot be read: .*JPEG Lossless.*pylibjpeg-libjpeg"):
        decode(write(tmp_path / "a.dcm", content))


def test_missing_pydicom_is_named(tmp_path, monkeypatch):
    path = write(tmp_path / "a.dcm", dataset())
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UserError, match=r"a\.dcm cannot be read: .*visionmlp\[dicom\]"):
        render(decode(path))
