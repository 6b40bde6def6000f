"""From trained models to an ensemble's folder."""

import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from visionmlp.artifacts.card_file import read_card
from visionmlp.artifacts.ensemble_folder import member_folders, read_members, write_ensemble_folder
from visionmlp.artifacts.locating import CONFIG, ModelPath, find_model_folder, is_export, run_of
from visionmlp.artifacts.model_card import CUSTOM, Member, ModelCard, ensemble_card
from visionmlp.artifacts.model_folder import is_vacant, read_model_folder
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.core import limits
from visionmlp.core.errors import UserError, counted
from visionmlp.core.files import new_folder
from visionmlp.core.naming import command, option
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.core.terminal import log
from visionmlp.data import Seen
from visionmlp.tasks import Calibration


@dataclass(frozen=True)
class EnsembleResult:
    """What `ensemble` returns. It can be passed wherever a model's path goes."""

    path: Path
    members: tuple[str, ...]  # their architectures
    rule: str  # how it predicts, in words

    def __fspath__(self) -> str:
        return str(self.path)

    def summary(self) -> str:
        """What the command prints."""
        return f"Wrote {self.path}, an ensemble of {counted(len(self.members), 'network')}. It predicts {self.rule}."


class _Model(NamedTuple):
    """One of the models that are joined. It may be an ensemble itself."""

    name: str
    card: ModelCard
    members: list[Member]
    folders: list[Path]  # of the members
    seen: Seen | None


def run_ensemble(given: Sequence[ModelPath], out: Path) -> EnsembleResult:
    if len(given) < 2:
        raise UserError("An ensemble needs two models or more.")
    if not is_vacant(out):
        raise UserError(
            f"{out} exists already, and is never overwritten. Give a new or empty folder as {option('out')}."
        )
    models = list(map(_read, given))
    _check_classes(models)
    members = []
    for model in models:
        # Each model counts alike, with the logits that its own temperature gives.
        scale = 1 / (len(models) * model.card.calibration.temperature)
        members += [member.model_copy(update={"weight": scale * member.weight}) for member in model.members]
    if len(members) > limits.MAX_MEMBERS:
        raise UserError(f"These models hold {len(members)} networks, and an ensemble may have {limits.MAX_MEMBERS}.")
    card = _card(models, members)
    _warn_of_what_was_seen(models)
    with new_folder(out) as staged:
        folder = RunFolder(staged)
        write_ensemble_folder(folder.model, card, [path for model in models for path in model.folders])
        folder.write_seen_by_members([model.seen for model in models])
    return EnsembleResult(out, tuple(member.architecture for member in members), card.calibration.rule())


def _read(model: ModelPath) -> _Model:
    name = os.fspath(model)
    if is_export(model):
        raise UserError(f"{name} is an export. Give its run or model folder, and export the ensemble.")
    folder = find_model_folder(model)
    card = read_card(folder / CONFIG)
    if card.architecture.startswith(CUSTOM):
        raise UserError(f"{name} holds the weights of your own module and not its code, so it cannot be a member.")
    run = run_of(model)
    seen = RunFolder(run).read_seen() if run else None
    # The networks are opened so that a damaged one is found now, and not when the ensemble is used.
    if card.members:
        read_members(folder, card)
        return _Model(name, card, list(card.members), member_folders(folder, card), seen)
    card = read_model_folder(folder).card
    return _Model(name, card, [Member.of(card, 1.0)], [folder], seen)


def _check_classes(models: Sequence[_Model]) -> None:
    first, *others = models
    for other in others:
        tasks = first.card.task.name, other.card.task.name
        if tasks[0] != tasks[1]:
            raise UserError(f"{first.name} and {other.name} cannot be joined: their tasks are {' and '.join(tasks)}.")
        bands = [model.card.preprocessing.source_bands for model in (first, other)]
        if bands[0] != bands[1] and max(bands) > 4:  # A picture of three bands may have a fourth beside them.
            raise UserError(f"{first.name} and {other.name} cannot be joined: they take pictures of different bands.")
        if differing := sorted(set(first.card.classes) ^ set(other.card.classes)):
            raise UserError(
                f"{first.name} and {other.name} cannot be joined: only one of them has the class {differing[0]!r}."
            )
    graded = [model for model in models if model.card.class_order]
    for other in graded[1:]:
        if other.card.class_order != graded[0].card.class_order:
            raise UserError(f"{graded[0].name} and {other.name} cannot be joined: they order their grades differently.")


def _card(models: Sequence[_Model], members: list[Member]) -> ModelCard:
    cards = [model.card for model in models]
    # A positive class that someone named counts for more than one that was guessed.
    leading = next((card for card in cards if card.positive_class_was_chosen), cards[0])
    positive = leading.calibration.positive_class
    training: dict[str, object] = {"joined": ", ".join(card.architecture for card in cards)}
    if leading.positive_class_was_chosen:
        training["recipe"] = {"positive_class": positive}
    return ensemble_card(cards[0], members).model_copy(
        update={
            "class_order": next((card.class_order for card in cards if card.class_order), ()),
            "calibration": replace(_calibration(cards, positive), intercepts=_mean_intercepts(cards)),
            "training": training,
        }
    )


def _mean_intercepts(cards: Sequence[ModelCard]) -> tuple[float, ...]:
    by_model = [dict(zip(card.classes, card.calibration.intercepts, strict=False)) for card in cards]
    if not any(by_model):
        return ()
    return tuple(statistics.fmean(own.get(name, 0.0) for own in by_model) for name in cards[0].classes)


def _mean_thresholds(cards: Sequence[ModelCard]) -> tuple[float, ...]:
    by_model = [dict(zip(card.classes, card.calibration.thresholds, strict=False)) for card in cards]
    if not any(by_model):
        return ()
    return tuple(_mean_as_log_odds([own.get(name, 0.5) for own in by_model]) for name in cards[0].classes)


def _mean_as_log_odds(probabilities: Sequence[float]) -> float:
    return 1 / (1 + math.exp(-statistics.fmean(math.log(one / (1 - one)) for one in probabilities)))


def _calibration(cards: Sequence[ModelCard], positive: str | None) -> Calibration:
    """The ensemble's log odds are the mean of the models', so its threshold is the mean of theirs on that scale."""
    calibrations = [card.calibration for card in cards]
    if (task := calibrations[0].task) != CLASSIFICATION:
        return Calibration(task=task, thresholds=_mean_thresholds(cards))
    if all(one.threshold is None for one in calibrations):
        return Calibration(positive_class=positive)
    if len(cards[0].classes) > 2:
        log.warning(
            f"Among more than two classes, thresholds cannot be joined. `{command('calibrate')}` sets a new one."
        )
        return Calibration(positive_class=positive)
    positive = positive or next(one.positive_class for one in calibrations if one.threshold)
    cuts = []
    for one in calibrations:
        threshold = one.threshold or 0.5
        cuts.append(threshold if one.positive_class == positive else 1 - threshold)
    return Calibration(positive_class=positive, threshold=_mean_as_log_odds(cuts))


def _warn_of_what_was_seen(models: Sequence[_Model]) -> None:
    for model in models:
        if model.seen is None:
            log.warning(
                f"{model.name} came without its run folder, so `evaluate` cannot know which images it has seen."
            )
    for model, other in permutations(models, 2):
        if model.seen and other.seen and (count := model.seen.count_in_test_split(other.seen.own)):
            log.warning(
                f"{model.name} was trained or validated on the picture or patient of {count:,} of the test images of "
                f"{other.name}, so those no longer test the ensemble. Runs on the same data need the same split."
            )
