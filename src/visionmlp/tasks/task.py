"""What every task supplies. All other code knows a task through this alone."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import option
from visionmlp.core.operating_point import OperatingPoint
from visionmlp.core.task_names import TaskName
from visionmlp.tasks.answers import AnswerColumns
from visionmlp.tasks.calibration import Calibration
from visionmlp.tasks.cases import Cases, Interval
from visionmlp.tasks.classification.class_names import either_of
from visionmlp.tasks.estimate import Estimate, Resampling
from visionmlp.tasks.labels import Label, Labels
from visionmlp.tasks.outcomes import DECISIONS, PROBABILITIES, Outcomes


@dataclass(frozen=True)
class Metric:
    title: str
    meaning: str  # for the report's glossary
    is_percentage: bool = False
    has_units: bool = False  # those of the labels
    lower_is_better: bool = False
    ranks_models: bool = True  # Prevalence describes the data, and a calibration slope is best at 1.
    needs: str | None = PROBABILITIES  # of the outcomes

    @property
    def follows_rule(self) -> bool:
        """Whether a threshold changes it."""
        return self.needs == DECISIONS

    @property
    def table_format(self) -> str:
        if self.has_units:
            return ".4g"
        return ".2f" if self.is_percentage else ".3f"


@dataclass
class Scorer(ABC):
    """One group of images with its resamples. A task's subclass has a method for each of its metrics, by that name."""

    task: "Task"
    outcomes: Outcomes
    resampling: Resampling

    def compute(self, name: str) -> Estimate | None:
        """None where the metric does not apply."""
        return getattr(self, name)()

    def estimates(self, names: Iterable[str] | None = None) -> dict[str, Estimate]:
        return self.where_given({name: self.compute(name) for name in names or self.task.metrics})

    def where_given(self, estimates: Mapping[str, Estimate | None]) -> dict[str, Estimate]:
        """A metric is undefined for outcomes that lack what it rests on."""
        given = {}
        for name, estimate in estimates.items():
            if estimate is not None:
                needed = self.task.metrics[name].needs
                if needed in self.outcomes.lacks:
                    estimate = Estimate(undefined=f"the file holds no {needed}")
                given[name] = estimate
        return given

    def by_class(self) -> list[tuple[int, dict[str, Estimate]]]:
        """For each class, its number of images and its own metrics."""
        return []

    @abstractmethod
    def curves(self) -> dict[str, Any]:
        """The points behind the report's plots, by their keys in metrics.json."""

    def mean(self, values: np.ndarray, is_fraction: bool = False) -> Estimate:
        return Estimate(self.resampling.sum(values) / self.resampling.total, self.resampling.patients, is_fraction)


@dataclass(frozen=True)
class Words:
    """How the report, the served page and the model card speak of a task. The defaults are those of classes."""

    output: str = "class"  # what each of the network's outputs stands for
    outputs: str = "Classes"  # as a heading
    outputs_in_full: str = "Classes"  # for someone who has only the model
    values: str = "probabilities"  # what the outputs become
    answer: str = "one of them"  # what the model gives to any picture
    # It opens a set's summary, and may name `size`, `outputs`, `outputs_present` and any metric.
    opening: str = ""
    no_better_than_chance: str = "These data do not show that it ranks images better than chance."
    patient_mean: str = "Its probabilities are their mean."
    patient_label: str = "A patient's label is the worst of their images'."
    roc: str = "The mean over the classes, each against the rest."
    reliability_axes: tuple[str, str] = ("Predicted probability", "Fraction labelled positive")
    mistakes: str = "most confident mistakes"
    longest_caption: int = 40  # in characters


class Head(NamedTuple):
    """A linear layer on frozen features."""

    weight: np.ndarray  # (outputs, features)
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias


@dataclass(frozen=True)
class Task(ABC):
    classes: tuple[str, ...]  # a name for each of the network's outputs
    positive_classes: tuple[str, ...] = ()  # what sensitivity is about; several for "grade 2 or worse"
    class_order: tuple[str, ...] = ()  # from the lowest grade up, if the classes are grades. It may name others too.
    prior: tuple[float, ...] = field(default=(), compare=False)  # the `trivial_logits` of the training split

    name: ClassVar[TaskName]
    problem_type: ClassVar[str]  # its name in transformers
    labels: ClassVar[Labels]  # how its labels are read and checked
    metrics: ClassVar[Mapping[str, Metric]]
    answer_columns: ClassVar[type[AnswerColumns]]  # how someone else's predictions are read
    scorer: ClassVar[type[Scorer]]
    main_metric: ClassVar[str]  # which a run always reports
    loss_metric: ClassVar[str] = "log_loss"  # what a run calls its validation loss
    selecting_metrics: ClassVar[tuple[str, ...]]  # which may pick the best epoch, beside the loss
    fixed_calibration: ClassVar[str] = ""  # in a sentence, if training fits none to the validation images
    chance: ClassVar[tuple[str, float]] = ("auroc", 0.5)  # a metric, and its value for a model that knows nothing

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        positive_class: str | Sequence[str] | None = None,
        graded: bool | None = None,
        class_order: Sequence[str] = (),
    ) -> Self:
        for setting, value in (("positive_class", positive_class), ("graded", graded), ("class_order", class_order)):
            if value:
                raise UserError(
                    f"{option(setting)} is for one class an image, and this task is {cls.name}. Leave it out."
                )
        return cls(tuple(classes))

    @property
    def description(self) -> str:
        return counted(len(self.classes), "class")

    @property
    def probability_classes(self) -> tuple[str, ...]:
        """Those that a prediction has a probability for."""
        return self.classes

    @property
    def positive_class(self) -> str | None:
        """Several are named as in `2, 3 or 4`."""
        return either_of(self.positive_classes) if self.positive_classes else None

    @property
    def has_two_sides(self) -> bool:
        """Whether each image is positive or negative, so that one sensitivity and specificity describe the model."""
        return len(self.positive_classes) > 1 or (len(self.positive_classes), len(self.classes)) == (1, 2)

    # Targets and predictions

    @abstractmethod
    def targets(self, labels: Sequence[Label]) -> np.ndarray:
        """A source's labels as the numbers that the loss and the metrics take, with a row for each image."""

    @abstractmethod
    def strata(self, labels: Sequence[Label]) -> Sequence[str]:
        """For each image, the group that every split should get its fraction of."""

    @abstractmethod
    def decide(self, logits: np.ndarray, calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
        """The predictions, in the form of `targets`, and the probabilities."""

    @abstractmethod
    def label(self, target: Any) -> str | float:
        """One target or prediction as a table holds it."""

    def text(self, target: Any) -> str:
        """The same for a caption."""
        return str(self.label(target))

    def explained_class(self, prediction: str | float, probabilities: Mapping[str, float]) -> str:
        """The output that a heat map is about, unless the user names one."""
        return max(probabilities, key=probabilities.__getitem__, default=self.classes[0])

    def evidence(self, logits: Any, index: int) -> Any:
        """For an array or a tensor of logits, each image's score for that output. A heat map shows its gradient."""
        return logits[:, index]

    # Training

    def fitted_to(self, targets: np.ndarray) -> Self:
        """With what it takes from the training split."""
        return replace(self, prior=tuple(self.trivial_logits(targets).tolist()))

    @abstractmethod
    def trivial_logits(self, training_targets: np.ndarray) -> np.ndarray:
        """The outputs of the best constant answer, one for each class. Half a case keeps them finite."""

    def recipe_settings(self, select_by: str) -> dict[str, Any]:
        """What to change in a recipe. The packaged ones were written for classes, and serve every task."""
        if select_by in ("mae", "rmse", "r2") and select_by not in self.selecting_metrics:
            raise UserError(f"{option('select_by', select_by)} is for regression, and this task is {self.name}.")
        if select_by not in ("loss", *self.selecting_metrics):
            select_by = self.main_metric
        return {"select_by": select_by, "balance": False, "label_smoothing": 0.0}

    def selecting_by(self, metric: str) -> Self:
        """With whatever more that metric needs, as kappa needs the order of the grades."""
        return self

    def resumed_with(self, calibration: Calibration) -> Self:
        """With the choices that a stopped run's calibration holds, whatever would be chosen today."""
        return replace(self, positive_classes=calibration.positives or self.positive_classes)

    def check_fold(self, trained_on: np.ndarray, held_out: np.ndarray) -> None:  # noqa: B027
        """Refuse a fold whose targets cannot be learnt from the other folds."""

    def fit_head(self, features: np.ndarray, targets: np.ndarray, penalty: float, balance: bool) -> Head:
        """A probe's head minimises the summed loss plus a penalty on the squared weights of standardised features."""
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler().fit(features)
        weight, bias = self._linear_fit(scaler.transform(features.astype(np.float64)), targets, penalty, balance)
        weight = weight / scaler.scale_
        return Head(weight.astype(np.float32), (bias - weight @ scaler.mean_).astype(np.float32))

    @abstractmethod
    def _linear_fit(self, features: np.ndarray, targets: np.ndarray, penalty: float, balance: bool) -> Head: ...

    # Calibration

    def uncalibrated(self) -> Calibration:
        return Calibration(task=self.name)

    def check_operating_point(self, point: OperatingPoint | None, was_chosen: bool) -> None:  # noqa: B027
        """Refuse a sensitivity or specificity that cannot be aimed at. `was_chosen` is about the positive class."""

    def check_threshold_cases(self, point: OperatingPoint, targets: np.ndarray) -> None:  # noqa: B027
        """Refuse validation images on which no threshold could be set for `point`."""

    def fit_warnings(
        self, calibration: Calibration, targets: np.ndarray, operating_point: OperatingPoint | None
    ) -> Iterator[str]:
        """Warnings for a calibration that was fitted to these targets."""
        yield from ()

    @abstractmethod
    def calibrate(
        self,
        targets: np.ndarray,
        logits: np.ndarray,
        operating_point: OperatingPoint | None = None,
        balance: bool = False,
    ) -> Calibration:
        """The calibration and decision rule that suit these validation images. `balance` is as in training."""

    @abstractmethod
    def recalibrate(self, cases: Cases, old: Calibration) -> tuple[Calibration, dict[str, Interval]]:
        """The fit to local cases. With it come its parameters, relative to `old`, and what to expect on new cases.

        It refuses cases that cannot settle a calibration.
        """

    def joined_rule(self, calibrations: Sequence[Calibration]) -> Calibration:
        """The decision rule of an ensemble, from those of its models, which are in this task's order of classes."""
        return Calibration(task=self.name)

    # A decision for each patient. The defaults are those of a number, of which neither end is known to be worse.

    def has_worst(self, was_chosen: bool) -> bool:
        """Whether one label is known to be worse than another. `was_chosen` is about the positive class."""
        return False

    def patient_target(self, targets: np.ndarray, has_worst: bool) -> Any:
        """From those of the patient's images. None if they disagree, and nothing settles that."""
        return targets.mean()

    def worst_logits(self, logits: np.ndarray) -> np.ndarray:
        """One row from those of a patient's images."""
        return logits.max(axis=0)

    def classes_among(self, targets: np.ndarray) -> set[str]:
        return set()

    def calibrate_patients(self, targets: np.ndarray, logits: np.ndarray, point: OperatingPoint | None) -> Calibration:
        """Pooling shifts the logits, and patients have other frequencies than images, so each intercept is free."""
        return self.uncalibrated()

    # Scoring

    def reordered(self, outcomes: Outcomes, classes: Sequence[str]) -> Outcomes:
        """The outcomes of a model that has these `classes`, in this task's order."""
        return outcomes

    def merged(self, outcomes: Outcomes, label_map: Mapping[str, str], model: str, rule: Calibration) -> Outcomes:
        """The model's outcomes, with its classes joined where the label map joins them."""
        return outcomes

    def largest_change(self, before: Outcomes, after: Outcomes) -> float:
        """How far an output has moved, as when the model is quantised."""
        if not self.probability_classes:
            return float(np.abs(after.predicted - before.predicted).max())
        return float(np.abs(after.probabilities - before.probabilities).max())

    @abstractmethod
    def by_patient(self, outcomes: Outcomes, calibration: Calibration) -> Outcomes:
        """A row for each patient (and class), with the prediction from the mean of its images' outputs."""

    def score(
        self, outcomes: Outcomes, resampling: Resampling | None = None, names: Iterable[str] | None = None
    ) -> dict[str, Estimate]:
        """The metrics `names`, by default all that apply. Without a resampling they have no intervals."""
        return self.scorer(self, outcomes, resampling or Resampling(outcomes.patients, 0, seed=0)).estimates(names)

    # Tables, the report and the served page

    @property
    @abstractmethod
    def words(self) -> Words: ...

    @property
    @abstractmethod
    def headline_metrics(self) -> tuple[str, ...]:
        """Those to read first. The last one needs no more than a reader's decisions."""

    def columns(self) -> list[str]:
        """What every table of predictions starts with."""
        return ["id", "prediction", *(f"p_{name}" for name in self.probability_classes)]

    def further_columns(self, outcomes: Outcomes) -> dict[str, np.ndarray | None]:
        """What it adds to an evaluation's predictions.csv. None is a column that these outcomes cannot fill."""
        return {}

    @abstractmethod
    def errors(self, outcomes: Outcomes) -> np.ndarray:
        """For each image, how bad its mistake is. 0 is none."""

    def contradictions(self, outcomes: Outcomes) -> np.ndarray:
        """For each image, how far the model's outputs are from its label, whatever a threshold makes of them."""
        return self.errors(outcomes)

    def mistakes(self, outcomes: Outcomes, most: int) -> dict[int, float | None]:
        """The rows to show, one for each patient, with the probability of the wrong prediction if it has one."""
        errors = self.errors(outcomes)
        worst_of_patient: dict[int, int] = {}
        for row in np.argsort(-errors, kind="stable"):
            if errors[row]:
                worst_of_patient.setdefault(outcomes.patients[row], int(row))
        return dict.fromkeys(list(worst_of_patient.values())[:most])
