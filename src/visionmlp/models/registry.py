"""Our models by name, and what timm and transformers need to build them, as classifiers or as backbones."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from timm.models import build_model_with_cfg, generate_default_cfgs, load_pretrained, register_model
from torch import Tensor, nn

from visionmlp.config.mixers import names_own_mixer
from visionmlp.core.errors import UserError
from visionmlp.core.files import read_json
from visionmlp.core.naming import command
from visionmlp.core.shipped import SHIPPED, tags_of
from visionmlp.models.architecture import Architecture, Variant
from visionmlp.models.baselines import timm_models
from visionmlp.models.comparison import cct, stripmlp, three_branch
from visionmlp.models.families import caterpillar, medmlp, resnet_spc
from visionmlp.models.pyramid import Pyramid
from visionmlp.models.resample import resample_spatial, reshaped_weights

VARIANTS: dict[str, Variant] = {
    **caterpillar.VARIANTS,
    **medmlp.VARIANTS,
    **resnet_spc.VARIANTS,
    **three_branch.VARIANTS,
    **stripmlp.VARIANTS,
    **cct.VARIANTS,
    **resnet_spc.PUBLISHED_VARIANTS,
}

# An argument in the folder of a one-channel model. transformers' pipeline turns every image into RGB.
TAKES_RGB = "takes_rgb"
# Another, for transformers alone. timm's own loader, which is told by its `pretrained_cfg`, gives the raw logits.
CALIBRATION = "calibration"
_LUMA = (0.299, 0.587, 0.114)  # as Pillow, and so our own preprocessing, makes an image grey
_WEIGHT_SOURCES = ("file", "url", "hf_hub_id", "state_dict")

# timm looks for this name in the module that registers a model.
default_cfgs: dict[str, Any] = {"visionmlp_baseline": {}}


class _UnknownArgumentError(UserError, TypeError):
    """timm's callers expect what a constructor raises for a keyword that it lacks."""


def _build_pyramid(
    name: str, features: dict[str, Any] | None, /, device: Any = None, dtype: Any = None, **arguments: Any
) -> Pyramid:
    """For a backbone, `features` is timm's `feature_cfg`, which it reads once the model is built."""
    variant = VARIANTS[name]
    try:
        with torch.device(device) if device else nullcontext():
            model = _build_backbone(variant, arguments) if features else Pyramid(variant.architecture(arguments))
    except UserError as error:
        if arguments.keys() - variant.family.model_fields.keys():
            raise _UnknownArgumentError(f"{name}: {error}") from None
        raise UserError(f"{name}: {error}") from None
    except (RuntimeError, MemoryError, OverflowError, TypeError) as error:  # TypeError: a size beyond 64 bits
        if isinstance(error, TypeError) and "Overflow" not in str(error):
            raise
        if names_own_mixer(arguments):  # The fault may be in the user's code.
            raise
        raise UserError(
            f"{name} does not fit in memory with these arguments. Make it or its images smaller."
        ) from error
    if features and features["out_indices"] is None:
        features["out_indices"] = tuple(range(len(model.levels)))
    return model.to(device=device, dtype=dtype)


def _resample_weights(state: dict[str, Tensor], model: Pyramid) -> dict[str, Tensor]:
    _take_strides_of_weights(model, state)
    return {**state, **resample_spatial(state, model)}


def _names_weights(config: object) -> bool:
    fields = config if isinstance(config, dict) else getattr(config, "__dict__", {})
    return any(fields.get(source) for source in _WEIGHT_SOURCES)


def _register(name: str, variant: Variant) -> None:
    def create(pretrained: bool = False, **arguments: Any) -> nn.Module:
        configs = (arguments.get("pretrained_cfg"), arguments.get("pretrained_cfg_overlay"))
        if pretrained and not any(map(_names_weights, configs)) and not tags_of(name):
            raise UserError(
                f"{name} has no weights that can be downloaded automatically. Train it with `{command('train')}`, "
                f"or convert its authors' checkpoint, if there is one, with `{command('import')}`. "
                f"Then use `{command('train', init='DIR')}` or `visionmlp.load(DIR)`."
            )
        takes_rgb, calibration = arguments.pop(TAKES_RGB, False), arguments.pop(CALIBRATION, None)
        features = {"feature_cls": "getter", "out_indices": None, "flatten_sequential": True}
        features |= arguments.pop("feature_cfg", None) or {}
        if features.get("no_rewrite"):
            del features["flatten_sequential"]
        build = partial(_build_pyramid, name, features if arguments.get("features_only") else None)
        if "dynamic_img_size" in arguments:
            # timm would take the text "false" for true. Without the argument it asks the model, which has parsed it.
            build = partial(build, dynamic_img_size=arguments.pop("dynamic_img_size"))
        model = build_model_with_cfg(
            build,
            name,
            pretrained,
            pretrained_filter_fn=_resample_weights,
            feature_cfg=features,
            **arguments,
        )
        if takes_rgb and arguments.get("in_chans") == 1:
            model.register_forward_pre_hook(_rgb_to_grey)
        if calibration and not configs[0]:
            _calibrate(model, **calibration)
        return model

    create.__name__ = create.__qualname__ = name
    config = {
        "input_size": (3, variant.img_size, variant.img_size),
        "pool_size": variant.pool_size(),
        "fixed_input_size": variant.family.fixed_size,
        "first_conv": "stem.conv",
        "classifier": "head.fc",
    }
    tagged = {}
    for tag in tags_of(name):
        stored = read_json(SHIPPED[tag] / "config.json")["pretrained_cfg"]
        tagged[tag] = config | stored | {key: tuple(stored[key]) for key in ("input_size", "mean", "std")}
        tagged[tag] |= {"file": str(SHIPPED[tag] / "model.safetensors"), "num_classes": 0}
    default_cfgs.update(generate_default_cfgs(tagged) or {name: config})
    register_model(create)


def _build_backbone(variant: Variant, arguments: Mapping[str, Any]) -> Pyramid:
    """With `features_only=True` a model takes any size, and a small `img_size` does not shorten its strides.

    Decoders read a model's strides at its default size, and then count on them at every other.
    """
    if not variant.family.any_size_backbone:
        return Pyramid(variant.architecture(arguments))
    arguments = {"dynamic_img_size": True, **arguments}
    classifier = variant.architecture({**arguments, "output_stride": None})
    strides = classifier.strides if arguments.get("strides") else _usual_strides(variant, classifier)
    model = Pyramid(variant.architecture({**arguments, "strides": strides}))
    if strides != classifier.strides and not arguments.get("output_stride"):
        model.classifier_architecture = classifier
        model.register_load_state_dict_pre_hook(_take_strides_of_weights)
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


def _take_strides_of_weights(model: Any, state: Mapping[str, Tensor], prefix: str = "", *_: Any) -> None:
    """If `state` was trained with the strides that a classifier has at this size, give the backbone those."""
    architecture = model.classifier_architecture
    if architecture is None:
        return
    shapes = reshaped_weights(model.blank(model.architecture), model.blank(architecture))
    if not shapes:
        return
    weights = dict(model.named_parameters())
    for name, shape in shapes.items():
        stored = state.get(prefix + name)
        # timm's loader changes the stem's input channels later, so only a kernel's extent is compared.
        if name not in weights or stored is None or stored.shape[-2:] != shape[-2:]:
            return
    for name, shape in shapes.items():
        # The parameter stays the same object, since an optimiser may hold it already.
        weights[name].data = torch.zeros(shape, dtype=weights[name].dtype, device=weights[name].device)
    model.take_architecture(architecture)


def _rgb_to_grey(_model: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    if not inputs or inputs[0].shape[1] != len(_LUMA):
        return inputs
    images = inputs[0]
    return (images * images.new_tensor(_LUMA)[:, None, None]).sum(dim=1, keepdim=True), *inputs[1:]


def _calibrate(model: Any, temperature: float, intercepts: list[float]) -> None:
    """The stored weights stay those that were trained, so the calibration joins the last layer as it runs."""
    if intercepts and len(intercepts) != model.num_classes:  # It was given a new head.
        return
    head = model.get_classifier()
    for layer in head if isinstance(head, tuple) else [head]:
        layer.register_forward_hook(partial(_calibrated, temperature, intercepts or [0.0]))


def _calibrated(temperature: float, intercepts: list[float], _layer: nn.Module, _inputs: Any, logits: Tensor) -> Tensor:
    # A head that is a convolution gives (B, K, 1, 1).
    return (logits.movedim(1, -1) / temperature + logits.new_tensor(intercepts)).movedim(-1, 1)


@register_model
def visionmlp_baseline(
    pretrained: bool = False, *, name: str, pretrained_cfg: dict[str, Any] | None = None, **arguments: Any
) -> nn.Module:
    """timm's model `name` as we change it for small images, which timm's own function for that name would refuse."""
    config = (pretrained_cfg or {}) | (arguments.pop("pretrained_cfg_overlay", None) or {})
    arguments.pop("cache_dir", None)
    arguments.setdefault("num_classes", config.get("num_classes", 1000))
    arguments.setdefault("in_chans", 3)  # timm's `save_for_hf` leaves out the usual number.
    takes_rgb, calibration = arguments.pop(TAKES_RGB, False), arguments.pop(CALIBRATION, None)
    model = timm_models.build(name, arguments, pretrained=False)
    vars(model)["pretrained_cfg"].update(config)
    if pretrained:
        load_pretrained(model, num_classes=arguments["num_classes"], in_chans=arguments["in_chans"])
    if takes_rgb and arguments["in_chans"] == 1:
        model.register_forward_pre_hook(_rgb_to_grey)
    if calibration and not pretrained_cfg:
        _calibrate(model, **calibration)
    return model


for _name, _variant in VARIANTS.items():
    _register(_name, _variant)
