"""The members of a tar archive. Only one that is not compressed can be read at any position."""

import posixpath
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

from visionmlp.core import limits
from visionmlp.core.errors import UserError, first_line
from visionmlp.data.sources.members import Archive, Member, PlainMember, UnreadableMember

_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


def tar_members(archive: Archive) -> Iterator[Member]:
    """A folder's name ends with a slash."""
    files: dict[str, Member] = {}
    links = []
    for info in _headers(archive):
        name = posixpath.normpath(info.name)
        if info.isdir():
            yield PlainMember(archive, f"{name}/", info.offset, 0)
        elif info.islnk() or info.issym():
            links.append(info)
        elif info.isreg() and not info.issparse():
            files[name] = PlainMember(archive, name, info.offset_data, info.size)
            yield files[name]
        else:
            yield UnreadableMember(archive, name, info.offset, 0, "it is a sparse file, a pipe or a device; unpack it")
    for info in links:
        name = posixpath.normpath(info.name)
        target = posixpath.join(posixpath.dirname(name), info.linkname) if info.issym() else info.linkname
        if linked := files.get(posixpath.normpath(target)):
            yield replace(linked, name=name)
        else:
            cause = f"it is a link to {info.linkname}, which is no file of the archive; pack with `tar --dereference`"
            yield UnreadableMember(archive, name, info.offset, 0, cause)


def _headers(archive: Archive) -> Iterator[tarfile.TarInfo]:
    with archive.open() as file:
        _refuse_compressed(archive, file.read(8))
        file.seek(0)
        try:
            with tarfile.open(fileobj=file, mode="r:", encoding="utf-8", errors="backslashreplace") as opened:
                while info := opened.next():
                    yield info
                    opened.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                _check_end(archive, file, opened.offset)
        except (tarfile.TarError, OSError) as error:
            raise UserError(
                f"{archive.path} is damaged, cut short, or not a tar archive ({first_line(error)}). "
                "Copy or download it again."
            ) from error


def _refuse_compressed(archive: Archive, head: bytes) -> None:
    for start, program in _COMPRESSORS.items():
        if head.startswith(start):
            raise UserError(
                f"{archive.path} is compressed, so its images cannot be read in any order. "
                f"Decompress it with `{program} -d`, and give the .tar file."
            )


def _check_end(archive: Archive, file: IO[bytes], position: int) -> None:
    """tarfile takes a missing or damaged header for the end, and the images after it would be lost unnoticed."""
    file.seek(position)
    rest = file.read(limits.MIB)
    if len(rest) < tarfile.BLOCKSIZE:
        raise UserError(f"{archive.path} is cut short: it lacks its end mark. Copy or download it again.")
    if any(rest):
        raise UserError(
            f"{archive.path} is damaged after byte {position:,}, or is several archives joined. "
            "Copy or download it again, or keep the archives apart in one folder."
        )
