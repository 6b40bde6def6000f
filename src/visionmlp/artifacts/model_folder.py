"""The model folder: weights, architecture and model card, in a form that timm and transformers open too.

An ensemble's has its own card, and an ordinary model folder for each member.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from timm.models import get_model_input_config
from torch import Tensor, nn

from visionmlp.artifacts.card_file import OUR_KEY, config_of, read_card, timm_can_prepare, write_readme
from visionmlp.artifacts.locating import CONFIG, MEMBERS, WEIGHTS, ModelPath, find_model_folder
from visionmlp.artifacts.model_card import CUSTOM, Member, ModelCard
from visionmlp.artifacts.weights import create_blank, fill, find_misfit, read_tensors, serialize
from visionmlp.config.options import Stored
from visionmlp.core.errors import UserError
from visionmlp.core.files import contents_of, new_folder, read_json, replacing, write_bytes, write_json
from visionmlp.images import Preprocessing
from visionmlp.models import ModelSpec, spec_of
from visionmlp.models.baselines.timm_models import restored_arguments, stored_arguments, timm_builds_alone
from visionmlp.models.factory import timm_config
from visionmlp.models.own_modules import copy_module
from visionmlp.models.registry import CALIBRATION, TAKES_RGB, VARIANTS, visionmlp_baseline

_BASELINE = visionmlp_baseline.__name__
# timm's `create_transform` raises an error that quotes an interpolation which it does not know.
_NOT_IN_TIMM = "timm cannot prepare images for this model. Use visionmlp.load(FOLDER).preprocessing"
_OF_THE_ARCHITECTURE = {"architecture", "first_conv", "classifier", "fixed_input_size", "min_input_size"}


class ModelFolder(NamedTuple):
    model: nn.Module
    card: ModelCard


def write_model_folder(path: Path, model: nn.Module, card: ModelCard) -> None:
    """Write to a new or empty folder, or in place of an earlier model. No file is ever left half written."""
    if card.architecture.startswith(CUSTOM):
        config = config_of(card, {})
    elif problem := _find_disagreement(model, card):
        raise UserError(f"Cannot save this {card.architecture}: {problem}.")
    else:
        config = config_of(card, _timm_fields(model, card))
    tensors = serialize(model)
    if is_vacant(path):
        with new_folder(path) as staged:
            write_bytes(staged / WEIGHTS, tensors)
            write_json(staged / CONFIG, config)
            write_readme(staged, card)
    elif (path / CONFIG).is_file() and OUR_KEY in read_json(path / CONFIG):
        # Both files are whole before either takes the place of the old one.
        with replacing(path / CONFIG) as new_config:
            write_json(new_config, config)
            write_bytes(path / WEIGHTS, tensors)
        write_readme(path, card)
    else:
        raise UserError(f"{path} exists and is not a model folder. Choose a new or empty folder.")


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not contents_of(path))


def read_model_folder(given: ModelPath, module: nn.Module | None = None) -> ModelFolder:
    """The network is on the CPU, in evaluation mode. With `module`, it is a copy of that with the stored weights."""
    folder = find_model_folder(given)
    card = read_card(folder / CONFIG)
    if card.members:
        raise UserError(f"{given} is an ensemble, and one network is needed. Give a member: {folder / MEMBERS / '1'}.")
    state = read_tensors(folder / WEIGHTS)
    if module is not None:
        model, described = copy_module(module).cpu(), f"the {type(module).__name__} that was given"
    elif card.architecture.startswith(CUSTOM):
        raise UserError(
            f"{given} holds the weights of your own {card.architecture.removeprefix(CUSTOM)}, and not its code. "
            f"Build that module in Python, and open it with visionmlp.load({os.fspath(given)!r}, model=module). "
            "The result can be evaluated, explained, or exported to a file that needs no code."
        )
    else:
        model = _build(folder / CONFIG, card, state)
        card = card.model_copy(update={"architecture": spec_of(model).name})
        described = f"the {card.architecture} that {CONFIG} describes"
    if problem := find_misfit(state, model):
        raise UserError(f"{folder / WEIGHTS} cannot serve {described}: {problem}.")
    describe_to_timm(model, card)
    parameters = sum(weight.numel() for weight in model.parameters())
    return ModelFolder(fill(model, state), card.model_copy(update={"parameters": parameters}))


def spec_in_timms_terms(name: str, arguments: Mapping[str, Any]) -> ModelSpec:
    """The network that `timm.create_model(name, **arguments)` builds."""
    arguments = dict(arguments)
    for key in (TAKES_RGB, CALIBRATION):  # A classifier does both by itself.
        arguments.pop(key, None)
    if name == _BASELINE:
        name = str(arguments.pop("name", ""))
    return ModelSpec(name, restored_arguments(name, arguments))


def _build(config: Path, card: ModelCard, state: dict[str, Tensor]) -> nn.Module:
    stored = _Architecture.parse(read_json(config), f"{config} is damaged")
    # Version 1 has the number of classes in both places.
    spec = spec_in_timms_terms(stored.architecture, {"num_classes": stored.num_classes, **stored.model_args})
    try:
        model = create_blank(spec, state)
    except UserError as error:
        raise UserError(f"{config} describes a model that cannot be built. {error}") from error
    if problem := _find_disagreement(model, card):
        raise UserError(f"{config} is damaged: {problem}. Copy the folder again.")
    return model


def member_folders(folder: Path, card: ModelCard) -> list[Path]:
    return [folder / MEMBERS / str(number) for number in range(1, len(card.members) + 1)]


def write_ensemble_folder(path: Path, card: ModelCard, sources: Sequence[Path]) -> None:
    """`sources` are the members' model folders, which are copied."""
    with new_folder(path) as staged:
        for source, member in zip(sources, member_folders(staged, card), strict=True):
            member.mkdir(parents=True)
            for name in (CONFIG, WEIGHTS):
                shutil.copyfile(source / name, member / name)
            write_readme(member, read_card(member / CONFIG))
        write_json(staged / CONFIG, config_of(card, {}))
        write_readme(staged, card)


def read_members(folder: Path, card: ModelCard) -> list[ModelFolder]:
    members = []
    for expected, path in zip(card.members, member_folders(folder, card), strict=True):
        member = read_model_folder(path)
        if Member.of(member.card, expected.weight) != expected or set(member.card.classes) != set(card.classes):
            raise UserError(f"{path} is not the member that {folder / CONFIG} describes. Copy the ensemble again.")
        members.append(member)
    return members


class _Architecture(Stored):
    architecture: str
    num_classes: int
    model_args: dict[str, Any]


def _timm_fields(model: nn.Module, card: ModelCard) -> dict[str, Any]:
    """The part of config.json that timm and transformers read."""
    spec, timm_input, preprocessing = spec_of(model), get_model_input_config(model), card.preprocessing
    arguments = stored_arguments(spec.arguments)
    del arguments["num_classes"]  # transformers passes it by itself, and fails on a second one.
    architecture = spec.name.partition(".")[0]
    if not timm_builds_alone(architecture, arguments):
        architecture, arguments = _BASELINE, {"name": architecture, **arguments}
    if architecture in (*VARIANTS, _BASELINE):
        arguments[CALIBRATION] = None  # `config_of` fills it in.
        if preprocessing.channels == 1:
            arguments[TAKES_RGB] = True
    return {
        "architecture": architecture,
        "num_classes": len(card.classes),
        "label_names": list(card.classes),
        "model_args": arguments,
        "pretrained_cfg": {
            **_timm_transforms(preprocessing),
            "fixed_input_size": timm_input["fixed_input_size"],
            "first_conv": timm_input["first_conv"],
            "classifier": timm_config(model).get("classifier"),
        },
    }


def _timm_transforms(preprocessing: Preprocessing) -> dict[str, Any]:
    return {
        "input_size": (preprocessing.channels, *preprocessing.size),
        "interpolation": preprocessing.interpolation if timm_can_prepare(preprocessing) else _NOT_IN_TIMM,
        "crop_mode": "center" if preprocessing.resize == "crop" else "squash",
        "crop_pct": preprocessing.crop_fraction if preprocessing.resize == "crop" else 1.0,
        "mean": preprocessing.mean,
        "std": preprocessing.std,
    }


def describe_to_timm(model: nn.Module, card: ModelCard) -> None:
    """Make `pretrained_cfg`, if the model has one, tell of these weights and not of any published ones."""
    config = getattr(model, "pretrained_cfg", None)
    if isinstance(config, dict):
        for key in config.keys() - _OF_THE_ARCHITECTURE:
            del config[key]
        config.update(_timm_transforms(card.preprocessing), num_classes=len(card.classes), label_names=card.classes)


def _find_disagreement(model: nn.Module, card: ModelCard) -> str | None:
    """In words, the first way in which the classes or the preprocessing do not suit the network."""
    arguments, timm_input, preprocessing = spec_of(model).arguments, get_model_input_config(model), card.preprocessing
    if len(card.classes) != arguments["num_classes"]:
        return f"there are {len(card.classes)} class names for {arguments['num_classes']} outputs"
    if preprocessing.channels != arguments["in_chans"]:
        return (
            f"the preprocessing gives {preprocessing.channels} channels, and the network takes {arguments['in_chans']}"
        )
    size = tuple(timm_input["input_size"][1:])
    if timm_input["fixed_input_size"] and size != preprocessing.size:
        return f"the preprocessing gives images of {preprocessing.size}, and the network takes {size}"
    return None
