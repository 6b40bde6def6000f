"""What a model is asked to do, and how it is scored. Nothing here imports torch."""

from collections.abc import Sequence

from visionmlp.tasks.classification.calibration import Calibration
from visionmlp.tasks.classification.class_names import doubt_about_positive_class
from visionmlp.tasks.classification.task import Classification
from visionmlp.tasks.task import Metric, Task

__all__ = [
    "METRICS",
    "MODEL_METRICS",
    "Calibration",
    "Classification",
    "Metric",
    "Task",
    "doubt_about_positive_class",
    "task_for",
]

# The metrics of every task, by the name that is stored and that a user gives.
METRICS: dict[str, Metric] = {**Classification.metrics}
# Prevalence describes the data, so models are not compared by it.
MODEL_METRICS = [name for name in METRICS if name != "prevalence"]


def task_for(
    classes: Sequence[str],
    positive_class: str | None = None,
    graded: bool | None = None,
    class_order: Sequence[str] = (),
) -> Task:
    """The one place that chooses a task. What the user leaves open is told from the names of the classes."""
    return Classification.of(classes, positive_class, graded, class_order)
