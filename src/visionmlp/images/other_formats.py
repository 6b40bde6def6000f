"""Files that stand where an image should, told by their first bytes, so that they are not called damaged."""

import re

_CONVERT = "which is not read; convert it to PNG, TIFF or JPEG"
_CAUSES = {
    rb"version https://git-lfs": "it is a Git LFS pointer, and not the file itself; run `git lfs pull` in its clone",
    rb"[./]*(\.git/|/)annex/objects/": "it is a git-annex pointer, and not the file itself; run `git annex get` on it",
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)(?!.{0,48}avi[fs])": (
        "it is HEIC (HEIF), which is not read; convert it to JPEG or PNG, as with libheif's `heif-convert`"
    ),
    rb"\xff\x0a|\0\0\0\x0cJXL ": f"it is JPEG XL, {_CONVERT}",
    rb"8BPS": f"it is a Photoshop document, {_CONVERT}",
    rb"%PDF": f"it is a PDF document, {_CONVERT}",
    rb"\x76\x2f\x31\x01": f"it is OpenEXR, {_CONVERT}",
    rb"\x5c\x01\0\0|\0\0\x01\x5c": "it is a NIfTI volume, which is not read; save its slices as TIFF or PNG",
    rb"\x93NUMPY": "it is a NumPy .npy file; load it and give the array, or save it in an .npz file as `images`",
    rb"PK\x03\x04|\x1f\x8b": "it is a zip or gzip archive; unpack it",
    rb"(?i)\s*<(!doctype html|html)": "it is a web page, as a failed download leaves; download the file again",
    rb"\s*<(\?xml|svg)": "it is XML or SVG text, and holds no pixels; download it again, or convert it to PNG",
}


def why_not_read(head: bytes) -> str | None:
    """What a file that starts with these bytes is, and what to do. None for any other file."""
    for start, cause in _CAUSES.items():
        if re.match(start, head, re.DOTALL):
            return cause
    return None
