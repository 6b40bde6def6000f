"""A study's plan, and the flags that adjust it."""

from graphlib import TopologicalSorter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt

from visionmlp.config.options import CommaSeparated, ImageSize, Options, PathAsText, Words
from visionmlp.config.recipe import DEFAULT_MODEL


def _known_metric(name: str) -> str:
    from visionmlp.tasks import MODEL_METRICS  # It imports NumPy, which `--help` can do without.

    if name not in MODEL_METRICS:
        raise ValueError(f"choose one of {', '.join(MODEL_METRICS)}")
    return name


Metric = Annotated[str, AfterValidator(_known_metric)]
# The table's blocks that average over test sets.
MEANS = ("mean-internal", "mean-external", "mean")

Names = Annotated[tuple[str, ...], CommaSeparated]
Seeds = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**32)], ...], Field(min_length=1), CommaSeparated]
Folds = Annotated[int, Field(ge=2, le=1000)]
# Text, so that it is shown as the paper prints it.
Figure = Annotated[str, Field(pattern=r"^-?[0-9]+(\.[0-9]+)?$")]


class Expected(Options):
    """Enough to estimate a cost without the data. With `counts`, a source that differs is refused."""

    about: str = ""
    counts: dict[Literal["train", "test", "all"], PositiveInt | Literal["some"]] = Field(default_factory=dict)
    images: PositiveInt  # for training
    classes: PositiveInt
    size: ImageSize = (224, 224)
    channels: PositiveInt = 3


class DataSet(Options):
    source: str | None = None  # None where the user must supply it
    role: Literal["train", "pretraining", "external"] = "train"
    folds: Folds | None = None
    leave_one_site_out: bool = False
    tested_on: Names | None = None  # in place of the external sets and, with `test_on_others`, the others
    expect: Expected | None = None
    settings: dict[str, Any] = Field(default_factory=dict)


class Arm(Options):
    title: str | None = None
    data: Names = ()  # by default, all whose role is train
    init_from: str | None = None
    ensemble_of: Names = ()
    # These are dropped when a flag changes the model or its input's size.
    full_size_args: dict[str, Any] = Field(default_factory=dict)
    paper: dict[str, Figure | dict[Metric, Figure]] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)

    @property
    def needs(self) -> tuple[str, ...]:
        """The arms that must be trained first."""
        return (self.init_from,) if self.init_from else self.ensemble_of


class Plan(Options):
    file: str  # as the user named it
    title: str
    caveat: str = ""  # shown in every output
    notes: str = ""
    metric: Metric = "accuracy"
    seeds: Seeds = (0,)
    test_on_others: bool = False
    choose: bool = False  # set the test split aside, rank the arms on the rest, and name the best
    default_model: str = DEFAULT_MODEL  # for an arm whose settings and recipe name none
    seeds_draw_splits: bool = False  # each seed is also the seed of its runs' split
    settings: dict[str, Any] = Field(default_factory=dict)
    data: dict[str, DataSet]
    arms: dict[str, Arm]

    def with_role(self, role: str) -> list[str]:
        return [name for name, data in self.data.items() if data.role == role]

    def data_of(self, arm: str) -> list[str]:
        return list(self.arms[arm].data) or self.with_role("train")

    def test_sets_of(self, name: str) -> list[str]:
        """Where the models of a data set are scored. Its own test split comes first."""
        data, others = self.data[name], self.with_role("external")
        if data.role != "train":
            return [name]
        if data.tested_on is not None:
            others = list(data.tested_on)
        elif self.test_on_others:
            others = self.with_role("train") + others
        return list(dict.fromkeys([name, *others]))

    def has_paper_figure(self, test_set: str) -> bool:
        return any(test_set in arm.paper for arm in self.arms.values())

    def arms_in_order(self) -> list[str]:
        """Each after those that it needs."""
        return list(TopologicalSorter({name: arm.needs for name, arm in self.arms.items()}).static_order())


class StudyOptions(Options):
    """The flags of `visionmlp study` that are not those of `train`. Those that take several words come first."""

    data: tuple[str, ...] = ()
    external: tuple[str, ...] = ()
    arms: Words = ()
    datasets: Words = ()
    seeds: Seeds | None = None

    metric: Metric | None = Field(
        None, title="NAME", description="the metric in the table, such as accuracy, balanced_accuracy or auroc"
    )
    split: Literal["test", "val"] = Field("test", description="tabulate the test sets, or each run's validation split")
    folds: Folds | None = Field(None, description="cross-validate in this many folds, grouped by patient")
    leave_one_site_out: bool = Field(False, description="test on each site in turn, and train on the others")
    test_on_others: bool | None = Field(None, description="also test each data set's models on the other data sets")
    trained: dict[str, PathAsText] = Field(
        default_factory=dict, title="ARM=MODEL", description="a model that stands in for an arm that others start from"
    )
    real_labels: PathAsText = Field(None, title="FILE", description="ImageNet-ReaL's real.json, for real_accuracy")
