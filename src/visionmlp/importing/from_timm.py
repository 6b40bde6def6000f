"""Networks that were trained elsewhere: a checkpoint of timm's train.py, a folder of `save_for_hf`, or a module."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from timm.data import resolve_input_data_config
from timm.data.readers.reader_image_folder import find_images_and_targets
from timm.models import get_model_args, resolve_model_input_args
from torch import Tensor, nn

from visionmlp.artifacts.card_file import OUR_KEY
from visionmlp.artifacts.locating import CONFIG, TIMM_WEIGHTS, WEIGHTS
from visionmlp.artifacts.model_card import CUSTOM
from visionmlp.artifacts.model_folder import spec_in_timms_terms
from visionmlp.artifacts.weights import create_blank, fill, find_misfit
from visionmlp.core.errors import UserError, first_line
from visionmlp.core.files import read_json
from visionmlp.core.naming import command, option
from visionmlp.importing.checkpoint_file import read_checkpoint
from visionmlp.models import own_modules, spec_of

# The flags of train.py that change the network, with the names that a constructor has for them.
_NETWORK_FLAGS = {"num_classes": "num_classes", "gp": "global_pool", "bn_eps": "bn_eps"}


class Trained(NamedTuple):
    """A network with its weights, and as much else as its source states."""

    network: nn.Module
    architecture: str
    outputs: int
    classes: list[str] | None
    preprocessing: dict[str, Any]  # fields of `Preprocessing`


def from_training_script(state: Mapping[str, Tensor], flags: Mapping[str, Any], given: Mapping[str, Any]) -> Trained:
    """`flags` are those that train.py stored. What they leave open follows by timm's own rules, as it did there."""
    if flags.get("task", "classification") != "classification":
        raise UserError(f"its task is {flags['task']}, and only classification can be imported.")
    if str(flags["model"]).lower().startswith(("hf-hub:", "hf_hub:")):  # No file of a stranger's starts a download.
        raise UserError(f"it does not describe {flags['model']}. Load it in Python, and import that module.")
    arguments = {ours: flags.get(theirs) for theirs, ours in _NETWORK_FLAGS.items()}
    trained = _rebuilt(str(flags["model"]), state, flags, arguments | dict(flags.get("model_kwargs") or {}), given)
    return trained._replace(classes=None)  # Any names are those of the weights that it started from.


def from_folder(folder: Path, given: Mapping[str, Any]) -> Trained:
    weights = [folder / name for name in (WEIGHTS, TIMM_WEIGHTS) if (folder / name).is_file()]
    if not (weights and (folder / CONFIG).is_file()):
        raise UserError(f"it is no folder of timm's save_for_hf, which has {CONFIG} and {WEIGHTS} or {TIMM_WEIGHTS}.")
    if OUR_KEY in read_json(folder / CONFIG):
        raise UserError(f"it is a model folder already, and needs no `{command('import')}`.")
    (state,) = read_checkpoint(weights[0]).states.values()
    return _rebuilt(f"local-dir:{folder}", state, {}, {}, given)


def _rebuilt(
    name: str,
    state: Mapping[str, Tensor],
    flags: Mapping[str, Any],
    stated: Mapping[str, Any],
    given: Mapping[str, Any],
) -> Trained:
    try:
        arguments = resolve_model_input_args(name, dict(flags), **stated)
    except (RuntimeError, ValueError, TypeError, LookupError, AttributeError, OSError) as error:
        raise UserError(f"timm cannot tell which network it is: {first_line(error)}.") from error
    name, config = arguments.pop("model_name"), arguments.pop("pretrained_cfg")
    arguments.pop("pretrained_model_args", None)
    arguments.setdefault("num_classes", config["num_classes"])
    arguments.setdefault("in_chans", config["input_size"][0])
    if config["fixed_input_size"]:
        arguments.setdefault("img_size", config["input_size"][1:])
    network = create_blank(spec_in_timms_terms(name, {**arguments, **given}), state)
    spec = spec_of(network)
    if problem := find_misfit(state, network):
        raise UserError(f"its tensors do not fit {spec.name}: {problem}. Give its arguments in {option('model_args')}.")
    try:
        steps = resolve_input_data_config(network, dict(flags), config)
        preprocessing: dict[str, Any] = {name: tuple(map(float, steps[name])) for name in ("mean", "std")}
    except (ValueError, TypeError) as error:
        raise UserError(f"its preprocessing does not suit its network: {first_line(error)}.") from error

    channels, *size = steps["input_size"]
    preprocessing |= {"size": tuple(size), "channels": channels, "interpolation": steps["interpolation"]}
    # timm's other ways to resize have no equal here, so the user must choose.
    if steps["crop_mode"] == "center":
        preprocessing |= {"resize": "crop", "crop_fraction": steps["crop_pct"]}
    elif steps["crop_mode"] == "squash" and steps["crop_pct"] == 1:
        preprocessing["resize"] = "squash"
    outputs, names = spec.arguments["num_classes"], config.get("label_names")
    if isinstance(names, dict):
        names = [names[str(index)] for index in range(outputs) if str(index) in names]
    classes = list(map(str, names)) if isinstance(names, list) else None
    return Trained(fill(network, state), spec.name, outputs, classes, preprocessing)


def stated_by_module(module: nn.Module) -> dict[str, Any]:
    """Only what its layers show. Its `pretrained_cfg` tells of the weights that it began with, or of none."""
    size, channels = own_modules.stated_input(module)
    return {name: value for name, value in (("size", size), ("channels", channels)) if value}


def from_module(given: nn.Module, shape: tuple[int, int, int], outputs: int) -> tuple[nn.Module, str]:
    """A copy and its architecture: a name if that builds the same network, so that the folder needs no code."""
    module = own_modules.copy_module(given).cpu().float()
    own_modules.check_outputs(module, shape, outputs)
    spec = own_modules.spec_if_unchanged(module, shape)
    name = getattr(module, "pretrained_cfg", {}).get("architecture")
    if name and not spec:  # timm has built it.
        spec = own_modules.spec_if_unchanged(module, shape, spec_in_timms_terms(name, get_model_args(module)))
    if not spec:
        return module, CUSTOM + type(module).__name__
    state = module.state_dict()
    return fill(create_blank(spec, state), state), spec.name


def classes_of_folder(folder: Path, flags: Mapping[str, Any]) -> list[str]:
    """In the order in which train.py numbers a folder's classes."""
    if flags.get("class_map") or flags.get("dataset"):
        raise UserError(
            f"It was trained with a class map or a named data set, so {folder} does not give the order of its classes. "
            f"Give {option('classes')} a file with one name a line."
        )
    return list(find_images_and_targets(str(folder), sort=False)[1])
