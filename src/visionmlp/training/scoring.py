"""The scores that choose the best model, and those that a run reports.

The two differ only for a model with a threshold. The choice goes by the largest probability, and that is what a
run's files store. What a run prints and returns follows the model's own rule, as `evaluate` does.
"""

import numpy as np

from visionmlp.artifacts.run_folder import Scores
from visionmlp.tasks import Calibration, Task
from visionmlp.tasks.outcomes import Outcomes


def selection_scores(task: Task, labels: np.ndarray, logits: np.ndarray, select_by: str) -> Scores:
    return _scores(task, labels, logits, task.uncalibrated(), [select_by, task.main_metric, "loss"])


def reported_scores(
    task: Task, labels: np.ndarray, logits: np.ndarray, selection: Scores, calibration: Calibration
) -> Scores:
    """`selection` by the rule of `calibration`. A score that the rule changes also stays, as `top1_...`."""
    if calibration.threshold is None:
        return selection
    changed = [name for name in selection if name != "loss" and task.metrics[name].follows_rule]
    top1 = {f"top1_{name}": selection[name] for name in changed}
    return selection | _scores(task, labels, logits, calibration, changed) | top1


def sort_key(task: Task, scores: Scores, select_by: str) -> tuple[float, float]:
    """Higher is better. The loss breaks ties, which small sets often give, and decides where the score is undefined."""
    score, loss = scores[select_by] or 0.0, scores["loss"] or 0.0
    return -score if task.metrics[_metric(task, select_by)].lower_is_better else score, -loss


def describe(scores: Scores) -> str:
    words = []
    for name, value in scores.items():
        title = name.replace("top1", "top-1").replace("_", " ")
        words.append(f"{title} undefined" if value is None else f"{title} {value:.4f}")
    return ", ".join(words)


def _scores(task: Task, labels: np.ndarray, logits: np.ndarray, calibration: Calibration, names: list[str]) -> Scores:
    if not np.isfinite(logits).all():
        return dict.fromkeys(names)
    outcomes = Outcomes(labels, *task.decide(logits, calibration), patients=np.arange(len(labels)))
    estimates = task.score(outcomes, names=[_metric(task, name) for name in names])
    scores: Scores = {}
    for name in names:
        estimate = estimates[_metric(task, name)]
        scores[name] = None if estimate.undefined else estimate.value
    return scores


def _metric(task: Task, name: str) -> str:
    return task.loss_metric if name == "loss" else name
