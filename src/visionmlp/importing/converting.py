"""From weights that were trained elsewhere to a model folder, with its preprocessing and class names."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import PositiveInt
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo
from torch import Tensor, nn

from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.model_folder import is_vacant, write_model_folder
from visionmlp.artifacts.weights import create_blank, fill, find_misfit
from visionmlp.config.commands import ImportOptions
from visionmlp.config.options import ImageSize, Options
from visionmlp.config.recipe import typed
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.core.text import read_text
from visionmlp.images import Preprocessing
from visionmlp.importing import caterpillar, comparison, from_timm
from visionmlp.importing.checkpoint_file import Checkpoint, WeightsKind, read_checkpoint
from visionmlp.importing.layout import Layout, LayoutError, Reading, Renamer
from visionmlp.models import ModelSpec, own_modules, spec_of
from visionmlp.models.registry import VARIANTS

LAYOUTS = [*caterpillar.LAYOUTS, *comparison.LAYOUTS]
WORDNET = "wordnet"

_IMAGENET_CLASSES = 1000
_WEIGHTS_WORDS = {"ema": "EMA (moving average)", "plain": "plain"}
_STORED_SETTINGS = {"mean": "mean", "std": "std", "crop_pct": "crop_fraction", "interpolation": "interpolation"}
# The fields of `Preprocessing` that a source or the user must give, and the settings that give them.
_STEPS = {"size": "img_size"} | {name: name for name in ("channels", "mean", "std", "resize", "interpolation")}
# What tells the variants of a family apart. The image size and the classes do not.
_VARIANT_ARGUMENTS = ("widths", "depths", "phase", "stem_kernel", "stem_layers")


class _Numbers(Options):
    """The arguments that a layout computes with."""

    img_size: ImageSize = (224, 224)
    stem_stride: PositiveInt = 1


def convert(source: Any, out: Path, options: ImportOptions) -> None:
    if not is_vacant(out):
        raise UserError(f"{out} already exists. Give {option('out')} a new or empty folder.")
    if not isinstance(source, str | os.PathLike):
        _convert_module(own_modules.as_module(source), out, options)
        return
    path = Path(source).expanduser()
    if path.is_dir():
        _convert_timms(path, None, out, options)
        return
    checkpoint = read_checkpoint(path)
    layout = _recognise(next(iter(checkpoint.states.values())))
    if layout:
        _convert_published(path, checkpoint, layout, out, options)
    elif "model" in checkpoint.training_arguments:
        _convert_timms(path, checkpoint, out, options)
    else:
        titles = ", ".join(layout.title for layout in LAYOUTS)
        raise UserError(
            f"{path} does not name its model, as timm's train.py would, and is in none of the layouts of the authors "
            f"of {titles}. Load it into its network in Python, and give that to visionmlp.import_checkpoint."
        )


def _convert_module(module: nn.Module, out: Path, options: ImportOptions) -> None:
    if options.weights or options.model_args:
        raise UserError(f"A module is built already, so leave out {option('weights')} and {option('model_args')}.")
    names = _class_names(options, None)
    preprocessing = _completed(from_timm.stated_by_module(module), options)
    network, name = from_timm.from_module(module, (preprocessing.channels, *preprocessing.size), len(names))
    _write(out, network, ModelCard(architecture=name, classes=names, preprocessing=preprocessing), "plain")


def _convert_timms(path: Path, checkpoint: Checkpoint | None, out: Path, options: ImportOptions) -> None:
    """A checkpoint of train.py, which picks its best by the moving average, or else a folder of `save_for_hf`."""
    kind: WeightsKind = "plain"
    flags, given = {}, typed(options.model_args)
    if checkpoint:
        kind, flags = _kind_of_weights(path, checkpoint, options, "ema"), dict(checkpoint.training_arguments)
    elif options.weights:
        raise UserError(f"{path} holds one set of weights, so leave out {option('weights')}.")
    try:
        if checkpoint:
            trained = from_timm.from_training_script(checkpoint.states[kind], flags, given)
        else:
            trained = from_timm.from_folder(path, given)
    except UserError as error:
        raise UserError(f"Cannot import {path}: {error}") from error
    names = _class_names(options, trained.outputs, trained.classes, flags)
    preprocessing = _completed(trained.preprocessing, options)
    card = ModelCard(architecture=trained.architecture, classes=names, preprocessing=preprocessing)
    _write(out, trained.network, card, kind)


def _kind_of_weights(path: Path, checkpoint: Checkpoint, options: ImportOptions, usual: WeightsKind) -> WeightsKind:
    kind = options.weights or usual
    if kind not in checkpoint.states:
        (kind,) = checkpoint.states
        if options.weights:
            raise UserError(
                f"{path} has no {options.weights} weights, only {kind} ones. Leave out {option('weights')}."
            )
    message = f"Took the {_WEIGHTS_WORDS[kind]} weights"
    for other in checkpoint.states.keys() - {kind}:
        message += f"; {option('weights', other)} takes the others in the file"
    log.info(f"{message}.")
    return kind


def _completed(stated: Mapping[str, Any], options: ImportOptions) -> Preprocessing:
    """What the user gives, over what the source states. A wrong guess would spoil every answer unseen."""
    needed, steps = dict(_STEPS), dict(stated)
    if (options.resize or steps.get("resize")) == "crop":
        needed["crop_fraction"] = "crop_fraction"
    for name, setting in needed.items():
        if getattr(options, setting) not in (None, ()):
            steps[name] = getattr(options, setting)
    missing = [option(setting) for name, setting in needed.items() if name not in steps]
    if missing:
        raise UserError(f"Add {', '.join(missing)}, as in training: the source gives none that can be followed.")
    for name in ("mean", "std"):
        if len(steps[name]) == 1:
            steps[name] = tuple(steps[name]) * steps["channels"]
    steps["refuses_negatives"] = True
    return Preprocessing(**steps)


def _write(out: Path, network: nn.Module, card: ModelCard, kind: WeightsKind) -> None:
    write_model_folder(out, network, card.model_copy(update={"imported": {"weights": kind}}))
    steps = card.preprocessing
    crop = f", a centre crop of {steps.crop_fraction}" if steps.resize == "crop" else ""
    log.info(
        f"Imported {card.architecture}. Images get a {steps.interpolation} resize{crop}, "
        f"{steps.size[0]}×{steps.size[1]} px, mean {steps.mean} and std {steps.std}."
    )


def _convert_published(path: Path, checkpoint: Checkpoint, layout: Layout, out: Path, options: ImportOptions) -> None:
    if options.img_size:
        raise UserError(f"For {layout.title}, the size comes from the tensors, or else from {option('model_args')}.")
    kind = _kind_of_weights(path, checkpoint, options, layout.weights)
    given = _given_arguments(path, checkpoint, layout, options.model_args)
    try:
        model, reading = _build_model(checkpoint.states[kind], layout, given)
        spec = spec_of(model)
        preprocessing = _preprocessing_of(spec, reading, checkpoint.training_arguments)
    except LayoutError as error:
        cause = str(error).rstrip(".")
        raise UserError(f"{path} has names of {layout.title}'s layout, but cannot be imported: {cause}.") from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    count = spec.arguments["num_classes"]
    usual = _imagenet_words() if count == _IMAGENET_CLASSES else list(map(str, range(count)))
    if count != _IMAGENET_CLASSES and not options.classes:
        log.info(f"The classes are named 0 to {count - 1}; a file in {option('classes')} names them.")
    names, preprocessing = _class_names(options, count, usual), _completed(preprocessing.to_dict(), options)
    _write(out, model, ModelCard(architecture=spec.name, classes=names, preprocessing=preprocessing), kind)

    log.info(f"Read {spec.name} with {_listed(spec, ('img_size', 'widths', 'depths', 'strides', 'num_classes'))}.")
    assumed = [name for name in layout.unseen if name not in given]
    if assumed:
        log.info(f"Assumed {_listed(spec, assumed)}, which tensors cannot show; {option('model_args')} changes them.")
    if reading.warning:
        log.warning(reading.warning)


def _recognise(keys: Collection[str]) -> Layout | None:
    for layout in LAYOUTS:
        if any(re.match(layout.mark, key) for key in keys):
            return layout
    return None


def _given_arguments(
    path: Path, checkpoint: Checkpoint, layout: Layout, model_args: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of the layout's unseen arguments that the user gave, or else the file."""
    unknown = sorted(model_args.keys() - layout.unseen)
    if unknown:
        taken = ", ".join(layout.unseen) or "nothing"
        raise UserError(
            f"For {layout.title}, {option('model_args')} takes {taken}, not {unknown[0]}: the tensors give the rest."
        )
    given, trained = dict(model_args), str(checkpoint.training_arguments.get("model"))
    for pattern, arguments in layout.named.items():
        if re.search(pattern, trained) and not arguments.keys() <= given.keys():
            log.info(f"{path.name} was trained as {trained}, so it takes {option('model_args', dict(arguments))}.")
            given |= arguments
    for name in given.keys() & _Numbers.model_fields:
        given[name] = getattr(_Numbers.parse({name: given[name]}, option("model_args")), name)
    size = checkpoint.training_arguments.get("input_size") or checkpoint.training_arguments.get("img_size")
    if size and "img_size" in layout.unseen and "img_size" not in given:
        # timm's input_size starts with the channels, and DeiT's is one side.
        sides = size[-2:] if isinstance(size, list | tuple) else size
        given["img_size"] = _Numbers.parse({"img_size": sides}, path).img_size
    return given


def _build_model(
    published: Mapping[str, Tensor], layout: Layout, given: Mapping[str, Any]
) -> tuple[nn.Module, Reading]:
    tensors = Renamer(published)
    reading = layout.read(tensors, given)
    if tensors.published:
        raise LayoutError(f"it has a tensor {min(tensors.published)}, for which the model has no place")
    state = tensors.state
    blank = create_blank(ModelSpec(_variant_name(layout, reading.arguments), {**reading.arguments, **given}), state)
    for key, expected in blank.state_dict().items():
        # Many of our linear layers are published as 1×1 convolutions.
        if key in state and expected.ndim == 2 and state[key].shape[2:] == (1, 1):
            state[key] = state[key].flatten(1)
    if problem := find_misfit(state, blank):
        raise LayoutError(problem)
    return fill(blank, state), reading


def _variant_name(layout: Layout, arguments: Mapping[str, Any]) -> str:
    carrier = VARIANTS[layout.carrier]
    for name, variant in VARIANTS.items():
        # sMLPNet is built by Caterpillar's class, with another local mixer.
        if variant.family is carrier.family and variant.defaults.get("local") == carrier.defaults.get("local"):
            known = variant.architecture({}).model_dump(mode="json")
            if all(known.get(key) == arguments.get(key) for key in _VARIANT_ARGUMENTS):
                return name
    return layout.carrier


def _listed(spec: ModelSpec, names: Sequence[str]) -> str:
    return ", ".join(f"{name}={spec.arguments[name]}" for name in names)


def _preprocessing_of(spec: ModelSpec, reading: Reading, training_arguments: Mapping[str, Any]) -> Preprocessing:
    """timm's defaults, then the family's own, then what the file says."""
    channels = spec.arguments["in_chans"]
    settings: dict[str, Any] = {"size": spec.arguments["img_size"], "channels": channels}
    settings["resize"] = "crop" if training_arguments.get("TEST.CROP", True) else "squash"
    settings["crop_fraction"] = reading.crop_fraction
    # Only timm's script stores this key. The Caterpillar authors train every family with it.
    if "crop_pct" not in training_arguments:
        settings |= reading.own_script
    for name, default in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
        values = settings.get(name, default)
        if channels != len(values):
            values = [round(fmean(values), 3)] * channels
        settings[name] = values
    for theirs, ours in _STORED_SETTINGS.items():
        value = training_arguments.get(theirs)
        if isinstance(value, list | tuple) and len(value) == 1:
            value = list(value) * channels  # timm lets one mean or std stand for all channels.
        if value:
            settings[ours] = value
    return Preprocessing.from_dict(settings)


def _class_names(
    options: ImportOptions, count: int | None, stated: list[str] | None = None, flags: Mapping[str, Any] | None = None
) -> tuple[str, ...]:
    """The user's, or else the `stated`. `flags` are those of train.py."""
    if count == 1:
        raise UserError("This network has one output, and a classifier needs one for each class.")
    names, source = list(options.classes) or stated or [], option("classes") if options.classes else "The source"
    if options.classes == (WORDNET,):
        names = ImageNetInfo("imagenet-1k").label_names()
    elif len(options.classes) == 1:
        path = Path(options.classes[0]).expanduser()
        source = option("classes", path)
        if path.is_dir():
            names = from_timm.classes_of_folder(path, flags or {})
        else:
            names = [line.strip() for line in read_text(path)[0].splitlines() if line.strip()]
    elif not names and count != 0:
        raise UserError(
            f"The source does not name its classes. Give {option('classes')} their names in the order of the outputs, "
            "a file with one a line, or the folder of classes that train.py learnt from."
        )
    if count is not None and len(names) != count:
        raise UserError(f"{source} gives {len(names)} names, and the checkpoint has {count} classes.")
    for name, times in Counter(names).items():
        if times > 1:
            raise UserError(f"{source} has {name!r} twice. Give each class its own name.")
    return tuple(names)


def _imagenet_words() -> list[str]:
    info = ImageNetInfo("imagenet-1k")
    ids = info.label_names()
    words = [info.label_name_to_description(synset).partition(",")[0] for synset in ids]
    # A few words name two classes: crane is a bird and a machine.
    times = Counter(words)
    for index, synset in enumerate(ids):
        if times[words[index]] > 1:
            words[index] += f" ({synset})"
    return words
