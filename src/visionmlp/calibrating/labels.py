"""Calibrating several labels: one slope, and an intercept and a threshold for each."""

from dataclasses import replace

import numpy as np

from visionmlp.artifacts.scores import Score
from visionmlp.calibrating.cases import Cases
from visionmlp.calibrating.uncertainty import expected_rates, refitted, with_percentiles
from visionmlp.core.errors import UserError, listed
from visionmlp.core.terminal import log
from visionmlp.tasks import Calibration
from visionmlp.tasks.multilabel.fitting import fit_calibration


class LabelCases(Cases):
    def check(self) -> None:
        has_both = (self.labels == 1).any(axis=0) & (self.labels == 0).any(axis=0)
        if not has_both.any():
            raise UserError("A calibration needs a label that some cases have and others do not.")
        if absent := [
            name for name, own in zip(self.task.classes, self.labels.T, strict=True) if 0 in own and 1 not in own
        ]:
            log.warning(f"No case is labelled {listed(absent)}, so the new model will hardly ever predict that.")

    def fit(self, rows: np.ndarray) -> Calibration:
        return fit_calibration(self.labels[rows], self.logits[rows], self.aim, with_intercepts=True)

    def final_fit(self, old: Calibration) -> Calibration:
        """A label that is known for no case keeps its decisions: its old cut is carried over to the new scale."""
        new = super().final_fit(old)
        thresholds = list(new.thresholds)
        for index in np.flatnonzero(np.isnan(self.labels).all(axis=0)):
            was = old.thresholds[index] if old.thresholds else 0.5
            logit = (np.log(was / (1 - was)) - (old.intercepts[index] if old.intercepts else 0)) * old.temperature
            log_odds = np.clip(logit / new.temperature + new.intercepts[index], -25, 25)
            thresholds[index] = float(1 / (1 + np.exp(-log_odds)))
        return replace(new, thresholds=tuple(thresholds))

    def estimates(self, calibration: Calibration, old: Calibration) -> dict[str, Score]:
        fits = refitted(self.fit, self.patients, np.zeros(len(self.labels), bool))
        slopes = [old.temperature / fit.temperature for fit, _ in fits]
        estimates = {"slope": with_percentiles(old.temperature / calibration.temperature, slopes)}
        decisions = [(rows, self.task.decide(self.logits[rows], fit)[0]) for fit, rows in fits]
        for index, name in enumerate(self.task.classes):
            truth = self.labels[:, index]
            if 0 in truth and 1 in truth:
                thresholds = [fit.thresholds[index] for fit, _ in fits]
                own = {"threshold": with_percentiles(calibration.thresholds[index], thresholds)}
                said = [(rows, decided[:, index]) for rows, decided in decisions]
                own |= expected_rates(truth, said, self.patients, self.aim)
                estimates |= {f"{kind} of {name}": score for kind, score in own.items()}
        return estimates
