"""What is fitted to labelled images without a training loop: a temperature, intercepts, a threshold, a linear head."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from visionmlp.core.errors import counted
from visionmlp.core.operating_point import OperatingPoint
from visionmlp.tasks.calibration import Calibration, sigmoid
from visionmlp.tasks.task import Head

MIN_IMAGES_FOR_TEMPERATURE = 20
MIN_IMAGES_A_CLASS_FOR_THRESHOLD = 10
TEMPERATURE_RANGE = (0.1, 10.0)
_THRESHOLD_RANGE = (0.001, 0.999)
_LARGEST_LOG_ODDS = 25.0  # of a threshold for an operating point. Much beyond it, probabilities round to 1.
# An image that lies exactly at a threshold would change sides with the rounding of another machine or an export.
_MARGIN = 1e-3
# The deviation of a weak prior on the intercepts. Without one, that of a class with no case would fall for ever.
INTERCEPT_SPREAD = 5.0
_MULTIPLE_SPREAD = 2.0  # the same for a multiple of the log frequencies
UNEVEN = math.log(2)  # Classes that are closer in frequency need no intercepts.
_MOST_ITERATIONS = 2000


def fit_scale(
    start: Calibration, labels: np.ndarray, logits: np.ndarray, prior: np.ndarray, balance: bool
) -> Calibration:
    """The temperature, and intercepts that are a multiple of the classes' log frequencies in training, `prior`.

    Balancing takes the whole prior from the logits, and smoothing, mixing and a temperature take or add some of it.
    One multiple can be fitted on few images, where an intercept for each class could not.
    """
    temperature, multiple, logits = 1.0, float(balance), np.asarray(logits, dtype=np.float64)
    if len(labels) >= MIN_IMAGES_FOR_TEMPERATURE and np.isfinite(logits).all():
        start = replace(start, validation_images=len(labels))
        if prior.size and (np.ptp(prior) >= UNEVEN or (balance and np.ptp(prior))):
            temperature, multiple = fit_temperature_and_multiple(labels, logits, prior, multiple)
        else:
            temperature = _fit_temperature(labels, logits)
    intercepts = (multiple * (prior - prior.max(initial=-np.inf))).round(4)
    return replace(start, temperature=temperature, intercepts=tuple(intercepts.tolist()) if intercepts.any() else ())


def fit_temperature_and_multiple(
    labels: np.ndarray, logits: np.ndarray, prior: np.ndarray, expected: float
) -> tuple[float, float]:
    """For logits / temperature + multiple · prior. Where the images say little, the multiple stays near `expected`."""
    from scipy.special import log_softmax

    targets = _doubted(labels, logits.shape[1], 2 / logits.shape[1])

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        slope, change = values
        log_probabilities = log_softmax(slope * logits + (expected + change) * prior, axis=1)
        errors = np.exp(log_probabilities) - targets
        loss = -(targets * log_probabilities).sum() + (change / _MULTIPLE_SPREAD) ** 2 / 2
        return loss, np.array([(errors * logits).sum(), (errors * prior).sum() + change / _MULTIPLE_SPREAD**2])

    temperature, (change,) = best_temperature_and_intercepts(loss_and_gradient, 1)
    return temperature, expected + float(change)


def _doubted(labels: np.ndarray, class_count: int, scale: float = 1.0) -> np.ndarray:
    """Each target keeps a doubt of scale / (n + 2), for the n cases of its class. No few cases prove certainty."""
    doubt = scale / (np.bincount(labels, minlength=class_count)[labels] + 2)
    targets = np.repeat(doubt[:, None] / (class_count - 1), class_count, axis=1)
    targets[np.arange(len(labels)), labels] = 1 - doubt
    return targets


def with_slope_and_intercepts(calibration: Calibration, labels: np.ndarray, logits: np.ndarray) -> Calibration:
    """Platt's scaling, for any number of classes. The slope is 1 / temperature."""
    from scipy.special import log_softmax

    count, class_count = logits.shape
    logits = logits - logits.mean(axis=1, keepdims=True, dtype=np.float64)
    targets = _doubted(labels, class_count)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        slope, intercepts = values[0], values[1:]
        log_probabilities = log_softmax(slope * logits + intercepts, axis=1)
        errors = np.exp(log_probabilities) - targets
        loss = -(targets * log_probabilities).sum() + (intercepts**2).sum() / (2 * INTERCEPT_SPREAD**2)
        return loss, np.append((errors * logits).sum(), errors.sum(axis=0) + intercepts / INTERCEPT_SPREAD**2)

    temperature, intercepts = best_temperature_and_intercepts(loss_and_gradient, class_count)
    centred = tuple((intercepts - intercepts.mean()).round(4).tolist())
    return replace(calibration, temperature=temperature, intercepts=centred, validation_images=count)


def best_temperature_and_intercepts(
    loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]], count: int
) -> tuple[float, np.ndarray]:
    """The loss is a function of the slope, followed by `count` intercepts."""
    from scipy.optimize import minimize

    lowest, highest = TEMPERATURE_RANGE
    bounds = [(1 / highest, 1 / lowest), *[(None, None)] * count]
    best = minimize(loss_and_gradient, np.append(1.0, np.zeros(count)), jac=True, bounds=bounds).x
    return round(float(1 / best[0]), 4), best[1:]


def log_odds_of(calibration: Calibration, logits: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Of the positive classes against the others."""
    is_positive, scaled = np.isin(classes, calibration.positives), calibration.scaled(logits)
    return np.logaddexp.reduce(scaled[:, is_positive], axis=1) - np.logaddexp.reduce(scaled[:, ~is_positive], axis=1)


def with_threshold(
    start: Calibration,
    labels: np.ndarray,
    logits: np.ndarray,
    classes: Sequence[str],
    point: OperatingPoint | None,
    usual: float = 0.0,
) -> Calibration:
    """`usual` is the cut, in log odds, unless the images show a better one."""
    if not (start.positives and (point or len(classes) == 2 or start.positive_classes)):
        return replace(start, threshold=None)
    is_positive, log_odds = np.isin(classes, start.positives), log_odds_of(start, logits, classes)
    positives, negatives = log_odds[is_positive[labels]], log_odds[~is_positive[labels]]
    if point is None:
        threshold = _fit_threshold(positives, negatives, usual)
        # Several positive classes go by their sum, which the largest probability would not.
        if threshold is None and (usual or start.positive_classes):
            threshold = sigmoid(np.clip(usual, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))
        return replace(start, threshold=threshold)
    sign, own = (1, positives) if point.metric == "sensitivity" else (-1, negatives)
    if not len(own):
        return replace(start, threshold=None)
    cut = np.interp(point.rank_among(len(own)), np.arange(1, len(own) + 1), np.sort(sign * own)) - _MARGIN
    return replace(start, threshold=sigmoid(np.clip(sign * cut, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)))


def fit_warnings(
    calibration: Calibration, labels: np.ndarray, classes: Sequence[str], point: OperatingPoint | None
) -> Iterator[str]:
    """Warnings for a fit that ended at a bound, or that had too few images for its operating point."""
    (lowest, highest), unit = TEMPERATURE_RANGE, calibration.unit
    if calibration.temperature >= 0.99 * highest:
        yield (
            f"The temperature ended at its bound of {highest:g} (a slope of {1 / highest:g}): on these {unit}s the "
            "model's scores say little about the labels, or the opposite. Do not rely on its probabilities."
        )
    if calibration.temperature <= 1.01 * lowest:
        yield (
            f"The temperature ended at its bound of {lowest:g} (a slope of {1 / lowest:g}): the model's scores hardly "
            "vary, so its probabilities may not be calibrated. It may need a longer training."
        )
    bounds = _THRESHOLD_RANGE
    if point:
        bounds = sigmoid(-_LARGEST_LOG_ODDS), sigmoid(_LARGEST_LOG_ODDS)
    if calibration.threshold and not bounds[0] * 1.0001 < calibration.threshold < 1 - (1 - bounds[1]) * 1.0001:
        yield f"The threshold ended at its bound, {calibration.threshold_text}, so it is not where the {unit}s put it."
    if point:
        side = "positive" if point.metric == "sensitivity" else "negative"
        count = int((np.isin(classes, calibration.positives)[labels] == (side == "positive")).sum())
        if not count:
            yield f"No threshold was set for {point}, since none of the {unit}s that it is fitted on is {side}."
        elif count < point.images_needed:
            yield (
                f"A threshold for {point} needs at least {point.images_needed:,} {side} {unit}s to be fitted on, and "
                f"had {counted(count, f'such {unit}')}. Expect about {count / (count + 1):.0%} on new ones."
            )


def _fit_temperature(labels: np.ndarray, logits: np.ndarray) -> float:
    """Minimise the log loss, which is convex in 1 / temperature.

    Without a mistake in the data, the loss would fall for ever as the temperature goes to 0. So each target keeps
    a doubt of 1 / (N + 2), as in Platt's scaling, and the temperature is not lowered at all.
    """
    from scipy.optimize import minimize_scalar

    count, class_count = logits.shape
    logits = logits - logits.max(axis=1, keepdims=True)
    if not logits.any():
        return 1.0
    right = logits[np.arange(count), labels]
    others = (logits.sum(axis=1) - right) / (class_count - 1)
    target = np.mean(right + (others - right) / (count + 2))

    def loss(log_temperature: float) -> float:
        scale = math.exp(-log_temperature)
        return float(np.log(np.exp(logits * scale).sum(axis=1)).mean() - target * scale)

    best = math.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURE_RANGE), options={"xatol": 1e-4}).x)
    if not right.any():  # The largest logit, which is 0 by now, is the label's for every image.
        best = max(best, 1.0)
    return round(best, 4)


def _fit_threshold(positives: np.ndarray, negatives: np.ndarray, usual: float) -> float | None:
    """The probability with the best sensitivity + specificity (Youden), from the log odds of both classes.

    It lies midway between two validation images. None, for the `usual` cut, unless it gains more than
    one image of the smaller class is worth.
    """
    fewest = min(len(positives), len(negatives))
    if fewest < MIN_IMAGES_A_CLASS_FOR_THRESHOLD:
        return None
    positives, negatives = np.sort(positives), np.sort(negatives)
    seen = np.unique(np.concatenate([positives, negatives]))
    lowest, highest = (math.log(p / (1 - p)) for p in _THRESHOLD_RANGE)
    cuts = np.concatenate([[usual], np.clip((seen[1:] + seen[:-1]) / 2, lowest, highest)])
    youden = np.searchsorted(negatives, cuts) / len(negatives) - np.searchsorted(positives, cuts) / len(positives)
    if youden.max() - youden[0] <= 1 / fewest + 1e-9:
        return None
    best = cuts[youden >= youden.max() - 1e-9]
    return sigmoid(best[np.abs(best - usual).argmin()])


def logistic_head(features: np.ndarray, labels: np.ndarray, penalty: float, balance: bool) -> Head:
    """Of two classes, it has one output: the log odds of the second."""
    from sklearn.linear_model import LogisticRegression

    class_weight = "balanced" if balance else None
    fit = LogisticRegression(C=1 / penalty, class_weight=class_weight, max_iter=_MOST_ITERATIONS).fit(features, labels)
    return Head(fit.coef_, fit.intercept_)
