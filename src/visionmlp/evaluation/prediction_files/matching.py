"""Which image a row means. Its name may have more or fewer folders than the image's id, and another extension."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from visionmlp.core.errors import counted, listed
from visionmlp.core.terminal import log
from visionmlp.data import Sample, Source
from visionmlp.data.labels import folded
from visionmlp.data.sources.walking import has_image_suffix

ImageKey = tuple[str, str]  # the source as it was written, and the image's id


def match_images(path: Path, names: Sequence[str], sources: Mapping[str, Source]) -> list[list[ImageKey]]:
    """For each name, the images that it fits best."""
    by_stem: dict[str, list[tuple[str, Sample]]] = defaultdict(list)
    for written, source in sources.items():
        for sample in source.manifest.samples:
            by_stem[_stem(sample.id)].append((written, sample))
    found, is_loose = [], []
    for name in names:
        steps, by_likeness = _steps(name), defaultdict(list)
        for written, sample in by_stem.get(_stem(name), []):
            inside, whole = _steps(sample.id), _steps(sample.image if isinstance(sample.image, str) else sample.id)
            # The folders inside the source must agree. Those above it may differ, as they do on another machine.
            if Path(sample.id).is_absolute() or _shared_folders(inside, steps) == min(len(inside), len(steps)) - 1:
                by_likeness[sample.id == name, _shared_folders(whole, steps), inside[-1] == steps[-1]].append(
                    (written, sample.id)
                )
        is_exact, folders, _ = best = max(by_likeness, default=(True, 0, False))
        found.append(by_likeness.get(best, []))
        is_loose.append(not is_exact and not folders and len(steps) > 1)
    # Where some rows name the images' own folder, a row with another folder means another image.
    if any(
        keys and not loose and len(_steps(name)) > 1 for name, keys, loose in zip(names, found, is_loose, strict=True)
    ):
        found = [[] if loose else keys for keys, loose in zip(found, is_loose, strict=True)]
    elif any(is_loose):
        name, keys = names[is_loose.index(True)], found[is_loose.index(True)]
        log.warning(
            f"{path} names other folders than the data. It is matched by file name, as {name!r} to {keys[0][1]!r}."
        )
    if unknown := [name for name, keys in zip(names, found, strict=True) if not keys]:
        log.warning(f"{path} has {counted(len(unknown), 'row')} with no image in the data: {listed(unknown, 3)}.")
    return found


def _shared_folders(one: Sequence[str], other: Sequence[str]) -> int:
    count = 0
    while count < min(len(one), len(other)) - 1 and one[-2 - count] == other[-2 - count]:
        count += 1
    return count


def _steps(name: str) -> list[str]:
    return [step for step in re.split(r"[/\\:]", folded(name)) if step != "."] or [""]


def _stem(name: str) -> str:
    file = _steps(name)[-1]
    return file.rpartition(".")[0] if has_image_suffix(file) else file
