"""A study's plan, and the flags that adjust it."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from visionmlp.config.options import CommaSeparated, ImageSize, Options

Metric = Literal[
    "accuracy", "top1_accuracy", "top5_accuracy", "real_accuracy", "balanced_accuracy", "auroc", "average_precision",
    "sensitivity", "specificity", "ppv", "npv", "kappa", "brier", "log_loss", "calibration_error",
]  # fmt: skip
# The table's blocks that average over test sets.
MEANS = ("mean-internal", "mean-external", "mean")

Names = Annotated[tuple[str, ...], CommaSeparated]
Seeds = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**32)], ...], Field(min_length=1), CommaSeparated]
Folds = Annotated[int, Field(ge=2, le=1000)]
# Text, so that it is shown as the paper prints it.
Figure = Annotated[str, Field(pattern=r"^-?[0-9]+(\.[0-9]+)?$")]


class Expected(Options):
    """Enough to estimate a cost without the data."""

    images: PositiveInt  # for training
    classes: PositiveInt
    size: ImageSize = (224, 224)
    channels: PositiveInt = 3


class DataSet(Options):
    source: str | None = None  # None where the user must supply it
    role: Literal["train", "pretraining", "external"] = "train"
    folds: Folds | None = None
    leave_one_site_out: bool = False
    expect: Expected | None = None
    settings: dict[str, Any] = Field(default_factory=dict)


class Arm(Options):
    title: str | None = None
    data: Names = ()  # by default, all whose role is train
    init_from: str | None = None
    full_size_args: dict[str, Any] = Field(
        default_factory=dict
    )  # dropped when a flag changes the model or its input's size
    paper: dict[str, Figure | dict[Metric, Figure]] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)


class Plan(Options):
    title: str
    caveat: str = ""  # shown in every output
    notes: str = ""
    metric: Metric = "accuracy"
    seeds: Seeds = (0,)
    test_on_others: bool = False
    settings: dict[str, Any] = Field(default_factory=dict)
    data: dict[str, DataSet]
    arms: dict[str, Arm]

    def with_role(self, role: str) -> list[str]:
        return [name for name, data in self.data.items() if data.role == role]

    def data_of(self, arm: str) -> list[str]:
        return list(self.arms[arm].data) or self.with_role("train")


class StudyOptions(Options):
    """The flags of `visionmlp study` that are not those of `train`. Those that take several words come first."""

    data: tuple[str, ...] = ()
    external: tuple[str, ...] = ()
    arms: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    seeds: Seeds | None = None

    metric: Metric | None = Field(
        None, title="NAME", description="the figure in the table, such as accuracy, balanced_accuracy or auroc"
    )
    folds: Folds | None = Field(None, description="cross-validate in this many folds, grouped by patient")
    leave_one_site_out: bool = Field(False, description="test on each site in turn, and train on the others")
    test_on_others: bool | None = Field(None, description="also test each data set's models on the other data sets")
    trained: dict[str, str] = Field(
        default_factory=dict, title="ARM=MODEL", description="a model that stands in for an arm that others start from"
    )
    real_labels: str | None = Field(None, title="FILE", description="ImageNet-ReaL's real.json, for real_accuracy")
