"""Text files in the encodings that spreadsheets and editors save."""

import math
from pathlib import Path

from charset_normalizer import from_bytes

from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option

# Among all its encodings, the library often takes a rare one for a few labels. Windows-1250 is left out too, since it
# wins every tie with Windows-1252, and would turn ñ, ã, è and å into other letters.
# Of those that the library finds equally good, the first is taken.
_ENCODINGS = ["utf_16", "utf_32", "cp1252", "cp1251", "cp932", "cp949", "gbk", "big5"]


def read_text(path: Path, encoding: str | None = None, content: bytes | None = None) -> tuple[str, str | None]:
    """The file's text, and its encoding in words if that is a guess. A file in an archive has `content`."""
    remedy = f"Save it as UTF-8, or name a sheet's encoding, as in {option('encoding', 'utf-16-le')}."
    raw = _read_bytes(path) if content is None else content
    guess = None
    try:
        text = raw.decode(encoding or "utf-8")
    except UnicodeError as error:
        if encoding:
            advice = f"Give another {option('encoding')}."
            raise UserError(f"{path} is not text in {encoding} ({error}). {advice}") from error
        # A sheet is mostly digits and marks, which the library's default threshold would reject as noise.
        matches = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf)
        if not matches:
            raise UserError(f"{path} is not text in a known encoding. {remedy}") from error
        best, *rivals = sorted((one.encoding for one in matches if not matches[0] < one), key=_ENCODINGS.index)
        text = str(matches[best])
        guess = None if matches[best].bom else best
        if guess and rivals:
            guess += f" ({' or '.join(rivals)} fits as well)"
    text = text.removeprefix("\ufeff").rstrip("\x1a\0")  # Old Windows programs end a file with Ctrl-Z.
    if "\0" in text:
        raise UserError(f"{path} holds zero bytes, so it is damaged, or UTF-16 without its mark. {remedy}")
    return text, guess


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > limits.MAX_SHEET_BYTES:
            raise UserError(f"{path} is above the limit of {limits.MAX_SHEET_BYTES / limits.GIB:g} GiB for text.")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
