"""What a zip or tar archive holds, as the folder that unpacking it would give."""

import os
import posixpath
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from visionmlp.core import limits
from visionmlp.core.errors import UserError, listed
from visionmlp.core.naming import option
from visionmlp.data.findings import Finding
from visionmlp.data.sources.members import Archive, Member, UnreadableMember
from visionmlp.data.sources.tar_files import tar_members
from visionmlp.data.sources.walking import HEAD_BYTES, RUN_FILES, has_image_suffix, is_clutter, starts_like_an_image
from visionmlp.data.sources.zip_files import ZipMember, zip_members
from visionmlp.images import UnreadableImage

COMPRESSED_TAR_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
ARCHIVE_SUFFIXES = (".zip", ".tar", *COMPRESSED_TAR_SUFFIXES, ".7z", ".rar")
# Files with these are not opened to see whether they are images. A shard has one or more beside each image.
_NO_IMAGES = (".cls", ".json", ".txt", ".xml", ".csv", ".npy", ".parquet", *ARCHIVE_SUFFIXES)


@dataclass
class Listing:
    """Names start at `root`, and have `/` between folders."""

    root: Path  # the archive, or a folder in it
    images: dict[str, Member] = field(default_factory=dict)
    others: dict[str, Member] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)  # those with an entry of their own, which may be empty
    findings: list[Finding] = field(default_factory=list)

    def below(self, folder: str) -> "Listing":
        if not folder:
            return self
        start = f"{folder}/"
        inner = Listing(self.root / folder, findings=self.findings)
        for own, kept in ((self.images, inner.images), (self.others, inner.others)):
            kept.update((name.removeprefix(start), member) for name, member in own.items() if name.startswith(start))
        inner.folders = {name.removeprefix(start) for name in self.folders if name.startswith(start)}
        return inner

    def folders_in(self, home: str) -> list[str]:
        """`home` is empty, or ends with a slash."""
        inside = [name.removeprefix(home) for name in self.folders if name.startswith(home)]
        return sorted(name for name in inside if "/" not in name)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and os.path.isfile(path)  # noqa: PTH113 (that one can raise)


def archive_of(path: Path) -> Path | None:
    """The archive that `path` is, or that it leads into, as `scans.zip/labels.csv` does."""
    return next(filter(is_archive, (path, *path.parents)), None)


def name_inside(archive: Path, path: Path) -> str:
    """Empty for the archive itself."""
    return "/".join(path.relative_to(archive).parts)


def list_archive(path: Path, encoding: str | None = None) -> Listing:
    if path.suffix.lower() in (".7z", ".rar"):
        raise UserError(f"{path} is a kind of archive that is not read. Unpack it, or pack it as zip or tar.")
    archive = Archive.at(path)
    listing = Listing(path)
    members = []
    for member in zip_members(archive, encoding) if path.suffix.lower() == ".zip" else tar_members(archive):
        name = posixpath.normpath(member.name).lstrip("/")
        if any(is_clutter(step) and step != ".." for step in name.split("/") if step):
            continue
        if member.name.endswith("/"):
            listing.folders.add(name)
        else:
            members.append(member if name == member.name else replace(member, name=name))
        if len(members) > limits.MAX_ARCHIVE_FILES:
            raise UserError(f"{path} has more than {limits.MAX_ARCHIVE_FILES:,} files, which is the limit. Divide it.")

    counts = Counter(member.name for member in members)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise UserError(f"{path} holds several files of one name: {listed(repeated, 5)}. Pack it again.")
    runs = _run_folders(counts)
    for member in sorted(members, key=lambda member: member.name.split("/")):  # the order of a walk through folders
        if not member.name.startswith(runs):
            (listing.images if _is_image(member) else listing.others)[member.name] = member
    if links := [f"{name}: {one.cause}" for name, one in listing.others.items() if isinstance(one, UnreadableMember)]:
        listing.findings.append(Finding(f"Some entries of {path} are not read, and may stand for images:", links))
    legacy = [name for name, one in listing.images.items() if isinstance(one, ZipMember) and one.has_legacy_name]
    if legacy and not encoding:
        summary = f"Some names in {path} are not UTF-8, and were read as code page 437, which is a guess."
        listing.findings.append(Finding(f"{summary} If these look wrong, give {option('encoding')}:", legacy[:10]))
    return listing


def _run_folders(names: Counter[str]) -> tuple[str, ...]:
    """A run's plots are not data."""
    found = Counter(name.rpartition("/")[0] for name in names if name.rpartition("/")[2] in RUN_FILES)
    return tuple(f"{folder}/" for folder, count in found.items() if folder and count == len(RUN_FILES))


def _is_image(member: Member) -> bool:
    if has_image_suffix(member.name):
        return True
    if member.name.lower().endswith(_NO_IMAGES):
        return False
    try:
        return starts_like_an_image(member.head(HEAD_BYTES))
    except UnreadableImage:
        return False
