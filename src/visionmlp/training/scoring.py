"""The scores that training reports, and their order of merit."""

import numpy as np
import torch

from visionmlp.tasks.selection import SelectionMetric, selection_score
from visionmlp.training.record import Scores


def score(labels: np.ndarray, logits: np.ndarray, select_by: SelectionMetric) -> Scores:
    probabilities = torch.from_numpy(logits).double().softmax(1).numpy()
    names: list[SelectionMetric] = [select_by, "accuracy", "loss"]
    return {name: selection_score(name, labels, probabilities) for name in dict.fromkeys(names)}


def merit(scores: Scores, select_by: str) -> tuple[float, float]:
    """Higher is better. The loss breaks ties, which small sets often give, and decides where the score is undefined."""
    loss = scores["loss"] or 0.0
    return (0.0 if select_by == "loss" else scores[select_by] or 0.0), -loss


def describe(scores: Scores) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {'undefined' if value is None else f'{value:.4f}'}" for name, value in scores.items()
    )
