"""The error that a user can mend, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the input. The message says what, where and how to mend it; the command exits with status 2."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence with the closest known words, with a leading space, or nothing if none is close."""
    close = get_close_matches(word, list(known), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""
