"""The content of metrics.json. A field that is not set is left out of the file."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from visionmlp.artifacts.migrations import read_versioned
from visionmlp.artifacts.model_card import Member, StoredPreprocessing
from visionmlp.config.options import Stored
from visionmlp.core.task_names import CLASSIFICATION, TaskName
from visionmlp.tasks import Calibration
from visionmlp.tasks.calibration import PatientRule
from visionmlp.tasks.classification.curves import (
    ConfusionCell,
    DecisionCurve,
    PrecisionRecallCurve,
    ReliabilityBin,
    RocCurve,
)
from visionmlp.tasks.estimate import Estimate
from visionmlp.tasks.regression.metrics import Agreement

OUT_OF_FOLD = "out-of-fold predictions"  # as a set's `split`
SCORES_FILE = "metrics.json"


class Score(Stored):
    """One metric's value, with its interval."""

    value: float | None
    low: float | None
    high: float | None
    undefined: str | None = None  # why there is no value
    too_few_cases: bool = False  # for an interval
    sets: int | None = None  # for a mean: how many sets it is over

    @classmethod
    def of(cls, estimate: Estimate, **further: Any) -> Self:
        if estimate.undefined is not None:
            return cls(value=None, low=None, high=None, undefined=estimate.undefined, **further)
        if estimate.has_too_few_cases:
            further["too_few_cases"] = True
        low, high = estimate.interval() or (None, None)
        return cls(value=estimate.value, low=low, high=high, **further)


class GroupScores(Stored):
    count: int
    patients: int | None = None
    metrics: dict[str, Score]


class SiteScores(GroupScores):
    site: str | None
    per_patient: GroupScores | None


class ClassScores(GroupScores):
    name: str = Field(alias="class")


class SubgroupScores(GroupScores):
    column: str
    group: str | None  # None for the blank cells


class SeenCounts(Stored):
    pictures: int
    images_of_patients: int
    is_partial: bool = False  # What the model, or some member of it, was trained on is not known.
    by_calibration: bool = False  # The counts include the cases that `calibrate` was given.
    as_whole: bool = False  # A model without its run knows the set that it was made from, and no single image of it.
    misses_near_copies: bool = False  # An old run has no thumbnails, and its pictures are gone.

    @property
    def flatters(self) -> bool | None:
        """Whether the model has seen any of the set's pictures or patients. None if that is not known."""
        if self.pictures or self.images_of_patients:
            return True
        return None if self.is_partial or self.misses_near_copies else False


class Excluded(Stored):
    id: str
    reason: str


class TwoByTwo(Stored):
    """The images behind sensitivity and specificity."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    cut_off: float | None  # on the summed probability, if there are several positive classes and that decides


class SetScores(GroupScores):
    """One model on those images of one set that it has not seen. Before version 3, it was on all of them."""

    model: str
    set: str
    source: str
    split: str
    kind: str  # internal, external or unknown
    sites: list[SiteScores]
    per_patient: GroupScores | None
    seen: SeenCounts | None  # None for a model without its run folder
    # If it has seen some images and not others: the figures of the others, in every version, and those of the whole.
    without_seen: GroupScores | None
    with_seen: GroupScores | None = None
    all_seen: bool = False  # No image is left to test it, and the figures are those of the seen ones.
    excluded: list[Excluded]
    by_class: list[ClassScores]
    confusion: list[ConfusionCell] = Field(default_factory=list)
    two_by_two: TwoByTwo | None = None
    roc: RocCurve | None = None
    reliability: list[ReliabilityBin] = Field(default_factory=list)
    precision_recall: PrecisionRecallCurve | None = None
    decision_curve: DecisionCurve | None = None
    agreement: Agreement | None = None
    subgroups: list[SubgroupScores] = Field(default_factory=list)
    unfamiliar: int | None = None  # how many images are unlike those of training; None if that was not checked
    kind_is_assumed: bool = False  # It is external only in being another source: no site's name and no user says so.
    kind_is_stated: bool = False  # by the user, and not checked


class Comparison(GroupScores):
    """`model` minus `against`, on the images that both were scored on and neither has seen."""

    model: str
    against: str
    kind: str
    set: str
    all_seen: bool = False  # There is no such image, and the figures are those of the seen ones.


class MeanScores(Stored):
    model: str
    against: str | None = None  # for a mean of comparisons
    kind: str
    sets: list[str]
    metrics: dict[str, Score]


class ScoredModel(Stored):
    name: str
    path: str
    prediction_rule: str
    calibration: Calibration
    patient_rule: PatientRule | None = None  # If it has one, the scores `per_patient` follow that.
    preprocessing: StoredPreprocessing | None  # None for a file of predictions
    flips: bool
    architecture: str
    parameters: int
    resizing: str | None
    training: Any
    precision: str | None = None  # of an export
    members: tuple[Member, ...] = ()  # of an ensemble
    calibrated: Any = None
    thresholds: dict[str, float] = Field(default_factory=dict)  # by label


class Intervals(Stored):
    confidence: float
    resamples: int
    seed: int


class Scores(Stored):
    format_version: int
    visionmlp_version: str
    task: TaskName = CLASSIFICATION
    classes: list[str]
    positive_class: str | None
    positive_classes: list[str] = Field(default_factory=list)
    stated_kind: str | None
    intervals: Intervals
    models: list[ScoredModel]
    sets: list[SetScores]
    means: list[MeanScores]
    comparisons: list[Comparison]
    mean_comparisons: list[MeanScores]

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_versioned("scores", path), f"{path} is damaged")

    def to_dict(self) -> dict[str, Any]:
        return _with_lists(self.model_dump(by_alias=True, exclude_unset=True))


def _with_lists(value: Any) -> Any:
    """Tuples as lists, as after reading the file. pydantic's JSON mode would refuse a file name that is not UTF-8."""
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_lists(item) for item in value]
    return value
