"""Text files in the encodings that spreadsheets and editors save."""

import math
from pathlib import Path

from charset_normalizer import from_bytes

from visionmlp.core import limits
from visionmlp.core.errors import UserError

WINDOWS_ENCODING = "cp1252"
_LIKELY = ["utf_32", "utf_16", "utf_8", WINDOWS_ENCODING]
# Only these put zero bytes inside text. Offered for other files, they would read any bytes as Chinese.
_LIKELY_WITH_ZEROS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]


def read_text(path: Path) -> tuple[str, str]:
    """The file's text, and its encoding."""
    try:
        if path.stat().st_size > limits.MAX_SHEET_BYTES:
            raise UserError(f"{path} is above the limit of {limits.MAX_SHEET_BYTES / limits.GIB:g} GiB for text.")
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    likely = _LIKELY_WITH_ZEROS if b"\0" in raw.rstrip(b"\0") else _LIKELY
    matches = from_bytes(raw, cp_isolation=likely, threshold=math.inf, preemptive_behaviour=False)
    if not matches:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    # Nearly any bytes are valid Windows-1252, and on a few short lines the library may rank it above UTF-8.
    match = min(matches, key=lambda match: match.encoding == WINDOWS_ENCODING)
    # Old Windows programs end a file with Ctrl-Z.
    return str(match).rstrip("\x1a\0"), match.encoding
