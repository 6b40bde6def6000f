"""A student: a run that takes a trained model's split, and learns its answers beside the labels."""

import zlib
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from visionmlp.artifacts.locating import WEIGHTS, find_model_folder, is_export, run_of
from visionmlp.artifacts.model_card import CUSTOM
from visionmlp.artifacts.model_folder import read_model_folder
from visionmlp.artifacts.run_folder import RunFolder, RunInfo, StoredTeaching
from visionmlp.artifacts.split_file import read_split
from visionmlp.config.data import SplitOptions
from visionmlp.config.recipe import STUDENT_RECIPE, Recipe, StudentOptions
from visionmlp.core.distributed import Distributed
from visionmlp.core.errors import UserError, indented, listed
from visionmlp.core.files import absolute, reading
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import log
from visionmlp.data import ImageSet, TrainingData
from visionmlp.data.scanning import scan
from visionmlp.data.sources.source import is_in_memory
from visionmlp.speed import accelerate
from visionmlp.speed.compat import has_fast_bf16
from visionmlp.training.loader import Loader, Stream
from visionmlp.training.objective import Supervised
from visionmlp.training.request import Request, as_begun, changed_settings, new_request, refuse_changed_settings
from visionmlp.training.teacher import LabelledViews

# The teacher's part of the loss. It has learnt the labels too, and unlike them it knows what a view has lost.
_TEACHERS_WEIGHT = 0.75
_CHANGES_SHOWN = 10
_OF_THE_INPUT = ("crop_fraction", "channels", "bands", "show_bands", "frame", "intensity")


@dataclass(frozen=True, repr=False)
class TrainedTeacher:
    name: str
    network: nn.Module
    images: ImageSet  # the student's training images, as the teacher takes them
    reuse: int


def student_request(
    teaching: dict[str, Any], data: Any, recipe: str | Path | None, settings: dict[str, Any], distributed: Distributed
) -> Request:
    """For a new run. `teaching` holds those of the `StudentOptions` that were given."""
    options = StudentOptions.parse(teaching)
    if not options.teacher:
        raise UserError(f"{option('reuse')} is about a teacher's answers. Name one with {option('teacher')}.")
    run, info, checksum = distributed.on_rank_zero(_read_teacher, options.teacher)
    split = distributed.on_rank_zero(read_split, run)

    with distributed.failing_together():
        if data is None and is_in_memory(info.data):
            raise UserError(f"The teacher was trained on a {info.data} in Python. Give that again as `data`.")
        if recipe in (None, "auto"):
            recipe = STUDENT_RECIPE
        taken = info.data_options.model_dump() | info.split_options.model_dump()
        settings = taken | with_inherited(settings, info.recipe, info.preprocessing.resize)
        request = new_request(info.data if data is None else data, recipe, settings)
        _refuse_own_split(request, info.split_options)
        if request.recipe.is_probe:
            raise UserError(
                f"A probe is fitted to labels alone. Leave out {option('teacher')}, or take another recipe."
            )
        source = as_begun(request.source, info, split)
    stored = StoredTeaching(teacher=str(run), reuse=options.reuse, checksum=checksum)
    return replace(request, source=source, teaching=stored, teachers_split=split)


def with_inherited(settings: dict[str, Any], recipe: Recipe, resize: str) -> dict[str, Any]:
    """The user's settings, over those that a student takes from its teacher's `recipe` and not from its own."""
    # The answers lean towards the common classes unless the teacher's were balanced, and calibration must know which.
    inherited = {"resize": resize, "balance": recipe.balance}
    names = [*_OF_THE_INPUT, "positive_class", "per"]
    if not settings.keys() & {"sensitivity", "specificity"}:
        names += ["sensitivity", "specificity"]
    for name in names:
        if getattr(recipe, name):
            inherited[name] = getattr(recipe, name)
    return inherited | settings


def resumed_teaching(teaching: dict[str, Any], info: RunInfo, run: Path) -> StoredTeaching | None:
    """The teacher may have moved. Its checksum tells whether it is still the same."""
    begun = info.teaching
    stored = StudentOptions.parse(begun.model_dump(exclude={"checksum"}) if begun else {})
    options = StudentOptions.parse(stored.model_dump() | teaching)
    if begun and options.teacher:
        begun = begun.model_copy(update={"teacher": str(absolute(options.teacher))})
        stored = stored.model_copy(update={"teacher": options.teacher})
    refuse_changed_settings(changed_settings(options, stored), info, run)
    return begun


def _read_teacher(given: str) -> tuple[Path, RunInfo, str]:
    """Its run, and the checksum of its weights."""
    if not is_export(given):
        find_model_folder(given)  # It says why a path is no model at all.
    run = run_of(given)
    if run is None or not RunFolder(run).info.exists():
        raise UserError(
            f"{given} has no split of its own, so the student might be tested on images that its teacher has learnt. "
            f"Give {option('teacher')} the run folder that `{command('train')}` has left."
        )
    info = RunFolder(run).read_info()
    if info.pretraining:
        raise UserError(f"{given} has no classes, and so no answers. Start from its weights with {option('init')}.")
    if info.folds:
        raise UserError(
            f"{given} was trained in folds, so it has learnt every image that could validate the student. "
            f"Train the teacher without {option('folds')}."
        )
    if info.model.name.startswith(CUSTOM):
        raise UserError(f"{given} trained your own module, whose code it does not hold. Choose another teacher.")
    if not info.result:
        raise UserError(f"The teacher is not finished. Continue it first: {command('train', out=run, resume=True)}")
    weights = RunFolder(run).model / WEIGHTS
    with reading(weights):
        return absolute(run), info, f"{zlib.crc32(weights.read_bytes()):08x}"


def _refuse_own_split(request: Request, teachers: SplitOptions) -> None:
    asked = [name for name, value in request.splitting if value != getattr(teachers, name)]
    if request.folds:
        asked.append("folds")
    if asked:
        raise UserError(
            "A student takes its teacher's split, so that it is scored on images that neither has learnt. "
            f"Leave out {' and '.join(map(option, asked))}."
        )


def open_teacher(request: Request, data: TrainingData, distributed: Distributed) -> TrainedTeacher:
    """Several processes call this inside `failing_together`."""
    teaching = request.teaching
    assert teaching is not None
    if request.teachers_split and (changes := data.record.changes_since(request.teachers_split)):
        raise UserError(
            "A student takes its teacher's split, and these are not the images that it divides. Give those, or train "
            "the teacher again:" + indented(changes, _CHANGES_SHOWN)
        )
    if not Path(teaching.teacher).exists():
        raise UserError(f"The teacher {teaching.teacher} is gone. Say where it is now with {option('teacher')}.")
    if _read_teacher(teaching.teacher)[2] != teaching.checksum:
        raise UserError(
            f"{teaching.teacher} is not the teacher that this run began with. Give that one with {option('teacher')}, "
            "or start a new run."
        )
    network, card = read_model_folder(teaching.teacher)
    if (card.task.name, card.classes) != (data.task.name, data.task.classes):
        raise UserError(
            f"The teacher's task is {card.task.name} with {listed(card.classes)}, and the student's would be "
            f"{data.task.name} with {listed(data.task.classes)}. Leave out the settings that change the labels."
        )
    log.info(f"The teacher is {card.architecture}, from {teaching.teacher}. The student takes its split.")

    # The teacher gets its own pixels, which may be more than the student's, and standardised otherwise.
    train, side = data.train, data.train.uncropped_side if request.recipe.crop_scale else None
    scanned = scan(train.samples, request.source.options, card.preprocessing, side, distributed=distributed)
    if scanned.unreadable:
        cases = [f"{name}: {cause}" for name, cause in scanned.unreadable]
        raise UserError("The teacher cannot read these images:" + indented(cases, _CHANGES_SHOWN))
    images = scanned.with_targets(range(len(train)), train.labels, card.preprocessing, side)
    return TrainedTeacher(card.architecture, accelerate(network).to(distributed.device), images, teaching.reuse)


@dataclass(frozen=True)
class AnsweredViews(LabelledViews):
    """Each target is a pair of rows: from the label, and from the teacher's answer."""

    teacher: TrainedTeacher

    def labelled(self, first_step: int, micro_batch_size: int, distributed: Distributed) -> Stream:
        """Every draw is a function of the step, so a second loader makes the same views of the teacher's pixels."""
        assert self.loss is not None
        network, device = self.teacher.network, distributed.device
        changes: dict[str, Any] = {"train_sizes": (), "noise": 0.0}  # Noise at another size would be other noise.
        if self.teacher.images.preprocessing.floats:
            changes["rand_augment"] = None
        second = Loader(self.teacher.images, self.recipe.model_copy(update=changes), None)
        in_bf16 = has_fast_bf16(device)
        with (
            closing(Loader.batches(self, first_step, micro_batch_size, distributed)) as own,
            closing(second.batches(first_step, micro_batch_size, distributed)) as teachers,
        ):
            for (micro_batch, images, labels), (_, views, _) in zip(own, teachers, strict=True):
                with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=in_bf16):
                    logits = network(views)
                yield micro_batch, images, torch.stack([labels, self.loss.answers(logits.float())], dim=1)


class Taught(Supervised):
    """The task's own loss, on the labels and on a teacher's answers."""

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        logits = self.network(images).float()
        labels, answers = targets.unbind(dim=1)
        return self.loss.summed_loss(logits, labels).lerp(self.loss.summed_loss(logits, answers), _TEACHERS_WEIGHT)
