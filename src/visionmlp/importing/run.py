"""From a published Caterpillar checkpoint to a model folder."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo
from torch import Tensor, nn

from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.model_folder import is_vacant, write_model_folder
from visionmlp.artifacts.weights import create_blank, fill, find_misfit
from visionmlp.config.models import ImportOptions
from visionmlp.core.errors import UserError
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import log
from visionmlp.core.text import read_text
from visionmlp.images import Preprocessing
from visionmlp.importing.checkpoint_file import read_checkpoint
from visionmlp.importing.published_layout import translate
from visionmlp.models import ModelSpec, spec_of
from visionmlp.models.families.caterpillar import VARIANTS

WORDNET = "wordnet"

_IMAGENET_CLASSES = 1000
_UNSEEN_ARGUMENTS = ("shift", "padding", "combine")  # they change the function but not the tensors
_CARRIER = "caterpillar_t"  # the name for sizes that no variant has
_TIMM_SETTINGS = {"mean": "mean", "std": "std", "crop_pct": "crop_fraction", "interpolation": "interpolation"}


def run_import(path: Path, out: Path, options: ImportOptions) -> None:
    model_args = options.model_args
    if not is_vacant(out):
        raise UserError(f"{out} already exists. Give {option('out')} a new or empty folder.")
    if unknown := sorted(model_args.keys() - _UNSEEN_ARGUMENTS):
        raise UserError(
            f"{option('model_args')} takes {', '.join(_UNSEEN_ARGUMENTS)}, not {unknown[0]}: the tensors give the rest."
        )
    checkpoint = read_checkpoint(path, options.weights)
    model = _build_model(path, checkpoint.state, model_args)
    spec = spec_of(model)
    names = _class_names(options.classes, spec.arguments["num_classes"])
    preprocessing = _preprocessing(path, spec, checkpoint.training_arguments)
    card = ModelCard(
        architecture=spec.name, classes=names, preprocessing=preprocessing, imported={"weights": checkpoint.kind}
    )
    write_model_folder(out, model, card)

    shown = ("img_size", "widths", "depths", "strides", "num_classes")
    log.info(f"Read {spec.name} with {_listed(spec, shown)}.")
    other = "plain" if checkpoint.kind == "ema" else "ema"
    choice = f"; {option('weights', other)} takes the others in the file" if checkpoint.has_both_kinds else ""
    log.info(f"Took the {'EMA (moving average)' if checkpoint.kind == 'ema' else 'plain'} weights{choice}.")
    if assumed := tuple(name for name in _UNSEEN_ARGUMENTS if name not in model_args):
        log.info(f"Assumed {_listed(spec, assumed)}, which tensors cannot show; {option('model_args')} changes them.")
    if spec.arguments["shift"] > 1 and spec.arguments["padding"] == "zeros":
        log.warning(
            "This gives the logits of the authors' main model with a longer shift. Their ablation of the shift "
            "(caterpillar_PS_step.py) has the same tensors but another border, and its logits differ from these."
        )
    log.info(
        f"Images get a {preprocessing.interpolation} resize, a centre crop of {preprocessing.crop_fraction}, mean "
        f"{preprocessing.mean} and std {preprocessing.std}: timm's defaults, unless the file's `args` has others."
    )


def _build_model(path: Path, published: Mapping[str, Tensor], model_args: Mapping[str, Any]) -> nn.Module:
    def refusal(cause: object) -> UserError:
        return UserError(
            f"{path} is not a Caterpillar in its authors' layout: {str(cause).rstrip('.')}. Only those can be "
            f"imported. For timm's models use `{command('train', model='NAME', pretrained=True)}`; a model folder "
            "needs no import."
        )

    try:
        state, arguments = translate(published, is_circular=model_args.get("padding") == "circular")
        name = _variant_name(arguments)
        blank = create_blank(ModelSpec(name, arguments), state)
    except UserError as error:
        raise refusal(error) from error
    if model_args:
        blank = create_blank(ModelSpec(name, {**arguments, **model_args}), state)
    if problem := find_misfit(state, blank):
        raise refusal(problem)
    return fill(blank, state)


def _variant_name(arguments: Mapping[str, Any]) -> str:
    for name, variant in VARIANTS.items():
        known = variant.architecture({}).model_dump(mode="json")
        if known["local"] == "spc" and all(known[key] == arguments[key] for key in ("widths", "depths")):
            return name
    return _CARRIER


def _class_names(source: str | None, count: int) -> tuple[str, ...]:
    if source is None and count != _IMAGENET_CLASSES:
        log.info(f"The classes are named 0 to {count - 1}; a file in {option('classes')} names them.")
        return tuple(map(str, range(count)))
    names = _imagenet_names(as_ids=source == WORDNET) if source in (None, WORDNET) else _read_names(Path(source or ""))
    if len(names) != count:
        raise UserError(
            f"{option('classes', source)} gives {len(names)} names, and the checkpoint has {count} classes."
        )
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UserError(f"{source} has {repeated[0]!r} twice. Give each class its own name.")
    return tuple(names)


def _imagenet_names(as_ids: bool) -> list[str]:
    info = ImageNetInfo("imagenet-1k")
    ids = info.label_names()
    words = [info.label_name_to_description(synset).partition(",")[0] for synset in ids]
    # A few words name two classes: crane is a bird and a machine.
    unique = [word if words.count(word) == 1 else f"{word} ({synset})" for word, synset in zip(words, ids, strict=True)]
    return ids if as_ids else unique


def _read_names(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path)[0].splitlines() if line.strip()]


def _preprocessing(path: Path, spec: ModelSpec, training_arguments: Mapping[str, Any]) -> Preprocessing:
    channels = spec.arguments["in_chans"]
    settings: dict[str, Any] = {"size": spec.arguments["img_size"], "channels": channels, "resize": "crop"}
    for name, values in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
        settings[name] = values if channels == len(values) else [round(fmean(values), 3)] * channels
    for theirs, ours in _TIMM_SETTINGS.items():
        if value := training_arguments.get(theirs):
            # timm lets one mean or std stand for all channels.
            settings[ours] = list(value) * channels if isinstance(value, list | tuple) and len(value) == 1 else value
    try:
        return Preprocessing.from_dict(settings)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _listed(spec: ModelSpec, names: tuple[str, ...]) -> str:
    return ", ".join(f"{name}={spec.arguments[name]}" for name in names)
