"""The near copies within one set of pictures, and between two."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from visionmlp.core.processes import ALONE, Processes
from visionmlp.core.sharing import shared_map
from visionmlp.core.terminal import progress
from visionmlp.data.copies.candidates import find_candidates
from visionmlp.data.copies.comparing import are_copies
from visionmlp.data.copies.keypoints import KEYPOINT, MOST_A_PICTURE, find_keypoints
from visionmlp.data.copies.thumbnails import Thumbnail, Thumbnails

_BATCH = 32
# Candidates come likeliest first, so a picture is given up after a few. That keeps the cost linear.
_MOST_FAILURES = 3
_MOST_ROUNDS = 6
# A group beyond both of these is a chain of pictures that merely look alike, or would leave no room for a split.
_LARGEST_GROUP = 20
_LARGEST_FRACTION = 0.2


@dataclass(frozen=True)
class NearCopies:
    groups: list[list[str]]  # of fingerprints, in order
    chains: list[list[str]]  # groups that are too large to be believed


def find_near_copies(thumbnails: Thumbnails, processes: Processes = ALONE, subject: str = "") -> NearCopies:
    """Processes that have the same thumbnails, which `subject` tells, share the work of finding their keypoints."""
    pictures = sorted(thumbnails)  # So the result does not depend on the files' names or order.
    keypoints = _keypoints_of(len(pictures), lambda row: thumbnails[pictures[row]], processes, subject)
    groups = np.arange(len(pictures), dtype=np.int32)
    members = {row: [row] for row in range(len(pictures))}
    failures: Counter[int] = Counter()

    # A keypoint names only its nearest match. So each further round joins the groups of the round before.
    for _ in range(_MOST_ROUNDS):
        count_before = len(members)
        for candidate in find_candidates(keypoints, groups):
            first, second = candidate.first, candidate.second
            if groups[first] == groups[second] or min(failures[first], failures[second]) >= _MOST_FAILURES:
                continue
            if are_copies(thumbnails[pictures[first]], thumbnails[pictures[second]], candidate):
                smaller, larger = sorted(groups[[first, second]].tolist(), key=lambda group: len(members[group]))
                groups[members[smaller]] = larger
                members[larger] += members.pop(smaller)
            else:
                failures.update((first, second))
        if len(members) == count_before:
            break
        is_grouped = np.bincount(groups)[groups] > 1
        keypoints = keypoints[is_grouped[keypoints["picture"]]]

    found = NearCopies([], [])
    for rows in sorted(sorted(rows) for rows in members.values() if len(rows) > 1):
        is_chain = len(rows) > max(_LARGEST_GROUP, _LARGEST_FRACTION * len(pictures))
        (found.chains if is_chain else found.groups).append([pictures[row] for row in rows])
    return found


def find_copies_of(originals: Iterable[str], known: Thumbnails, pictures: Iterable[str], new: Thumbnails) -> set[str]:
    """Those of the `new` pictures that are near copies of any of the `known` originals."""
    earlier = sorted({picture for picture in originals if picture in known})
    later = sorted({picture for picture in pictures if picture in new})
    if not earlier or not later:
        return set()
    both = earlier + later

    def thumbnail(row: int) -> Thumbnail:
        return (known if row < len(earlier) else new)[both[row]]

    is_new = np.arange(len(both)) >= len(earlier)
    copies: set[str] = set()
    failures: Counter[str] = Counter()
    for candidate in find_candidates(_keypoints_of(len(both), thumbnail), is_new):
        picture = both[candidate.second]
        if picture in copies or failures[picture] >= _MOST_FAILURES:
            continue
        if are_copies(thumbnail(candidate.first), thumbnail(candidate.second), candidate):
            copies.add(picture)
        else:
            failures[picture] += 1
    return copies


def _keypoints_of(
    count: int, thumbnail: Callable[[int], Thumbnail], processes: Processes = ALONE, subject: str = ""
) -> np.ndarray:
    def in_batch(start: int) -> np.ndarray:
        found = find_keypoints([thumbnail(row).levels for row in range(start, min(start + _BATCH, count))])
        found["picture"] += start
        return found

    keypoints = np.empty(count * MOST_A_PICTURE, KEYPOINT)
    filled = 0
    starts = range(0, count, _BATCH)
    with progress("Looking for near copies", len(starts)) as report:
        for done, found in enumerate(shared_map(partial(map, in_batch), starts, subject, processes), 1):
            keypoints[filled : filled + len(found)] = found
            filled += len(found)
            report(done)
    return keypoints[:filled]
