"""A decoding plug-in for pydicom, on imagecodecs. pydicom's own plug-ins for these compressions need more packages."""

from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid

_END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    if _END_OF_IMAGE not in encoded:  # libjpeg would fill the rest with grey.
        raise ValueError("the compressed frame has no end")
    # With a buffer of the header's size, a frame that claims to be larger fails before memory is spent on it.
    out: Any = bytearray(runner.frame_length(unit="pixels") * runner.pixel_dtype.itemsize)
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        frame = imagecodecs.jpegls_decode(encoded, out=out)
    elif runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        frame = imagecodecs.jpeg2k_decode(encoded, out=out)
    else:
        # The same space in and out leaves the components as they are. pydicom converts them by the header.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        frame = imagecodecs.jpeg_decode(encoded, colorspace=space, outcolorspace=space, out=out)
    runner.set_option("planar_configuration", 0)
    return np.ascontiguousarray(frame).astype(runner.pixel_dtype).tobytes()
