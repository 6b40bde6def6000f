"""What `features_only=True` changes: a backbone takes any size, and a small `img_size` does not shorten its strides."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.models.architecture import Architecture, Variant
from visionmlp.models.pyramid import Pyramid
from visionmlp.models.resizing import reshaped_weights


def build_backbone(variant: Variant, arguments: Mapping[str, Any]) -> Pyramid:
    """Decoders read a model's strides at its default size, and then count on them at every other."""
    if not variant.family.any_size_backbone:
        return Pyramid(variant.architecture(arguments))
    arguments = {"dynamic_img_size": True, **arguments}
    classifier = variant.architecture({**arguments, "output_stride": None})
    strides = classifier.strides if arguments.get("strides") else _usual_strides(variant, classifier)
    model = Pyramid(variant.architecture({**arguments, "strides": strides}))
    if strides != classifier.strides and not arguments.get("output_stride"):
        model.classifier_architecture = classifier
        model.register_load_state_dict_pre_hook(_before_loading)
    return model


def _usual_strides(variant: Variant, classifier: Architecture) -> tuple[int, ...]:
    strides = variant.architecture({}).strides
    if classifier.strides[0] > strides[0]:  # A nano for larger images keeps the longer stride that makes it affordable.
        return classifier.strides
    try:
        variant.architecture(dict(classifier) | {"strides": strides})
    except UserError:  # It has another number of stages, or a map would be too short for reflect padding.
        return classifier.strides
    return strides


def take_strides_of_weights(model: Pyramid, state: Mapping[str, Tensor], prefix: str = "") -> None:
    """If `state` was trained with the strides that a classifier has at this size, give the backbone those."""
    architecture = model.classifier_architecture
    if architecture is None:
        return
    shapes = reshaped_weights(model.blank(model.architecture), model.blank(architecture))
    weights = dict(model.named_parameters())
    for name, shape in shapes.items():
        stored = state.get(prefix + name)
        # timm's loader changes the stem's input channels later, so only a kernel's extent is compared.
        if name not in weights or stored is None or stored.shape[-2:] != shape[-2:]:
            return
    if not shapes:
        return
    for name, shape in shapes.items():
        # The parameter stays the same object, since an optimiser may hold it already.
        weights[name].data = torch.zeros(shape, dtype=weights[name].dtype, device=weights[name].device)
    model.take_layout(architecture)


def _before_loading(model: nn.Module, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    assert isinstance(model, Pyramid)
    take_strides_of_weights(model, state, prefix)
