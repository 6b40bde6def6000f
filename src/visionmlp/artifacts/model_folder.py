"""The model folder: weights, architecture and model card, in a form that timm and transformers open too."""

import copy
import os
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from visionmlp.artifacts.card_file import OUR_KEY, card_fields, read_card, write_readme
from visionmlp.artifacts.locating import CONFIG, MEMBERS, WEIGHTS, ModelPath, find_model_folder
from visionmlp.artifacts.model_card import CUSTOM, ModelCard
from visionmlp.artifacts.timm_config import find_disagreement, spec_in, timm_fields
from visionmlp.artifacts.weights import create_blank, fill, find_misfit, read_tensors, serialize
from visionmlp.core.errors import UserError
from visionmlp.core.files import contents_of, new_folder, read_json, replacing, write_bytes, write_json
from visionmlp.models import spec_of


class ModelFolder(NamedTuple):
    model: nn.Module
    card: ModelCard


def write_model_folder(path: Path, model: nn.Module, card: ModelCard) -> None:
    """Write to a new or empty folder, or in place of an earlier model. No file is ever left half written."""
    if card.architecture.startswith(CUSTOM):
        config = {"architecture": card.architecture} | card_fields(card)
    elif problem := find_disagreement(model, card):
        raise UserError(f"Cannot save this {card.architecture}: {problem}.")
    else:
        config = timm_fields(model, card) | card_fields(card)
    tensors = serialize(model)
    if not path.exists():
        with new_folder(path) as staged:
            write_bytes(staged / WEIGHTS, tensors)
            write_json(staged / CONFIG, config)
            write_readme(staged, card)
    elif is_vacant(path) or ((path / CONFIG).is_file() and OUR_KEY in read_json(path / CONFIG)):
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
        model, described = _copy(module).cpu(), f"the {type(module).__name__} that was given"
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
    parameters = sum(weight.numel() for weight in model.parameters())
    return ModelFolder(fill(model, state), card.model_copy(update={"parameters": parameters}))


def _copy(module: nn.Module) -> nn.Module:
    """Pruning leaves computed tensors on its layers, which `deepcopy` refuses unless it is handed their copies."""
    held = [value for layer in module.modules() for value in vars(layer).values() if isinstance(value, Tensor)]
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in held if not value.is_leaf})


def _build(config: Path, card: ModelCard, state: dict[str, Tensor]) -> nn.Module:
    spec = spec_in(read_json(config), f"{config} is damaged")
    try:
        model = create_blank(spec, state)
    except UserError as error:
        raise UserError(f"{config} describes a model that cannot be built. {error}") from error
    if problem := find_disagreement(model, card):
        raise UserError(f"{config} is damaged: {problem}. Copy the folder again.")
    return model
