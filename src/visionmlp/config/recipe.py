"""The recipe: everything that says how a model is trained."""

import math
import re
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, PositiveInt, model_validator

from visionmlp.config.mixers import mixer_name
from visionmlp.config.options import CommaSeparated, ImageSize, Options, PathAsText, Rate
from visionmlp.core.intensity import intensity_rule
from visionmlp.core.naming import option
from visionmlp.core.operating_point import OperatingPoint

DEFAULT_MODEL = "caterpillar_nano_v2"
PRETRAINING_RECIPE = "pretrain"
STUDENT_RECIPE = "robust"
# The settings that `pretrain` takes as flags. The others are about labels, or are left to a recipe's file.
PRETRAINING_SETTINGS = (
    *("model", "model_args", "init", "img_size", "train_sizes", "channels", "bands", "show_bands", "intensity"),
    *("frame", "images", "image_column", "worksheet", "exclude", "encoding", "skip_unreadable", "cache_gb"),
    *("epochs", "time", "batch_size", "seed", "lr", "balance", "precision"),
)

# Random crops are cut from images of at most this many times the input's side.
_MOST_CROP_ZOOM = 2.0
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"(\d+(\.\d+)?[dhms])+", value):
        raise ValueError("write a time with its unit, such as 90s, 10m or 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(r"([\d.]+)([dhms])", value))


def typed(value: Any) -> Any:
    """A model's arguments have no schema here, so text is read by its looks: 2, 0.5, true, 4,2,2 or reflect."""
    if callable(value):
        return mixer_name(value)
    if isinstance(value, dict):
        return {name: typed(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed(item) for item in value]
    if not isinstance(value, str):
        return value
    if "," in value or value.startswith("["):
        return [typed(item.strip()) for item in value.strip("[]()").split(",") if item.strip()]
    if re.fullmatch(r"[+-]?\d+", value):
        return int(value)
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", value):
        return float(value)
    if value.lower() in ("true", "false", "null"):
        return yaml.safe_load(value.lower())
    return value


def _none_if_off(value: Any) -> Any:
    if value in (0, "0", "none"):
        return None
    return value


Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]
ZeroToOne = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]
Guarded = Literal["colour", "lighting", "detail", "noise", "zoom", "flip", "test_flips", "freeze_below", "resize"]
Policy = Annotated[str | None, BeforeValidator(_none_if_off)]


def _flag(default: Any, description: str, metavar: str | None = None) -> Any:
    return Field(default=default, description=description, title=metavar)


def with_shorter_side(size: tuple[int, int], side: int) -> tuple[int, int]:
    return round(size[0] * side / min(size)), round(size[1] * side / min(size))


class ModelSettings(Options):
    """The model and its input"""

    model: str | None = _flag(
        None, f"one of `visionmlp models`, or of timm (default: the recipe's, or {DEFAULT_MODEL})", "NAME"
    )
    model_args: Annotated[dict[str, JsonValue], BeforeValidator(typed)] = _flag(
        {}, "architecture arguments, such as shift=2 depths=2,2"
    )
    init: PathAsText = _flag(
        None, "start from this model, or from a state dict of the named one, moved to the new input and task", "MODEL"
    )
    pretrained: bool = _flag(False, "start from the model's pretrained weights: timm's, or those in this package")
    fine_tune: Literal["all", "head", "probe"] | None = _flag(
        None, "what learns, in a model that does not start from scratch; probe fits the head on features computed once"
    )
    img_size: ImageSize | None = _flag(None, "the input's size (default: from the data)", "N|HxW")
    train_sizes: Annotated[tuple[PositiveInt, ...], CommaSeparated] = _flag(
        (), "train at these shorter sides, one a step, if the model takes any size", "N,N,..."
    )
    channels: PositiveInt | None = _flag(
        None, "1 for grey, 3 for colour, or the number of bands (default: from the data)"
    )
    bands: Annotated[tuple[PositiveInt, ...], CommaSeparated] = _flag(
        (), "the bands that the model takes, counted from 1 (default: all)", "N,N,..."
    )
    show_bands: Annotated[tuple[PositiveInt, ...], CommaSeparated] = _flag(
        (), "those of them that pictures show as red, green and blue", "R,G,B"
    )
    frame: PositiveInt | None = _flag(None, "the page or frame to take of a file with several, counted from 1")
    resize: Literal["squash", "pad", "crop", "trim"] | None = _flag(
        None, "how an image is resized (default squash); trim cuts off black or white borders, and then squashes"
    )
    standardize: Literal["dataset", "image", "histogram"] | None = _flag(
        None, "by the training split's mean and deviation (the default), each image's own, or its equalised histogram"
    )
    crop_fraction: Annotated[float, Field(ge=0.1, le=1)] | None = _flag(
        None, "of the shorter side that resizing by crop keeps (default 0.875)"
    )
    intensity: Annotated[str, BeforeValidator(intensity_rule)] | None = _flag(
        None, "above 8 bits: min-max (each picture's own range), LOW:HIGH or as-is (default: one scale for all)", "RULE"
    )
    test_flips: bool = _flag(False, "the model averages over an image and its mirror image when it predicts")

    def largest_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The largest input in training, for a model of `size`."""
        return with_shorter_side(size, max(self.train_sizes, default=min(size)))


class OptimisationSettings(Options):
    """Optimisation"""

    epochs: PositiveInt | None = _flag(None, "passes over the data (if the recipe has none: 5 to 40, by its size)")
    time: Seconds | None = _flag(None, "a time budget in place of epochs, such as 10m", "TIME")
    min_steps: NonNegativeInt = _flag(0, "with neither: more epochs, up to 200, until there are this many steps")
    steps: PositiveInt | None = _flag(None, "or with neither: epochs for about this many steps, and at least 3")
    validations: PositiveInt | None = _flag(None, "validate and save at most so often (default: after every epoch)")
    batch_size: Annotated[int, Field(ge=2)] = _flag(128, "images a step, over all processes")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = _flag(
        0, "decides the first weights and the draws of training, not the split"
    )
    optimizer: str = _flag("adamw", "most of timm's, such as adamw, muon, lamb or sgd", "NAME")
    lr: Annotated[float, Field(gt=0)] = _flag(1e-3, "the peak learning rate")
    head_lr: Annotated[float, Field(gt=0)] | None = _flag(None, "the head's own peak rate; a new head starts at zero")
    layer_decay: Annotated[float, Field(gt=0, le=1)] = _flag(1.0, "each block learns at this times the next one's rate")
    freeze_below: Fraction = _flag(0.0, "a block whose rate is under this times the top one's never learns")
    frozen_fraction: Fraction = _flag(0.0, "of the run, at its start, in which only the head learns")
    min_lr: Amount = _flag(0.0, "the last learning rate")
    schedule: Literal["cosine", "linear", "constant"] = _flag("cosine", "how the learning rate falls")
    warmup_epochs: Amount = _flag(0.0, "length of the warm-up; never more than a tenth of the run")
    warmup_lr: Amount = _flag(0.0, "the first learning rate")
    weight_decay: Amount = _flag(0.05, "not applied to biases and norms")
    probe_penalty: Annotated[float, Field(gt=0)] = _flag(300.0, "on a probe's squared weights; scikit-learn's 1 / C")
    probe_features: Literal["last", "pooled"] = _flag(
        "last", "of a vision transformer: what its own head takes, or tokens pooled from its middle and last block"
    )
    clip_grad: Amount = _flag(0.0, "the largest gradient norm; 0 is no limit")
    loss: Literal["cross_entropy", "bce"] = _flag("cross_entropy", "softmax or binary cross-entropy")
    bce_threshold: Fraction = _flag(0.0, "with bce, targets above this become 1 and the others 0; 0 is off")
    label_smoothing: Fraction = _flag(0.0, "the fraction of the target that is spread over all classes")
    drop_path: dict[str, Fraction] | Fraction = _flag(0.0, "stochastic depth")
    ema_decay: Fraction = _flag(0.0, "also score a moving average of the weights; 0 is off")
    balance: bool = _flag(False, "draw every class equally often; in pre-training, every source")
    select_by: Literal["accuracy", "balanced_accuracy", "auroc", "kappa", "loss", "mae", "rmse", "r2"] = _flag(
        "accuracy", "the validation score that picks the best model; other tasks take auroc or mae by default"
    )
    keep_last: bool = _flag(False, "keep the last epoch's model, whatever its validation score")
    positive_class: str | None = _flag(None, "which of two classes is the finding", "CLASS")
    per: Literal["image", "patient"] = _flag(
        "image", "patient also fits a rule that decides on all of a patient's images"
    )
    sensitivity: Rate | None = _flag(None, "set the threshold for this sensitivity on the validation images", "S")
    specificity: Rate | None = _flag(None, "or for this specificity (default: the greatest sum of the two)", "S")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = _flag(
        "auto", "auto is mixed on CUDA, and where a CPU with bf16 fine-tunes a transformer; else fp32"
    )


class AugmentSettings(Options):
    """Augmentation (0 is off)"""

    crop_scale: Fraction = _flag(0.0, "random resized crop: the least fraction of the area")
    rand_augment: Policy = _flag(None, "a timm policy, such as rand-m9-mstd0.5-inc1", "POLICY")
    flip: ZeroToOne = _flag(0.0, "the chance of a left-right flip")
    translate: Fraction = _flag(0.0, "the largest shift, as a fraction of the side")
    rotate: Annotated[float, Field(ge=0, le=180)] = _flag(0.0, "the largest turn, either way", "DEGREES")
    zoom: ZeroToOne = _flag(0.0, "enlarge or shrink by a factor of up to 1 + this")
    lighting: ZeroToOne = _flag(0.0, "the strength of uneven light and of bent tone curves")
    colour: ZeroToOne = _flag(0.0, "the strength of changes to gamma, saturation, contrast and brightness")
    detail: ZeroToOne = _flag(0.0, "the strength of blurring and sharpening")
    noise: Amount = _flag(0.0, "the largest deviation of added noise; a normalised image has about 1")
    erasing: ZeroToOne = _flag(0.0, "the chance that a box is replaced by noise")
    mixup: Amount = _flag(0.0, "mixup's alpha")
    cutmix: Amount = _flag(0.0, "CutMix's alpha")
    repeats: PositiveInt = _flag(1, "repeated augmentation: views of each image in a batch")
    guarded: Annotated[tuple[Guarded, ...], CommaSeparated] = _flag(
        (), "those that are turned off if they erase the label; one that you set yourself is not", "NAME,NAME,..."
    )


class MachineSettings(Options):
    """This machine (these may change on --resume)"""

    device: Annotated[str, BeforeValidator(str)] = _flag("auto", "auto, cpu, mps, cuda or cuda:N", "DEVICE")
    micro_batch_size: Annotated[int, Field(ge=2)] | None = _flag(
        None, "images that a process takes at once; gradients add up to a whole batch (default: what fits)"
    )
    grad_checkpointing: bool = _flag(False, "recompute activations, to save memory")
    compile: bool = _flag(False, "train through torch.compile, which takes minutes to start; meant for a GPU")
    workers: NonNegativeInt | None = _flag(None, "processes that decode and augment (default: as needed)")
    checkpoint_every: Seconds = _flag(300.0, "time between saves inside an epoch (default 5m)", "TIME")
    tensorboard: bool = _flag(False, "write TensorBoard logs")


class Description(Options):
    """What a model's owner tells its users"""

    title: Annotated[str, Field(max_length=100)] | None = _flag(None, "the model's name on its served page", "TEXT")
    instructions: Annotated[str, Field(max_length=1000)] | None = _flag(
        None, "which pictures to give it, for the users of that page", "TEXT"
    )


class Recipe(Description, MachineSettings, AugmentSettings, OptimisationSettings, ModelSettings):
    """The defaults are plain AdamW without augmentation. Stored recipes rely on them, so they never change."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.init and self.pretrained:
            raise ValueError(f"Give {option('init')} or {option('pretrained')}, not both")
        OperatingPoint.of(self.sensitivity, self.specificity)
        if self.min_lr > self.lr:
            raise ValueError(
                f"{option('min_lr')} ({self.min_lr:g}) is above {option('lr')} ({self.lr:g}): lower it too"
            )
        if self.rand_augment and not re.fullmatch(r"rand(-(m|n|mmax|inc)\d+|-(mstd|p)\d+(\.\d+)?)*", self.rand_augment):
            setting = option("rand_augment")
            raise ValueError(f"{setting} cannot be {self.rand_augment!r}: write it like rand-m9-mstd0.5-inc1")
        return self

    @property
    def is_probe(self) -> bool:
        return self.fine_tune == "probe"

    @property
    def has_rates_by_depth(self) -> bool:
        return bool(self.head_lr or self.frozen_fraction or self.layer_decay < 1)

    @property
    def operating_point(self) -> OperatingPoint | None:
        return OperatingPoint.of(self.sensitivity, self.specificity)

    def uncropped_side(self, size: tuple[int, int]) -> int | None:
        """The shorter side at which training images are kept uncropped, if the recipe crops or resizes them itself."""
        if not (self.crop_scale or self.train_sizes):
            return None
        zoom = min(self.crop_scale**-0.5, _MOST_CROP_ZOOM) if self.crop_scale else 1.0
        return math.ceil(max(self.largest_size(size)) * zoom)

    def drop_path_of(self, model: str) -> float:
        """A recipe may give stochastic depth by model. One that it does not name has none."""
        if isinstance(self.drop_path, dict):
            return self.drop_path.get(model, 0.0)
        return self.drop_path


class _TeacherOptions(Options):
    reuse: PositiveInt = _flag(
        3, "how often each view is learnt, since the teacher costs more than the student (default 3)"
    )


class StudentOptions(_TeacherOptions):
    """A teacher of `train`"""

    teacher: PathAsText = _flag(
        None, f"also learn this run's answers, on its data and split (default recipe {STUDENT_RECIPE})", "RUN"
    )


class PretrainOptions(_TeacherOptions):
    """The teacher"""

    teacher: str = _flag(
        "facebook/dinov2-small", "a pretrained model of timm, or a model folder (default facebook/dinov2-small)", "NAME"
    )
