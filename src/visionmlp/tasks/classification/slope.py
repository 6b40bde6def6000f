"""Calibration slope and intercept, as Van Calster and others define them (BMC Medicine 17:230, 2019)."""

import numpy as np

from visionmlp.tasks.estimate import Estimate, ratio
from visionmlp.tasks.resampling import Resampling

_SMALLEST = 1e-15


def log_odds_of(probabilities: np.ndarray) -> np.ndarray:
    """(N, 2), with the positive class second."""
    logs = np.log(np.maximum(probabilities, _SMALLEST))
    return logs[:, 1] - logs[:, 0]


def calibration_slope(log_odds: np.ndarray, is_positive: np.ndarray, resampling: Resampling) -> Estimate:
    """The slope of a logistic regression of the labels on the log odds.

    Each resample takes one Newton step from the fit to the data, which is as good as a fit of its own to first order.
    """
    from scipy.special import expit
    from sklearn.linear_model import LogisticRegression

    positives, negatives = log_odds[is_positive], log_odds[~is_positive]
    if positives.min() >= negatives.max() or positives.max() <= negatives.min():
        return Estimate(undefined="the probabilities of the two classes do not overlap")
    spread = log_odds.std()
    x = (log_odds - log_odds.mean()) / spread
    fit = LogisticRegression(C=1e12, tol=1e-10, max_iter=1000).fit(x[:, None], is_positive)
    fitted = expit(fit.decision_function(x[:, None]))
    errors, weights = is_positive - fitted, fitted * (1 - fitted)
    total, first, second = (resampling.sum(weights * x**power) for power in range(3))
    steps = ratio(total * resampling.sum(errors * x) - first * resampling.sum(errors), total * second - first**2)
    steps[0] = 0
    return Estimate((fit.coef_[0, 0] + steps) / spread, resampling.patients)


def calibration_intercept(log_odds: np.ndarray, is_positive: np.ndarray, resampling: Resampling) -> Estimate:
    """What must be added to all log odds for the mean probability to be the prevalence. The slope is held at 1."""
    from scipy.optimize import brentq
    from scipy.special import expit

    intercept = brentq(lambda shift: expit(log_odds + shift).sum() - is_positive.sum(), -100, 100)
    fitted = expit(log_odds + intercept)
    steps = ratio(resampling.sum(is_positive - fitted), resampling.sum(fitted * (1 - fitted)))
    steps[0] = 0
    return Estimate(intercept + steps, resampling.patients)
