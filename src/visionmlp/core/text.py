"""Text files in the encodings that spreadsheets and editors save."""

import math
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


def read_text(path: Path, encoding: str | None = None, content: bytes | None = None) -> tuple[str, str]:
    """The file's text, and its encoding, which is detected unless it is given. A file in an archive has `content`."""
    raw = _read_bytes(path) if content is None else content
    try:
        text, encoding = (raw.decode(encoding), encoding) if encoding else _detect(path, raw)
    except UnicodeError as error:
        raise UserError(f"{path} is not text in {encoding} ({error}). Give another {option('encoding')}.") from error
    # Old Windows programs end a file with Ctrl-Z.
    return text.removeprefix("\ufeff").rstrip("\x1a\0"), encoding


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > limits.MAX_SHEET_BYTES:
            raise UserError(f"{path} is above the limit of {limits.MAX_SHEET_BYTES / limits.GIB:g} GiB for text.")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _detect(path: Path, raw: bytes) -> tuple[str, str]:
    likely = _LIKELY_WITH_ZEROS if b"\0" in raw.rstrip(b"\0") else _LIKELY
    matches = from_bytes(raw, cp_isolation=likely, threshold=math.inf, preemptive_behaviour=False)
    if not matches:
        known = ", ".join(["UTF-8", "UTF-16", *GUESSED_ENCODINGS.values()])
        raise UserError(f"{path} is not text in any of {known}. Save it as UTF-8.")
    best = min(matches, key=_rank)
    return str(best), WESTERN if _is_western(best) else best.encoding


def _rank(match: CharsetMatch) -> tuple[bool, float, bool]:
    """On a few short lines the library may rank a guess above UTF-8, or find several guesses equally good."""
    return match.encoding in GUESSED_ENCODINGS, match.chaos, not _is_western(match)


def _is_western(match: CharsetMatch) -> bool:
    return match.encoding in GUESSED_ENCODINGS and WESTERN in match.could_be_from_charset
