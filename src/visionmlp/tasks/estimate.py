"""A figure with its resampled values, and the interval that follows from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

CONFIDENCE = 0.95
_Z = 1.959963984540054
_FEWEST_DRAWS = 20


@dataclass(frozen=True)
class Estimate:
    draws: np.ndarray = field(default_factory=lambda: np.full(1, np.nan))  # the value, then one for each resample
    support: int = 0  # the number of patients that it rests on
    is_share: bool = False  # it lies between 0 and 1, and varies as a proportion does
    undefined: str | None = None  # the reason
    least_reach: float = 0.0  # of the interval, on each side of the value

    @property
    def value(self) -> float:
        return float(self.draws[0])

    def interval(self) -> tuple[float, float] | None:
        """The percentile interval; for a share, widened to hold Wilson's interval at the resampled variance.

        Percentiles alone are too narrow near 0 and 1, and shrink to a point when there is no mistake to resample.
        """
        resampled = self.draws[1:][np.isfinite(self.draws[1:])]
        if len(resampled) < _FEWEST_DRAWS or self.support < (1 if self.is_share else 2):
            return None
        low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        if self.is_share:
            spread, variance = self.value * (1 - self.value), resampled.var()
            size = spread / variance if variance > 1e-12 and spread > 1e-12 else self.support
            wilson_low, wilson_high = _wilson(self.value, size)
            low, high = min(low, wilson_low), max(high, wilson_high)
        if self.least_reach:
            low, high = (
                min(low, max(self.value - self.least_reach, -1)),
                max(high, min(self.value + self.least_reach, 1)),
            )
        return float(min(low, self.value)), float(max(high, self.value))

    def to_dict(self) -> dict[str, Any]:
        if self.undefined is not None:
            return {"value": None, "low": None, "high": None, "undefined": self.undefined}
        low, high = self.interval() or (None, None)
        return {"value": self.value, "low": low, "high": high}


def _wilson(share: float, size: float) -> tuple[float, float]:
    pull = _Z**2 / size
    half = math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    return max(0.0, (share + pull / 2 - half) / (1 + pull)), min(1.0, (share + pull / 2 + half) / (1 + pull))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN where the bottom is 0."""
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom != 0)


def mean_over_classes(estimates: Sequence[Estimate]) -> Estimate:
    """Each draw's mean over the classes for which it is defined."""
    defined = [estimate for estimate in estimates if estimate.undefined is None]
    draws = np.stack([estimate.draws for estimate in defined])
    means = ratio(np.nansum(draws, axis=0), np.isfinite(draws).sum(axis=0))
    # The variance of a mean of K shares is that of one share of K² / Σ 1/n patients.
    support = int(len(defined) ** 2 / sum(1 / estimate.support for estimate in defined) + 1e-9)
    return Estimate(means, support, is_share=True)


def mean_over_sets(estimates: Sequence[Estimate]) -> Estimate:
    """Each set counts once, whatever its size. The interval is for these sets, and says nothing of further ones."""
    defined = [estimate for estimate in estimates if estimate.undefined is None]
    if not defined:
        return Estimate(undefined="it is undefined for every set")
    draws = np.mean([estimate.draws for estimate in defined], axis=0)
    reach = math.hypot(*(estimate.least_reach for estimate in defined)) / len(defined)
    return Estimate(draws, min(estimate.support for estimate in defined), defined[0].is_share, least_reach=reach)


def differences(first: Mapping[str, Estimate], second: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """First minus second. Both must come from equal resamples, so that each draw is paired.

    Two good models may disagree on no patient of a small set, which does not show that they never do. So a
    difference of shares reaches as far as one disagreement among n would, unless all their outputs are the same.
    """
    are_twins = np.array_equal(first["log_loss"].draws, second["log_loss"].draws)

    def difference(name: str) -> Estimate:
        one, other = first[name], second[name]
        if reason := one.undefined or other.undefined:
            return Estimate(undefined=reason)
        support = min(one.support, other.support)
        # One patient seldom moves a ranking by a whole share of the rarer class, so there n is all the patients.
        n = first["accuracy"].support if name in ("auroc", "average_precision") else support
        reach = _Z / n if one.is_share and not are_twins else 0.0
        return Estimate(one.draws - other.draws, support, least_reach=reach)

    return {name: difference(name) for name in first if name != "prevalence"}
