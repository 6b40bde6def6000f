"""The one pass over a source's images. It finds the unreadable ones, fingerprints the rest, and caches what fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from visionmlp.config.data import DataOptions
from visionmlp.core import limits
from visionmlp.core.errors import counted
from visionmlp.core.naming import option
from visionmlp.core.terminal import log, progress
from visionmlp.core.threads import in_threads
from visionmlp.data.copies.search import NearCopies, find_near_copies
from visionmlp.data.copies.thumbnails import Thumbnail, Thumbnails, make_thumbnail
from visionmlp.data.findings import Finding
from visionmlp.data.image_set import ImageSet, file_stamp
from visionmlp.data.labels import labels_of
from visionmlp.data.manifest import Sample
from visionmlp.images import KEPT_SIDE, Preprocessing, UnreadableImage, decode, fingerprints, render
from visionmlp.images.arrays import ScaledArray
from visionmlp.tasks import Task

Shape = tuple[int, int, int]  # height, width, channels

SAMPLE_SIZE = 32
_IMAGES_A_CHUNK = 32


class _Scanned(NamedTuple):
    fingerprints: tuple[str, ...]  # today's, then any that an earlier release gave the same file
    shape: Shape
    frames: int
    pixels: tuple[np.ndarray, ...]  # for the cache: resized, then uncropped
    thumbnail: Thumbnail | None
    stamp: int | None


@dataclass
class Scan:
    """The readable samples, and lists that run beside them."""

    samples: list[Sample] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    cache: list[tuple[np.ndarray, ...]] | None = None
    unreadable: list[tuple[str, str]] = field(default_factory=list)  # id, cause
    findings: list[Finding] = field(default_factory=list)
    stamps: list[int | None] = field(default_factory=list)
    earlier_fingerprints: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by id, where there are any
    thumbnails: Thumbnails = field(default_factory=Thumbnails)

    @cached_property
    def near_copies(self) -> NearCopies:
        return find_near_copies(self.thumbnails)

    def fingerprints_of(self, row: int) -> tuple[str, ...]:
        """Today's first. A stored fingerprint may be any of them."""
        return self.fingerprints[row], *self.earlier_fingerprints.get(self.samples[row].id, ())

    def image_set(
        self, rows: Sequence[int], task: Task, preprocessing: Preprocessing, uncropped_side: int | None = None
    ) -> ImageSet:
        samples = [self.samples[row] for row in rows]
        images = ImageSet(samples, task.targets(labels_of(samples)), preprocessing, uncropped_side)
        if self.cache is not None:
            images.resized = [self.cache[row][0] for row in rows]
            images.uncropped = [self.cache[row][1] for row in rows] if uncropped_side else None
        else:
            images.audited = [(self.stamps[row], self.fingerprints[row]) for row in rows]
        return images


def scan(
    samples: Sequence[Sample],
    options: DataOptions,
    preprocessing: Preprocessing | None = None,
    uncropped_side: int | None = None,
) -> Scan:
    """Without a model's `preprocessing`, nothing is cached."""
    room = limits.cache_bytes(options.cache_gb)
    fits = preprocessing and len(samples) * math.prod(preprocessing.size) * preprocessing.channels <= room
    result = Scan(cache=[] if fits else None)
    several_frames = []
    shapes: dict[Shape, Shape] = {}  # Images of one shape share one tuple, which saves memory.

    def scan_chunk(chunk: Sequence[Sample]) -> list[_Scanned | str]:
        return [_scan_one(sample, None if result.cache is None else preprocessing, uncropped_side) for sample in chunk]

    chunks = [samples[start : start + _IMAGES_A_CHUNK] for start in range(0, len(samples), _IMAGES_A_CHUNK)]
    # Small arrays take less time than handing them to a thread does.
    are_small = all(_is_small_array(chunk[0].image) for chunk in chunks)
    outcomes = map(scan_chunk, chunks) if are_small else in_threads(scan_chunk, chunks)
    with progress("Reading images", len(samples)) as report:
        for chunk, scanned_chunk in zip(chunks, outcomes, strict=True):
            for sample, scanned in zip(chunk, scanned_chunk, strict=True):
                if isinstance(scanned, str):
                    result.unreadable.append((sample.id, scanned))
                    continue
                result.samples.append(sample)
                result.fingerprints.append(scanned.fingerprints[0])
                if earlier := scanned.fingerprints[1:]:
                    result.earlier_fingerprints[sample.id] = earlier
                if scanned.thumbnail:
                    result.thumbnails.add(scanned.fingerprints[0], scanned.thumbnail)
                result.stamps.append(scanned.stamp)
                result.shapes.append(shapes.setdefault(scanned.shape, scanned.shape))
                if scanned.frames > 1:
                    several_frames.append(f"{sample.id} ({scanned.frames})")
                if result.cache is not None:
                    result.cache.append(scanned.pixels)
                    room -= sum(pixels.nbytes for pixels in scanned.pixels)
                    if room < 0:
                        result.cache = None
            report(len(result.samples) + len(result.unreadable))
    if preprocessing and result.cache is None:
        log.info(f"The images exceed the memory for them ({option('cache_gb')}), and are streamed.")
    result.findings = _findings(result.unreadable, several_frames, options.skip_unreadable)
    return result


def _is_small_array(image: object) -> bool:
    values = image.values if isinstance(image, ScaledArray) else image
    return isinstance(values, np.ndarray) and values.size < 2**14


def evenly_spaced(count: int, most: int) -> list[int]:
    """At most `most` indices below `count`."""
    most = min(count, most)
    return [step * count // most for step in range(most)]


def scan_a_sample(samples: Sequence[Sample]) -> list[_Scanned | None]:
    """A few evenly spaced images, with None for an unreadable one. It tells much, long before all are decoded."""
    chosen = [samples[row] for row in evenly_spaced(len(samples), SAMPLE_SIZE)]
    return [None if isinstance(one, str) else one for one in in_threads(_scan_one, chosen)]


def sample_shapes(samples: Sequence[Sample]) -> list[Shape]:
    return [scanned.shape for scanned in scan_a_sample(samples) if scanned]


def _scan_one(
    sample: Sample, preprocessing: Preprocessing | None = None, uncropped_side: int | None = None
) -> _Scanned | str:
    """What there is to know of a sample, or why it cannot be read."""

    def levels(preprocessing: Preprocessing, side: int) -> np.ndarray:
        if side > KEPT_SIDE and image.reduced_from:
            return preprocessing.levels(decode(sample.image, side))
        return preprocessing.levels(image, rendered)

    pixels = []
    stamp = file_stamp(sample.image)
    try:
        image = decode(sample.image)
        rendered = render(image)
        if preprocessing:
            pixels.append(preprocessing.resized(levels(preprocessing, preprocessing.needed_side)))
        if preprocessing and uncropped_side:
            pixels.append(preprocessing.uncropped(levels(preprocessing, uncropped_side), uncropped_side))
    except UnreadableImage as error:
        return error.cause
    thumbnail = make_thumbnail(image, rendered)
    return _Scanned(fingerprints(image, rendered), image.full_shape, image.frames, tuple(pixels), thumbnail, stamp)


def _findings(unreadable: list[tuple[str, str]], several_frames: list[str], skip: bool) -> list[Finding]:
    findings = []
    if cases := [f"{name}: {cause}" for name, cause in unreadable]:
        count = counted(len(cases), "unreadable image")
        summary = (
            f"Left out {count}:" if skip else f"Found {count}. Fix them, or add {option('skip_unreadable', True)}:"
        )
        findings.append(Finding(summary, cases, fatal=not skip))
    if several_frames:
        count = counted(len(several_frames), "file")
        findings.append(Finding(f"Only the first page or frame is used of {count} with several:", several_frames))
    return findings
