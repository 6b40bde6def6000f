"""Small results that take long to work out, as JSON after a checksum."""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from visionmlp.data.cache.folder import AuditCache


def remembered(cache: AuditCache | None, key: str, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, which JSON must be able to hold. `key` must say all that it depends on."""
    if cache is None:
        return compute()
    if file := cache.open(key):
        with file, suppress(OSError, ValueError):
            return read_checked(file, key)
    result = compute()
    content = checked(result, key)
    cache.write(key, len(content), lambda file: file.write(content))
    return result


def checked(result: Any, key: str) -> bytes:
    content = json.dumps(result, separators=(",", ":")).encode()
    return _checksum(content, key) + content


def read_checked(file: IO[bytes], key: str, length: int = -1) -> Any:
    """The inverse of `checked`. Raises ValueError for what is damaged, or was written for another key."""
    checksum, _, content = file.read(length).partition(b"\n")
    if checksum + b"\n" != _checksum(content, key):
        raise ValueError("The checksum is wrong.")
    return json.loads(content)


def _checksum(content: bytes, key: str) -> bytes:
    return b"%08x\n" % zlib.crc32(content, zlib.crc32(key.encode(errors="surrogatepass")))
