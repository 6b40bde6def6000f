"""What a model folder needs so that timm and transformers, which know only a registered name, can open it."""

from typing import Any

from timm.models import load_pretrained, register_model
from torch import Tensor, nn

from visionmlp.models.baselines import timm_models

# An argument in the folder of a one-channel model. transformers' pipeline turns every image into RGB.
TAKES_RGB = "takes_rgb"
_LUMA = (0.299, 0.587, 0.114)  # as Pillow, and so our own preprocessing, makes an image grey

default_cfgs: dict[str, Any] = {"visionmlp_baseline": {}}  # timm looks for this name in a module that registers.


def record_input_size(model: nn.Module, size: tuple[int, int]) -> None:
    """Make `get_model_input_config` give a new size. timm has no public setter, but lets a model declare its traits."""
    vars(model)["_traits"] = vars(model).get("_traits", {}) | {"img_size": size}


def take_rgb_too(model: nn.Module) -> None:
    model.register_forward_pre_hook(_rgb_to_grey)


def _rgb_to_grey(_model: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    if not inputs or inputs[0].shape[1] != len(_LUMA):
        return inputs
    images = inputs[0]
    return (images * images.new_tensor(_LUMA)[:, None, None]).sum(dim=1, keepdim=True), *inputs[1:]


@register_model
def visionmlp_baseline(
    pretrained: bool = False, *, name: str, pretrained_cfg: dict[str, Any] | None = None, **arguments: Any
) -> nn.Module:
    """timm's model `name` as we change it for small images, which timm's own function for that name would refuse."""
    config = (pretrained_cfg or {}) | (arguments.pop("pretrained_cfg_overlay", None) or {})
    arguments.pop("cache_dir", None)
    arguments.setdefault("num_classes", config.get("num_classes", 1000))
    takes_rgb = arguments.pop(TAKES_RGB, False)
    model = timm_models.build(name, arguments, pretrained=False)
    vars(model)["pretrained_cfg"].update(config)
    if pretrained:
        load_pretrained(model, num_classes=arguments["num_classes"], in_chans=arguments["in_chans"])
    if takes_rgb and arguments["in_chans"] == 1:
        take_rgb_too(model)
    return model
