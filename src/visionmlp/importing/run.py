"""From a published checkpoint to a model folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.model_folder import is_vacant, write_model_folder
from visionmlp.artifacts.weights import create_blank, fill, find_misfit
from visionmlp.config.models import ImportOptions
from visionmlp.config.options import ImageSize, Options
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.images import Preprocessing
from visionmlp.importing.checkpoint_file import Checkpoint, WeightsKind, read_checkpoint
from visionmlp.importing.class_names import class_names
from visionmlp.importing.layout import Layout, Reading
from visionmlp.importing.layouts import recognise
from visionmlp.importing.preprocessing import preprocessing_of, stored_size
from visionmlp.importing.renaming import LayoutError, Renamer
from visionmlp.models import ModelSpec, spec_of
from visionmlp.models.registry import VARIANTS

# What tells the variants of a family apart. The image size and the classes do not.
_VARIANT_ARGUMENTS = ("widths", "depths", "phase", "stem_kernel", "stem_layers")


class _Size(Options):
    img_size: ImageSize


def run_import(path: Path, out: Path, options: ImportOptions) -> None:
    if not is_vacant(out):
        raise UserError(f"{out} already exists. Give {option('out')} a new or empty folder.")
    checkpoint = read_checkpoint(path)
    layout = recognise(path, next(iter(checkpoint.states.values())))
    kind = _weights_kind(path, checkpoint, layout, options.weights)
    given = _given_arguments(path, checkpoint, layout, options.model_args)
    try:
        model, reading = _build_model(checkpoint.states[kind], layout, given)
        spec = spec_of(model)
        preprocessing = preprocessing_of(spec, reading, checkpoint.training_arguments)
    except LayoutError as error:
        cause = str(error).rstrip(".")
        raise UserError(f"{path} has names of {layout.title}'s layout, but cannot be imported: {cause}.") from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    names = class_names(options.classes, spec.arguments["num_classes"])
    card = ModelCard(architecture=spec.name, classes=names, preprocessing=preprocessing, imported={"weights": kind})
    write_model_folder(out, model, card)

    log.info(f"Read {spec.name} with {_listed(spec, ('img_size', 'widths', 'depths', 'strides', 'num_classes'))}.")
    other = "plain" if kind == "ema" else "ema"
    choice = f"; {option('weights', other)} takes the others in the file" if other in checkpoint.states else ""
    log.info(f"Took the {'EMA (moving average)' if kind == 'ema' else 'plain'} weights{choice}.")
    if assumed := [name for name in layout.unseen if name not in given]:
        log.info(f"Assumed {_listed(spec, assumed)}, which tensors cannot show; {option('model_args')} changes them.")
    if reading.warning:
        log.warning(reading.warning)
    _log_preprocessing(preprocessing)


def _weights_kind(path: Path, checkpoint: Checkpoint, layout: Layout, asked: WeightsKind | None) -> WeightsKind:
    kind = asked or layout.weights
    if kind in checkpoint.states:
        return kind
    (only,) = checkpoint.states
    if asked:
        raise UserError(f"{path} has no {asked} weights, only {only} ones. Leave out {option('weights')}.")
    return only


def _given_arguments(
    path: Path, checkpoint: Checkpoint, layout: Layout, model_args: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of the layout's unseen arguments that the user gave, or else the file."""
    if unknown := sorted(model_args.keys() - layout.unseen):
        taken = ", ".join(layout.unseen) or "nothing"
        raise UserError(
            f"For {layout.title}, {option('model_args')} takes {taken}, not {unknown[0]}: the tensors give the rest."
        )
    given = dict(model_args)
    if "img_size" in given:
        given["img_size"] = _Size.parse({"img_size": given["img_size"]}, option("model_args")).img_size
    elif "img_size" in layout.unseen and (size := stored_size(checkpoint.training_arguments)):
        given["img_size"] = _Size.parse({"img_size": size}, path).img_size
    return given


def _build_model(
    published: Mapping[str, Tensor], layout: Layout, given: Mapping[str, Any]
) -> tuple[nn.Module, Reading]:
    tensors = Renamer(published)
    reading = layout.read(tensors, given)
    tensors.check_none_left()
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


def _log_preprocessing(preprocessing: Preprocessing) -> None:
    crop = f", a centre crop of {preprocessing.crop_fraction}" if preprocessing.resize == "crop" else ""
    log.info(
        f"Images get a {preprocessing.interpolation} resize{crop}, mean {preprocessing.mean} and std "
        f"{preprocessing.std}: the settings in the file, or else those of the authors' evaluation."
    )


def _listed(spec: ModelSpec, names: Sequence[str]) -> str:
    return ", ".join(f"{name}={spec.arguments[name]}" for name in names)
