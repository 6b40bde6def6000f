"""All that is known of a trained model but its weights. Model folders and exports both hold one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PlainSerializer, PositiveFloat, model_validator

from visionmlp.artifacts.out_of_distribution import OodStatistics
from visionmlp.config.options import Stored
from visionmlp.config.recipe import AugmentSettings, Description, OptimisationSettings, Recipe
from visionmlp.core import limits
from visionmlp.images import Preprocessing
from visionmlp.tasks import Calibration, Task, task_for
from visionmlp.tasks.calibration import PatientRule

# An architecture with this prefix is a user's own module, which no name and arguments can build.
CUSTOM = "custom:"
ENSEMBLE = "ensemble"
UNCHANGED = "with its weights unchanged"

# A model is safe to share, so it records only the settings that are known to hold no path.
_SHAREABLE_SETTINGS = {
    *("model", "model_args", "pretrained", "fine_tune", "img_size", "train_sizes", "channels", "resize"),
    *("standardize", "crop_fraction", "intensity", "test_flips", "bands", "show_bands", "frame"),
    *OptimisationSettings.model_fields,
    *AugmentSettings.model_fields,
}


def _read_preprocessing(value: Any) -> Any:
    if isinstance(value, dict):
        return Preprocessing.from_dict(value)
    return value


StoredPreprocessing = Annotated[
    Preprocessing, BeforeValidator(_read_preprocessing), PlainSerializer(Preprocessing.to_dict)
]


class Member(Stored):
    """One network of an ensemble, whose logits are the sum of each member's times its weight."""

    weight: PositiveFloat
    architecture: str
    preprocessing: StoredPreprocessing
    test_flips: bool
    familiarity: OodStatistics | None = None

    @classmethod
    def of(cls, card: "ModelCard", weight: float) -> Self:
        fields = {name: getattr(card, name) for name in ("architecture", "preprocessing", "test_flips", "familiarity")}
        return cls(weight=weight, **fields)


class ModelCard(Stored):
    """It says nothing about single images or patients."""

    architecture: str
    parameters: NonNegativeInt = 0
    classes: tuple[str, ...]  # none in a backbone, which gives features and is there to be fine-tuned
    class_order: tuple[str, ...] = ()  # from the lowest grade up, if the classes are grades
    preprocessing: StoredPreprocessing
    calibration: Calibration = Calibration()  # for single images, whether or not it has a rule for patients
    patient_rule: PatientRule | None = None
    test_flips: bool = False  # the logits are averaged over each image and its mirror image
    familiarity: OodStatistics | None = None  # of one network; an ensemble's members have their own
    training: Any = None  # JSON about the run, for people to read
    imported: Any = None  # the same about an imported checkpoint
    calibrated: Any = None  # and about `calibrate`
    resizing: str | None = None  # in words, if it runs at another size than it was trained at
    precision: str | None = None  # of an export
    title: str | None = None  # in its owner's words
    instructions: str | None = None  # and so is which pictures to give it
    # Of an ensemble. `preprocessing` and `test_flips` above are then the first member's.
    members: tuple[Member, ...] = Field(default=(), max_length=limits.MAX_MEMBERS)

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if len(set(self.classes)) != len(self.classes):
            raise ValueError("two classes have the same name")
        if self.class_order and not set(self.class_order) >= set(self.classes):
            raise ValueError("its grades are not its classes")
        if not all(rule.suits(self.classes) for rule in (self.calibration, self.patient_rule) if rule):
            raise ValueError("its calibration was made for other classes")
        if self.members and _input_of(self.members[0]) != _input_of(self):
            raise ValueError("its input is not its first member's")
        return self

    @property
    def task(self) -> Task:
        return task_for(self.classes, self.calibration.positives, None, self.class_order, self.calibration.task)

    @property
    def parts(self) -> list[Self]:
        """A card for each different input, with the members that take it."""
        by_input: dict[tuple[Preprocessing, bool], list[Member]] = {}
        for member in self.members:
            by_input.setdefault(_input_of(member), []).append(member)
        parts = []
        for (preprocessing, flips), members in by_input.items():
            own = {"preprocessing": preprocessing, "test_flips": flips, "members": tuple(members)}
            parts.append(self.model_copy(update=own))
        return parts or [self]

    @property
    def ood_statistics(self) -> list[OodStatistics]:
        """One for each network, or none unless all have theirs."""
        networks = self.members or [self]
        known = [network.familiarity for network in networks if network.familiarity]
        if len(known) != len(networks):
            return []
        return known

    @property
    def checks_ood(self) -> bool:
        return any(part.ood_statistics for part in self.parts)

    @property
    def positive_class_was_chosen(self) -> bool:
        """Whether whoever trained the model named it."""
        recipe = self.training.get("recipe") if isinstance(self.training, dict) else None
        at_calibration = isinstance(self.calibrated, dict) and self.calibrated.get("positive_class_was_chosen")
        return bool(at_calibration) or (isinstance(recipe, dict) and recipe.get("positive_class") is not None)

    def described_by(self, words: Description) -> Self:
        """It keeps the words that are not given."""
        return self.model_copy(update=words.model_dump(include=set(Description.model_fields), exclude_none=True))

    def at_size(self, size: tuple[int, int], what_was_done: str) -> Self:
        height, width = self.preprocessing.size
        resizing = f"made at {height}×{width} px and run at {size[0]}×{size[1]}, {what_was_done}"
        members = tuple(member.model_copy(update=_resized(member, size)) for member in self.members)
        return self.model_copy(update=_resized(self, size) | {"resizing": resizing, "members": members})


def _resized(network: ModelCard | Member, size: tuple[int, int]) -> dict[str, Any]:
    # The features change with the size, so their statistics no longer hold.
    familiarity = network.familiarity if size == network.preprocessing.size else None
    return {"preprocessing": replace(network.preprocessing, size=size), "familiarity": familiarity}


def _input_of(network: ModelCard | Member) -> tuple[Preprocessing, bool]:
    return network.preprocessing, network.test_flips


def ensemble_card(first: ModelCard, members: Sequence[Member]) -> ModelCard:
    """With the classes of `first`, whose input is the first member's. It is yet to be calibrated."""
    names = ("classes", "class_order", "preprocessing", "test_flips", "title", "instructions")
    shared = {name: getattr(first, name) for name in names}
    return ModelCard(architecture=ENSEMBLE, members=tuple(members), **shared)


def shareable_settings(recipe: Recipe) -> dict[str, Any]:
    return recipe.model_dump(mode="json", include=_SHAREABLE_SETTINGS)
