"""From a model folder to a classifier that PyTorch runs."""

from pathlib import Path

import torch
from torch import nn

from visionmlp.artifacts.card_file import read_card
from visionmlp.artifacts.ensemble_folder import read_members
from visionmlp.artifacts.locating import CONFIG, ModelPath, find_model_folder, run_of
from visionmlp.artifacts.model_card import CUSTOM, UNCHANGED, ModelCard
from visionmlp.artifacts.model_folder import ModelFolder, read_model_folder
from visionmlp.core.errors import UserError
from visionmlp.inference.backend import FusedBackend
from visionmlp.inference.classifier import Classifier
from visionmlp.inference.several_inputs import classifier_of
from visionmlp.models import adapt, takes_any_size
from visionmlp.models.ensemble import Ensemble
from visionmlp.models.own_modules import as_module, check_outputs
from visionmlp.speed import accelerate

_RESAMPLED = "with the weights that depend on the size resampled"

Size = tuple[int, int]


def load_folder(
    path: ModelPath, device: torch.device, size: Size | None = None, module: nn.Module | None = None
) -> Classifier:
    folder = find_model_folder(path)
    card = read_card(folder / CONFIG)
    if not card.members:
        network, card = _at_size(read_model_folder(path, None if module is None else as_module(module)), size)
        networks = [network]
    elif module is None:
        networks, card = _read_ensemble(folder, card, size)
    else:
        raise UserError(f"{path} is an ensemble, which holds its members' networks. Leave out `model`.")
    backends = [FusedBackend(accelerate(network).to(device).eval()) for network in networks]
    return classifier_of(card, backends, path=Path(path).expanduser(), run=run_of(path))


def _read_ensemble(folder: Path, card: ModelCard, size: Size | None) -> tuple[list[nn.Module], ModelCard]:
    """A network for each of the card's parts."""
    members = [_at_size(member, size) for member in read_members(folder, card)]
    if size and any(member.card.resizing for member in members):
        is_resampled = any(not takes_any_size(member.model) for member in members)
        card = card.at_size(size, _RESAMPLED if is_resampled else UNCHANGED)
    networks: list[nn.Module] = []
    for part in card.parts:
        own = [index for index, member in enumerate(card.members) if member in part.members]
        orders = [[members[index].card.classes.index(name) for name in card.classes] for index in own]
        weights = [card.members[index].weight for index in own]
        networks.append(Ensemble([members[index].model for index in own], weights, orders))
    return networks, card.model_copy(update={"parameters": sum(member.card.parameters for member in members)})


def _at_size(stored: ModelFolder, size: Size | None) -> ModelFolder:
    model, card = stored
    if size is None or size == card.preprocessing.size:
        return stored
    channels, class_count = card.preprocessing.channels, len(card.classes)
    if card.architecture.startswith(CUSTOM):
        check_outputs(model, (channels, *size), class_count)
    elif not takes_any_size(model):
        model = adapt(model, img_size=size, in_chans=channels, num_classes=class_count, keep_head=True)
        parameters = sum(weight.numel() for weight in model.parameters())
        return ModelFolder(model, card.at_size(size, _RESAMPLED).model_copy(update={"parameters": parameters}))
    return ModelFolder(model, card.at_size(size, UNCHANGED))
