"""Our models by name, and their registration with timm."""

from collections.abc import Callable
from functools import partial
from typing import Any

from timm.models import build_model_with_cfg, register_model
from torch import Tensor, nn

from visionmlp.core.errors import UserError
from visionmlp.core.naming import command
from visionmlp.models import comparison
from visionmlp.models.architecture import Variant
from visionmlp.models.backbone import build_backbone, take_strides_of_weights
from visionmlp.models.families import caterpillar, medmlp, resnet_spc
from visionmlp.models.for_timm import TAKES_RGB, take_rgb_too
from visionmlp.models.pyramid import Pyramid
from visionmlp.models.resample import resample_spatial

VARIANTS: dict[str, Variant] = {**caterpillar.VARIANTS, **medmlp.VARIANTS, **resnet_spc.VARIANTS, **comparison.VARIANTS}
# By the repository on GitHub that links to the weights. `import` reads all of these.
WITH_PUBLISHED_WEIGHTS = {
    "sunjin19126/Caterpillar": (
        *("caterpillar_mi", "caterpillar_tx", "caterpillar_t", "caterpillar_s", "caterpillar_b"),
        *("resnet18_spc64", "resnet18_spc96", "resnet18_spc128", "resnet18_spc_published"),
    ),
    "microsoft/SPACH": ("smlpnet_s", "smlpnet_b"),
    "houqb/VisionPermutator": ("vip_s7", "vip_m7", "vip_l7"),
    "ShoufaChen/CycleMLP": ("cyclemlp_b1", "cyclemlp_b2", "cyclemlp_b3", "cyclemlp_b4", "cyclemlp_b5"),
    "ggjy/Hire-Wave-MLP.pytorch": (
        *("hiremlp_t", "hiremlp_s", "hiremlp_b"),
        *("wavemlp_t_dw", "wavemlp_t", "wavemlp_s", "wavemlp_m"),
    ),
    "Med-Process/Strip_MLP": ("stripmlp_lt", "stripmlp_t", "stripmlp_s", "stripmlp_b"),
    "SHI-Labs/Compact-Transformers": ("cct_7_3x1", "cct_7_7x2", "cct_14_7x2"),
}

_WEIGHT_SOURCES = ("file", "url", "hf_hub_id", "state_dict")

# timm looks for this name in the module that registers a model.
default_cfgs = {
    name: {
        "input_size": (3, variant.img_size, variant.img_size),
        "fixed_input_size": variant.family.fixed_size,
        "first_conv": "stem.conv",
        "classifier": "head.fc",
    }
    for name, variant in VARIANTS.items()
}


def no_weights_error(name: str) -> UserError:
    remedy = f"Train it with `{command('train')}`."
    for repository, names in WITH_PUBLISHED_WEIGHTS.items():
        if name in names:
            remedy = (
                f"Download the authors' checkpoint from github.com/{repository}, "
                f"and convert it with `{command('import')}`."
            )
    return UserError(
        f"{name} has no weights that can be downloaded automatically. {remedy} "
        f"Then use `{command('train', init='DIR')}` or `visionmlp.load(DIR)`."
    )


def _build_pyramid(name: str, is_backbone: bool, /, device: Any = None, dtype: Any = None, **arguments: Any) -> Pyramid:
    variant = VARIANTS[name]
    try:
        model = build_backbone(variant, arguments) if is_backbone else Pyramid(variant.architecture(arguments))
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except (RuntimeError, MemoryError, OverflowError, TypeError) as error:  # TypeError: a size beyond 64 bits
        if isinstance(error, TypeError) and "Overflow" not in str(error):
            raise
        raise UserError(
            f"{name} does not fit in memory with these arguments. Make it or its images smaller."
        ) from error
    return model.to(device=device, dtype=dtype)


def _resample_weights(state: dict[str, Tensor], model: Pyramid) -> dict[str, Tensor]:
    take_strides_of_weights(model, state)
    return {**state, **resample_spatial(state, model)}


def _names_weights(config: object) -> bool:
    fields = config if isinstance(config, dict) else getattr(config, "__dict__", {})
    return any(fields.get(source) for source in _WEIGHT_SOURCES)


def _entry_point(name: str) -> Callable[..., nn.Module]:
    def create(pretrained: bool = False, **arguments: Any) -> nn.Module:
        configs = (arguments.get("pretrained_cfg"), arguments.get("pretrained_cfg_overlay"))
        if pretrained and not any(map(_names_weights, configs)):
            raise no_weights_error(name)
        takes_rgb = arguments.pop(TAKES_RGB, False)
        build = partial(_build_pyramid, name, bool(arguments.get("features_only")))
        if "dynamic_img_size" in arguments:
            # timm would take the text "false" for true. Without the argument it asks the model, which has parsed it.
            build = partial(build, dynamic_img_size=arguments.pop("dynamic_img_size"))
        model = build_model_with_cfg(
            build,
            name,
            pretrained,
            pretrained_filter_fn=_resample_weights,
            feature_cfg={"feature_cls": "getter", "out_indices": None},
            **arguments,
        )
        if takes_rgb and arguments.get("in_chans") == 1:
            take_rgb_too(model)
        return model

    create.__name__ = create.__qualname__ = name
    return create


for _name in VARIANTS:
    register_model(_entry_point(_name))
