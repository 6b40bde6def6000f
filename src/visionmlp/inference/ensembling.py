"""`ensemble`: from trained models to an ensemble's folder."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from visionmlp.artifacts.locating import ModelPath, find_model_folder, is_export
from visionmlp.artifacts.model_card import CUSTOM, Member, ModelCard, ensemble_card
from visionmlp.artifacts.model_folder import (
    is_vacant,
    member_folders,
    read_members,
    read_model_folder,
    write_ensemble_folder,
)
from visionmlp.artifacts.run_folder import RunFolder, digests_in, seen_by
from visionmlp.core import limits
from visionmlp.core.errors import UserError, counted
from visionmlp.core.files import absolute, new_folder
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import log
from visionmlp.data import Seen
from visionmlp.data.splits.record import SplitRecord
from visionmlp.inference.loading import read_classifier_card
from visionmlp.tasks import Calibration, Task
from visionmlp.tasks.calibration import PatientRule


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
    for first, other in combinations(models, 2):
        if difference := _difference(first.card, other.card):
            raise UserError(f"{first.name} and {other.name} cannot be joined: {difference}.")
    members, folders = [], []
    for model in models:
        folders += model.folders
        # Each model counts alike, with the logits that its own temperature gives.
        scale = 1 / (len(models) * model.card.calibration.temperature)
        for member in model.members:
            members.append(member.model_copy(update={"weight": scale * member.weight}))
    if len(members) > limits.MAX_MEMBERS:
        raise UserError(f"These models hold {len(members)} networks, and an ensemble may have {limits.MAX_MEMBERS}.")
    card = _card(models, members)
    _say_what_was_seen(models)
    with new_folder(out) as staged:
        folder = RunFolder(staged)
        write_ensemble_folder(folder.model, card, folders)
        folder.write_seen_by_members([_with_shared_members(models, model) for model in models])
    return EnsembleResult(absolute(out), tuple(member.architecture for member in members), card.calibration.rule())


def _read(model: ModelPath) -> _Model:
    name = os.fspath(model)
    if is_export(model):
        raise UserError(f"{name} is an export. Give its run or model folder, and export the ensemble.")
    folder = find_model_folder(model)
    card = read_classifier_card(folder)
    if card.architecture.startswith(CUSTOM):
        raise UserError(f"{name} holds the weights of your own module and not its code, so it cannot be a member.")
    seen = seen_by(model)
    # The networks are opened so that a damaged one is found now, and not when the ensemble is used.
    if card.members:
        read_members(folder, card)
        return _Model(name, card, list(card.members), member_folders(folder, card), seen)
    card = read_model_folder(folder).card
    return _Model(name, card, [Member.of(card, 1.0)], [folder], seen)


def _difference(first: ModelCard, other: ModelCard) -> str | None:
    """In words, why two models cannot be joined."""
    if first.task.name != other.task.name:
        return f"their tasks are {first.task.name} and {other.task.name}"
    bands = first.preprocessing.source_bands, other.preprocessing.source_bands
    if bands[0] != bands[1] and max(bands) > 4:  # A picture of three bands may have a fourth beside them.
        return "they take pictures of different bands"
    if differing := set(first.classes) ^ set(other.classes):
        return f"only one of them has the class {min(differing)!r}"
    if first.class_order and other.class_order and first.class_order != other.class_order:
        return "they order their grades differently"
    return None


def _card(models: Sequence[_Model], members: list[Member]) -> ModelCard:
    cards = [model.card for model in models]
    first = cards[0]
    training: dict[str, object] = {"joined": ", ".join(card.architecture for card in cards)}
    digests: dict[str, str] = {}
    for card in cards:  # What any member has seen, the ensemble has.
        digests |= {digest: role for digest, role in digests_in(card).items() if digests.get(digest) != "train"}
    if digests:
        training["sets"] = digests
    class_order = max(card.class_order for card in cards)  # Those that have one agree.
    # A positive class that someone named counts for more than one that was guessed.
    cards.sort(key=attrgetter("positive_class_was_chosen"), reverse=True)
    if cards[0].positive_class_was_chosen:
        training["recipe"] = {"positive_class": cards[0].calibration.positive_class}

    calibrations = [card.calibration.reordered(card.classes, first.classes) for card in cards]
    calibration = _mean_rule(first.task, calibrations)
    fields: dict[str, object] = {"class_order": class_order, "calibration": calibration, "training": training}
    fields["patient_rule"] = _patient_rule(first.task, cards, calibration)
    return ensemble_card(first, members).model_copy(update=fields)


def _mean_rule(task: Task, calibrations: Sequence[Calibration]) -> Calibration:
    calibration = task.joined_rule(calibrations)
    if not any(one.intercepts for one in calibrations):
        return calibration
    by_model = [one.intercepts or (0.0,) * len(task.classes) for one in calibrations]
    return replace(calibration, intercepts=tuple(map(statistics.fmean, zip(*by_model, strict=True))))


def _patient_rule(task: Task, cards: Sequence[ModelCard], of_images: Calibration) -> PatientRule | None:
    rules, slopes = [], []
    for card in cards:
        if card.patient_rule:
            rules.append(card.patient_rule.reordered(card.classes, task.classes))
            # The ensemble's logits hold each model's temperature for images already.
            slopes.append(card.calibration.temperature / card.patient_rule.temperature)
    if not rules:
        return None
    kinds = {(rule.pooling, rule.positives) for rule in rules}
    if len(rules) < len(cards) or kinds != {(rules[0].pooling, of_images.positives)}:
        log.warning(
            "The ensemble has no rule for patients, since not all its models have one with the same pooling and "
            f"positive class. `{command('calibrate', per='patient')}` fits one."
        )
        return None
    mean = replace(_mean_rule(task, rules), temperature=1 / statistics.fmean(slopes))
    return PatientRule(**vars(mean), pooling=rules[0].pooling)


def _with_shared_members(models: Sequence[_Model], model: _Model) -> Seen | None:
    """A model that came without its run may recognise the images of this one's."""
    if model.seen is None:
        return None
    earlier = list(model.seen.earlier)
    for other in models:
        if other.seen is None or not other.seen.knows_training:
            earlier += filter(None, [home.as_seen_by(digests_in(other.card)) for home in model.seen.homes])
    return replace(model.seen, earlier=tuple(earlier))


def _say_what_was_seen(models: Sequence[_Model]) -> None:
    for name in (model.name for model in models if model.seen is None):
        log.warning(f"{name} came without its run folder, so `evaluate` knows its training images only as a whole set.")
    runs: list[SplitRecord] = []
    for model in models:
        if model.seen:
            runs += model.seen.homes
    if runs and Seen(runs[0], peers=tuple(runs[1:])).taken_by_members(runs[0]):
        log.info("The members have different splits, so `evaluate` scores the test images that none has seen.")
