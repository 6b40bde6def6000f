"""`visionmlp.train` and `visionmlp.pretrain`"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from torch import nn

from visionmlp.api import UNSET, PathLike, Size, given, public
from visionmlp.artifacts.locating import is_model, is_name
from visionmlp.artifacts.recipe_file import AUTO
from visionmlp.artifacts.run_folder import RunFolder
from visionmlp.config.data import DataOptions, FoldOptions, SplitOptions
from visionmlp.config.recipe import PRETRAINING_RECIPE, PretrainOptions, Recipe, StudentOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import absolute
from visionmlp.core.naming import command, option
from visionmlp.core.task_names import TaskName
from visionmlp.images.preprocessing import Resize, Standardize
from visionmlp.models.replace import Replacement
from visionmlp.training.loop import Callback
from visionmlp.training.pretraining import run_pretraining
from visionmlp.training.request import (
    Request,
    asked_device,
    changed_settings,
    new_request,
    refuse_changed_settings,
    resumed_request,
)
from visionmlp.training.run import OpenRun, TrainResult, open_run, run_training
from visionmlp.training.student import resumed_teaching, student_request, with_inherited


@public(Recipe, DataOptions, SplitOptions, FoldOptions, StudentOptions)
def train(
    data: Any = None,
    out: PathLike | None = None,
    *,
    recipe: str | Path | None = None,
    resume: bool = False,
    callback: Callback | None = None,
    teacher: PathLike | None = UNSET,
    reuse: int = UNSET,
    # The model and its input
    model: str | nn.Module | Replacement | None = UNSET,
    model_args: Mapping[str, Any] = UNSET,
    init: PathLike | None = UNSET,
    pretrained: bool = UNSET,
    fine_tune: Literal["all", "head", "probe"] | None = UNSET,
    img_size: Size | None = UNSET,
    train_sizes: Sequence[int] | str = UNSET,
    channels: int | None = UNSET,
    bands: Sequence[int] | str = UNSET,
    show_bands: Sequence[int] | str = UNSET,
    frame: int | None = UNSET,
    resize: Resize | None = UNSET,
    standardize: Standardize | None = UNSET,
    crop_fraction: float | None = UNSET,
    intensity: str | tuple[float, float] | None = UNSET,
    test_flips: bool = UNSET,
    # For the users of its served page
    title: str | None = UNSET,
    instructions: str | None = UNSET,
    # Reading and splitting the data
    task: TaskName | None = UNSET,
    images: PathLike | None = UNSET,
    image_column: str | Sequence[str] | None = UNSET,
    label_column: str | Sequence[str] | None = UNSET,
    patient_column: str | None = UNSET,
    site_column: str | None = UNSET,
    split_column: str | None = UNSET,
    worksheet: str | None = UNSET,
    label_map: Mapping[Any, Any] = UNSET,
    class_order: Sequence[Any] = UNSET,
    patient_pattern: str | None = UNSET,
    exclude: str | Sequence[str] = UNSET,
    skip_unlabelled: bool = UNSET,
    encoding: str | None = UNSET,
    patients_per_site: bool = UNSET,
    skip_unreadable: bool = UNSET,
    cache_gb: float | None = UNSET,
    holdout_site: str | None = UNSET,
    allow_shared_patients: bool = UNSET,
    train_share: float = UNSET,
    split_seed: int = UNSET,
    validation: bool = UNSET,
    folds: int | None = UNSET,
    fold: tuple[int, int] | None = UNSET,
    test_on_val: bool = UNSET,
    # Optimisation
    epochs: int | None = UNSET,
    time: float | str | None = UNSET,
    min_steps: int = UNSET,
    steps: int | None = UNSET,
    validations: int | None = UNSET,
    batch_size: int = UNSET,
    seed: int = UNSET,
    optimizer: str = UNSET,
    lr: float = UNSET,
    head_lr: float | None = UNSET,
    layer_decay: float = UNSET,
    freeze_below: float = UNSET,
    frozen_fraction: float = UNSET,
    min_lr: float = UNSET,
    schedule: Literal["cosine", "linear", "constant"] = UNSET,
    warmup_epochs: float = UNSET,
    warmup_lr: float = UNSET,
    weight_decay: float = UNSET,
    probe_penalty: float = UNSET,
    probe_features: Literal["last", "pooled"] = UNSET,
    clip_grad: float = UNSET,
    loss: Literal["cross_entropy", "bce"] = UNSET,
    bce_threshold: float = UNSET,
    label_smoothing: float = UNSET,
    drop_path: float | Mapping[str, float] = UNSET,
    ema_decay: float = UNSET,
    balance: bool = UNSET,
    select_by: Literal["accuracy", "balanced_accuracy", "auroc", "kappa", "loss", "mae", "rmse", "r2"] = UNSET,
    keep_last: bool = UNSET,
    positive_class: str | None = UNSET,
    per: Literal["image", "patient"] = UNSET,
    sensitivity: float | None = UNSET,
    specificity: float | None = UNSET,
    precision: Literal["auto", "fp32", "bf16", "fp16"] = UNSET,
    # Augmentation, where 0 is off
    crop_scale: float = UNSET,
    rand_augment: str | None = UNSET,
    flip: float = UNSET,
    translate: float = UNSET,
    rotate: float = UNSET,
    zoom: float = UNSET,
    lighting: float = UNSET,
    colour: float = UNSET,
    detail: float = UNSET,
    noise: float = UNSET,
    erasing: float = UNSET,
    mixup: float = UNSET,
    cutmix: float = UNSET,
    repeats: int = UNSET,
    guarded: Sequence[str] | str = UNSET,
    # This machine. These may change when a run resumes.
    device: str = UNSET,
    micro_batch_size: int | None = UNSET,
    grad_checkpointing: bool = UNSET,
    compile: bool = UNSET,
    workers: int | None = UNSET,
    checkpoint_every: float | str = UNSET,
    tensorboard: bool = UNSET,
) -> TrainResult:
    """Train a classifier, and leave a run folder. A setting that is left unset comes from the recipe.

    Args:
        data: a built-in name (by default digits), a folder, an .npz file, a label sheet, a YAML file, a pandas
            DataFrame, `(images, labels)` or a torch Dataset.
        out: a new folder for the run.
        recipe: the name of a packaged recipe, or a YAML file. The default, auto, chooses by the images and the device.
        resume: continue the run in `out`, if there is one.
        callback: is called after each epoch with a flat dict of its metrics, as `wandb.log` takes.
        model: one of `list_models()`, any timm model's name, or your own module.
            That is trained in place, and ends with the weights that were kept.
        fold: (k, n) tests on the k-th of n folds of all the images.
        test_on_val: a source's validation split serves as the test split, if it has none.
    """
    settings = given(locals(), Recipe, DataOptions, SplitOptions, FoldOptions)
    teaching = {name: value for name, value in given(locals(), StudentOptions).items() if value is not None}
    with open_run(_run_folder(out, callback), resume, asked_device(recipe, settings)) as run:
        if teaching and not run.info:
            request = student_request(teaching, data, recipe, settings, run.distributed)
        else:
            request = _request(run, "train", data, recipe, resume, settings)
        if run.info:
            request = replace(request, teaching=resumed_teaching(teaching, run.info, run.folder.path))
        return run_training(run, request, callback)


@public(Recipe, DataOptions, PretrainOptions)
def pretrain(
    data: Any = None,
    out: PathLike | None = None,
    *,
    teacher: PathLike = UNSET,
    reuse: int = UNSET,
    recipe: str | Path | None = None,
    resume: bool = False,
    callback: Callback | None = None,
    # The model and its input
    model: str | None = UNSET,
    model_args: Mapping[str, Any] = UNSET,
    init: PathLike | None = UNSET,
    img_size: Size | None = UNSET,
    train_sizes: Sequence[int] | str = UNSET,
    channels: int | None = UNSET,
    bands: Sequence[int] | str = UNSET,
    show_bands: Sequence[int] | str = UNSET,
    frame: int | None = UNSET,
    intensity: str | tuple[float, float] | None = UNSET,
    # Reading the data
    images: PathLike | None = UNSET,
    image_column: str | Sequence[str] | None = UNSET,
    worksheet: str | None = UNSET,
    exclude: str | Sequence[str] = UNSET,
    encoding: str | None = UNSET,
    skip_unreadable: bool = UNSET,
    cache_gb: float | None = UNSET,
    # Optimisation. A recipe's file can set the rest, and the augmentation.
    epochs: int | None = UNSET,
    time: float | str | None = UNSET,
    batch_size: int = UNSET,
    seed: int = UNSET,
    lr: float = UNSET,
    balance: bool = UNSET,
    precision: Literal["auto", "fp32", "bf16", "fp16"] = UNSET,
    # This machine. These may change when a run resumes.
    device: str = UNSET,
    micro_batch_size: int | None = UNSET,
    grad_checkpointing: bool = UNSET,
    compile: bool = UNSET,
    workers: int | None = UNSET,
    checkpoint_every: float | str = UNSET,
    tensorboard: bool = UNSET,
) -> TrainResult:
    """Teach a model a teacher's features on images without labels. It gives a model with no classes, for `init`.

    Args:
        data: a source as for `train`, or a list of them. Labels are not needed, and are not used.
        out: a new folder for the run.
        recipe: the name of a packaged recipe (by default pretrain), or a YAML file.
        resume: continue the run in `out`, if there is one.
        callback: is called after each epoch with a flat dict of its metrics, as `wandb.log` takes.
        balance: draw each of several sources equally often.
    """
    settings = given(locals(), Recipe, DataOptions, PretrainOptions)
    if not isinstance(settings.get("model"), str | None):
        raise UserError(f"{option('model')} must be a model's name, since {option('init')} builds the model again.")
    teaching = {name: settings.pop(name) for name in PretrainOptions.model_fields if name in settings}
    if teacher is not UNSET and is_model(teacher) and not is_name(teacher):
        teaching["teacher"] = str(absolute(teacher))  # The run may be resumed from another working folder.
    with open_run(_run_folder(out, callback), resume, asked_device(recipe, settings)) as run:
        if not run.info and recipe in (None, AUTO):
            recipe = PRETRAINING_RECIPE
        request = _request(run, "pretrain", data, recipe, resume, settings)
        options = PretrainOptions.parse(teaching)
        if run.info and run.info.pretraining:
            options = PretrainOptions.parse(run.info.pretraining.model_dump() | teaching)
            refuse_changed_settings(changed_settings(options, run.info.pretraining), run.info, run.folder.path)
        return run_pretraining(run, request, options, callback)


def _run_folder(out: PathLike | None, callback: Callback | None) -> RunFolder:
    if out is None:
        raise UserError("Name a new folder for the run with `out`.")
    if not (callback is None or callable(callback)):
        raise UserError(
            f"`callback` must be a function that takes the epoch's metrics, not a {type(callback).__name__}."
        )
    return RunFolder(Path(out).expanduser())


def _request(
    run: OpenRun, called: str, data: Any, recipe: str | Path | None, resume: bool, settings: dict[str, Any]
) -> Request:
    path = run.folder.path
    with run.distributed.failing_together():
        if run.info:
            begun_by = "pretrain" if run.info.pretraining else "train"
            if begun_by != called:
                raise UserError(f"{path} is continued by `{command(begun_by, out=path, resume=True)}`.")
            if run.info.teaching:
                settings = with_inherited(settings, run.info.requested_recipe, run.info.preprocessing.resize)
            return resumed_request(run.info, path, data, recipe, settings)
        if data is None and resume:
            raise UserError(f"{path} holds no run to resume. To start one there, give {option('data')} too.")
        if data is None and called == "pretrain":
            raise UserError(f"Name the images to learn from with {option('data')}.")
        return new_request(data, recipe, settings, run.distributed)
