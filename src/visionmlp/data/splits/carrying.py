"""What a module in memory has been trained on. Its layers carry that, so it follows them into copies and wrappers."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from visionmlp.data.splits.record import SplitRecord

_ATTRIBUTE = "_visionmlp_seen"


class Lesson(NamedTuple):
    records: Sequence[SplitRecord]
    digests: Sequence[Mapping[str, str]]  # of each training of which only the whole sets are known
    weights_before: int | None = None  # a checksum of the layer's


class _Lessons(tuple[Lesson, ...]):
    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A module that is saved whole keeps the digests of its sets, and no id or picture. It needs no import."""
        saved = []
        for records, digests, weights_before in self:
            saved.append(((), [*digests, *(record.digests for record in records)], weights_before))
        return tuple, (saved,)


def mark_loaded(layers: Iterable[Any], records: Sequence[SplitRecord], digests: Mapping[str, str]) -> None:
    """The layers have been given stored weights, which know this and nothing else."""
    for layer in _with_weights(layers):
        setattr(layer, _ATTRIBUTE, _Lessons([Lesson(records, [digests])]))


def mark_training(layers: Iterable[Any], records: Sequence[SplitRecord]) -> None:
    """Before the first step, so that a run that is interrupted counts too."""
    for layer in _with_weights(layers):
        setattr(layer, _ATTRIBUTE, _Lessons([*_lessons_of(layer), Lesson(records, (), _checksum(layer))]))


def carried_by(layers: Iterable[Any]) -> Lesson:
    records: list[SplitRecord] = []
    digests: list[Mapping[str, str]] = []
    for layer in layers:
        for lesson in _lessons_of(layer):
            records += [record for record in lesson.records if record not in records]
            digests += [sets for sets in lesson.digests if sets and sets not in digests]
    return Lesson(records, digests)


def _lessons_of(layer: Any) -> Iterator[Lesson]:
    """A layer whose earlier weights were restored, as between folds, has forgotten what came after them."""
    for lesson in map(Lesson._make, vars(layer).get(_ATTRIBUTE, ())):
        if lesson.weights_before is not None and lesson.weights_before == _checksum(layer):
            return
        yield lesson


def _with_weights(layers: Iterable[Any]) -> list[Any]:
    return [layer for layer in layers if list(layer.parameters(recurse=False))]


def _checksum(layer: Any) -> int:
    checksum = 0
    for weight in layer.parameters(recurse=False):
        checksum = zlib.crc32(weight.detach().cpu().float().numpy().tobytes(), checksum)
    return checksum
