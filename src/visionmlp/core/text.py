"""Text files in the encodings that spreadsheets and editors save."""

import math
import re
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option

WESTERN = "cp1252"
# Nothing in a file says that it has one of these, so each is a guess.
GUESSED_ENCODINGS = {WESTERN: "Windows-1252", "cp1251": "Windows-1251", "gbk": "GBK", "cp932": "Shift-JIS"}
_LIKELY = ["utf_32", "utf_16", "utf_8", *GUESSED_ENCODINGS]
# Only these put zero bytes inside text. Offered for other files, they would read any bytes as Chinese.
_LIKELY_WITH_ZEROS = ["utf_32", "utf_16", "utf_16_le", "utf_16_be"]
# Western text has an accent here and there. The other scripts have whole words outside ASCII.
_WORD_OUTSIDE_ASCII = re.compile(rb"[\x80-\xff]{3}")
_MORE_THAN_LONE_ACCENTS = re.compile(rb"[\x80-\xff]{2}|[\x81-\x9f]")
_NEAR_TIE = 0.03


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """The file's text, and its encoding, which is detected unless it is given."""
    try:
        if path.stat().st_size > limits.MAX_SHEET_BYTES:
            raise UserError(f"{path} is above the limit of {limits.MAX_SHEET_BYTES / limits.GIB:g} GiB for text.")
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        text, encoding = (raw.decode(encoding), encoding) if encoding else _detect(path, raw)
    except UnicodeError as error:
        raise UserError(f"{path} is not text in {encoding} ({error}). Give another {option('encoding')}.") from error
    # Old Windows programs end a file with Ctrl-Z.
    return text.removeprefix("\ufeff").rstrip("\x1a\0"), encoding


def _detect(path: Path, raw: bytes) -> tuple[str, str]:
    likely = _LIKELY_WITH_ZEROS if b"\0" in raw.rstrip(b"\0") else _LIKELY
    matches = from_bytes(raw, cp_isolation=likely, threshold=math.inf, preemptive_behaviour=False)
    if not matches:
        known = ", ".join(["UTF-8", "UTF-16", *GUESSED_ENCODINGS.values()])
        raise UserError(f"{path} is not text in any of {known}. Save it as UTF-8.")

    def doubt(match: CharsetMatch) -> float:
        """On a few short lines the library finds several readings equally good, or ranks a guess above UTF-8."""
        if match.encoding not in GUESSED_ENCODINGS:
            return -1
        if WESTERN not in match.could_be_from_charset:
            return match.chaos
        if not _MORE_THAN_LONE_ACCENTS.search(raw):
            return -_NEAR_TIE
        return match.chaos + (_NEAR_TIE if _WORD_OUTSIDE_ASCII.search(raw) else -_NEAR_TIE)

    best = min(matches, key=doubt)
    is_western = best.encoding in GUESSED_ENCODINGS and WESTERN in best.could_be_from_charset
    return str(best), WESTERN if is_western else best.encoding
