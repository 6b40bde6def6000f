"""The one pass over a source's pictures. It finds the unreadable ones, fingerprints the rest, and keeps what fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import counted
from visionmlp.core.terminal import log, progress
from visionmlp.core.threads import in_threads
from visionmlp.data.findings import Finding
from visionmlp.data.image_set import Part
from visionmlp.data.labels import labels_of
from visionmlp.data.manifest import Sample
from visionmlp.images import KEPT_SIDE, Picture, UnreadableImage, decode
from visionmlp.images.preprocessing import Preprocessing

Shape = tuple[int, int, int]  # height, width, channels

_IMAGES_A_TASK = 32


class _Seen(NamedTuple):
    fingerprint: str
    shape: Shape
    frames: int
    kept: tuple[np.ndarray, ...]  # fitted, then whole


@dataclass
class Scan:
    """The readable samples, and lists that run beside them."""

    samples: list[Sample] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    kept: list[tuple[np.ndarray, ...]] | None = None
    unreadable: list[tuple[str, str]] = field(default_factory=list)  # id, cause
    findings: list[Finding] = field(default_factory=list)

    def part(
        self, rows: Sequence[int], classes: Sequence[str], preprocessing: Preprocessing, whole_side: int | None = None
    ) -> Part:
        samples = [self.samples[row] for row in rows]
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers[label] for label in labels_of(samples)], np.int64)
        part = Part(samples, labels, preprocessing, whole_side)
        if self.kept is not None:
            part.fitted = [self.kept[row][0] for row in rows]
            part.whole = [self.kept[row][1] for row in rows] if whole_side else None
        return part


def shape_of(picture: Picture) -> Shape:
    return (*picture.full_size, picture.pixels.shape[2])


def scan(samples: Sequence[Sample], options: DataOptions, fit: Preprocessing, whole_side: int | None = None) -> Scan:
    room = limits.cache_bytes(options.cache_gb)
    result = Scan(kept=[] if len(samples) * math.prod(fit.size) * fit.channels <= room else None)
    several_frames = []
    shapes: dict[Shape, Shape] = {}  # One tuple a shape, and not one an image.

    def look(task: Sequence[Sample]) -> list[_Seen | str]:
        return [_look_at(sample, None if result.kept is None else fit, whole_side) for sample in task]

    tasks = [samples[start : start + _IMAGES_A_TASK] for start in range(0, len(samples), _IMAGES_A_TASK)]
    # Small arrays take less time than handing them to a thread does.
    small = all(isinstance(task[0].image, np.ndarray) and task[0].image.size < 2**14 for task in tasks)
    with progress("Reading images", len(samples)) as report:
        for task, outcomes in zip(tasks, map(look, tasks) if small else in_threads(look, tasks), strict=True):
            for sample, seen in zip(task, outcomes, strict=True):
                if isinstance(seen, str):
                    result.unreadable.append((sample.id, seen))
                    continue
                result.samples.append(sample)
                result.fingerprints.append(seen.fingerprint)
                result.shapes.append(shapes.setdefault(seen.shape, seen.shape))
                if seen.frames > 1:
                    several_frames.append(f"{sample.id} ({seen.frames})")
                if result.kept is not None:
                    result.kept.append(seen.kept)
                    room -= seen.kept[0].nbytes + (seen.kept[1].nbytes if whole_side else 0)
                    result.kept = result.kept if room >= 0 else None
            report(len(result.samples) + len(result.unreadable))
    if result.kept is None:
        log.info("The images exceed the memory for them (--cache-gb), and are streamed.")
    result.findings = _findings(result.unreadable, several_frames, options.skip_unreadable)
    return result


def _look_at(sample: Sample, fit: Preprocessing | None, whole_side: int | None) -> _Seen | str:
    """What there is to know of a sample, or why it cannot be read."""

    def with_side(side: int) -> np.ndarray:
        is_enough = side <= KEPT_SIDE or picture.pixels.shape[:2] == picture.full_size
        return picture.pixels if is_enough else decode(sample.image, side).pixels

    try:
        picture = decode(sample.image)
        kept: tuple[np.ndarray, ...] = (fit.fit(with_side(fit.needed_side)),) if fit else ()
        if fit and whole_side:
            kept += (fit.whole(with_side(whole_side), whole_side),)
    except UnreadableImage as error:
        return error.cause
    return _Seen(picture.fingerprint(), shape_of(picture), picture.frames, kept)


def _findings(unreadable: list[tuple[str, str]], several_frames: list[str], skip: bool) -> list[Finding]:
    findings = []
    if cases := [f"{name}: {cause}" for name, cause in unreadable]:
        count = counted(len(cases), "unreadable image")
        summary = f"Left out {count}:" if skip else f"Found {count}. Mend them, or add --skip-unreadable:"
        findings.append(Finding(summary, cases, fatal=not skip))
    if several_frames:
        count = counted(len(several_frames), "file")
        findings.append(Finding(f"Only the first page or frame is used of {count} with several:", several_frames))
    return findings
