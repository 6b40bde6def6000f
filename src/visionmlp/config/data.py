"""Settings for reading a source of labelled images, and for splitting it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from visionmlp.config.options import Options, PathAsText, Words, words
from visionmlp.core import limits
from visionmlp.core.task_names import TaskName


def _one_or_several(value: Any) -> Any:
    """A single name stays a string, as stored runs and the identities of studies have it."""
    names = tuple(dict.fromkeys(words(value)))
    return names if len(names) > 1 else next(iter(names), None)


Columns = Annotated[str | tuple[str, ...] | None, BeforeValidator(_one_or_several)]


def _column(what: str) -> Any:
    return Field(None, title="NAME", description=f"the sheet's column of {what}")


class DataOptions(Options):
    """How a source is read."""

    task: TaskName | None = Field(
        None, description="one class, any number of labels, or a number an image (default: by the labels, or the model)"
    )
    images: PathAsText = Field(
        None, title="DIR", description="the folder or archive of a sheet's images (default: beside or below the sheet)"
    )
    image_column: Columns = _column("file names; several if a row has several images")
    label_column: Columns = _column("labels; or one for each image column; or a column of 0 and 1 for each class")
    patient_column: str | None = _column("patient ids, or `none`")
    site_column: str | None = _column("sites, or `none`")
    split_column: str | None = _column("train, val and test, or `none`")
    worksheet: str | None = Field(None, title="NAME", description="the worksheet to read, if several hold labels")
    label_map: dict[str, str] = Field(
        default_factory=dict, title="FROM=TO", description="rename or merge labels, as in GON+=glaucoma GON-=normal"
    )
    class_order: tuple[str, ...] = Field((), title="CLASS", description="the classes as grades, from the lowest up")
    patient_pattern: str | None = Field(
        None, title="REGEX", description="finds the patient id in an image's name or path, as its first group"
    )
    exclude: Words = Field((), title="GLOB", description="leave out and list the images that match")
    skip_unlabelled: bool = Field(False, description="leave out and list the images without a label")
    encoding: str | None = Field(None, title="NAME", description="of a sheet's text, such as gbk (default: detected)")
    patients_per_site: bool = Field(False, description="the same patient id at two sites means two people")
    skip_unreadable: bool = Field(False, description="leave out and list missing or unreadable images")
    cache_gb: NonNegativeFloat | None = Field(
        None, title="GB", description="memory for decoded images; more is streamed (default: a quarter of the memory)"
    )

    @field_validator("class_order", mode="before")
    @classmethod
    def _check_class_order(cls, value: Any) -> Any:
        names = words(value)
        if len(names) == 1:
            names = tuple(name.strip() for name in str(names[0]).split(","))
        if len(set(names)) < len(names):
            raise ValueError("name each class once")
        return names

    @field_validator("patient_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from error
        return pattern

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError as error:
            raise ValueError("give an encoding such as utf-8, cp1252, cp1251, gbk or shift-jis") from error
        return name

    def columns_of(self, role: str) -> tuple[str, ...]:
        """The columns that the user has named for the image, label, patient, site or split."""
        return words(getattr(self, f"{role}_column"))

    def is_off(self, role: str) -> bool:
        if role in ("image", "label"):
            return False
        return [name.lower() for name in self.columns_of(role)] in ([""], ["none"])


class InputOptions(DataOptions):
    """How a source is read for a model's answers. Columns that have no say in those may hold anything."""

    per: Literal["image", "patient"] = Field("image", description="a row for each (default: image)")

    def is_off(self, role: str) -> bool:
        if self.per == "patient" and role in ("patient", "site"):
            return super().is_off(role)
        return role != "image"


# Those of its settings that are flags and keywords.
INPUT_SETTINGS = ("images", "image_column", "worksheet", "encoding", "exclude")
PATIENT_SETTINGS = ("per", "patient_column", "patient_pattern", "site_column", "patients_per_site")


class SplitOptions(Options):
    """How a source is divided into training, validation and test splits."""

    holdout_site: str | None = Field(None, title="SITE", description="test on this site, and train on the others")
    allow_shared_patients: bool = Field(False, description="accept a given split that has a patient on two sides")
    train_share: float = Field(
        1.0, gt=0, le=1, title="FRACTION", description="train on this fraction of the training split, such as 0.1"
    )
    split_seed: int = Field(0, ge=0, lt=2**32, title="N", description="another draws another split, and other folds")
    validation: bool = Field(
        True, description="set validation images aside (default: yes); if not, the last weights are kept, uncalibrated"
    )
    # These have no description, and so no flag: a study sets them.
    fold: tuple[PositiveInt, PositiveInt] | None = None  # test on this one of so many folds of all the images
    test_on_val: bool = False  # a given validation split serves as the test split, if there is none
    # Leave out the test split that `train` has with this held-out site and this seed of its split.
    spares_test: bool = False
    spared_site: str | None = None
    spared_seed: int = 0

    @model_validator(mode="after")
    def _check_fold(self) -> Self:
        if self.fold and (self.fold[0] > self.fold[1] or self.fold[1] < 2):
            raise ValueError(f"There is no fold {self.fold[0]} of {self.fold[1]}")
        if self.fold and self.holdout_site:
            raise ValueError("Test on folds or on a held-out site, not both")
        return self


class FoldOptions(Options):
    """These folds lie inside the training and validation splits. A study's are test folds, over all images."""

    folds: int | None = Field(
        None,
        ge=2,
        le=limits.MAX_MEMBERS,
        title="K",
        description="train a network for each of K folds of the training and validation images, and join them",
    )
