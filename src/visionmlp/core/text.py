"""Text files in the encodings that spreadsheets and editors save."""

import codecs
from pathlib import Path

from visionmlp.core import limits
from visionmlp.core.errors import UserError

GUESSED_ENCODING = "cp1252"
# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path) -> tuple[str, str]:
    """The file's text, and its encoding."""
    try:
        if path.stat().st_size > limits.MAX_SHEET_BYTES:
            raise UserError(f"{path} is above the limit of {limits.MAX_SHEET_BYTES / limits.GIB:g} GiB for a sheet.")
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    for encoding in _encodings(raw):
        try:
            # Old Windows programs end a file with Ctrl-Z.
            return raw.decode(encoding).rstrip("\x1a\0"), encoding
        except UnicodeDecodeError:
            continue
    raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _encodings(raw: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return [encoding]
    head = raw[:1000].rstrip(b"\0")
    if head.count(0) > len(head) // 8:
        return ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    return ["utf-8", GUESSED_ENCODING]
