"""Writes the unlabelled images of benchmarks/pretraining_sources.yaml, in folders to be drawn equally often.

    python benchmarks/pretraining_data.py CLONES OUT

CLONES holds each repository as OWNER/NAME, bare or not. While any is missing, this prints the commands that fetch
them. A stopped run goes on where it was. Use another OUT for --narrow, and after taking a set off the list.
"""

import argparse
import hashlib
import io
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import yaml
from PIL import Image, ImageOps, ImageStat

SIDE = 224  # the most that a picture's shorter side may be
SMALLEST = 64  # An original with a shorter side than this would teach only blur.
BLANK = 3  # A tile whose grey levels deviate less than this shows only background.


@dataclass
class Source:
    id: str
    kind: str
    name: str
    credit: str
    licence: str
    evidence: str
    repository: str
    commit: str
    images: list[str]
    cap: int
    leave_out: list[str] = field(default_factory=list)
    narrow: int = 0
    tiles: int = 0
    folders: int = 1
    file: str = ""


def git(source: Source, clones: Path) -> list[str]:
    return ["git", "-C", str(clones / source.repository)]


def how_to_get(source: Source, clones: Path) -> str | None:
    """The command that fetches a source, or None if it is there."""
    address = f"https://github.com/{source.repository}"
    if source.file:
        if (clones / source.file).is_file():
            return None
        download = f"{address}/raw/{source.commit}/{source.images[0]}"
        return shlex.join(["curl", "-fL", "--create-dirs", "-o", str(clones / source.file), download])
    if not (clones / source.repository).is_dir():
        return shlex.join(["git", "clone", "--bare", address, str(clones / source.repository)])
    if subprocess.run([*git(source, clones), "cat-file", "-e", source.commit], capture_output=True).returncode:
        return shlex.join([*git(source, clones), "fetch", address, source.commit])
    return None


def matches(path: str, globs: list[str]) -> bool:
    return any(fnmatchcase(path, glob) for glob in globs)


def originals(source: Source, clones: Path, cap: int) -> Iterator[tuple[str, bytes]]:
    """The hash and content of each file. Taking them in the order of their hashes makes a fixed random sample."""
    if source.file:
        content = (clones / source.file).read_bytes()
        yield hashlib.sha1(content).hexdigest(), content
        return
    listing = subprocess.check_output([*git(source, clones), "ls-tree", "-rz", source.commit], encoding="utf-8")
    blobs = set()
    for entry in listing.split("\0")[:-1]:
        details, path = entry.split("\t", 1)
        if matches(path, source.images) and not matches(path, source.leave_out):
            blobs.add(details.split()[2])
    if not blobs:
        sys.exit(f"No file of {source.repository} matches {source.images}. Correct the globs of {source.id}.")
    command = [*git(source, clones), "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdin and reader.stdout
        for blob in sorted(blobs)[:cap]:
            reader.stdin.write(f"{blob}\n".encode())
            reader.stdin.flush()
            size = reader.stdout.readline().split()[-1]
            if size == b"missing":
                sys.exit(f"The clone of {source.repository} lacks the file {blob}. Clone it again, with no filter.")
            yield blob, reader.stdout.read(int(size) + 1)[:-1]


def jpeg(image: Image.Image) -> bytes:
    scale = min(1, SIDE / min(image.size))
    small = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS)
    small.info.clear()  # A comment would make identical pictures into different files.
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def pictures(content: bytes, tiles: int, seed: int) -> list[bytes]:
    """The whole image, and then squares from random places in it, of up to half its shorter side."""
    with Image.open(io.BytesIO(content)) as file:
        if not tiles:
            file.draft("RGB", (SIDE, SIDE))
        image = ImageOps.exif_transpose(file).convert("RGB")
    random = np.random.default_rng(seed)
    shorter = min(image.size)
    if shorter < SMALLEST:
        return []
    found = [jpeg(image)]
    for _ in range(tiles):
        side = min(shorter, int(random.uniform(SIDE, max(SIDE, shorter / 2))))
        left, top = random.integers([image.width - side + 1, image.height - side + 1]).tolist()
        tile = image.crop((left, top, left + side, top + side))
        if ImageStat.Stat(tile.convert("L")).stddev[0] >= BLANK:
            found.append(jpeg(tile))
    return found


def write_source(source: Source, clones: Path, out: Path, cap: int, written: set[bytes]) -> None:
    for blob, content in originals(source, clones, cap):
        seed = int(blob, 16)
        folder = out / source.kind
        if source.folders > 1:
            folder = out / f"{source.kind}-{seed % source.folders + 1}"
        stem = f"{source.id}-{blob[:12]}"
        if (folder / f"{stem}-0.jpg").exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        # The whole image, number 0, is written last, so that it marks its original as done.
        for number, picture in reversed(list(enumerate(pictures(content, source.tiles, seed)))):
            digest = hashlib.sha1(picture).digest()
            if digest not in written:
                written.add(digest)
                (out / ".part").write_bytes(picture)
                (out / ".part").replace(folder / f"{stem}-{number}.jpg")


def print_counts(out: Path) -> None:
    print(f"{'Folder':24}{'Originals':>10}{'With tiles':>12}")
    for folder in [*sorted(out.glob("*/")), out]:
        names = [file.name for file in folder.rglob("*.jpg")]
        whole = sum(name.endswith("-0.jpg") for name in names)
        print(f"{'all' if folder == out else folder.name:24}{whole:10,}{len(names):12,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--narrow", action="store_true", help="only the narrow set, to compare the broad one with")
    arguments = parser.parse_args()
    entries = yaml.safe_load(Path(__file__).with_name("pretraining_sources.yaml").read_text(encoding="utf-8"))
    sources = [Source(**entry) for entry in entries]
    if arguments.narrow:
        sources = [source for source in sources if source.narrow]
    commands = list(filter(None, [how_to_get(source, arguments.clones) for source in sources]))
    if commands:
        sys.exit("\n".join(["# Some sources are missing. These commands fetch them:", *commands]))
    written = {hashlib.sha1(file.read_bytes()).digest() for file in arguments.out.glob("*/*.jpg")}
    for source in sources:
        print(source.name, file=sys.stderr)
        cap = source.narrow if arguments.narrow else source.cap
        write_source(source, arguments.clones, arguments.out, cap, written)
    print_counts(arguments.out)


if __name__ == "__main__":
    main()
