"""The members of a zip archive."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from visionmlp.core.errors import UserError, first_line
from visionmlp.core.naming import option
from visionmlp.data.sources.members import Archive, Member

_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800  # among a member's flags
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_OTHER_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
# The header before each member ends with the lengths of the name and the extra field, which follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


@dataclass(frozen=True, slots=True)
class ZipMember(Member):
    compressed_size: int
    method: int
    checksum: int
    has_legacy_name: bool  # in an encoding that the archive does not state

    def _read(self, count: int) -> bytes:
        info = zipfile.ZipInfo(self.name)
        info.file_size, info.compress_size = self.size, self.compressed_size
        info.compress_type, info.CRC = self.method, self.checksum
        # A ZipFile would load the whole directory again in each worker, and forked ones cannot share its position.
        with self.archive.open() as file:
            file.seek(self.position)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
            return zipfile.ZipExtFile(file, "r", info).read(count)


def zip_members(archive: Archive, encoding: str | None) -> Iterator[Member]:
    """A folder's name ends with a slash. `encoding` is for names that are not UTF-8."""
    try:
        with archive.open() as file, zipfile.ZipFile(file) as opened:
            infos = opened.infolist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, UnicodeError) as error:
        raise UserError(
            f"{archive.path} is damaged, cut short, or not a zip archive ({first_line(error)}). "
            "Copy or download it again."
        ) from error
    if any(info.volume for info in infos) or Path(archive.path).with_suffix(".z01").exists():
        raise UserError(f"{archive.path} is the last of several parts. Join them: zip -s 0 FILE.zip -O WHOLE.zip")
    for info in infos:
        if info.flag_bits & _ENCRYPTED:
            raise UserError(f"{archive.path} is locked with a password. Unpack it, or zip it again without one.")
        if info.compress_type not in _METHODS:
            method = _OTHER_METHODS.get(info.compress_type, f"method {info.compress_type}")
            raise UserError(
                f"{archive.path} is compressed with {method}, which is not read. Unpack it, or zip it with Deflate."
            )
        name, is_legacy = _name_of(archive, info, encoding)
        sizes = info.file_size, info.compress_size
        yield ZipMember(archive, name, info.header_offset, *sizes, info.compress_type, info.CRC, is_legacy)


def _name_of(archive: Archive, info: zipfile.ZipInfo, encoding: str | None) -> tuple[str, bool]:
    name, is_legacy = info.orig_filename, False
    if not info.flag_bits & _NAME_IS_UTF8 and not name.isascii():
        # macOS and Linux write UTF-8 without saying so. Windows writes its own code page, which zipfile takes for 437.
        raw, is_legacy = name.encode("cp437"), True
        with suppress(UnicodeError):
            name, is_legacy = raw.decode(), False
        if is_legacy and encoding:
            try:
                name = raw.decode(encoding)
            except UnicodeError as error:
                advice = f"Give another {option('encoding')}."
                raise UserError(f"The name {raw!r} in {archive.path} is not text in {encoding}. {advice}") from error
    return name.replace("\\", "/"), is_legacy  # PowerShell writes backslashes.
