"""Running a module with PyTorch, and opening a model folder for that."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from visionmlp.artifacts.card_file import read_card
from visionmlp.artifacts.locating import CONFIG, ModelPath, find_model_folder, run_of
from visionmlp.artifacts.model_card import CUSTOM, UNCHANGED, ModelCard
from visionmlp.artifacts.model_folder import ModelFolder, describe_to_timm, read_members, read_model_folder
from visionmlp.core.errors import UserError
from visionmlp.inference.classifier import Backend, Classifier
from visionmlp.inference.loading import read_classifier_card
from visionmlp.models import adapt, takes_any_size
from visionmlp.models.own_modules import as_module, check_outputs
from visionmlp.models.wrappers import Ensemble, WithFeatures
from visionmlp.speed import accelerate
from visionmlp.speed.fusion import fuse

_RESAMPLED = "with the weights that depend on the size resampled"

Size = tuple[int, int]


class TorchBackend(Backend):
    """Runs a module where its weights are, in evaluation mode, and leaves its modes as they were.

    With `fused` it runs a fused copy, until the module is handed out. Whoever holds that may train, move or hook it in
    ways that nothing could detect, so from then on it runs itself.
    """

    def __init__(self, model: nn.Module, fused: bool = False) -> None:
        self._model = model
        self._may_fuse = fused
        self._fused: Any = None

    @property
    def model(self) -> Any:
        self._may_fuse, self._fused = False, None
        return self._model

    def layers(self) -> list[Any]:
        return list(self._model.modules())

    def run(self, images: np.ndarray, with_features: bool = False) -> list[np.ndarray]:
        if self._may_fuse:
            # Only the copy's code can change. Going through its layers would take longer than a small network does.
            fused = self._fused
            if fused is None or fused.network.is_outdated:
                fused = self._fused = WithFeatures(fuse(self._model))
            return _outputs(fused if with_features else fused.network, images)
        in_training = [module for module in self._model.modules() if module.training]
        self._model.eval()
        try:
            return _outputs(WithFeatures(self._model) if with_features else self._model, images)
        finally:
            for module in in_training:
                module.training = True


def _outputs(model: nn.Module, images: np.ndarray) -> list[np.ndarray]:
    with torch.no_grad():
        batch = torch.from_numpy(images).to(next(model.parameters()))
        outputs = model(batch) if isinstance(model, WithFeatures) else [model(batch)]
        return [output.float().cpu().numpy() for output in outputs]


def load_folder(
    path: ModelPath,
    device: torch.device,
    size: Size | None = None,
    module: nn.Module | None = None,
    needs_classes: bool = True,
) -> Classifier:
    folder = find_model_folder(path)
    card = read_classifier_card(folder) if needs_classes else read_card(folder / CONFIG)
    if not card.members:
        if module is not None:
            module = as_module(module)
        network, card = _at_size(read_model_folder(path, module), size)
        networks = [network]
    elif module is None:
        networks, card = _read_ensemble(folder, card, size)
    else:
        raise UserError(f"{path} is an ensemble, which holds its members' networks. Leave out `model`.")
    backends = [TorchBackend(accelerate(network).to(device).eval(), fused=True) for network in networks]
    return Classifier(card=card, backends=backends, path=Path(path).expanduser(), run=run_of(path))


def _read_ensemble(folder: Path, card: ModelCard, size: Size | None) -> tuple[list[nn.Module], ModelCard]:
    """A network for each of the card's parts."""
    members = [_at_size(member, size) for member in read_members(folder, card)]
    if size and any(member.card.resizing for member in members):
        is_resampled = not all(takes_any_size(member.model) for member in members)
        card = card.at_size(size, _RESAMPLED if is_resampled else UNCHANGED)
    networks: list[nn.Module] = []
    for part in card.parts:
        own = [member for entry, member in zip(card.members, members, strict=True) if entry in part.members]
        orders = [list(map(member.card.classes.index, card.classes)) for member in own]
        networks.append(Ensemble([member.model for member in own], [entry.weight for entry in part.members], orders))
    return networks, card.model_copy(update={"parameters": sum(member.card.parameters for member in members)})


def _at_size(stored: ModelFolder, size: Size | None) -> ModelFolder:
    model, card = stored
    if size is None or size == card.preprocessing.size:
        return stored
    channels, class_count = card.preprocessing.channels, len(card.classes)
    resized = card.at_size(size, UNCHANGED)
    if card.architecture.startswith(CUSTOM):
        check_outputs(model, (channels, *size), class_count)
    elif not takes_any_size(model):
        model = adapt(model, img_size=size, in_chans=channels, num_classes=class_count, keep_head=True)
        parameters = sum(weight.numel() for weight in model.parameters())
        resized = card.at_size(size, _RESAMPLED).model_copy(update={"parameters": parameters})
    describe_to_timm(model, resized)
    return ModelFolder(model, resized)
