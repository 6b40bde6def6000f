"""What a source holds before any picture is decoded."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from visionmlp.core.findings import Finding
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.tasks import TASKS, Task, TaskName, task_for
from visionmlp.tasks.cells import cell_text
from visionmlp.tasks.labels import Fault, Label

SPLITS = ("train", "val", "test")
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class SheetRow(NamedTuple):
    header: Sequence[str]  # the same list for all the rows of a sheet
    cells: Sequence[Any]
    number: int
    faults: Sequence[Fault] = ()  # They count only if the row is not left out.


@dataclass(frozen=True, slots=True)
class Sample:
    """One image. `id` is its file or its row, `image` what the decoder takes, `split` what the source says."""

    id: str
    image: Any = field(compare=False, repr=False)
    label: Label = None  # A reader puts the cell here, and the source replaces it by what the task makes of it.
    patient: str | None = None
    site: str | None = None
    split: str | None = None
    row: SheetRow | None = field(default=None, compare=False, repr=False)
    is_suspected: bool = False  # Its patient is a guess, from its name or from a column that nobody named.
    stated: "Sample | None" = field(default=None, compare=False, repr=False)  # before it was amended

    @property
    def as_stated(self) -> "Sample":
        """With the patient, site and split that its source spells out. Stopped runs and studies are known by these."""
        return self.stated or self

    def amended(self, **inferred: Any) -> "Sample":
        return replace(self, stated=self.as_stated, **inferred)

    @property
    def label_text(self) -> str:
        """The label as split.csv holds it."""
        return cell_text(self.label)


@dataclass
class Manifest:
    """A source's samples, the order of its classes if it gives one, and what was noticed on the way."""

    samples: list[Sample]
    class_order: Sequence[str] = ()
    findings: list[Finding] = field(default_factory=list)
    excluded: list[tuple[str, str]] = field(default_factory=list)  # id, reason
    reading: str = ""  # which columns were used, and where else patient ids were found
    patient_ids: str = ""  # where they come from, in words such as "a column"; empty without any
    suspected_columns: list[str] = field(default_factory=list)  # unused ones, whose values repeat as ids do
    dicom_studies: list[str | None] = field(default_factory=list)  # by sample, where they are all that tells patients
    # The settings that read this source as the first release did, so that its runs can resume.
    as_released: dict[str, str] = field(default_factory=dict)
    label_name: str = ""  # of their column
    class_names: Sequence[str] = ()  # those that the source has for its class numbers, or for the places in a row
    no_labels: str = ""  # If the reader found none, this is the error for a command that needs them.
    # What a command that needs no labels takes instead, if the reader has left images out, or warned, for their sake.
    unlabelled: "Manifest | None" = None
    task: TaskName = CLASSIFICATION  # whose labels the samples have. A reader leaves this alone.

    def say(self, words: str) -> None:
        """Add to how the source was read."""
        self.reading = "; ".join(filter(None, [self.reading, words]))


def split_named(word: str) -> str | None:
    """The split that `Train`, `valid`, `test_set` and the like stand for."""
    return _SPLIT_NAMES.get(re.sub(r"[ _-]?set$", "", word.casefold()))


def labels_of(samples: Iterable[Sample]) -> list[Label]:
    return [sample.label for sample in samples]


def classes_of(manifest: Manifest, samples: Iterable[Sample]) -> tuple[str, ...]:
    """The outputs of a model that learns from these samples."""
    return TASKS[manifest.task].labels.classes(labels_of(samples), manifest.class_order, manifest.label_name)


def task_of(manifest: Manifest, samples: Iterable[Sample]) -> Task:
    """As far as the source settles it."""
    return task_for(classes_of(manifest, samples), name=manifest.task)
