"""How much a calibration would differ with other cases of the same number."""

from collections.abc import Callable, Sequence

import numpy as np

from visionmlp.artifacts.scores import Score
from visionmlp.core.aim import Aim
from visionmlp.tasks import Calibration
from visionmlp.tasks.classification.fitting import rank_for
from visionmlp.tasks.estimate import CONFIDENCE

_RESAMPLES = 300
_ENDS = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]

Fit = Callable[[np.ndarray], Calibration]  # from the rows of the cases that it may use


def refitted(fit: Fit, patients: np.ndarray, is_positive: np.ndarray) -> list[tuple[Calibration, np.ndarray]]:
    """The fit to each resample of the patients, with the rows that the resample has left out."""
    random = np.random.default_rng(0)
    count = patients.max() + 1
    fits = []
    for _ in range(_RESAMPLES):
        times = np.bincount(random.integers(count, size=count), minlength=count)[patients]
        rows = np.repeat(np.arange(len(patients)), times)
        if not is_positive.any() or len(set(is_positive[rows])) == 2:
            fits.append((fit(rows), np.flatnonzero(times == 0)))
    return fits


def with_percentiles(value: float, draws: Sequence[float]) -> Score:
    low, high = np.quantile(draws, _ENDS)
    return Score(value=value, low=min(float(low), value), high=max(float(high), value))


def expected_rates(
    truth: np.ndarray, said: Sequence[tuple[np.ndarray, np.ndarray]], patients: np.ndarray, aim: Aim | None
) -> dict[str, Score]:
    """Sensitivity and specificity. `said` has the rows that each resample left out, and its decisions on them."""
    rates = {}
    for name, side in (("sensitivity", 1), ("specificity", 0)):
        count = len(set(patients[truth == side]))
        if aim and aim.metric == name:
            rates[name] = expected_for_aim(aim, int((truth == side).sum()), count)
            continue
        fractions = []
        for rows, decisions in said:
            if (on_side := truth[rows] == side).any():
                fractions.append(float(np.mean(decisions[on_side] == side)))
        if fractions:
            rates[name] = expected_out_of_bag(fractions, count)
    return rates


def expected_for_aim(aim: Aim, images: int, patients: int) -> Score:
    """The fraction of new cases above the k-th of n is distributed as Beta(n + 1 − k, k), whatever the scores are."""
    return _beta(1 - rank_for(aim.value, images) / (images + 1), patients + 1)


def expected_out_of_bag(fractions: list[float], patients: int) -> Score:
    """From the fractions that were right among the cases that each resample left out."""
    # Half a case on each side keeps a set without a mistake from promising none (Jeffreys' prior).
    return _beta((np.mean(fractions) * patients + 0.5) / (patients + 1), patients + 1)


def _beta(mean: float, size: float) -> Score:
    from scipy.stats import beta

    low, high = beta.ppf(_ENDS, mean * size, (1 - mean) * size)
    return Score(value=float(mean), low=float(low), high=float(high))
