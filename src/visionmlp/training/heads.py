"""A probe's linear head for each task. Each minimises the summed loss plus a penalty on its squared weights."""

from typing import NamedTuple

import numpy as np

from visionmlp.config.recipe import Recipe
from visionmlp.tasks import MultiLabel, Regression, Task

_MOST_ITERATIONS = 2000
# The log loss curves a quarter as much as half the squared error, so this makes one penalty hold both back alike.
_RIDGE_FACTOR = 4


class Head(NamedTuple):
    weight: np.ndarray  # (outputs, features)
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias


def fit_head(features: np.ndarray, labels: np.ndarray, task: Task, recipe: Recipe) -> Head:
    """The penalty is on the weights of standardised features."""
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(features)
    standardised = scaler.transform(features.astype(np.float64))
    if isinstance(task, Regression):
        ridge = Ridge(_RIDGE_FACTOR * recipe.probe_penalty).fit(standardised, (labels - task.mean) / task.deviation)
        weight, bias = ridge.coef_[None], np.array([ridge.intercept_])
    elif isinstance(task, MultiLabel):
        weight, bias = map(
            np.concatenate, zip(*(_of_label(standardised, own, recipe) for own in labels.T), strict=True)
        )
    else:
        weight, bias = _logistic(standardised, labels, recipe)
        if len(weight) == 1:  # Of two classes, scikit-learn gives the log odds of the second alone.
            weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    weight = weight / scaler.scale_
    return Head(weight.astype(np.float32), (bias - weight @ scaler.mean_).astype(np.float32))


def _logistic(features: np.ndarray, labels: np.ndarray, recipe: Recipe) -> Head:
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression(
        C=1 / recipe.probe_penalty,
        class_weight="balanced" if recipe.balance else None,
        max_iter=_MOST_ITERATIONS,
    ).fit(features, labels)
    return Head(regression.coef_, regression.intercept_)


def _of_label(features: np.ndarray, labels: np.ndarray, recipe: Recipe) -> Head:
    positives, negatives = (labels == 1).sum(), (labels == 0).sum()
    if not positives or not negatives:
        return Head(np.zeros((1, features.shape[1])), np.log([(positives + 0.5) / (negatives + 0.5)]))
    known = ~np.isnan(labels)
    return _logistic(features[known], labels[known], recipe)
