"""The Caterpillar paper's rule (supplement D, Table 12) for fitting timm's baselines to images below 112 px."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from visionmlp.core.errors import UserError
from visionmlp.models.architecture import IMAGENET_STEM_STRIDE, pyramid_strides
from visionmlp.models.baselines import timm_changes

# True, the default, fills in the rule's arguments. A built model's arguments have it false, since they are complete.
SWITCH = "small_images"
SMALLEST_SIDE = 8

_SWIN_WINDOW = 7
_NEST_LAYERS = 12

Strides = tuple[int, ...]


@dataclass(frozen=True)
class Baseline:
    names: str  # a pattern
    rule: Callable[[int, Strides], dict[str, Any]]  # from the shorter side and a pyramid's four strides at that size
    # Arguments of our own, and how each changes the network that timm has built.
    changes: Mapping[str, Callable[[Any, Any], None]] = field(default_factory=dict)
    # Whether timm would use stochastic depth unasked.
    drops_paths: bool = False


def _isotropic(side: int, strides: Strides) -> dict[str, Any]:
    return {"patch_size": 4 * strides[0]}


def _convmixer(side: int, strides: Strides) -> dict[str, Any]:
    return {**_isotropic(side, strides), "kernel_size": 3}


def _resnet(side: int, strides: Strides) -> dict[str, Any]:
    # The paper's ResNets have this stem at 84 px too, and keep the max-pool.
    return {"stem_stride": 1}


def _five_halvings(side: int, strides: Strides) -> dict[str, Any]:
    return {"strides": [strides[0], 1, *strides[1:]]}


def _swin(side: int, strides: Strides) -> dict[str, Any]:
    for stride in strides:
        side = -(-side // stride)
    arguments = {"patch_size": strides[0], "window_size": min(side, _SWIN_WINDOW)}
    return {**arguments, "strides": list(strides[1:])} if 1 in strides[1:] else arguments


def _nest(side: int, strides: Strides) -> dict[str, Any]:
    # Each further level must halve the map exactly.
    levels, side = 1, side // strides[0]
    while levels <= strides[1:].count(2) and side % 2 == 0:
        levels, side = levels + 1, side // 2
    per_level = {"embed_dims": 192, "num_heads": 3, "depths": _NEST_LAYERS // levels}
    return {"patch_size": strides[0], "num_levels": levels, **per_level}


_BASELINES = (
    Baseline(r"deit_[a-z]+_patch16_224", _isotropic),
    Baseline(r"(resmlp|gmlp|mixer)_\w+_224", _isotropic),
    Baseline(r"convmixer_\w+", _convmixer),
    Baseline(r"nest_tiny", _nest, drops_paths=True),
    Baseline(r"swin_[a-z]+_patch4_window7_224", _swin, {"strides": timm_changes.set_swin_strides}, drops_paths=True),
    Baseline(r"resnet\d+", _resnet, {"stem_stride": timm_changes.use_3x3_stem}),
    Baseline(r"regnety_\d+|mobilenetv2_\w+", _five_halvings, {"strides": timm_changes.set_conv_strides}),
)


def find_baseline(name: str) -> Baseline | None:
    for baseline in _BASELINES:
        if re.fullmatch(baseline.names, name.partition(".")[0]):
            return baseline
    return None


def with_rule(name: str, size: tuple[int, int] | None, arguments: dict[str, Any], pretrained: bool) -> dict[str, Any]:
    """`arguments` over the rule's. Published weights fit only the architecture that timm has."""
    baseline = find_baseline(name)
    if baseline is None:
        return arguments
    wanted = arguments.get(SWITCH, not pretrained)
    if not isinstance(wanted, bool):
        raise UserError(f"{name}: {SWITCH} cannot be {wanted!r}: choose true or false.")
    if wanted and pretrained:
        raise UserError(f"{name}: {SWITCH}=true changes the layers, so trained weights would not fit. Leave it out.")
    defaults: dict[str, Any] = {"drop_path_rate": 0.0} if baseline.drops_paths else {}
    if wanted and size and (strides := pyramid_strides(min(size)))[0] < IMAGENET_STEM_STRIDE:
        defaults |= baseline.rule(min(size), strides)
    return {**defaults, **arguments, SWITCH: False}
